"""The three calls that drive TCP: `write`, `abort` and `advance`."""

import math

from netsim.engine.tcp import queues, sender, steady
from netsim.engine.tcp.agenda import next_time, release, schedule, take_next
from netsim.engine.tcp.state import (
    ACKNOWLEDGE,
    NEVER,
    PROBE,
    RECEIVE,
    SEND,
    Connection,
    Network,
    Train,
    uniform,
)

# Why `advance` stopped.
HORIZON, PAUSED, DELIVERED, STEADY = 0, 1, 2, 3
SPARES = 64
"""More trains than one event or one write can need."""
_MOST_START_NOISE = 0.001
_EVENTS_BETWEEN_PAUSES = 1_000_000  # so that Ctrl-C is heard


def write(
    net: Network, index: int, packets: float, size: float, goal: float, silent_since: float, now: float
) -> None:
    """Adds packets of `size` bytes on the wire in all. If their route was down, `silent_since` says from when."""
    c = net.connections[index]
    c.goal = goal
    if not packets:
        return
    waiting = max(0.0, c.unsent)
    c.wire_size = (c.wire_size * waiting + size) / (waiting + packets)
    c.unsent += packets
    if c.buffered == c.written:
        c.buffered = min(c.written + packets, max(c.buffered, math.floor(min(c.freed + c.send_buffer, 1e18))))
    c.written += packets
    if not c.busy:
        _set_busy(net, c, True)
        c.rounds, c.interrupted = 0, silent_since < NEVER
    if silent_since < NEVER:
        c.next_send = max(c.next_send, sender.next_retry(c, silent_since, now))
        if c.sent:
            c.backoff = 1
            sender.time_out(c)
    # Or else the last in a list of sites would be the one to meet a full queue, in every round.
    delay = uniform(c) * min(_MOST_START_NOISE, c.base_rtt / 20) if _contended_packet_time(net, c) else 0.0
    sender.wake(net, index, max(now, c.next_send) + delay)


def abort(net: Network, index: int, now: float) -> None:
    """Forgets the connection's data, sent or not."""
    c = net.connections[index]
    if c.steady:
        steady.leave(net, c)
        c.last_sent_at = now
    if c.busy:
        _set_busy(net, c, False)
    _void_trains(c)


def advance(net: Network, horizon: float, most: int) -> tuple[int, int, float, int]:
    """Plays events up to `horizon`. Returns why it stopped, the connection concerned, the time and the events."""
    events, most = 0, min(most, _EVENTS_BETWEEN_PAUSES)
    while True:
        now = next_time(net)
        if now > horizon or now == NEVER:
            return HORIZON, 0, now, events
        if events == most or net.counters[0].spares < SPARES:
            return PAUSED, 0, now, events
        events += 1
        number = take_next(net)
        train = net.trains[number]
        index = train.connection
        c = net.connections[index]
        if train.generation != c.generation:
            release(net, number)
        elif train.stage >= 0:
            _travel(net, c, number, now)
            if c.delivered >= c.goal:
                c.goal = NEVER
                return DELIVERED, index, now, events
        elif train.stage == RECEIVE:
            _acknowledge(net, c, number, now)
        elif _react(net, index, train, now):
            release(net, number)
            _void_trains(c)
            return STEADY, index, now, events
        else:
            release(net, number)


def _react(net: Network, index: int, train: Train, now: float) -> bool:
    """The sender's turn. Says whether the rest of its data is to be stepped over."""
    c = net.connections[index]
    if train.stage == PROBE:
        if train.last == c.sent:
            sender.probe(net, index, now)
        return False
    if train.stage == SEND:
        c.send_timer = False
        fresh, span = c.sent == c.settled, 0.0
        if fresh and not c.rounds:
            sender.restart(c, now)
    else:
        c.living -= 1
        fresh, span = sender.acknowledge(c, train, now), train.span
    if fresh and c.unsent > 0 and steady.step_over(net, c, now):
        return True
    sender.send(net, index, now, span)
    return False


def _travel(net: Network, c: Connection, number: int, now: float) -> None:
    train = net.trains[number]
    queue = net.queues[net.crossings[c.first_hop + train.stage].forth]
    time = queues.cross(net, queue, train, c.wire_size, now)
    train.stage += 1
    if train.stage == c.hops:
        c.carried += train.packets * c.wire_size
        if c.loss:
            _lose_at_random(c, train)
    if not train.packets:
        release(net, number)
        c.living -= 1
        sender.watch(net, train.connection, now)
        return
    if train.stage == c.hops and time < NEVER:
        c.delivered += train.packets
        c.arrival = max(c.arrival, time + train.span)
        if c.busy and c.delivered >= c.written:
            _set_busy(net, c, False)
        train.stage = RECEIVE
    schedule(net, time, number)


def _acknowledge(net: Network, c: Connection, number: int, now: float) -> None:
    train, time = net.trains[number], now
    for hop in range(c.first_hop, c.first_hop + c.hops):
        time += queues.acknowledgement_delay(net, net.queues[net.crossings[hop].back], train.packets, now)
    # Without a packet's worth of noise, flows lock into phase (Floyd and Jacobson 1992).
    time += uniform(c) * _contended_packet_time(net, c)
    train.stage, c.ack_due = ACKNOWLEDGE, max(time, c.ack_due)
    schedule(net, c.ack_due, number)


def _contended_packet_time(net: Network, c: Connection) -> float:
    """How long a packet takes on the slowest wire that the connection shares; zero if it is alone."""
    longest = 0.0
    for hop in range(c.first_hop, c.first_hop + c.hops):
        queue = net.queues[net.crossings[hop].forth]
        if queue.users > 1:
            longest = max(longest, c.wire_size / queue.rate)
    return longest


def _lose_at_random(c: Connection, train: Train) -> None:
    """The gaps between losses are drawn, so that the cost follows them and not the packets."""
    left, tail = train.packets, 0.0
    while True:
        if c.until_loss < 0:
            c.until_loss = math.log(uniform(c)) / math.log1p(-c.loss) // 1
        if c.until_loss >= left:
            break
        tail = 1.0 if c.until_loss else tail + 1
        left -= c.until_loss + 1
        train.packets -= 1
        c.until_loss = -1.0
    c.until_loss -= left
    if not left:
        train.last -= tail


def _set_busy(net: Network, c: Connection, busy: bool) -> None:
    c.busy = busy
    for hop in range(c.first_hop, c.first_hop + c.hops):
        net.queues[net.crossings[hop].forth].users += 1 if busy else -1


def _void_trains(c: Connection) -> None:
    c.generation += 1
    c.unsent, c.goal = 0.0, NEVER
    c.written = c.buffered = c.freed = c.acked = c.delivered
    c.settled = c.recovery_point = c.sent
    c.living, c.backoff, c.ack_due, c.send_timer = 0, 0, 0.0, False
    if c.recovering:
        sender.end_recovery(c)
