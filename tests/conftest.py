import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# A job in a shell's background inherits an order to ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def shared_data():
    """The folder of real data sets, maps and traces, which are not part of the repository."""
    folder = os.environ.get("NETSIM_DATA")
    if not folder:
        pytest.skip("set NETSIM_DATA to a folder with the real data sets")
    return Path(folder)


@pytest.fixture
def browser():
    """Headless Chromium, driven by Playwright, with its own background traffic turned off."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", *quiet])
        yield launched
        launched.close()


@pytest.fixture
def declared():
    """Makes a timing-only scenario in which a model takes 1 s to cross a link, and an epoch takes 2 s."""

    def make(protocol, count=1, **tables):
        return {
            "agencies": {"count": count, "compute": "300 samples/s"},
            "network": {"bandwidth": "8 Mbit/s"},
            "data": {"samples": 600 * count, "sample_size": "1 kB"},
            "model": {"size": "1 MB"},
            "protocol": protocol,
        } | tables

    return make


@pytest.fixture
def small():
    """Makes a scenario that really trains, in a moment: 102 weights on 440 rows of 50 features."""

    def make(protocol, count=4, **tables):
        return {
            "agencies": {"count": count, "compute": "100 samples/s"},
            "network": {"bandwidth": "100 kbit/s", "latency": "10 ms"},
            "data": {"name": "g50c"},
            "model": {"name": "linear"},
            "training": {"batch_size": 10, "learning_rate": 0.02},
            "protocol": protocol,
        } | tables

    return make


@pytest.fixture
def trainings(monkeypatch):
    """A list that grows by one each time that a run builds a learner, which it does only to train."""
    from netsim import learning

    built, build = [], learning.learner
    monkeypatch.setattr(
        learning, "learner", lambda *args, **kwargs: built.append(args) or build(*args, **kwargs)
    )
    return built


@pytest.fixture
def same_tables():
    def check(ours, theirs, tables=None):
        import pandas as pd

        from netsim.results.schema import TABLES

        for name in tables or TABLES:
            pd.testing.assert_frame_equal(
                getattr(ours, name), getattr(theirs, name), check_exact=True, obj=name
            )

    return check


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    from typer.testing import CliRunner

    from netsim.cli.commands import app

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
