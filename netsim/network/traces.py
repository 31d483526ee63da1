"""Rates over time, from Mahimahi's packet times or from time and rate columns."""

import re
from pathlib import Path

import numpy as np

from netsim import units
from netsim.engine import RateTrace
from netsim.errors import InputError, some
from netsim.network import headings
from netsim.network.headings import Header
from netsim.network.terms import Trace
from netsim.tables import Reading, Table, scan_table
from netsim.units import BANDWIDTH, DURATION, Kind

PACKET_BITS = 1500 * 8
BIN_MS = 100
MAX_BINS = 5_000_000

_RATE = BANDWIDTH._replace(zero_allowed=True)
_TIME_NAMES = ("time", "timestamp", "elapsed", "t")
_FORMATS = (
    "a trace is one column of packet times in milliseconds (Mahimahi), or two columns such as "
    "`time (s)` and `rate (Mbit/s)`"
)


def read_trace(path: Path) -> Trace:
    table = scan_table(path, Reading(is_unit=headings.is_unit, expected=_FORMATS))
    if table.frame.shape[1] == 1:
        return _from_packets(table)._replace(notes=tuple(table.notes))
    time, rate, notes = _named_columns(table) if table.headed else _bare_columns(table)
    return _from_rates(table, time, rate)._replace(
        notes=(*table.notes, *(f"{path.name}: {note}" for note in notes))
    )


def _bare_columns(table: Table) -> tuple[Header, Header, list[str]]:
    if table.frame.shape[1] != 2:
        raise InputError(f"it has {table.frame.shape[1]} columns and no header; {_FORMATS}")
    first, second = map(Header, table.frame)
    time, in_seconds = headings.assuming(table, first, DURATION, "s")
    rate, in_megabits = headings.assuming(table, second, _RATE, "Mbit/s")
    assumed = " and ".join(["the times as seconds"] * in_seconds + ["the rates as Mbit/s"] * in_megabits)
    note = f"Read {assumed}, since no unit is given; a header such as `time (ms),rate (B/s)` states others."
    return time, rate, [note] if assumed else []


def _named_columns(table: Table) -> tuple[Header, Header, list[str]]:
    headers = list(table.frame)
    # The empty name finds a header that is only a unit, such as "seconds".
    time = headings.find(headers, DURATION, *_TIME_NAMES, "", ranked=True)
    if time is None and len(dated := list(filter(table.holds_dates, headers))) == 1:
        time = Header(dated[0])
    if time is None:
        raise InputError(f"{_FORMATS}; its columns are {some(headers)}")
    others = [header for header in headers if header != time.header]
    rate = headings.find(others, _RATE, "rate") or _only_rate(table, others)
    return time, rate, headings.unused_note(header for header in others if header != rate.header)


def _only_rate(table: Table, headers: list[str]) -> Header:
    """The one column with the unit of a rate. A name is no guide: `speed` may be the vehicle's."""
    every = [Header(header, headings.stated_unit(header, _RATE)) for header in headers]
    first_row = table.frame.iloc[0]
    with_unit = [c for c in every if c.unit or headings.unit_in_cell(first_row[c.header], _RATE)]
    if len(with_unit) == 1:
        return with_unit[0]
    if len(every) == 1 and (named := headings.find(headers, _RATE, *headings.RATE_NAMES)):
        return named
    if len(every) == 1:
        raise InputError(f"`{headers[0]}` does not have the unit of a rate; {_FORMATS}")
    raise headings.which(with_unit or every, _RATE, "rate")


