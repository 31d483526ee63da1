"""From a `[data]` table to a `Dataset`, reading each source once however many runs use it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from netsim.data import readers
from netsim.data.dataset import Dataset, FileForm, RealDataset
from netsim.data.settings import DataSettings
from netsim.data.source import Source, settle_task
from netsim.data.split import hold_out, subset
from netsim.errors import InputError

_DEFAULT_TEST_FRACTION = 0.2
_NOT_FOR_READING = {"test_fraction", "partition", "alpha", "samples", "sample_size"}


def load(settings: DataSettings, seed: int) -> Dataset:
    """The data set with its test split. It is read again only if its files or settings change."""
    if settings.declared:
        assert settings.samples and settings.sample_size
        return Dataset(settings.samples, settings.sample_size)
    checksums, read = readers.find(settings)
    # A function may read anything, so it is called again each time that the scenario is read.
    how = settings.model_dump_json(exclude=_NOT_FOR_READING) + getattr(settings.name, "reading", "")
    source = _read(_Request(tuple(checksums.items()), how, settings, read))
    if source.is_test is not None:
        settings.refuse(("test_fraction",), "data with a test set of its own")
    if settings.partition == "by-column" and source.site is None:
        raise InputError(
            'data.partition is "by-column", but the data has no sites; set data.column, or give '
            "data.path one file per agency"
        )
    return _split(
        source,
        settings.test_fraction or _DEFAULT_TEST_FRACTION,
        settings.samples,
        settings.sample_size,
        by_site=settings.partition in (None, "by-column"),
        file_form=(settings.headed, tuple(settings.columns), settings.dialect),
        seed=seed if source.is_test is None or settings.samples else 0,
    )


@dataclass(frozen=True)
class _Request:
    checksums: tuple[tuple[str, str], ...]
    how: str
    settings: DataSettings = field(compare=False)
    read: Callable[[], Source] = field(compare=False)


@lru_cache(maxsize=4)
def _read(request: _Request) -> Source:
    source = request.read()
    source.checksums = dict(request.checksums) | source.checksums
    settle_task(source, request.settings)
    return source


@lru_cache(maxsize=16)
def _split(
    source: Source,
    fraction: float,
    samples: int | None,
    sample_size: float | None,
    by_site: bool,
    file_form: FileForm,
    seed: int,
) -> RealDataset:
    is_test = hold_out(source, fraction, seed) if source.is_test is None else source.is_test
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(train) or not len(test):
        raise InputError(
            f"the data has {len(train):,} training and {len(test):,} test samples; it needs both"
        )
    if samples:
        train = subset(source, train, samples, seed)
    return RealDataset(source, train, test, sample_size, by_site, file_form)
