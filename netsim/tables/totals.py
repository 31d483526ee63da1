"""Rows that sum up other rows, known by their arithmetic."""

from collections import defaultdict

import numpy as np
import pandas as pd

TOTAL_WORDS = r"(?:grand |sub-?)?totals?|sum|summe|gesamt|(?:gesamt)?ergebnis|totale|average|mean"
_ROUNDING = 1e-3
_LEAST_TERMS = 10


def find_totals(frame: pd.DataFrame) -> np.ndarray:
    """Whether each row is a total of the table, or a subtotal of the rows just above or below it."""
    found = np.zeros(len(frame), bool)
    numbers, texts = frame.select_dtypes("number").to_numpy(float), frame.select_dtypes(exclude="number")
    labelled = defaultdict(list)
    for _, cells in texts.items():
        for row, label in cells[cells.str.contains(rf"(?i)\b(?:{TOTAL_WORDS})\b", na=False)].items():
            labelled[label].append(row)
    edges = np.unique([-1, len(frame), *(row for rows in labelled.values() for row in rows)])
    plain = np.delete(numbers, edges[1:-1], axis=0) if labelled else numbers
    whole = _summary(plain)

    def sums_up(row: int) -> bool:
        at = np.searchsorted(edges, row)
        above, below = numbers[edges[at - 1] + 1 : row], numbers[row + 1 : edges[at + 1]]
        return any(
            _most(_close(numbers[row], summary).any(axis=0), numbers[row])
            for summary in (whole, _summary(above), _summary(below))
        )

    # A category may be called `Total` or `average`, and then some of its rows do not add up.
    for rows in labelled.values():
        found[rows] = all(map(sums_up, rows))
    # With no such word the numbers are the only evidence. Two names are a link, which may carry all the others.
    for row, others in ((0, plain[1:]), (len(frame) - 1, plain[:-1])):
        if row not in edges and frame.shape[1] > 1 and texts.iloc[row].count() < 2:
            sums = np.flatnonzero(_close(numbers[row], _summary(others)[0]))
            terms = np.abs(np.nan_to_num(others[:, sums]))
            telling = np.abs(numbers[row, sums]) > terms.max(axis=0, initial=0)
            found[row] = _most(telling, numbers[row]) and np.count_nonzero(terms[:, telling]) >= _LEAST_TERMS
    return found


@np.errstate(all="ignore")
def _summary(rows: np.ndarray) -> np.ndarray:
    """Each column's sum, and its mean."""
    present = np.isfinite(rows)
    sums = np.where(present.any(axis=0), rows.sum(axis=0, where=present), np.nan)
    return np.array([sums, sums / present.sum(axis=0)])


def _close(row: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.isclose(row, expected, rtol=_ROUNDING, atol=0)


def _most(matches: np.ndarray | np.bool_, row: np.ndarray) -> bool:
    return bool(2 * matches.sum() > np.isfinite(row).sum())
