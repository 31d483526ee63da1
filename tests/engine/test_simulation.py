"""Messages, swaps and jobs, with times worked by hand. 8 Mbit/s carries 1 MB in 1 s."""

import gc
import math
import random
import weakref

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim.engine import Link, Simulation
from netsim.errors import RunError

MB = 1e6


def pair(latency=0.0, **options):
    return Simulation([Link("a", "b", 8e6, 8e6, latency)], **options)


def run(simulation, *generators):
    processes = [simulation.env.process(generator) for generator in generators]
    simulation.run(simulation.env.all_of(processes))
    return [process.value for process in processes]


def test_flows_share_one_direction_and_not_the_other(play):
    assert play(pair(), [(0, "a", "b", MB), (0.5, "a", "b", MB), (0, "b", "a", MB)]) == [1.5, 2.0, 1.0]


def test_latency_does_not_occupy_the_link(play):
    assert play(pair(0.3), [(0, "a", "b", MB), (1, "a", "b", MB)]) == [1.3, 2.3]


def test_unlimited_links_and_empty_messages_take_only_the_latency(play):
    links = [Link("a", "b", math.inf, 8e6, 0.25)]
    assert play(Simulation(links), [(0, "a", "b", MB), (0, "b", "a", 0)]) == [0.25, 0.25]


def test_a_message_to_oneself_is_free_and_untraced(play):
    simulation = Simulation([])
    assert play(simulation, [(2, "a", "a", MB)]) == [2]
    assert simulation.bytes_sent == 0
    assert simulation.transfers()["src"] == []


def test_a_flow_too_short_to_move_the_clock_still_ends(play):
    simulation = Simulation([Link("a", "b", 8e11, 8e11)])
    assert play(simulation, [(1e6, "a", "b", 1), (1e6, "a", "b", 3)]) == [1e6, 1e6]


@pytest.mark.parametrize("amount", [math.nan, math.inf, -1])
def test_impossible_sizes_and_times_are_refused(amount):
    with pytest.raises(RunError, match="cannot send"):
        pair().send("a", "b", amount, "model")
    with pytest.raises(RunError, match="cannot send"):
        pair().swap("a", ("b",), amount, "consensus", 0, None, True)
    with pytest.raises(RunError, match="cannot compute"):
        pair().compute("a", amount, "train")


def test_a_timeout_of_nan_is_refused():
    with pytest.raises(ValueError, match="not nan"):
        pair().env.timeout(math.nan)


def test_an_error_with_two_arguments_leaves_the_run_as_itself():
    class Odd(Exception):
        def __init__(self, who, why):
            super().__init__(f"{who}: {why}")

    simulation = pair()
    with pytest.raises(Odd, match="a: tired"):
        simulation.run(simulation.env.event().fail(Odd("a", "tired")))


def test_cancelling_frees_the_link_and_counts_what_was_sent():
    simulation = pair()

    def protocol():
        late, kept = simulation.send("a", "b", MB, "update"), simulation.send("a", "b", MB, "model", "kept")
        yield simulation.env.timeout(1)
        assert not kept.triggered
        late.cancel()
        late.cancel()
        value = yield kept
        kept.cancel()
        return value, late.triggered

    assert run(simulation, protocol()) == [("kept", False)]
    assert simulation.transfers() == {
        "src": ["a", "a"],
        "dst": ["b", "b"],
        "kind": ["update", "model"],
        "bytes": [0.5 * MB, MB],
        "start_s": [0, 0],
        "end_s": [1, 1.5],
        "status": ["cancelled", "delivered"],
    }
    assert simulation.bytes_sent == 1.5 * MB


def test_a_message_cancelled_after_its_last_byte_never_arrives():
    simulation = pair(latency=1)

    def protocol():
        transfer = simulation.send("a", "b", MB, "update")
        yield simulation.env.timeout(1.5)
        transfer.cancel()
        yield simulation.env.timeout(1)
        return transfer.triggered

    assert run(simulation, protocol()) == [False]
    assert simulation.bytes_sent == MB
    assert simulation.transfers()["status"] == ["cancelled"]


@pytest.mark.parametrize("trace", [True, False])
def test_background_traffic_takes_its_share_but_neither_counts_nor_prolongs(play, trace):
    simulation = pair(trace=trace)
    simulation.send("a", "b", 100 * MB, "traffic", background=True)
    assert play(simulation, [(0, "a", "b", MB)]) == [2]
    assert simulation.bytes_sent == MB
    assert simulation.transfers()["status"] == (["cancelled", "delivered"] if trace else [])
    usage = simulation.link_usage()
    assert (usage["src"], usage["bytes"], usage["utilisation"]) == (["a", "b"], [2 * MB, 0], [1, 0])


def test_jitter_is_bounded_seeded_and_unmoved_by_other_traffic(play):
    def delays(seed, others=()):
        simulation = Simulation([Link("a", "b", math.inf, math.inf, 1.0, jitter=0.5)], seed=seed)
        return play(simulation, [*others, *[(0, "a", "b", 1)] * 400])[-400:]

    assert 1 <= min(delays(0)) < max(delays(0)) <= 1.5
    assert sum(delays(0)) / 400 == pytest.approx(1.25, abs=0.03)
    assert delays(0) == delays(0, [(0, "b", "a", 1)]) != delays(1)


