"""Where the table is in a grid: past any title, under its header, above any totals or footnote."""

import re
from collections import Counter
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from netsim.errors import InputError
from netsim.tables.cells import Grid
from netsim.tables.columns import is_number, is_word
from netsim.tables.table import Reading
from netsim.tables.text import NotATable
from netsim.tables.totals import TOTAL_WORDS

_TOP_ROWS = 100
_MOST_COLUMNS = 100_000
_MOST_ROWS_ABOVE_NAMES = 3
_RULE = re.compile(r"[-=:+]{2,}")
_TOTALS = re.compile(rf"({TOTAL_WORDS}|median|std?\.? ?dev|standard deviation):?", re.IGNORECASE)


class Shape(NamedTuple):
    names: list[str] | None
    body: Grid
    notes: list[str]
    title: str
    footnote: str


def find_shape(grid: Grid, reading: Reading, place: str) -> Shape:
    if not len(grid):
        raise InputError(f"{place} is empty; it needs a table")
    if (widest := grid.spans.max()) > _MOST_COLUMNS:
        raise NotATable(f"{place} has a row of {widest:,} cells, and the limit is {_MOST_COLUMNS:,}")
    # A comment may have any number of cells, so it must not show what a row looks like.
    end = next((index for index in range(len(grid), 0, -1) if not _is_comment(grid, index - 1)), len(grid))
    footnote = [cell for index in range(end, len(grid)) for cell in grid.row(index)]
    comments = [f"skipped the note on line {line}" for line in grid.lines[end:]]
    grid = grid.only(slice(end))
    top = _Top(grid)
    start, header = top.start(), reading.header
    if header is not False:
        start = top.names_below(start)
    notes = [f"skipped the title above line {grid.lines[start]}"] if start else []
    if header is None:
        header = top.is_header(start)
    elif callable(header):
        header = header(top.rows[start:])
    names = grid.row(start) if header else None
    body = grid.only(slice(start + header, None))
    if names:
        if len(body) and _RULE.fullmatch("".join(body.row(0))):
            body = body.only(slice(1, None))
        body = body.only(~_repeats(names, body))
        if len(body) and (joined := _with_units(names, body.row(0), reading)):
            names, body = joined, body.only(slice(1, None))
    while len(body) > 1 and (kind := _closing_row(body, top.width)):
        notes.append(f"skipped the {kind} on line {body.lines[-1]}")
        footnote = body.row(len(body) - 1) * (kind == "note") + footnote
        body = body.only(slice(-1))
    if not len(body):
        raise InputError(f"{place} has a header and no rows; it needs at least one")
    # A separator at the end of a line is not a cell.
    least, most = (len(names), grid.lengths[start]) if names else (top.width, top.length)
    if (ragged := (body.lengths < least) | (body.spans > most)).any():
        row = int(ragged.argmax())
        problem = (
            f"{place}, line {body.lines[row]}: {body.lengths[row]} cells where {least} are expected, in "
            f"{' | '.join(body.row(row))[:80]!r}"
        )
        if ragged.sum() > max(1, len(body) / 10):
            raise NotATable(problem)
        raise InputError(
            f"{problem}; give each row a cell for each column, and put quotes around a value that holds "
            "the separator"
        )
    title = " ".join(cell for row in top.rows[:start] for cell in row)
    return Shape(names, body, notes + comments, title, " ".join(footnote))


