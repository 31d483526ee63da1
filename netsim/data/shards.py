"""Samples held in one place."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from netsim.checksums import digest
from netsim.data.given import Batch
from netsim.data.source import Schema, Source
from netsim.data.table_columns import Column
from netsim.errors import InputError

_MOST_KEPT_VALUES = 2.5e8


def undeclared(what: str) -> InputError:
    return InputError(f"{what} needs real data, and [data] declares only sizes; give data.name or data.path")


class Scaling(Protocol):
    """What rows need of a `Preparation`."""

    @property
    def key(self) -> str: ...
    @property
    def target_scale(self) -> tuple[float, float]: ...
    def features(self, rows: "Rows") -> np.ndarray: ...
    def draw(self, rows: "Rows", coded: bool) -> Batch: ...


class Whole(Protocol):
    """What rows, and their preparation, need of the `RealDataset` that they are part of."""

    key: str
    classes: list[str]
    sample_size: float
    source: Source
    train: np.ndarray

    @property
    def test(self) -> "Rows": ...
    @property
    def categories(self) -> list[np.ndarray | None]: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def preparation(self) -> Scaling: ...


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Counted:
    """A shard of declared data, which has only a count from each agency."""

    sample_size: float
    owner: str
    counts: tuple[tuple[str, int], ...]

    @property
    def key(self) -> str:
        if len(self.counts) == 1:
            return f"{self.owner}:{self.count}"
        return digest(self.owner, self.counts)

    @property
    def count(self) -> int:
        return self.counts[0][1] if len(self.counts) == 1 else sum(count for _, count in self.counts)

    @property
    def size(self) -> float:
        return self.count * self.sample_size

    def labels(self) -> np.ndarray:
        raise undeclared("training")

    def draw(self, positions: np.ndarray | None = None, coded: bool = False) -> Batch:
        raise undeclared("training")

    @property
    def lazy(self) -> bool:
        return False

    @property
    def target_scale(self) -> tuple[float, float]:
        raise undeclared("training")

    def class_counts(self) -> dict[str, int]:
        return {}

    def origins(self) -> dict[str, int]:
        return _summed(self.counts)


class Origin(NamedTuple):
    """An agency that samples came from, and the positions of the columns that it kept back."""

    agency: str
    withheld: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """A shard of real data. It refers to the data set's features, and holds only what differs from them."""

    dataset: Whole
    owner: str
    ids: np.ndarray
    """The samples' positions in the data set as it was read."""
    targets: np.ndarray
    """Positions in `names`, or amounts."""
    names: Sequence[str]
    """The data set's classes, then any label that is foreign to it."""
    sources: tuple[Origin, ...]
    source_ids: np.ndarray
    """Each sample's position in `sources`."""
    edited: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Columns whose values were transformed, by position."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The owner's own name for each class that it calls differently."""
    preparation: Scaling | None = None
    """That of the model which these samples are for. Outside a run it is the data set's."""

    def __post_init__(self) -> None:
        # Shards are shared between the runs of a sweep.
        self.ids.flags.writeable = False

    @classmethod
    def held_by(cls, owner: str, dataset: Whole, ids: np.ndarray) -> "Rows":
        labels = dataset.source.labels[ids]
        return cls(
            dataset, owner, ids, labels, dataset.classes, (Origin(owner),), np.zeros(len(ids), np.int32)
        )

    @cached_property
    def key(self) -> str:
        withheld = [self.withheld(index) for index in self._withheld_columns]
        edits = [part for edit in sorted(self.edited.items()) for part in edit]
        foreign = list(self.names[len(self.dataset.classes) :])
        content = (self.ids, self.targets, foreign, self._withheld_columns, *withheld, *edits)
        return digest(self.dataset.key, self.owner, self.preparation and self.preparation.key, *content)

    @property
    def count(self) -> int:
        return len(self.ids)

    @cached_property
    def size(self) -> float:
        """Bytes on the network."""
        if not self._withheld_columns:
            return self.count * self.dataset.sample_size
        width = len(self.dataset.source.columns) + 1
        cells = self.count * width - sum(int(self.withheld(index).sum()) for index in self._withheld_columns)
        return cells * self.dataset.sample_size / width

    def labels(self) -> np.ndarray:
        """Class indices as int64, or unscaled targets as float64."""
        return self.targets.copy()

    def features(self) -> np.ndarray:
        """Scaled float32 inputs, made anew at each call."""
        return (self.preparation or self.dataset.preparation).features(self)

    def draw(self, positions: np.ndarray | None = None, coded: bool = False) -> Batch:
        """Some of the samples, or all, as the model takes them. With `coded`, the targets are as in `labels`."""
        rows = self if positions is None else self.take(positions)
        return (self.preparation or self.dataset.preparation).draw(rows, coded)

    @cached_property
    def lazy(self) -> bool:
        """Whether to `draw` each batch anew, since the samples are random or too large to keep as inputs."""
        source = self.dataset.source
        if source.given:
            return source.given.lazy(self.ids)
        return len(source.labels) * math.prod(getattr(source.inputs, "shape", (0,))) > _MOST_KEPT_VALUES

    @property
    def target_scale(self) -> tuple[float, float]:
        """The mean and deviation by which a model standardises the labels of a regression."""
        return (self.preparation or self.dataset.preparation).target_scale

    def class_counts(self) -> dict[str, int]:
        """The samples of each class that is present."""
        if not self.names:
            return {}
        return _summed(zip(self.names, np.bincount(self.targets).tolist(), strict=False))

    def origins(self) -> dict[str, int]:
        """How many of the samples come from each agency."""
        present, counts = np.unique(self.source_ids, return_counts=True)
        return _summed(zip((self.sources[index].agency for index in present), counts.tolist(), strict=True))

    def column(self, index: int) -> Column:
        """One feature column as the holder sees it: transformed, and empty where it was withheld."""
        column = self.dataset.source.columns[index]
        values = self.edited[index] if index in self.edited else column.values[self.ids]
        if index in self._withheld_columns:
            values = np.where(self.withheld(index), np.nan, values)
        return replace(column, values=values)

    def columns(self) -> list[Column]:
        return [self.column(index) for index in range(len(self.dataset.source.columns))]

    def withheld(self, index: int) -> np.ndarray:
        """Whether each sample came without this column."""
        return np.array([index in origin.withheld for origin in self.sources])[self.source_ids]

    def take(self, positions: np.ndarray) -> "Rows":
        return replace(
            self,
            ids=self.ids[positions],
            targets=self.targets[positions],
            source_ids=self.source_ids[positions],
            edited={index: values[positions] for index, values in self.edited.items()},
        )

    def relabelled(self, names: Sequence[str]) -> "Rows":
        """With a new name for each of `self.names`."""
        known = list(dict.fromkeys([*self.dataset.classes, *names]))
        return replace(self, names=known, targets=_recoded(self.targets, names, known), aliases={})

    @cached_property
    def _withheld_columns(self) -> list[int]:
        return sorted({index for origin in self.sources for index in origin.withheld})


