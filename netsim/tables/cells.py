"""A text file or a worksheet as a grid of text cells, before anything is known of what they mean."""

import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netsim.errors import InputError, suggest
from netsim.tables.text import find_separator, split_rows

_PADDING = " \t\r\n\0\x1a\u00a0\u2007\u200b\u202f\u3000\ufeff"
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Grid:
    """Rows of any length, without the blank ones. Row i is `cells[starts[i]:][:lengths[i]]`."""

    cells: pa.Array
    starts: np.ndarray
    lengths: np.ndarray
    spans: np.ndarray  # up to the last cell that is not empty
    lines: np.ndarray
    separator: str = ""  # a sheet has none

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> list[str]:
        return self.cells.slice(self.starts[index], self.spans[index]).to_pylist()

    def column(self, index: int) -> pa.Array:
        return self.cells.take(pa.array(self.starts + index, mask=self.spans <= index)).fill_null("")

    def only(self, rows: slice | np.ndarray) -> "Grid":
        kept = self.starts[rows], self.lengths[rows], self.spans[rows], self.lines[rows]
        return Grid(self.cells, *kept, self.separator)


def strip(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, _PADDING)


def text_grid(text: str, separator: str | None, path: Path) -> Grid:
    ends: list[int] = []
    separator = separator or find_separator(text)
    cells = _gather(split_rows(text, separator, path, ends))
    grid = replace(_grid(cells, np.array([0, *ends])[:-1] + 1), separator=separator)
    # R starts each row with its name, in quotes, and leaves that column out of the header.
    quoted = re.match(r'"[^\n]+"\r?\n"', text) and text.count('\n"') >= len(grid) - 1 > 1
    if quoted and grid.lengths[0] > 1 and (grid.lengths[1:] == grid.lengths[0] + 1).all():
        return text_grid(f'""{separator}{text}', separator, path)
    return grid


def sheet_grid(path: Path, sheet: str | None) -> tuple[Grid, list[str]]:
    """A sheet's cells, and the names of the workbook's sheets, that one first."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {name.strip().casefold(): name for name in book.sheet_names}
        if sheet is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheet = (shown or book.sheet_names)[0]
        if sheet.strip().casefold() not in sheets:
            raise InputError(f"{path} has no sheet `{sheet}`; {suggest(sheet, book.sheet_names)}")
        sheet = sheets.pop(sheet.strip().casefold())
        try:
            page = book.get_sheet_by_name(sheet, load_merged_cells=True)
            merged = page.merged_cell_ranges
        except MergedCellsNotSupported:  # OpenDocument
            page, merged = book.get_sheet_by_name(sheet, load_merged_cells=False), []
        rows = page.to_python(skip_empty_area=False)
        # A cell merged down a column holds for each of its rows. One merged across is a title or a note.
        for (top, left), (bottom, right) in merged:
            for row in rows[top + 1 : bottom + 1] if left == right else ():
                row[left : left + 1] = rows[top][left : left + 1]
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}); save it again as .xlsx or .csv, with no password"
        ) from None
    cells = _gather([as_text(cell) for cell in row] for row in rows)
    return _grid(cells, np.arange(len(rows)) + 1), [sheet, *sheets.values()]


def as_text(value: object) -> str:
    """A typed cell as it would stand in a CSV file."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _gather(rows: Iterable[list[str]]) -> pa.Array:
    kind = pa.large_list(pa.large_string())
    remaining = iter(rows)
    chunks = iter(lambda: list(islice(remaining, _ROWS_AT_ONCE)), [])
    return pa.chunked_array([pa.array(chunk, kind) for chunk in chunks], kind).combine_chunks()


def _grid(rows: pa.Array, lines: np.ndarray) -> Grid:
    cells = strip(rows.flatten())
    offsets = rows.offsets.to_numpy() if len(rows) else np.zeros(1, int)
    starts, lengths = offsets[:-1], np.diff(offsets)
    filled = np.flatnonzero(pc.not_equal(cells, "").to_numpy(zero_copy_only=False))
    last_filled = np.append(filled, -1)[np.searchsorted(filled, offsets[1:]) - 1]
    spans = last_filled + 1 - starts
    return Grid(cells, starts, lengths, spans, lines).only(spans > 0)
