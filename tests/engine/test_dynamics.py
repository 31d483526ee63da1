"""Rate traces and outages. 8 Mbit/s carries 1 MB in 1 s."""

import math
import random

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsim.engine import Link, Outage, RandomOutage, RateTrace, Simulation, Tcp, watchdog
from netsim.errors import InputError, RunError

MB = 1e6
AB = Link("a", "b", 8e6, 8e6)
TRIANGLE = [AB, Link("a", "c", 4e6, 4e6, 0.1), Link("c", "b", 4e6, 4e6, 0.1)]
ON_OFF = RateTrace((0, 1), (8e6, 0), 2)


def test_a_trace_repeats_and_holds_a_message_while_it_is_zero(play):
    simulation = Simulation([AB._replace(a_to_b_trace=ON_OFF)])
    # The link is idle for a million periods, which must cost nothing.
    messages = [(0.5, "a", "b", 2 * MB), (2e6 + 1.5, "a", "b", MB), (0, "b", "a", 2 * MB)]
    assert play(simulation, messages) == [4.5, 2e6 + 3, 2]
    assert simulation.link_usage()["bandwidth_bps"] == pytest.approx([4e6, 8e6], rel=1e-6)


def test_utilisation_is_of_the_capacity_that_the_trace_offered(play):
    simulation = Simulation([AB._replace(a_to_b_trace=ON_OFF)])
    assert play(simulation, [(0, "a", "b", 2.5 * MB)]) == [4.5]
    assert simulation.link_usage()["utilisation"] == pytest.approx([1, 0])


@pytest.mark.parametrize("target", [("b", "a"), "a", "b"])
def test_a_message_waits_out_overlapping_outages_and_keeps_its_progress(play, target):
    simulation = Simulation([AB], outages=[Outage(target, 0.5, 2), Outage(target, 1, 3)])
    assert play(simulation, [(0, "a", "b", MB), (2, "b", "a", MB)]) == [4.5, 5]


def test_a_message_reroutes_and_later_ones_return_to_the_best_route(play):
    simulation = Simulation(TRIANGLE, outages=[Outage(("a", "b"), 0.5, 0.25)])
    assert play(simulation, [(0, "a", "b", MB), (1, "a", "b", MB)]) == pytest.approx([1.7, 2])
    assert simulation.link_usage()["bytes"] == [1.5 * MB, 0, 0.5 * MB, 0, 0.5 * MB, 0]


def test_what_ends_as_an_outage_begins_has_made_it(play):
    simulation = Simulation([AB], outages=[Outage("a", 1, math.inf)])
    job = simulation.compute("a", 1, "train")
    assert play(simulation, [(0, "a", "b", MB)]) == [1]
    assert job.triggered


def test_a_job_pauses_while_its_node_is_out():
    simulation = Simulation([], outages=[Outage("a", 0, 1), Outage("a", 2, 3)])
    simulation.run(simulation.compute("a", 2, "train"))
    assert (simulation.jobs()["start_s"], simulation.jobs()["end_s"]) == ([1], [6])
    assert simulation.compute_seconds() == {"a": 2}


def test_is_up_tells_nodes_links_and_reach_apart():
    simulation = Simulation(TRIANGLE, outages=[Outage(("a", "b"), 0, 9), Outage("c", 1, 1)])
    assert [simulation.is_up("c"), simulation.is_up("a", "b"), simulation.is_up("a", "b", True)] == [1, 1, 0]
    simulation.run(simulation.env.timeout(1))
    assert [simulation.is_up("c"), simulation.is_up("a", "b"), simulation.is_up("a")] == [0, 0, 1]


def test_a_wait_for_a_pair_to_be_cut_off_sleeps_through_other_outages():
    outages = [Outage(("a", "c"), 1, 1), Outage(("a", "b"), 3, 9), Outage("c", 5, 1)]
    simulation, woken = Simulation(TRIANGLE, outages=outages), []
    for _ in range(3):
        simulation.env.run(simulation.next_outage_change("a", "b"))
        woken.append((simulation.env.now, simulation.is_up("a", "b")))
    assert woken == [(3, True), (5, False), (6, True)]


def test_random_outages_leave_the_stated_share_of_time(play):
    def finish(seed):
        return play(
            Simulation([AB], outages=[RandomOutage("a", 3, 1)], seed=seed), [(0, "a", "b", 3000 * MB)]
        )

    assert finish(0) == pytest.approx([4000], rel=0.05)
    assert finish(0) == finish(0) != finish(1)


def test_an_outage_of_a_link_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="between a and c"):
        Simulation([AB], outages=[Outage(("a", "c"), 0, 1)])


@pytest.fixture(params=[False, True], ids=["calm", "restless"])
def surrounded(request):
    """Makes a simulation, in one variant beside things that go on for ever and must not keep it going."""

    def make(links, outages=()):
        if not request.param:
            return Simulation(links, outages=outages)
        elsewhere = Link("x", "y", 1, 1, a_to_b_trace=ON_OFF)
        simulation = Simulation([*links, elsewhere], outages=[*outages, RandomOutage("y", 1, 1)])
        simulation.send("x", "y", 1e18, "traffic", background=True)
        return simulation

    return make


def test_a_message_that_is_cut_off_for_good_says_why(play, surrounded):
    simulation = surrounded(TRIANGLE, [Outage(("a", "b"), 0.5, math.inf), Outage("c", 0, math.inf)])
    why = "b waits for the model message from a, but the link between a and b is out for good from 0.5 s"
    with pytest.raises(RunError, match=f"never finish: {why}"):
        play(simulation, [(0, "a", "b", MB)])
    assert simulation.bytes_sent == 0.5 * MB


