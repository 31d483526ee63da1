"""The sequential random vector functional-link network of Fierimonte et al., equations 16 and 17.

A node's state is P in square-root form: the upper triangle R with RᵀR = P⁻¹ = λI + ΣHᵀH. Adding rows to R by
QR costs 2·hidden² a sample for a batch of any size. Unlike equation 16 it subtracts nothing, so P stays
positive definite however small λ is.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from netsim.errors import RunError
from netsim.learning.base import Learner
from netsim.learning.interface import Batch, Blueprint, Dataset, Encoder, Job, State, Vector
from netsim.learning.scoring import Marked
from netsim.learning.settings import ModelSettings
from netsim.learning.threads import WORTH_A_THREAD, Workers
from netsim.seeds import derive_seed, stream

_ROWS_AT_ONCE = 512
_workers = Workers()
_libraries = cache(ThreadpoolController)


def _one_blas_thread() -> AbstractContextManager[Any]:
    """The order in which BLAS adds depends on how many threads it has."""
    return _libraries().limit(limits=1, user_api="blas")


class Solved(NamedTuple):
    root: np.ndarray
    loss: np.float64


class RvflLearner(Learner):
    """Inputs lie in [−1, 1], and the vector is β. Two classes share one output, of −1 or +1."""

    dtype = np.float64
    divergence_advice = "raise model.ridge, or check that the consensus weights converge"

    def __init__(
        self, blueprint: Blueprint, model: ModelSettings, dataset: Dataset, seed: int, encoder: Encoder | None
    ) -> None:
        super().__init__(blueprint, dataset, encoder)
        assert blueprint.feature_size is not None
        self._units = blueprint.feature_size
        self._ridge = model.ridge or 1.0
        random = stream(seed, "model")
        self._weights = random.uniform(-1, 1, (math.prod(blueprint.input_shape), self._units))
        self._biases = random.uniform(-1, 1, self._units)

    def initial(self) -> Vector:
        return self._frozen_vector(np.zeros(self.blueprint.length))

    def _train_all(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]:
        work = [(job, self._resident(job.shard)) for job in jobs]
        samples = sum(len(batch) for job in jobs for batch in job.batches)
        with _one_blas_thread():
            if samples * (self.blueprint.flops or 0) <= WORTH_A_THREAD * len(jobs):
                return [self._update(*item) for item in work]
            return _workers.map(lambda item: self._update(*item), work, parallel=True)

    def tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        return {
            "hidden.weight": self._weights,
            "hidden.bias": self._biases,
            "beta": vector.reshape(self._units, -1),
        }

    def load(self, tensors: Mapping[str, np.ndarray], base: str = "") -> Vector:
        self._weights, self._biases = tensors["hidden.weight"], tensors["hidden.bias"]
        return self.from_numpy(tensors["beta"])

    def _update(self, job: Job, kept: Batch | None) -> tuple[Vector, State]:
        """One update for all the job's batches, which equals an update for each in turn."""
        if not len(job.batches):
            return job.weights, job.state
        if job.hook:
            raise RunError("rvfl is solved in closed form, so it has no gradient for a hook")
        beta = job.weights.reshape(self._units, -1)
        if job.state is None:
            root = math.sqrt(self._ridge) * np.eye(self._units, order="F")
        else:
            root = job.state.root.copy(order="F")
        pull, squares, samples = np.zeros_like(beta), 0.0, np.concatenate(job.batches)
        for number, rows in enumerate(_blocks(samples)):
            inputs, labels = (
                self._rows(kept, rows)
                if kept
                else self._drawn(job.shard, rows, derive_seed(job.seed, number), self._inputs)
            )
            hidden = self._hidden(inputs)
            errors = self._wanted(labels) - hidden @ beta
            pull += hidden.T @ errors
            squares += np.vdot(errors, errors)
            panel = min(self._units, 8 if len(rows) < 64 else 16)
            root, *_ = lapack.dtpqrt(0, panel, root, hidden, overwrite_a=True)
        change, _ = lapack.dpotrs(root, pull)
        return self.from_numpy(beta + change), Solved(root, np.float64(squares / len(samples)))

    def _hidden(self, inputs: np.ndarray) -> np.ndarray:
        # This form of the sigmoid cannot overflow.
        return 0.5 + 0.5 * np.tanh(0.5 * (inputs @ self._weights + self._biases))

    def _prepare(self, features: np.ndarray) -> np.ndarray:
        rows = features.reshape(len(features), len(self._weights))
        # No node knows the range of everyone's encoded features, so they are squashed into (−1, 1).
        return rows / (1 + np.abs(rows)) if self._upstream else rows

    def _targets(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def _rows(self, batch: Batch, positions: np.ndarray) -> Batch:
        return (
            batch
            if len(positions) == len(batch[1]) and (np.diff(positions) == 1).all()
            else (batch[0][positions], batch[1][positions])
        )

    def _test_piece(self, lazy: bool) -> int:
        return _ROWS_AT_ONCE if lazy else sys.maxsize

    def _wanted(self, labels: np.ndarray) -> np.ndarray:
        if self.task.kind == "amounts":
            return labels[:, None]
        one_hot = (labels[:, None] == np.arange(self.dataset.outputs)).astype(np.float64)
        return 2 * one_hot[:, 1:] - 1 if self.dataset.outputs == 2 else one_hot

    def _for_scoring(self, features: np.ndarray) -> np.ndarray:
        return self._last_hidden(self.initial(), self._inputs(features))

    def _last_hidden(self, vector: Vector, inputs: np.ndarray) -> np.ndarray:
        hidden = np.empty((len(inputs), self._units))

        def fill(rows: np.ndarray) -> None:
            hidden[rows] = self._hidden(inputs[rows])

        with _one_blas_thread():
            _workers.map(fill, _blocks(np.arange(len(inputs))), parallel=True)
        return hidden

    def _marked(self, members: Sequence[Vector], batch: Batch) -> Marked:
        hidden, labels = batch
        return Marked(
            self.task.kind,
            self._outputs(members, hidden),
            labels[:, None] if self.task.kind == "amounts" else labels,
        )

    def _decisions(self, members: Sequence[Vector], inputs: np.ndarray) -> np.ndarray:
        outputs = self._outputs(members, inputs)
        return outputs[:, 0] if self.task.kind == "amounts" else outputs.argmax(1)

    def _outputs(self, members: Sequence[Vector], hidden: np.ndarray) -> np.ndarray:
        with _one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            each = (hidden @ vector.reshape(self._units, -1) for vector in members)
            outputs = self._finite(sum(each, np.zeros(1)) / len(members), "outputs")
        return np.hstack([-outputs, outputs]) if self.dataset.outputs == 2 else outputs


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, max(1, math.ceil(len(rows) / _ROWS_AT_ONCE)))
