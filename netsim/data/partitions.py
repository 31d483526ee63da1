"""Dividing the training samples among agencies."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from netsim.data.dataset import Dataset, RealDataset
from netsim.data.sampling import apportion, by_group
from netsim.data.settings import DataSettings
from netsim.data.shards import Counted, Rows, Shard
from netsim.errors import InputError, some
from netsim.seeds import stream
from netsim.tables import fold

_DEFAULT_ALPHA = 0.5


def partition(
    dataset: Dataset, settings: DataSettings, names: Sequence[str], samples: Mapping[str, int], seed: int
) -> list[Shard]:
    """One shard for each name; they are disjoint. `samples` fixes how many some agencies hold."""
    if len(names) > dataset.count:
        raise InputError(
            f"there are {len(names):,} agencies and only {dataset.count:,} training samples; "
            "use fewer agencies or more data"
        )
    if not isinstance(dataset, RealDataset):
        sizes = _equal_sizes(dataset.count, names, samples)
        return [
            Counted(dataset.sample_size, name, ((name, n),)) for name, n in zip(names, sizes, strict=True)
        ]
    scheme = "by-column" if dataset.sites else settings.partition or "iid"
    alpha = settings.alpha or _DEFAULT_ALPHA
    return list(
        _partition(dataset, scheme, alpha, settings.classes, tuple(names), tuple(samples.items()), seed)
    )


@lru_cache(maxsize=16)
def _partition(
    dataset: RealDataset,
    scheme: str,
    alpha: float,
    classes: int | None,
    names: tuple[str, ...],
    fixed: tuple[tuple[str, int], ...],
    seed: int,
) -> list[Rows]:
    samples = dict(fixed)
    random = stream(seed, "partition")
    rows = random.permutation(dataset.train)
    if scheme == "iid":
        parts = np.split(rows, np.cumsum(_equal_sizes(len(rows), names, samples)))[:-1]
    else:
        if scheme == "by-column":
            assert dataset.sites and dataset.source.site
            owners = np.array(site_owners(dataset.sites, names))[
                dataset.source.site.values[rows].astype(np.intp)
            ]
        elif classes:
            owners = _so_many_classes(dataset.source.groups[rows], len(names), classes, random)
        elif scheme == "by-class":
            owners = _by_class(dataset.source.groups[rows], len(names))
        else:
            owners = _dirichlet(dataset.source.groups[rows], len(names), alpha, random)
        parts = by_group(rows, owners, len(names))
    shards = []
    for name, part in zip(names, parts, strict=True):
        if samples.get(name, 0) > len(part):
            raise InputError(
                f"agencies.site.{name}.samples is {samples[name]:,}, but partition `{scheme}` gives it only "
                f"{len(part):,} training samples; lower it"
            )
        shards.append(Rows.held_by(name, dataset, part[: samples.get(name)]))
    return shards


def _equal_sizes(total: int, names: Sequence[str], samples: Mapping[str, int]) -> list[int]:
    """Agencies in `samples` get that many, and the others share the rest."""
    others = sum(name not in samples for name in names)
    rest = total - sum(samples.values())
    if rest < others:
        sharing = f", with {others:,} more agencies to supply" if others else ""
        raise InputError(
            f"the `samples` of {some(samples)} add up to {total - rest:,}{sharing}, and there are {total:,} "
            "training samples in all; lower them or give more data"
        )
    each, spare = divmod(rest, others or 1)
    shares = (each + (index < spare) for index in range(others))
    return [samples[name] if name in samples else next(shares) for name in names]


def _by_class(groups: np.ndarray, agencies: int) -> np.ndarray:
    """Neighbouring classes go together to one agency, or each class is shared by several."""
    present, codes = np.unique(groups, return_inverse=True)
    if agencies <= len(present):
        return codes * agencies // len(present)
    owners = np.empty(len(groups), np.int64)
    for code, members in enumerate(by_group(np.arange(len(groups)), codes)):
        owners[members] = np.resize(np.arange(code, agencies, len(present)), len(members))
    return owners


def _so_many_classes(groups: np.ndarray, agencies: int, each: int, random: np.random.Generator) -> np.ndarray:
    """Each agency gets pieces of `each` different classes, and the pieces are as equal as that allows."""
    codes = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(codes)
    if not len(sizes) / agencies <= each <= len(sizes):
        raise InputError(
            f"data.classes = {each}, but to share {len(sizes)} classes among {agencies:,} agencies it needs to be "
            f"from {-(-len(sizes) // agencies)} to {len(sizes)}"
        )
    pieces = np.ones(len(sizes), np.int64)
    for _ in range(agencies * each - len(sizes)):
        pieces[np.argmax(np.where(pieces < agencies, sizes / (pieces + 1), -1))] += 1
    if (pieces > sizes).any():
        raise InputError(f"there are too few samples to give {agencies:,} agencies {each} classes each")
    takers: list[list[int]] = [[] for _ in sizes]
    for left, agency in zip(range(agencies, 0, -1), random.permutation(agencies).tolist(), strict=True):
        # A draw by the pieces left, except that a class with one for each agency still to come cannot wait.
        with np.errstate(divide="ignore"):
            turns = np.where(pieces == left, -1, random.exponential(size=len(sizes)) / pieces)
        for code in np.argsort(turns)[:each].tolist():
            takers[code].append(agency)
            pieces[code] -= 1
    owners = np.empty(len(groups), np.int64)
    for members, own in zip(by_group(np.arange(len(groups)), codes), takers, strict=True):
        owners[members] = np.resize(own, len(members))
    return owners


def _dirichlet(groups: np.ndarray, agencies: int, alpha: float, random: np.random.Generator) -> np.ndarray:
    """Each class is shared out by one draw. Nothing is drawn again, so an agency may get no samples."""
    owners = np.empty(len(groups), np.int64)
    for members in by_group(np.arange(len(groups)), groups):
        counts = apportion(len(members), random.dirichlet(np.full(agencies, alpha)))
        owners[members] = np.repeat(np.arange(agencies), counts)
    return owners


def site_owners(sites: Sequence[str], names: Sequence[str]) -> list[int]:
    """For each of the data's sites, its position among the agencies."""
    position = {fold(name): index for index, name in enumerate(names)}
    position |= {name: index for index, name in enumerate(names)}
    owners = [position.get(site, position.get(fold(site), -1)) for site in sites]
    if -1 in owners and list(names) == [f"a{index + 1}" for index in range(len(sites))]:
        owners = list(range(len(sites)))
    if sorted(owners) != list(range(len(names))):
        raise InputError(
            f"the data has {len(sites):,} sites ({some(sites)}), but the {len(names):,} agencies are "
            f'{some(names)}; name the agencies after the sites, or set data.partition = "iid"'
        )
    return owners
