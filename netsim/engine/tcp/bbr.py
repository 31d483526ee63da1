"""BBR as Linux has it, which is the first version (Cardwell et al. 2016). Rates are in packets per second."""

import math

from netsim.engine.tcp.state import INITIAL_WINDOW, NEVER, Connection, Train, uniform, whole

STARTUP, DRAIN, PROBE_BW, PROBE_RTT = 0, 1, 2, 3
HIGH_GAIN = 2.885
PACING_MARGIN = 0.99
MIN_RTT_LIFE = 10.0
PROBE_RTT_TIME = 0.2
_LEAST_WINDOW = 4.0
_PHASES = 8
_FLAT_ROUNDS = 3
# The bandwidth is the highest of the last three runs of this many rounds, which stand in for Linux's ten.
_ROUNDS_IN_A_RUN = 4


def on_ack(c: Connection, train: Train, rtt: float, new_round: bool, lost: float, now: float) -> None:
    if new_round and not train.app_limited:
        c.bandwidth_rounds += 1
        if c.bandwidth_rounds % _ROUNDS_IN_A_RUN == 0:
            c.bandwidth_earlier, c.bandwidth_before, c.bandwidth_now = (
                c.bandwidth_before,
                c.bandwidth_now,
                0.0,
            )
    interval = max(c.acked_at - train.prior_acked_at, train.sending_time, 1e-9)
    rate = (c.acked - train.prior_acked) / interval
    if not train.app_limited or rate >= bandwidth(c):
        c.bandwidth_now = max(c.bandwidth_now, rate)

    _check_min_rtt(c, rtt, now)
    flight = c.sent - c.settled
    if c.mode == PROBE_BW and _phase_is_over(c, flight + train.packets, lost, now):
        c.phase, c.phase_began = (c.phase + 1) % _PHASES, now
    if new_round and not train.app_limited and not _is_full(c):
        grew = bandwidth(c) >= 1.25 * c.full_bandwidth
        c.full_bandwidth, c.flat_rounds = (bandwidth(c), 0) if grew else (c.full_bandwidth, c.flat_rounds + 1)
    if c.mode == STARTUP and _is_full(c):
        c.mode = DRAIN
    if c.mode == DRAIN and flight <= _window(c, 1.0):
        _probe_bandwidth(c, now)

    paced = _pacing_gain(c) * bandwidth(c) * PACING_MARGIN
    c.pacing_rate = paced if _is_full(c) else max(paced, c.pacing_rate)
    _set_window(c, train, flight, lost)


def on_loss(c: Connection) -> None:
    if not c.recovering:
        _save_window(c)
        c.cwnd = c.sent - c.settled


def on_timeout(c: Connection) -> None:
    if c.backoff <= 1:
        _save_window(c)
    c.full_bandwidth = 0.0


def on_restart(c: Connection, now: float) -> None:
    """A pause leaves the window as it is, and pacing spreads it out."""
    c.restarting = True
    c.app_limited_until = c.sent + 1
    if not c.pacing_rate:
        c.pacing_rate = HIGH_GAIN * PACING_MARGIN * INITIAL_WINDOW / max(c.srtt, 1e-6)
        c.min_rtt, c.min_rtt_at = c.srtt, now
    elif c.mode == PROBE_BW:
        c.pacing_rate = bandwidth(c) * PACING_MARGIN
    elif c.mode == PROBE_RTT and now >= c.probe_rtt_end:
        _end_probe_rtt(c, now)


def bandwidth(c: Connection) -> float:
    return max(c.bandwidth_now, c.bandwidth_before, c.bandwidth_earlier)


def _is_full(c: Connection) -> bool:
    return c.flat_rounds >= _FLAT_ROUNDS


def _pacing_gain(c: Connection) -> float:
    if c.mode == PROBE_BW and c.phase < 2:
        return 0.75 if c.phase else 1.25
    return HIGH_GAIN if c.mode == STARTUP else 1 / HIGH_GAIN if c.mode == DRAIN else 1.0


def _window(c: Connection, gain: float) -> float:
    """So many bandwidth-delay products, and three bursts of a millisecond for the hosts."""
    burst = min(max(c.pacing_rate / 1000, 2.0), 45.0)
    return math.ceil(gain * bandwidth(c) * c.min_rtt) + 3 * whole(burst)


def _phase_is_over(c: Connection, flight: float, lost: float, now: float) -> bool:
    lasted = now - c.phase_began > c.min_rtt
    if c.phase == 0:
        return lasted and (lost > 0 or flight >= _window(c, 1.25))
    return lasted or (c.phase == 1 and flight <= _window(c, 1.0))


def _probe_bandwidth(c: Connection, now: float) -> None:
    """It begins at any phase but the one that drains."""
    c.mode, c.phase_began = PROBE_BW, now
    c.phase = (2 + int(uniform(c) * (_PHASES - 1))) % _PHASES


def _check_min_rtt(c: Connection, rtt: float, now: float) -> None:
    """Every ten seconds with no new least round trip, it empties the queues to look for one."""
    expired = now > c.min_rtt_at + MIN_RTT_LIFE
    if rtt < c.min_rtt or expired:
        c.min_rtt, c.min_rtt_at = rtt, now
    if expired and not c.restarting and c.mode != PROBE_RTT:
        _save_window(c)
        c.mode, c.probe_rtt_end = PROBE_RTT, NEVER
    c.restarting = False
    if c.mode == PROBE_RTT:
        c.app_limited_until = c.sent + 1
        if c.probe_rtt_end == NEVER and c.sent - c.settled <= _LEAST_WINDOW:
            c.probe_rtt_end = now + max(PROBE_RTT_TIME, c.min_rtt)
        elif now >= c.probe_rtt_end:
            _end_probe_rtt(c, now)


def _end_probe_rtt(c: Connection, now: float) -> None:
    c.min_rtt_at, c.cwnd, c.mode = now, max(c.cwnd, c.prior_cwnd), STARTUP
    if _is_full(c):
        _probe_bandwidth(c, now)


def _save_window(c: Connection) -> None:
    c.prior_cwnd = max(c.prior_cwnd, c.cwnd) if c.recovering or c.mode == PROBE_RTT else c.cwnd


def _set_window(c: Connection, train: Train, flight: float, lost: float) -> None:
    if c.recovering and c.settled <= c.recovery_point:
        # For the first round of a recovery, one packet goes in for each that comes out.
        c.cwnd = max(c.cwnd - lost, flight + train.packets)
    else:
        target = _window(c, 2.0 if c.mode == PROBE_BW else HIGH_GAIN)
        grown = max(c.cwnd - lost, 1.0) + train.packets
        if _is_full(c):
            c.cwnd = min(grown, target)
        elif c.cwnd < target or c.acked < INITIAL_WINDOW:
            c.cwnd = grown
    c.cwnd = _LEAST_WINDOW if c.mode == PROBE_RTT else max(c.cwnd, _LEAST_WINDOW)
