"""The ideal transport: a message gets its fair share of its route to its last byte, then takes the latency."""

import math

from netsim.engine.clock import Clock
from netsim.engine.convoys import Convoy, Convoys, Seat
from netsim.engine.max_min import Channel
from netsim.engine.routes import Route, Router
from netsim.engine.specs import Hosts
from netsim.engine.transport import Message, Transport


class Lane:
    """A channel that a message can book whole, with no call to the solver, for as long as it is alone."""

    __slots__ = ("booked", "capacity", "channel", "shared", "until")
    booked: Message  # the last that had it to itself

    def __init__(self, channel: Channel) -> None:
        self.channel, self.capacity = channel, channel.capacity
        self.until = 0.0  # when that message is all sent
        self.shared = True  # whether the channel may have flows


class IdealTransport(Transport):
    def __init__(self, clock: Clock, router: Router, seed: int, hosts: Hosts) -> None:
        super().__init__(clock, router, seed, hosts)
        self._lanes: dict[Channel, Lane] = {}
        self._convoys = Convoys(clock, self._fluid)

    def start_all(self, messages: list[Message]) -> None:
        now, self._fluid.in_batch = self._clock._now, True
        for message in messages:
            route = message.route
            if (lane := route.lane) is None:
                lane = route.lane = self._find_lane(route)
            if lane and lane.until <= now and not (lane.shared and lane.channel.flows):
                # Alone on its lane, it needs no sharing. This is undone if company comes.
                lane.booked, lane.shared = message, False
                lane.until = sent = now + message.size / lane.capacity
                route.payload += message.size
                message.end = end = sent + route.latency
                message.receiver.expect(end)
            else:
                self.start(message)
        self._fluid.in_batch = False

    def stop(self, message: Message) -> float:
        lane = message.route.lane
        if lane and lane.until > self._clock.now and lane.booked is message:
            self._unbook(lane)
        return super().stop(message)

    def left(self, message: Message) -> float:
        return message.carrier.left(self._clock.now) if message.carrier else message.unsent

    def _transmit(self, message: Message) -> None:
        route, fluid, now = message.route, self._fluid, self._clock._now
        if (channels := route.channels) is None:
            channels = route.channels = fluid.channels((*route.hops, route.src, route.dst))
        if lanes := self._lanes:
            for channel in channels:
                if lane := lanes.get(channel):
                    lane.shared = True
                    if lane.until > now:
                        self._unbook(lane)
        if route.traced:
            if self._convoys.admit(message):
                return
            fluid.follow_traces(route)
        if channels:
            message.carrier = fluid.add(message, channels, message.unsent, now)
        else:
            self._drained(message)

    def _withdraw(self, message: Message) -> float:
        carrier, now = message.carrier, self._clock._now
        return (
            carrier.convoy.leave(carrier, now) if type(carrier) is Seat else self._fluid.remove(carrier, now)
        )

    def _drained(self, message: Message | Convoy) -> None:
        if isinstance(message, Convoy):
            for each in message.finish(self._clock._now):
                self._drained(each)
            return
        self._account(message, 0.0)
        route = message.route
        message.end = end = self._clock._now + (self._jitter(route) if route.jittery else route.latency)
        message.receiver.expect(end)

    def _find_lane(self, route: Route) -> Lane | bool:
        """A route has one if nothing but other traffic can change how long a message takes."""
        wires, hosts = self._fluid.channels(route.hops), self._fluid.channels((route.src, route.dst))
        if len(wires) != 1 or hosts or self._overhead or route.fragile or route.traced or route.jittery:
            return False
        return self._lanes.setdefault(wires[0], Lane(wires[0]))

    def _unbook(self, lane: Lane) -> None:
        """Turns the message that had a lane to itself into an ordinary flow."""
        message = lane.booked
        message.unsent = min((lane.until - self._clock.now) * lane.capacity, message.size)
        message.route.payload -= message.unsent
        message.end = math.inf
        message.receiver.retract()
        lane.until = 0.0
        self._proceed(message)
