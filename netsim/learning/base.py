"""What every kind of model shares: resident data, averaging and scoring."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netsim.errors import Diverged, InputError
from netsim.learning.interface import Blueprint, Dataset, Encoder, Job, Score, Shard, State, Vector
from netsim.metrics import TASKS

# Room for the shards, their pool and their exchanged samples, in copies of the data set.
_RESIDENT_COPIES = 4


class Arithmetic:
    """Sums of vectors, which is all that consensus needs where there is no data."""

    dtype: type[np.floating] = np.float64

    def combine(self, vectors: Sequence[Vector], coefficients: Sequence[float] | np.ndarray) -> Vector:
        """Σ cᵢ·vᵢ, added in the order given."""
        total = np.zeros(len(vectors[0]), self.dtype)
        # Evaluation reports a model that has diverged.
        with np.errstate(over="ignore", invalid="ignore"):
            for vector, coefficient in zip(vectors, coefficients, strict=True):
                total += float(coefficient) * vector
        return self._frozen_vector(total)

    def from_numpy(self, array: np.ndarray) -> Vector:
        return self._frozen_vector(np.array(array, self.dtype).reshape(-1))

    def _frozen_vector(self, array: np.ndarray) -> Vector:
        array.flags.writeable = False
        return array


class Learner(Arithmetic, ABC):
    """Trains and scores one kind of model on one data set. Models come and go as vectors."""

    divergence_advice: str

    def __init__(self, blueprint: Blueprint, dataset: Dataset, encoder: Encoder | None) -> None:
        self.blueprint = blueprint
        self.dataset = dataset
        self.task = TASKS[dataset.task]
        self.classifies = dataset.task == "classification"
        self._upstream = encoder
        self._shards: dict[str, tuple[Any, Any]] = {}
        self._resident_rows = 0
        self._tests: dict[str, Any] = {}

    @abstractmethod
    def initial(self) -> Vector:
        """The starting model, which depends only on the seed and the model's own settings."""

    def train(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]:
        """Each job's new model and state. The jobs run side by side, and nothing in them is changed."""
        trained, count = self._train_all(jobs), self.blueprint.parameters
        for index, (job, (weights, state)) in enumerate(zip(jobs, trained, strict=True)):
            if job.flip:
                flipped = self.combine([job.weights, weights], [1 + job.flip, -job.flip])
                trained[index] = self.from_numpy(np.concatenate([flipped[:count], weights[count:]])), state
        return trained

    @abstractmethod
    def _train_all(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]: ...

    @abstractmethod
    def tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        """The whole model by name. Its frozen part is not copied, so all models share that memory."""

    @abstractmethod
    def load(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        """The inverse of `tensors`, for a new learner, which takes over the frozen part."""

    def predict(
        self, members: Sequence[Vector], features: np.ndarray, target_scale: tuple[float, float]
    ) -> np.ndarray:
        """Each sample's class, or its target in its own units. Several members are an ensemble."""
        return self._predictions(members, self._for_scoring(features), target_scale)

    def evaluate(self, members: Sequence[Vector], test: Shard | None = None) -> Score:
        """The score of `predict` on `test`, which by default is the data set's."""
        test = test or self.dataset.test
        predictions, labels = self._predictions(members, self._tested(test), test.target_scale), test.labels()
        value = self.task.metric.measure(predictions, labels)
        if not self.classifies:
            return Score(value, None)
        right = predictions == labels
        hits, totals = (np.bincount(labels, counted, self.dataset.outputs) for counted in (right, None))
        with np.errstate(invalid="ignore"):
            return Score(value, tuple((hits / totals).tolist()))

    def encoder(self, vector: Vector) -> Encoder:
        """From the data set's features to this model's last hidden layer, through any earlier encoder."""
        if self.blueprint.feature_size is None:
            raise InputError(
                f"model `{self.blueprint.name}` cannot extract features: it needs a hidden layer, "
                "followed by a dense layer that gives its output"
            )
        return lambda features: self._last_hidden(vector, self._inputs(features)).astype(np.float32)

    @abstractmethod
    def _prepare(self, features: np.ndarray) -> Any:
        """Features in the form that this kind of model computes on."""

    @abstractmethod
    def _targets(self, labels: np.ndarray) -> Any:
        """Classes, or standardised targets, in the form that this kind of model trains on."""

    @abstractmethod
    def _outputs(self, vector: Vector, inputs: Any) -> np.ndarray:
        """A row for each sample: a score for each class, or the standardised target."""

    @abstractmethod
    def _last_hidden(self, vector: Vector, inputs: Any) -> np.ndarray: ...

    def _inputs(self, features: np.ndarray) -> Any:
        return self._prepare(self._upstream(features) if self._upstream else features)

    def _for_scoring(self, features: np.ndarray) -> Any:
        """What `_outputs` takes: all that can be computed before the vector is known."""
        return self._inputs(features)

    def _tested(self, test: Shard) -> Any:
        """Every agency may prepare the test set in its own way. They come in turn, so the first few stay."""
        inputs = self._tests.get(test.key)
        if inputs is None:
            inputs = self._for_scoring(test.features())
            if len(self._tests) * test.count < self.dataset.count:
                self._tests[test.key] = inputs
        return inputs

    def _resident(self, shard: Shard) -> tuple[Any, Any]:
        """A shard's inputs and targets, prepared once. The least recently used make way."""
        data = self._shards.pop(shard.key, None)
        if data is None:
            self._resident_rows += shard.count
            while self._shards and self._resident_rows > _RESIDENT_COPIES * self.dataset.count:
                self._resident_rows -= len(self._shards.pop(next(iter(self._shards)))[1])
            labels, (mean, deviation) = shard.labels(), shard.target_scale
            targets = labels if self.classifies else (labels.astype(np.float64) - mean) / (deviation or 1)
            data = self._inputs(shard.features()), self._targets(targets)
        self._shards[shard.key] = data
        return data

    def _predictions(
        self, members: Sequence[Vector], inputs: Any, target_scale: tuple[float, float]
    ) -> np.ndarray:
        total = sum(
            self._finite(self._outputs(self._finite(each, "weights"), inputs), "outputs") for each in members
        )
        outputs, (mean, deviation) = np.asarray(total, np.float64) / len(members), target_scale
        return outputs.argmax(axis=1) if self.classifies else outputs[:, 0] * deviation + mean

    def _finite(self, values: np.ndarray, what: str) -> np.ndarray:
        if not np.isfinite(values).all():
            raise Diverged(f"the model's {what} are no longer finite; {self.divergence_advice}")
        return values


def measure_rate(learner: Learner, shard: Shard, batch_size: int, seconds: float = 2.0) -> float:
    """Training samples per second for one agency that has this machine to itself."""
    size = min(batch_size, shard.count)

    def duration(steps: int) -> float:
        batches = list(np.arange(steps * size).reshape(steps, size) % shard.count)
        started = time.perf_counter()
        learner.train([Job(learner.initial(), None, shard, batches, 0)])
        return time.perf_counter() - started

    duration(1)  # Loads the data and warms the kernels.
    steps = 1
    # Doubling until one job takes a third of the time spends about all of it.
    while (taken := duration(steps)) < seconds / 3:
        steps *= 2
    return steps * size / taken
