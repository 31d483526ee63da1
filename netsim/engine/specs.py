"""What a simulation is built from. Rates are in bit/s, sizes in bytes and times in seconds."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple


class RateTrace(NamedTuple):
    """A rate that changes in steps: `rates[i]` holds from `times[i]`, and all of it repeats each `period`."""

    times: tuple[float, ...]
    rates: tuple[float, ...]
    period: float

    def steps(self, start: float) -> Iterator[tuple[float, float]]:
        """Each rate from `start` on, with the time at which it ends."""
        cycle, offset = divmod(start, self.period)
        first = bisect_right(self.times, offset) - 1
        while True:
            origin = cycle * self.period if cycle else 0.0
            for step in range(first, len(self.times)):
                yield self.rates[step], origin + self._end(step)
            cycle, first = cycle + 1, 0

    def mean(self, duration: float) -> float:
        """The average rate over the first `duration` seconds."""
        if not duration:
            return self.rates[0]
        cycles, offset = divmod(duration, self.period)
        return ((cycles * self._bits(self.period) if cycles else 0.0) + self._bits(offset)) / duration

    def _end(self, step: int) -> float:
        return self.times[step + 1] if step + 1 < len(self.times) else self.period

    def _bits(self, until: float) -> float:
        return math.fsum(
            self.rates[step] * (min(self._end(step), until) - self.times[step])
            for step in range(bisect_right(self.times, until))
        )


class Buffer(NamedTuple):
    """What a drop-tail queue holds: so many seconds at its link's rate, or so many bytes, whichever is more."""

    seconds: float
    size: float = 64 * 1502
    """A time alone would leave a slow link no room for the first windows of a connection."""

    def at(self, rate: float) -> float:
        return max(self.size, self.seconds * rate / 8) if self.seconds else self.size


class Link(NamedTuple):
    """A full-duplex link. A rate may be infinite, and a trace replaces the rate of its direction.

    Only TCP feels `loss`, the fraction of packets lost, and `buffer`, which replaces the network's. Each
    message is delayed by a uniform draw between zero and `jitter`, on top of `latency`.
    """

    a: str
    b: str
    a_to_b: float
    b_to_a: float
    latency: float = 0.0
    loss: float = 0.0
    jitter: float = 0.0
    a_to_b_trace: RateTrace | None = None
    b_to_a_trace: RateTrace | None = None
    buffer: Buffer | None = None

    def faster(self, factor: float) -> "Link":
        forth, back = (
            trace and trace._replace(rates=tuple(factor * rate for rate in trace.rates))
            for trace in (self.a_to_b_trace, self.b_to_a_trace)
        )
        return self._replace(
            a_to_b=factor * self.a_to_b, b_to_a=factor * self.b_to_a, a_to_b_trace=forth, b_to_a_trace=back
        )


Target = str | tuple[str, str]
"""A node, or the link between two."""


class Outage(NamedTuple):
    """`target` is out from `start`. An infinite duration means for good."""

    target: Target
    start: float
    duration: float


class RandomOutage(NamedTuple):
    """`target` starts up, and then is down and up in turn for exponentially distributed times."""

    target: Target
    mean_up: float
    mean_down: float


class Tcp(NamedTuple):
    """Messages travel over Linux's TCP, whose defaults these are. `window` is the send buffer."""

    window: float = 4 * 2**20
    keep_connections: bool = True
    congestion: Literal["cubic", "bbr"] = "cubic"
    buffer: Buffer = Buffer(0.05)
    streams: int = 1
    server: str | None = None
    """A node that the others dial. Elsewhere, the first to send does."""
    patience: int = 1024
    """The round trips that a transfer must have had, and have left, to be stepped over."""


class Hosts(NamedTuple):
    """What a message costs at its two ends, under either transport."""

    overhead: float = 0.0
    """Seconds before its first byte leaves."""
    processing: Mapping[str, float] = {}
    """The bytes per second that a node can send and receive in all, where that is limited."""
