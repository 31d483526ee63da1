"""From a `[data]` table to a `Dataset`, reading each source once however many runs use it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from netsim.data import readers
from netsim.data.dataset import Dataset, FileForm, RealDataset
from netsim.data.settings import DataSettings
from netsim.data.source import Source
from netsim.data.split import hold_out, subset
from netsim.data.targets import settle_task
from netsim.errors import InputError, some

_DEFAULT_TEST_FRACTION = 0.2
_NOT_FOR_READING = {"test_fraction", "partition", "alpha", "classes", "samples", "sample_size", "tokens"}


def load(settings: DataSettings, seed: int) -> Dataset:
    """The data set with its test split. It is read again only if its files or settings change."""
    if settings.declared:
        assert settings.samples and settings.sample_size
        declared = Dataset(settings.samples, settings.sample_size, settings.tokens)
        declared.given_shape, declared.outputs = tuple(settings.shape or ()), settings.outputs or 0
        return declared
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
    if not source.single and settings.partition in ("by-class", "dirichlet"):
        raise InputError(
            f'data.partition = "{settings.partition}" needs one label for each sample, and these have several; '
            "return a dataset for each site"
        )
    return _split(
        source,
        settings.test_fraction or _DEFAULT_TEST_FRACTION,
        settings.samples,
        settings.sample_size,
        settings.tokens,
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
    if source.site and source.is_test is not None:
        trained, tested = (
            source.site.take(np.flatnonzero(rows)).distinct() for rows in (~source.is_test, source.is_test)
        )
        if len(strangers := np.setdiff1d(tested, trained)):
            names = list(source.site.categories or ())
            known = some(names[int(code)] for code in trained) or "none"
            raise InputError(
                f"there is a test set for `{names[int(strangers[0])]}`, which has no training data; "
                f"the training data's sites are {known}"
            )
    return source


@lru_cache(maxsize=16)
def _split(
    source: Source,
    fraction: float,
    samples: int | None,
    sample_size: float | None,
    tokens: int | None,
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
    return RealDataset(source, train, test, sample_size, tokens, by_site, file_form)
