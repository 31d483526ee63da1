"""A user's tables: which columns are features, and of what kind."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from netsim.data.inputs import TableInputs
from netsim.data.readers.identifiers import choose_features, is_identifier
from netsim.data.readers.parts import Part, held_mask, site_column
from netsim.data.settings import DataSettings, as_name
from netsim.data.source import Source
from netsim.data.table_columns import Column, number, pick, spelling
from netsim.errors import InputError, some
from netsim.tables import DATE, Reading, Table, find_column, fold, mostly, scan_table

_MOST_INFERRED_CATEGORIES = 200
_MOST_BANDS = 10
_MOST_INPUT_VALUES = 2 * 10**9
_AMOUNT = re.compile(r"[-+(<>=≤≥~≈$€£¥ ]*\.?\d[\d.,' ]*(e[-+]?\d+)?\s*[^\d]{0,8}", re.IGNORECASE)
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Z])[^a-z]+|[a-z]+[-_]?\d+")
_OR_ELSE = "or, if it holds labels and not amounts, list the column in data.categorical"


def read(parts: list[Part], settings: DataSettings) -> Source:
    settings.refuse(("image_size",), "a table")
    sheets = _Stack([_scan(part, settings) for part in parts])
    if settings.target is None:
        raise InputError(
            f"data.target is needed, to name the column to predict; choose from {some(sheets.names, 20)}"
        )
    target_name = sheets.pick(settings.target, "data.target")
    site_name = sheets.pick(settings.column, "data.column") if settings.column else None
    dropped = [sheets.pick(name, "data.drop") for name in settings.drop]
    categorical = [sheets.pick(name, "data.categorical") for name in settings.categorical]
    keep = [sheets.pick(name, "data.keep") for name in settings.keep]
    if target_name in (site_name, *dropped):
        raise InputError(f"`{target_name}` is the target, so it cannot also be in data.column or data.drop")
    is_test = held_mask([part.is_test for part in parts], sheets.counts)
    site = (
        _sites(sheets, site_name, is_test)
        if site_name
        else site_column([p.site for p in parts], sheets.counts)
    )

    features, unused, notes = choose_features(
        [
            sheets.column(name, name in categorical)
            for name in sheets.names
            if name not in (target_name, site_name)
        ],
        drop=dropped,
        keep=keep + categorical,
        counts=sheets.counts,
        site=site,
        why_not_text=lambda column: _why_not_text(column, sheets),
    )
    sheets.notes += notes
    features = [sheets.checked(column, column.name in categorical) for column in features]
    sheets.refuse_other_columns()
    _check_width(features, parts)

    as_classes = target_name in categorical
    target = sheets.checked(sheets.column(target_name, categorical=as_classes), as_classes)
    kept = np.flatnonzero(~np.isnan(target.values))
    if not len(kept):
        raise InputError(f"data.target: `{target_name}` is empty in every row; choose another column")
    if len(kept) < len(target.values):
        sheets.notes.append(f"left out {len(target.values) - len(kept):,} rows with no `{target_name}`")
        features, unused = ([column.take(kept) for column in columns] for columns in (features, unused))
    shape = f"{len(target.values):,} rows of {len(sheets.names)} columns"
    return Source(
        TableInputs(features),
        target.take(kept),
        is_test=None if is_test is None else is_test[kept],
        site=site.take(kept) if site else None,
        unused=unused,
        notes=[f"{some(part.path.name for part in parts)}: {shape}", *sheets.notes, *_kinds(features)],
    )


def _scan(part: Part, settings: DataSettings) -> Table:
    reading = Reading(settings.sheet, settings.headed, settings.columns, *settings.dialect, section="data")
    return scan_table(part.path, reading)


class _Stack:
    """Several files' tables, one under another, with their columns matched by name."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        self.names = [str(name) for name in tables[0].frame]
        self.counts = [len(table.frame) for table in tables]
        self.notes = [note for table in tables for note in table.notes]
        # Names match in any letter case, except those that only their case tells apart.
        folded = (Counter(map(fold, table.frame)) for table in tables)
        self._exact = {key for counts in folded for key, count in counts.items() if count > 1}
        self._own_names = [{self._key(name): name for name in table.frame} for table in tables]

    def _key(self, name: str) -> str:
        return name if fold(name) in self._exact else fold(name)

    def pick(self, typed: str, key: str) -> str:
        first = self.tables[0]
        missing = find_column(self.names, typed) is None
        if missing and first.headed and typed.isdecimal():
            raise InputError(
                f"{key}: there is no column `{typed}`, as the first row of {first.place} was read as the "
                f"columns' names ({some(self.names)}); give one of them, or if that row is data, set "
                "data.header = false"
            )
        if missing and not first.headed and self.names[0] == "1":
            raise InputError(
                f"{key}: there is no column `{typed}`, as {first.path} has no header; give its number, "
                f"from 1 to {len(self.names)}, or name the columns in data.columns"
            )
        return pick(typed, self.names, key, f"column of {first.place} called")

    def column(self, name: str, categorical: bool, as_written: bool = False) -> Column:
        """The column through all the files. It is empty in a file that lacks it."""
        import pandas as pd

        key = self._key(name)
        pieces = [
            (table.names(own[key]) if as_written else table.frame[own[key]])
            if key in own
            else pd.Series(np.full(len(table.frame), np.nan))
            for table, own in zip(self.tables, self._own_names, strict=True)
        ]
        if all(piece.dtype.kind in "if" for piece in pieces):
            column = Column(name, np.concatenate([piece.to_numpy(float) for piece in pieces]))
            return column.as_categories() if categorical else column
        codes, distinct = pd.factorize(pd.concat(pieces))
        names = [as_name(value) for value in distinct.tolist()]
        column = Column(name, np.where(codes < 0, np.nan, codes), names)
        return column.renamed(self._usual_spellings(name, names, np.bincount(codes[codes >= 0])))

    def checked(self, column: Column, as_categories: bool) -> Column:
        """The column, if it is fit to learn from."""
        for table, own in zip(self.tables, self._own_names, strict=True):
            if (name := own.get(self._key(column.name))) is None:
                raise self._lacks(table, column.name, self.tables[0])
            if (doubt := table.doubts.get(name)) and not as_categories:
                raise InputError(doubt if name in table.surely_numeric else f"{doubt}, {_OR_ELSE}")
        if column.categories is None:
            if (huge := np.abs(column.values) > np.finfo(np.float32).max).any():
                row = int(huge.argmax())
                raise InputError(
                    f"{self.cell(row, column.name)}: {column.values[row]} is too large to learn from; "
                    "correct it, or empty the cell"
                )
        elif not as_categories and mostly(_AMOUNT, column.categories) and not _are_bands(column):
            odd = [np.isnan(number(name)) for name in column.categories]
            row = int((column.lookup(odd) == 1).argmax())
            raise InputError(
                f"{self.cell(row, column.name)}: {column.categories[int(column.values[row])]!r} is not a "
                f"plain number, in a column that looks numeric; write numbers with no units or words, "
                f"{_OR_ELSE}"
            )
        return column

    def refuse_other_columns(self) -> None:
        for table, own in zip(self.tables, self._own_names, strict=True):
            for key, name in own.items():
                if key not in self._own_names[0] and not is_identifier(self.column(name, categorical=False)):
                    raise self._lacks(self.tables[0], name, table)

    def cell(self, row: int, column: str) -> str:
        index = int(np.searchsorted(np.cumsum(self.counts), row, side="right"))
        return self.tables[index].cell(row - sum(self.counts[:index]), column)

    @staticmethod
    def _lacks(table: Table, name: str, other: Table) -> InputError:
        return InputError(
            f"{table.path} has no column `{name}`, which {other.path.name} has; give every file the same "
            f"columns (this one has {some(table.frame)})"
        )

    def _usual_spellings(self, column: str, names: list[str], counts: np.ndarray) -> list[str]:
        """`leeds` and `Leeds.` are `Leeds` if that is commonest."""
        keys = list(map(spelling, names))
        usual: dict[str, str] = {}
        for index in np.argsort(-counts, kind="stable").tolist():
            usual.setdefault(keys[index], names[index])
        spellings = [usual[key] for key in keys]
        if changed := [
            f"{old!r} as {new!r}" for old, new in zip(names, spellings, strict=True) if old != new
        ]:
            self.notes.append(f"in `{column}`, read {some(changed, 3)}")
        return spellings


