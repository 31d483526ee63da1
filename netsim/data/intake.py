"""Raw rows on their way into a saved model, with no data set at hand."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsim.data.given import as_tensors
from netsim.data.policies import corrected
from netsim.data.preparation import Preparation
from netsim.data.rules import Transform
from netsim.data.scalers import ArrayScaler, TableScaler
from netsim.data.settings import as_name
from netsim.data.source import Schema
from netsim.data.table_columns import Column, number, pick, spelling
from netsim.errors import InputError, some, suggest
from netsim.tables import Reading, Table, find_column, scan_table

_TRUTH = {"false": "0", "true": "1"}
_MOST_NEW_CATEGORIES = 4


@dataclass(frozen=True)
class Intake:
    """All that is saved of a `Preparation`. It treats new rows as the run treated its test rows."""

    scaler: TableScaler | ArrayScaler | None
    """None where the model takes its samples as they are."""
    target_scale: tuple[float, float]
    corrections: list[Transform]

    @classmethod
    def of(cls, preparation: Preparation) -> "Intake":
        return cls(
            None if preparation.as_given else preparation.scaler,
            preparation.target_scale,
            list(preparation.test_corrections),
        )

    def features(self, rows: Any, schema: Schema) -> Any:
        if self.scaler is None:
            return as_tensors(rows)
        if isinstance(self.scaler, ArrayScaler):
            return self.scaler.apply(_samples(rows, schema.input_shape))
        table = _table(rows, schema)
        known = schema.site | schema.features

        def column(typed: str) -> Column:
            name = pick(typed, [*known, schema.target], "the model's corrections", "column")
            if name in known:
                return _column(table, name, known[name], is_site=name in schema.site)
            return Column(name, np.full(len(table.frame), np.nan), schema.classes or None)

        changed = corrected(self.corrections, list(schema.features), column)
        return self.scaler.apply([changed.get(name) or column(name) for name in schema.features])


def class_labels(classes: list[str]) -> np.ndarray:
    """The classes as a table of them is read: as truth values or numbers, if they all are."""
    if set(classes) == {"false", "true"}:
        return np.array(classes) == "true"
    numbers = np.array([number(name) for name in classes])
    if not np.isfinite(numbers).all() or list(map(as_name, numbers.tolist())) != classes:
        return np.array(classes)
    return numbers.astype(np.int64) if (numbers == np.rint(numbers)).all() else numbers


def _samples(rows: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(rows)
    if array.dtype.kind in "biuf" and array.ndim > 1 and len(array):
        for samples in (array, array[:, None], np.moveaxis(array, -1, 1)):
            if samples.shape[1:] == shape:
                if not np.isfinite(samples).all():
                    raise InputError("the samples have values that are missing or infinite; replace them")
                return samples
    raise InputError(
        f"the model takes an array of one or more samples, each of numbers in the shape {shape}; "
        f"this {type(rows).__name__} has the shape {array.shape}"
    )


def _table(rows: Any, schema: Schema) -> Table:
    import pandas as pd

    from netsim.tables.scanning import scan_frame

    if isinstance(rows, str | os.PathLike):
        return scan_table(os.fspath(rows), Reading(None, schema.header, schema.names, *schema.dialect))
    if not isinstance(rows, pd.DataFrame):
        array = np.asarray(rows)
        if not array.ndim or array.size != len(array) * len(schema.features):
            raise InputError(
                f"the model takes a DataFrame, a table's path, or an array of rows with {len(schema.features)} "
                f"values each; this {type(rows).__name__} has the shape {array.shape}"
            )
        rows = pd.DataFrame(array.reshape(-1, len(schema.features)), columns=list(schema.features))
    if not len(rows):
        raise InputError("there are no rows to predict from")
    # Where columns have no names, pandas counts them from 0 and a scenario from 1.
    if list(rows) == list(range(rows.shape[1])) and "0" not in schema.features:
        names = {index: str(index + 1) for index in rows} | dict(enumerate(schema.names))
        rows = rows.rename(columns=names)
    return scan_frame(rows)


def _column(table: Table, name: str, categories: list[str] | None, is_site: bool) -> Column:
    """Known categories keep their positions, and new ones follow them."""
    own = find_column(table.frame, name)
    if own is None:
        raise InputError(
            f"{table.place} has no column `{name}`, which the model needs; {suggest(name, list(table.frame))}"
        )
    cells = table.frame[own]
    if categories is None:
        bad = np.isinf(cells) if cells.dtype.kind in "if" else cells.notna()
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                table.doubts.get(own) or f"{table.cell(row, own)}: `{cells.iloc[row]}` is not a finite number"
            )
        return Column(name, cells.to_numpy(float, na_value=np.nan))
    names = list(categories)
    codes = {spelling(known): code for code, known in enumerate(names)}
    for pair in _TRUTH.items():
        for known, alias in (pair, pair[::-1]):
            if known in codes and (codes.keys() <= {*_TRUTH, *_TRUTH.values()}):
                codes.setdefault(alias, codes[known])

    def code(written: Any, value: Any) -> float:
        """`01` may have been a code among words, or the number 1; `NA` a place, or a gap."""
        for text in (written, as_name(value)):
            if isinstance(text, str) and spelling(text) in codes:
                return codes[spelling(text)]
        if not isinstance(written, str) or value != value:
            return np.nan
        names.append(written)
        return codes.setdefault(spelling(written), len(names) - 1)

    kinds, distinct = table.names(own).factorize(use_na_sentinel=False)
    values = cells.iloc[np.unique(kinds, return_index=True)[1]].tolist()
    found = np.array(list(map(code, distinct, values)), float)
    new = names[len(categories) :]
    if new and not is_site and not (found < len(categories)).any() and _recoded(new, categories):
        raise InputError(
            f"{table.place}: `{own}` holds {some(new)}, and the model knows only {some(categories)}; "
            "write the categories as they were in training, or empty the column"
        )
    return Column(name, found[kinds], names)


def _recoded(new: list[str], known: list[str]) -> bool:
    """Whether these stand for the known categories in another coding, and are not just a few unseen ones."""

    def forms(names: list[str]) -> set[tuple[bool, bool]]:
        return {(name in _TRUTH, np.isnan(number(name))) for name in names}

    return forms(new).isdisjoint(forms(known)) or len(new) > np.clip(len(known) - 1, 1, _MOST_NEW_CATEGORIES)
