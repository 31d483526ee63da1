"""The incremental solver against progressive filling done from scratch."""

import math
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from netsim.engine.max_min import Channel, MaxMin


def assert_max_min_fair(flows):
    rates = {flow: flow.bottleneck.level for flow in flows}
    crossing = {}
    for flow in flows:
        for channel in flow.channels:
            crossing.setdefault(channel, []).append(rates[flow])
    assert all(sum(each) <= channel.capacity * (1 + 1e-9) for channel, each in crossing.items())
    for flow in flows:
        assert any(
            sum(crossing[channel]) >= channel.capacity * (1 - 1e-9)
            and rates[flow] >= max(crossing[channel]) * (1 - 1e-9)
            for channel in flow.channels
        )


CAPACITIES = {
    "ties": lambda draw: draw.choice([0.1, 0.2, 0.3, 0.6]),
    "all equal": lambda draw: 1 / 3,
    "some zero": lambda draw: draw.choice([0.0, 0.7, 1.0, 3.0]),
    "spread": lambda draw: draw.uniform(1, 100),
    "seven decades": lambda draw: 10 ** draw.uniform(0, 7),
}


@pytest.mark.parametrize("capacity", CAPACITIES.values(), ids=CAPACITIES)
@given(seed=st.integers(0, 2**32))
@settings(max_examples=25)
@example(seed=685)  # an allowance that the level passes by a rounding error
@example(seed=938)  # a capacity that falls and rises again within one instant
def test_rates_and_progress_match_a_solution_from_scratch(fair_rates, capacity, seed):
    draw = random.Random(seed)
    channels = [Channel(capacity(draw)) for _ in range(draw.randint(1, 9))]
    sharing, left, now = MaxMin(), {}, 0.0
    for _ in range(60):
        for _ in range(draw.choice([0, 1, 1, 5])):
            action, sharing.in_batch = draw.random(), random.Random(now).random() < 0.3
            if action < 0.6 and len(left) < 25:
                crossed = draw.sample(channels, draw.randint(1, min(4, len(channels))))
                amount = draw.choice([1, draw.uniform(0.1, 3)]) * min(c.capacity or 1 for c in crossed)
                left[sharing.add(None, crossed, amount, now)] = amount
            elif action < 0.8 and left:
                flow = draw.choice(list(left))
                slack = 1e-9 * max(channel.capacity for channel in flow.channels)
                assert sharing.remove(flow, now) == pytest.approx(left.pop(flow), rel=1e-8, abs=slack)
            else:
                sharing.resize(draw.choice(channels), capacity(draw))
        alarm = sharing.settle(now)

        rates = fair_rates({flow: flow.channels for flow in left}, lambda channel: channel.capacity)
        assert [flow.bottleneck.level for flow in left] == pytest.approx(
            [rates[flow] for flow in left], rel=1e-9
        )
        assert_max_min_fair(left)
        first_done = now + min((left[flow] / rates[flow] for flow in left if rates[flow]), default=math.inf)
        assert alarm <= first_done + 1e-8
        later = min(alarm, now + draw.random())
        left = {flow: left[flow] - rates[flow] * (later - now) for flow in left}
        now = later
        for flow in sharing.finish(now):
            assert abs(left.pop(flow)) <= 1e-8 * max(channel.capacity for channel in flow.channels)


def all_pairs(sharing, draw, count, capacity):
    """Each node of a star in turn starts a flow to every other. Yields the time and the flows after each."""
    up, down = ([Channel(capacity(draw)) for _ in range(count)] for _ in range(2))
    sharing.in_batch = True
    for sender in range(count):
        now = sender * 1e-9
        yield (
            now,
            [sharing.add(None, [up[sender], down[to]], 1.0, now) for to in range(count) if to != sender],
        )


@pytest.mark.parametrize("capacity", CAPACITIES.values(), ids=CAPACITIES)
@given(seed=st.integers(0, 2**32))
@settings(max_examples=3)
def test_rates_stay_fair_where_each_change_reaches_most_channels(capacity, seed):
    sharing, flows = MaxMin(), set()
    for now, started in all_pairs(sharing, random.Random(seed), 18, capacity):
        flows.update(started)
        sharing.settle(now)
        assert_max_min_fair(flows)
    while (now := sharing.settle(now)) < math.inf:
        assert_max_min_fair(flows)
        flows.difference_update(sharing.finish(now))
    assert all(not min(channel.capacity for channel in flow.channels) for flow in flows)


def test_a_change_that_reaches_every_channel_levels_each_about_once(monkeypatch):
    sharing, levelled, count = MaxMin(), [], 60
    monkeypatch.setattr(sharing, "_level", lambda *given: levelled.append(MaxMin._level(sharing, *given)))
    for now, _ in all_pairs(sharing, random.Random(0), count, CAPACITIES["spread"]):
        sharing.settle(now)
    assert len(levelled) < 1.5 * count * (2 * count)


@given(seed=st.integers(0, 2**32))
def test_a_flow_of_weight_n_is_n_flows(seed):
    def finishes(as_copies):
        draw, sharing, times = random.Random(seed), MaxMin(), {}
        channels = [Channel(draw.uniform(1, 100)) for _ in range(5)]
        for number in range(12):
            weight, amount, crossed = draw.randint(1, 6), draw.uniform(1, 50), draw.sample(channels, 3)
            for each in [1] * weight if as_copies else [weight]:
                sharing.add(number, crossed, amount * each, 0.0, each)
        now = 0.0
        while (now := sharing.settle(now)) < math.inf:
            times |= {flow.owner: now for flow in sharing.finish(now)}
        return [times[number] for number in range(12)]

    assert finishes(as_copies=False) == pytest.approx(finishes(as_copies=True))


def test_a_long_ring_of_tied_channels_settles():
    ring = [Channel(0.7) for _ in range(101)]
    sharing, flows = MaxMin(), []
    for i in range(101):
        flows.append(sharing.add(None, [ring[i], ring[i - 1], ring[i - 2]], 1.0, 0.0))
        sharing.settle(0.0)
    assert [flow.bottleneck.level for flow in flows] == pytest.approx([0.7 / 3] * 101, rel=1e-9)


def work_per_flow(count, channels_of):
    """Heap entries made for each of `count` flows that start one by one and overlap: a count, not a time."""
    draw, sharing, now = random.Random(0), MaxMin(), 0.0
    hub, middle = Channel(count), [Channel(draw.uniform(5, 60)) for _ in range(count // 10)]
    for _ in range(count):
        now += 1 / count
        sharing.add(None, channels_of(draw, hub, middle), 10.0, now)
        sharing.settle(now)
    while (now := sharing.settle(now)) < math.inf:
        sharing.finish(now)
    assert hub.flows == 0
    return next(sharing._tickets) / count


@pytest.mark.parametrize(
    "channels_of",
    [
        lambda draw, hub, middle: (Channel(draw.uniform(5, 100)), hub),
        lambda draw, hub, middle: (Channel(draw.uniform(0.2, 3)), hub),
        lambda draw, hub, middle: (Channel(draw.uniform(0.5, 30)), draw.choice(middle), hub),
    ],
    ids=["fan-in", "capped", "tree"],
)
def test_work_per_flow_does_not_grow_with_their_number(channels_of):
    assert work_per_flow(3000, channels_of) < 1.5 * work_per_flow(300, channels_of)
