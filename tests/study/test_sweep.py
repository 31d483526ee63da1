import weakref

import pandas as pd
import pytest

import netsim
from netsim import learning
from netsim.results.schema import TABLES
from netsim.study.points import read_study

BANDWIDTHS = ["2 kbit/s", "20 kbit/s", "5 Mbit/s"]
UNEQUAL = {
    "count": 3,
    "compute": ["100 samples/s", "50 samples/s", "17 samples/s"],
    "site": {"a1": {"latency": "0.2 s"}},
}
RVFL = {"model": {"name": "rvfl", "hidden": 20}, "training": {"batch_size": 50}}


@pytest.mark.parametrize(
    ("protocol", "tables", "shared"),
    [
        ({"name": "synchronized", "rounds": 5}, {}, True),
        ({"name": "synchronized", "rounds": 30}, {"evaluation": {"target": 0.8, "stop": True}}, True),
        ({"name": "synchronized", "rounds": 3, "compression": "top-k", "exchange": 3}, {}, True),
        ({"name": "centralized"}, {}, True),
        ({"name": "movement"}, {}, True),
        ({"name": "local"}, {}, True),
        ({"name": "gossip", "rounds": 3, "overlay": "path"}, {}, True),
        ({"name": "consensus", "overlay": "path"}, RVFL, True),
        (
            {"name": "consensus", "overlay": "path"},
            RVFL | {"evaluation": {"target": 0.6, "stop": True}},
            True,
        ),
        ({"name": "consensus", "overlay": "path", "stopping": "distributed"}, RVFL, True),
        ({"name": "synchronized", "rounds": 5, "deadline": "0.9 s", "quorum": 1}, {}, False),
        ({"name": "buffered", "updates": 8}, {}, False),
    ],
)
def test_a_sweep_equals_separate_runs_and_trains_only_when_it_must(
    small, trainings, protocol, tables, shared
):
    scenario = small(protocol, agencies=UNEQUAL, **tables)
    swept = netsim.run(scenario | {"sweep": {"network.bandwidth": BANDWIDTHS}})
    assert (len(trainings) == 1) == shared
    for run, bandwidth in enumerate(BANDWIDTHS):
        alone = netsim.run(scenario, overrides={"network.bandwidth": bandwidth})
        assert alone.summary.reason.isna().all()
        for name in TABLES:
            ours, theirs = getattr(swept, name), getattr(alone, name).drop(columns="run")
            ours = ours[ours.run == run][theirs.columns].reset_index(drop=True)
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.parametrize(
    "axis",
    [
        {"seed": [0, 1]},
        {"training.learning_rate": [0.01, 0.1]},
        {"training.batch_size": [5, 50]},
        {"data.partition": ["iid", "by-class"]},
        {"agencies.site.a1.quality.label_noise": [0.01, 0.5]},
        {"protocol.compression": ["none", "int8"]},
    ],
)
def test_points_that_learn_differently_share_nothing(small, axis):
    results = netsim.run(small({"name": "synchronized", "rounds": 2}, sweep=axis))
    assert all((tensor != results.model(1)[name]).any() for name, tensor in results.model(0).items())


def test_ranges_become_numbers_in_base_units(declared):
    sweep = {
        "network.bandwidth": {"from": "100 kbit/s", "to": "1 Gbit/s", "points": 5, "scale": "log"},
        "network": {"latency": {"from": "0 ms", "to": "1 s", "points": 3}},
        "seed": {"from": 0, "to": 1},
    }
    summary = netsim.run(declared({"name": "one-shot"}, sweep=sweep)).summary
    assert len(summary) == 30
    assert list(summary["network.bandwidth"].unique()) == [1e5, 1e6, 1e7, 1e8, 1e9]
    assert list(summary["network.latency"].unique()) == [0, 0.5, 1]
    assert list(summary.time_s) == pytest.approx(
        list(2 + 8e6 / summary["network.bandwidth"] + summary["network.latency"])
    )


CASES = [
    {"label": "central", "protocol": {"name": "centralized", "epochs": 3}},
    {"label": "five steps", "protocol.local_steps": 5},
]


def test_cases_replace_tables_and_flatten_to_columns(declared):
    summary = netsim.run(declared({"name": "synchronized", "rounds": 2}, sweep={"case": CASES})).summary
    assert list(summary.case) == ["central", "five steps"]
    assert list(summary.protocol) == ["centralized", "synchronized"]
    assert (summary["protocol.epochs"][0], summary["protocol.local_steps"][1]) == (3, 5)
    assert list(summary.time_s) == pytest.approx([0.6 + 6, 2 * (2 + 5 * 2 * 128 / 600)])


def test_set_replaces_an_axis_and_reaches_the_cases_that_have_the_key(declared, tmp_path, same_tables):
    scenario = declared({"name": "synchronized"}, sweep={"case": CASES, "agencies.count": [1, 2, 3]})
    overrides = {"agencies.count": 2, "protocol.rounds": 1, "protocol.epochs": 7}
    first, second = (point.scenario for point in read_study(scenario, overrides).points)
    assert (first.agencies.count, first.protocol.epochs, second.protocol.rounds) == (2, 7, 1)
    assert len(read_study(scenario, {"case": "central", "sweep.seed": [1, 2]}).points) == 6
    results = netsim.run(scenario, overrides=overrides, out=tmp_path, report=False)
    same_tables(netsim.run(tmp_path / "scenario.toml"), results, ["metrics", "transfers"])


