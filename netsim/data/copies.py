"""Telling copies of one sample from different samples that are equal because the columns are coarse."""

from collections.abc import Sequence

import numpy as np

from netsim.data.table_columns import Column

# Columns are correlated, so chance makes more twins than independent columns would.
_CHANCE_MARGIN = 10
_LARGE_GROUP = 10
_LEAST_TO_SHOW_PASTING = 20


def individuals(same_features: np.ndarray, originals: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """For each sample, the first one of which it is a copy, or else itself.

    The arguments give each sample's first with the same features, and with the same label as well.
    """
    count = len(originals)
    repeats = np.bincount(originals)
    # In a table that was pasted k times, every row occurs a multiple of k times.
    pasted = np.gcd.reduce(repeats) if np.count_nonzero(repeats) >= _LEAST_TO_SHOW_PASTING else 1
    equals = np.bincount(same_features)[same_features]
    twins = equals / pasted - 1
    by_chance = np.where(twins > 0, _CHANCE_MARGIN * count / pasted * bool(columns), 0)
    for column in columns:
        if (by_chance <= twins).all():
            break
        _, codes, counts = np.unique(column.values, return_inverse=True, return_counts=True)
        by_chance *= counts[codes] / count
    # Whatever the columns suggest, a crowd is no copy if its labels differ or it is much of the data.
    crowd = (twins >= _LARGE_GROUP) & ((repeats[originals] < equals) | (20 * equals > count))
    order = np.argsort(originals, kind="stable")
    apart = np.empty(count, np.int64)
    apart[order] = np.repeat(order[::pasted], pasted)
    return np.where((by_chance > twins) | crowd, apart, same_features)
