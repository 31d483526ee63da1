"""Tables as people save them: delimited text, workbooks and Parquet. The one place that reads them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netsim.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

    from netsim.tables.reading import Table

__all__ = ["DATE", "Reading", "find_column", "fold", "mostly", "read_table", "scan_table"]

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


def read_table(
    path: str | Path, *, sheet: str | None = None, header: bool | None = None, text: Iterable[str] = ()
) -> "pd.DataFrame":
    """The table in a file, with numeric columns as numbers, text stripped and missing cells as NaN.

    `header=None` decides whether the first row names the columns; without one they are "1", "2", ...
    A column that is only partly numeric is refused, unless it is named in `text`.
    """
    table = scan_table(path, Reading(sheet, header))
    exempt = set(map(fold, text))
    for name, doubt in table.doubts.items():
        if fold(name) not in exempt:
            raise InputError(doubt)
    return table.frame


def scan_table(path: str | Path, reading: Reading | None = None) -> "Table":
    """As `read_table`, with each row's line number, and doubtful columns left for the caller to judge."""
    from netsim.tables.reading import scan

    return scan(Path(path), reading or Reading())


def find_column(frame: "pd.DataFrame | Iterable[str]", *names: str) -> str | None:
    """The column called by the first of `names` that is there: exactly, or else in any case and spacing."""
    columns = {str(column): fold(str(column)) for column in frame}
    for name in names:
        key = fold(name)
        found = [name] if name in columns else [column for column in columns if columns[column] == key]
        if len(found) > 1:
            raise InputError(f"`{name}` could be any of {some(found)}; spell it as one of them is spelt")
        if found:
            return found[0]
    return None


def mostly(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    sample = texts[:: len(texts) // 1000 + 1]
    return 2 * sum(pattern.fullmatch(text) is not None for text in sample) > len(sample)


def fold(name: str) -> str:
    """What is left of a name without its letter case, stray spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
