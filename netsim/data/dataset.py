"""A data set split for one seed, ready to be partitioned."""

from functools import cached_property
from typing import Literal

import numpy as np

from netsim import units
from netsim.checksums import digest
from netsim.data.inputs import ArrayInputs
from netsim.data.preparation import Preparation
from netsim.data.settings import Dialect
from netsim.data.shards import Counted, Rows, Shard, undeclared
from netsim.data.source import Schema, Source
from netsim.errors import some

FileForm = tuple[bool | None, tuple[str, ...], Dialect]
"""Whether tables have a header, the names given to their columns, and what was said of their text."""


class Dataset:
    """What timing needs of any data. On its own it is declared data: a count and a size."""

    declared = True
    task: Literal["classification", "regression"] = "classification"
    sites: list[str] | None = None

    def __init__(self, count: int, sample_size: float) -> None:
        self.key = f"declared-{count}"
        self.count = count
        self.sample_size = sample_size
        self.classes: list[str] = []
        self.checksums: dict[str, str] = {}

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def test(self) -> Shard:
        return Counted(self.sample_size, "test", (("test", 0),))

    @property
    def input_shape(self) -> tuple[int, ...]:
        raise undeclared("a named model")

    def describe(self) -> list[str]:
        return [f"declared data: {self.count:,} samples of {units.show(self.sample_size, 'B')}"]


class Described(Dataset):
    """Enough of a data set to build its models again."""

    declared = False

    def __init__(self, schema: Schema) -> None:
        super().__init__(0, 0)
        self._schema, self.classes = schema, schema.classes
        self.task = "classification" if schema.classes else "regression"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._schema.input_shape


class RealDataset(Dataset):
    declared = False

    def __init__(
        self,
        source: Source,
        train: np.ndarray,
        test: np.ndarray,
        sample_size: float | None,
        by_site: bool,
        file_form: FileForm,
    ) -> None:
        super().__init__(len(train), sample_size or source.sample_size)
        self.source = source
        self.train = train
        self._test = test
        self._file_form = file_form
        self.key = digest(source.key, train, test)
        self.classes = source.classes
        self.checksums = source.checksums
        self.task = "classification" if source.classes else "regression"
        self.sites = list(source.site.categories or ()) if by_site and source.site else None

    @cached_property
    def test(self) -> Rows:
        return Rows.held_by("test", self, self._test)

    @cached_property
    def categories(self) -> list[np.ndarray | None]:
        """For each categorical column, those that get an input. They are the same for every competitor."""
        return [
            None if column.categories is None else column.take(self.train).distinct()
            for column in self.source.columns
        ]

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        if isinstance(self.source.inputs, ArrayInputs):
            return self.source.inputs.shape
        return (sum(1 if codes is None else len(codes) for codes in self.categories),)

    @cached_property
    def preparation(self) -> Preparation:
        """Fitted on all training rows, for use outside a run."""
        return Preparation([Rows.held_by("train", self, self.train)])

    @cached_property
    def schema(self) -> Schema:
        source = self.source
        features, site = (
            {
                column.name: None if column.categories is None else list(column.categories)
                for column in columns
            }
            for columns in (source.columns, [source.site] if source.site else [])
        )
        return Schema(self.input_shape, features, site, source.target.name, self.classes, *self._file_form)

    def describe(self) -> list[str]:
        return list(self._description)

    @cached_property
    def _description(self) -> list[str]:
        held = "held out" if self.source.is_test is None else "given"
        lines = [
            *self.source.notes,
            f"{self.count:,} training samples, and {len(self._test):,} {held} for testing; "
            f"each weighs {units.show(self.sample_size, 'B')} and gives the model "
            f"{' × '.join(map(str, self.input_shape))} inputs",
        ]
        if self.classes:
            counts = Rows.held_by("train", self, self.train).class_counts()
            listed = (f"{name} ({counts.get(name, 0):,})" for name in self.classes)
            lines.append(f"{len(self.classes)} classes, with their training samples: {some(listed, 12)}")
        return lines
