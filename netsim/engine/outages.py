"""Takes links and nodes out of service and brings them back, on a schedule or at random."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from simpy.events import Event

from netsim.engine.clock import Ambient, Clock
from netsim.engine.machines import Machines
from netsim.engine.routes import Hop, Route, Router
from netsim.engine.specs import Outage, RandomOutage, Target
from netsim.engine.transport import Transport
from netsim.seeds import stream


class Outages:
    """A node that is out neither computes, sends, receives nor forwards. Outages may overlap."""

    def __init__(self, clock: Clock, router: Router, transport: Transport, machines: Machines) -> None:
        self.lost: dict[Target | Hop, Outage] = {}  # what is out for good, and each hop that it took along
        self.scheduled_returns = 0
        self.log: list[Outage] = []  # those that have begun, in a traced run
        self._clock = clock
        self._router = router
        self._transport = transport
        self._machines = machines
        # The events that are waited for, each under what an outage must concern to fire it; None is anything.
        self._changes: dict[Route | None, Event] = {}
        self._watched: defaultdict[Hop, dict[Route, None]] = defaultdict(dict)

    def next_change(self, route: Route | None = None) -> Event:
        """An event that fires when an outage next begins or ends; or, of an open route, when one cuts it."""
        if route not in self._changes:
            self._changes[route] = self._clock.event()
            if route:
                for hop in route.fragile:
                    self._watched[hop][route] = None
        return self._changes[route]

    def plan(self, outages: Iterable[Outage | RandomOutage], seed: int) -> None:
        repeats: Counter[tuple[str, ...]] = Counter()
        for outage in outages:
            self._router.make_fragile(outage.target)
            if isinstance(outage, RandomOutage):
                names = (outage.target,) if isinstance(outage.target, str) else tuple(sorted(outage.target))
                repeats[names] += 1
                self._await(_draw(outage, seed, *names, repeats[names]), scheduled=False)
            elif outage.duration:
                self._await(iter([outage]), scheduled=True)

    def _await(self, series: Iterator[Outage], scheduled: bool) -> None:
        timer, outage = Ambient(self._clock), next(series)

        def begin() -> None:
            self._change(outage.target, 1)
            if self._machines.trace:
                self.log.append(outage)
            if outage.duration == math.inf:
                self.lost |= dict.fromkeys((outage.target, *self._router.hops_of(outage.target)), outage)
            else:
                self.scheduled_returns += scheduled
                timer.call_at(outage.start + outage.duration, end)

        def end() -> None:
            nonlocal outage
            self.scheduled_returns -= scheduled
            self._change(outage.target, -1)
            if not scheduled:
                outage = next(series)
                timer.call_at(outage.start, begin)

        if outage.start > 0:
            timer.call_at(outage.start, begin)
        else:
            begin()

    def _change(self, target: Target, change: int) -> None:
        hops = self._router.count_outage(target, change)
        (self._transport.links_failed if change > 0 else self._transport.links_returned)(hops)
        if isinstance(target, str):
            self._machines.count_outage(target, change)
        if self._changes:
            cut = {route: None for hop in hops for route in self._watched.get(hop, ())}
            for concern in (None, *cut):
                if event := self._changes.pop(concern, None):
                    event.succeed()
            for route in cut:
                for hop in route.fragile:
                    self._watched[hop].pop(route, None)


def _draw(outage: RandomOutage, seed: int, *purpose: str | int) -> Iterator[Outage]:
    generator = stream(seed, "outage", *purpose)
    time = 0.0
    while True:
        start = time + generator.exponential(outage.mean_up)
        duration = generator.exponential(outage.mean_down)
        yield Outage(outage.target, start, duration)
        time = start + duration
