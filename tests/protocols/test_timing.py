"""Simulated times, worked by hand. A model takes 1 s to cross a link, and an epoch takes 2 s."""

import pytest

import netsim

EPOCH = {"local_epochs": 1}
FAST = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"}


def rates(*seconds_per_epoch):
    return {"count": len(seconds_per_epoch), "compute": [f"{600 / s} samples/s" for s in seconds_per_epoch]}


@pytest.mark.parametrize(
    ("closing", "time_s", "absent"),
    [
        ({}, 12, None),
        ({"deadline": "30 s"}, 12, None),
        ({"deadline": "7 s"}, 7, "a3"),
        ({"deadline": "6 s"}, 6, "a3"),
        ({"deadline": "1 s", "quorum": 1}, 4, "a2, a3"),
        ({"deadline": "5 s", "quorum": 2}, 6, "a3"),
        ({"quorum": 2}, 6, "a3"),
    ],
)
def test_when_a_round_closes(declared, closing, time_s, absent):
    protocol = {"name": "synchronized", "rounds": 2} | EPOCH | closing
    run = netsim.run(declared(protocol, 3, agencies=rates(2, 4, 10), network=FAST)).summary.iloc[0]
    assert run.time_s == pytest.approx(2 * time_s)
    assert run.dropna().get("absent") == absent


def test_late_work_frees_its_link(declared):
    network = FAST | {"uplink": ["8 Mbit/s", "0.8 Mbit/s"]}
    protocol = {"name": "synchronized", "rounds": 2, "deadline": "5 s"} | EPOCH
    transfers = netsim.run(declared(protocol, 2, network=network)).transfers
    late = transfers[transfers.src == "a2"]
    assert list(late.end_s) == pytest.approx([5, 10])
    assert list(late.bytes) == pytest.approx([2e5, 2e5])
    assert set(late.status) == {"cancelled"}


def test_a_fraction_is_drawn_anew_each_round(declared):
    jobs = netsim.run(declared({"name": "synchronized", "rounds": 20, "fraction": 0.3}, 10)).compute
    assert len(jobs) == 60
    assert jobs.node.nunique() > 5


def test_buffered_staleness(declared):
    # Each cycle is a quarter of a second down, the training, and a quarter of a second up.
    network = FAST | {"bandwidth": "32 Mbit/s"}
    scenario = declared(
        {"name": "buffered", "updates": 4} | EPOCH, 2, agencies=rates(0.5, 2), network=network
    )
    results = netsim.run(scenario)
    metrics = results.metrics
    assert list(results.contributions.rounds) == ["1-2,4", "3"]
    assert list(metrics.time_s) == pytest.approx([1, 2, 2.5, 3])
    assert list(metrics.staleness) == [0, 0, 2, 1]


def test_an_agency_coordinates_with_a_faster_machine(declared):
    tables = {
        "coordinator": {"node": "a1", "compute": "900 samples/s"},
        "network": {"bandwidth": "8 Mbit/s", "latency": "50 ms"},
    }
    rounds = netsim.run(declared({"name": "synchronized", "rounds": 1} | EPOCH, 3, **tables)).summary
    assert (rounds.time_s[0], rounds.bytes_sent[0]) == pytest.approx((2.1 + 2 + 2.1, 4e6))
    assert netsim.run(declared({"name": "centralized"}, 3, **tables)).summary.time_s[0] == pytest.approx(
        1.2 + 0.1 + 2
    )


def test_background_traffic_slows_a_run_but_is_not_counted(declared):
    traffic = [{"src": "hub", "dst": "a1", "size": "1 GB"}]
    run = netsim.run(declared({"name": "synchronized", "rounds": 1} | EPOCH, traffic=traffic)).summary.iloc[0]
    assert (run.time_s, run.bytes_sent) == pytest.approx((2 + 2 + 1, 2e6))


def test_flops_count_forward_and_backward(declared):
    tables = {"agencies": {"count": 1, "compute": "3 GFLOP/s"}, "model": {"size": "1 MB", "flops": 2e7}}
    assert netsim.run(declared({"name": "local"}, **tables)).summary.time_s[0] == pytest.approx(4)


def test_energy_and_price(declared):
    costs = {"energy_per_byte": "2 µJ/B", "compute_power": "100 W", "price_per_gb": 50}
    run = netsim.run(declared({"name": "synchronized", "rounds": 1} | EPOCH, costs=costs)).summary.iloc[0]
    assert (run.energy_j, run.cost) == pytest.approx((4 + 200, 0.1))


def test_a_run_waits_for_an_outage_or_says_that_it_never_ends(declared):
    def run(**length):
        outage = [{"agency": "a1", "start": "2 s", **length}]
        return netsim.run(
            declared({"name": "synchronized", "rounds": 1} | EPOCH, outage=outage)
        ).summary.iloc[0]

    assert run(duration="10 s").time_s == pytest.approx(14)
    assert run().status == "failed"
    assert "a1" in run().reason


def test_the_trace_can_be_left_out(declared):
    results = netsim.run(declared({"name": "one-shot"}, output={"trace": False}))
    assert results.transfers.empty
    assert results.compute.empty
    assert results.summary.time_s[0] == pytest.approx(3)
