"""Results folders: nothing is lost, overwritten or mixed."""

import csv
import errno
import json
from pathlib import Path

import filelock
import pytest
import tomli_w

import netsim
from netsim.results import folder as store
from netsim.study import workers


@pytest.fixture
def sweep(declared):
    return declared({"name": "synchronized"}, sweep={"agencies.count": [1, 2, 3, 4]})


@pytest.fixture
def ran(monkeypatch):
    """The runs that were really simulated."""
    runs, run_point = [], workers.run_point
    monkeypatch.setattr(
        workers, "run_point", lambda point, *rest: runs.append(point.run) or run_point(point, *rest)
    )
    return runs


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_nothing_is_written_without_out(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    netsim.run(sweep)
    assert not list(tmp_path.iterdir())


def test_results_read_back_exactly(small, tmp_path, same_tables):
    scenario = small(
        None, sweep={"protocol": [{"name": "centralized"}, {"name": "movement"}, {"name": "local"}]}
    )
    in_memory = netsim.run(scenario)
    netsim.run(scenario, out=tmp_path, report=False)
    loaded = netsim.load(tmp_path)
    same_tables(loaded, in_memory)
    assert all(
        (tensor == in_memory.model(2, "a3")[name]).all() for name, tensor in loaded.model(2, "a3").items()
    )
    assert (loaded.manifest["format"], loaded.manifest["timing_model"]) == (2, 2)


def test_names_stay_as_typed_and_stay_text(declared, tmp_path):
    names = ["<b>x</b>", "$a_1", "=1+1", "Zürich", "NA", "007", "'quoted", "-1", 'a,"b"']
    scenario = declared({"name": "one-shot"}, agencies={"names": names, "compute": "1 samples/s"})
    netsim.run(scenario, out=tmp_path, report=False)
    assert sorted(netsim.load(tmp_path).compute.node) == sorted(names)
    for path in tmp_path.glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_the_same_command_runs_only_what_is_missing(cli, sweep, ran, monkeypatch, same_tables, trouble):
    Path("s.toml").write_text(tomli_w.dumps(sweep), encoding="utf-8")
    encode = store.to_json

    def fail_third(outcome, **options):
        if outcome["run"] == 2:
            raise trouble
        return encode(outcome, **options)

    with monkeypatch.context() as patch:
        patch.setattr(store, "to_json", fail_third)
        stopped = cli("run", "s.toml", "--no-report")
    assert stopped.exit_code in (1, 130)
    assert "same command" in stopped.stderr
    assert list(netsim.load("results/s").summary.run) == [0, 1]
    ran.clear()
    assert cli("run", "s.toml", "--no-report").exit_code == cli("run", "s.toml", "--no-report").exit_code == 0
    assert ran == [2, 3]
    same_tables(netsim.load("results/s"), netsim.run(sweep))


def test_a_failed_point_gets_another_try(sweep, tmp_path, monkeypatch, ran):
    from netsim.study import rows as outcome

    simulate = outcome.simulate

    def short_of_memory(setup, *args, **options):
        if len(setup.shards) == 3:
            raise MemoryError
        return simulate(setup, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(outcome, "simulate", short_of_memory)
        assert list(netsim.run(sweep, out=tmp_path, report=False).summary.status).count("failed") == 1
    ran.clear()
    assert set(netsim.run(sweep, out=tmp_path, report=False).summary.status) == {"done"}
    assert ran == [2]


def test_another_study_gets_the_next_folder(cli, sweep):
    Path("s.toml").write_text(tomli_w.dumps(sweep), encoding="utf-8")
    cli("run", "s.toml", "--no-report")
    before = contents("results/s")
    assert "s-2" in cli("run", "s.toml", "--no-report", "--set", "network.latency=1 s").stdout
    refused = cli("run", "s.toml", "--set", "seed=1", "--out", "results/s")
    assert refused.exit_code == 2
    assert "another study" in refused.stderr
    assert contents("results/s") == before


@pytest.mark.parametrize("name", ["notes.txt", "summary.csv", "manifest.json"])
def test_a_users_files_are_left_alone(sweep, tmp_path, name):
    (tmp_path / name).write_text("{}", encoding="utf-8")
    with pytest.raises(netsim.InputError, match="other files"):
        netsim.run(sweep, out=tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_run_in_progress_is_left_alone(sweep, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(netsim.InputError, match="in progress"):
        netsim.run(sweep, out=tmp_path)


def test_an_edited_data_file_is_another_study(small, tmp_path):
    table = tmp_path / "t.csv"
    scenario = small({"name": "one-shot"}, 2, data={"path": table, "target": "y"})
    rows = "x,y\n" + "".join(f"{i * 0.37},{'ab'[i % 2]}\n" for i in range(30))
    table.write_text(rows, encoding="utf-8")
    netsim.run(scenario, out=tmp_path / "out", timing_only=True, report=False)
    table.write_text(rows.replace("0.37", "0.38"), encoding="utf-8")
    with pytest.raises(netsim.InputError, match="another study"):
        netsim.run(scenario, out=tmp_path / "out", timing_only=True)


def test_a_newer_format_is_refused_plainly(sweep, tmp_path):
    manifest = netsim.run(sweep, out=tmp_path, report=False).manifest
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"format": 99}), encoding="utf-8")
    with pytest.raises(netsim.InputError, match="format 99"):
        netsim.load(tmp_path)


def test_the_stored_scenario_runs_from_the_results_folder(cli, declared, same_tables):
    Path("links.csv").write_text("a,b,bandwidth\na1,hq,8 Mbit/s\n", encoding="utf-8")
    scenario = declared({"name": "one-shot"}, network={"file": "links.csv"}, coordinator={"node": "hq"})
    same_tables(netsim.run(scenario, out="out", report=False), netsim.run("out/scenario.toml"))


def test_results_of_format_1_open_whole():
    results = netsim.load(Path(__file__).with_name("format-1"))
    # They are those of tests/cases/formula.toml.
    assert list(results.summary.time_s) == [150, 6]
    assert (len(results.transfers), len(results.compute), results.audit.speedup.iloc[-1]) == (20, 11, 25)
    assert "one-shot" in netsim.report.answer(results)[0]
