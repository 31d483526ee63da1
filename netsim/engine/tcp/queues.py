"""A train crosses a link: it waits in the queue, loses what does not fit, and leaves no faster than the wire.

A queue keeps its books in bytes that it could have served since time zero, so a trace needs no events.
"""

from netsim.engine.tcp.state import HEADER, NEVER, Network, Queue, Train, whole

# A train that lasts while this many packets leave a full queue has survivors after its losses.
_INTERLEAVED = 3


def cross(net: Network, queue: Queue, train: Train, wire_size: float, now: float) -> float:
    """When the first survivor reaches the other end. The train is left with the survivors, and their span."""
    if queue.rate == NEVER:
        return now + queue.latency
    share = _share(queue)
    served = _served_by(net, queue, now)
    start = max(queue.booked, served)
    drained = _served_by(net, queue, now + train.span) - served
    room = queue.buffer - queue.steady_delay * queue.rate + (drained - (start - served)) * share
    room += _coming(queue, now + train.span)
    if room < (train.packets - 1) * wire_size:
        fitting = whole(max(0.0, room / wire_size + 1))
        if drained < _INTERLEAVED * wire_size:
            train.last -= train.packets - fitting
        train.packets = fitting
    if train.span and train.packets > 1:
        queue.coming = _coming(queue, now) + (train.packets - 1) * wire_size
        queue.coming_from, queue.coming_until = now, max(queue.coming_until, now + train.span)
    each = wire_size / share
    queue.booked = start + train.packets * each
    head = _time_of(net, queue, start + each)
    tail = _time_of(net, queue, max(queue.booked, served + drained + each))
    train.span = tail - head if train.packets > 1 and tail < NEVER else 0.0
    if tail == NEVER:
        return NEVER
    if train.packets:
        # No train overtakes another when the standing queue shrinks.
        queue.last_exit = max(queue.last_exit, max(now, head) + queue.latency + queue.steady_delay)
    return queue.last_exit


def acknowledgement_delay(net: Network, queue: Queue, packets: float, now: float) -> float:
    """Acknowledgements, one for every two packets, wait behind the data that flows their way."""
    if queue.rate == NEVER:
        return queue.latency
    served = _served_by(net, queue, now)
    start = max(queue.booked, served)
    # Each covers those before it, so nothing is lost with the ones that do not fit.
    if start - served < queue.buffer:
        queue.booked = start + HEADER * (packets + 1) / 2
    return max(0.0, _time_of(net, queue, start + HEADER) - now) + queue.latency + queue.steady_delay


def _coming(queue: Queue, time: float) -> float:
    """A train is booked whole when its head arrives, but the rest takes no room until it has come."""
    if time >= queue.coming_until:
        return 0.0
    return queue.coming * (queue.coming_until - time) / (queue.coming_until - queue.coming_from)


def _share(queue: Queue) -> float:
    """What the connections that are stepped over leave of the wire."""
    if not queue.steady_users:
        return 1.0
    return max(1 - queue.steady_demand / queue.rate, max(1, queue.users - queue.steady_users) / queue.users)


def _served_by(net: Network, queue: Queue, time: float) -> float:
    if not queue.last_step:
        return queue.rate * time
    period = net.steps[queue.last_step]
    cycles = time // period.time
    offset = time - cycles * period.time if cycles else time
    step = net.steps[_step_at(net, queue, offset, NEVER)]
    return (cycles * period.served if cycles else 0.0) + step.served + step.rate * (offset - step.time)


def _time_of(net: Network, queue: Queue, served: float) -> float:
    if not queue.last_step:
        return served / queue.rate
    period = net.steps[queue.last_step]
    if served >= period.served and (period.time == NEVER or not period.served):
        return NEVER
    cycles = served // period.served
    offset = served - cycles * period.served if cycles else served
    step = net.steps[_step_at(net, queue, NEVER, offset)]
    within = (offset - step.served) / step.rate if step.rate else 0.0
    return (cycles * period.time if cycles else 0.0) + step.time + within


def _step_at(net: Network, queue: Queue, time: float, served: float) -> int:
    """The last step of a trace to begin by this time and with no more than this served."""
    low, high = queue.first_step, queue.last_step
    while high - low > 1:
        middle = (low + high) // 2
        step = net.steps[middle]
        low, high = (middle, high) if step.time <= time and step.served <= served else (low, middle)
    return low