def _from_packets(table: Table) -> Trace:
    """Each line is a millisecond at which one packet may pass, and the last is when the trace repeats."""
    (header,) = table.frame
    column = headings.find([header], DURATION, *_TIME_NAMES, "") if table.headed else Header(header)
    stated = {column and column.unit, *headings.units_in_title(table, DURATION)} - {None}
    in_ms = all(units.parse(f"1 {unit}", DURATION) == 1e-3 for unit in stated)
    if column is None or not in_ms or headings.units_in_title(table, _RATE):
        where = "ends" if table.footnote and not table.title else "starts"
        raise InputError(
            f"it {where} with {table.remarks[:80] or header!r}, and one column is read as Mahimahi's packet times in "
            "milliseconds; if they are that, delete that line, and if they are rates, add a column of times "
            "before them"
        )
    if header in table.doubts:
        raise InputError(table.doubts[header])
    table.refuse(table.frame[header].isna(), header, "it needs a time; fill or delete it")
    moments = table.frame[header].to_numpy()
    if moments.dtype.kind != "i" or moments[0] < 0 or moments[-1] == 0:
        raise InputError(
            "one column is read as Mahimahi's packet times, which are whole milliseconds from 0 on, the last "
            "above 0; for rates, add a column of times before them"
        )
    _require_order(table, header, moments)
    period = int(moments[-1])
    bins = max(1, period // BIN_MS)
    if bins > MAX_BINS:
        raise InputError(
            f"it ends at {period:,} ms, and the limit is {MAX_BINS * BIN_MS:,}; count from the trace's start"
        )
    # A packet belongs to the millisecond that ends at its time. The last bin takes what is left over.
    packets = np.bincount(np.clip((moments - 1) // BIN_MS, 0, bins - 1), minlength=bins)
    edges = np.append(np.arange(bins) * BIN_MS, period)
    return _trace(edges / 1000, packets * PACKET_BITS * 1000 / np.diff(edges))


def _from_rates(table: Table, time: Header, rate: Header) -> Trace:
    """Each rate holds until the next row, and the last for as long as the one before it."""
    times = (
        _elapsed(table, time.header) if table.holds_dates(time.header) else _complete(table, time, DURATION)
    )
    rates = _complete(table, rate, _RATE)
    _require_order(table, time.header, times)
    latest = np.append(np.diff(times) > 0, True)
    times, rates = times[latest] - times[0], rates[latest]
    last_step = times[-1] - times[-2] if len(times) > 1 else 1.0
    return _trace(np.append(times, times[-1] + last_step), rates)


def _elapsed(table: Table, header: str) -> np.ndarray:
    """Seconds since the first row, from dates with times or from times of day."""
    import pandas as pd

    cells = table.frame[header]
    if re.fullmatch(r"\d+:\d+", str(cells.iloc[0])):
        raise InputError(
            f"{table.cell(0, header)}: {cells.iloc[0]!r} could be hours and minutes, or minutes and seconds; "
            "write all three, as in 00:05:00"
        )
    # Whether the day or the month comes first matters only if the date changes, and not after a year.
    orders = (False,) if re.match(r"\d{4}", str(cells.iloc[0])) else (False, True)
    readings = []
    for dayfirst in orders:
        moments = pd.to_datetime(cells, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")
        table.refuse(moments.isna(), header, "it needs a time; correct or delete it")
        readings.append((moments - moments.iloc[0]).dt.total_seconds().to_numpy())
    if (differ := readings[0] != readings[-1]).any():
        row = int(differ.argmax())
        raise InputError(
            f"{table.cell(row, header)}: {cells.iloc[row]!r} could have the day or the month first; "
            "write the dates as in 2031-03-01"
        )
    return readings[0]


def _complete(table: Table, column: Header, kind: Kind) -> np.ndarray:
    values = headings.quantities(table, column, kind)
    table.refuse(table.frame[column.header].isna(), column.header, "it is empty; fill it or delete the row")
    return np.array(values)


def _require_order(table: Table, header: str, times: np.ndarray) -> None:
    if (backwards := np.diff(times) < 0).any():
        row = int(backwards.argmax()) + 1
        raise InputError(
            f"{table.cell(row, header)}: it is earlier than the row above; if the clock started again there, "
            "as at midnight, write times that run on, and otherwise sort the rows by time"
        )


def _trace(edges: np.ndarray, rates: np.ndarray) -> Trace:
    """`rates[i]` holds from `edges[i]` to `edges[i + 1]`. Steps that change nothing are dropped."""
    if not rates.any():
        raise InputError("every rate is zero, so nothing could ever be sent; use an [[outage]] for that")
    changes = np.append(True, np.diff(rates) != 0)
    period = float(edges[-1])
    steps = RateTrace(tuple(edges[:-1][changes].tolist()), tuple(rates[changes].tolist()), period)
    return Trace(steps, mean=float((rates * np.diff(edges)).sum() / period), peak=float(rates.max()))
