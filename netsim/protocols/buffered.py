"""Buffered asynchronous aggregation: FedBuff (Nguyen et al. 2022)."""

from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from netsim.federation import (
    Compression,
    Federation,
    LocalTraining,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Site,
    Stage,
    Value,
    Workload,
    visiting,
)
from netsim.settings import Count


def buffered(fed: Federation, settings: "Buffered") -> Process:
    model, version = fed.initial_model(), 0
    arrivals: list[tuple[int, int, Value, Value]] = []

    def serve(rank: int, agency: Site) -> Process:
        while version < settings.updates:
            start, started_from = model, version
            yield fed.coordinator.send(agency, start)
            update = yield agency.train(start, settings.local)
            yield agency.send(fed.coordinator, update)
            arrivals.append((rank, version - started_from, start, update))
            if len(arrivals) == settings.buffer and version < settings.updates:
                step()

    def step() -> None:
        nonlocal model, version
        arrivals.sort(key=lambda arrival: arrival[0])
        model = fed.apply(
            model, [(settings.weight(age), start, update) for _, age, start, update in arrivals]
        )
        version += 1
        fed.record(model, staleness=fmean(age for _, age, _, _ in arrivals))
        arrivals.clear()

    yield fed.gather((serve(rank, agency) for rank, agency in enumerate(fed.agencies)), quorum=1)


class Buffered(Compression, LocalTraining, ProtocolSettings):
    """Asynchronous. Agencies never wait for each other, and the model moves after every `buffer` arrivals."""

    name: Literal["buffered"]
    updates: Rounds = 10
    """How many times the coordinator moves the model."""
    buffer: Count = 1
    """Arrivals in each update."""
    staleness_exponent: Annotated[float, Field(ge=0)] = 0.5
    """An arrival that began `s` updates ago counts (1 + s) to the minus this power."""
    server_learning_rate: Annotated[float, Field(gt=0)] = 1.0
    """Scales the mean of the buffered differences."""

    step_unit = "update"

    def weight(self, staleness: int) -> float:
        return self.server_learning_rate * (1 + staleness) ** -self.staleness_exponent / self.buffer

    @property
    def waits_for_absent_s(self) -> float:
        return 0

    @property
    def planned_rounds(self) -> int:
        return self.updates

    def run(self, fed: Federation) -> Process:
        return buffered(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return visiting(setup, stage, self.local) * (self.updates * self.buffer + len(setup.trainers))
