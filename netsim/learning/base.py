"""What every kind of model shares: batches, averaging and scoring."""

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netsim.errors import Diverged, InputError, RunError
from netsim.learning.interface import Batch, Blueprint, Dataset, Encoder, Job, Score, Shard, State, Vector
from netsim.learning.scoring import SCORERS, Marked, Scorer, usual_metric
from netsim.seeds import global_generators
from netsim.usercode import UserFunction, explain

# Room for the shards, their pool and their exchanged samples, in copies of the data set.
_RESIDENT_COPIES = 4
_KEPT_TEST_BYTES = 5e7  # as they would be sent; as inputs, four times that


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
        self.blueprint, self.task, self.dataset = blueprint, blueprint.task, dataset
        self._upstream = encoder
        self._shards: dict[str, tuple[Batch, int]] = {}
        self._resident_rows = 0
        self._tests: dict[str, Batch] = {}
        # Of lazy test sets, which are drawn alike each time.
        self._test_pieces: dict[tuple[str, int, int], Batch] = {}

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
    def tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        """The whole model by name. Its frozen part is not copied, so all models share that memory."""

    def base(self, preinstalled: bool) -> tuple[list[str], str]:
        """The frozen tensors that the model's function can give again, and their checksum."""
        return [], ""

    @abstractmethod
    def load(self, tensors: Mapping[str, np.ndarray], base: str = "") -> Vector:
        """The inverse of `tensors`, for a new learner. Those that are missing must have the checksum `base`."""

    def predict(
        self, members: Sequence[Vector], features: Any, target_scale: tuple[float, float]
    ) -> np.ndarray:
        """Each position's class, yes or no, or amount in its own units. Several members are an ensemble."""
        decided = self._decisions(members, self._for_scoring(features))
        return _in_own_units(decided, target_scale) if self.task.kind == "amounts" else decided

    def evaluate(
        self,
        members: Sequence[Vector],
        test: Shard | None = None,
        metric: str | UserFunction | Scorer | None = None,
        only: np.ndarray | None = None,
    ) -> Score:
        """The score on `test`, which by default is the data set's, or on `only` some of its positions."""
        test, scorer = test or self.dataset.test, self.scorer(metric)
        for member in members:
            self._finite(member, "weights")
        kept = self._tested(test) if only is None else None
        labels, sites = test.labels(), self.dataset.test_sites
        by_class = self.task.single and self.task.kind in ("classes", "labels") and bool(self.dataset.classes)

        def tally(positions: np.ndarray) -> tuple[Any, np.ndarray | None]:
            batch = (
                self._rows_to_score(kept, positions)
                if kept
                else self._drawn_piece(test, positions, only is None)
            )
            marked = self._marked(members, batch)
            if self.task.kind == "amounts" and test.target_scale != (0, 1):
                marked.scores, marked.truth = (
                    _in_own_units(marked.scores, test.target_scale),
                    labels[positions, None],
                )
            counted = by_class and len(marked.truth) == len(positions)
            return scorer.tally(marked), (marked.decisions() == marked.truth).ravel() if counted else None

        pieces = _pieces(
            np.arange(test.count) if only is None else only, sites, self._test_piece(kept is None)
        )
        tallies, rights = zip(*self._each(tally, pieces), strict=True)
        by_site: dict[int, list[Any]] = {}
        for piece, each in zip(pieces, tallies, strict=True):
            if sites is not None and sites[piece[0]] >= 0:
                by_site.setdefault(int(sites[piece[0]]), []).append(each)
        per_class = None
        if not any(right is None for right in rights):
            classes, count = labels[np.concatenate(pieces)], len(self.dataset.classes)
            with np.errstate(invalid="ignore"):
                shares = np.bincount(classes, np.concatenate(rights), count) / np.bincount(
                    classes, None, count
                )
            per_class = tuple(shares.tolist())
        return Score(
            scorer.total(tallies),
            per_class,
            {site: _if_defined(scorer, own) for site, own in by_site.items()},
        )

    def scorer(self, metric: str | UserFunction | Scorer | None) -> Scorer:
        if isinstance(metric, Scorer):
            return metric
        if not isinstance(metric, UserFunction):
            return SCORERS[metric or usual_metric(self.task)]
        from netsim.learning.outputs import describe, joined

        def total(tallies: Sequence[Batch]) -> float:
            outputs, targets = joined(tallies)
            try:
                return float(metric.load()(outputs, targets))
            except Exception as error:
                raise RunError(
                    f"metric `{metric}` failed on outputs of {describe(outputs)} and targets of "
                    f"{describe(targets)}, of which it must make one number: {explain(error)}"
                ) from error

        return Scorer(lambda marked: marked.as_given(), total, ())

    def encoder(self, vector: Vector) -> Encoder:
        """From the data set's features to this model's last hidden layer, through any earlier encoder."""
        if self.blueprint.feature_size is None:
            raise InputError(
                f"model `{self.blueprint.name}` cannot extract features: it needs a hidden layer, "
                "followed by a dense layer that gives its output"
            )
        return lambda features: self._last_hidden(vector, self._inputs(features)).astype(np.float32)

    @abstractmethod
    def _train_all(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]: ...

    @abstractmethod
    def _prepare(self, features: Any) -> Any:
        """Features in the form that this kind of model computes on."""

    @abstractmethod
    def _targets(self, labels: Any) -> Any:
        """Classes, standardised amounts or a user's targets, in the form that this kind of model trains on."""

    @abstractmethod
    def _rows(self, batch: Batch, positions: np.ndarray) -> Batch: ...

    @abstractmethod
    def _marked(self, members: Sequence[Vector], batch: Batch) -> Marked: ...

    @abstractmethod
    def _decisions(self, members: Sequence[Vector], inputs: Any) -> np.ndarray: ...

    @abstractmethod
    def _last_hidden(self, vector: Vector, inputs: Any) -> np.ndarray: ...

    @abstractmethod
    def _test_piece(self, lazy: bool) -> int:
        """The most samples to score in one call."""

    def _rows_to_score(self, batch: Batch, positions: np.ndarray) -> Batch:
        return self._rows(batch, positions)

    def _each(self, score: Callable[[np.ndarray], Any], pieces: list[np.ndarray]) -> list[Any]:
        return list(map(score, pieces))

    def _inputs(self, features: Any) -> Any:
        return self._prepare(self._upstream(features) if self._upstream else features)

    def _for_scoring(self, features: Any) -> Any:
        """What `_marked` takes: all that can be computed before the vector is known."""
        return self._inputs(features)

    def _drawn(
        self, shard: Shard, positions: np.ndarray | None, seed: int, inputs: Callable[[Any], Any]
    ) -> Batch:
        if self.dataset.examples is None:
            features, labels = shard.draw(positions)
        else:
            with global_generators(seed):
                features, labels = shard.draw(positions, coded=self._upstream is not None)
        if isinstance(labels, np.ndarray) and self.task.kind == "amounts":
            mean, deviation = shard.target_scale
            labels = (labels.astype(np.float64) - mean) / (deviation or 1)
        return inputs(features), self._targets(labels)

    def _tested(self, test: Shard) -> Batch | None:
        """Every agency may prepare the test set in its own way. They come in turn, so the first few stay."""
        batch = self._tests.get(test.key)
        if batch is None and not test.lazy:
            batch = self._drawn(test, None, 0, self._for_scoring)
            if len(self._tests) * test.count < self.dataset.count:
                self._tests[test.key] = batch
        return batch

    def _drawn_piece(self, test: Shard, positions: np.ndarray, recurs: bool) -> Batch:
        key = test.key, int(positions[0]), len(positions)
        batch = self._test_pieces.get(key) or self._drawn(test, positions, key[1], self._for_scoring)
        if (
            recurs
            and len(self._test_pieces) * len(positions) * self.dataset.raw_sample_size < _KEPT_TEST_BYTES
        ):
            self._test_pieces[key] = batch
        # The model may change its inputs in place.
        return copy.deepcopy(batch) if key in self._test_pieces else batch

    def _resident(self, shard: Shard) -> Batch | None:
        """A shard's inputs and targets, prepared once, unless it is lazy. The least recently used make way."""
        if shard.lazy:
            return None
        kept = self._shards.pop(shard.key, None)
        if kept is None:
            self._resident_rows += shard.count
            while self._shards and self._resident_rows > _RESIDENT_COPIES * self.dataset.count:
                self._resident_rows -= self._shards.pop(next(iter(self._shards)))[1]
            kept = self._drawn(shard, None, 0, self._inputs), shard.count
        self._shards[shard.key] = kept
        return kept[0]

    def _finite(self, values: np.ndarray, what: str) -> np.ndarray:
        if not np.isfinite(values).all():
            raise self._diverged(what)
        return values

    def _diverged(self, what: str) -> Diverged:
        return Diverged(f"the model's {what} are no longer finite; {self.divergence_advice}")


def _if_defined(scorer: Scorer, tallies: list[Any]) -> float:
    """A user's metric that works on the whole test set may refuse a site that lacks a class."""
    try:
        return scorer.total(tallies)
    except RunError:
        return math.nan


def _in_own_units(standardised: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    return standardised.astype(np.float64) * scale[1] + scale[0]


def _pieces(positions: np.ndarray, sites: np.ndarray | None, most: int) -> list[np.ndarray]:
    """Nearly equal ones, of which none has samples of two sites."""
    groups = [positions]
    if sites is not None:
        ordered = positions[np.argsort(sites[positions], kind="stable")]
        groups = np.split(ordered, np.flatnonzero(np.diff(sites[ordered])) + 1)
    return [group[part] for group in groups for part in even_slices(len(group), most)]


def even_slices(count: int, most: int) -> list[slice]:
    pieces = math.ceil(count / most)
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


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
