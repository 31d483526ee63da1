"""From features as they were read to a model's inputs. A fitted scaler is plain numbers, so it can be saved.

Inputs are standardised or, where they have to be `bounded`, scaled from their range to [−1, 1]. What never
varied in the fitted rows taught the model nothing, and so stays the same whatever is given later.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from netsim.data.table_columns import Column

_VALUES_AT_ONCE = 1 << 16  # They fit the cache.


@dataclass(frozen=True)
class Amount:
    """A number less `centre`, times `factor`. A gap takes the median."""

    median: float
    centre: float
    factor: float

    @classmethod
    def fit(cls, values: np.ndarray, bounded: bool) -> "Amount":
        present = values[~np.isnan(values)]
        if not len(present) or (low := present.min()) == (high := present.max()):
            return cls(0.0, 0.0, 0.0)
        median = float(np.median(present))
        filled = np.nan_to_num(values, nan=median)
        centre, spread = ((low + high) / 2, (high - low) / 2) if bounded else (filled.mean(), filled.std())
        return cls(median, float(centre), float(1 / spread))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return ((np.nan_to_num(values, nan=self.median) - self.centre) * self.factor)[:, None]


@dataclass(frozen=True)
class OneHot:
    """An input for each category, which is `off` for any other and for a gap."""

    codes: list[int]
    """Each input's category, or −1 where the fitted rows never had it."""
    off: int

    @classmethod
    def fit(cls, values: np.ndarray, codes: np.ndarray, bounded: bool) -> "OneHot":
        return cls(np.where(np.isin(codes, values), codes, -1).astype(int).tolist(), -1 if bounded else 0)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.where(values[:, None] == self.codes, np.int8(1), np.int8(self.off))


@dataclass(frozen=True)
class TableScaler:
    columns: list[Amount | OneHot]

    @classmethod
    def fit(
        cls, columns: Sequence[Column], categories: Sequence[np.ndarray | None], bounded: bool
    ) -> "TableScaler":
        """`categories` are those of each column that have an input."""
        return cls(
            [
                Amount.fit(column.values, bounded)
                if codes is None
                else OneHot.fit(column.values, codes, bounded)
                for column, codes in zip(columns, categories, strict=True)
            ]
        )

    def apply(self, columns: Sequence[Column]) -> np.ndarray:
        widths = [len(fit.codes) if isinstance(fit, OneHot) else 1 for fit in self.columns]
        inputs = np.empty((len(columns[0].values), sum(widths)), np.float32)
        blocks = np.split(inputs, np.cumsum(widths)[:-1], axis=1)
        for block, column, fit in zip(blocks, columns, self.columns, strict=True):
            block[:] = fit.apply(column.values)
        return inputs


@dataclass(frozen=True)
class ArrayScaler:
    """Each channel less its centre, times its factor."""

    centres: list[float]
    factors: list[float]

    @classmethod
    def fit(cls, array: np.ndarray, rows: np.ndarray, bounded: bool) -> "ArrayScaler":
        # Sums are taken about one sample's mean, so that a large offset does not drown the variance.
        pivot = array[rows[0]].reshape(array.shape[1], -1).mean(axis=1, dtype=np.float64)
        sums, squares, lows, highs = [], [], [], []
        for _, values in _by_channel(array, rows):
            shifted = values - pivot[:, None]
            lows.append(values.min(axis=(0, 2)) - pivot)
            highs.append(values.max(axis=(0, 2)) - pivot)
            sums.append(shifted.sum(axis=(0, 2)))
            squares.append(np.einsum("ncv,ncv->c", shifted, shifted))
        low, high = np.min(lows, axis=0), np.max(highs, axis=0)
        count = len(rows) * math.prod(array.shape[2:])
        mean = np.sum(sums, axis=0) / count
        deviation = np.sqrt(np.maximum(np.sum(squares, axis=0) / count - mean**2, 0))
        centre, spread = ((low + high) / 2, (high - low) / 2) if bounded else (mean, deviation)
        factors = np.divide(1, spread, out=np.zeros_like(spread), where=low < high)
        return cls((pivot + centre).tolist(), factors.tolist())

    def apply(self, array: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(array)) if rows is None else rows
        inputs = np.empty((len(rows), *array.shape[1:]), np.float32)
        for part, values in _by_channel(array, rows):
            # Rounding to float32 comes last, when any large offset is gone.
            shifted = values - np.array(self.centres)[:, None]
            np.multiply(shifted, np.array(self.factors)[:, None], out=inputs[part].reshape(values.shape))
        return inputs


def _by_channel(array: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """A few of the rows at a time, as samples × channels × values."""
    step = max(1, _VALUES_AT_ONCE // math.prod(array.shape[1:]))
    for start in range(0, len(rows), step):
        values = array[rows[part := slice(start, start + step)]]
        yield part, values.reshape(*values.shape[:2], -1)
