"""TCP's keys, the hosts' costs and measured paths, from a scenario to its times."""

import pickle

import pytest

import netsim
from netsim import InputError, report
from netsim.engine import Buffer, Tcp
from netsim.study.points import read_study

ONE_ROUND = {"name": "synchronized", "rounds": 1, "local_epochs": 1}


def layout_of(scenario):
    return read_study(scenario).points[0].prepared().layout


def time_of(scenario, **overrides):
    return netsim.run(scenario, overrides=overrides).summary.time_s[0]


def test_tcp_has_linuxs_defaults_and_takes_its_keys(declared):
    network = {"bandwidth": "8 Mbit/s", "transport": "tcp"}
    defaults = Tcp(4 * 2**20, True, "cubic", Buffer(0.05, 64 * 1502), 1, "hub")
    assert layout_of(declared(ONE_ROUND, network=network)).tcp == defaults
    network |= {"congestion": "BBR", "buffer": "30 kB", "window": "unlimited", "streams": 4}
    changed = Tcp(float("inf"), True, "bbr", Buffer(0, 30_000), 4, "hub")
    assert layout_of(declared(ONE_ROUND, network=network)).tcp == changed


def test_a_buffer_on_one_link_or_site(declared):
    links = [
        {"a": "x", "b": "h", "buffer": "1 s"},
        {"a": "y", "b": "h", "buffer": "1 s"},
        {"a": "z", "b": "h"},
    ]
    scenario = declared(
        ONE_ROUND,
        agencies={"compute": "1 sample/s", "site": {"y": {"buffer": "9 kB"}}},
        coordinator={"node": "h"},
        network={"links": links, "bandwidth": "1 Mbit/s", "transport": "tcp"},
    )
    assert [link.buffer for link in layout_of(scenario).links] == [Buffer(1.0), Buffer(0, 9000), None]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"network.congestion": "bbr"}, "applies only to TCP"),
        ({"network.streams": 2}, "applies only to TCP"),
        ({"agencies.site.a1.buffer": "5 ms"}, "a1.buffer applies only to TCP"),
        ({"network.transport": "tcp", "network.buffer": 100}, "needs a time.*or a size"),
        ({"network.transport": "tcp", "network.streams": 1000}, "limit is 128"),
        ({"agencies.processing": "5 ms"}, "needs a rate"),
    ],
)
def test_bad_keys_are_refused(declared, overrides, message):
    with pytest.raises(InputError, match=message):
        netsim.run(declared(ONE_ROUND), overrides=overrides)


@pytest.mark.parametrize(
    ("overrides", "seconds"),
    [
        ({}, 1 + 2 + 1),
        ({"network.overhead": "0.25 s"}, 4.5),
        # The hub is as fast as the fastest agency, and handles both models each way.
        ({"agencies.processing": "0.5 MB/s"}, 4 + 2 + 4),
        ({"agencies.processing": "0.5 MB/s", "coordinator.processing": "unlimited"}, 2 + 2 + 2),
        ({"agencies.site.a2.processing": "0.1 MB/s"}, 10 + 2 + 10),
    ],
)
def test_overhead_and_processing(declared, overrides, seconds):
    scenario = declared(ONE_ROUND, 2, network={"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"})
    assert time_of(scenario, **overrides) == pytest.approx(seconds)


@pytest.fixture
def measured(declared, tmp_path):
    def make(rates="", **network):
        header = "a,b,rtt (ms)" + ",bandwidth" * bool(rates)
        rows = [f"s{a},s{b},{20 * (b if a == 0 else 0.1)}{rates}" for b in range(5) for a in range(b)]
        (tmp_path / "rtt.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return declared(
            ONE_ROUND,
            4,
            agencies={"compute": "300 samples/s"},
            coordinator={"node": "s0"},
            network={"file": tmp_path / "rtt.csv"} | network,
        )

    return make