def test_a_node_runs_one_job_at_a_time_and_cancelling_frees_it():
    simulation = Simulation([])

    def protocol():
        running, waiting = simulation.compute("a", 5, "train"), simulation.compute("a", 5, "encrypt")
        last = simulation.compute("a", 2, "add", "sum")
        simulation.compute("b", 9, "train")
        simulation.compute("b", 9, "add")
        yield simulation.env.timeout(1)
        waiting.cancel()
        running.cancel()
        return (yield last)

    assert run(simulation, protocol()) == ["sum"]
    assert simulation.jobs() == {
        "node": ["a", "b", "a"],
        "kind": ["train", "train", "add"],
        "start_s": [0, 0, 1],
        "end_s": [1, 3, 3],
        "status": ["cancelled", "cancelled", "done"],
    }
    assert simulation.compute_seconds() == {"a": 3, "b": 3}


def test_a_swap_returns_the_payloads_in_the_order_of_the_peers():
    simulation = Simulation([Link("a", "b", 8e6, 8e6, 0.5), Link("b", "c", 8e6, 8e6)])

    def node(name, peers, start):
        yield simulation.env.timeout(start)
        payloads = yield simulation.swap(name, peers, MB, "consensus", 0, name.upper(), True)
        return payloads, simulation.env.now, simulation.bytes_sent

    assert run(
        simulation, node("a", ("b",), 0), node("b", ("a", "c"), 5), node("c", ("b",), 0), node("d", (), 2)
    ) == [
        (["B"], 6.5, 4 * MB),
        (["A", "C"], 5, 2 * MB),
        (["B"], 6, 3 * MB),
        ([], 2, 2 * MB),
    ]


@given(seed=st.integers(0, 2**32), direct=st.booleans(), stop=st.sampled_from([2.5, 1e9]))
def test_a_swap_is_timed_as_its_separate_messages_would_be(seed, direct, stop):
    draw = random.Random(seed)
    graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(7, 4, 0.5, seed=seed), str)
    links = [
        # With no detour shorter than a link, sends take the same routes as direct swaps.
        Link(*edge, draw.uniform(1e6, 3e7), draw.uniform(1e6, 3e7), draw.uniform(0.5 * direct, 1))
        for edge in graph.edges
    ]

    def node(name):
        for step in range(5):
            yield simulation.env.timeout(draw.choice([0, draw.random()]))
            simulation.send(name, draw.choice(list(graph[name])), MB / 3, "update")
            yield simulation.swap(name, tuple(graph[name]), MB, "consensus", step, None, direct)
            arrivals = zip(*map(simulation.transfers().get, ("dst", "kind", "end_s")), strict=True)
            mine = [end for *key, end in arrivals if key == [name, "consensus"] and end <= simulation.env.now]
            assert len(mine) >= (step + 1) * len(graph[name])

    simulation = Simulation(links)
    nodes = [simulation.env.process(node(name)) for name in graph]
    simulation.run(simulation.env.all_of(nodes) | simulation.env.timeout(stop))
    table = simulation.transfers()

    again = Simulation(links)
    for start, src, dst, kind in zip(*map(table.get, ("start_s", "src", "dst", "kind")), strict=True):
        size = MB if kind == "consensus" else MB / 3
        again.env.timeout(start).callbacks.append(
            lambda _, message=(src, dst, size, kind): again.send(*message)
        )
    again.run(again.env.timeout(simulation.env.now))
    assert again.transfers()["end_s"] == pytest.approx(table["end_s"], rel=1e-9)
    assert again.transfers()["bytes"] == pytest.approx(table["bytes"], abs=1e-3)
    assert again.link_usage()["bytes"] == pytest.approx(simulation.link_usage()["bytes"], abs=1e-3)
    assert again.bytes_sent == pytest.approx(simulation.bytes_sent)


def test_the_trace_keeps_no_payload_alive():
    class Model:
        pass

    simulation, models = pair(), weakref.WeakSet()

    def model():
        models.add(made := Model())
        return made

    def node(name, peer):
        yield simulation.send(name, peer, MB, "model", model())
        yield simulation.compute(name, 1, "train", model())
        yield simulation.swap(name, (peer,), MB, "consensus", 0, model(), True)
        simulation.send(name, peer, MB, "model", model())

    gc.disable()
    try:
        run(simulation, node("a", "b"), node("b", "a"))
        assert not models
    finally:
        gc.enable()


def test_a_deadlock_says_who_waits_for_what():
    simulation = pair()

    def talker():
        yield simulation.swap("a", ("b",), MB, "consensus", 7, None, True)

    def sulker():
        yield simulation.env.timeout(2)
        yield simulation.env.event()

    with pytest.raises(
        RunError, match=r"deadlock: a waits for step 7 from b; `sulker` waits .* test_simulation.py"
    ):
        run(simulation, talker(), sulker())
    assert simulation.transfers()["status"] == ["delivered"]


def test_a_tag_may_not_be_used_twice_at_once():
    simulation = pair()
    simulation.swap("a", ("b",), MB, "consensus", 0, None, True)
    with pytest.raises(RunError, match="a swaps twice with the tag 0"):
        simulation.swap("a", ("b",), MB, "consensus", 0, None, True)
