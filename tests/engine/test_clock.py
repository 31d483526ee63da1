"""SimPy's own ways to run, with flows under way. 8 Mbit/s carries 1 MB in 1 s."""

import math

import pytest
from simpy.core import EmptySchedule

from netsim.engine import Hosts, Link, RandomOutage, Simulation, Tcp
from netsim.engine.clock import Clock

MB = 1e6
AB = Link("a", "b", 8e6, 8e6, 0.25)


def test_run_stops_at_a_time_at_an_event_and_at_the_end():
    simulation = Simulation([AB])
    env = simulation.env
    short, long = simulation.send("a", "b", MB, "model", "short"), simulation.send("a", "b", 3 * MB, "model")
    env.run(until=1.5)
    assert (env.now, short.processed) == (1.5, False)
    assert env.run(until=short) == "short"
    assert (env.now, long.processed) == (2.25, False)
    env.run()
    assert (env.now, simulation.bytes_sent) == (4.25, 4 * MB)


def test_peek_and_step_see_flows_and_pass_over_what_was_cancelled():
    simulation = Simulation([AB])
    env, times = simulation.env, []
    simulation.compute("a", 9.0, "train").cancel()
    transfer = simulation.send("a", "b", MB, "model")
    while not transfer.processed:
        foreseen = env.peek()
        env.step()
        times.append((foreseen, env.now))
    assert times == [(1.0, 1.0), (1.25, 1.25)]
    env.step()
    assert (env.now, env.peek()) == (1.25, math.inf)
    with pytest.raises(EmptySchedule):
        env.step()


def test_a_process_that_waits_for_the_event_that_stopped_a_run_goes_on_in_the_next():
    env = Clock()
    pause = env.timeout(1)

    def wait():
        yield pause
        yield env.timeout(2)
        return env.now

    waiting = env.process(wait())
    env.run(until=pause)
    assert env.run(until=waiting) == 3


def test_endless_outages_do_not_keep_a_run_going():
    simulation = Simulation([AB], outages=[RandomOutage("b", 1.0, 1.0)])
    transfer = simulation.send("a", "b", 100 * MB, "model")
    simulation.env.run()
    assert transfer.processed


def test_tcp_takes_as_long_in_many_short_runs_as_in_one(play):
    simulation = Simulation([AB], tcp=Tcp())
    transfer = simulation.send("a", "b", 5 * MB, "model")
    while not transfer.processed:
        simulation.env.run(until=simulation.env.now + 0.3)
    assert simulation.transfers()["end_s"] == play(Simulation([AB], tcp=Tcp()), [(0, "a", "b", 5 * MB)])


def test_a_flow_that_ends_in_the_instant_of_a_tcp_event_does_not_stop_the_clock(play):
    """A host has no work for an empty message, so that flow ends just as TCP is to send."""
    messages = [(0, "a", "b", 0), (5, "a", "b", 0)]
    limited = Simulation([AB], tcp=Tcp(), hosts=Hosts(processing={"a": MB}))
    assert play(limited, messages)[1] == pytest.approx(5.25, abs=1e-3)