def test_a_job_on_a_lost_node_says_why(surrounded):
    simulation = surrounded([], [Outage("a", 1, math.inf)])
    with pytest.raises(RunError, match="the train job waits at a, but a is out for good from 1 s"):
        simulation.run(simulation.compute("a", 2, "train"))


@pytest.mark.parametrize("trace", [RateTrace((0,), (0,), 1), RateTrace((0, 0.5), (8e6, 0), math.inf)])
def test_a_trace_that_stays_at_zero_says_why(play, surrounded, trace):
    with pytest.raises(RunError, match="the trace of the link from a to b stays at zero"):
        play(surrounded([AB._replace(a_to_b_trace=trace)]), [(0, "a", "b", MB)])


def test_a_deadlock_is_found_whatever_goes_on_around_it(surrounded):
    simulation = surrounded([AB])
    with pytest.raises(RunError, match="deadlock"):
        simulation.run(simulation.env.event())


def test_a_long_outage_is_waited_out_whatever_goes_on_around_it(play, surrounded, monkeypatch):
    monkeypatch.setattr(watchdog, "_PATIENCE", 10)
    assert play(surrounded([AB], [Outage("a", 0, 999)]), [(0, "a", "b", MB)]) == [1000]


def test_slow_progress_is_not_taken_for_none(play, monkeypatch):
    monkeypatch.setattr(watchdog, "_PATIENCE", 10)
    assert play(Simulation([AB._replace(a_to_b_trace=ON_OFF)]), [(0, "a", "b", 500 * MB)]) == [999]


def test_links_that_are_never_up_together_end_the_run(play, surrounded, monkeypatch):
    monkeypatch.setattr(watchdog, "_PATIENCE", 100)
    off_on = RateTrace((0, 1), (0, 8e6), 2)
    links = [AB._replace(a_to_b_trace=ON_OFF), Link("b", "c", 1, 1, a_to_b_trace=off_on)]
    with pytest.raises(RunError, match="never all up at the same time"):
        play(surrounded(links), [(0, "a", "c", MB)])


@given(
    seed=st.integers(0, 2**32),
    tcp=st.sampled_from([None, Tcp(), Tcp(30_000, False), Tcp(congestion="bbr", streams=2), Tcp(patience=2)]),
)
@settings(max_examples=150)
def test_random_scenarios_end_conserve_bytes_and_respect_capacities(seed, tcp):
    draw = random.Random(seed)
    graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(6, draw.choice([2, 4]), 0.6, seed=seed), str)
    nodes, targets = list(graph), [*graph, *graph.edges]
    links = [
        Link(
            *edge,
            draw.choice([8e6, draw.uniform(1e6, 2e7), math.inf]),
            8e6,
            latency=draw.choice([0, 0.02]),
            loss=draw.choice([0, 0.001]),
            jitter=draw.choice([0, 0, 0.01]),
            b_to_a_trace=draw.choice([None, None, RateTrace((0, 0.3, 0.4), (2e6, 0, 9e6), 1)]),
        )
        for edge in graph.edges
    ]
    outages = [RandomOutage(target, 2, 0.5) for target in draw.sample(targets, 3)]
    outages += [Outage(target, draw.random(), draw.random()) for target in draw.sample(targets, 2)]
    doomed = draw.random() < 0.2
    outages += [Outage(nodes[0], 0, math.inf)] * doomed
    simulation = Simulation(links, tcp=tcp, outages=outages, seed=seed)
    env = simulation.env

    def node(name):
        for step in range(3):
            transfer = simulation.send(name, draw.choice(nodes), MB, "update")
            yield transfer | env.timeout(draw.uniform(0, 3))
            assert sum(simulation.usage().bytes_sent.values()) == pytest.approx(
                simulation.bytes_sent, abs=1e-3
            )
            transfer.cancel()
            yield simulation.compute(name, 0.25, "train")
            peers = tuple(graph[name])
            assert tuple((yield simulation.swap(name, peers, MB, "consensus", step, name, True))) == peers

    everyone = env.all_of([env.process(node(name)) for name in nodes])
    if doomed:
        with pytest.raises(RunError, match=f"never finish: .*{nodes[0]} is out for good"):
            simulation.run(everyone)
    else:
        simulation.run(everyone)
        assert simulation.compute_seconds() == pytest.approx(dict.fromkeys(nodes, 0.75))

    transfers, usage = simulation.transfers(), simulation.link_usage()
    for size, status in zip(transfers["bytes"], transfers["status"], strict=True):
        assert size == MB if status == "delivered" else 0 <= size <= MB
    assert simulation.bytes_sent == pytest.approx(sum(transfers["bytes"]))
    for sender, sent in simulation.usage().bytes_sent.items():
        own = [size for src, size in zip(transfers["src"], transfers["bytes"], strict=True) if src == sender]
        assert sent == pytest.approx(sum(own), abs=1e-3)
    assert max(usage["utilisation"]) <= 1 + 1e-9

    def net_outflow(table):
        rows = list(zip(table["src"], table["dst"], table["bytes"], strict=True))
        return [sum(size * ((src == node) - (dst == node)) for src, dst, size in rows) for node in nodes]

    assert net_outflow(usage) == pytest.approx(net_outflow(transfers), abs=1e-3)
