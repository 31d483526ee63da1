"""Carries messages along routes, through changes of rate and outages. This is the ideal transport."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from netsim.engine.clock import Clock
from netsim.engine.max_min import Flow, MaxMin
from netsim.engine.routes import Hop, Route, Router
from netsim.seeds import derive_seed


class Receiver(Protocol):
    separate: bool

    def expect(self, arrival: float) -> None:
        """Told when a message will arrive, once that is known."""

    def retract(self) -> None:
        """Told that a booked message will arrive later than was said."""


class Message(Flow):
    """One message, and its row in the trace. `end` is infinite until its arrival is known."""

    __slots__ = ("cancelled", "end", "flowing", "kind", "receiver", "route", "size", "start", "unsent")
    unsent: float  # not counting what it has sent since it last began to flow
    flowing: bool

    def __init__(self, route: Route, size: float, kind: str, start: float, receiver: Receiver) -> None:
        self.route = route
        self.size = size
        self.kind = kind
        self.start = start
        self.end = math.inf
        self.receiver = receiver
        self.cancelled = False


class Transport:
    """A message gets its fair share of its route from its first byte to its last, then takes the latency."""

    def __init__(self, clock: Clock, router: Router, seed: int, overhead: float) -> None:
        self.books = not overhead
        """Whether a message alone on a lane takes just its size over the capacity, and so may be booked."""
        self.sharing: MaxMin[Any] = MaxMin()
        self._overhead = overhead
        self._preparing: dict[Message, int] = {}
        self._clock = clock
        self._router = router
        self._seed = seed
        self._jittered: Counter[tuple[str, str]] = Counter()
        # Messages with no way through, under the hop that they cannot do without, or else under None.
        self._waiting: dict[Hop | None, dict[Message, None]] = {}
        self._waits_for: dict[Message, Hop | None] = {}

    def start(self, message: Message) -> None:
        message.unsent = message.size
        message.flowing = False
        if self._overhead:
            ready = self._clock.now + self._overhead
            self._preparing[message] = self._clock.call_at(ready, lambda: self._prepared(message))
        else:
            self._proceed(message)

    def stop(self, message: Message) -> float:
        """Abandons a message, and returns how many of its bytes were sent."""
        lane = message.route.lane
        if lane and lane.booked_until > self._clock.now and lane.booked is message:
            self._unbook(lane)
        if message.end < math.inf:
            return message.size
        if message.flowing:
            self._withdraw(message)
        elif message in self._preparing:
            self._clock.revoke(self._preparing.pop(message))
        elif message in self._waits_for:
            del self._waiting[self._waits_for.pop(message)][message]
        return message.size - message.unsent

    def left(self, message: Message) -> float:
        """A measure of what a message still has to send, which changes whenever a byte moves."""
        return message.left(self._clock.now) if message.flowing else message.unsent

    def drained(self, message: Any) -> None:
        """Told that all that the message had put on its route has been sent."""
        self._account(message, 0.0)
        self._depart(message)

    def links_failed(self, hops: Iterable[Hop]) -> None:
        for hop in hops:
            for message in list(hop.riders or ()):
                self._withdraw(message)
                self._proceed(message)

    def links_returned(self, hops: Iterable[Hop]) -> None:
        for hop in (*hops, None):
            for message in self._waiting.pop(hop, ()):
                del self._waits_for[message]
                self._proceed(message)

    def _prepared(self, message: Message) -> None:
        del self._preparing[message]
        self._proceed(message)

    def _proceed(self, message: Message) -> None:
        """Sends the rest of a message by the best way that is open, or has it wait for one."""
        if message.route.fragile:
            route = self._router.open_route(message.route)
            if route is None:
                self._waits_for[message] = hop = self._router.blocker(message.route)
                self._waiting.setdefault(hop, {})[message] = None
                return
            message.route = route
        self._transmit(message)

    def _transmit(self, message: Message) -> None:
        route, now = message.route, self._clock._now
        for hop in route.channels:
            if hop.booked_until > now:
                self._unbook(hop)
        self._board(message)
        message.channels = route.channels + route.hosts
        if message.channels:
            self.sharing.add(message, message.unsent, now)
        else:
            self.drained(message)

    def _board(self, message: Message) -> None:
        """Notes that the message is on its route, where a trace or an outage can touch it."""
        if message.route.traced:
            self._follow_traces(message.route)
        for hop in message.route.fragile:
            hop.riders[message] = None  # type: ignore[index]
        message.flowing = True

    def _follow_traces(self, route: Route) -> None:
        for hop in route.traced:
            if not hop.followed:
                self._follow(hop, hop.trace.steps(self._clock.now))  # type: ignore[union-attr]

    def _withdraw(self, message: Message) -> None:
        self._account(message, self.sharing.remove(message, self._clock.now))

    def _account(self, message: Message, left: float) -> None:
        """Notes that the message has stopped flowing, with `left` of its bytes to go."""
        route = message.route
        route.payload += message.unsent - left
        message.unsent = left
        message.flowing = False
        for hop in route.fragile:
            del hop.riders[message]  # type: ignore[union-attr]

    def _depart(self, message: Message) -> None:
        route = message.route
        message.end = self._clock._now + (self._jitter(route) if route.jittery else route.latency)
        message.receiver.expect(message.end)

    def _jitter(self, route: Route) -> float:
        """A latency for the next message between the route's ends, whatever other pairs have sent."""
        ends = route.src, route.dst
        self._jittered[ends] += 1
        latency = route.latency
        for link in route.jittery:
            draw = derive_seed(self._seed, "jitter", *ends, self._jittered[ends], link.a, link.b) / 2**63
            latency += draw * link.jitter
        return latency

    def _unbook(self, lane: Hop) -> None:
        """Turns the message that had a lane to itself into an ordinary flow."""
        message = lane.booked
        message.unsent = min((lane.booked_until - self._clock.now) * lane.capacity, message.size)
        message.route.payload -= message.unsent
        message.end = math.inf
        message.receiver.retract()
        lane.booked_until = 0.0
        self._transmit(message)

    def _follow(self, hop: Hop, steps: Iterator[tuple[float, float]]) -> None:
        """Keeps a hop's capacity in step with its trace, for as long as anything crosses it."""
        rate, end = next(steps)
        while end <= self._clock.now:
            rate, end = next(steps)
        self.sharing.resize(hop, rate / 8)
        hop.followed = True

        def step() -> None:
            hop.followed = False
            if hop.flows:
                self._follow(hop, steps)

        if end < math.inf:
            self._clock.call_ambient(end, step)
