import pytest

import netsim

ROUNDS = {"name": "synchronized", "rounds": 10, "local_epochs": 1}


def time_at(scenario, plan, share, column="time_s"):
    rates = {key: f"{plan.best * share} bit/s" for key in plan.overrides if key.endswith(".bandwidth")}
    return netsim.run(scenario, overrides=plan.overrides | rates).summary[column][0]


def test_the_least_bandwidth_by_hand(declared):
    # 20 s of training leave 30 s for 20 trips of four models through the hub.
    scenario = declared(ROUNDS, 4, plan={"find": "bandwidth", "within": "50 s"})
    plan = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    assert plan.best == pytest.approx(20 * 4 * 8e6 / 30, rel=0.01)
    assert time_at(scenario, plan, 1) <= 50 < time_at(scenario, plan, 0.98)


def test_planning_one_site_upgrades_nothing_else(declared):
    agencies = {"count": 2, "compute": "300 samples/s", "site": {"a2": {"bandwidth": "1 Mbit/s"}}}
    scenario = declared(ROUNDS, 2, agencies=agencies, plan={"within": "100 s", "site": "a2"})
    plan = netsim.plan(scenario)
    assert plan.overrides["network.hub_bandwidth"] == "8000000 bit/s"
    assert time_at(scenario, plan, 1) <= 100 < time_at(scenario, plan, 0.98)
    assert netsim.plan(scenario, overrides={"plan.within": "45 s"}).best is None


def test_rounds_that_nobody_answers_are_no_way_to_finish(declared):
    # One of the two is drawn for each round. In the 3 s that training leaves, a2 needs 16 Mbit / 3 s.
    protocol = ROUNDS | {"fraction": 0.5, "deadline": "5 s"}
    scenario = declared(protocol, 2, plan={"within": "1 h", "site": "a2"})
    plan = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    assert plan.best == pytest.approx(16e6 / 3, rel=0.01)
    slow = netsim.run(scenario, overrides={"agencies.site.a2.bandwidth": "1 Mbit/s"})
    skipped = (slow.metrics.answers == 0).sum()
    assert slow.summary.skipped_rounds[0] == skipped > 0
    assert f"{skipped} rounds" in " ".join(netsim.report.answer(slow))


def test_it_says_why_no_bandwidth_is_enough(declared):
    plan = netsim.plan(declared(ROUNDS, plan={"within": "15 s"}))
    assert plan.best is None
    assert "No bandwidth" in str(plan)
    assert "computes for 20 s" in str(plan)


def test_planning_to_a_target_trains_once(small, trainings):
    tables = {"data": {"name": "mnist-5k"}, "model": {"name": "cnn"}, "training": {"batch_size": 20}}
    scenario = small(
        {"name": "synchronized", "rounds": 8, "local_steps": 3},
        2,
        evaluation={"target": 0.5},
        plan={"within": "60 s"},
        **tables,
    )
    plan = netsim.plan(scenario)
    assert len(trainings) == 1
    assert (
        time_at(scenario, plan, 1, "time_to_target_s")
        <= 60
        < time_at(scenario, plan, 0.98, "time_to_target_s")
    )


def test_the_best_coordinator_on_a_path_is_the_middle(declared):
    network = {"topology": "path", "bandwidth": "8 Mbit/s"}
    plan = netsim.plan(declared(ROUNDS, 5, network=network, plan={"find": "coordinator"}))
    assert (plan.best, len(plan.trials)) == ("a3", 5)


@pytest.mark.parametrize(
    ("site", "best"),
    [
        ({"compute": "30 samples/s"}, "the machine at a2"),
        ({"bandwidth": "1 Mbit/s"}, "the link between a2 and switch"),
        ({}, None),
    ],
)
def test_the_upgrade_that_helps_most(declared, site, best):
    agencies = {"count": 3, "compute": "300 samples/s", "site": {"a2": site}}
    network = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"}
    assert (
        netsim.plan(declared(ROUNDS, 3, agencies=agencies, network=network, plan={"find": "upgrade"})).best
        == best
    )


def test_the_best_protocol_is_no_slower_than_any_when_run(small):
    scenario = small(
        {"name": "synchronized", "rounds": 40}, evaluation={"target": 0.88}, plan={"find": "protocol"}
    )
    plan = netsim.plan(scenario)
    planned = netsim.run(scenario, overrides=plan.overrides).summary.time_to_target_s[0]
    assert planned == plan.trials.time_s.min() < netsim.run(scenario).summary.time_to_target_s[0]


def test_a_plan_leaves_the_sweep_aside(declared):
    scenario = declared(ROUNDS, 4, plan={"within": "50 s"})
    assert netsim.plan(scenario | {"sweep": {"agencies.count": [2, 8]}}).best == netsim.plan(scenario).best
