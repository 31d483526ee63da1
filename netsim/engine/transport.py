"""What every transport does for a message: it finds a way around outages, and keeps the tally of bytes."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

from netsim.engine.clock import Clock, Timer
from netsim.engine.fluid import Fluid
from netsim.engine.routes import Hop, Route, Router
from netsim.engine.specs import Hosts
from netsim.seeds import derive_seed


class Receiver(Timer):
    """It is told to `expect` a message once its time of arrival is known, and to `retract` that if it slips."""

    separate = False
    expect: ClassVar[Callable[[Any, float], None]] = Timer.fire_at
    retract = Timer.revoke


class Message:
    """One message, and its row in the trace. It is filled in where it is made, to spare a call for each."""

    __slots__ = ("carrier", "end", "kind", "receiver", "route", "silent_since", "size", "start", "unsent")
    route: Route
    size: float
    kind: str
    start: float
    end: float  # infinite until its arrival is known
    receiver: Any  # let go in the end, since the trace keeps the message and must not keep the payload
    unsent: float  # not counting what it has sent since it last began to flow
    carrier: Any  # the transport's own record of it, while it flows
    silent_since: float  # when an outage last began to hold it up


class Transport(ABC):
    acknowledgements = 0.0
    """The bytes that come back for each byte on the wire."""

    def __init__(self, clock: Clock, router: Router, seed: int, hosts: Hosts) -> None:
        self._fluid = Fluid(clock, router.hops, hosts.processing)
        clock.settle_flows, clock.finish_flows = self._fluid.settle, self._finish_flows
        self._overhead = hosts.overhead
        self._preparing: dict[Message, Timer] = {}
        self._clock = clock
        self._router = router
        self._seed = seed
        self._jittered: Counter[tuple[str, str]] = Counter()
        # Messages with no way through, under the hop that they cannot do without, or else under None.
        self._waiting: dict[Hop | None, dict[Message, None]] = {}
        self._waits_for: dict[Message, Hop | None] = {}

    def start(self, message: Message) -> None:
        message.unsent, message.carrier, message.silent_since = message.size, None, math.inf
        if self._overhead:
            ready = self._clock.now + self._overhead
            self._preparing[message] = self._clock.call_at(ready, lambda: self._prepared(message))
        elif message.route.fragile:
            self._proceed(message)
        else:
            self._transmit(message)

    def start_all(self, messages: list[Message]) -> None:
        """Starts the messages of a swap."""
        for message in messages:
            self.start(message)

    def stop(self, message: Message) -> float:
        """Abandons a message, and returns how many of its bytes were sent."""
        if message.end < math.inf:
            return message.size
        if message.carrier:
            self._account(message, self._withdraw(message))
        elif message in self._preparing:
            self._preparing.pop(message).revoke()
        elif message in self._waits_for:
            del self._waiting[self._waits_for.pop(message)][message]
        return message.size - message.unsent

    def links_failed(self, hops: list[Hop]) -> None:
        for hop in hops:
            for message in list(hop.riders):
                self._account(message, self._withdraw(message))
                message.silent_since = self._clock.now
                self._proceed(message)

    def links_returned(self, hops: list[Hop]) -> None:
        for hop in (*hops, None):
            for message in self._waiting.pop(hop, ()):
                del self._waits_for[message]
                self._proceed(message)

    def forget(self) -> None:
        self._fluid.forget()

    @abstractmethod
    def left(self, message: Message) -> float:
        """A measure of what a message still has to send, which changes whenever a byte moves."""

    @abstractmethod
    def _transmit(self, message: Message) -> None:
        """Puts the unsent part of a message on its route, and gives it a `carrier`."""

    @abstractmethod
    def _withdraw(self, message: Message) -> float:
        """Takes a message off its route, and returns the bytes that it has still to send."""

    @abstractmethod
    def _drained(self, owner: Any) -> None:
        """Told that a flow which the transport put into the fluid has ended."""

    def _finish_flows(self, now: float) -> None:
        for flow in self._fluid.finish(now):
            self._drained(flow.owner)

    def _prepared(self, message: Message) -> None:
        del self._preparing[message]
        self._proceed(message)

    def _proceed(self, message: Message) -> None:
        """Sends the rest of a message by the best way that is open, or has it wait for one."""
        if message.route.fragile:
            route = self._router.open_route(message.route)
            if route is None:
                message.silent_since = min(message.silent_since, self._clock.now)
                self._waits_for[message] = blocker = self._router.blocker(message.route)
                self._waiting.setdefault(blocker, {})[message] = None
                return
            message.route = route
            for hop in route.fragile:
                hop.riders[message] = None
        self._transmit(message)

    def _account(self, message: Message, left: float) -> None:
        """Notes that the message has stopped flowing, with `left` of its bytes to go."""
        route = message.route
        route.payload += message.unsent - left
        message.unsent = left
        message.carrier = None
        for hop in route.fragile:
            del hop.riders[message]

    def _jitter(self, route: Route) -> float:
        """A latency for the next message between the route's ends, whatever other pairs have sent."""
        ends = route.src, route.dst
        self._jittered[ends] += 1
        latency = route.latency
        for link in route.jittery:
            draw = derive_seed(self._seed, "jitter", *ends, self._jittered[ends], link.a, link.b) / 2**63
            latency += draw * link.jitter
        return latency
