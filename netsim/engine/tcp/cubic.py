"""Cubic (RFC 9438) with HyStart and proportional rate reduction (RFC 6937), as Linux has them."""

import math

from netsim.engine.tcp.state import INITIAL_WINDOW, NEVER, Connection, Train

C = 0.4
BETA = 0.7
_RENO_INCREASE = 3 * (1 - BETA) / (1 + BETA)

_HYSTART_LOW_WINDOW = 16
_HYSTART_SAMPLES = 8
_HYSTART_ACK_GAP = 0.002


def on_ack(c: Connection, train: Train, rtt: float, new_round: bool, now: float) -> None:
    c.min_rtt = min(c.min_rtt, rtt)
    acked = train.packets
    if c.cwnd < c.ssthresh and not c.hystart_done:
        _hystart(c, train, rtt, new_round, now)
    if c.recovering:
        _reduce_in_proportion(c, acked)
    elif uses_its_window(c):
        if c.cwnd < c.ssthresh:
            growth = min(acked, c.ssthresh - c.cwnd)
            c.cwnd += growth
            acked -= growth
        if acked:
            _avoid_congestion(c, acked, now)


def on_loss(c: Connection) -> None:
    window = min(c.cwnd, c.ssthresh) if c.recovering else c.cwnd
    # Fast convergence: a flow that peaked lower than last time makes room for a newcomer.
    c.w_max = window * (1 + BETA) / 2 if window < c.w_max else window
    c.prior_cwnd = window
    c.ssthresh = max(2.0, window * BETA // 1)
    c.epoch = NEVER
    c.prr_acked, c.prr_start = 0.0, c.sent


def on_timeout(c: Connection) -> None:
    if c.backoff <= 1:
        on_loss(c)
    c.w_max = 0.0
    c.hystart_done = False


def on_restart(c: Connection, rto: float, now: float) -> None:
    """After a pause the curve goes on from where it was, and the window halves for each timeout's length."""
    idle = now - c.last_sent_at
    if c.epoch < NEVER:
        c.epoch = min(now, c.epoch + idle)
    if rto < idle < NEVER:
        halvings = min(64, math.ceil(idle / rto) - 1)
        _shrink(c, max(c.cwnd // 2.0**halvings, min(INITIAL_WINDOW, c.cwnd)), now)


def on_send(c: Connection, limited: bool, rto: float, now: float) -> None:
    """Congestion window validation: a window that is not used does not grow, and in time decays."""
    flight = c.sent - c.settled
    if limited or c.settled >= c.usage_end or (not c.cwnd_limited and flight > c.peak_flight):
        c.cwnd_limited, c.peak_flight, c.usage_end = limited, flight, c.sent
    if uses_its_window(c):
        c.cwnd_used, c.cwnd_checked_at = 0.0, now
        return
    c.cwnd_used = max(c.cwnd_used, flight, INITIAL_WINDOW)
    if now - c.cwnd_checked_at >= rto and c.cwnd_used < c.cwnd and not c.unsent and not c.recovering:
        _shrink(c, (c.cwnd + c.cwnd_used) // 2, now)


def uses_its_window(c: Connection) -> bool:
    return c.cwnd_limited or (c.cwnd < c.ssthresh and c.cwnd < 2 * c.peak_flight)


def mean_window(loss: float, rtt: float) -> float:
    """Under random loss alone, in the long run: the response function of RFC 9438, or Reno's if that is more."""
    cubic = (C * (3 + BETA) / (4 * (1 - BETA))) ** 0.25 * (rtt / loss) ** 0.75
    return max(cubic, math.sqrt(1.5 / loss))


def _shrink(c: Connection, window: float, now: float) -> None:
    c.ssthresh = max(c.ssthresh, 0.75 * c.cwnd // 1)
    c.cwnd = window
    c.cwnd_used, c.cwnd_checked_at = 0.0, now


def _hystart(c: Connection, train: Train, rtt: float, new_round: bool, now: float) -> None:
    """Leaves slow start when acknowledgements come closely for half a round trip, or all come late."""
    if new_round:
        c.round_began = c.ack_train_end = now
        c.round_rtt, c.round_samples = NEVER, 0.0
    if c.cwnd < _HYSTART_LOW_WINDOW:
        return
    spacing = train.span / max(1.0, train.packets - 1)
    if max(spacing, now - c.ack_train_end) <= _HYSTART_ACK_GAP:
        c.ack_train_end = now + train.span
        late = c.ack_train_end - c.round_began - (c.min_rtt + 0.001) / 2
        if late > 0:
            early = max(0.0, 1 - late / train.span) if train.span else 0.0
            c.hystart_done, c.ssthresh = True, min(c.ssthresh, (c.cwnd + early * train.packets) // 1)
            return
    c.round_rtt = min(c.round_rtt, rtt)
    before, c.round_samples = c.round_samples, c.round_samples + train.packets
    if c.round_samples > _HYSTART_SAMPLES and c.round_rtt > c.min_rtt + min(max(c.min_rtt / 8, 0.004), 0.016):
        c.hystart_done, c.ssthresh = True, min(c.ssthresh, c.cwnd + max(0.0, _HYSTART_SAMPLES - before))


def _avoid_congestion(c: Connection, acked: float, now: float) -> None:
    if c.epoch == NEVER:
        c.epoch, c.w_reno = now, c.cwnd
        c.w_origin = max(c.w_max, c.cwnd)
        c.k = ((c.w_origin - c.cwnd) / C) ** (1 / 3)
    c.w_reno += acked * _RENO_INCREASE / c.cwnd
    ahead = now + c.min_rtt - c.epoch - c.k
    target = max(c.w_reno, c.w_origin + C * ahead * ahead * ahead)
    # Before its first loss it has no curve to follow, and grows by at least 5% in a round trip.
    least = 0.01 / c.cwnd if c.w_max else 0.05
    c.cwnd += acked * min(max((target - c.cwnd) / c.cwnd, least), 0.5)


def _reduce_in_proportion(c: Connection, acked: float) -> None:
    flight, out = c.sent - c.settled, c.sent - c.prr_start
    c.prr_acked += acked
    if flight > c.ssthresh:
        allowed = math.ceil(c.ssthresh * c.prr_acked / c.prior_cwnd) - out
    else:
        allowed = min(c.ssthresh - flight, max(c.prr_acked - out, math.ceil(1.5 * acked)))
    c.cwnd = flight + max(allowed, 0.0 if out and flight else 1.0)
