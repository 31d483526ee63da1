"""The records that TCP works on. Windows are counted in packets, and times in seconds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

SEGMENT = 1448  # the payload of a 1,500-byte packet with TCP timestamps
HEADER = 54  # IPv4 20, TCP 32 and a point-to-point frame 2
INITIAL_WINDOW = 10.0  # RFC 6928
NEVER = math.inf

# What a train does when its time comes, if it is not at one of its route's queues.
RECEIVE, ACKNOWLEDGE, SEND, PROBE = -1, -2, -3, -4


@dataclass(slots=True)
class Queue:
    """The drop-tail queue and the wire of one direction of a link."""

    rate: float  # bytes per second; the mean, if it follows a trace
    latency: float
    buffer: float
    first_step: int = 0  # of its trace, in `Network.steps`
    last_step: int = 0
    booked: float = 0.0  # it is busy until it could have served this many bytes since time zero
    coming: float = 0.0  # of those, the bytes that have yet to arrive, between these two times
    coming_from: float = 0.0
    coming_until: float = 0.0
    last_exit: float = 0.0
    users: int = 0  # connections with data to send across it
    steady_users: int = 0
    steady_demand: float = 0.0
    steady_delay: float = 0.0  # of the queue that the steady users keep standing


@dataclass(slots=True)
class Step:
    """A moment of a trace, and the bytes that it has served by then. The last is the end of its period."""

    time: float
    served: float
    rate: float


@dataclass(slots=True)
class Crossing:
    """One hop of a route: the queue that data meets, and the one that acknowledgements do."""

    forth: int
    back: int


@dataclass(slots=True)
class Train:
    """Packets that travel together, their acknowledgements, or one of a connection's timers."""

    connection: int = 0
    generation: int = 0
    stage: int = 0
    packets: float = 0.0
    span: float = 0.0  # from the first packet to the last
    last: float = 0.0  # the last packet's number in the order of sending
    sent_at: float = 0.0
    # For a sample of the delivery rate: what the sender knew when the train left.
    prior_acked: float = 0.0
    prior_acked_at: float = 0.0
    sending_time: float = 0.0
    tail_sent_at: float = 0.0
    app_limited: bool = False
    next_spare: int = 0


@dataclass(slots=True)
class Connection:
    """One direction of a connection."""

    first_hop: int  # in `Network.crossings`
    hops: int
    base_rtt: float
    loss: float
    send_buffer: float
    uses_bbr: bool
    patience: int
    random: int
    next_send: float  # at first, the end of the handshake
    generation: int = 0  # trains of an earlier one are void

    # The data. It is counted, not numbered, so a lost packet just joins those still to be sent.
    busy: bool = False
    wire_size: float = 0.0  # of a packet, on average
    written: float = 0.0
    unsent: float = 0.0
    delivered: float = 0.0
    goal: float = NEVER  # the transport is told when this many are delivered
    arrival: float = 0.0
    carried: float = 0.0  # bytes on the wire, repeats included
    until_loss: float = -1.0

    # The sender's books.
    sent: float = 0.0
    settled: float = 0.0  # packets up to this number are acknowledged, or known to be lost
    acked: float = 0.0
    acked_at: float = 0.0
    ack_due: float = 0.0
    last_sent_at: float = -NEVER
    living: int = 0  # trains and acknowledgements that are really under way
    send_timer: bool = False
    backoff: int = 0
    buffered: float = 0.0  # packets that the send buffer has taken in
    freed: float = 0.0  # and those that it has let go, which stop at the first gap
    acked_before: float = 0.0  # at the start of this round trip
    cwnd: float = INITIAL_WINDOW
    ssthresh: float = NEVER
    round_end: float = 0.0
    rounds: int = 0  # since the connection was last idle

    # Round-trip times, as in RFC 6298.
    srtt: float = 0.0
    mdev: float = 0.0
    mdev_max: float = 0.0
    rttvar: float = 0.0
    min_rtt: float = NEVER

    # Recovery from loss.
    recovering: bool = False
    recovery_point: float = 0.0
    repair_point: float = 0.0
    prior_cwnd: float = 0.0
    prr_acked: float = 0.0
    prr_start: float = 0.0

    # Whether the window is in use, as in RFC 2861.
    cwnd_limited: bool = False
    peak_flight: float = 0.0
    usage_end: float = 0.0
    cwnd_used: float = 0.0
    cwnd_checked_at: float = 0.0

    # Cubic and HyStart.
    w_max: float = 0.0
    w_origin: float = 0.0
    w_reno: float = 0.0
    k: float = 0.0
    epoch: float = NEVER
    hystart_done: bool = False
    round_began: float = 0.0
    ack_train_end: float = 0.0
    round_rtt: float = NEVER
    round_samples: float = 0.0

    # BBR.
    mode: int = 0
    pacing_rate: float = 0.0
    bandwidth_now: float = 0.0  # the highest delivery rate in each of three runs of rounds
    bandwidth_before: float = 0.0
    bandwidth_earlier: float = 0.0
    bandwidth_rounds: int = 0
    full_bandwidth: float = 0.0
    flat_rounds: int = 0
    phase: int = 0
    phase_began: float = 0.0
    min_rtt_at: float = 0.0
    probe_rtt_end: float = NEVER
    app_limited_until: float = 0.0
    acked_sent_at: float = 0.0
    restarting: bool = False

    # Stepping over.
    interrupted: bool = False  # by an outage, since it was last idle
    crowded: bool = False
    began: float = 0.0  # the measuring of its rate
    began_round: int = 0
    began_acked: float = 0.0
    lap_began: float = 0.0
    lap_acked: float = 0.0
    steady: bool = False
    steady_rate: float = 0.0
    steady_delay: float = 0.0


@dataclass(slots=True)
class Counters:
    first_spare: int = 0
    spares: int = 0
    scheduled: int = 0
    serial: int = 0


class Network(NamedTuple):
    """Lists of records, or once compiled, NumPy's arrays of them."""

    connections: list[Connection]
    queues: list[Queue]
    steps: list[Step]
    crossings: list[Crossing]
    trains: list[Train]
    agenda: list[tuple[float, int, int]]  # a heap of time, serial number and train
    counters: list[Counters]  # of one


def whole(number: float) -> float:
    """Rounds toward zero. Compiled, `// 1` takes many times as long."""
    return float(int(number))


def uniform(connection: Connection) -> float:
    """Lehmer's generator, whose products fit 64 bits, so that it draws the same compiled or not."""
    connection.random = connection.random * 48271 % 2147483647
    return connection.random / 2147483647
