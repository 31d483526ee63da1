"""The ideal transport: a message gets its fair share of its route to its last byte, then takes the latency."""

import math
from functools import cache

from netsim.engine.clock import Clock
from netsim.engine.max_min import Channel, Flow
from netsim.engine.routes import Route, Router
from netsim.engine.specs import Hosts
from netsim.engine.transport import Message, Transport

_FREE = 0.0, None


class IdealTransport(Transport):
    def __init__(self, clock: Clock, router: Router, seed: int, hosts: Hosts) -> None:
        super().__init__(clock, router, seed, hosts)
        self._flows: dict[Message, Flow] = {}
        self._lane = cache(self._find_lane)
        # When the last message to have had a lane to itself is all sent, and that message.
        self._bookings: dict[Channel, tuple[float, Message]] = {}

    def start_all(self, messages: list[Message]) -> None:
        now, bookings, lane_of = self._clock._now, self._bookings, self._lane
        for message in messages:
            route = message.route
            lane = lane_of(route)
            if lane and not lane.flows and bookings.get(lane, _FREE)[0] <= now:
                # Alone on its lane, it needs no sharing. This is undone if company comes.
                sent = now + message.size / lane.capacity
                bookings[lane] = sent, message
                route.payload += message.size
                message.end = end = sent + route.latency
                message.receiver.expect(end)
            else:
                self.start(message)

    def stop(self, message: Message) -> float:
        if (lane := self._lane(message.route)) and self._bookings.get(lane, _FREE)[1] is message:
            self._unbook(lane)
        return super().stop(message)

    def left(self, message: Message) -> float:
        return self._flows[message].left(self._clock.now) if message.flowing else message.unsent

    def _transmit(self, message: Message) -> None:
        route, fluid = message.route, self._fluid
        channels = fluid.wires(route) + fluid.hosts(route)
        if self._bookings:
            for channel in channels:
                if channel in self._bookings:
                    self._unbook(channel)
        if route.traced:
            fluid.follow_traces(route)
        flow = self._flows[message] = Flow(channels, message)
        if channels:
            fluid.add(flow, message.unsent, self._clock._now)
        else:
            self._drained(message)

    def _withdraw(self, message: Message) -> float:
        return self._fluid.remove(self._flows.pop(message), self._clock.now)

    def _drained(self, message: Message) -> None:
        del self._flows[message]
        self._account(message, 0.0)
        route = message.route
        message.end = self._clock._now + (self._jitter(route) if route.jittery else route.latency)
        message.receiver.expect(message.end)

    def _find_lane(self, route: Route) -> Channel | None:
        """The route's only channel, if nothing but other traffic can change how long a message takes."""
        varies = route.fragile or route.traced or route.jittery or self._overhead or self._fluid.hosts(route)
        wires = self._fluid.wires(route)
        return wires[0] if len(wires) == 1 and not varies else None

    def _unbook(self, lane: Channel) -> None:
        """Turns the message that had a lane to itself into an ordinary flow, if it is still being sent."""
        sent, message = self._bookings.pop(lane)
        if sent > self._clock._now:
            message.unsent = min((sent - self._clock._now) * lane.capacity, message.size)
            message.route.payload -= message.unsent
            message.end = math.inf
            message.receiver.retract()
            self._proceed(message)
