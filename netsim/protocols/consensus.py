"""Sequential RVFL learning by average consensus (Fierimonte et al., section 4)."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from netsim.consensus import least_iterations
from netsim.errors import InputError
from netsim.federation import (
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
from netsim.protocols.agreement import AGREED_WITHIN, Agreement
from netsim.protocols.mixing import Mixer, Mixing
from netsim.settings import Duration, Keyword

_MOST_VECTOR_BYTES = 1e9


def consensus(fed: Federation, settings: "Consensus") -> Process:
    def learn(agency: Site) -> Process:
        model = fed.initial_model()
        for batch in range(batches):
            arrival = began + batch * (settings.batch_interval or 0)
            if arrival > fed.now:
                yield fed.wait(arrival - fed.now)
            if fresh := min(batch_size, agency.samples - agency.drawn):
                model = yield agency.train(model, Work(samples=fresh))
            model, iterations = yield from agreement.reach(agency, model, batch)
            lag: dict[str, Any] = {"lag_s": fed.now - arrival} if settings.batch_interval else {}
            fed.report(agency, model, iterations=iterations, **lag)

    def average(agency: Site) -> Process:
        vector, iterations = yield from agreement.reach(agency, agency.random_vector(), 0)
        fed.report(agency, vector, iterations=iterations)

    batch_size = fed.stage.training.batch_size
    mixer = Mixer(fed, settings, in_one_piece=True)
    agreement = Agreement(fed, mixer, settings.iterations, settings.tolerance, settings.stopping)
    began, batches = fed.now, -(-max(agency.samples for agency in fed.agencies) // batch_size)
    yield fed.all((learn if fed.setup.dataset else average)(agency) for agency in fed.agencies)


class Consensus(Mixing):
    """No coordinator. For each batch: a local RVFL update, then average consensus with the neighbours.

    With no `[data]`, it is one averaging of random vectors of the model's size.
    """

    name: Literal["consensus"]
    tolerance: Annotated[float, Field(gt=0)] | None = None
    """The paper's test: stop when every node's squared change is at most this. By default, when the nodes agree."""
    iterations: Rounds | None = None
    """A fixed number of iterations for each batch, in place of a test."""
    stopping: Annotated[Literal["global", "distributed"], Keyword] = "global"
    """Who makes the test: the paper's free observer, or the nodes, with votes that are paid for."""
    batch_interval: Duration | None = None
    """The time between batches of data. By default all are there from the start."""

    step_unit = "batch"
    needs_data = False
    cap = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.iterations and self.tolerance:
            raise ValueError("give `tolerance` or `iterations`, not both")
        if self.iterations and self.stopping == "distributed":
            raise ValueError('stopping = "distributed" makes a test; with `iterations` there is none')
        return self

    @property
    def needs_values(self) -> bool:
        return self.iterations is None

    @property
    def observed(self) -> bool:
        return self.needs_values and self.stopping == "global"

    def run(self, fed: Federation) -> Process:
        return consensus(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        graph, _ = self.neighbours(setup)
        batches = -(-max(setup.trainers.values(), default=1) // stage.training.batch_size)
        iterations: float = batches * (self.iterations or 1)
        if not self.iterations and not self.tolerance:
            # Later batches start from agreement, so only the first is sure to be long.
            iterations += least_iterations(graph, AGREED_WITHIN, self.alpha or 1, self.acceleration != "none")
        learning = replace(training(setup, stage, Work(epochs=1)), jobs=batches * len(setup.trainers))
        waiting = Workload(idle_s=(batches - 1) * (self.batch_interval or 0))
        return learning + waiting + sending(stage, max(1, 2 * len(graph.edges)) * iterations)

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        if timing_only and self.needs_values:
            raise InputError(
                "consensus tests real values for agreement or a `tolerance`, and a timing-only run lacks them; "
                "it needs `iterations` in place of the test"
            )
        if self.stopping == "distributed" and setup.layout.outages:
            raise InputError(
                'protocol.stopping = "distributed" counts on every vote crossing every link, so under outages '
                'the nodes would stop apart; use "global", or `iterations`'
            )
        if setup.dataset and not stage.model.declared and stage.model.name != "rvfl":
            raise InputError(
                f'consensus trains model.name = "rvfl"; for `{stage.blueprint.name}` use "gossip"'
            )
        held = stage.blueprint.size * len(setup.layout.agencies)
        if setup.dataset is None and not timing_only and held > _MOST_VECTOR_BYTES:
            raise InputError(
                f"the test that stops consensus needs real vectors, here {held / 1e9:.3g} GB of them, and the "
                "limit is 1 GB; give `iterations` in its place"
            )
