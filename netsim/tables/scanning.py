"""From a file of any supported format to one `Table`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from netsim.errors import InputError, some
from netsim.tables.cells import Grid, as_text, sheet_grid, strip, text_grid
from netsim.tables.columns import CellColumn
from netsim.tables.shape import Shape, find_shape
from netsim.tables.table import Reading, Table
from netsim.tables.text import NotATable, decode
from netsim.tables.totals import find_totals

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ACCENTED = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")
_Columns = list[tuple[str, CellColumn | np.ndarray]]


def scan(path: Path, reading: Reading) -> Table:
    try:
        # Exports are often misnamed, so the first bytes tell the format.
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); it needs to be a table's file") from None
    in_workbook = signature in _WORKBOOK_SIGNATURES
    if reading.sheet is not None and not in_workbook:
        raise InputError(f"{path} is not a workbook, so it has no sheet `{reading.sheet}`; remove `sheet`")
    if signature.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed; unpack it first")
    try:
        if signature == b"PAR1":
            columns, count = _parquet_columns(path)
            table = Table(path, str(path), np.arange(count) + 1, "row", headed=True)
        else:
            grid, place, notes = (_sheet if in_workbook else _text)(path, reading)
            shape = find_shape(grid, reading, place)
            columns = _grid_columns(shape, None if in_workbook else reading.decimal)
            line_word = "row" if in_workbook else "line"
            notes = [f"{path.name}: {note}" for note in notes + shape.notes]
            table = Table(path, place, shape.body.lines, line_word, bool(shape.names), notes, shape.title)
            table.footnote = shape.footnote
        table = _typed(table, columns, reading)
        if (totals := find_totals(table.frame)).any():
            note = (
                f"{path.name}: skipped the totals on {table.line_word} {some(map(str, table.lines[totals]))}"
            )
            table = replace(table, lines=table.lines[~totals], doubts={}, surely_numeric=set())
            table.notes.append(note)
            table = _typed(table, [(name, column[~totals]) for name, column in columns], reading)
        return table
    except NotATable as error:
        raise InputError(f"{error}; {reading.expected}") from None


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
    table = Table(Path(place), place, np.arange(len(frame)) + 1, "row", headed=True)
    return _typed(table, columns, Reading())


def _text_column(values: Iterable[object]) -> CellColumn:
    return CellColumn(strip(pa.array(map(as_text, values), pa.large_string())))


def _sheet(path: Path, reading: Reading) -> tuple[Grid, str, list[str]]:
    """The cells, what to call their place, and notes on what was chosen."""
    grid, (sheet, *others) = sheet_grid(path, reading.sheet)
    choice = f"sheet `{sheet}`, not {some(others)}"
    return (grid, f"{path} ({choice})", [f"read {choice}"]) if others else (grid, str(path), [])


def _text(path: Path, reading: Reading) -> tuple[Grid, str, list[str]]:
    text, encoding = decode(path, reading.encoding)
    notes = []
    # A file does not say which code page it is in, and only its reader can tell `Győr` from `Gyõr`.
    if reading.encoding is None and "utf" not in encoding and not text.isascii():
        words = dict.fromkeys(match[0] for match in islice(_ACCENTED.finditer(text), 100))
        notes.append(
            f"read as {encoding}, with words such as {', '.join(islice(words, 3))}; if they are garbled, "
            f"save it as UTF-8{reading.or_set('encoding')}"
        )
    return text_grid(text, reading.separator, path), str(path), notes


def _grid_columns(shape: Shape, decimal: str | None) -> _Columns:
    names, body = shape.names, shape.body
    columns: _Columns = []
    for index in range(max(len(names or ()), body.spans.max())):
        name = str(index + 1) if names is None else " ".join("".join(names[index : index + 1]).split())
        cells = body.column(index)
        if name or cells.unique().to_pylist() != [""]:
            columns.append((name or f"unnamed {index + 1}", CellColumn(cells, decimal, body.separator)))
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


def _named(columns: _Columns, table: Table, reading: Reading) -> _Columns:
    if reading.names:
        if len(reading.names) != len(columns):
            raise InputError(
                f"{table.path} has {len(columns)} columns, and {len(reading.names)} names are given for them"
            )
        columns = [(name, column) for name, (_, column) in zip(reading.names, columns, strict=True)]
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise NotATable(
                f"{table.place} has {count} columns called `{name}`, and needs one header row with a "
                "different name for each"
            )
    return columns


def _typed(table: Table, columns: _Columns, reading: Reading) -> Table:
    columns = _named(columns, table, reading)
    settled = [
        column.marks for _, column in columns if isinstance(column, CellColumn) and len(column.marks) == 1
    ]
    marks = set().union(*settled)
    series = {}
    for name, column in columns:
        values, doubt = column.read(marks) if isinstance(column, CellColumn) else (column, None)
        if doubt:
            table.doubts[name] = f"{table.cell(doubt.row, name)}: {doubt.value[:60]!r} {doubt.problem}"
            if doubt.about_mark:
                table.doubts[name] += reading.or_set("decimal") if table.line_word == "line" else ""
                table.surely_numeric.add(name)
        series[name] = _narrowed(values) if isinstance(values, np.ndarray) else values.to_pandas()
    table.frame, table.names = pd.DataFrame(series, copy=False), partial(_as_names, dict(columns))
    return table


def _as_names(columns: dict[str, CellColumn | np.ndarray], name: str) -> pd.Series:
    cells = columns[name]
    return (cells if isinstance(cells, CellColumn) else _text_column(cells.tolist())).names().to_pandas()


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers as integers, however they were written, since a workbook cannot tell 3 from 3.0."""
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers
