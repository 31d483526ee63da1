"""A data set as it was read: what every reader returns, before any seed comes in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from netsim.checksums import digest
from netsim.data.copies import individuals
from netsim.data.given import Examples, Given
from netsim.data.inputs import ArrayInputs, TableInputs
from netsim.data.settings import Dialect
from netsim.data.table_columns import Column
from netsim.seeds import global_generators

_TARGET_RANGES = 10
_EXAMPLES = 8


@dataclass(frozen=True)
class Schema:
    """What is known of a data set without its rows."""

    input_shape: tuple[int, ...]
    features: dict[str, list[str] | None]
    """A table's columns, with the categories of those that have them."""
    site: dict[str, list[str] | None]
    """Likewise the column of sites, if there is one."""
    target: str
    classes: list[str]
    header: bool | None
    names: tuple[str, ...]
    dialect: Dialect
    outputs: int = 0
    label_shape: tuple[int, ...] = ()
    """Where a sample has several labels, that of their outputs."""
    renamed: bool = False
    """Whether even a user's model learns positions in `classes`, since the labels are texts or were relabelled."""
    given_shape: tuple[int, ...] | None = None


@dataclass(eq=False)
class Source:
    inputs: TableInputs | ArrayInputs
    target: Column
    """It has categories if the task is classification, and is never missing."""
    is_test: np.ndarray | None = None
    site: Column | None = None
    unused: Sequence[Column] = ()
    """Columns that are not features, which an agency's policy can still ask about."""
    notes: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    given: Given | None = None
    """The datasets of a user's function."""
    task: str = "classification"
    """Or `regression`, or `multi-label`."""

    @property
    def single(self) -> bool:
        """Whether each sample has one label. If not, `target` is zeros."""
        return self.given is None or self.given.labels.single

    @cached_property
    def classes(self) -> list[str]:
        return list(self.target.categories or ())

    @cached_property
    def labels(self) -> np.ndarray:
        return self.target.values.astype(np.int64 if self.classes else np.float64)

    @property
    def columns(self) -> Sequence[Column]:
        return self.inputs.columns if isinstance(self.inputs, TableInputs) else ()

    @property
    def sample_size(self) -> float:
        if isinstance(self.inputs, TableInputs) and self.single:
            return 4 * (len(self.columns) + 1)
        label = 0 if not self.single else 1 if 0 < len(self.classes) <= 256 else 4
        if self.given:
            return self.given.sample_bytes + label
        assert isinstance(self.inputs, ArrayInputs)
        return math.prod(self.inputs.shape) * self.inputs.itemsize + label

    @cached_property
    def key(self) -> str:
        """The same for a table's content in any file format."""
        columns = [*self.columns, self.target, *self.unused, *([self.site] if self.site else [])]
        parts: list[object] = [part for column in columns for part in (column.values, column.categories)]
        if isinstance(self.inputs, ArrayInputs) or self.given:
            parts += [getattr(self.inputs, "shape", None), list(self.checksums.values()), self.task]
        return digest(self.is_test, *parts)

    @cached_property
    def examples(self) -> Examples:
        given = self.given
        assert given is not None
        trained = np.arange(len(self.labels)) if self.is_test is None else np.flatnonzero(~self.is_test)
        ids = trained[np.linspace(0, len(trained) - 1, _EXAMPLES, dtype=int)]
        with global_generators(0):
            samples = given.copies(ids)
        batcher, codes = given.parts[0].batcher, None if given.codes is None else given.codes[ids].tolist()
        values = range(len(self.classes)) if codes else np.unique(given.raw_labels) if self.classes else ()
        labels = (
            given.labels._replace(greatest=len(self.classes) - 1, integer=True) if codes else given.labels
        )
        return Examples(self.key, samples, batcher, labels, codes, tuple(map(float, values)), batcher.target)

    @cached_property
    def given_shape(self) -> tuple[int, ...] | None:
        with global_generators(0):
            inputs, _ = self.examples.batch([0])
        return tuple(inputs.shape[1:]) if hasattr(inputs, "shape") else None

    @cached_property
    def groups(self) -> np.ndarray:
        """Each sample's class, or the tenth of the target's range in which it lies."""
        if self.classes:
            return self.labels
        edges = np.quantile(self.labels, np.arange(1, _TARGET_RANGES) / _TARGET_RANGES)
        return np.searchsorted(edges, self.labels)

    @cached_property
    def _same_features(self) -> np.ndarray:
        seen: dict[bytes, int] = {}
        return np.array([seen.setdefault(mark, row) for row, mark in enumerate(self.inputs.fingerprints())])

    @cached_property
    def individuals(self) -> np.ndarray:
        """For each sample, the first one of which it is a copy. Samples equal by chance are not copies."""
        return individuals(self._same_features, self.originals, self.columns)

    @cached_property
    def originals(self) -> np.ndarray:
        """For each sample, the first one with the same features and label."""
        labels, label_codes = np.unique(self.labels, return_inverse=True)
        pairs = self._same_features * len(labels) + label_codes
        _, firsts, copies = np.unique(pairs, return_index=True, return_inverse=True)
        return firsts[copies]
