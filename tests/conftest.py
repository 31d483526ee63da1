import base64
import itertools
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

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


class Firefox:
    """One tab, over WebDriver BiDi, with the few calls of a Playwright page that the tests use."""

    def __init__(self, socket, downloads):
        self._socket, self._ids, self._downloads = socket, itertools.count(), downloads
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=120))
        assert reply["type"] == "success" and reply["result"].get("type") != "exception", reply
        return reply["result"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def reload(self):
        self._call("browsingContext.reload", context=self._tab, wait="complete")

    @property
    def keyboard(self):
        return self

    def press(self, key):
        codes = {
            "Tab": 0xE004,
            "Enter": 0xE006,
            "Space": 0x20,
            "End": 0xE010,
            "Home": 0xE011,
            "ArrowRight": 0xE014,
        }
        strokes = [{"type": kind, "value": chr(codes[key])} for kind in ("keyDown", "keyUp")]
        self._call(
            "input.performActions",
            context=self._tab,
            actions=[{"type": "key", "id": "keys", "actions": strokes}],
        )

    @contextmanager
    def expect_download(self):
        download = SimpleNamespace()
        yield download
        deadline = time.monotonic() + 60
        # An empty file holds the name until the finished `.part` replaces it.
        while not (
            done := [f for f in self._downloads.glob("*") if f.suffix != ".part" and f.stat().st_size]
        ):
            assert time.monotonic() < deadline, "nothing was downloaded"
            time.sleep(0.05)
        download.value = SimpleNamespace(suggested_filename=done[0].name, path=lambda: done[0])

    def set_viewport_size(self, size):
        self._call("browsingContext.setViewport", context=self._tab, viewport=size)

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify({expression}) ?? 'null'", "awaitPromise": False}
        return json.loads(
            self._call("script.evaluate", target={"context": self._tab}, **script)["result"]["value"]
        )

    def pdf(self, format):
        page = {"A4": {"width": 21.0, "height": 29.7}}[format]
        return base64.b64decode(self._call("browsingContext.print", context=self._tab, page=page)["data"])


@pytest.fixture
def firefox(tmp_path):
    """Headless stock Firefox, which Playwright cannot drive. It looks up no names and reports nothing."""
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("no firefox on PATH")
    off = """
        toolkit.telemetry.enabled datareporting.policy.dataSubmissionEnabled datareporting.healthreport.uploadEnabled
        app.normandy.enabled app.shield.optoutstudies.enabled nimbus.rollouts.enabled extensions.update.enabled
        network.captive-portal-service.enabled network.connectivity-service.enabled dom.push.connection.enabled
        browser.newtabpage.enabled dom.ipc.processPrelaunch.enabled browser.download.alwaysOpenPanel
        browser.safebrowsing.downloads.enabled
    """
    prefs = dict.fromkeys(off.split(), False) | {"network.dns.disabled": True, "network.proxy.type": 0}
    prefs["services.settings.server"] = "data:,#remote-settings-dummy/v1"
    (downloads := tmp_path / "downloads").mkdir()
    prefs |= {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    environment = os.environ | {"HOME": str(tmp_path), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    (profile := tmp_path / "profile").mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in prefs.items())
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = next(line for line in process.stderr if "BiDi listening on" in line).split()[-1]
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Firefox(socket, downloads)
        finally:
            process.terminate()


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    """An empty page in each browser."""
    if request.param == "firefox":
        return request.getfixturevalue("firefox")
    return request.getfixturevalue("browser").new_page()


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
