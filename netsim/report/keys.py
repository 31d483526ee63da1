"""Swept keys: which of them name the competitors, and which set the conditions that they race under."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from netsim.errors import InputError, some
from netsim.units import show

_CHOICES = ("case", "protocol", "training", "model.name", "stage")
DATA_SETS = ("data.name", "data.path")
DEFAULT = "default"
"""The value of a key in a run that does not set it."""
_FEW = 8
_NOUNS = {"agencies.count": "agencies", "data.name": "data", "model.name": "model"}
_PLAIN = ("case", "protocol", "protocol.name", "protocol.weights", "data.name", "model.name")


@dataclass(frozen=True)
class Key:
    """A swept column of the summary. Its values are ascending numbers, or else texts in the order swept."""

    column: str
    unit: str | None
    numeric: bool
    values: tuple[Any, ...]
    noun: str

    @property
    def timing(self) -> bool:
        """Whether it usually changes when things happen, and not what is learned."""
        return self.numeric and "s" in (self.unit or "").split("/")

    def text(self, value: Any) -> str:
        return _text(value, self.unit)

    def phrase(self, value: Any) -> str:
        """The value with enough of the key to be understood alone, such as `bandwidth 10 Mbit/s`."""
        text = self.text(value)
        if self.column == "agencies.count":
            return "1 agency" if text == "1" else f"{text} agencies"
        return text if self.column in _PLAIN else f"{self.noun} {text}"

    def find(self, wanted: Any) -> Any:
        """The swept value that `wanted` means, given as a number or as it is displayed."""
        for value in self.values:
            if isinstance(wanted, str) or not self.numeric:
                if self.text(value) == self.text(wanted):
                    return value
            elif math.isclose(value, wanted):
                return value
        choices = some(self.text(value) for value in self.values)
        raise InputError(f"no run has {self.column} = {wanted!r}; choose from {choices}")


def read_keys(summary: pd.DataFrame, axes: Sequence[Mapping[str, Any]]) -> tuple[pd.DataFrame, list[Key]]:
    """A copy of the summary with each key as numbers or else text, and the keys that vary, seed aside."""
    runs = summary.copy()
    for column in DATA_SETS:
        if column in runs and "case" in runs and runs[column].nunique() > 1:
            runs["case"] = runs.groupby(column, dropna=False)["case"].transform(_without_heading)
    axes = [axis for axis in axes if axis["column"] != "seed" and axis["column"] in runs]
    # Cases may bring their own data, and runs on different data are no rivals.
    swept = {axis["column"] for axis in axes}
    axes += [{"column": column} for column in DATA_SETS if column in runs and column not in swept]
    nouns = [_noun(axis["column"]) for axis in axes]
    keys = []
    for axis, noun in zip(axes, nouns, strict=True):
        column, unit = axis["column"], axis.get("unit")
        cells = runs[column]
        numeric = cells.dtype.kind in "iuf" and bool(cells.notna().all() and (cells.abs() < math.inf).all())
        if not numeric:
            runs[column] = [_text(value, unit) for value in cells]
        values = runs[column].drop_duplicates().tolist()
        if len(values) > 1:
            noun = noun if nouns.count(noun) == 1 else column
            keys.append(Key(column, unit, numeric, tuple(sorted(values) if numeric else values), noun))
    return runs, keys


def split_keys(runs: pd.DataFrame, keys: list[Key]) -> tuple[list[Key], list[Key]]:
    """The keys that name a competitor, and those that set its conditions.

    A swept table flattens into several columns that move together. Only those that tell runs apart are kept.
    """

    def combinations(among: list[Key]) -> int:
        return len(runs[[key.column for key in among]].drop_duplicates()) if among else 1

    naming: list[Key] = []
    conditions: list[Key] = []
    data = [key for key in keys if key.column in DATA_SETS]
    cases = [key for key in keys if key.column == "case"]
    if data and cases and combinations(data + cases) == combinations(data) == combinations(cases):
        data = cases  # Each case is a data set, so its label names that.
    conditions += data
    for key in sorted(keys, key=lambda key: (key.column != "case", key.column != "protocol", key.numeric)):
        known = naming + conditions
        if combinations([*known, key]) == combinations(known):
            continue
        crossed = combinations([*naming, key]) == combinations(naming) * len(key.values)
        names = key.column.startswith(_CHOICES) and not (key.numeric and crossed)
        (naming if names else conditions).append(key)

    if not naming:
        # With one protocol, the few values of a setting that the user is free to choose compete instead.
        few = [key for key in conditions if len(key.values) <= _FEW and key not in data]
        naming = [key for key in few if key.column.startswith(_CHOICES) or not (key.numeric or key.unit)][:1]
    return naming, [key for key in keys if key in conditions and key not in naming]


def _without_heading(cases: pd.Series) -> pd.Series:
    """`G50C, optimal` and `G50C, centralized` without their data set, to match their like on other data."""
    if cases.nunique() < 2 or cases.isna().any():
        return cases
    parts = cases.str.partition(", ")
    return parts[2] if parts[0].nunique() == 1 and (parts[2] != "").all() else cases


def _noun(column: str) -> str:
    table, _, rest = column.partition(".")
    if column in _NOUNS:
        return _NOUNS[column]
    if rest.startswith("site."):
        site, _, setting = rest.removeprefix("site.").rpartition(".")
        return f"{site} {setting.replace('_', ' ')}"
    words = f"{table} {rest}" if table in ("model", "coordinator") or rest[:1].isdigit() else rest or table
    return words.replace("_", " ").replace(".", " ")


def _text(value: Any, unit: str | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | list | tuple | dict):
        return str(value)
    if pd.isna(value):
        return DEFAULT
    if unit:
        return show(value, unit)
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:.4g}"
