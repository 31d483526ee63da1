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

Batch: TypeAlias = tuple[Any, Any]
"""A model's inputs, and their targets."""

Encoder: TypeAlias = Callable[[Any], np.ndarray]
"""A frozen feature extractor, from a data set's features to one row for each sample."""


class Shard(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def count(self) -> int: ...
    @property
    def lazy(self) -> bool: ...
    @property
    def target_scale(self) -> tuple[float, float]: ...
    def draw(self, positions: np.ndarray | None = None, coded: bool = False) -> Batch: ...
    def labels(self) -> np.ndarray: ...


class Dataset(Protocol):
    task: str
    count: int
    declared: bool
    classes: list[str]
    outputs: int
    tokens: float | None
    raw_sample_size: float
    label_shape: tuple[int, ...]
    given_shape: tuple[int, ...] | None
    examples: Any

    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def test(self) -> Shard: ...
    @property
    def test_sites(self) -> np.ndarray | None: ...


@dataclass(frozen=True)
class Task:
    """How a model takes a batch, and how its outputs meet the targets."""

    kind: str | None
    """What it predicts: `classes`, yes-or-no `labels`, or `amounts`. With None, only its loss knows."""
    single: bool = True
    """Whether each sample has one label."""
    call: str = "whole"
    """The inputs go in `whole`, as `keywords`, `spread` over its parameters, or only the `first` of them."""
    spare: tuple[str, ...] = ()
    """Keys of the inputs that it has no parameter for."""
    cast: str | None = None
    """The type that floating inputs need to be in."""
    takes_targets: str | None = None
    """Its parameter for them, if it has one."""
    has_loss: bool = False
    classes_last: bool = True
    """Otherwise they come right after the samples, as for an image's pixels."""
    next_token: bool = False
    """Whether each output is for the label after its own."""
    output: int | None = None
    """Which of its output tensors holds the predictions, where that is not the usual one."""
    link: str = "logit"
    """Its outputs are `logit`s or amounts, `chance`s, a `level` to be near 0 or 1, or amounts before a `sigmoid`."""
    ignored: int = -100
    """The label that does not count."""
    values: tuple[float, ...] = ()
    """The label that each output stands for, unless those are 0, 1, 2 and so on."""
    shape: tuple[int, ...] = ()
    """That which a built-in model's flat outputs are given."""
    fixed: tuple[str, ...] = ()
    """Its buffers that training leaves as they are, and so belong to its frozen part."""


@dataclass(frozen=True)
class Samples:
    """What a model has to fit."""

    shape: tuple[int, ...] | None
    outputs: int
    classifies: bool = True
    examples: Any = None
    """Some of them, where they are the user's own and go in as they are. Otherwise they are made up."""
    task: Task | None = None
    """Where it is known already."""
    declared: bool = False
    of_tokens: bool = False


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
    itemsize: float = 4
    frozen_size: float = 0
    """Bytes that never change, and so are sent once."""
    feature_size: int | None = None
    """The width of the last hidden layer."""
    input_shape: tuple[int, ...] = ()
    uncounted: tuple[str, ...] = ()
    """Operations whose cost is unknown. A model that has any has no `flops`."""

    task: Task = Task("classes")
    output_values: int = 1
    """For one sample."""
    trained_size: float | None = None
    """Its real bytes, where it is charged as a larger model."""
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
        if self.name == "declared" or self.trained_size:
            raise InputError(
                "a compute rate in FLOP/s needs the model's cost; set model.flops or data.tokens, or use samples/s"
            )
        cause = (
            f"uses {some(f'`{name}`' for name in self.uncounted)}, which cannot be counted"
            if self.uncounted
            else "has no product of matrices or convolution to count"
            if self.input_shape or self.task.kind
            else "cannot be run without data.shape or data.tokens"
        )
        raise InputError(
            f"a compute rate in FLOP/s needs the model's cost, and model `{self.name}` {cause}; "
            "set model.flops, or use samples/s, which `netsim calibrate` measures"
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
    rates: Sequence[float] | None = None
    """For each batch, the share of the learning rate that the schedule leaves."""

    def share(self, step: int) -> float:
        return self.rates[step] if self.rates else 1.0


class Score(NamedTuple):
    """By the task's metric. A class with no test sample has an accuracy of NaN."""

    value: float
    per_class: tuple[float, ...] | None
    by_site: dict[int, float]
    """On the test sets of those sites that have one."""
