"""From the engine's routes to TCP's records: queues, traces, and connections with their handshakes."""

import math
from itertools import accumulate
from typing import NamedTuple

from netsim.engine.routes import Hop, Route
from netsim.engine.specs import RateTrace, Tcp
from netsim.engine.tcp.kernel import Kernel
from netsim.engine.tcp.sender import LEAST_RTO
from netsim.engine.tcp.state import HEADER, SEGMENT, Connection, Crossing, Queue, Step
from netsim.seeds import derive_seed

_SYN_TIMEOUT = 1.0
_AS_GOOD_AS_UNLIMITED = 1e14  # bytes per second, beyond which a queue's books would lose single packets


class Path(NamedTuple):
    first_hop: int
    survival: float
    bare_rtt: float
    """Of packets with no data, through empty queues."""
    usual_delay: float
    """A full queue at the slowest link."""


class Paths:
    """Records are made when a route is first used, so idle parts of a network cost nothing."""

    def __init__(self, kernel: Kernel, settings: Tcp, seed: int) -> None:
        self._kernel, self._settings, self._seed = kernel, settings, seed
        self._queues: dict[Hop, tuple[int, Queue]] = {}
        self._traces: dict[int, tuple[int, int, float]] = {}
        self._paths: dict[Route, Path] = {}
        self._handshakes: dict[tuple[str, str, int], tuple[str, float]] = {}

    def connect(self, route: Route, number: int, now: float) -> int:
        """The `number`th connection on a route. A stream that is kept shares its handshake with the other direction.

        A negative number is that of a connection for one message at a time.
        """
        seed = derive_seed(self._seed, "tcp", route.src, route.dst, number)
        connection = self._fresh(route, seed, now)
        if self._settings.keep_connections and number >= 0:
            ends = min(route.src, route.dst), max(route.src, route.dst), number
            first = route.dst if route.src == self._settings.server else route.src
            dialler, answered = self._handshakes.setdefault(ends, (first, connection.next_send))
            # The other end may send once the dialler's second packet has come.
            connection.next_send = answered + (0.0 if route.src == dialler else connection.base_rtt / 2)
        return self._kernel.add("connections", connection)

    def reconnect(self, index: int, route: Route, now: float) -> None:
        connection = self._fresh(route, derive_seed(self._kernel.read(index, "random"), "again"), now)
        connection.generation = self._kernel.read(index, "generation") + 1
        self._kernel.replace("connections", index, connection)

    def _fresh(self, route: Route, seed: int, now: float) -> Connection:
        path, settings = self.path(route), self._settings
        rtt = path.bare_rtt
        ready = now + rtt
        if derive_seed(seed, "handshake") / 2**63 > path.survival**2:
            ready += _SYN_TIMEOUT
        return Connection(
            first_hop=path.first_hop,
            hops=len(route.hops),
            base_rtt=rtt,
            loss=1 - path.survival,
            send_buffer=max(1.0, settings.window / SEGMENT),
            uses_bbr=settings.congestion == "bbr",
            patience=settings.patience,
            random=1 + seed % (2**31 - 2),
            next_send=ready,
            srtt=rtt,
            mdev=2 * rtt,
            mdev_max=max(2 * rtt, LEAST_RTO),
            rttvar=max(2 * rtt, LEAST_RTO),
        )

    def path(self, route: Route) -> Path:
        if route in self._paths:
            return self._paths[route]
        pairs = [(self._queue(hop), self._queue(hop.reverse)) for hop in route.hops]
        first, *_ = [self._kernel.add("crossings", Crossing(forth[0], back[0])) for forth, back in pairs]
        rtt = sum(queue.latency + HEADER / queue.rate for pair in pairs for _, queue in pair)
        slowest = min((queue for (_, queue), _ in pairs), key=lambda queue: queue.rate)
        delay = slowest.buffer / slowest.rate if slowest.rate < math.inf else 0.0
        survival = math.prod(1 - hop.link.loss for hop in route.hops)
        return self._paths.setdefault(route, Path(first, survival, rtt, delay))

    def _queue(self, hop: Hop) -> tuple[int, Queue]:
        if hop not in self._queues:
            first, last, rate = self._trace(hop.trace) if hop.trace else (0, 0, float(hop.capacity))
            rate = rate if rate < _AS_GOOD_AS_UNLIMITED else math.inf
            buffer = (hop.link.buffer or self._settings.buffer).at(8 * rate)
            queue = Queue(rate, float(hop.link.latency), float(buffer), first, last)
            self._queues[hop] = self._kernel.add("queues", queue), queue
        return self._queues[hop]

    def _trace(self, trace: RateTrace) -> tuple[int, int, float]:
        """Its first and last step, and its usual rate."""
        if id(trace) not in self._traces:
            times, rates = [*map(float, trace.times), trace.period], [rate / 8 for rate in trace.rates]
            spans = (
                rate and rate * (end - start)
                for rate, start, end in zip(rates, times, times[1:], strict=False)
            )
            served = list(accumulate(spans, initial=0.0))
            steps = [
                self._kernel.add("steps", Step(*step))
                for step in zip(times, served, [*rates, 0.0], strict=True)
            ]
            usual = served[-1] / trace.period if trace.period < math.inf else max(rates)
            self._traces[id(trace)] = steps[0], steps[-1], usual or 1.0
        return self._traces[id(trace)]
