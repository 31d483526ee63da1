"""Centralized learning: move the data to the model (Verma et al., section 3)."""

from typing import Literal

from netsim.federation import (
    Federation,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Stage,
    Workload,
    evaluated_training,
    pool_data,
)


def centralized(fed: Federation, settings: "Centralized") -> Process:
    yield from pool_data(fed)
    model = fed.initial_model()
    for step, work in fed.pieces(fed.coordinator, settings.epochs):
        model = yield fed.coordinator.train(model, work)
        fed.record(model, step)


class Centralized(ProtocolSettings):
    """Every agency sends its data at once; the coordinator trains when the last has arrived."""

    name: Literal["centralized"]
    epochs: Rounds = 1
    """Passes over the pooled data."""

    step_unit = "step"
    cap = "epochs"
    pooled = roundless = True

    @property
    def planned_epochs(self) -> int:
        return self.epochs

    def run(self, fed: Federation) -> Process:
        return centralized(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        moved = Workload(messages=len(setup.shards), bytes=sum(shard.size for shard in setup.shards.values()))
        return moved + evaluated_training(setup, stage, self.epochs)
