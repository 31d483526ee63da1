"""Learning by consensus (Georgopoulos and Hasler 2014), which Fierimonte et al. build on."""

from typing import Literal

from netsim.federation import (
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

    mixer = Mixer(fed, settings)
    yield fed.all(learn(agency) for agency in fed.agencies)


class Gossip(Mixing, LocalTraining):
    """No coordinator. Each round: local training of any model, then a few steps of consensus."""

    name: Literal["gossip"]
    rounds: Rounds = 10
    """The number of rounds."""
    iterations: Rounds = 1
    """Consensus steps in each round."""

    def run(self, fed: Federation) -> Process:
        return gossip(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        graph, _ = self.neighbours(setup)
        mixing = sending(stage, max(1, 2 * len(graph.edges)) * self.iterations)
        return (training(setup, stage, self.local) + mixing) * self.rounds
