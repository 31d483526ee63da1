"""Flavor 1, synchronized online federation (Verma et al., section 4.1): federated averaging."""

from typing import Annotated, Literal

from pydantic import Field

from netsim.errors import InputError, RunError
from netsim.federation import (
    Encryption,
    Exchange,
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
    check_exchange,
    drawn_count,
    exchange,
    until_up,
    visiting,
)
from netsim.settings import Count, Duration
from netsim.units import show


def synchronized(fed: Federation, settings: "Synchronized") -> Process:
    def visit(agency: Site, model: Value) -> Process:
        yield coordinator.send(agency, model)
        update = yield agency.train(model, local)
        yield agency.send(coordinator, update)
        return update

    coordinator, local = fed.coordinator, settings.local
    yield from exchange(fed, settings.exchange)
    model = initial = fed.initial_model()
    for _ in range(settings.rounds):
        if settings.fraction < 1:
            yield from until_up(fed, settings.answers_needed)
        visits = (visit(agency, model) for agency in fed.sample(settings.fraction))
        updates = yield fed.gather(visits, settings.deadline, settings.quorum or 0)
        if updates:
            model = fed.average(updates)
        fed.record(model, **({"answers": len(updates)} if settings.deadline is not None else {}))
    if model is initial:
        raise RunError(
            f"no agency answered any round within protocol.deadline = {show(settings.deadline or 0, 's')}; "
            "raise it, or set `quorum` to wait for answers"
        )


class Synchronized(Encryption, Exchange, LocalTraining, ProtocolSettings):
    """Flavor 1. Each round: model down, local training, model up, and an average weighted by shard size."""

    name: Literal["synchronized"]
    rounds: Rounds = 10
    """The number of rounds."""
    deadline: Duration | None = None
    """A round closes this long after it began. With no answer and no `quorum`, it is skipped."""
    quorum: Count | None = None
    """The answers that a round waits for, even past its deadline. With no deadline it closes on them."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of agencies drawn for each round, from those that are up."""

    @property
    def answers_needed(self) -> int:
        """The fewest with which a round can end."""
        return self.quorum or (1 if self.deadline is None else 0)

    @property
    def waits_for_absent_s(self) -> float | None:
        if self.deadline is None and (self.quorum or self.fraction < 1):
            return 0
        return self.deadline

    def at_once(self, agencies: int) -> int:
        return drawn_count(self.fraction, agencies)

    def run(self, fed: Federation) -> Process:
        return synchronized(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return visiting(setup, stage, self.local) * self.rounds * self.at_once(len(setup.trainers))

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        check_exchange(setup, self.exchange)
        self.check_encryption(setup.layout, timing_only)
        asked = self.at_once(len(setup.layout.agencies if self.exchange else setup.trainers))
        if self.quorum and self.quorum > asked:
            raise InputError(f"protocol.quorum = {self.quorum}, but a round asks only {asked} agencies")
