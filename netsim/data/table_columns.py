"""A named column of numbers or categories, and names matched as people type them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from netsim.data.settings import as_name
from netsim.errors import InputError, suggest
from netsim.tables import find_column, fold


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, or positions in `categories`, as float64 with NaN for what is missing."""

    name: str
    values: np.ndarray
    categories: Sequence[str] | None = None

    @classmethod
    def of(cls, name: str, values: Sequence | np.ndarray) -> "Column":
        array = np.asarray(values)
        if array.dtype.kind in "iuf":
            return cls(name, array.astype(np.float64))
        distinct, codes = np.unique(
            array.astype(str) if array.dtype.kind == "S" else array, return_inverse=True
        )
        return cls(name, codes.astype(np.float64), distinct.tolist()).renamed(
            list(map(as_name, distinct.tolist()))
        )

    @property
    def count(self) -> int:
        """How many values are not missing."""
        return int(np.count_nonzero(~np.isnan(self.values)))

    def as_categories(self) -> "Column":
        if self.categories is not None:
            return self
        distinct, codes = np.unique(self.values, return_inverse=True)
        names = [as_name(value) for value in distinct.tolist() if not math.isnan(value)]
        return Column(self.name, np.where(np.isnan(self.values), np.nan, codes), names)

    def renamed(self, names: Sequence[str]) -> "Column":
        """With a new name for each category, in order. Those of one name are merged."""
        categories = sorted(set(names), key=natural)
        position = {name: index for index, name in enumerate(categories)}
        return Column(self.name, self.lookup([position[name] for name in names]), categories)

    def lookup(self, by_category: Sequence[float]) -> np.ndarray:
        """For each row, the entry of its category."""
        return np.array([*by_category, np.nan])[np.nan_to_num(self.values, nan=-1).astype(np.intp)]

    def distinct(self) -> np.ndarray:
        return np.unique(self.values[~np.isnan(self.values)])

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.name, self.values[rows], self.categories)


def number(name: str) -> float:
    """The number that a category's name spells, or NaN."""
    try:
        return float(name)
    except ValueError:
        return math.nan


def natural(name: str) -> tuple[float, str]:
    """A sort key that puts 9 before 10, and both before words."""
    value = number(name)
    return (math.inf if math.isnan(value) else value, name)


def spelling(name: str) -> str:
    """The same for `leeds` and `Leeds.`, while codes such as `a` and `A` stay apart."""
    return fold(name).rstrip(".") if len(name) > 2 else name


def pick(typed: str, known: Iterable[str], key: str, noun: str) -> str:
    """The known name that was meant by a setting. `key` and `noun` ("column", "class") word the error."""
    names = list(known)
    found = find_column(names, typed)
    if found is None:
        raise InputError(f"{key}: there is no {noun} `{typed}`; {suggest(typed, names)}")
    return found
