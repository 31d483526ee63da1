"""The sending end of a connection: what it may send, and what it makes of acknowledgements and of silence."""

import math

from netsim.engine.tcp import bbr, cubic
from netsim.engine.tcp.agenda import new_train, schedule
from netsim.engine.tcp.state import INITIAL_WINDOW, PROBE, SEGMENT, SEND, Connection, Network, Train, whole

TRAINS_IN_A_WINDOW = 8
LEAST_RTO, MOST_RTO = 0.2, 120.0
# A writer that has filled the send buffer sleeps until a third is free, and then overfills it a little: by
# default with 22 writes of 45 packets.
_REFILL = 990 * SEGMENT / 2**22


def rto(c: Connection) -> float:
    return min(c.srtt + c.rttvar, MOST_RTO)


def sustained_flight(c: Connection) -> float:
    """Two refills of the send buffer go in each round trip: the third waits for the writer to wake."""
    return 2 * _REFILL * c.send_buffer


def wake(net: Network, index: int, time: float) -> None:
    if not net.connections[index].send_timer:
        net.connections[index].send_timer = True
        schedule(net, time, new_train(net, index, SEND))


def restart(c: Connection, now: float) -> None:
    """There is data again, and none in flight."""
    c.acked_at = c.acked_sent_at = now
    if c.uses_bbr:
        bbr.on_restart(c, now)
    else:
        cubic.on_restart(c, rto(c), now)


def send(net: Network, index: int, now: float, span: float) -> None:
    """Sends what the windows allow, spread over the `span` of the acknowledgements that allowed it."""
    c = net.connections[index]
    _fill_buffer(c)
    window, waiting = whole(c.cwnd), c.unsent - (c.written - c.buffered)
    size = max(2.0, whole(min(window, c.send_buffer) / TRAINS_IN_A_WINDOW))
    packets = min(waiting, window - (c.sent - c.settled))
    # Scraps wait for more, or trains would crumble into single packets.
    if packets >= 1 and not (c.living and 2 * packets < min(size, waiting)):
        if c.uses_bbr and c.sent >= INITIAL_WINDOW:
            _pace(net, index, packets, now)
        else:
            trains = max(1, round(packets / size))
            for piece in range(trains):
                count = whole(packets * (piece + 1) / trains) - whole(packets * piece / trains)
                _launch(net, index, count, now + span * piece / trains, span / trains)
            if not c.uses_bbr:
                cubic.on_send(c, c.sent - c.settled >= window, rto(c), now)
    if c.uses_bbr and c.unsent <= c.written - c.buffered and c.sent - c.settled < c.cwnd:
        c.app_limited_until = c.sent + 1
    watch(net, index, now)


def acknowledge(c: Connection, train: Train, now: float) -> bool:
    """Takes in a train's acknowledgements, and says whether they begin a new round trip."""
    # Routes keep order, so whatever was sent before the train and has not been acknowledged is lost.
    lost, first_lost = train.last - train.packets - c.settled, c.settled + 1
    new_round = train.last > c.round_end
    if new_round:
        c.round_end = c.sent
        c.rounds += 1
        # A gap is mended in about a round trip.
        c.freed, c.acked_before = max(c.freed, c.acked_before), c.acked
    c.settled = train.last
    c.unsent += lost
    c.acked += train.packets
    c.acked_at, c.acked_sent_at = max(c.acked_at, now + train.span), train.tail_sent_at
    c.backoff = 0
    rtt = now - train.sent_at
    _measure_rtt(c, rtt, whole((train.packets + 1) / 2), new_round)

    if lost:
        if first_lost > c.recovery_point:
            if c.uses_bbr:
                bbr.on_loss(c)
            else:
                cubic.on_loss(c)
            c.recovering, c.freed, c.acked_before = True, c.acked - train.packets, c.acked
            c.recovery_point = c.repair_point = c.round_end = c.sent
        c.repair_point = max(c.repair_point, c.sent) + min(lost, c.unsent)
    elif c.recovering and (c.settled >= c.repair_point or (c.settled == c.sent and c.unsent <= 0)):
        end_recovery(c)
    if c.uses_bbr:
        bbr.on_ack(c, train, rtt, new_round, lost, now)
    else:
        cubic.on_ack(c, train, rtt, new_round, now)
    return new_round


