"""An app in a study: sweeps, stored results, plans, the report, and what is refused."""

import re
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import tomli_w

import netsim
from netsim.errors import InputError, RunError

BANDWIDTHS = {"network.bandwidth": ["2 Mbit/s", "4 Mbit/s", "8 Mbit/s", "16 Mbit/s"]}
MEAN = {"metric": "mean", "better": "higher"}


@pytest.mark.parametrize(
    ("code", "starts", "rounds"),
    [
        ("", 1, [2, 2, 2, 2]),
        (
            "t = time.time()\ndef main(*given): fedavg(*given); print(f'{time.time() - t:.1f} s')",
            1,
            [2, 2, 2, 2],
        ),
        ("import datetime\nprogress = lambda *_: print(datetime.datetime.now())", 1, [2, 2, 2, 2]),
        # Only the slowest network loses a node.
        ("main = lambda grid, context: fedavg(grid, context, timeout=9.5)", 2, [2, 2, 2, 2]),
        ("def main(*given):\n t = time.time()\n while time.time() - t < 11: fedavg(*given)", 4, [2, 2, 4, 4]),
        (
            "from datetime import datetime, timedelta\ndef main(*given):\n"
            " end = datetime.now() + timedelta(seconds=11)\n while datetime.now() < end: fedavg(*given)",
            4,
            [2, 2, 4, 4],
        ),
    ],
)
def test_a_sweep_runs_the_app_again_only_where_timing_changes_it(app, code, starts, rounds):
    results = app.write(code).run(sweep=BANDWIDTHS)
    assert app.starts == starts and results.metrics.groupby("run").size().tolist() == rounds
    alone = app.run(network={"bandwidth": "16 Mbit/s", "hub_bandwidth": "1 Tbit/s"})
    columns = ["time_s", "bytes_sent", "train_loss"]
    assert (
        results.metrics.query("run == 3")[columns].to_numpy().tolist()
        == alone.metrics[columns].to_numpy().tolist()
    )


def test_stored_results_are_reused_until_a_file_of_the_app_changes(app, tmp_path, cli):
    (app.folder / "amount.txt").write_text("1", encoding="utf-8")
    (outside := tmp_path / "outside.txt").write_text("0", encoding="utf-8")
    code = f"""
        amount = float(Path(__file__).with_name("amount.txt").read_text()) + float(open({str(outside)!r}).read())
        progress = lambda *_: MetricRecord({{"mean": amount * %d}})
    """
    Path("s.toml").write_text(tomli_w.dumps(app.scenario(evaluation=MEAN)), encoding="utf-8")

    def run():
        folder = cli("run", "s.toml", "--no-report").output.split("Results: ")[1].split()[0]
        return netsim.load(folder).summary["mean"][0]

    app.write(code % 1)
    assert (run(), run(), app.starts) == (1, 1, 1)
    app.write(code % 2)
    assert run() == 2
    (app.folder / "amount.txt").write_text("3", encoding="utf-8")
    assert run() == 6
    outside.write_text("1", encoding="utf-8")
    assert run() == 8


def test_an_interrupted_sweep_runs_only_what_is_missing(app, tmp_path):
    app.write("""
        def main(*given):
            if Path(__file__).parents[1].joinpath("starts").stat().st_size == 2:
                raise KeyboardInterrupt
            fedavg(*given)
    """)
    scenario = app.scenario(sweep={"seed": [0, 1]})
    with pytest.raises(KeyboardInterrupt):
        netsim.run(scenario, out=tmp_path / "out", report=False)
    results = netsim.run(scenario, out=tmp_path / "out", report=False)
    assert results.summary["time_s"].tolist() == pytest.approx([8, 8], abs=0.02) and app.starts == 3


@pytest.mark.parametrize("limit", [{"target": 4, "stop": True}, {"until": "13 s"}])
def test_a_run_ends_at_the_target_or_the_budget_with_that_model(app, limit):
    results = app.run(protocol={"config": {"rounds": 50}}, evaluation=MEAN | limit)
    assert len(results.metrics) == 3 and results.model()["0"] == pytest.approx(5)
    with pytest.raises(InputError, match="only the app knows"):
        results.predict([[0.0]])


def test_the_answer_gives_flowers_own_time(app):
    results = app.run(protocol={"runtime": "deployment"})
    bare, whole = results.findings["without_runtime"], results.summary["time_s"][0]
    assert (bare["time_s"], bare["own_s"], app.starts) == (pytest.approx(8, abs=0.02), whole, 1)
    assert f"is {1 - bare['time_s'] / whole:.0%} of" in " ".join(netsim.report.answer(results))


