"""Data that is already arrays: `.npz` files, and the datasets that a user's function returns."""

import pickle
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from netsim.checksums import digest
from netsim.data.inputs import ArrayInputs, TableInputs
from netsim.data.readers.identifiers import choose_features
from netsim.data.readers.parts import Part, held_mask, site_column
from netsim.data.settings import FILE_KEYS, DataSettings
from netsim.data.source import Source
from netsim.data.table_columns import Column, pick
from netsim.errors import InputError, some
from netsim.tables import find_column
from netsim.usercode import UserFunction, explain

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
            blocks.append(_Block(f"the test set in {part.path}", *test, is_test=True))
        if settings.column and not part.is_test:
            sites = arrays[pick(settings.column, arrays, "data.column", f"array in {part.path} called")]
            if sites.shape != main[0].shape[:1] or (sites != sites).any():
                raise InputError(f"data.column: `{settings.column}` needs one site for each training sample")
    source = _source(blocks, some(part.path.name for part in parts), channels_may_be_last=True)
    if settings.column:
        site = Column.of(settings.column, sites).as_categories()
        padding = np.full(len(source.target.values) - len(sites), np.nan)
        source.site = Column(site.name, np.append(site.values, padding), site.categories)
    if source.columns:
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


def from_function(function: UserFunction) -> Source:
    import torch

    make = function.load()
    try:
        # A function that draws its data from torch must give the same in every process.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            made = make()
            train, test = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
            by_site = {str(site): data for site, data in train.items()} if isinstance(train, dict) else None
            blocks = [
                _Block(f"`{function}`", *_stacked(data, function), site)
                for site, data in (by_site.items() if by_site else [(None, train)])
            ]
            if test is not None:
                blocks.append(
                    _Block(f"the test set of `{function}`", *_stacked(test, function), is_test=True)
                )
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"data.name: `{function}` failed: {explain(error)}") from error
    source = _source(blocks, str(function), channels_may_be_last=False)
    source.checksums[f"data from {function}"] = digest(*(array for block in blocks for array in block[1:3]))
    return source


def _stacked(dataset: Any, function: UserFunction) -> tuple[np.ndarray, np.ndarray]:
    """A dataset's samples, each fetched once."""
    from PIL import Image
    from torch import Tensor
    from torch.utils.data import Dataset, IterableDataset, TensorDataset

    def as_array(value: Any) -> np.ndarray:
        if isinstance(value, Image.Image):
            return np.moveaxis(np.atleast_3d(np.asarray(value)), -1, 0)
        return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)

    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        return as_array(dataset.tensors[0]).copy(), as_array(dataset.tensors[1]).copy()
    if isinstance(dataset, IterableDataset):
        samples = list(dataset)
    else:
        indexed: Any = dataset if isinstance(dataset, Dataset | list) else ()
        samples = [indexed[index] for index in range(len(indexed))]
    if not samples or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in samples):
        raise InputError(
            f"data.name: `{function}` gave a {type(dataset).__name__} with no (features, label) pairs; "
            "return a torch dataset of them, a dict of those by site, or either with a test "
            "set as (train, test)"
        )
    features, labels = ([as_array(value) for value in values] for values in zip(*samples, strict=True))
    if len(shapes := dict.fromkeys(sample.shape for sample in features)) > 1:
        raise InputError(f"data.name: `{function}` gave samples of shapes {some(shapes)}; resize them to one")
    return np.stack(features), np.stack(labels)


def _source(blocks: list[_Block], title: str, channels_may_be_last: bool) -> Source:
    blocks = [_checked(block, blocks[0]) for block in blocks]
    features = np.concatenate([block.features for block in blocks])
    counts = [len(block.labels) for block in blocks]
    notes = [f"{title}: {len(features):,} samples of shape {features.shape[1:]}, {features.dtype}"]
    if features.ndim <= 2:
        inputs: TableInputs | ArrayInputs = TableInputs.of(features.reshape(len(features), -1))
    else:
        if features.ndim == 3:
            features = features[:, None]
        elif channels_may_be_last and features.ndim == 4 and _has_channels_last(features.shape):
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


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] in _CHANNELS and shape[1] not in _CHANNELS


def _checked(block: _Block, first: _Block) -> _Block:
    where, features, labels = block[:3]
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or labels.shape != features.shape[:1] or not features.size:
        raise InputError(
            f"{where} has features of shape {features.shape} and labels of shape {labels.shape}; "
            "it needs samples along the first axis, and one label for each"
        )
    if features.dtype.kind not in "biuf" or labels.dtype.kind not in "biufSU":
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