def end_recovery(c: Connection) -> None:
    c.recovering = False
    c.cwnd = max(c.cwnd, c.prior_cwnd) if c.uses_bbr else c.ssthresh


def watch(net: Network, index: int, now: float) -> None:
    """Sets a timer if all that is in flight is lost. One that would fire in vain is not simulated."""
    c = net.connections[index]
    if c.living or c.sent == c.settled:
        return
    if c.backoff:
        wait = min(rto(c) * 2.0 ** (min(c.backoff, 16) - 1), MOST_RTO)
    else:
        # A tail loss probe (RFC 8985), which allows for the delayed acknowledgement of a lone packet.
        wait = min(2 * c.srtt + (LEAST_RTO if c.sent - c.settled == 1 else 0.002), rto(c))
    timer = new_train(net, index, PROBE)
    net.trains[timer].last = c.sent
    schedule(net, max(now, max(c.last_sent_at, c.acked_at) + wait), timer)


def probe(net: Network, index: int, now: float) -> None:
    c = net.connections[index]
    if c.backoff:
        time_out(c)
    c.backoff += 1
    _launch(net, index, 1.0, now, 0.0)


def time_out(c: Connection) -> None:
    if c.uses_bbr:
        bbr.on_timeout(c)
    else:
        cubic.on_timeout(c)
    c.unsent += c.sent - c.settled
    c.settled = c.recovery_point = c.sent
    c.cwnd, c.recovering = 1.0, False


def next_retry(c: Connection, silent_since: float, now: float) -> float:
    """When a sender that has heard nothing tries next. It waits twice as long each time."""
    wait = rto(c)
    retry = silent_since + wait
    while retry < now and wait < MOST_RTO:
        wait = min(2 * wait, MOST_RTO)
        retry += wait
    return retry + MOST_RTO * max(0, math.ceil((now - retry) / MOST_RTO))


def _fill_buffer(c: Connection) -> None:
    if not c.recovering:
        c.freed = c.acked
    while c.buffered < c.written and c.buffered - c.freed <= 2 * c.send_buffer / 3:
        c.buffered = min(c.written, c.buffered + max(1.0, round(_REFILL * c.send_buffer, 0)))


def _pace(net: Network, index: int, packets: float, now: float) -> None:
    c = net.connections[index]
    if now >= c.next_send:
        in_a_round = min(c.pacing_rate * max(c.min_rtt, c.srtt), c.cwnd, c.send_buffer)
        count = min(packets, max(2.0, whole(in_a_round / TRAINS_IN_A_WINDOW)))
        _launch(net, index, count, now, (count - 1) / c.pacing_rate if count > 2 else 0.0)
        c.next_send = now + count / c.pacing_rate
        packets -= count
    if packets:
        wake(net, index, c.next_send)


def _launch(net: Network, index: int, packets: float, time: float, span: float) -> None:
    c = net.connections[index]
    c.last_sent_at = max(time, c.last_sent_at)
    c.unsent -= packets
    c.sent += packets
    c.living += 1
    number = new_train(net, index, 0)
    train = net.trains[number]
    train.packets, train.last = packets, c.sent
    train.sent_at, train.span = c.last_sent_at, span if packets > 1 else 0.0
    train.prior_acked, train.prior_acked_at = c.acked, c.acked_at
    train.tail_sent_at = train.sent_at + train.span
    train.sending_time = train.tail_sent_at - c.acked_sent_at
    train.app_limited = c.settled < c.app_limited_until
    schedule(net, train.sent_at, number)


def _measure_rtt(c: Connection, rtt: float, samples: float, new_round: bool) -> None:
    """Linux's estimator, for several equal samples at once. `mdev` is four mean deviations."""
    error = rtt - c.srtt
    c.srtt += error * samples / (samples + 7)
    # A falling round trip hardly raises the deviation.
    slowness = 31 if -4 * error > c.mdev else 3
    c.mdev += (4 * abs(error) * 8 / (samples + 7) - c.mdev) * samples / (samples + slowness)
    c.mdev_max = max(c.mdev_max, c.mdev)
    c.rttvar = max(c.rttvar, c.mdev_max)
    if new_round:
        c.rttvar -= (c.rttvar - c.mdev_max) / 4
        c.mdev_max = LEAST_RTO
