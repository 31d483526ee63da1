"""What the protocols learn, against identities that must hold."""

import numpy as np
import pytest

import netsim
from netsim.federation.work import Work, pieces

SGD = {"optimizer": "sgd", "learning_rate": 0.1}
EVERY_PROTOCOL = [
    {"name": "centralized", "epochs": 2},
    {"name": "synchronized", "rounds": 4, "local_steps": 3, "exchange": 4},
    {
        "name": "synchronized",
        "rounds": 4,
        "local_epochs": 1,
        "compression": "top-k",
        "keep": 0.3,
        "compress_download": True,
    },
    {"name": "synchronized", "rounds": 6, "local_steps": 3, "fraction": 0.75, "quorum": 2},
    {"name": "movement", "passes": 2, "exchange": 4},
    {"name": "one-shot", "local_epochs": 2, "fusion": "ensemble"},
    {"name": "buffered", "updates": 8, "buffer": 2, "local_steps": 3, "compression": "int8"},
    {"name": "gossip", "rounds": 5, "local_steps": 3, "overlay": "ring"},
    {"name": "local", "epochs": 2},
]


def assert_close(ours, theirs, tolerance=1e-5):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance)


@pytest.mark.parametrize("protocol", EVERY_PROTOCOL, ids=lambda protocol: protocol["name"])
def test_it_learns_and_timing_only_has_the_same_times(small, same_tables, trainings, protocol):
    scenario = small(
        protocol, agencies={"count": 4, "compute": {"low": "50 samples/s", "high": "200 samples/s"}}
    )
    timed = netsim.run(scenario, timing_only=True)
    assert not trainings
    real = netsim.run(scenario)
    assert real.summary.accuracy[0] > 0.75  # chance is 0.5, and the best possible about 0.95
    same_tables(timed, real, ["transfers", "compute", "links", "contributions"])
    assert list(timed.metrics.time_s) == list(real.metrics.time_s)
    assert real.summary.bytes_sent[0] == pytest.approx(real.transfers.bytes.sum())


@pytest.mark.parametrize(
    "protocol",
    [
        {"name": "synchronized", "rounds": 3, "local_epochs": 1},
        {"name": "centralized", "epochs": 3},
        {"name": "one-shot", "local_epochs": 3},
        {"name": "movement", "passes": 3},
        {"name": "gossip", "rounds": 3, "local_epochs": 1},
        {"name": "buffered", "updates": 3, "local_epochs": 1},
    ],
)
def test_one_agency_equals_local_training(small, protocol):
    alone = netsim.run(small({"name": "local", "epochs": 3}, count=1)).model()
    assert_close(netsim.run(small(protocol, count=1)).model(), alone)


@pytest.mark.parametrize("partition", ["iid", "by-class", "dirichlet"])
def test_one_sgd_step_a_round_equals_one_large_batch_step(small, partition):
    tables = {"training": SGD | {"batch_size": 440}, "data": {"name": "g50c", "partition": partition}}
    federated = netsim.run(small({"name": "synchronized", "rounds": 5}, **tables)).model()
    assert_close(federated, netsim.run(small({"name": "centralized", "epochs": 5}, **tables)).model())


def test_gossip_on_a_complete_graph_is_federated_averaging(small):
    gossip = netsim.run(small({"name": "gossip", "rounds": 4})).model(agency="a3")
    assert_close(gossip, netsim.run(small({"name": "synchronized", "rounds": 4})).model())


def test_a_full_buffer_of_fresh_updates_is_federated_averaging(small):
    buffered = netsim.run(small({"name": "buffered", "updates": 1, "buffer": 4})).model()
    assert_close(buffered, netsim.run(small({"name": "synchronized", "rounds": 1})).model())


def test_a_late_agency_leaves_no_mark(small):
    def without_a2(fed, settings):
        model = fed.initial_model()
        for _ in range(settings.rounds):
            model = yield fed.site("a1").train(model, settings.local)
        fed.record(model)

    def run(protocol, slow, **tables):
        agencies = {"count": 2, "compute": "100 samples/s", "site": {"a1": {"samples": 200}, "a2": slow}}
        return netsim.run(
            small({"name": "synchronized", "rounds": 3} | protocol, agencies=agencies, **tables)
        )

    # One that is slow still shares its statistics. One that is out does not.
    late, unasked = run({"deadline": "1 s"}, {"compute": "1 samples/s"}), run({"name": without_a2}, {})
    out, empty = (
        run({"deadline": "1 s"}, {}, outage=[{"agency": "a2", "start": "0 s"}]),
        run({}, {"samples": 0}),
    )
    assert_close(late.model(), unasked.model(), 0)
    assert_close(out.model(), empty.model(), 0)
    assert late.summary.absent[0] == out.summary.absent[0] == empty.summary.absent[0] == "a2"


def test_cancelled_training_is_rolled_back(small):
    def interrupted(fed, settings):
        def visit(delay):
            yield fed.coordinator.send(agency, fed.initial_model())
            update = yield agency.train(fed.initial_model(), settings.local)
            yield agency.send(fed.coordinator, update)
            yield fed.wait(delay)
            return update

        def quick():
            yield fed.wait(10)

        agency = fed.agencies[0]
        yield fed.gather([visit(100), quick()], quorum=1)
        fed.record((yield from visit(0)))

    lossy = {"local_steps": 3, "compression": "top-k", "keep": 0.2}
    redone = netsim.run(small({"name": interrupted} | lossy, count=1)).model()
    assert_close(redone, netsim.run(small({"name": "synchronized", "rounds": 1} | lossy, count=1)).model(), 0)


def test_the_run_stops_at_the_first_evaluation_on_target(small):
    def run(stop):
        return netsim.run(
            small({"name": "synchronized", "rounds": 30}, evaluation={"target": 0.85, "stop": stop})
        )

    whole, stopped = run(False), run(True)
    first = whole.metrics[whole.metrics.accuracy >= 0.85].iloc[0]
    assert first.step < 30
    assert whole.summary.time_to_target_s[0] == stopped.summary.time_s[0] == first.time_s
    assert stopped.summary.bytes_sent[0] == stopped.summary.bytes_to_target[0] == first.bytes_sent
    assert set(stopped.transfers.status) == {"delivered"}


def test_a_missed_target_is_empty_and_the_final_model_is_evaluated(small):
    results = netsim.run(
        small({"name": "synchronized", "rounds": 7}, evaluation={"target": 0.9999, "every": 3})
    )
    assert list(results.metrics.step) == [3, 6, 7]
    assert results.summary.status[0] == "not-reached"
    assert results.summary.time_to_target_s.isna().all()


def test_agencies_alone_report_the_mean_and_the_worst(small):
    results = netsim.run(small({"name": "local"}, count=2, data={"name": "g50c", "partition": "by-class"}))
    assert results.summary.worst_accuracy[0] <= results.summary.accuracy[0] < 0.95
    assert results.summary.bytes_sent[0] == 0


def test_epochs_use_each_sample_once_however_they_are_cut():
    position, batches = 0, []
    for _, work in pieces(epochs=3, shard_size=23, batch_size=5, every=4):
        batches += work.batches(position, 23, 5, seed=0, owner="a")
        position += work.drawn(23, 5)
    assert [len(batch) for batch in batches] == [5, 5, 5, 5, 3] * 3
    assert all(sorted(epoch) == list(range(23)) for epoch in np.concatenate(batches).reshape(3, 23))
    assert [len(batch) for batch in Work(steps=2).batches(20, 23, 128, seed=0, owner="a")] == [23, 23]
