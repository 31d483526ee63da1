"""What learning needs of data, and the values that it takes and gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Vector: TypeAlias = np.ndarray
"""A model's value, flat and read-only: its trainable parameters, then its buffers."""

State: TypeAlias = Any
"""What an agency keeps between jobs: its optimizer's moments, or RVFL's P, and the last job's `loss`. Never
changed in place."""

Encoder: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""A frozen feature extractor, from a data set's features to one row for each sample."""


class Shard(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def count(self) -> int: ...
    @property
    def target_scale(self) -> tuple[float, float]: ...
    def features(self) -> np.ndarray: ...
    def labels(self) -> np.ndarray: ...


class Dataset(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def count(self) -> int: ...
    @property
    def declared(self) -> bool: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def outputs(self) -> int: ...
    @property
    def test(self) -> Shard: ...


class Job(NamedTuple):
    """One agency's training: a step for each batch, which lists positions in the shard."""

    weights: Vector
    state: State | None
    shard: Shard
    batches: Sequence[np.ndarray]
    seed: int
    hook: Callable[[], Callable[[np.ndarray, np.ndarray], np.ndarray]] | None = None
    """Gives what turns a gradient and the weights into the gradient to follow."""


class Score(NamedTuple):
    """By the task's metric. A class with no test sample has an accuracy of NaN."""

    value: float
    per_class: tuple[float, ...] | None
