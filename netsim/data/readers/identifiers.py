"""Which columns are features. Row numbers and identifiers are known by their values, whatever their names."""

from collections.abc import Callable, Collection, Sequence
from enum import Enum

import numpy as np

from netsim.data.table_columns import Column
from netsim.errors import InputError, some

_FEWEST_IN_A_SERIES = 6
_FEWEST_SORTED = 10
_FEWEST_TO_MENTION = 20
_CONVINCING_REPEATS = 10
_SERIAL_DIGITS = 7


class _Sign(Enum):
    """How far a column's values suggest that they name rows rather than measure them."""

    NONE = 0
    DISTINCT = 1
    SORTED = 2
    NUMBERING = 3


def choose_features(
    columns: Sequence[Column],
    drop: Collection[str],
    keep: Collection[str],
    counts: Sequence[int],
    site: Column | None,
    why_not_text: Callable[[Column], str | None] = lambda column: None,
) -> tuple[list[Column], list[Column], list[str]]:
    """The features, the other columns, and notes. `counts` are the rows of each file, in order."""
    if both := set(drop) & set(keep):
        raise InputError(
            f"`{min(both)}` is in data.drop, so it cannot also be in data.keep or data.categorical"
        )
    # Each file, or each site, may start its numbering afresh.
    series = np.repeat(np.arange(len(counts)), counts)
    if site is not None:
        series = series + len(counts) * (np.nan_to_num(site.values, nan=-1).astype(int) + 1)
    features: list[Column] = []
    unused: list[Column] = []
    notes, distinct = [], []
    for column in columns:
        reason = None
        if column.name in drop or column.name in keep:
            pass
        elif not column.count:
            reason = "is empty"
        elif column.categories is not None:
            reason = why_not_text(column)
        elif len(columns) > 1 and (sign := _sign(column.values, series)) is not _Sign.NONE:
            if sign is _Sign.SORTED:
                raise InputError(
                    f"column `{column.name}` has a different whole number in each row, in order, so it could "
                    "be an identifier or a measure by which the rows were sorted; list it in data.drop if it "
                    "is an identifier, or else in data.keep"
                )
            if sign is _Sign.NUMBERING:
                reason = "only numbers the rows (if it is a measure, list it in data.keep)"
            else:
                distinct.append(column.name)
        if reason:
            notes.append(f"left out `{column.name}`, which {reason}")
        (unused if reason or column.name in drop else features).append(column)
    if not features:
        why = "; ".join(notes) or "it needs one beside the target, and outside data.drop"
        raise InputError(f"the data has no column left to learn from; {why}")
    if distinct:
        notes.append(
            f"kept as features, though a different whole number in each row: {some(distinct)} "
            "(list any identifier among them in data.drop)"
        )
    return features, unused, notes


def is_identifier(column: Column) -> bool:
    return (
        _sign(column.values, np.zeros(len(column.values), int)) is _Sign.NUMBERING and not column.categories
    )


def _sign(values: np.ndarray, series: np.ndarray) -> _Sign:
    present = ~np.isnan(values)
    values, series = values[present], series[present]
    if len(values) < _FEWEST_IN_A_SERIES or np.isinf(values).any() or (values != np.rint(values)).any():
        return _Sign.NONE
    different = len(np.unique(values))
    # Most columns repeat themselves too often for any series, and this spares sorting them again.
    if 2 * different < np.bincount(series).max():
        return _Sign.NONE
    if different == len(values) and _is_numbering(np.diff(np.sort(values))):
        return _Sign.NUMBERING
    if len(values) >= _FEWEST_IN_A_SERIES * len(np.unique(series)):
        if _is_numbering(_steps(values, series, np.lexsort((values, series)))):
            return _Sign.NUMBERING
        steps = _steps(values, series, np.argsort(series, kind="stable"))
        if len(steps) >= _FEWEST_SORTED - 1 and ((steps > 0).all() or (steps < 0).all()):
            return _Sign.SORTED
    if different < len(values) or different < _FEWEST_TO_MENTION:
        return _Sign.NONE
    # Measures are seldom both this exact and all of one length.
    shortest, longest = (len(f"{value:.0f}") for value in (values.min(), values.max()))
    exact = np.count_nonzero(values % 10) > len(values) / 2
    return _Sign.NUMBERING if exact and shortest == longest >= _SERIAL_DIGITS else _Sign.DISTINCT


def _steps(values: np.ndarray, series: np.ndarray, order: np.ndarray) -> np.ndarray:
    """From each value to the next of its series, with the rows in this order."""
    return np.diff(values[order])[np.diff(series[order]) == 0]


def _is_numbering(gaps: np.ndarray) -> bool:
    """Whether sorted values with these gaps are evenly spaced, or so crowded that measures would repeat."""
    apart = gaps[gaps > 0]
    if len(apart) < _FEWEST_IN_A_SERIES - 1:
        return False
    if len(apart) == len(gaps) and (gaps == gaps[0]).all():
        return True
    # The birthday problem: n independent values that lie g steps apart share a value about n / 2g times.
    step = np.gcd.reduce(np.minimum(apart, 2**53).astype(np.int64))
    expected = len(gaps) * step / (2 * np.median(apart))
    return bool(expected >= _CONVINCING_REPEATS and len(gaps) - len(apart) <= expected / 20)
