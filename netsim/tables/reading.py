"""From a file of any supported format to one `Table`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from netsim.errors import InputError, some
from netsim.tables import fold
from netsim.tables.cells import as_text, sheet_grid, strip, text_grid
from netsim.tables.columns import Column
from netsim.tables.layout import Layout, find_layout

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_Columns = list[tuple[str, Column | np.ndarray]]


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
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    doubts: dict[str, str] = field(default_factory=dict)
    """For each column that was left as text though it looks numeric, the message that says why."""
    _columns: dict[str, Column | np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def names(self, column: str) -> pd.Series:
        """A column of sites or nodes as it was written, with NaN where there is no name."""
        cells = self._columns[column]
        if not isinstance(cells, Column):
            cells = Column(pa.array(map(as_text, cells.tolist()), pa.large_string()))
        return cells.names().to_pandas()

    def cell(self, row: int, column: str) -> str:
        """The start of a message about one cell."""
        return f"{self.path}, {self.line_word} {self.lines[row]}, column `{column}`"


def scan(path: Path, sheet: str | None, header: bool | None, names: Sequence[str]) -> Table:
    try:
        # Exports are often misnamed, so the first bytes tell the format.
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); it needs to be a table's file") from None
    in_workbook = signature in _WORKBOOK_SIGNATURES
    if sheet is not None and not in_workbook:
        raise InputError(f"{path} is not a workbook, so it has no sheet `{sheet}`; remove `sheet`")
    if signature.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed; unpack it first")
    if signature == b"PAR1":
        columns, count = _parquet_columns(path)
        table = Table(path, str(path), np.arange(count) + 1, "row", headed=True)
    else:
        grid, sheets = sheet_grid(path, sheet) if in_workbook else (text_grid(path), [])
        place = f"{path} (sheet `{sheets[0]}`, not {some(sheets[1:])})" if sheets[1:] else str(path)
        layout = find_layout(grid, header, place)
        columns = _grid_columns(layout)
        line_word = "row" if in_workbook else "line"
        notes = [f"read sheet `{sheets[0]}`, not {some(sheets[1:])}"] if sheets[1:] else []
        notes = [f"{path.name}: {note}" for note in notes + layout.notes]
        table = Table(path, place, layout.body.lines, line_word, layout.names is not None, notes)
    if names:
        if len(names) != len(columns):
            raise InputError(f"{path} has {len(columns)} columns, and {len(names)} names are given for them")
        columns = [(name, column) for name, (_, column) in zip(names, columns, strict=True)]
    return _typed(table, columns)


def scan_frame(frame: pd.DataFrame) -> Table:
    """A DataFrame, with its cells read as those of a file are."""
    columns: _Columns = [
        (
            str(name).strip(),
            cells.to_numpy(float, na_value=np.nan)
            if cells.dtype.kind in "iuf"
            else _text_column(cells.astype(object).where(cells.notna(), None)),
        )
        for name, cells in frame.items()
    ]
    place = "the DataFrame"
    return _typed(Table(Path(place), place, np.arange(len(frame)) + 1, "row", headed=True), columns)


def _text_column(values: Iterable[object]) -> Column:
    return Column(strip(pa.array(map(as_text, values), pa.large_string())))


def _grid_columns(layout: Layout) -> _Columns:
    names, body, _ = layout
    columns: _Columns = []
    for index in range(max(len(names or ()), body.spans.max())):
        name = str(index + 1) if names is None else " ".join("".join(names[index : index + 1]).split())
        cells = body.column(index)
        if name or cells.unique().to_pylist() != [""]:
            columns.append((name or f"unnamed {index + 1}", Column(cells)))
    return columns


def _parquet_columns(path: Path) -> tuple[_Columns, int]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            stored = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}); write it again") from None
    if not stored.num_rows:
        raise InputError(f"{path} has no rows; it needs at least one")
    columns: _Columns = []
    for name, cells in zip(stored.column_names, stored.columns, strict=True):
        if name.startswith("__index_level_"):
            continue
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            columns.append((name.strip(), cells.cast(pa.float64(), safe=False).to_numpy()))
        else:
            columns.append((name.strip(), _text_column(cells.to_pylist())))
    return columns, stored.num_rows


def _typed(table: Table, columns: _Columns) -> Table:
    counts = Counter(fold(name) for name, _ in columns)
    if repeated := [name for name, _ in columns if counts[fold(name)] > 1]:
        raise InputError(
            f"{table.place} has {counts[fold(repeated[0])]} columns called `{repeated[0]}`; "
            "give the table one header row, with a different name for each column"
        )
    settled = [column.marks for _, column in columns if isinstance(column, Column) and len(column.marks) == 1]
    marks = set().union(*settled)
    series = {}
    for name, column in columns:
        values, doubt = column.read(marks) if isinstance(column, Column) else (column, None)
        if doubt:
            table.doubts[name] = f"{table.cell(doubt.row, name)}: {doubt.value[:60]!r} {doubt.problem}"
        series[name] = _narrowed(values) if isinstance(values, np.ndarray) else values.to_pandas()
    table.frame, table._columns = pd.DataFrame(series, copy=False), dict(columns)
    return table


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers as integers, however they were written, since a workbook cannot tell 3 from 3.0."""
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers
