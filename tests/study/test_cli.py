import os
import shlex
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

import netsim
from netsim import units
from netsim.cli.progress import Progress
from netsim.scenario.reading import bundled

CASES = Path(__file__).parents[1] / "cases"


def test_the_quickstart_shows_the_trade_off(cli):
    result = cli("run", "quickstart", "--no-report")
    assert result.exit_code == 0
    summary = netsim.load("results/quickstart").summary.set_index(["protocol", "network.bandwidth"])
    central, federated = summary.time_to_target_s["centralized"], summary.time_to_target_s["synchronized"]
    assert central[1e6] < federated[1e6]
    assert central[1e8] > federated[1e8]
    assert summary.passes.nunique() == 1
    assert "formula" in result.stdout


@pytest.mark.parametrize("name", bundled())
def test_each_bundled_scenario_is_valid(cli, name, request):
    if any(data in bundled()[name].read_text(encoding="utf-8") for data in ('"mnist"', '"ccpp"')):
        request.getfixturevalue("shared_data")
    result = cli(
        "check",
        name,
        "--set",
        "seed=0",
        "--timing-only" if name == "encrypted" else "--set=output.trace=true",
    )
    assert result.exit_code == 0, result.stderr
    assert name in cli("list").stdout


def test_new_copies_a_scenario_and_never_overwrites(cli):
    assert cli("new", "mine.toml", "--from", "eight-sites").exit_code == 0
    checked = cli("check", "mine.toml").stdout
    assert "st-helena" in checked
    assert "1 run" in checked
    assert cli("new", "mine.toml").exit_code == 2
    assert Path("mine.toml").read_bytes().endswith(bundled()["eight-sites"].read_bytes())


def test_report_redraws_from_the_folder_alone(cli):
    Path("s.toml").write_bytes((CASES / "one-round.toml").read_bytes())
    cli("run", "s.toml", "--no-report")
    assert not Path("results/s/report.html").exists()
    Path("s.toml").unlink()
    assert cli("report", "results/s").exit_code == 0
    assert "4.1 s" in Path("results/s/report.html").read_text(encoding="utf-8")


def test_the_options_that_plan_prints_meet_the_deadline(cli):
    short = ["--set", "protocol.rounds=3"]
    printed = cli(
        "plan", "eight-sites", *short, "--set", "plan.within=18 min", "--set", "plan.seeds=2"
    ).stdout
    cli("run", "eight-sites", "--no-report", *short, *shlex.split(printed.split("add:")[1]))
    assert 0.95 * 18 * 60 < netsim.load("results/eight-sites").summary.time_s[0] <= 18 * 60


def test_calibrate_measures_masks(cli):
    printed = cli("calibrate", "private")
    rates = tomllib.loads(printed.stdout)["protocol"]
    assert rates.pop("encryption") == "masks" and list(rates) == ["encrypt_rate", "add_rate", "decrypt_rate"]


def test_calibrate_prints_toml_to_paste(cli):
    assert (
        units.parse_speed(tomllib.loads(cli("calibrate", "consensus").stdout)["agencies"]["compute"]).rate > 0
    )


@pytest.mark.parametrize(
    "arguments",
    [("run", "quikstart"), ("report", "."), ("plan", "consensus"), ("check", "quickstart", "--set", "seed")],
)
def test_bad_arguments_exit_with_2(cli, arguments):
    result = cli(*arguments)
    assert (result.exit_code, result.stderr[:6]) == (2, "error:")


def test_a_log_is_told_the_time_left_at_the_pace_of_the_new_runs(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("netsim.cli.progress.time", clock)
    monkeypatch.setattr("netsim.cli.progress.Console", partial(Console, get_time=clock.monotonic))
    now, progress = 0, Progress()
    with progress.running(10, done=4):
        for now in (40, 41, 48):  # noqa: B007
            progress.advance()
    # Five runs at 40 s each, and then three at 48 / 3 s. The second came too soon for a line.
    assert capsys.readouterr().err.splitlines() == [
        "5 of 10 runs done, about 200 s left",
        "7 of 10 runs done, about 48 s left",
    ]


def test_version(cli):
    assert cli("--version").stdout == f"netsim {netsim.__version__}\n"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import netsim.cli.commands", "numpy"),
        (f"import netsim; netsim.run({str(CASES / 'one-round.toml')!r})", "torch"),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    loaded = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, check=True
    )
    assert unwanted.encode() not in loaded.stdout.split()


def test_names_survive_a_locale_that_is_not_utf_8(tmp_path):
    text = (CASES / "one-round.toml").read_text(encoding="utf-8").replace("count = 1", 'names = ["Zürich"]')
    (tmp_path / "Zürich.toml").write_text(text, encoding="utf-8")
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = ["run", "Zürich.toml", "--no-report", "--set", "agencies.site.Zürich.latency=1 s"]
    subprocess.run([sys.executable, "-m", "netsim", *arguments], cwd=tmp_path, env=plain, check=True)
    assert netsim.load(tmp_path / "results" / "Zürich").summary.time_s[0] == pytest.approx(6)
