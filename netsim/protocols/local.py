"""Each agency alone: the baseline that federating must beat."""

from itertools import zip_longest
from typing import Literal

from netsim.federation import (
    Federation,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Site,
    Stage,
    Workload,
    evaluated_training,
)


def local(fed: Federation, settings: "Local") -> Process:
    def learn(agency: Site) -> Process:
        model, plan = fed.initial_model(), fed.pieces(agency, settings.epochs)
        # An agency with a small shard finishes early, and its last model stands for it from then on.
        for (step, _), own in zip_longest(fed.pieces(largest, settings.epochs), plan):
            if own:
                model = yield agency.train(model, own[1])
            fed.report(agency, model, step)

    fed.keep_apart()
    largest = max(fed.agencies, key=lambda agency: agency.samples)
    yield fed.all(learn(agency) for agency in fed.agencies)


class Local(ProtocolSettings):
    """Each agency trains alone, and nothing is sent."""

    name: Literal["local"]
    epochs: Rounds = 1
    """Passes over each agency's shard."""

    step_unit = "step"
    cap = "epochs"
    baseline = True
    coordinated = False
    downloads = False

    @property
    def planned_epochs(self) -> int:
        return self.epochs

    def run(self, fed: Federation) -> Process:
        return local(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return evaluated_training(setup, stage, self.epochs)

    @property
    def leaves_one_model(self) -> bool:
        return False
