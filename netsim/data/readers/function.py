"""The torch datasets that a user's function returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from netsim.data.given import Batcher, Given, OwnDataset
from netsim.data.inputs import ArrayInputs, TableInputs
from netsim.data.readers.parts import held_mask, site_column
from netsim.data.readers.survey import Survey
from netsim.data.source import Source
from netsim.data.table_columns import Column
from netsim.errors import InputError
from netsim.seeds import global_generators
from netsim.usercode import UserFunction, explain

_MOST_STREAMED = 5_000_000
_TEST_SPLITS = ("test", "validation", "valid", "val")


def read(function: UserFunction, target: str | None) -> Source:
    make = function.load()
    try:
        # A function that draws its data must give the same in every process.
        with global_generators(0):
            parts = list(_parts(make(), target))
        return surveyed(parts, str(function))
    except InputError as error:
        raise InputError(f"data.name: `{function}`: {error}") from None
    except Exception as error:
        raise InputError(f"data.name: `{function}` failed: {explain(error)}") from error


def _parts(made: Any, target: str | None) -> Iterator[OwnDataset]:
    if isinstance(made, Mapping) and "train" in made and {"train", *_TEST_SPLITS}.issuperset(made):
        made = made["train"], next((made[split] for split in _TEST_SPLITS if split in made), None)
    if isinstance(made, list) and made and isinstance(made[0], torch_data.Dataset | torch_data.DataLoader):
        raise InputError(
            "it gave a list of datasets; return a dict of them by site, or a tuple of (train, test)"
        )
    splits = made if isinstance(made, tuple) and len(made) == 2 else (made,)
    for is_test, split in enumerate(splits):
        if split is not None:
            for site, dataset in split.items() if isinstance(split, Mapping) else [(None, split)]:
                dataset, collate = _unwrapped(dataset)
                yield OwnDataset(
                    dataset, Batcher(collate, target), None if site is None else str(site), bool(is_test)
                )


def _unwrapped(dataset: Any) -> tuple[Any, Any]:
    """A dataset that can be indexed, and the user's collate function if there is one."""
    collate = None
    if isinstance(loader := dataset, torch_data.DataLoader):
        dataset, sampler = loader.dataset, getattr(loader.batch_sampler, "sampler", None)
        collate = None if loader.collate_fn is torch_data.default_collate else loader.collate_fn
        if isinstance(sampler, torch_data.SubsetRandomSampler):
            dataset = torch_data.Subset(dataset, [int(index) for index in sampler.indices])
        elif not isinstance(sampler, torch_data.RandomSampler | torch_data.SequentialSampler) and (
            sampler is None or not isinstance(dataset, torch_data.IterableDataset)
        ):
            raise InputError(
                "its DataLoader has a sampler of its own, and netsim draws the batches; remove it"
            )
    if isinstance(dataset, torch_data.IterableDataset):
        dataset = list(islice(dataset, _MOST_STREAMED + 1))
        if len(dataset) > _MOST_STREAMED:
            raise InputError(f"its stream has over {_MOST_STREAMED:,} samples; cut it, or give it an index")
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if (
        not indexed
        or isinstance(dataset, torch.Tensor | np.ndarray | str | Mapping)
        or hasattr(dataset, "iloc")
    ):
        raise InputError(
            f"it gave a {type(dataset).__name__} with no (features, label) pairs; return a torch dataset of them, "
            "such as TensorDataset(x, y), a dict of datasets by site, or two of either as (train, test)"
        )
    if not len(dataset):
        raise InputError("it gave a dataset with no samples")
    return dataset, collate


def surveyed(parts: list[OwnDataset], title: str) -> Source:
    if not parts:
        raise InputError("it gave no dataset; is a `return` missing?")
    survey, counts = Survey(parts), [len(part.dataset) for part in parts]
    labels, count = survey.labels, sum(counts)
    label_bytes = survey.label_values * (1 if labels.integer and labels.greatest < 256 else 4)
    given = Given(
        parts,
        labels,
        survey.raw_labels,
        (survey.input_bytes + (0 if labels.single else label_bytes)) / count,
        survey.tokens / count or None,
        survey.extremes,
        survey.large,
    )
    shape, *others = survey.shapes
    if others and not any(part.batcher.collate for part in parts):
        raise InputError(
            f"its datasets have samples of the shapes {shape} and {others[0]}; give them one shape"
        )
    lazy = given.lazy(np.arange(count))
    notes = [f"{title}: {count:,} samples{f' of shape {shape}' if shape is not None and not others else ''}"]
    if lazy:
        notes[0] += f", {'drawn anew' if survey.random else 'fetched'} for each batch"
    if survey.unseeded:
        notes.append(
            f"{title} draws from a generator of its own, which the seed does not fix; use torch's, `random` or "
            "`np.random` for runs that repeat"
        )
    return Source(
        _inputs(given, survey, None if others else shape, lazy),
        Column.of("label", given.raw_labels),
        is_test=held_mask([part.is_test for part in parts], counts),
        site=site_column([part.site for part in parts], counts),
        notes=notes,
        checksums={f"data from {title}": survey.content.hexdigest()},
        given=given,
    )


def _inputs(
    given: Given, survey: Survey, shape: tuple[int, ...] | None, lazy: bool
) -> TableInputs | ArrayInputs:
    """The features as netsim's own models take them: a table, or arrays with channels."""

    def fetch(ids: np.ndarray) -> np.ndarray:
        inputs = given.batch(ids)[0].detach()
        return (inputs.float() if inputs.dtype in (torch.bfloat16, torch.bool) else inputs).numpy()

    everything = np.arange(len(survey.identities))
    if shape is not None and len(shape) < 2 and not lazy:
        return TableInputs.of(fetch(everything).reshape(len(everything), -1))
    channels_first = () if shape is None else (1, *shape) if len(shape) in (0, 2) else shape
    inputs = ArrayInputs(channels_first, survey.itemsize, lambda: fetch(everything), survey.identities)
    return replace(inputs, fetch=fetch) if lazy else inputs
