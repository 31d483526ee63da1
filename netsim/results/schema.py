"""Each table and its columns, declared once, and points joined into tables of those types."""

from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from netsim.results.outcome import Columns

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()


def _table(columns: str) -> dict[str, pa.DataType]:
    """A name that ends in `#` is of whole numbers, and one that ends in `.` of real ones."""
    return {name.rstrip("#."): {"#": _WHOLE, ".": _REAL}.get(name[-1], _TEXT) for name in columns.split()}


TABLES = {
    "summary": _table(
        "case protocol seed# status reason agencies# time_s. bytes_sent. time_to_target_s. bytes_to_target. "
        "passes. model_bytes. absent"
    ),
    "metrics": _table("stage# step# step_unit time_s. bytes_sent. passes."),
    "transfers": _table("src dst kind bytes. start_s. end_s. status"),
    "compute": _table("node kind start_s. end_s. status"),
    "links": _table("src dst bandwidth_bps. latency_s. bytes. utilisation."),
    "sites": _table("node role samples# samples_per_s. compute_s."),
    "classes": _table("label accuracy."),
    "convergence": _table("step# iteration# time_s. disagreement."),
    "contributions": _table("stage# agency rounds updates# samples# policy"),
    "releases": _table("stage# origin src dst purpose samples# bytes. withheld# rejected# policy curation"),
    "stages": _table("stage# protocol model start start_s. end_s."),
    "audit": _table("step# change. speedup."),
    "outages": _table("node peer start_s. end_s."),
}
"""The columns that each table has even when it is empty, after `run`."""
_ADDED = {
    *("run", "target", "cost", "epsilon", "iterations", "speedup", "twin"),
    *("staleness", "too_stale", "asked", "answers"),
}


def is_taken(name: str) -> bool:
    """Whether a metric of this name would collide with a column of netsim's own."""
    return name in _ADDED or any(name in TABLES[table] for table in ("summary", "metrics", "sites"))


def join(name: str, parts: list[tuple[int, Columns]], scored: bool = True) -> pa.Table:
    """Where no run was `scored`, there is still a column of accuracy, which is empty."""
    required = TABLES[name]
    lengths = [len(next(iter(part.values()), ())) for _, part in parts]
    found = dict.fromkeys(column for _, part in parts for column in part if column != "run")
    order = [column for column in found if "." in column] if name == "summary" else []
    joined = {"run": pa.array(np.repeat(np.array([run for run, _ in parts], dtype=np.int64), lengths))}
    for column in dict.fromkeys([*order, *required, *found]):
        pieces = [
            part.get(column) or [None] * length for (_, part), length in zip(parts, lengths, strict=True)
        ]
        array = _array(
            pieces[0] if len(pieces) == 1 else list(chain.from_iterable(pieces)), required.get(column)
        )
        if array.type != pa.null():
            joined[column] = array
    if name in ("summary", "metrics") and not scored:
        joined.setdefault("accuracy", pa.nulls(sum(lengths), _REAL))
    return pa.table(joined)


def _array(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind in (_TEXT, _REAL):
        return pa.array(values, kind, from_pandas=True, safe=False)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # A swept key with values of several kinds, such as a rate and a list of rates.
        return pa.array([None if value is None else str(value) for value in values], _TEXT)
    return array.cast(kind) if kind and array.type == pa.null() else array
