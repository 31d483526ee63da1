"""Data that is already arrays: `.npz` files."""

import pickle
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from netsim.data import given
from netsim.data.inputs import ArrayInputs, TableInputs
from netsim.data.readers.identifiers import choose_features
from netsim.data.readers.parts import Part, held_mask, site_column
from netsim.data.settings import FILE_KEYS, DataSettings
from netsim.data.source import Source
from netsim.data.table_columns import Column, pick
from netsim.errors import InputError, some
from netsim.tables import find_column

_FEATURES = ("x", "features", "images", "data", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "arr_1")
_CHANNELS = (1, 3, 4)


class _Block(NamedTuple):
    where: str
    features: np.ndarray
    labels: np.ndarray
    site: str | None = None
    is_test: bool = False


def read(parts: list[Part], settings: DataSettings) -> Source:
    settings.refuse((*FILE_KEYS, "categorical", "image_size"), "an .npz file")
    blocks, sites = [], np.empty(0)
    for part in parts:
        arrays = _load(part.path)
        labels = (settings.target,) if settings.target else _LABELS
        train, test = (_pair(arrays, labels, split) for split in ("train", "test"))
        main = (test if part.is_test else train) or _pair(arrays, labels, "")
        if main is None:
            raise InputError(
                f"{part.path} holds the arrays {some(arrays)}; it needs `x` and `{labels[0]}`, or "
                "`x_train`, `y_train`, `x_test` and `y_test`"
            )
        blocks.append(_Block(str(part.path), *main, part.site, part.is_test))
        if test and not settings.test_path:
            blocks.append(_Block(f"the test set in {part.path}", *test, part.site, is_test=True))
        if settings.column and not part.is_test:
            sites = arrays[pick(settings.column, arrays, "data.column", f"array in {part.path} called")]
            if sites.shape != main[0].shape[:1] or (sites != sites).any():
                raise InputError(f"data.column: `{settings.column}` needs one site for each training sample")
    source = _source(blocks, some(part.path.name for part in parts))
    if settings.column:
        site = Column.of(settings.column, sites).as_categories()
        padding = np.full(len(source.target.values) - len(sites), np.nan)
        source.site = Column(site.name, np.append(site.values, padding), site.categories)
    if source.columns and not source.given:
        _choose_columns(source, settings, [len(block.labels) for block in blocks])
    else:
        settings.refuse(("drop", "keep"), "samples that are not rows of numbers")
    return source


def _choose_columns(source: Source, settings: DataSettings, counts: list[int]) -> None:
    """A matrix's columns are numbered from 1, and judged as a table's are."""
    names = [column.name for column in source.columns]
    drop, keep = (
        [pick(name, names, f"data.{key}", "column") for name in getattr(settings, key)]
        for key in ("drop", "keep")
    )
    features, source.unused, notes = choose_features(source.columns, drop, keep, counts, source.site)
    source.inputs = TableInputs(features)
    source.notes += notes


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            # Pickled arrays can run code, so they stay refused.
            stored = np.load(file, allow_pickle=False)
            if not isinstance(stored, Mapping):
                raise ValueError("it holds one array")
            return {name: np.asarray(array) for name, array in stored.items()}
    except (ValueError, OSError, EOFError, BadZipFile, zlib.error, pickle.UnpicklingError) as error:
        raise InputError(
            f"{path} cannot be read ({str(error).split('. ')[0]}); write it with numpy.savez(file, x=..., "
            "y=...), from arrays of numbers or text and not of Python objects"
        ) from None


def _pair(arrays: dict[str, np.ndarray], labels: tuple[str, ...], split: str) -> tuple[Any, Any] | None:
    """The features and labels called `x_train` or `train_x`, and the like."""
    x, y = (
        find_column(arrays, *(form for name in names for form in (f"{name} {split}", f"{split} {name}")))
        for names in (_FEATURES, labels)
    )
    return (arrays[x], arrays[y]) if x and y else None


def _source(blocks: list[_Block], title: str) -> Source:
    blocks = [_checked(block, blocks[0]) for block in blocks]
    if any(block.labels.ndim > 1 for block in blocks):
        return _as_given(blocks, title)
    features = np.concatenate([block.features for block in blocks])
    counts = [len(block.labels) for block in blocks]
    notes = [f"{title}: {len(features):,} samples of shape {features.shape[1:]}, {features.dtype}"]
    if features.ndim <= 2:
        inputs: TableInputs | ArrayInputs = TableInputs.of(features.reshape(len(features), -1))
    else:
        if features.ndim == 3:
            features = features[:, None]
        elif features.ndim == 4 and _has_channels_last(features.shape):
            features = np.moveaxis(features, -1, 1)
            notes.append("the last axis is read as channels")
        if features.dtype == bool:
            features = features.astype(np.uint8)
        inputs = ArrayInputs(features.shape[1:], min(features.itemsize, 4), lambda: features)
    return Source(
        inputs,
        Column.of("label", np.concatenate([block.labels for block in blocks])),
        is_test=held_mask([block.is_test for block in blocks], counts),
        site=site_column([block.site for block in blocks], counts),
        notes=notes,
    )


def _as_given(blocks: list[_Block], title: str) -> Source:
    """Masks, sequences and several labels at once are treated as a function's datasets are."""
    from torch.utils.data import TensorDataset

    from netsim.data.readers.function import surveyed

    datasets = (TensorDataset(*map(given.as_tensors, block[1:3])) for block in blocks)
    batcher = given.Batcher(None, None)
    return surveyed(
        [given.OwnDataset(d, batcher, *block[3:]) for d, block in zip(datasets, blocks, strict=True)], title
    )


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] in _CHANNELS and shape[1] not in _CHANNELS


def _checked(block: _Block, first: _Block) -> _Block:
    where, features, labels = block[:3]
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if not labels.ndim or labels.shape[:1] != features.shape[:1] or not features.size:
        raise InputError(
            f"{where} has features of shape {features.shape} and labels of shape {labels.shape}; "
            "it needs samples along the first axis, and one label for each"
        )
    if features.dtype.kind not in "biuf" or labels.dtype.kind not in (
        "biufSU" if labels.ndim == 1 else "biuf"
    ):
        raise InputError(
            f"{where} has features of type {features.dtype} and labels of type {labels.dtype}; features "
            "need to be real numbers, and labels real numbers or text"
        )
    if features.shape[1:] != first.features.shape[1:]:
        raise InputError(
            f"{where} has samples of shape {features.shape[1:]}, and {first.where} of "
            f"{first.features.shape[1:]}; they need to be the same"
        )
    if features.dtype.kind == "f":
        # A gap in a row of numbers is filled like one in a table; in an image nothing can stand in.
        bad = np.abs(features) > np.finfo(np.float32).max
        if features.ndim > 2:
            bad |= np.isnan(features)
        if bad.any():
            sample = int(bad.reshape(len(bad), -1).any(axis=1).argmax())
            raise InputError(
                f"{where}: sample {sample} (from 0) has a value not finite in float32; replace it"
            )
    return block._replace(labels=labels)
