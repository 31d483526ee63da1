"""Learning by consensus (Georgopoulos and Hasler 2014), which Fierimonte et al. build on."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from netsim.codecs import USUAL_KEEP
from netsim.federation import (
    Compression,
    Federation,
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
from netsim.protocols.proximal import Proximal


def gossip(fed: Federation, settings: "Gossip") -> Process:
    def learn(agency: Site) -> Process:
        model = fed.initial_model()
        for turn in range(settings.rounds):
            model = yield settings.train(agency, model, settings.local)
            model = yield from mixer.mix(agency, model, turn, settings.iterations)
            fed.report(agency, model)

    mixer = Mixer(fed, settings, step=settings.step)
    yield fed.all(learn(agency) for agency in fed.agencies)


class Gossip(Compression, Proximal, Mixing):
    """No coordinator. Each round: local training of any model, then a few steps of consensus."""

    name: Literal["gossip"]
    rounds: Rounds = 10
    """The number of rounds."""
    iterations: Rounds = 1
    """Consensus steps in each round."""
    consensus_step: Annotated[float, Field(gt=0, le=1)] | None = None
    """How far a compressed iteration moves a node: by default 1.5 × `keep` for `top-k`, and else 1."""

    @model_validator(mode="after")
    def _compression_applies(self) -> Self:
        if self.codec_names and self.acceleration != "none":
            raise ValueError("`acceleration` counts on exact models, so it cannot use `compression`")
        if self.consensus_step and not self.codec_names:
            raise ValueError("`consensus_step` needs a `compression`")
        if not (self.consensus_step or all(isinstance(name, str) for name in self.codec_names)):
            raise ValueError(
                "your own codec needs a `consensus_step`: 1 if it is nearly exact, less if coarse"
            )
        return self

    @property
    def step(self) -> float | None:
        # A copy that is renewed every 1 / keep iterations would push a whole step's correction that many times.
        usual = min(1, 1.5 * (self.keep or USUAL_KEEP)) if "top-k" in self.codec_names else 1
        return (self.consensus_step or usual) if self.codec_names else None

    def run(self, fed: Federation) -> Process:
        return gossip(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        graph, _ = self.neighbours(setup)
        mixing = sending(stage, max(1, 2 * len(graph.edges)) * self.iterations)
        return (training(setup, stage, self.local) + mixing) * self.rounds
