"""Flavor 2, unsynchronized model movement (Verma et al., section 4.2)."""

from itertools import chain, repeat
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from netsim.federation import (
    Encryption,
    Exchange,
    Federation,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Stage,
    Workload,
    check_exchange,
    evaluated_training,
    exchange,
    sending,
)
from netsim.settings import Count


def movement(fed: Federation, settings: "Movement") -> Process:
    yield from exchange(fed, settings.exchange)
    model = fed.initial_model()
    for visits, agency in enumerate(chain.from_iterable(repeat(fed.agencies, settings.passes))):
        yield fed.coordinator.send(agency, model)
        *early, (steps, last) = fed.pieces(agency, settings.local_epochs)
        for step, work in early:
            model = yield agency.train(model, work)
            fed.record(model, visits + step / steps)
        model = yield agency.train(model, last)
        yield agency.send(fed.coordinator, model)
        fed.record(model)


class Movement(Encryption, Exchange, ProtocolSettings):
    """Flavor 2. The model visits each agency in turn, and returns to the coordinator between visits."""

    name: Literal["movement"]
    passes: Annotated[Count, Field(le=10_000)] = 1
    """Tours of all the agencies."""
    local_epochs: Rounds = 1
    """Passes over an agency's shard on each visit."""

    step_unit = "visit"
    cap = "passes"

    @model_validator(mode="after")
    def _can_be_relayed(self) -> Self:
        if self.encryption == "masks":
            raise ValueError(
                'masks hide only a sum, and here one model travels alone; use encryption = "aes"'
            )
        return self

    def at_once(self, agencies: int) -> int:
        return 1

    @property
    def planned_epochs(self) -> int:
        return self.passes * self.local_epochs

    def run(self, fed: Federation) -> Process:
        return movement(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        tour = evaluated_training(setup, stage, self.local_epochs) + sending(stage, 2 * len(setup.trainers))
        return tour * self.passes

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        check_exchange(setup, self.exchange)
        self.check_encryption(setup.layout, timing_only)