def _are_bands(column: Column) -> bool:
    """A few texts that each recur, such as `<=30K` or `4G`, lose nothing by being categories."""
    return len(column.categories or ()) <= min(_MOST_BANDS, column.count / 2)


def _are_codes(names: Sequence[str]) -> bool:
    """Whole numbers among which the other cells are codes, such as `ZX/7 23244`, and not slips."""
    numbers = np.array([number(name) for name in names])
    others = [name for name, value in zip(names, numbers, strict=True) if np.isnan(value)]
    codes = [name for name in others if _CODE.fullmatch(name) and not _AMOUNT.fullmatch(name)]
    return len(codes) > max(2, len(others) / 2) and not (numbers % 1 > 0).any()


def _why_not_text(column: Column, sheets: _Stack) -> str | None:
    """Why a column of text is not a feature."""
    assert column.categories is not None
    distinct, present = len(column.categories), column.count
    if mostly(DATE, column.categories):
        return "holds dates or times"
    if mostly(_AMOUNT, column.categories) and not _are_codes(column.categories):
        return None
    if distinct > max(20, present / 2) or distinct == present >= 10:
        return "holds identifiers or free text"
    if distinct > _MOST_INFERRED_CATEGORIES:
        raise InputError(
            f"{sheets.tables[0].path}: `{column.name}` has {distinct:,} different texts, and each would be "
            "an input of the model; list the column in data.drop, or in data.categorical if that is meant"
        )
    return None


