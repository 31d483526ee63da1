"""One-shot fusion of models trained apart: the case that the K_n/K_s formula describes exactly."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from netsim.federation import (
    Compression,
    Encryption,
    Federation,
    Process,
    Rounds,
    Setup,
    Site,
    Stage,
    Work,
    Workload,
    sending,
    training,
)
from netsim.protocols.aggregation import Aggregation
from netsim.settings import Keyword


def one_shot(fed: Federation, settings: "OneShot") -> Process:
    def contribute(agency: Site) -> Process:
        return (yield agency.train(fed.initial_model(), Work(epochs=settings.local_epochs)))

    answers = yield fed.collect({agency: contribute(agency) for agency in fed.agencies})
    fed.record(settings.merged(fed.coordinator, answers) if settings.fusion == "average" else answers.part())


class OneShot(Encryption, Compression, Aggregation):
    """Each agency builds the model from the shared seed, trains it and uploads it once."""

    name: Literal["one-shot"]
    local_epochs: Rounds = 1
    """Passes over each agency's shard."""
    fusion: Annotated[Literal["average", "ensemble"], Keyword] = "average"
    """Average the weights, or keep every model and average their predictions."""

    downloads = False
    roundless = True
    cap = None

    @model_validator(mode="after")
    def _can_be_fused(self) -> Self:
        if self.fusion == "ensemble" and self.encryption != "none":
            raise ValueError(
                "an ensemble needs each agency's model in the clear, so it cannot use `encryption`"
            )
        if self.fusion == "ensemble" and self.aggregate != "mean":
            raise ValueError("an ensemble keeps every model, so it has no use for `aggregate`")
        self.require_sums()
        return self

    @property
    def planned_epochs(self) -> int:
        return self.local_epochs

    def run(self, fed: Federation) -> Process:
        return one_shot(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return training(setup, stage, Work(epochs=self.local_epochs)) + sending(stage, len(setup.trainers))

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        self.check_encryption(setup.layout, timing_only)
        self.check_masks(len(setup.trainers), setup.layout.coordinator in setup.trainers)

    @property
    def leaves_one_model(self) -> bool:
        return self.fusion == "average"