def test_a_diverged_point_is_a_row_and_the_others_go_on(small):
    sweep = {"training.learning_rate": [1e30, 0.1]}
    tables = {"model": {"name": "mlp"}, "training": {"optimizer": "sgd"}, "sweep": sweep}
    summary = netsim.run(small({"name": "synchronized", "rounds": 3}, **tables)).summary
    assert list(summary.status) == ["diverged", "done"]
    assert "finite" in summary.reason[0]


@pytest.mark.parametrize(
    "protocol",
    [
        {"name": "synchronized", "quorum": 2, "compression": "top-k", "compress_download": True},
        {"name": "synchronized", "deadline": "0.3 s"},
        {"name": "gossip", "compression": "int8"},
        {"name": "gossip"},
    ],
)
def test_memory_is_flat_over_rounds_without_the_collector(small, monkeypatch, protocol):
    import gc

    from netsim.federation import Value
    from netsim.federation.record import Record

    alive, add = {}, Record.add

    def counting(self, snapshot, turn, evaluate):
        add(self, snapshot, turn, evaluate)
        if turn in (10, 60):
            alive[turn] = sum(
                issubclass(type(each), Value) and each._vector is not None for each in gc.get_objects()
            )

    monkeypatch.setattr(Record, "add", counting)
    agencies = {"count": 3, "compute": ["1000 samples/s", "100 samples/s", "10 samples/s"]}
    gc.collect()
    netsim.run(small(protocol | {"rounds": 60}, agencies=agencies))
    assert 0 < alive[60] <= alive[10] + 10


@pytest.mark.parametrize("study", [netsim.run, netsim.plan])
def test_each_seed_frees_the_training_before_it(small, monkeypatch, study):
    learners, alive, build = weakref.WeakSet(), [], learning.learner

    def counting(*args, **kwargs):
        alive.append(len(learners))
        learners.add(learner := build(*args, **kwargs))
        return learner

    monkeypatch.setattr(learning, "learner", counting)
    tables = {"evaluation": {"target": 0.6}, "plan": {"within": "1 h", "seeds": 6}}
    scenario = small({"name": "synchronized", "rounds": 3}, sweep={"seed": list(range(6))}, **tables)
    study(scenario, overrides={"network.transport": "ideal"})
    assert len(alive) >= 6 and max(alive) <= 1


def test_memory_holds_no_old_models(small):
    import gc

    from netsim.federation import Value

    alive = []

    def counting(fed, settings):
        model = fed.initial_model()
        for _ in range(600):
            model = fed.average([(yield fed.agencies[0].train(model, settings.local))])
        fed.record(model)
        alive.append(
            sum(issubclass(type(thing), Value) and thing._vector is not None for thing in gc.get_objects())
        )

    gc.collect()
    assert netsim.run(small({"name": counting})).summary.status[0] == "done"
    assert alive[-1] < 10


@pytest.mark.parametrize(
    ("ends", "times"),
    [(("0.1 s/step", "0.3 s/step"), [1, 2, 3]), (("2 steps/s", "10 steps/s"), [5, 10 / 6, 1])],
)
def test_a_range_of_rates_in_steps(declared, ends, times):
    sweep = {"agencies.compute": {"from": ends[0], "to": ends[1], "points": 3}}
    results = netsim.run(declared({"name": "local"}, training={"batch_size": 60}, sweep=sweep), report=False)
    assert results.summary.time_s.tolist() == pytest.approx(times)
    assert results.manifest["axes"][0]["unit"] == ends[0].split()[1]


def test_a_removed_key_is_gone_from_the_stored_scenario(declared):
    scenario = declared({"name": "one-shot"}, sweep={"seed": [0, 1]})
    scenario["network"]["overhead"] = "5 s"
    results = netsim.run(scenario, overrides={"network.overhead": None}, report=False)
    assert results.summary.time_s.tolist() == pytest.approx([3, 3])
    assert "overhead" not in results.manifest["scenario"]
    with pytest.raises(netsim.InputError, match="did you mean `overhead`"):
        netsim.run(scenario, overrides={"network.overhed": None})


def test_a_swept_key_must_be_read_by_some_case(declared):
    def deaf(fed, settings):
        yield fed.wait(5)
        fed.record(fed.initial_model())

    def waits(fed, settings):
        yield fed.wait(settings.pause)
        fed.record(fed.initial_model())

    def sweep(*protocols):
        cases = [{"label": each.__name__, "protocol": {"name": each}} for each in protocols]
        return declared(None, sweep={"protocol.pause": [1, 2], "case": cases})

    assert netsim.run(sweep(deaf, waits)).summary.time_s.tolist() == [5, 5, 1, 2]
    with pytest.raises(netsim.InputError, match=r"protocol\.pause is never read .*; remove it"):
        netsim.run(sweep(deaf))
