"""Tables as people save them: delimited text, workbooks and Parquet. The one place that reads them."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from netsim.errors import InputError, some
from netsim.tables.table import DATE, Reading, Table, mostly

if TYPE_CHECKING:
    import pandas as pd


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


def scan_table(path: str | Path, reading: Reading | None = None) -> Table:
    """As `read_table`, with each row's line number, and doubtful columns left for the caller to judge."""
    from netsim.tables.scanning import scan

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


def fold(name: str) -> str:
    """What is left of a name without its letter case, stray spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
