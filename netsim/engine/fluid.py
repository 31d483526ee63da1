"""The network as the max-min solver sees it: a channel for each hop and each host of finite capacity."""

import math
from collections.abc import Iterable, Iterator, Mapping

from netsim.engine.clock import Clock
from netsim.engine.max_min import Channel, MaxMin
from netsim.engine.routes import Hop, Route


class Fluid(MaxMin):
    def __init__(self, clock: Clock, hops: list[Hop], processing: Mapping[str, float]) -> None:
        super().__init__()
        self._clock = clock
        self._channels: dict[Hop | str, Channel] = {node: Channel(rate) for node, rate in processing.items()}
        self._channels |= {hop: Channel(hop.capacity) for hop in hops if hop.capacity < math.inf}
        self._followed: set[Hop] = set()

    def channels(self, places: Iterable[Hop | str]) -> list[Channel]:
        """Of those hops and hosts that set a limit."""
        channels, found = self._channels, []
        for place in places:
            if place in channels:
                found.append(channels[place])
        return found

    def follow_traces(self, route: Route) -> None:
        """Keeps the capacity of each hop in step with its trace, for as long as anything crosses it."""
        for hop in route.traced:
            if hop.trace and hop not in self._followed:
                self._followed.add(hop)
                self._follow(hop, hop.trace.steps(self._clock.now))

    def _follow(self, hop: Hop, steps: Iterator[tuple[float, float]]) -> None:
        rate, end = next(steps)
        while end <= self._clock.now:
            rate, end = next(steps)
        wire = self._channels[hop]
        self.resize(wire, rate / 8)
        if end < math.inf:
            self._clock.call_ambient(
                end, lambda: self._follow(hop, steps) if wire.flows else self._followed.remove(hop)
            )
