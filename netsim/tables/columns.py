"""What a column of text cells holds: numbers in some spelling, text, or something in doubt."""

import re
import unicodedata
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N"]
_MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
# Among words these may be categories; among numbers they can only be gaps.
_MISSING_NUMBER = {"na", "n.a.", "none", "nil", "missing", "-", "--", "–", "—", "."}
_MISSING_NUMBER |= {word.lower() for word in _MISSING}


def _spelling(decimal: str, grouping: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+)"
    return rf"^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_NUMBER = re.compile("|".join(_SPELLINGS.values()))


def is_number(cell: str) -> bool:
    return _NUMBER.match(unicodedata.normalize("NFKC", cell).replace("−", "-")) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in _MISSING_NUMBER


class Doubt(NamedTuple):
    """The first cell that keeps a column from being read as numbers."""

    row: int
    value: str
    problem: str
    about_mark: bool = False
    """Whether the cells are surely numbers, and only their decimal mark is in doubt."""


class CellColumn:
    """One column's cells. Their reading waits for the decimal mark, which other columns may settle."""

    def __init__(self, cells: pa.Array, decimal: str | None = None, separator: str = "") -> None:
        self._written, self._decimal, self._separator = cells, decimal, separator
        self._cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING, cells.type)), None, cells)
        self._is_na = pc.equal(cells, "NA")
        self._plain = None if decimal == "," else _plain_numbers(self._cells)
        if self._plain is None:
            self._tidy = _tidy(self._cells)
            self._fits = {mark: _matches(self._tidy, pattern) for mark, pattern in _SPELLINGS.items()}
            self._present = self._tidy.is_valid().to_numpy(zero_copy_only=False)
            self.marks = {mark for mark, fits in self._fits.items() if fits[self._present].all()}
            self.marks &= set(decimal or _SPELLINGS)
        else:
            grouped = not decimal and all(
                pc.all(pc.match_substring_regex(part, _SPELLINGS[","]), min_count=0).as_py()
                for part in (self._cells[:1000], self._cells)
            )
            self.marks = {".", ","} if grouped else {"."}

    def __getitem__(self, rows: np.ndarray) -> "CellColumn":
        return CellColumn(self._written.filter(rows), self._decimal, self._separator)

    def read(self, marks: set[str]) -> tuple[np.ndarray | pa.Array, Doubt | None]:
        """The numbers, or else the text. `marks` are the decimal marks that the file is known to use."""
        if self._plain is not None:
            if "." in marks or (row := _first(self._cells, r"\.")) is None:
                return self._plain, None
            if marks and self._separator:
                return CellColumn(self._written, ",").read(marks)
            # Semicolons go with decimal commas. Tabs go with either, but `974` beside `1.025` is suspect.
            in_hundreds = self._separator not in ("", ",") and _first(self._cells, r"^-?\d{3}$") is not None
            if marks or self._separator == ";" or in_hundreds:
                return self._text(), self._ambiguous(row)
            return self._plain, None
        if not self.marks or not self._present.any():
            return self._text(), self._stray_cell() or self._ambiguous_amount(marks)
        possible = self.marks if len(self.marks) == 1 else marks
        if len(possible) != 1 and (row := _first(self._tidy, "[.,]")) is not None:
            return self._text(), self._ambiguous(row)
        mark = min(possible or ".")
        digits = self._tidy
        for grouping in ". '’" if mark == "," else ", '’":
            digits = pc.replace_substring(digits, grouping, "")
        return _plain_numbers(pc.replace_substring(digits, mark, ".")), None

    def names(self) -> pa.Array:
        """The cells as names: `01` is not `1`, and `NA` is a place. `1.0` is `1`, as in a workbook."""
        cells = pc.if_else(self._is_na, "NA", self._text())
        return pc.replace_substring_regex(cells, r"^(0|[1-9]\d*)[.,]0$", r"\1")

    def _text(self) -> pa.Array:
        # Each format spells its truth values in its own letter case.
        lower = pc.utf8_lower(self._cells)
        if pc.all(pc.is_in(lower.drop_null(), pa.array(["true", "false"], lower.type))).as_py():
            return lower
        return pc.replace_substring(_normalized(self._cells, "NFC"), "\u00a0", " ")

    def _ambiguous(self, row: int) -> Doubt:
        value = self._cells[row].as_py()
        whole, decimal = re.sub("[.,]", "", value), re.sub(r"[.,](\d+)", r".\g<1>0", value)
        return Doubt(row, value, f"could be {whole} or {decimal}; write the column one of those ways", True)

    def _ambiguous_amount(self, marks: set[str]) -> Doubt | None:
        """A number with its unit, such as `80.000 kbit/s`, where nothing shows the point to be a decimal one."""
        if self._separator != ";" or "." in (self._decimal or marks):
            return None
        grouped = _matches(self._cells, r"^[1-9]\d{0,2}\.\d{3} ?[\pL/]+$")
        if grouped.any() and (grouped == _matches(self._cells, r"\.")).all():
            return self._ambiguous(int(grouped.argmax()))
        return None

    def _stray_cell(self) -> Doubt | None:
        numeric = self._fits["."] | self._fits[","]
        if not numeric.any() or 2 * numeric.sum() < self._present.sum():
            return None
        if (words := self._present & ~numeric).any():
            row = int(words.argmax())
            problem = "is not a number, as the rest are; correct it, empty the cell or delete the row"
            return Doubt(row, self._cells[row].as_py(), problem)
        usual = self._decimal or max(self._fits, key=lambda mark: self._fits[mark].sum())
        row = int((self._present & ~self._fits[usual]).argmax())
        problem = f"has another decimal mark than {usual!r}; use one mark throughout"
        return Doubt(row, self._cells[row].as_py(), problem, True)


def _plain_numbers(cells: pa.Array) -> np.ndarray | None:
    try:
        # A failing cast is slow, so the top of the column is tried first.
        cells[:100].cast(pa.float64())
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _tidy(cells: pa.Array) -> pa.Array:
    """The cells as they are if they are meant for numbers."""
    cells = pc.replace_substring(_normalized(cells, "NFKC"), "−", "-")
    gaps = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(_MISSING_NUMBER), cells.type))
    return pc.if_else(gaps, None, cells)


def _normalized(cells: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    # Arrow's own utf8_normalize leaves accents decomposed.
    encoded = cells.dictionary_encode()
    words = [unicodedata.normalize(form, word) for word in encoded.dictionary.to_pylist()]
    return pa.array(words, cells.type).take(encoded.indices)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _first(cells: pa.Array, pattern: str) -> int | None:
    found = _matches(cells, pattern)
    return int(found.argmax()) if found.any() else None
