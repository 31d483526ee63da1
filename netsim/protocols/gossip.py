"""Learning by consensus (Georgopoulos and Hasler 2014), which Fierimonte et al. build on."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from netsim.codecs import Chain
from netsim.federation import (
    Compression,
    Federation,
    LocalTraining,
    Process,
    Rounds,
    Setup,
    Site,
    Stage,
    Workload,
    sending,
    training,
)
from netsim.protocols.mixing import Mixer, Mixing


def gossip(fed: Federation, settings: "Gossip") -> Process:
    def learn(agency: Site) -> Process:
        model = fed.initial_model()
        for turn in range(settings.rounds):
            model = yield agency.train(model, settings.local)
            model = yield from mixer.mix(agency, model, turn, settings.iterations)
            fed.report(agency, model)

    mixer = Mixer(fed, settings, step=settings.step(fed.stage.blueprint.parameters))
    yield fed.all(learn(agency) for agency in fed.agencies)


class Gossip(Compression, LocalTraining, Mixing):
    """No coordinator. Each round: local training of any model, then a few steps of consensus."""

    name: Literal["gossip"]
    rounds: Rounds = 10
    """The number of rounds."""
    iterations: Rounds = 1
    """Consensus steps in each round."""
    consensus_step: Annotated[float, Field(gt=0, le=1)] | None = None
    """How far a compressed iteration moves a node. By default 1, or less where values get under a byte each."""

    @model_validator(mode="after")
    def _compression_applies(self) -> Self:
        if self.compress_download:
            raise ValueError("gossip downloads nothing, so `compress_download` does not apply")
        if self.codec_names and self.acceleration != "none":
            raise ValueError("`acceleration` counts on exact models, so it cannot use `compression`")
        if self.consensus_step and not self.codec_names:
            raise ValueError("`consensus_step` needs a `compression`")
        return self

    def step(self, count: int) -> float | None:
        if not self.codec_names:
            return None
        # Copies that lag far behind their models would push a whole step's correction again and again.
        bytes_each = (Chain(self.chain()).size(count) or count) / count
        return self.consensus_step or min(1, bytes_each) ** 0.5

    def run(self, fed: Federation) -> Process:
        return gossip(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        graph, _ = self.neighbours(setup)
        mixing = sending(stage, max(1, 2 * len(graph.edges)) * self.iterations)
        return (training(setup, stage, self.local) + mixing) * self.rounds
