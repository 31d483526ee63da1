"""What learning needs of data, and the values that it takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from netsim.errors import InputError, some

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


@dataclass(frozen=True)
class Blueprint:
    name: str
    size: float
    """Bytes in a message: the trainable parameters and the buffers."""
    parameters: int
    """How many values are trained. They come first in the vector."""
    length: int
    """How many values the vector holds."""
    flops: float | None
    """Operations for one training sample, forward plus backward. Like torch, we count only products of
    matrices and convolutions."""
    forward_flops: float | None
    itemsize: int = 4
    frozen_size: float = 0
    """Bytes that never change, and so are sent once."""
    feature_size: int | None = None
    """The width of the last hidden layer."""
    input_shape: tuple[int, ...] = ()
    uncounted: tuple[str, ...] = ()
    """Operations whose cost is unknown. A model that has any has no `flops`."""

    magnified: float = 1
    """How many values are charged for each one that is trained."""
    batch_size: int = 1
    tokens: float | None = None
    """In one sample."""

    def charged(self, count: int) -> int:
        """How many values are paid for when so many of the vector's are sent or encrypted."""
        return round(count * self.magnified)

    def require_flops(self) -> None:
        """Refuses a compute rate in FLOP/s for a model whose operations are not known."""
        if self.flops is not None:
            return
        if self.name == "declared":
            raise InputError(
                "a compute rate in FLOP/s needs the model's cost; set model.flops, or use samples/s"
            )
        cause = (
            f"uses {some(f'`{name}`' for name in self.uncounted)}, which cannot be counted"
            if self.uncounted
            else "has no product of matrices or convolution to count"
        )
        raise InputError(
            f"a compute rate in FLOP/s needs the model's cost, and model `{self.name}` {cause}; "
            "use samples/s, which `netsim calibrate` measures"
        )


class Job(NamedTuple):
    """One agency's training: a step for each batch, which lists positions in the shard."""

    weights: Vector
    state: State | None
    shard: Shard
    batches: Sequence[np.ndarray]
    seed: int
    hook: Callable[[], Callable[[np.ndarray, np.ndarray], np.ndarray]] | None = None
    """Gives what turns a gradient and the weights into the gradient to follow."""
    flip: float = 0
    """An attacker reverses the change in the parameters, and makes it this many times as large."""


class Score(NamedTuple):
    """By the task's metric. A class with no test sample has an accuracy of NaN."""

    value: float
    per_class: tuple[float, ...] | None
