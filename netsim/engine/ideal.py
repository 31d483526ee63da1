"""The ideal transport: a message gets its fair share of its route to its last byte, then takes the latency."""

import math

from netsim.engine.clock import Clock
from netsim.engine.max_min import Channel
from netsim.engine.routes import Route, Router
from netsim.engine.specs import Hosts
from netsim.engine.transport import Message, Transport


class Lane:
    """A route's only channel, if nothing but other traffic can change how long a message takes."""

    __slots__ = ("booked", "channel", "until")
    booked: Message  # the last that had it to itself

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.until = 0.0  # when that message is all sent


class IdealTransport(Transport):
    def __init__(self, clock: Clock, router: Router, seed: int, hosts: Hosts) -> None:
        super().__init__(clock, router, seed, hosts)
        self._channels_of: dict[Route, list[Channel]] = {}
        self._lanes: dict[Channel, Lane] = {}
        self._lane_of: dict[Route, Lane | None] = {}

    def start_all(self, messages: list[Message]) -> None:
        now, lane_of = self._clock._now, self._lane_of
        for message in messages:
            route = message.route
            try:
                lane = lane_of[route]
            except KeyError:
                lane = lane_of[route] = self._find_lane(route)
            if lane and lane.until <= now and not lane.channel.flows:
                # Alone on its lane, it needs no sharing. This is undone if company comes.
                lane.booked = message
                lane.until = sent = now + message.size / lane.channel.capacity
                route.payload += message.size
                message.end = end = sent + route.latency
                message.receiver.expect(end)
            else:
                self.start(message)

    def stop(self, message: Message) -> float:
        lane = self._lane_of.get(message.route)
        if lane and lane.until > self._clock.now and lane.booked is message:
            self._unbook(lane)
        return super().stop(message)

    def left(self, message: Message) -> float:
        return message.carrier.left(self._clock.now) if message.carrier else message.unsent

    def _transmit(self, message: Message) -> None:
        route, fluid, now = message.route, self._fluid, self._clock._now
        channels = self._channels_of.get(route)
        if channels is None:
            channels = self._channels_of[route] = fluid.channels((*route.hops, route.src, route.dst))
        if lanes := self._lanes:
            for channel in channels:
                if channel in lanes and lanes[channel].until > now:
                    self._unbook(lanes[channel])
        if route.traced:
            fluid.follow_traces(route)
        if channels:
            message.carrier = fluid.add(message, channels, message.unsent, now)
        else:
            self._drained(message)

    def _withdraw(self, message: Message) -> float:
        return self._fluid.remove(message.carrier, self._clock.now)

    def _drained(self, message: Message) -> None:
        self._account(message, 0.0)
        route = message.route
        message.end = self._clock._now + (self._jitter(route) if route.jittery else route.latency)
        message.receiver.expect(message.end)

    def _find_lane(self, route: Route) -> Lane | None:
        wires, hosts = self._fluid.channels(route.hops), self._fluid.channels((route.src, route.dst))
        if len(wires) != 1 or hosts or self._overhead or route.fragile or route.traced or route.jittery:
            return None
        return self._lanes.setdefault(wires[0], Lane(wires[0]))

    def _unbook(self, lane: Lane) -> None:
        """Turns the message that had a lane to itself into an ordinary flow."""
        message = lane.booked
        message.unsent = min((lane.until - self._clock.now) * lane.channel.capacity, message.size)
        message.route.payload -= message.unsent
        message.end = math.inf
        message.receiver.retract()
        lane.until = 0.0
        self._proceed(message)
