"""Centralized learning: move the data to the model (Verma et al., section 3)."""

from typing import Literal

from netsim import data
from netsim.errors import RunError
from netsim.federation import (
    Federation,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Stage,
    Workload,
    collect,
    evaluated_training,
)


def centralized(fed: Federation, settings: "Centralized") -> Process:
    shards = yield fed.all(collect(fed, agency) for agency in fed.members)
    fed.journal.data_moved_s = fed.now
    if not any(shard.count for shard in shards):
        raise RunError("the release and curation policies leave the coordinator no samples to train on")
    fed.coordinator.shard = data.pool(shards)
    fed.models.preparations.pool(fed.coordinator.shard)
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
    pooled = True

    def run(self, fed: Federation) -> Process:
        return centralized(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        moved = Workload(messages=len(setup.shards), bytes=sum(shard.size for shard in setup.shards.values()))
        return moved + evaluated_training(setup, stage, self.epochs)
