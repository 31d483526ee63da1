"""A data set split for one seed, ready to be partitioned."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from netsim import units
from netsim.checksums import digest
from netsim.data.given import Examples
from netsim.data.inputs import ArrayInputs
from netsim.data.preparation import Preparation
from netsim.data.settings import Dialect
from netsim.data.shards import Counted, Rows, Shard
from netsim.data.source import Schema, Source
from netsim.data.table_columns import Column
from netsim.errors import some

FileForm = tuple[bool | None, tuple[str, ...], Dialect]
"""Whether tables have a header, the names given to their columns, and what was said of their text."""


class Dataset:
    """What timing needs of any data. On its own it is declared data: a count and a size."""

    declared = True
    task = "classification"
    sites: list[str] | None = None
    outputs = 0
    """The classes, or the values at each position of a label. It is 0 where that is not known."""
    label_shape: tuple[int, ...] = ()
    """Where a sample has several labels, the shape of the outputs that they need."""
    given_shape: tuple[int, ...] | None = None
    """That of a sample as a user's model gets it, where that is known and is not `input_shape`."""
    examples: Examples | None = None
    raw_sample_size: float = 0
    """What a sample really weighs, whatever `sample_size` was stated."""

    def __init__(self, count: int, sample_size: float, tokens: float | None = None) -> None:
        self.key = f"declared-{count}"
        self.count = count
        self.sample_size = sample_size
        self.tokens = tokens
        self.classes: list[str] = []
        self.checksums: dict[str, str] = {}

    @property
    def test_sites(self) -> np.ndarray | None:
        return None

    @property
    def test(self) -> Shard:
        return Counted(self.sample_size, "test", (("test", 0),))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.given_shape or ()

    def constant_score(self, metric: str) -> float | None:
        """What always guessing the commonest class, or the mean, would score."""
        return None

    def describe(self) -> list[str]:
        return [f"declared data: {self.count:,} samples of {units.show(self.sample_size, 'B')}"]


class Described(Dataset):
    """Enough of a data set to build its models again."""

    declared = False

    def __init__(self, schema: Schema, examples: Examples | None = None) -> None:
        super().__init__(0, 0)
        self._schema, self.classes = schema, schema.classes
        self.task = "classification" if schema.classes else "regression"
        self.outputs, self.label_shape = schema.outputs or len(schema.classes) or 1, schema.label_shape
        self.examples, self.given_shape = examples, schema.given_shape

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
        tokens: int | None,
        by_site: bool,
        file_form: FileForm,
    ) -> None:
        super().__init__(
            len(train), sample_size or source.sample_size, tokens or getattr(source.given, "tokens", None)
        )
        self.source, self.raw_sample_size = source, source.sample_size
        self.train = train
        self._test = test
        self._file_form = file_form
        self.key = digest(source.key, train, test)
        self.classes = source.classes
        self.checksums = source.checksums
        self.task, self.outputs = source.task, len(source.classes) or 1
        if given := source.given:
            self.examples, self.given_shape = source.examples, source.given_shape
            if not source.single:
                self.outputs, self.label_shape = given.labels.outputs(source.task)
        self.sites = list(source.site.categories or ()) if by_site and source.site else None

    @cached_property
    def test(self) -> Rows:
        return Rows.held_by("test", self, self._test)

    @cached_property
    def test_sites(self) -> np.ndarray | None:
        """Each test sample's position in `sites`, or −1, if any has one."""
        if not (self.sites and self.source.site):
            return None
        codes = np.nan_to_num(self.source.site.values[self._test], nan=-1).astype(np.int64)
        return codes if codes.max() >= 0 else None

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
        return Schema(
            self.input_shape,
            _categories(source.columns),
            _categories([source.site] if source.site else []),
            source.target.name,
            self.classes,
            *self._file_form,
            self.outputs,
            self.label_shape,
            bool(source.given and source.given.codes is not None),
            self.given_shape,
        )

    def constant_score(self, metric: str) -> float | None:
        trained, tested = self.source.labels[self.train], self.source.labels[self._test]
        if metric == "accuracy" and self.classes:
            return float(np.mean(tested == np.bincount(trained).argmax()))
        if metric == "rmse" and self.source.single and not self.classes:
            return float(np.sqrt(np.mean(np.square(tested - trained.mean()))))
        return 0.5 if metric == "auc" else None

    @property
    def fitted_for_trial(self) -> Rows:
        """Enough of the training samples for a scaling that is about right."""
        return Rows.held_by("trial", self, self.train[:: -(-self.count // 256)])

    @property
    def hardest(self) -> Rows:
        """A few samples, with those that have the greatest token and the greatest label."""
        given = self.source.given
        return Rows.held_by("trial", self, np.array([*self.train[:2], *(given.extremes if given else ())]))

    def describe(self) -> list[str]:
        return list(self._description)

    @cached_property
    def _description(self) -> list[str]:
        held = "held out" if self.source.is_test is None else "given"
        lines = [
            *self.source.notes,
            f"{self.count:,} training samples, and {len(self._test):,} {held} for testing; "
            f"each weighs {units.show(self.sample_size, 'B')}",
        ]
        if not self.source.given:
            lines[-1] += f" and gives the model {' × '.join(map(str, self.input_shape))} inputs"
        if self.classes:
            counts = Rows.held_by("train", self, self.train).class_counts()
            listed = (f"{name} ({counts.get(name, 0):,})" for name in self.classes)
            lines.append(f"{len(self.classes)} classes, with their training samples: {some(listed, 12)}")
        return lines


def _categories(columns: Sequence[Column]) -> dict[str, list[str] | None]:
    return {column.name: None if column.categories is None else list(column.categories) for column in columns}
