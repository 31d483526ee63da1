"""A user's torch datasets, whose samples reach the user's model as they are."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from netsim.data.table_columns import pick
from netsim.errors import InputError, some

Batch = tuple[Any, Any]
"""A model's inputs and their targets. The inputs are a tensor, or a dict or a tuple of them."""

_TARGET_KEYS = ("labels", "label", "targets", "target", "y", "label_ids", "mask")


@dataclass(frozen=True)
class Batcher:
    """How a dataset's samples become a batch."""

    collate: Callable[[list], Any] | None
    target: str | None
    """A key of a dict, or a place in a tuple."""

    def __call__(self, samples: list) -> Batch:
        from torch.utils.data import default_collate

        if self.collate:
            return self.split(as_tensors(self.collate(samples), whole_sample=True))
        return self.split(default_collate([as_tensors(sample, whole_sample=True) for sample in samples]))

    def split(self, batch: Any) -> Batch:
        if isinstance(batch, Mapping):
            key = self.target and pick(self.target, map(str, batch), "data.target", "key of a sample called")
            key = key or next((name for name in _TARGET_KEYS if name in batch), None)
            if key is None:
                raise InputError(
                    f"a sample has the keys {some(batch)}, and no `labels`; add that, or name its target in "
                    "data.target. For a Hugging Face language model, `labels` is a copy of `input_ids`"
                )
            return {name: value for name, value in batch.items() if name != key}, batch[key]
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise InputError(
                "a sample is no (features, label) pair, and no dict with `labels`; an autoencoder's is (x, x)"
            )
        places = [str(place + 1) for place in range(len(batch))]
        place = places.index(pick(self.target or places[-1], places, "data.target", "place in a sample"))
        inputs = (*batch[:place], *batch[place + 1 :])
        return inputs[0] if len(inputs) == 1 else inputs, batch[place]


def as_tensors(value: Any, whole_sample: bool = False) -> Any:
    """Arrays, pictures and lists of numbers as tensors. Torch would take a list for so many samples' fields."""
    import torch

    if isinstance(value, torch.Tensor | str | int | float) or hasattr(value, "_fields"):
        return value
    if isinstance(value, Mapping):
        return {key: as_tensors(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        first = value
        while isinstance(first, list) and first and not whole_sample:
            first = first[0]
        return torch.tensor(value) if isinstance(first, int | float) else tuple(map(as_tensors, value))
    if hasattr(value, "getbands"):
        value = np.moveaxis(np.atleast_3d(np.asarray(value)), -1, 0)
    if isinstance(value, np.ndarray | np.generic):
        return torch.from_numpy(np.array(value)) if value.dtype.kind in "biufc" else value.tolist()
    return value


class Labels(NamedTuple):
    """What the targets are like, over all the samples."""

    shape: tuple[int, ...] | None = ()
    """Of one sample's; None where it varies."""
    integer: bool = True
    binary: bool = False
    shares: bool = False
    """Whether each is a row of chances that add up to 1."""
    greatest: float = 0

    @property
    def single(self) -> bool:
        """Whether each sample has one class or one amount."""
        return self.shape in ((), (1,)) or (self.shares and self.binary)

    def outputs(self, task: str) -> tuple[int, tuple[int, ...]]:
        """For several labels: the outputs at each position, and the shape of them all, which is (0,) if it varies."""
        if task == "classification" and not self.shares:
            classes = max(2, int(self.greatest) + 1)
            return classes, (classes, *self.shape) if self.shape else (0,)
        return self.shape[0] if self.shape and len(self.shape) != 2 else 1, self.shape or (0,)


@dataclass(eq=False)
class OwnDataset:
    """One dataset of a function's."""

    dataset: Any
    batcher: Batcher
    site: str | None
    is_test: bool
    stored: Batch | None = None
    """All its samples as one batch, unless they are large, random or of several shapes."""


@dataclass(eq=False)
class Given:
    """Draws follow the global random generators, which the caller seeds."""

    parts: list[OwnDataset]
    labels: Labels
    raw_labels: np.ndarray
    """Each sample's single label as it was given, or else zeros."""
    sample_bytes: float
    tokens: float | None
    extremes: list[int]
    """The samples with the greatest whole numbers among the inputs and the targets."""
    large: bool
    codes: np.ndarray | None = None
    """Each sample's class, where the model learns those in place of its raw label."""

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *(len(part.dataset) for part in self.parts)])

    @cached_property
    def distinct_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """In order, with the first sample that has each."""
        return np.unique(self.raw_labels, return_index=True)

    def lazy(self, ids: np.ndarray) -> bool:
        """Whether these samples have to be fetched again for each batch."""
        return self.large or any(self.parts[owner].stored is None for owner in np.unique(self._owners(ids)))

    def samples(self, ids: np.ndarray) -> list:
        owners = self._owners(ids)
        places = (ids - self._starts[owners]).tolist()
        return [
            self.parts[owner].dataset[place] for owner, place in zip(owners.tolist(), places, strict=True)
        ]

    def copies(self, ids: np.ndarray) -> list:
        """Like `samples`, which may be views that keep a whole dataset alive."""
        from torch import Tensor
        from torch.utils._pytree import tree_map_only

        return tree_map_only(Tensor, Tensor.clone, self.samples(ids))

    def batch(self, ids: np.ndarray) -> Batch:
        import torch
        from torch.utils._pytree import tree_map

        owners = self._owners(ids)
        present = np.unique(owners).tolist()
        if any(self.parts[owner].stored is None for owner in present):
            return self.parts[present[0]].batcher(self.samples(ids))
        pieces: list[Batch] = []
        for owner in present:
            places = torch.from_numpy(ids[owners == owner] - self._starts[owner])
            pieces.append(
                tree_map(lambda each, places=places: each.detach()[places], self.parts[owner].stored)
            )
        if len(pieces) == 1:
            return pieces[0]
        order = torch.from_numpy(np.argsort(np.argsort(owners, kind="stable")))
        return tree_map(lambda *each: torch.cat(each)[order], *pieces)

    def _owners(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, ids, "right") - 1


