"""How one model's samples are prepared: corrected, then scaled by statistics of the rows that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from netsim.checksums import digest
from netsim.data.inputs import ArrayInputs
from netsim.data.policies import transform
from netsim.data.rules import Transform
from netsim.data.scalers import ArrayScaler, TableScaler
from netsim.data.shards import Rows, Shard, Whole, join, real


@dataclass(frozen=True, eq=False)
class Preparation:
    """Nothing is read until features are asked for, so its key is cheap."""

    fitted_on: Sequence[Shard]
    bounded: bool = False
    """Whether inputs are scaled to [−1, 1], in place of being standardised."""
    corrections: Sequence[Transform] = ()
    """The curator's, which all training rows get, and test rows that come from the sites' own data."""
    _prepared: dict[str, Rows] = field(default_factory=dict, init=False)

    @cached_property
    def key(self) -> str:
        shards = [shard.key for shard in self.fitted_on]
        return digest(shards, self.bounded, list(self.corrections), self.dataset.schema)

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
        return self.scaler.apply(inputs.array, rows.ids)

    @cached_property
    def scaler(self) -> TableScaler | ArrayScaler:
        if isinstance(inputs := self.dataset.source.inputs, ArrayInputs):
            return ArrayScaler.fit(inputs.array, self._rows.ids, self.bounded)
        return TableScaler.fit(self._rows.columns(), self.dataset.categories, self.bounded)

    @cached_property
    def target_scale(self) -> tuple[float, float]:
        """The mean and deviation of a regression's target."""
        if self.dataset.classes:
            return 0.0, 1.0
        return float(self._rows.targets.mean()), float(self._rows.targets.std())

    @cached_property
    def _rows(self) -> Rows:
        rows = join([real(shard, "training") for shard in self.fitted_on], "")
        # In the data set's order, so that not even the rounding depends on who holds which.
        return rows.take(np.argsort(rows.ids))