Shard: TypeAlias = Counted | Rows
"""Immutable. Two with the same `key` give the same features and labels."""


def real(shard: Shard, what: str) -> Rows:
    if not isinstance(shard, Rows):
        raise undeclared(what)
    return shard


def pool(shards: Iterable[Shard]) -> Shard:
    """The samples of all `shards`, in order, held by the owner of the first."""
    first, *rest = shards
    parts = [shard for shard in (first, *rest) if shard.count]
    if len(parts) < 2:
        return parts[0] if parts else first
    if isinstance(first, Counted):
        return replace(first, counts=tuple(pair for p in parts for pair in p.origins().items()))
    return join([part for part in parts if isinstance(part, Rows)], first.owner)


def join(parts: Sequence[Rows], owner: str) -> Rows:
    dataset = parts[0].dataset
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    firsts = np.cumsum([0] + [len(part.sources) for part in parts])
    edited = sorted({index for part in parts for index in part.edited})
    return Rows(
        dataset,
        owner,
        ids=np.concatenate([part.ids for part in parts]),
        targets=np.concatenate([_recoded(part.targets, part.names, names) for part in parts]),
        names=names,
        sources=tuple(origin for part in parts for origin in part.sources),
        source_ids=np.concatenate([part.source_ids + n for part, n in zip(parts, firsts, strict=False)]),
        edited={index: np.concatenate([part.column(index).values for part in parts]) for index in edited},
    )


def _recoded(targets: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    if old == new:
        return targets
    position = {name: index for index, name in enumerate(new)}
    return np.array([position[name] for name in old], np.int64)[targets]


def _summed(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for name, count in counts:
        totals[name] += count
    return dict(+totals)
