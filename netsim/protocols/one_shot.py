"""One-shot fusion of models trained apart: the case that the K_n/K_s formula describes exactly."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from netsim.federation import (
    Encryption,
    Federation,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Site,
    Stage,
    Work,
    Workload,
    sending,
    training,
)
from netsim.settings import Keyword


def one_shot(fed: Federation, settings: "OneShot") -> Process:
    def contribute(agency: Site) -> Process:
        update = yield agency.train(fed.initial_model(), Work(epochs=settings.local_epochs))
        yield agency.send(fed.coordinator, update)
        return update

    updates = yield fed.all(contribute(agency) for agency in fed.agencies)
    fed.record(fed.average(updates) if settings.fusion == "average" else updates)


class OneShot(Encryption, ProtocolSettings):
    """Each agency builds the model from the shared seed, trains it and uploads it once."""

    name: Literal["one-shot"]
    local_epochs: Rounds = 1
    """Passes over each agency's shard."""
    fusion: Annotated[Literal["average", "ensemble"], Keyword] = "average"
    """Average the weights, or keep every model and average their predictions."""

    downloads = False
    roundless = True

    @model_validator(mode="after")
    def _can_be_fused(self) -> Self:
        if self.fusion == "ensemble" and self.encryption != "none":
            raise ValueError(
                "an ensemble needs each agency's model in the clear, so it cannot use `encryption`"
            )
        if self.compress_download:
            raise ValueError("one-shot downloads nothing, so `compress_download` does not apply")
        return self

    @property
    def planned_epochs(self) -> int:
        return self.local_epochs

    def run(self, fed: Federation) -> Process:
        return one_shot(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return training(setup, stage, Work(epochs=self.local_epochs)) + sending(stage, len(setup.trainers))

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        self.check_encryption(setup.layout, timing_only)

    @property
    def leaves_one_model(self) -> bool:
        return self.fusion == "average"
