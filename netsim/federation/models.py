"""The operations on one stage's model handles, each tied to the learner that gives it numbers."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from netsim import learning
from netsim.data import Shard
from netsim.federation.preparations import Preparations
from netsim.federation.setup import Setup, Stage
from netsim.federation.values import Cache, Value, digest
from netsim.federation.work import Work
from netsim.seeds import derive_seed, stream


class Models:
    def __init__(
        self,
        setup: Setup,
        stage: Stage,
        cache: Cache,
        preparations: Preparations,
        extractor: "tuple[Models, Value] | None" = None,
    ) -> None:
        self.blueprint, self.size = stage.blueprint, stage.blueprint.size
        self.preparations, self.extractor = preparations, extractor
        self.setup, self.stage, self._cache = setup, stage, cache
        self._key = b""
        if cache.keyed:
            data = setup.dataset and setup.dataset.key
            earlier = extractor and extractor[1].key, preparations.inherited and preparations.inherited.key
            self._key = digest(setup.seed, data, stage.model, stage.training, earlier)

    @cached_property
    def learner(self) -> Any:
        """Built on first use, so a pass without values never imports torch."""
        setup, stage = self.setup, self.stage
        if setup.dataset is None:
            return _PlainVectors()
        features: dict[str, Any] = {}
        if self.extractor:
            earlier, model = self.extractor
            self._cache.flush()
            features = {
                "encoder": earlier.learner.encoder(model.value),
                "input_shape": self.blueprint.input_shape,
            }
        return learning.learner(stage.model, stage.training, setup.dataset, setup.seed, **features)

    def initial(self) -> Value:
        parents = [self.extractor[1]] if self.extractor else []
        return self._cache.derive(
            ("initial", self._key), parents, self.size, lambda *_: self.learner.initial()
        )

    def inherited(self, model: Value) -> Value:
        """An earlier stage's weights, without the marks of who trained them last."""
        return self._cache.derive(("inherited", self._key), [model], self.size, lambda vector: vector)

    def random_vector(self, owner: str) -> Value:
        def draw() -> np.ndarray:
            return stream(self.setup.seed, "vector", owner).standard_normal(max(1, self.blueprint.length))

        return self._cache.derive(("vector", self._key, owner), (), self.size, draw)

    def train(
        self, model: Value, state: Value | None, shard: Shard, position: int, work: Work
    ) -> tuple[Value, Value | None]:
        """The trained model, and the optimizer's state afterwards."""
        cache = self._cache
        parents = (model,) if state is None else (model, state)
        if not cache.keyed:
            # Without values the state is only a line of descent, and the update stands for it.
            update = cache.derive((), parents, self.size, None)
            return update, update
        preparation = self.preparations.at(shard.owner)
        update = cache.derive(
            ("train", self._key, preparation.key, shard.key, shard.owner, position, work),
            parents,
            self.size,
            None,
        )
        state = cache.derive(("state",), (update,), 0, None)
        if cache.real:
            job = partial(self._job, preparation.of(shard), position, work)
            cache.queue_training(update, state, parents, job, self.learner.train)
        return update, state

    def _job(self, shard: Shard, position: int, work: Work, weights: Any, state: Any = None) -> Any:
        seed = self.setup.seed
        batches = work.batches(position, shard.count, self.stage.training.batch_size, seed, shard.owner)
        return learning.Job(weights, state, shard, batches, derive_seed(seed, "job", shard.owner, position))

    def combine(self, models: Sequence[Value], coefficients: Sequence[float]) -> Value:
        def compute(*vectors: Any) -> Any:
            return self.learner.combine(vectors, coefficients)

        return self._cache.derive(("combine", coefficients), models, self.size, compute)

    def apply(self, model: Value, changes: Sequence[tuple[float, Value, Value]]) -> Value:
        """`model` plus each `weight * (after - before)`."""
        weights = [weight for weight, _, _ in changes]
        trainable = self.blueprint.parameters

        def compute(current: np.ndarray, *pairs: np.ndarray) -> np.ndarray:
            befores, afters = pairs[::2], pairs[1::2]
            moved = current + sum(w * (a - b) for w, b, a in zip(weights, befores, afters, strict=True))
            # A stale difference could push a running variance below zero, so buffers are averaged.
            moved[trainable:] = np.mean([after[trainable:] for after in afters], axis=0)
            return moved

        parents = [model, *(handle for _, *pair in changes for handle in pair)]
        return self.in_numpy(("apply", weights), parents, self.size, compute)

    def in_numpy(self, operation: tuple, parents: Sequence[Value], size: float, compute: Any) -> Value:
        """A handle computed by a function from NumPy vectors to a NumPy vector."""

        def convert(*vectors: Any) -> Any:
            return self.learner.from_numpy(compute(*vectors))

        return self._cache.derive(operation, parents, size, convert)

    def score(self, holder: str, members: Sequence[Value]) -> tuple[float, tuple | None]:
        """The test accuracy or RMSE of one model or an ensemble, and the accuracy on each class."""
        preparation = self.preparations.at(holder)

        def evaluate(*vectors: Any) -> tuple[float, tuple | None]:
            score = self.learner.evaluate(list(vectors), preparation.test)
            return score.value, score.per_class

        return self._cache.read(("score", self._key, preparation.key), members, evaluate)


class _PlainVectors:
    """Stands in for a learner where consensus averages vectors and there is no data."""

    def combine(self, vectors: Sequence[np.ndarray], coefficients: Sequence[float]) -> np.ndarray:
        return np.sum([weight * vector for weight, vector in zip(coefficients, vectors, strict=True)], axis=0)
