"""Buffered asynchronous aggregation: FedBuff (Nguyen et al. 2022)."""

from itertools import count
from statistics import fmean
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from simpy import Event

from netsim.federation import (
    Compression,
    Federation,
    Process,
    Rounds,
    Setup,
    Site,
    Stage,
    Value,
    Workload,
    until_up,
    visiting,
)
from netsim.protocols.aggregation import Aggregation
from netsim.protocols.proximal import Proximal
from netsim.protocols.server_optimizers import ServerOptimizer
from netsim.settings import Count


class Buffering:
    def __init__(self, fed: Federation, settings: "Buffered") -> None:
        self.fed, self.settings, self.local = fed, settings, settings.local
        self.model, self.version, self.ended = fed.initial_model(), 0, fed.env.event()
        self.arrivals: list[tuple[int, int, Value, Value]] = []
        self.ranks = {agency: rank for rank, agency in enumerate(fed.agencies)}
        self.too_stale = 0
        self.tickets, self.leaving = count(), dict[int, Event]()
        self.awaited: dict[Site, Event] = {}

    def run(self) -> Process:
        fed, places = self.fed, self.settings.at_once(len(self.ranks))
        if places == len(self.ranks):
            yield fed.gather(map(self.serve, fed.agencies), quorum=1)
        else:
            idle, random = list(fed.agencies), fed.random("concurrency")
            yield fed.all(self.fill_a_place(idle, random) for _ in range(places))

    def serve(self, agency: Site) -> Process:
        while self.version < self.settings.updates:
            yield from self.visit(agency)

    def fill_a_place(self, idle: list[Site], random: np.random.Generator) -> Process:
        """With one idle agency after another. One that goes out loses its work, and its place."""
        fed = self.fed
        while self.version < self.settings.updates:
            if agency := _take_one_that_is_up(fed, idle, random):
                yield fed.gather([self.visit(agency), self.until_out(agency), self.until_ended()], quorum=1)
                idle.append(agency)
            else:
                yield fed.env.any_of([self.ended, *map(self.back_up, idle)])

    def back_up(self, agency: Site) -> Event:
        """All places share one wait for it, or each would probe every idle agency while the coordinator is out."""
        if agency not in self.awaited or self.awaited[agency].triggered:
            self.awaited[agency] = self.fed.start(until_up(self.fed, 1, [agency]))
        return self.awaited[agency]

    def until_out(self, agency: Site) -> Process:
        fed, ticket = self.fed, next(self.tickets)
        while fed.is_up(agency):
            yield fed.next_outage_change(agency)
        # Those that go out together leave in the order in which they came, whatever that of their links.
        left = self.leaving[ticket] = fed.env.event()
        yield fed.wait(0)
        for each in sorted(self.leaving):
            self.leaving.pop(each).succeed()
        yield left

    def until_ended(self) -> Process:
        yield self.ended

    def visit(self, agency: Site) -> Process:
        settings, coordinator = self.settings, self.fed.coordinator
        start, started_from = self.model, self.version
        yield coordinator.send(agency, start)
        update = yield settings.train(agency, start, self.local)
        yield agency.send(coordinator, update)
        age = self.version - started_from
        if settings.max_staleness is not None and age > settings.max_staleness:
            self.too_stale += 1
            return
        self.arrivals.append((self.ranks[agency], age, start, update))
        if len(self.arrivals) == settings.buffer and self.version < settings.updates:
            self.step()

    def step(self) -> None:
        fed, settings, model = self.fed, self.settings, self.model
        self.arrivals.sort(key=lambda arrival: arrival[0])
        changes: list = [
            ((1 + age) ** -settings.staleness_exponent, *pair) for _, age, *pair in self.arrivals
        ]
        if settings.aggregate == "mean":
            target = fed.apply(model, [(weight / settings.buffer, *rest) for weight, *rest in changes])
        else:
            target = settings.robustly(fed.coordinator, [fed.apply(model, [change]) for change in changes])
        self.model, self.version = settings.stepped(fed, fed.coordinator, model, target), self.version + 1
        columns: dict = {} if settings.max_staleness is None else {"too_stale": self.too_stale}
        fed.record(self.model, staleness=fmean(age for _, age, _, _ in self.arrivals), **columns)
        self.arrivals, self.too_stale = [], 0
        if self.version == settings.updates:
            self.ended.succeed()


def _take_one_that_is_up(fed: Federation, idle: list[Site], random: np.random.Generator) -> Site | None:
    for last in reversed(range(len(idle))):
        drawn = random.integers(last + 1)
        idle[drawn], idle[last] = idle[last], idle[drawn]
        if fed.is_up(idle[last]):
            return idle.pop(last)
    return None


class Buffered(Compression, Aggregation, ServerOptimizer, Proximal):
    """Asynchronous. Agencies never wait for each other, and the model moves after every `buffer` arrivals."""

    name: Literal["buffered"]
    updates: Rounds = 10
    """How many times the coordinator moves the model."""
    buffer: Count = 1
    """Arrivals in each update."""
    staleness_exponent: Annotated[float, Field(ge=0)] = 0.5
    """An arrival that began `s` updates ago counts (1 + s) to the minus this power."""
    max_staleness: Annotated[int, Field(ge=0, strict=True)] | None = None
    """An arrival that began more updates ago than this is thrown away."""
    concurrency: Count | None = None
    """The most agencies at work at once. When one is done, an idle one is drawn. By default all work."""

    step_unit = "update"
    cap = "updates"

    @property
    def waits_for_absent_s(self) -> float:
        return 0

    @property
    def planned_rounds(self) -> int:
        return self.updates

    def at_once(self, agencies: int) -> int:
        return min(self.concurrency or agencies, agencies)

    def merged_at_once(self, setup: Setup) -> int:
        return self.buffer

    def run(self, fed: Federation) -> Process:
        return Buffering(fed, self).run()

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return visiting(setup, stage, self.local) * (self.updates * self.buffer + len(setup.trainers))
