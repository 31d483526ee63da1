"""Messages that a trace treats alike, as one flow, so that a step of the trace costs the same for any number.

Each has its traced hops to itself, those follow the same traces, and all else that they cross is the same. So
they all have one fair rate, and n of them are a flow of weight n across n times each trace.
"""

from heapq import heappop, heappush
from itertools import count

from netsim.engine.clock import Clock
from netsim.engine.fluid import Fluid, Follower
from netsim.engine.max_min import Channel, Flow
from netsim.engine.routes import Hop, Route
from netsim.engine.transport import Message


class Seat:
    """A message's place in a convoy. It has all been sent when the convoy has `served` each its `goal`."""

    __slots__ = ("convoy", "goal", "message")

    def __init__(self, convoy: "Convoy", message: Message, goal: float) -> None:
        self.convoy, self.message, self.goal = convoy, message, goal

    def left(self, now: float) -> float:
        return max(0.0, self.goal - self.convoy.served(now))


class Convoy:
    """Its flow lasts until the first of its messages is sent, and is made anew whenever one joins or leaves."""

    def __init__(self, fluid: Fluid, followers: list[Follower], others: list[Channel]) -> None:
        self._fluid, self._followers = fluid, followers
        self._channels = [*(follower.channel for follower in followers), *others]
        self._seats: list[tuple[float, int, Seat]] = []  # a heap, with some that have been given up
        self._tickets = count()
        self._size = 0
        self._flow: Flow | None = None
        self._served = self._since = 0.0

    def served(self, now: float) -> float:
        if self._flow is None or now == self._since:
            return self._served
        return self._seats[0][0] - self._flow.left(now) / self._size

    def join(self, message: Message, now: float) -> None:
        self._halt(now)
        message.carrier = seat = Seat(self, message, self._served + message.unsent)
        heappush(self._seats, (seat.goal, next(self._tickets), seat))
        self._go(self._size + 1, now)

    def leave(self, seat: Seat, now: float) -> float:
        self._halt(now)
        left, seat.message.carrier = min(seat.left(now), seat.message.unsent), None
        self._go(self._size - 1, now)
        return left

    def finish(self, now: float) -> list[Message]:
        """Told that its flow has ended."""
        self._flow, self._served, done = None, self._seats[0][0], []
        while self._seats and self._seats[0][0] <= self._served:
            seat = heappop(self._seats)[2]
            if seat.message.carrier is seat:
                done.append(seat.message)
        self._go(self._size - len(done), now)
        return done

    def _halt(self, now: float) -> None:
        if self._flow:
            self._served = self.served(now)
            self._fluid.remove(self._flow, now)
            self._flow = None

    def _go(self, size: int, now: float) -> None:
        self._size, self._since, seats = size, now, self._seats
        while seats and seats[0][2].message.carrier is not seats[0][2]:
            heappop(seats)
        if not size:
            self._served = 0.0
            return
        for follower in self._followers:
            follower.multiply(size)
        self._flow = self._fluid.add(self, self._channels, size * (seats[0][0] - self._served), now, size)


class Convoys:
    def __init__(self, clock: Clock, fluid: Fluid) -> None:
        self._clock, self._fluid = clock, fluid
        self._by_route: dict[Route, Convoy] = {}
        self._by_kind: dict[tuple, Convoy] = {}
        self._last: dict[Hop, Seat] = {}  # that had each traced hop to itself

    def admit(self, message: Message) -> bool:
        """Seats a message, unless it shares a traced hop. Then any that had the hop to itself leaves its convoy."""
        route, fluid, now = message.route, self._fluid, self._clock._now
        for hop in route.traced:
            if (seat := self._last.pop(hop, None)) and (other := seat.message).carrier is seat:
                left = seat.convoy.leave(seat, now)
                fluid.follow_traces(other.route)
                other.carrier = fluid.add(other, other.route.channels, left, now)
        if any(fluid.followers[hop].channel.flows for hop in route.traced):
            return False
        (self._by_route.get(route) or self._find(route)).join(message, now)
        self._last |= dict.fromkeys(route.traced, message.carrier)
        return True

    def _find(self, route: Route) -> Convoy:
        fluid, traces = self._fluid, [hop.trace for hop in route.hops if hop.trace]
        others = fluid.channels((*(hop for hop in route.hops if not hop.trace), route.src, route.dst))
        kind = *map(id, traces), *others
        if kind not in self._by_kind:
            followers = [Follower(self._clock, fluid, Channel(0.0), trace) for trace in traces]
            self._by_kind[kind] = Convoy(fluid, followers, others)
        return self._by_route.setdefault(route, self._by_kind[kind])
