"""How one model's samples are prepared: corrected, then scaled by statistics of the rows that it learns from."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from netsim.checksums import digest
from netsim.data.given import Batch, single_labels
from netsim.data.inputs import ArrayInputs
from netsim.data.policies import transform
from netsim.data.rules import Transform
from netsim.data.scalers import ArrayScaler, TableScaler
from netsim.data.shards import Rows, Shard, Whole, join, real
from netsim.data.source import Source
from netsim.errors import InputError, RunError
from netsim.seeds import global_generators

_MOST_FITTED_VALUES = 5e7


@dataclass(frozen=True, eq=False)
class Preparation:
    """Nothing is read until features are asked for, so its key is cheap."""

    fitted_on: Sequence[Shard]
    bounded: bool = False
    """Whether inputs are scaled to [−1, 1], in place of being standardised."""
    corrections: Sequence[Transform] = ()
    """The curator's, which all training rows get, and test rows that come from the sites' own data."""
    as_given: bool = False
    """Whether a function's samples are for a user's model, and so stay as they are."""
    _prepared: dict[str, Rows] = field(default_factory=dict, init=False)

    @cached_property
    def key(self) -> str:
        shards = [shard.key for shard in self.fitted_on]
        return digest(shards, self.bounded, list(self.corrections), self.dataset.schema, self.as_given)

    @property
    def dataset(self) -> Whole:
        return real(self.fitted_on[0], "training").dataset

    def of(self, shard: Shard) -> Rows:
        """Training rows, as the model takes them."""
        if shard.key not in self._prepared:
            rows = real(shard, "training")
            if self.corrections:
                # From the values as they were read, since some of the rows may have been curated already.
                rows = transform(replace(rows, edited={}), self.corrections)
            self._prepared[shard.key] = replace(rows, preparation=self)
        return self._prepared[shard.key]

    @cached_property
    def test(self) -> Rows:
        rows = transform(self.dataset.test, self.test_corrections, hide_target=True)
        return replace(rows, preparation=self)

    @property
    def test_corrections(self) -> Sequence[Transform]:
        """A test set that was given is taken as right."""
        return self.corrections if self.dataset.source.is_test is None else ()

    def features(self, rows: Rows) -> np.ndarray:
        if isinstance(self.scaler, TableScaler):
            return self.scaler.apply(rows.columns())
        inputs = self.dataset.source.inputs
        assert isinstance(inputs, ArrayInputs)
        return (
            self._scaled(inputs.take(rows.ids)) if inputs.fetch else self.scaler.apply(inputs.array, rows.ids)
        )

    def draw(self, rows: Rows, coded: bool) -> Batch:
        """Prepared inputs and labels are NumPy arrays, and what is as the user gave it is not."""
        source = self.dataset.source
        if not source.given or (source.single and not self.as_given and not rows.lazy):
            return self.features(rows), rows.labels()
        if self.as_given and (rows.edited or any(origin.withheld for origin in rows.sources)):
            raise InputError(
                "a function's samples reach your model as they are, so their columns cannot be withheld or "
                "transformed; give the data as a table or an .npz file"
            )
        inputs, targets = source.given.batch(rows.ids)
        if not self.as_given:
            inputs = self._scaled(inputs.float().numpy()) if rows.lazy else self.features(rows)
        if source.single:
            targets = _labelled(source, rows, targets, coded or not self.as_given)
        return inputs, targets

    def _scaled(self, samples: np.ndarray) -> np.ndarray:
        assert isinstance(self.scaler, ArrayScaler)
        return self.scaler.apply(samples.reshape(-1, *self.dataset.schema.input_shape))

    @cached_property
    def scaler(self) -> TableScaler | ArrayScaler:
        if isinstance(inputs := self.dataset.source.inputs, ArrayInputs):
            ids = self._rows.ids
            if not inputs.fetch:
                return ArrayScaler.fit(inputs.array, ids, self.bounded)
            ids = ids[:: math.ceil(len(ids) * math.prod(inputs.shape) / _MOST_FITTED_VALUES)]
            with global_generators(0) if self.dataset.source.given else nullcontext():
                return ArrayScaler.fit(inputs.take(ids), np.arange(len(ids)), self.bounded)
        return TableScaler.fit(self._rows.columns(), self.dataset.categories, self.bounded)

    @cached_property
    def target_scale(self) -> tuple[float, float]:
        """The mean and deviation of a regression's target."""
        if self.dataset.classes or self.as_given or not self.dataset.source.single:
            return 0.0, 1.0
        return float(self._rows.targets.mean()), float(self._rows.targets.std())

    @cached_property
    def _rows(self) -> Rows:
        rows = join([real(shard, "training") for shard in self.fitted_on], "")
        # In the data set's order, so that not even the rounding depends on who holds which.
        return rows.take(np.argsort(rows.ids))


def _labelled(source: Source, rows: Rows, drawn: Any, coded: bool) -> Any:
    """Labels as they were drawn, which an augmentation may change, but for those that a site has wrong."""
    import torch

    assert source.given is not None
    wrong = np.flatnonzero(rows.targets != source.labels[rows.ids])
    raw, first = source.given.distinct_labels
    if coded or source.given.codes is not None:
        labels = single_labels(drawn)
        if source.classes:
            places = np.searchsorted(raw, labels).clip(max=len(raw) - 1)
            if (raw[places] != labels).any():
                raise RunError(f"a draw gave the new label {labels[raw[places] != labels][0]}")
            labels = source.labels[first[places]]
        labels = labels.astype(rows.targets.dtype)
        labels[wrong] = rows.targets[wrong]
        return labels if coded else torch.from_numpy(labels)
    if len(wrong):
        instead = torch.from_numpy(raw[rows.targets[wrong]] if source.classes else rows.targets[wrong])
        instead = torch.eye(drawn.shape[1])[instead] if source.given.labels.shares else instead
        drawn[wrong] = instead.to(drawn.dtype).reshape(len(wrong), *drawn.shape[1:])
    return drawn
