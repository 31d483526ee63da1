"""The network as the max-min solver sees it: a channel for each hop and each host of finite capacity."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice

from netsim.engine.clock import Ambient, Clock
from netsim.engine.max_min import Channel, MaxMin
from netsim.engine.routes import Hop, Route
from netsim.engine.specs import RateTrace

_LOOK_AHEAD = 64  # steps of a trace


class Follower:
    """Keeps a channel in step with so many `copies` of a trace, for as long as anything crosses it.

    Steps that leave more than the flows are using change no rate. It sleeps through those, and meanwhile gives
    the channel the least of their rates. The solver wakes it if that is about to hold a flow back.
    """

    __slots__ = ("_clock", "_rate", "_solver", "_timer", "_trace", "channel", "copies")

    def __init__(self, clock: Clock, solver: MaxMin, channel: Channel, trace: RateTrace) -> None:
        self.channel, self.copies = channel, 1
        self._clock, self._solver, self._trace, self._timer = clock, solver, trace, Ambient(clock)
        self._rate: float | None = None  # in bit/s, while it follows

    def start(self) -> None:
        if self._rate is None:
            self._read()

    def multiply(self, copies: int) -> None:
        self.copies = copies
        if self._rate is None:
            self._read()
        else:
            self._solver.resize(self.channel, copies * self._rate / 8)

    def _step(self) -> None:
        channel = self.channel
        if not channel.flows:
            self._rate = channel.when_full = None
        elif channel.members:
            self._read()
        else:
            self._read(8 * channel.demand() / self.copies)

    def _read(self, demand: float = math.inf) -> None:
        now = self._clock._now
        steps = self._trace.steps(now)
        rate, end = next(steps)
        while end <= now:
            rate, end = next(steps)
        self.channel.when_full = None
        if rate > demand and end < math.inf:
            for later, until in islice(steps, _LOOK_AHEAD):
                if later <= demand or end == math.inf:
                    break
                rate, end, self.channel.when_full = min(rate, later), until, self._read
        self._rate = rate
        self._solver.resize(self.channel, self.copies * rate / 8)
        if end < math.inf:
            self._timer.call_at(end, self._step)


class Fluid(MaxMin):
    def __init__(self, clock: Clock, hops: list[Hop], processing: Mapping[str, float]) -> None:
        super().__init__()
        self._channels: dict[Hop | str, Channel] = {node: Channel(rate) for node, rate in processing.items()}
        self._channels |= {hop: Channel(hop.capacity) for hop in hops if hop.capacity < math.inf}
        self.followers = {
            hop: Follower(clock, self, self._channels[hop], hop.trace) for hop in hops if hop.trace
        }

    def channels(self, places: Iterable[Hop | str]) -> list[Channel]:
        """Of those hops and hosts that set a limit."""
        channels, found = self._channels, []
        for place in places:
            if place in channels:
                found.append(channels[place])
        return found

    def forget(self) -> None:
        self._channels.clear()

    def follow_traces(self, route: Route) -> None:
        for hop in route.traced:
            self.followers[hop].start()
