"""Features as they were read."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netsim.data.table_columns import Column


@dataclass(frozen=True, eq=False)
class TableInputs:
    """Columns of numbers and categories."""

    columns: Sequence[Column]

    @classmethod
    def of(cls, matrix: np.ndarray) -> "TableInputs":
        by_column = np.ascontiguousarray(matrix.T, np.float64)
        return cls([Column(str(index + 1), values) for index, values in enumerate(by_column)])

    def fingerprints(self) -> Iterator[bytes]:
        """For each sample, bytes that are equal only for equal samples."""
        # Adding zero turns -0.0 into 0.0.
        matrix = np.stack([column.values for column in self.columns], axis=1) + 0.0
        return map(np.ndarray.tobytes, matrix)


@dataclass(frozen=True, eq=False)
class ArrayInputs:
    """Images or signals with channels first, read only when their values are needed."""

    shape: tuple[int, ...]
    """Empty where a sample is not one array of one shape."""
    itemsize: int
    read: Callable[[], np.ndarray]
    identities: Sequence[bytes] | None = None
    """Checksums that tell duplicates apart without reading."""
    fetch: Callable[[np.ndarray], np.ndarray] | None = None
    """Reads some of the samples, where they are too many or too random to keep."""

    def take(self, ids: np.ndarray) -> np.ndarray:
        return self.fetch(ids).reshape(-1, *self.shape) if self.fetch else self.array[ids]

    @cached_property
    def array(self) -> np.ndarray:
        return self.read().reshape(-1, *self.shape)

    def fingerprints(self) -> Iterator[bytes]:
        if self.identities is not None:
            return iter(self.identities)
        return (hashlib.sha256(sample.tobytes()).digest() for sample in self.array)
