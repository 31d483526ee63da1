"""Which samples are for training and which for testing."""

import numpy as np

from netsim.data.sampling import apportion, by_group, interleave
from netsim.data.source import Source
from netsim.errors import InputError
from netsim.seeds import stream


def hold_out(source: Source, fraction: float, seed: int) -> np.ndarray:
    """Whether each sample is held out: `fraction` of each class at each site, with copies kept together."""
    strata = _strata(source)
    sizes = np.bincount(strata[source.individuals])
    quotas = apportion(max(1, round(fraction * len(strata))), sizes)
    copies = np.bincount(source.individuals, minlength=len(strata))
    originals = stream(seed, "test split").permutation(np.flatnonzero(copies))
    held = np.zeros(len(strata), bool)
    for members, quota in zip(by_group(originals, strata[originals], len(sizes)), quotas, strict=True):
        # The last one always trains, so that no class or site is only tested.
        candidates = members[:-1]
        midpoints = np.cumsum(copies[candidates]) - copies[candidates] / 2
        held[candidates[midpoints <= quota]] = True
    if not held.any():
        raise InputError(
            f"the {len(strata):,} samples, {len(originals):,} of them different, are too few to hold out "
            f"{fraction:.0%} for testing; give more, a larger data.test_fraction, or data.test_path"
        )
    return held[source.individuals]


def subset(source: Source, train: np.ndarray, samples: int, seed: int) -> np.ndarray:
    """`samples` of the training rows, with classes and sites in proportion."""
    if samples > len(train):
        raise InputError(f"data.samples is {samples:,}, but there are only {len(train):,} training samples")
    return np.sort(train[interleave(_strata(source)[train], stream(seed, "subset"))[:samples]])


def _strata(source: Source) -> np.ndarray:
    """Class by site; or one of them, or neither, where strata would be too small to give up a sample."""
    sites = np.nan_to_num(source.site.values).astype(np.int64) if source.site else 0 * source.groups
    for strata in (source.groups * (sites.max() + 1) + sites, source.groups if source.classes else sites):
        kinds, codes = np.unique(strata, return_inverse=True)
        if len(codes) >= 5 * len(kinds):
            return codes
    return source.groups if source.classes else 0 * sites
