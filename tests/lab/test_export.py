import gzip
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from netsim import lab
from netsim.lab import content as working
from netsim.lab.controls import SLIDERS
from netsim.lab.reading import break_even, plain


@pytest.fixture
def workings(tmp_path, monkeypatch, content):
    """An empty cache, and a list that grows each time that the numbers are worked out."""
    calls = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(working, "work_out", lambda *_: calls.append(1) or content)
    return calls


def test_the_numbers_are_kept_until_something_that_could_change_them_does(workings, tmp_path, monkeypatch):
    def export(sliders=SLIDERS):
        lab.export(tmp_path / "new" / "lab.html", print, sliders)
        return len(workings)

    assert (export(), export()) == (1, 1)
    (cached,) = tmp_path.glob("cache/netsim/lab/*")
    cached.write_bytes(cached.read_bytes()[:-100])
    assert (export(), export()) == (2, 2)
    assert gzip.decompress(cached.read_bytes())
    assert export({**SLIDERS, "rounds": replace(SLIDERS["rounds"], stops=(10,))}) == 3
    read = type(cached).read_bytes
    monkeypatch.setattr(
        type(cached), "read_bytes", lambda path: read(path) + b"#" * (path.name == "version.py")
    )
    assert export() == 4
    monkeypatch.setattr(lab.metadata, "version", lambda library: "99")
    assert export() == 5


def test_an_export_needs_no_cache(workings, cli, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder would be", encoding="utf-8")
    result = cli("lab", "--export", "lab.html")
    assert result.exit_code == 0
    assert "could not be kept" in result.output
    assert "Permission is hereby granted" in (tmp_path / "lab.html").read_text(encoding="utf-8")


def test_the_command_opens_the_page(workings, cli, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    page = tmp_path / "cache" / "netsim" / "lab" / "lab.html"
    assert page.as_uri() in cli("lab", "--no-browser").output
    assert cli("lab", "--export", "copy.html").exit_code == 0
    assert not opened
    assert cli("lab").exit_code == 0
    assert opened == [page.as_uri()]
    assert page.read_bytes() == (tmp_path / "copy.html").read_bytes()


def test_a_file_that_is_no_page_is_left_alone(workings, cli, tmp_path):
    (tmp_path / "lab.toml").write_text("seed = 1", encoding="utf-8")
    result = cli("lab", "--export", "lab.toml")
    assert (result.exit_code, workings) == (2, [])
    assert "ends in .html" in result.output
    assert (tmp_path / "lab.toml").read_text(encoding="utf-8") == "seed = 1"


def test_ctrl_c_ends_the_first_export_quietly(tmp_path):
    command = [sys.executable, "-m", "netsim", "lab", "--export", tmp_path / "lab.html"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=environment) as process:
        assert "first time" in process.stderr.readline()
        assert process.stderr.readline().startswith("[1/")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not list(tmp_path.rglob("*.*"))


def test_numbers_have_no_exponent():
    assert [plain(each) for each in (1600.0, 1.6449e7, 3.14159e-5, 2.0, 999.7)] == [
        *("1,600", "16,400,000", "0.0000314", "2", "1,000")
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_break_even_is_found_whichever_side_leads_below_it(sign):
    bandwidths = [1, 10, 100]
    assert break_even(bandwidths, [sign * (60 / each - 2) for each in bandwidths]) == pytest.approx(30)
    assert break_even(bandwidths, [sign * (60 / each + 2) for each in bandwidths]) is None