class _Top:
    """The first rows of a grid. Their lower half shows what a row of data looks like."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.rows = [grid.row(index) for index in range(min(len(grid), _TOP_ROWS))]
        lower = range(len(self.rows) // 2, len(self.rows))
        lengths = Counter(int(grid.lengths[index]) for index in lower)
        self.length = max(lengths, key=lambda length: (lengths[length], length))
        data = [self.rows[index] for index in lower if grid.lengths[index] == self.length]
        self.width = max(map(len, data))
        self.usually_filled = median(sum(map(bool, row)) for row in data)
        columns = list(zip(*map(self._padded, data), strict=True))
        self.used = [index for index, cells in enumerate(columns) if any(cells)]
        self.numeric = [
            index
            for index, cells in enumerate(columns)
            if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))
        ]

    def start(self) -> int:
        """The first row that belongs to the table."""
        rows = range(len(self.rows))
        start = next((index for index in rows if self._is_full(index) or self._is_data(index)), 0)
        if start and not self.is_header(start) and self._is_short_header(start - 1):
            return start - 1
        # Above a narrow table, "Exported, 2024" is as wide as a row. A blank line and a header end it.
        if self.width <= 3 and self.numeric:
            for index in rows[start + 1 : start + 12]:
                after_blank = self.grid.lines[index] > self.grid.lines[index - 1] + 1
                named = all(map(is_word, self._over_numbers(index)))
                if after_blank and named and self._is_full(index) and self.rows[index] != self.rows[start]:
                    return index
        return start

    def names_below(self, start: int) -> int:
        """The row of names, where rows that number or group the columns stand above it; or else `start`."""
        for index in range(start + 1, min(start + 1 + _MOST_ROWS_ABOVE_NAMES, len(self.rows) - 1)):
            above, cells = self._over_numbers(index - 1), self._over_numbers(index)
            if any(map(is_word, above)) and len(set(above)) == len(above) and all(above):
                break
            if len(cells) > 1 and _are_names(cells) and self._is_full(index):
                return index
        return start

    def is_header(self, index: int) -> bool:
        cells = self._over_numbers(index)
        first, *rest = map(self._padded, self.rows[index:])
        if not cells:
            # Among words, a name is not one of its column's values. A copy of the row may be a second header.
            others = [row for row in rest if row != first]
            alike = sum(any(_alike(first[column], row[column]) for row in others) for column in self.used)
            return 2 * alike <= len(self.used)
        numbered = len(cells) > 2 and cells == [str(position) for position in range(len(cells))]
        if numbered or any(map(is_word, cells)):
            return True
        # Columns named by years or wavelengths, beside one whose name is not among its few values.
        for column in set(self.used) - set(self.numeric):
            values = {row[column] for row in rest}
            if first[column] and first[column] not in values and len(values) * 10 <= len(rest):
                return all(map(is_number, cells)) and len(set(cells)) == len(cells) and _ordered(cells)
        return False

    def _padded(self, row: list[str]) -> list[str]:
        return (row + [""] * self.width)[: self.width]

    def _over_numbers(self, index: int) -> list[str]:
        row = self._padded(self.rows[index])
        return [row[column] for column in self.numeric]

    def _is_full(self, index: int) -> bool:
        row = self._padded(self.rows[index])
        gaps = [column for column in self.used if not row[column]]
        if len(self.rows[index]) > self.length or self.rows[index][0].startswith("sep="):
            return False
        return gaps == [0] or len(gaps) < 0.3 * len(self.used)

    def _is_short_header(self, index: int) -> bool:
        """Names for too few columns, as when decimal commas split the cells below. They are no title."""
        row = self.rows[index]
        touches = self.grid.lines[index] + 1 == self.grid.lines[index + 1]
        names = len(row) > 1 or row[0].isidentifier()
        return touches and names and self.grid.lengths[index] < self.width and not row[0].startswith("#")

    def _is_data(self, index: int) -> bool:
        cells = self._over_numbers(index)
        as_wide = self.grid.lengths[index] >= self.width
        row = self.rows[index]
        filled = sum(map(bool, row)) > self.usually_filled / 2 or not any(map(is_word, row))
        return as_wide and filled and any(map(is_number, cells)) and not any(map(is_word, cells))


def _alike(cell: str, other: str) -> bool:
    return cell == other or (cell[:1].isdigit() and other[:1].isdigit())


def _are_names(cells: list[str]) -> bool:
    return all(cell[:1].isalpha() and is_word(cell) for cell in cells) and len(set(cells)) == len(cells)


def _ordered(cells: list[str]) -> bool:
    return len(cells) > 2 and cells == sorted(cells, key=lambda cell: (len(cell), cell))


def _with_units(names: list[str], row: list[str], reading: Reading) -> list[str] | None:
    """The names with the units that `row` gives them, if it is a row of units."""
    # A name that is merged down into this row is no unit.
    row = ["" if names[index : index + 1] == [cell] else cell for index, cell in enumerate(row)]
    units = {index: cell.strip("()[]") for index, cell in enumerate(row) if is_word(cell) or is_number(cell)}
    if not units or not all(map(reading.is_unit, units.values())):
        return None
    return [
        f"{name} ({units[index]})" if index in units and f"({units[index]})" not in name else name
        for index, name in enumerate(names)
    ]


def _repeats(names: list[str], body: Grid) -> np.ndarray:
    """Rows that repeat the header, as files joined end to end have."""
    rows = np.arange(len(body) if any(map(is_word, names)) else 0)
    for index, name in enumerate(names):
        if not len(rows):
            break
        rows = rows[pc.equal(body.only(rows).column(index), name).to_numpy(zero_copy_only=False)]
    return np.isin(np.arange(len(body)), rows)


def _is_comment(grid: Grid, index: int) -> bool:
    """`#1`, `#ff0000` and `#N/A` start rows of data."""
    first = grid.row(index)[0]
    fits = grid.lengths[index] == grid.lengths[(len(grid) - 1) // 2]
    return first.startswith("#") and (first.split()[0] == "#" or not fits)


def _closing_row(body: Grid, width: int) -> str | None:
    """What the last row is, if it is not data."""
    row = body.row(len(body) - 1)
    column, first = next((index, cell) for index, cell in enumerate(row) if cell)
    alone = len(row) == 1 and is_word(first) and (width > 2 or body.lengths[-1] < width)
    if not alone and not _TOTALS.fullmatch(first):
        return None
    if pc.any(pc.equal(body.column(column)[:-1], first)).as_py():
        return None
    return "note" if alone else "totals"
