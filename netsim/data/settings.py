"""The `[data]` table of a scenario."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from netsim.errors import InputError, suggest
from netsim.settings import LIST, ONE, TABLE, Count, ExistingPath, Keyword, Settings, Size, by_form, keyword
from netsim.usercode import UserFunction, function_or

NAMES = ("mnist-5k", "mnist", "fashion-mnist", "cifar-10", "cifar-100", "g50c", "ccpp")
FILE_KEYS = ("sheet", "header", "columns", "encoding", "separator", "decimal")
TABLE_KEYS = (*FILE_KEYS, "drop", "keep", "categorical")
Dialect = tuple[str | None, str | None, str | None]
"""A text table's encoding, separator and decimal mark, where they are stated."""


def as_name(value: Any) -> Any:
    """Classes and columns may be named by numbers: `3`, `3.0` and `"3"` are the same."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value + 0:.15g}"
    return value.strip() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, BeforeValidator(as_name), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Names = Annotated[list[Name], BeforeValidator(as_list)]


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError('it needs the name of an encoding, such as "utf-8" or "cp1250"') from None
    return name


def _data_name(value: Any) -> str:
    known = {name.replace("-", ""): name for name in NAMES}
    if (letters := str(keyword(value)).replace("-", "")) not in known:
        raise ValueError(
            f"no data set has this name, and a file goes in `path`; {suggest(str(value), NAMES)}"
        )
    return known[letters]


_DataName = Annotated[str | UserFunction, *function_or(_data_name, [*NAMES, "my.py:make_data"])]
_OnePath = Annotated[ExistingPath, ONE]
_ListedPaths = Annotated[list[ExistingPath], Field(min_length=1), LIST]
_PathsBySite = Annotated[dict[str, ExistingPath], Field(min_length=1), TABLE]


class DataSettings(Settings):
    """What the agencies learn from, and how it is divided among them."""

    name: _DataName | None = None
    """`mnist-5k`, `mnist`, `fashion-mnist`, `cifar-10`, `cifar-100`, `g50c`, `ccpp`, or `my.py:function`, which
    returns torch datasets."""
    path: Annotated[_OnePath | _ListedPaths | _PathsBySite, by_form(LIST, TABLE)] | None = None
    """A table, `.npz` file or image folder; several, one per agency; or a named data set's files."""
    target: Name | None = None
    """The column to predict, the array of labels in an `.npz` file, or the field of a dataset's samples."""
    task: Annotated[Literal["classification", "regression"], Keyword] | None = None
    """By default text, and whole numbers with at most 20 values, are classes."""
    relabel: dict[Name, Name] = Field(default_factory=dict)
    """New names for classes, in training and test data alike; classes given one name are merged."""
    sheet: Name | None = None
    """The workbook's sheet; by default the first."""
    header: bool | None = None
    """Whether a table's first row names its columns; by default this is judged from the file."""
    columns: Names = Field(default_factory=list)
    """Names for the columns of a table with no header, which are otherwise 1, 2, and so on."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """A text table's encoding, such as `cp1250`; by default this is judged from the file."""
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """The character between a text table's cells; by default this is judged from the file."""
    decimal: Literal[".", ","] | None = None
    """A text table's decimal mark; by default this is judged from the file."""
    drop: Names = Field(default_factory=list)
    """Columns that are not features."""
    keep: Names = Field(default_factory=list)
    """Columns that are features though they look like row numbers or identifiers."""
    categorical: Names = Field(default_factory=list)
    """Columns to read as categories though they look like numbers, dates or identifiers."""
    image_size: Annotated[Count, Field(le=4096)] | None = None
    """The side in pixels of the square to which an image folder is resized."""
    test_path: Annotated[_OnePath | _PathsBySite, by_form(TABLE)] | None = None
    """Test data, of the same kind as `path`: one for all, or a table with one for each site."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share held out where the data has no test set; by default 0.2."""
    partition: Annotated[Literal["iid", "by-class", "dirichlet", "by-column"], Keyword] | None = None
    """How training samples are divided; by default `by-column` if the data has sites, else `iid`."""
    alpha: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """The concentration of `dirichlet`, by default 0.5; a smaller one gives each class to fewer agencies."""
    classes: Count | None = None
    """The classes that each agency gets under `by-class`, as McMahan et al. split them."""
    column: Name | None = None
    """The column, or array in an `.npz` file, that names each sample's site; it is never a feature."""
    samples: Count | None = None
    """Training samples in all: declared with no data, or a seeded subset of real data."""
    sample_size: Size | None = None
    """What one sample weighs on the network; by default it is measured from the data."""
    tokens: Count | None = None
    """The tokens in one sample, for a rate in tokens/s; by default the mean length of its token ids."""
    shape: Annotated[list[Count], Field(min_length=1, max_length=8)] | None = None
    """The shape of one declared sample, such as [3, 224, 224], for a real model to be measured on."""
    outputs: Count | None = None
    """The classes of declared data, for a model that is sized by them."""

    @property
    def declared(self) -> bool:
        """Whether there are only sizes, and no data."""
        return self.name is None and self.path is None

    @property
    def headed(self) -> bool | None:
        """Whether tables have a header, or None where each file has to show it."""
        return False if self.columns and self.header is None else self.header

    @property
    def dialect(self) -> Dialect:
        return self.encoding, self.separator, self.decimal

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that are set."""
        return [key for key in keys if getattr(self, key) not in (None, [], {})]

    def refuse(self, keys: tuple[str, ...], kind: str) -> None:
        """Refuse keys that mean nothing for this kind of data."""
        if given := self.given(*keys):
            raise InputError(f"data.{given[0]} does not apply to {kind}; remove it")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        own = (*TABLE_KEYS, "column", "image_size", "test_path")
        if not self.declared:
            self.refuse(("shape", "outputs"), "real data")
        if self.declared:
            if len(self.given("samples", "sample_size")) < 2:
                raise ValueError(
                    'it needs `name`, such as "mnist-5k"; or `path`; or, for timing only, '
                    "both `samples` and `sample_size`"
                )
            self.refuse((*own, "target", "task", "relabel", "test_fraction"), "declared sizes")
            if self.partition not in (None, "iid"):
                raise ValueError(f"partition `{self.partition}` needs real data; give `name` or `path`")
        elif isinstance(self.name, UserFunction):
            self.refuse((*own, "path"), "data from a function")
        elif self.name is not None:
            self.refuse((*own, "target", "task"), f"`{self.name}`")
            if self.name in ("mnist-5k", "g50c"):
                self.refuse(("path",), f"`{self.name}`, which needs no files")
            if not isinstance(self.path, Path | None):
                raise ValueError(f"`path` needs to be the one place that holds `{self.name}`")
        if self.partition != "dirichlet":
            self.refuse(("alpha",), 'any partition but "dirichlet"')
        if self.partition != "by-class":
            self.refuse(("classes",), 'any partition but "by-class"')
        if self.test_path is not None:
            self.refuse(("test_fraction",), "data with a `test_path`")
        if isinstance(self.path, list | dict):
            self.refuse(("column",), "one file per agency")
        return self
