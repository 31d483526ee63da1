"""How a table is to be read, and what is read. Importing this does not wait for pandas."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netsim.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DATE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[./-]\d\d?[./-](\d\d){1,2})([ T].*)?|\d\d?:\d\d(:\d\d.*)?"
    r"|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,)[ -]\d{4}( .*)?"
)


class Reading(NamedTuple):
    """How to read a table. What is `None` is judged from the file."""

    sheet: str | None = None
    header: bool | Callable[[list[list[str]]], bool] | None = None
    """Whether the first row names the columns, or a judge of that from the top rows."""
    names: Sequence[str] = ()
    """These replace the columns' own."""
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    is_unit: Callable[[str], bool] = lambda cell: False
    """A row of such cells under the header is joined to it, as in `rate (kbit/s)`."""
    section: str | None = None
    """The scenario's table that has these keys, if one does, so that a message can say what to set."""
    expected: str = (
        "a table is a workbook, Parquet, or text such as CSV, "
        "with quotes around any value that holds the separator"
    )
    """What to say if the file is not a table."""

    def or_set(self, key: str) -> str:
        return f", or set {self.section}.{key}" if self.section else ""


@dataclass
class Table:
    """A file's table, and what is needed to point at one of its cells."""

    path: Path
    place: str
    """The path, and the sheet where there is a choice of them."""
    lines: np.ndarray
    """Each row's line in a text file, or its row in a sheet or a Parquet file, from 1."""
    line_word: str
    headed: bool
    notes: list[str] = field(default_factory=list)
    title: str = ""
    """The text that was skipped above the table."""
    footnote: str = ""
    """And that below it."""
    frame: "pd.DataFrame" = field(init=False)
    doubts: dict[str, str] = field(default_factory=dict)
    """For each column that was left as text though it looks numeric, the message that says why."""
    surely_numeric: set[str] = field(default_factory=set)
    """Those of the `doubts` that are only about a decimal mark."""
    names: Callable[[str], "pd.Series"] = field(init=False, repr=False)
    """Gives a column of sites or nodes as it was written, with NaN where there is no name."""

    @property
    def remarks(self) -> str:
        return f"{self.title} {self.footnote}".strip()

    def holds_dates(self, column: str) -> bool:
        """Whether a column is of dates, times of day, or both."""
        return mostly(DATE, self.frame[column].dropna().iloc[:1000].astype(str).tolist())

    def cell(self, row: int, column: str) -> str:
        """The start of a message about one cell."""
        return f"{self.path}, {self.line_word} {self.lines[row]}, column `{column}`"

    def refuse(self, bad: "np.ndarray | pd.Series", column: str, problem: str) -> None:
        """Points at the first `bad` cell of a column, if there is one."""
        if bad.any():
            raise InputError(f"{self.cell(int(bad.argmax()), column)}: {problem}")


def mostly(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    sample = texts[:: len(texts) // 1000 + 1]
    return 2 * sum(pattern.fullmatch(text) is not None for text in sample) > len(sample)
