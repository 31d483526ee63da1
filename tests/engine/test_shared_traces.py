"""Convoys, and traces that are slept through, against a simulator that solves every step from scratch."""

import math
import random
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsim.engine import Hosts, Link, Outage, RateTrace, Router, Simulation


def random_trace(draw):
    ends = list(accumulate(draw.uniform(0.05, 0.4) for _ in range(draw.randint(1, 12))))
    rates = [draw.choice([0, draw.uniform(1, 20), draw.uniform(20, 200)]) for _ in ends[1:]]
    return RateTrace(
        (0, *ends[:-1]), (*rates, draw.uniform(10, 100)), draw.choice([ends[-1]] * 4 + [math.inf])
    )


def step_by_step(fair_rates, links, outages, processing, messages):
    """When each `(start, src, dst, size, patience)` ends on a tree, and how much of it was sent."""
    router = Router(links)
    ways = [[*router.route(src, dst).hops, *{src, dst} & set(processing)] for _, src, dst, *_ in messages]
    moments = [time for start, *_, patience in messages for time in (start, start + patience)]
    moments += [time for _, start, duration in outages for time in (start, start + duration)]
    left, ends, now = dict(enumerate(size for *_, size, _ in messages)), {}, 0.0

    def step_of(trace):
        return next((rate, end) for rate, end in trace.steps(now) if end > now)

    def capacity(place):
        if place in processing:
            return processing[place]
        if any(
            node in place.link[:2] and start <= now < start + duration for node, start, duration in outages
        ):
            return 0
        return step_of(place.trace)[0] / 8 if place.trace else place.capacity

    while left:
        rates = fair_rates({each: ways[each] for each in left if messages[each][0] <= now}, capacity)
        done = {each: now + left[each] / rate for each, rate in rates.items() if rate > 1e-9}
        steps = [step_of(hop.trace)[1] for hop in router.hops if hop.trace]
        later = min(*done.values(), *steps, *(time for time in moments if time > now), math.inf)
        for each, rate in rates.items():
            start, *_, size, patience = messages[each]
            left[each] -= rate * (later - now)
            if later in (done.get(each), start + patience):
                ends[each] = later, size - left.pop(each)
        now = later
    return [ends[each] for each in range(len(messages))]


@given(seed=st.integers(0, 2**32))
@settings(max_examples=60)
def test_times_and_bytes_match_a_solution_of_every_step(fair_rates, seed):
    draw = random.Random(seed)
    traces, leaves = [random_trace(draw) for _ in range(draw.randint(1, 3))], list("abcdef")

    def link(a, b, choices):
        rate = draw.uniform(10, 150)
        return Link(a, b, rate, rate, a_to_b_trace=draw.choice(choices), b_to_a_trace=draw.choice(choices))

    links = [link(leaf, draw.choice("xxy"), [*traces * 4, None]) for leaf in leaves]
    links += [link(switch, "hub", [None, None, traces[0]]) for switch in "xy"]
    outages = [Outage(node, draw.uniform(0, 3), draw.random()) for node in draw.sample([*leaves, "x"], 2)]
    outages, processing = outages[: draw.randint(0, 2)], draw.choice([{}, {"hub": 9.0, "a": 4.0}])
    messages = []
    for _ in range(12):
        ends = draw.sample(draw.choice([leaves, *[["hub", draw.choice(leaves)]] * 5]), 2)
        start, size = draw.choice([0, draw.uniform(0, 4)]), draw.choice([2, draw.uniform(0, 6)])
        messages.append((start, *ends, size, draw.choice([8, 8, draw.uniform(0, 2)])))

    simulation = Simulation(links, outages=outages, hosts=Hosts(processing=processing))
    env = simulation.env

    def carry(start, src, dst, size, patience):
        yield env.timeout(start)
        transfer = simulation.send(src, dst, size, "model")
        yield transfer | env.timeout(patience)
        transfer.cancel()
        return env.now, transfer.message.size

    processes = [env.process(carry(*message)) for message in messages]
    simulation.run(env.all_of(processes))
    expected = step_by_step(fair_rates, links, outages, processing, messages)
    assert [process.value for process in processes] == [pytest.approx(each, abs=1e-8) for each in expected]


def events_for(play, traces):
    """The clock's events while each link of a star sends 100 bytes through a hub of 10 bytes a second."""
    links = [Link(f"a{i}", "switch", 1, 1, a_to_b_trace=trace) for i, trace in enumerate(traces)]
    simulation = Simulation([*links, Link("switch", "hub", 80, 80)])
    play(simulation, [(0, link.a, "hub", 100) for link in links])
    return next(simulation.env._eid), simulation.env.now


def test_links_with_equal_traces_take_each_step_together(play):
    events, seconds = events_for(play, [RateTrace((0, 1), (800, 0), 2) for _ in range(20)])
    assert seconds == pytest.approx(399)
    assert events < 2 * seconds


def test_steps_that_change_no_rate_are_slept_through(play):
    events, seconds = events_for(play, [RateTrace((0, 1), (100 + i, 200), 2) for i in range(20)])
    assert seconds == pytest.approx(200)
    assert events < 20 * seconds / 10


def test_peek_sees_the_step_of_a_trace_that_a_new_message_has_made_matter():
    trace = RateTrace((0, 1), (80, 160), 2)
    simulation = Simulation([Link("a", "b", 1, 1, a_to_b_trace=trace), Link("b", "c", 8, 8)])
    simulation.send("a", "c", 1000, "model")
    simulation.send("a", "c", 1000, "model")
    simulation.env.step(simulation.env.timeout(4.5))
    simulation.send("a", "b", 1000, "model")
    assert simulation.env.peek() == 5
