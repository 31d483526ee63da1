"""Tables as people save them: delimited text, workbooks and Parquet. The one place that reads them."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from netsim.errors import InputError, some
from netsim.tables.table import DATE, Reading, Table, mostly

if TYPE_CHECKING:
    import pandas as pd


def read_table(path: str | Path, reading: Reading | None = None) -> "pd.DataFrame":
    """The table in a file, with numeric columns as numbers, text stripped and missing cells as NaN.

    With no header the columns are "1", "2", ... A column that is only partly numeric is refused.
    """
    table = scan_table(path, reading)
    if table.doubts:
        raise InputError(next(iter(table.doubts.values())))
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
