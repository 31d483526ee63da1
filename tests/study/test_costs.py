import pytest

import netsim
from netsim.study.points import read_study

ROUND = {"name": "synchronized", "rounds": 1, "local_epochs": 1}
APART = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"}


def summary(scenario, **overrides):
    return netsim.run(scenario, overrides=overrides).summary.iloc[0]


def test_each_site_pays_its_own_prices(declared):
    # A round of 4 s, in which the hub sends 2 MB and each agency 1 MB.
    scenario = declared(ROUND, 2, network=APART, costs={"price_per_hour": 900, "price_per_gb": 1000})
    assert summary(scenario).cost == pytest.approx(3 * 1 + 4)
    own = {"agencies.site.a2": {"price_per_hour": 0, "price_per_gb": 5000}, "coordinator.price_per_gb": 10}
    assert summary(scenario, **own).cost == pytest.approx(2 * 1 + 1 + 5 + 0.02)
    assert summary(scenario, costs={}, **own).cost == pytest.approx(5 + 0.02)
    assert "cost" not in summary(scenario, costs={"compute_power": "1 W"})


def test_neither_an_unused_hub_nor_background_traffic_is_paid_for(declared):
    traffic = [{"src": "a1", "dst": "a2", "size": size} for size in ("100 kB", "1 GB")]
    costs = {"price_per_hour": 1800, "price_per_gb": 1e6}
    assert summary(declared({"name": "local"}, 2, costs=costs, traffic=traffic)).cost == pytest.approx(2)


def test_cost_and_energy_to_the_target_count_the_jobs_under_way(small):
    # Sending takes no time, so both machines work without a break, and a2's first job outlasts the race.
    scenario = small(
        {"name": "buffered", "updates": 60},
        agencies={"count": 2, "compute": ["100 samples/s", "0.01 samples/s"]},
        network={"bandwidth": "1e15 bit/s"},
        evaluation={"target": 0.8},
        costs={"compute_power": "10 W", "price_per_hour": 3600, "price_per_gb": 1e6},
    )
    run = summary(scenario)
    assert run.time_to_target_s < run.time_s
    assert run.energy_to_target_j == pytest.approx(2 * 10 * run.time_to_target_s)
    assert run.cost_to_target == pytest.approx(3 * run.time_to_target_s + run.bytes_to_target / 1000)
    assert "cost_to_target" not in summary(scenario, **{"evaluation.target": 1})


@pytest.mark.parametrize("compute", ["300 samples/s", "0.2 s/step", "5 steps/s"])
def test_an_upgrade_changes_one_thing(declared, compute):
    scenario = declared(ROUND, agencies={"count": 1, "compute": compute}, training={"batch_size": 60})
    assert summary(scenario, upgrade=[{"machine": "a1", "factor": 4}]).time_s == pytest.approx(2.5)
    # The hub's link, whose rate is derived from a1's, stays as it was.
    links = [{"link": ["switch", "a1"]}, {"link": ["hub", "switch"]}]
    assert summary(scenario, upgrade=links[:1]).time_s == pytest.approx(4)
    assert summary(scenario, upgrade=links).time_s == pytest.approx(3)


@pytest.mark.parametrize(
    ("upgrade", "message"),
    [({"link": ["a1", "hub"]}, "choose from switch"), ({"machine": "a11"}, "`a1`"), ({}, "either link")],
)
def test_an_upgrade_of_nothing_is_refused(declared, upgrade, message):
    with pytest.raises(netsim.InputError, match=message):
        netsim.run(declared(ROUND, upgrade=[upgrade]))


def test_points_that_differ_in_a_sites_price_go_to_one_worker(small):
    sweep = {"agencies.site.a1.price_per_gb": [1, 2], "agencies.site.a1.price_per_hour": [1, 2]}
    points = read_study(small({"name": "one-shot"}, sweep=sweep)).points
    assert len({point.group for point in points}) == 1
