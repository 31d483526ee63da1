"""Columns of quantities, whose unit is in each cell or in the header: `10 Mbit/s`, or `rate_mbps`."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from netsim import units
from netsim.errors import InputError, some
from netsim.tables import Table

_GAP = r"[\s_.-]*"
_WORD_END = r"(?-i:(?![a-z]))"
_UNIT = _GAP + r"(?:in[\s_]+)?(?:(?P<bracket>[(\[])|/)?\s*(?P<unit>.*?)\s*[)\]]?"
_LAST_WORDS = re.compile(r"[(\[]([^()\[\]]+)[)\]]\W*$|[\s_]((?:[^\W_]+)(?:(?:/|[\s_]per[\s_])[^\W_]+)?)$")
# In a sentence, "days" or "us" is a unit only after "in" or in brackets. A rate's spelling is unmistakable.
_UNIT_IN_PROSE = re.compile(r"(?:\bin\s+|[(\[]\s*)([^\W\d]+(?:/\w+)?)|([^\W\d]+(?:/s\w*|ps))\b")

RATE_NAMES = ("bandwidth", "capacity", "speed", "rate", "throughput", "goodput", "bitrate", "bw")
LATENCY_NAMES = ("latency", "delay", "one way latency", "one way delay", "owd")


class Header(NamedTuple):
    header: str
    unit: str | None = None


def find(headers: Iterable[str], kind: units.Kind, *names: str, ranked: bool = False) -> Header | None:
    """The column called by one of `names`, alone or followed by a unit of `kind`.

    The first name beats the others. Among those the file has to choose, unless they are `ranked`.
    """
    headers = list(headers)
    found: list[Header] = []
    for name in names:
        found += [
            column for header in headers if (column := _match(header, name, kind)) and column not in found
        ]
        if found and (ranked or name == names[0]):
            break
    if len(found) > 1:
        raise which(found, kind, names[0])
    return found[0] if found else None


def which(candidates: Iterable[Header], kind: units.Kind, name: str) -> InputError:
    return InputError(
        f"any of {some(f'`{column.header}`' for column in candidates)} could be the {name.strip()}; give that "
        f'name to the right one alone, with the unit that it is in, as in "{_with_unit(name, kind)}"'
    )


@lru_cache(maxsize=1024)
def stated_unit(header: str, kind: units.Kind) -> str | None:
    """The unit of `kind` with which a header ends, whatever it starts with."""
    match = _LAST_WORDS.search(unicodedata.normalize("NFKC", f" {header}"))
    column = match and _match(match[0].strip(" _"), "", kind)
    return column.unit if column else None


def is_unit(text: str) -> bool:
    return text == "%" or any(_match(text, "", kind) for kind in (units.DURATION, units.BANDWIDTH))


def units_in_title(table: Table, kind: units.Kind) -> list[str]:
    found = (stated_unit(match[1] or match[2], kind) for match in _UNIT_IN_PROSE.finditer(table.remarks))
    return [unit for unit in found if unit]


def unit_in_cell(cell: Any, kind: units.Kind) -> str | None:
    match = re.fullmatch(r"[\d.]+(?:e[-+]?\d+)?\s*(\D+)", str(cell))
    return stated_unit(match[1], kind) if match else None


def _match(header: str, name: str, kind: units.Kind) -> Header | None:
    words = _GAP.join(name.split()) + _WORD_END if name else ""
    match = re.fullmatch(words + _UNIT, unicodedata.normalize("NFKC", header), re.IGNORECASE)
    if not match:
        return None
    unit = re.sub(r"[\s_]*(?:/|[\s_]per[\s_]|[\s_])[\s_]*", "/", match["unit"])
    if not unit:
        return Header(header)
    # In `rtt_min` it is the minimum, not minutes.
    if unit.casefold() == "min" and not match["bracket"]:
        return None
    # Headers are often in capitals. Where only case tells bits from bytes, it has to be right.
    for spelling in (unit, unit if re.search("b(?!it)", unit, re.IGNORECASE) else unit.casefold()):
        with suppress(ValueError):
            units.parse(f"1 {spelling}", kind)
            return Header(header, spelling)
    if name and match["bracket"]:
        raise InputError(
            f'`{header}` needs the unit of {kind.noun}, as in "{_with_unit(name, kind)}"; if it holds '
            "something else, give it another name"
        )
    return None


def _with_unit(name: str, kind: units.Kind) -> str:
    return f"{name.strip()} ({kind.example.partition(' ')[2]})"


def cells(table: Table, header: str, read: Callable[[Any], float]) -> list[float | None]:
    """Each cell of a column as `read` takes it, and `None` for an empty one."""
    if header in table.doubts:
        raise InputError(table.doubts[header])
    from netsim.tables.columns import is_number, is_word

    values: list[float | None] = []
    for row, (cell, empty) in enumerate(
        zip(table.frame[header].tolist(), table.frame[header].isna(), strict=True)
    ):
        try:
            # A dash is a gap even in a column with no number to show it, such as a triangle's first.
            dash = isinstance(cell, str) and not is_word(cell) and not is_number(cell)
            values.append(None if empty or dash else read(cell))
        except ValueError as error:
            raise InputError(f"{table.cell(row, header)}: {cell!r}: {error}") from None
    return values


def quantities(table: Table, column: Header, kind: units.Kind) -> list[float | None]:
    """A column in the base unit of `kind`."""

    def read(cell: Any) -> float:
        if not is_bare(cell):
            return units.parse(cell, kind)
        if column.unit is None:
            raise ValueError(
                "it has no unit; write the one that it was measured in, in each cell or in the header, "
                f'as in "{_with_unit(column.header, kind)}"'
            )
        return units.parse(f"{cell} {column.unit}", kind)

    return cells(table, column.header, read)


def is_bare(cell: Any) -> bool:
    try:
        return not math.isnan(float(cell))
    except (TypeError, ValueError):
        return False


def assuming(table: Table, column: Header, kind: units.Kind, unit: str) -> tuple[Header, bool]:
    """The column with `unit` where its header has none, and whether any cell depends on that."""
    assumed = column.unit is None and any(map(is_bare, table.frame[column.header]))
    for stated in units_in_title(table, kind) if assumed else ():
        if units.parse(f"1 {stated}", kind) != units.parse(f"1 {unit}", kind):
            raise InputError(
                f"its note or title speaks of `{stated}`, and numbers with no unit would be read as {unit}; "
                "put their unit in a header, in brackets after the name of what they measure"
            )
    return column._replace(unit=column.unit or unit), assumed


def unused_note(headers: Iterable[str], noun: str = "columns") -> list[str]:
    listed = some(headers, 12)
    return [f"Did not use these {noun}: {listed}."] if listed else []
