"""Stepping over a long transfer: when, and at what rate. The transport then shares the links as a fluid."""

import math

from netsim.engine.tcp import bbr, cubic
from netsim.engine.tcp.sender import rto, sustained_flight
from netsim.engine.tcp.state import HEADER, NEVER, Connection, Network

_LEAST_ROUNDS_LEFT = 8
_LAPS = 64  # in the patience
_LEAST_LAPS_LEFT = 8
_FLAT_OUT = 0.97
_VAST = 4  # times the patience, beside which the start of a transfer is nothing
_TRACE_PATIENCE = 64
_ROUNDS_TO_MEASURE = 256
# Beyond these, timeouts and lost bursts set the rate, so it is measured on the trains.
_MOST_PLAIN_LOSS, _LEAST_PLAIN_QUEUE = 0.002, 32
# Cubic's queue is mostly near the top of its sawtooth.
_USUAL_FILL = 0.8


def step_over(net: Network, c: Connection, now: float) -> bool:
    """Asked in each round trip. Makes the connection steady, if trains would show nothing that a fluid cannot."""
    own = min(sustained_flight(c), _window_under_loss(c))
    window, rivals, tightest = own, 1, -1
    for hop in range(c.first_hop, c.first_hop + c.hops):
        queue = net.queues[net.crossings[hop].forth]
        if queue.rate < NEVER:
            share = (queue.rate * c.base_rtt + queue.buffer) / c.wire_size / queue.users
            if share < window:
                window, rivals, tightest = share, queue.users, net.crossings[hop].forth
    # The more connections share a bottleneck, the sooner it is surely full.
    left, patience = c.unsent / window, c.patience // rivals
    measured = (c.acked - c.began_acked) * c.wire_size / (1 - c.loss) / max(now - c.began, 1e-9)
    rough, traced, crowded = _conditions(net, c, measured if c.rounds else 0.0)
    if not c.rounds or (c.crowded and not crowded):
        c.began, c.began_acked, c.began_round = now, c.acked, c.rounds
    c.crowded = crowded
    if traced:
        # No mean rate shows what a trace's swings cost, and its links are slow enough to play for long.
        patience *= _TRACE_PATIENCE
    elif rough and not crowded:
        patience = max(patience, c.began_round + _ROUNDS_TO_MEASURE)
    vast = left >= _VAST * c.patience and not (rough or traced)
    settled = c.rounds >= patience and left >= max(patience, _LEAST_ROUNDS_LEFT)
    if not (vast or settled or _is_flat_out(net, c, own, left, now)):
        return False

    c.steady_rate, c.steady_delay = _ceiling(net, c, own), 0.0
    if rough and not traced and c.rounds - c.began_round >= (1 if crowded else _ROUNDS_TO_MEASURE):
        # In a crowd, what it got is only the least that it could get alone.
        c.steady_rate = max(c.steady_rate, measured) if crowded else measured
    if tightest >= 0:
        queue = net.queues[tightest]
        c.steady_delay = _USUAL_FILL * queue.buffer / queue.rate
        if c.uses_bbr:
            # Alone it keeps no queue, and in company one round trip's worth.
            c.steady_delay = min(c.steady_delay, c.base_rtt) if rivals > 1 else 0.0
        queue.steady_delay = c.steady_delay
    _count(net, c, 1)
    return True


def leave(net: Network, c: Connection) -> None:
    _count(net, c, -1)


def _conditions(net: Network, c: Connection, measured: float) -> tuple[bool, bool, bool]:
    """Whether no formula gives its rate, whether it follows a trace, and whether others are holding it back."""
    rough = c.interrupted or c.loss > (0.0 if c.uses_bbr else _MOST_PLAIN_LOSS)
    traced = crowded = False
    for hop in range(c.first_hop, c.first_hop + c.hops):
        queue = net.queues[net.crossings[hop].forth]
        rough |= queue.rate < NEVER and queue.buffer < _LEAST_PLAIN_QUEUE * c.wire_size
        traced |= queue.last_step > 0
        crowded |= queue.users > 1 and 2 * measured * queue.users > queue.rate
    return rough, traced, crowded


def _is_flat_out(net: Network, c: Connection, window: float, left: float, now: float) -> bool:
    """Whether it has just run a lap of round trips as fast as it could alone, and has more laps to go."""
    lap = max(1, c.patience // _LAPS)
    if c.rounds % lap:
        return False
    carried, seconds = (c.acked - c.lap_acked) * c.wire_size, now - c.lap_began
    c.lap_acked, c.lap_began = c.acked, now
    long_enough = c.rounds > 0 and left >= _LEAST_LAPS_LEFT * lap and not c.loss
    return long_enough and carried >= _FLAT_OUT * _ceiling(net, c, window) * seconds


def _ceiling(net: Network, c: Connection, window: float) -> float:
    """Its mean rate in bytes per second, were it alone."""
    rate = window * c.wire_size / c.base_rtt if c.base_rtt else NEVER
    for hop in range(c.first_hop, c.first_hop + c.hops):
        queue = net.queues[net.crossings[hop].forth]
        # A trace's rate is only its mean.
        if queue.rate < NEVER and not queue.last_step:
            rate = min(rate, queue.rate * _utilisation(c, queue.rate, queue.buffer, window))
        rate = min(rate, net.queues[net.crossings[hop].back].rate * c.wire_size / (HEADER / 2))
    return rate


def _count(net: Network, c: Connection, change: int) -> None:
    c.steady = change > 0
    for hop in range(c.first_hop, c.first_hop + c.hops):
        queue = net.queues[net.crossings[hop].forth]
        queue.steady_users += change
        if not queue.steady_users:
            queue.steady_demand = queue.steady_delay = 0.0
        elif queue.rate < NEVER:
            queue.steady_demand += change * min(c.steady_rate, queue.rate)


def _window_under_loss(c: Connection) -> float:
    if not c.loss or c.uses_bbr or not c.base_rtt:
        return NEVER
    # The timeouts of Padhye, Firoiu, Towsley and Kurose (1998), in round trips for each packet.
    p = c.loss
    timeouts = rto(c) / c.base_rtt * min(1.0, 3 * math.sqrt(3 * p / 8)) * p * (1 + 32 * p * p)
    return 1 / (1 / cubic.mean_window(p, c.base_rtt) + timeouts)


def _utilisation(c: Connection, rate: float, buffer: float, window: float) -> float:
    """The share of a wire that the connection would use alone."""
    if c.uses_bbr:
        return bbr.PACING_MARGIN * (1 - (bbr.PROBE_RTT_TIME + c.base_rtt) / bbr.MIN_RTT_LIFE)
    pipe = rate * c.base_rtt
    peak = pipe + buffer
    if cubic.BETA * peak >= pipe or window * c.wire_size <= peak:
        return 1.0
    # After a loss the window is peak × (1 − (1 − β)u³) as u falls from 1 to 0. The wire idles above this u.
    u = (buffer / peak / (1 - cubic.BETA)) ** (1 / 3)
    return 1 - (peak * (1 - cubic.BETA) * (1 - u**4) / 4 - buffer * (1 - u)) / pipe