def _check_width(features: list[Column], parts: list[Part]) -> None:
    widths = [len(column.categories or " ") for column in features]
    if (values := sum(widths) * len(features[0].values)) > _MOST_INPUT_VALUES:
        raise InputError(
            f"{parts[0].path} would make {values:,} input values, and the limit is {_MOST_INPUT_VALUES:,}; "
            f"use fewer rows, or list columns such as `{features[np.argmax(widths)].name}` in data.drop"
        )


def _sites(sheets: _Stack, name: str, is_test: np.ndarray | None) -> Column:
    """Each training row's site. Sites are in order of first appearance, as they are with a file each."""
    column = sheets.column(name, categorical=True, as_written=True)
    training = np.ones(len(column.values), bool) if is_test is None else ~is_test
    if (nameless := np.isnan(column.values) & training).any():
        raise InputError(
            f"{sheets.cell(int(nameless.argmax()), name)}: the site is missing (as are `N/A` and `?`); "
            "name it, or delete the row"
        )
    names = column.categories or ()
    if "NA" in names:
        sheets.notes.append(f"in `{name}`, read `NA` as the name of a site, not as a missing one")
    order = {int(code): index for index, code in enumerate(dict.fromkeys(column.values[training].tolist()))}
    codes = column.lookup([order.get(code, np.nan) for code in range(len(names))])
    return Column(name, codes, [names[code] for code in order])


def _kinds(features: list[Column]) -> list[str]:
    numeric = [column.name for column in features if column.categories is None]
    categorical = [f"{column.name} ({len(column.categories)})" for column in features if column.categories]
    gaps = [f"{c.name} ({count:,})" for c in features if (count := np.count_nonzero(np.isnan(c.values)))]
    kinds = {
        "numeric columns": numeric,
        "categorical columns, with their numbers of categories": categorical,
        "missing values, filled with the training median or with no category": gaps,
    }
    return [f"{kind}: {some(names, 20)}" for kind, names in kinds.items() if names]