def test_a_plan_finds_the_bandwidth_from_one_run_of_the_app(app):
    scenario = app.scenario(plan={"within": "12 s", "seeds": 1})
    answer = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    # Each of two rounds has 2 s of training, and 4 s for 2 MB.
    assert float(answer.overrides["network.bandwidth"].split()[0]) == pytest.approx(4, rel=0.03)
    assert app.starts == 1


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def main(grid, context):\n    1 / 0", r"app.py, line \d+: `1 / 0`: ZeroDivisionError"),
        (
            "def step(*_):\n    {}['x']",
            r"ClientApp failed at a[12]: .*app.py, line \d+: `\{\}\['x'\]`: KeyError",
        ),
        ("import missing_library", r"line \d+: `import missing_library`"),
        ("def broken(:", r"SyntaxError.*app.py, line \d+"),
        ("raise SystemExit(3)", r"line \d+: `raise SystemExit\(3\)`"),
        ("client = 1", "`app:client`, which is no ClientApp"),
        ("server = 1", "`app:server`, which is no ServerApp"),
        ("main = lambda grid, context: fedavg(grid, context, least=3)", "more nodes than the 2 agencies"),
        (
            "step = lambda message, _: Message(message.content, reply_to=message)",
            "no `num-examples`.*s/round",
        ),
        ("progress = lambda *_: MetricRecord({'means': 1})", "no metric `mean`; did you mean `means`"),
    ],
)
def test_a_failure_is_shown_with_its_cause(app, code, reason):
    summary = app.write(code).run(evaluation=MEAN).summary
    assert summary["status"][0] == "failed" and summary["reason"].str.contains(reason)[0], summary["reason"][
        0
    ]


def test_a_server_may_end_by_exiting(app):
    results = app.write("def main(*given):\n fedavg(*given)\n raise SystemExit(0)").run()
    assert results.summary["status"][0] == "done" and len(results.metrics) == 2


def test_a_plan_stops_at_a_metric_that_the_app_lacks(app):
    with pytest.raises((InputError, RunError), match="no metric `accuracy`; choose from"):
        netsim.plan(app.scenario(plan={"within": "1 h"}, evaluation={"target": 0.9}))


def test_with_no_score_the_summary_names_the_apps_metrics(app):
    assert app.run().summary["app_metrics"][0] == "train_loss, mean"
    assert "app_metrics" not in app.run(evaluation=MEAN).summary


def test_an_accuracy_in_percent_is_not_taken_for_a_share(app):
    app.write("progress = lambda *_: MetricRecord({'accuracy': 95})")
    assert app.run().metrics["app_accuracy"].tolist() == [95, 95]
    assert "from 0 to 1" in app.run(evaluation={"target": 0.9}).summary["reason"][0]
    as_it_is = {"metric": "accuracy", "better": "higher", "target": 90}
    assert app.run(evaluation=as_it_is).summary["status"][0] == "reached"


def test_one_node_that_raises_is_a_dropout_and_is_reported(app):
    app.write(
        "plain = step\ndef step(m, c):\n    assert c.node_config['partition-id']\n    return plain(m, c)"
    )
    results = app.run(evaluation=MEAN)
    assert results.summary[["mean", "client_errors"]].iloc[0].tolist() == [4, 2]
    assert "`assert c.node_config['partition-id']`" in " ".join(netsim.report.answer(results))


@pytest.mark.parametrize(
    ("protocol", "tables", "message"),
    [
        ({"local_epochs": None}, {}, "local_epochs is missing"),
        ({"local_epochs": "epochs"}, {}, "did you mean `local-epochs`"),
        ({"config": {"round": 3}}, {}, "did you mean `rounds`"),
        ({"node_config": {"path": ["a"]}}, {}, "lists 1 values for 2 agencies"),
        ({"app": str(Path(__file__).parent)}, {}, "there is no .*pyproject.toml"),
        ({}, {"data": {"name": "g50c"}}, "remove `data`"),
        ({}, {"agencies": {"count": 2, "compute": "1 GFLOP/s"}}, "no use for a rate in FLOP/s"),
        ({}, {"evaluation": {"metric": "mean"}}, "is more `mean` better"),
    ],
)
def test_bad_input_is_refused(app, protocol, tables, message):
    with pytest.raises(InputError, match=message):
        app.run(protocol=protocol, **tables)


def test_seconds_for_each_round_are_only_for_an_app(declared):
    with pytest.raises(InputError, match="s/round is for a Flower app"):
        netsim.run(declared({"name": "synchronized"}, agencies={"count": 1, "compute": "2 s/round"}))


def test_another_version_of_flower_is_refused_by_name(app, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "1.420.0" if name == "flwr" else version(name))
    with pytest.raises(
        InputError, match=r"Flower 1\.420\.0 is installed, and netsim works with Flower 1\.42;"
    ):
        app.run()


def test_a_stored_scenario_runs_from_anywhere(app, cli):
    Path("s.toml").write_text(tomli_w.dumps(app.scenario(protocol={"app": "app"})), encoding="utf-8")
    assert cli("run", "s.toml", "--no-report").exit_code == 0
    assert cli("check", "results/s/scenario.toml").exit_code == 0
    assert "cannot be timing-only" in cli("run", "s.toml", "--timing-only").output


def test_the_manual_takes_an_app_to_a_plan(cli):
    shutil.copytree(Path(__file__).with_name("digits"), "my-app")
    page = (Path(__file__).parents[2] / "docs" / "flower.md").read_text(encoding="utf-8")
    commands = re.findall(r"^netsim (\w+ study.toml.*)$", page, re.MULTILINE)
    for command in commands:
        result = cli(*shlex.split(command), *["--no-report"] * command.startswith("run"))
        assert result.exit_code == 0, result.output
    (shown,) = re.findall(r"^```toml study.toml\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("shown.toml").write_text(shown, encoding="utf-8")
    assert cli("check", "shown.toml").exit_code == 0
    assert commands[-1].startswith("plan") and "network.bandwidth" in result.output
