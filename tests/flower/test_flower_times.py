"""The times of an app's messages, by pencil and against real deployments."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from flwr.supercore import constant

import netsim
from netsim.flower import deployment
from netsim.flower.steps import STALLED, TOO_SLOW

HERE = Path(__file__).parent
POLLING = """
def main(grid, context):
    ids = grid.push_messages([Message(RecordDict({"arrays": START}), node, "train") for node in grid.get_node_ids()])
    replies = []
    while len(replies) < 2:
        replies += grid.pull_messages(ids)
        %s
"""


def ends(results):
    assert results.summary["status"][0] != "failed", results.summary["reason"][0]
    return pytest.approx(results.metrics["time_s"].tolist(), abs=0.02)


@pytest.mark.parametrize(
    ("compute", "epochs", "each_round"),
    [("100 samples/s", 1, 4), ("100 samples/s", "local-epochs", 8), (["9 s/round", "1 s/round"], None, 11)],
)
def test_a_round_is_a_download_the_training_and_an_upload(app, compute, epochs, each_round):
    results = app.run(protocol={"local_epochs": epochs}, agencies={"count": 2, "compute": compute})
    assert [each_round, 2 * each_round] == ends(results)
    assert results.contributions[["rounds", "samples"]].to_numpy().tolist() == [["1-2", 100], ["1-2", 200]]


def test_a_message_weighs_what_flower_would_send(app):
    content = RecordDict({"arrays": ArrayRecord([np.zeros(250_000, np.float32)]), "config": ConfigRecord()})
    objects = [content, *content.values(), array := content["arrays"]["0"], *array.children.values()]
    rest = app.run().transfers["bytes"][0] - sum(len(each.deflate()) for each in objects)
    assert 100 < rest < 250  # the message's own metadata, and the round's number


def test_a_late_reply_is_left_out_and_its_node_goes_on_working(app):
    results = app.write("main = lambda grid, context: fedavg(grid, context, timeout=3.5)").run()
    assert ends(results) == [3.5, 7]
    assert results.metrics["mean"].tolist() == [1, 2] and results.summary["absent"][0] == "a2"
    assert results.summary[["lost_replies", "lost_reply"]].iloc[0].tolist() == [
        2,
        "a2: it missed the app's timeout of 3.5 s",
    ]
    assert results.compute.query("node == 'a2'")["start_s"].tolist() == pytest.approx([1, 5], abs=0.02)


@pytest.mark.parametrize(
    ("duration", "times", "answers"), [("10 s", [14, 18], [2, 2]), ("1 h", [51.5, 54.5], [1, 1])]
)
def test_an_outage_delays_a_node_until_its_heartbeat_is_missed(app, duration, times, answers):
    results = app.run(outage=[{"agency": "a2", "start": "1.5 s", "duration": duration}])
    assert times == ends(results) and results.metrics["answers"].tolist() == answers


@pytest.mark.parametrize(("runtime", "least", "most"), [("none", 204, 204.1), ("deployment", 205, 213)])
def test_the_strategy_waits_for_the_nodes_that_it_needs(app, runtime, least, most):
    app.write("main = lambda grid, context: fedavg(grid, context, least=2)")
    results = app.run(
        protocol={"runtime": runtime}, outage=[{"agency": "a2", "start": "1 s", "duration": "199 s"}]
    )
    first, second = results.metrics["time_s"]
    assert 51 <= first < 54.1 and least <= second < most + 4 and results.metrics["answers"].tolist() == [1, 2]


@pytest.mark.parametrize(("pause", "seconds"), [("time.sleep(1.5)", 6), ("pass", 4.1)])
def test_an_app_that_polls_does_so_on_the_simulated_clock(app, pause, seconds):
    assert [seconds] == ends(app.write(POLLING % pause).run())


def test_what_a_client_sleeps_is_charged_and_not_slept(app):
    app.write("plain = step\nstep = lambda *given: time.sleep(1000) or plain(*given)")
    assert ends(app.run()) == [1004, 2008]


@pytest.mark.parametrize(
    "seconds", ["timeit.default_timer()", "time.monotonic_ns() / 1e9", "datetime.datetime.now().timestamp()"]
)
def test_each_of_the_servers_clocks_is_simulated(app, seconds):
    app.write(
        f"import datetime, timeit\nt = {seconds}\nprogress = lambda *_: MetricRecord({{'s': {seconds} - t}})"
    )
    assert app.run().metrics["s"].tolist() == pytest.approx([4, 8], abs=0.02)


def test_a_strategys_last_round_ends_before_the_servers_later_sleep(app):
    results = app.write("main = lambda *given: fedavg(*given) or time.sleep(100)").run()
    assert ends(results) == [4, 8] and results.summary["time_s"][0] == pytest.approx(108, abs=0.02)


def deployed(app, uplink="8 Mbit/s", downlink="8 Mbit/s", **tables):
    """The summary of one round with one node, and no timeout."""
    network = {"uplink": uplink, "downlink": downlink, "hub_bandwidth": "1 Tbit/s"}
    app.write(tables.pop("code", "") + "\nmain = lambda *given: fedavg(*given, timeout=None)")
    protocol = {"runtime": "deployment", "config": {"rounds": 1}}
    return app.run(1, protocol, network=network, **tables).summary.iloc[0]


# The model's one chunk is 8 Mbit. Flower waits 180 s for a chunk of a reply, and 500 tries of 10 s for a download.
@pytest.mark.parametrize(
    ("rates", "lost", "seconds"),
    [
        ({"uplink": "50 kbit/s"}, None, 160),
        ({"uplink": "40 kbit/s"}, STALLED, 180),
        ({"downlink": "2 kbit/s"}, None, 4000),
        ({"downlink": "1 kbit/s"}, TOO_SLOW, 4965),
    ],
)
def test_a_deployment_gives_up_on_a_slow_transfer(app, rates, lost, seconds):
    summary = deployed(app, **rates)
    assert summary.get("lost_reply") == (lost and f"a1: {lost}")
    assert summary["time_s"] == pytest.approx(seconds + 10, abs=10, rel=0.02)


@pytest.mark.parametrize(("arrays", "lost"), [(80, None), (100, TOO_SLOW)])
def test_the_server_waits_two_hours_for_a_reply_that_keeps_coming(app, arrays, lost):
    # Each array takes about 82 s.
    code = f"START = ArrayRecord([np.full(2500, n, np.float32) for n in range({arrays})])"
    assert deployed(app, uplink="1 kbit/s", code=code).get("lost_reply") == (lost and f"a1: {lost}")


@pytest.mark.parametrize(("duration", "lost"), [("70 s", None), ("1 h", STALLED)])
def test_an_upload_that_has_begun_outlasts_the_heartbeat(app, duration, lost):
    summary = deployed(
        app, uplink="100 kbit/s", outage=[{"agency": "a1", "start": "30 s", "duration": duration}]
    )
    assert summary.get("lost_reply") == (lost and f"a1: {lost}")


def test_a_deployment_polls_and_starts_a_process(app):
    fast = {"network": {"bandwidth": "1 Tbit/s"}, "agencies": {"count": 1, "compute": "0.1 s/round"}}
    slow_start = {
        "runtime": "deployment",
        "process_start": "20 s",
        "app_import": "10 s",
        "config": {"rounds": 8},
    }
    results = app.run(protocol=slow_start, **fast)
    started = results.compute["start_s"].to_numpy() - [0, *results.metrics["time_s"][:-1]]
    # The node's poll takes up to 3 s and the executor's up to 1 s. The server looks every 3 s.
    assert ((started > 30) & (started < 34)).all()
    assert results.metrics["time_s"].to_numpy() / 3 == pytest.approx((results.metrics["time_s"] / 3).round())


def test_nodes_and_their_executors_poll_out_of_step(app):
    protocol = {"runtime": "deployment", "process_start": "10 s", "config": {"rounds": 1}}
    results = app.write("START = ArrayRecord([np.zeros(1)])").run(30, protocol)
    polls = results.transfers.groupby("src", observed=True)["start_s"].min().drop("hub")
    launches = results.compute.set_index("node")["start_s"] - 10 - polls
    # Of 30 uniform draws, one is in the top fifth in all but 0.1% of seeds.
    assert 2.4 < polls.max() < 3 and 0.8 < launches.max() < 1


def test_the_limits_are_flowers():
    ours = deployment.AT_ONCE, deployment.FIRST_BACKOFF_S, deployment.LONGEST_BACKOFF_S
    assert (*ours, deployment.MOST_TRIES, deployment.LONGEST_PULL_S, deployment.LONGEST_STALL_S) == (
        constant.FLWR_PRIVATE_MAX_CONCURRENT_OBJ_PULLS,
        constant.PULL_INITIAL_BACKOFF,
        constant.PULL_BACKOFF_CAP,
        constant.PULL_MAX_TRIES_PER_OBJECT,
        constant.PULL_MAX_TIME,
        constant.OBJECT_PUSH_SESSION_TTL_SECONDS,
    )


def test_an_array_moves_in_chunks_two_at_a_time(app):
    app.write("START = ArrayRecord([np.arange(4 * 2**20, dtype=np.float32)])")
    sent = app.run(1, {"runtime": "deployment", "config": {"rounds": 1}}).transfers
    chunks = sent.query("kind == 'model' and bytes > 1e5")
    assert (chunks["bytes"] / 2**20).round().tolist() == [5, 5, 5, 1]
    assert chunks["start_s"].iloc[1] == chunks["start_s"].iloc[0]
    assert chunks["start_s"].iloc[2] == pytest.approx(chunks["end_s"].iloc[0])


def test_real_deployments(monkeypatch):
    benchmarks = HERE.parents[1] / "benchmarks"
    monkeypatch.syspath_prepend(benchmarks)
    scenario, errors = runpy.run_path(str(benchmarks / "flower_deployments.py"))["scenario"], []
    for case in json.loads((HERE / "deployments.json").read_text(encoding="utf-8")):
        errors.append(abs(netsim.run(scenario(case)).summary["time_s"][0] / case["round_ends_s"][-1] - 1))
    assert np.median(errors) <= 0.10 and max(errors) <= 0.25