def single_labels(targets: Any) -> np.ndarray:
    """One for each sample, from numbers, texts or one-hot rows."""
    if not hasattr(targets, "numpy"):
        return np.asarray(targets)
    rows = targets.detach().reshape(len(targets), -1)
    if rows.shape[1] > 1:
        return rows.argmax(1).numpy()
    return (rows[:, 0].double() if rows.is_floating_point() else rows[:, 0]).numpy()


@dataclass(frozen=True)
class Examples:
    """A few samples to size a model by and to try it on, without the datasets that they came from."""

    key: str
    samples: list = field(compare=False, repr=False)
    batcher: Callable[[list], Batch] = field(compare=False, repr=False)
    labels: Labels = field(default=Labels(), compare=False)
    codes: Sequence[int] | None = field(default=None, compare=False)
    values: tuple[float, ...] = field(default=(), compare=False)
    """The classes of single labels, as numbers."""
    target: str | None = field(default=None, compare=False)
    """The field that the user has named as the target. Others may then be of no use to the model."""

    def __len__(self) -> int:
        return len(self.samples)

    def batch(self, indices: Sequence[int]) -> Batch:
        import torch

        indices = [index % len(self) for index in indices]
        inputs, targets = self.batcher([self.samples[index] for index in indices])
        return inputs, targets if self.codes is None else torch.tensor([self.codes[at] for at in indices])


def examples_of(inputs: Any) -> Examples:
    """From one batch of inputs that has no targets."""
    from torch import Tensor
    from torch.utils._pytree import tree_leaves, tree_map_only

    count = next((len(leaf) for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor) and leaf.ndim), 0)
    if not count:
        raise InputError(
            "the model takes one or more samples as a batch: an array, or a dict or a tuple of arrays"
        )
    return Examples(
        uuid.uuid4().hex,
        list(range(min(count, 3))),
        lambda rows: (tree_map_only(Tensor, lambda each: each[rows], inputs), None),
    )