@pytest.mark.parametrize(
    ("rates", "network", "overrides", "seconds"),
    [
        # Four models out and four back through s0's one link.
        ("", {"bandwidth": "8 Mbit/s"}, {}, 4 + 4),
        ("", {"bandwidth": "1 Gbit/s"}, {"agencies.site.s0.bandwidth": "8 Mbit/s"}, 4 + 4),
        (",8 Mbit/s", {}, {}, 4 + 4),
        # A fast hub makes nobody else's link, and no measured path, faster.
        ("", {"bandwidth": "8 Mbit/s"}, {"agencies.site.s0.bandwidth": "1 Gbit/s"}, 1 + 1),
        (",8 Mbit/s", {"bandwidth": "1 Gbit/s"}, {}, 1 + 1),
        # An uplink leads away from every site, whichever is listed first.
        ("", {"uplink": "4 Mbit/s", "downlink": "1 Gbit/s"}, {"coordinator.node": "s4"}, 8 + 2),
    ],
)
def test_a_sites_rate_is_shared_by_its_measured_paths(measured, rates, network, overrides, seconds):
    assert time_of(measured(rates, **network), **overrides) == pytest.approx(seconds + 2, abs=0.081)


def test_check_shows_each_sites_way_to_the_coordinator(measured, declared):
    assert layout_of(measured(bandwidth="8 Mbit/s")).describe("s4")["latency_s"] == pytest.approx(0.04)
    path = {"topology": "path", "bandwidth": ["1 Mbit/s", "5 Mbit/s"], "latency": "10 ms"}
    way = layout_of(declared(ONE_ROUND, 3, network=path)).describe("a3")
    assert way == {"uplink_bps": 1e6, "downlink_bps": 1e6, "latency_s": 0.02}


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_answer_times_the_featured_run_over_tcp(small, tmp_path, trainings, jobs):
    scenario = small({"name": "synchronized", "rounds": 30}, evaluation={"target": 0.8})
    sweep = {"sweep": {"network.latency": ["1 ms", "50 ms", "90 ms"]}}
    netsim.run(scenario | sweep, out=tmp_path / "out", jobs=jobs)
    assert len(trainings) == (jobs == 1)
    real = netsim.run(scenario, overrides={"network.transport": "tcp", "network.latency": "50 ms"})
    stored = netsim.load(tmp_path / "out")
    assert stored.over_tcp["time_s"] == real.summary.time_to_target_s[0]
    assert any("Over Linux's TCP" in line for line in report.answer(stored))
    assert real.over_tcp == {}


def test_a_run_that_would_learn_something_else_over_tcp_is_timed_for_the_same_rounds(small, trainings):
    # Only the ideal transport lets the far site answer in time.
    scenario = small({"name": "synchronized", "rounds": 2, "deadline": "1.5 s"})
    results = netsim.run(scenario, overrides={"agencies.site.a1.latency": "0.5 s"})
    changes = {"agencies.site.a1.latency": "0.5 s", "network.transport": "tcp"}
    real = netsim.run(scenario, overrides=changes, timing_only=True)
    assert (results.over_tcp["time_s"], len(trainings)) == (real.summary.time_s[0], 1)


def test_results_can_be_pickled_whatever_the_scenario_holds(declared):
    def protocol(fed, settings):
        fed.record((yield fed.coordinator.send(fed.agencies[0], fed.initial_model())))

    assert pickle.loads(pickle.dumps(netsim.run(declared({"name": protocol})))).summary.time_s[0] == 1


def test_a_plan_is_over_tcp_unless_the_scenario_names_a_transport(declared):
    scenario = declared(
        ONE_ROUND,
        network={"bandwidth": "10 Gbit/s", "latency": "50 ms"},
        model={"size": "14 GB"},
        plan={"within": "60 s"},
    )
    assert netsim.plan(scenario).best is None  # the send buffer alone takes over 668 s
    ideal = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    assert ideal.best == pytest.approx(2 * 14e9 * 8 / 57.9, rel=0.01)
    plan = netsim.plan(scenario, overrides={"plan.within": "1 h"})
    assert 3500 < time_of(scenario, **plan.overrides) <= 3600
