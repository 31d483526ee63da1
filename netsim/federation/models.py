"""One stage's values, tied to the learner that gives them numbers."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from netsim import learning
from netsim.checksums import digest
from netsim.data import Shard
from netsim.federation.cache import Cache
from netsim.federation.preparations import Preparations
from netsim.federation.setup import Setup, Stage
from netsim.federation.values import EVERYWHERE, Form, Update, Value
from netsim.federation.work import Work
from netsim.seeds import derive_seed, stream


class Correction(NamedTuple):
    """A hook on the gradient: its key, the values that it takes, and what makes it from their vectors."""

    key: str
    values: Sequence[Value]
    bind: Callable[..., Any]


class Models:
    def __init__(
        self,
        setup: Setup,
        stage: Stage,
        cache: Cache,
        preparations: Preparations,
        extractor: "tuple[Models, Value] | None" = None,
    ) -> None:
        self.blueprint = stage.blueprint
        self.form = Form("model", stage.blueprint.length, stage.blueprint.size)
        self.preparations, self.extractor = preparations, extractor
        self.setup, self.stage, self._cache = setup, stage, cache
        self.steps_ended = 0
        self.reported: Counter[str] = Counter()  # the steps that each agency has ended on its own
        self.key = ""
        if cache.keyed:
            data = setup.dataset and setup.dataset.key
            earlier = extractor and extractor[1]._key, preparations.inherited and preparations.inherited.key
            self.key = digest(setup.seed, data, stage.model.trained, stage.training, earlier)

    @cached_property
    def learner(self) -> Any:
        """Built on first use, so a pass without vectors never imports torch."""
        setup, stage = self.setup, self.stage
        if setup.dataset is None:
            return learning.Arithmetic()
        encoder = self.extractor and self.extractor[0].learner.encoder(
            *self._cache.vectors(self.extractor[1:])
        )
        shape = self.blueprint.input_shape
        return learning.learner(
            stage.model, stage.training, setup.dataset, setup.seed, encoder, input_shape=shape
        )

    def form_of(self, kind: str | None, length: int) -> Form:
        whole = length == self.form.length
        return Form(
            kind,
            length,
            self.form.size if whole else self.blueprint.charged(length) * self.blueprint.itemsize,
        )

    def initial(self) -> Value:
        parents = self.extractor[1:] if self.extractor else ()
        compute = (lambda *_: self.learner.initial()) if self.setup.dataset else None
        return self._cache.derive(("initial", self.key), parents, compute, EVERYWHERE, self.form)

    def inherited(self, model: Value, site: str) -> Value:
        """An earlier stage's weights, as a value of this one."""
        return self._cache.derive(("inherited", self.key), [model], lambda vector: vector, site, self.form)

    def random_vector(self, site: str) -> Value:
        def draw() -> np.ndarray:
            random = stream(self.setup.seed, "vector", site)
            return self.learner.from_numpy(random.standard_normal(max(1, self.form.length)))

        return self._cache.derive(("vector", self.key, site), (), draw, site, self.form)

    def train(
        self,
        site: str,
        model: Value,
        state: Value | None,
        shard: Shard,
        position: int,
        work: Work,
        correction: Correction | None,
    ) -> tuple[Update, Value]:
        """The trained model, and the optimizer's state afterwards."""
        cache, own, operation = self._cache, [model] if state is None else [model, state], None
        parents = [*own, *correction.values] if correction else own
        if cache.keyed:
            preparation, hook = self.preparations.at(shard.owner), correction and (correction.key, len(own))
            flip, turn = self.setup.flipped.get(site, 0.0), self._turn(site)
            samples = preparation.key, shard.key, shard.owner, position, work
            operation = ("train", self.key, *samples, hook, flip, turn)
        update = cache.derive(operation, parents, None, site, self.form, shard.count, Update)
        update._cache = cache
        # Without vectors the state is only a line of descent, and the update stands for it.
        after: Value = cache.derive("state", [update], None, site, self.form) if cache.keyed else update
        if cache.real:
            seed, vectors = self.setup.seed, cache.vectors(parents)
            job = learning.Job(
                vectors[0],
                state and vectors[1],
                preparation.of(shard),
                work.batches(position, shard.count, self.stage.training.batch_size, seed, shard.owner),
                derive_seed(seed, "job", shard.owner, position),
                correction and correction.bind(*vectors[len(own) :]),
                flip,
            )
            job = job._replace(rates=self._rates(turn, position, shard.count, job.batches)) if turn else job
            cache.queue_training(self.learner, job, update, after)
        return update, after

    def _turn(self, site: str) -> tuple[int | None, int] | None:
        """For a schedule: the rounds that are done, or None if it goes by epochs, and how many are planned."""
        protocol, schedule = self.stage.protocol, self.stage.training.schedule
        if schedule == "constant":
            return None
        planned = (protocol.planned_epochs or protocol.planned_rounds) if schedule == "cosine" else 1
        return None if protocol.planned_epochs else self.reported[site] or self.steps_ended, planned

    def _rates(
        self, turn: tuple[int | None, int], position: int, count: int, batches: Sequence[Any]
    ) -> list[float]:
        (rounds, planned), starts = turn, accumulate(map(len, batches[:-1]), initial=position)
        return [
            self.stage.training.rate_share(start // count if rounds is None else rounds, planned)
            for start in starts
        ]

    def combine(
        self, site: str, values: Sequence[Value], coefficients: Sequence[float], weight: float
    ) -> Value:
        operation = compute = None
        if self._cache.keyed:
            operation = ("combine", list(map(float, coefficients)))
            compute = partial(self._combined, operation[1])
        return self._cache.derive(operation, values, compute, site, values[0]._form, weight)

    def _combined(self, coefficients: list[float], *vectors: np.ndarray) -> np.ndarray:
        return self.learner.combine(vectors, coefficients)

    def score(self, holder: str, members: Sequence[Value]) -> learning.Score:
        """The test score of one model or an ensemble."""
        preparation = self.preparations.at(holder)
        metric = self.setup.evaluation.metric or self.setup.metric.name
        return self._cache.read(
            "score",
            (self.key, preparation.key, metric),
            members,
            lambda *vectors: self.learner.evaluate(vectors, preparation.test, metric),
        )
