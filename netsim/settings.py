"""The building blocks of a scenario's tables: the base class, keywords, quantities, paths and spreads."""

import ast
import inspect
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from netsim import units
from netsim.errors import InputError, suggest

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), Field(coerce_numbers_to_str=True)
]

T = TypeVar("T")


def _describe(schema: dict[str, Any], table: type[BaseModel]) -> None:
    """Adds each field's docstring. `use_attribute_docstrings` would parse the source on every start of netsim."""
    for base in table.__mro__:
        if issubclass(base, Settings) and not base.__pydantic_generic_metadata__["origin"]:
            source: Any = ast.parse(inspect.getsource(base)).body[0]
            for field, below in pairwise(source.body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    name = ast.unparse(field.target)
                    if name not in table.model_fields:
                        continue
                    entry = schema["properties"][table.model_fields[name].alias or name]
                    entry.setdefault("description", inspect.cleandoc(ast.literal_eval(below.value)))


class Settings(BaseModel):
    """One table of a scenario. A field's docstring is its entry in the reference and the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, json_schema_extra=_describe
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key, value in table.items():
                if key not in known:
                    shown = "" if isinstance(value, dict | list) else f" (set to {value!r})"
                    raise ValueError(f"unknown key `{key}`{shown}; {suggest(str(key), known)}")
        return table


def keyword(text: Any) -> Any:
    """`By_Class` means `by-class`."""
    return text.strip().casefold().replace("_", "-").replace(" ", "-") if isinstance(text, str) else text


Keyword = BeforeValidator(keyword)
"""For choices: `Annotated[Literal["iid", "by-class"], Keyword]`."""


def _quantity(kind: units.Kind) -> tuple:
    return (
        PlainValidator(partial(units.parse, kind=kind)),
        PlainSerializer(lambda value: f"{value!r} {kind.unit}", when_used="json"),
        WithJsonSchema({"type": "string", "title": kind.noun, "examples": [kind.example]}),
    )


Bandwidth = Annotated[float, *_quantity(units.BANDWIDTH)]
Duration = Annotated[float, *_quantity(units.DURATION)]
Size = Annotated[float, *_quantity(units.SIZE)]
Throughput = Annotated[float, *_quantity(units.THROUGHPUT)]
Power = Annotated[float, *_quantity(units.POWER)]
EnergyPerByte = Annotated[float, *_quantity(units.ENERGY_PER_BYTE)]
Speed = Annotated[
    units.Speed,
    PlainValidator(units.parse_speed),
    PlainSerializer(lambda speed: f"{speed.rate!r} {speed.unit}"),
    WithJsonSchema({"type": "string", "title": "a compute rate", "examples": ["2000 samples/s"]}),
]


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it needs a whole number")
    return value


Count = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=10**12)]


def locate(path: Path, info: ValidationInfo) -> Path:
    """Paths are relative to the scenario's `folder`. The context also collects the `files`, for checksums."""
    context = info.context or {}
    found = (Path(context.get("folder", ".")) / path.expanduser()).resolve()
    if not found.exists():
        raise ValueError(f"there is no such file or folder: {found}")
    context.get("files", set()).add(found)
    return found


ExistingPath = Annotated[Path, AfterValidator(locate)]


class Distribution(Settings, Generic[T]):
    """Seeded draws, one for each link or agency."""

    distribution: Annotated[Literal["uniform", "log-uniform"], Keyword] = "uniform"
    """`log-uniform` gives each decade the same weight."""
    low: T
    """The least value."""
    high: T
    """The greatest value."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.low, self.high
        if isinstance(low, units.Speed) and isinstance(high, units.Speed) and low.unit != high.unit:
            raise ValueError("`low` and `high` need the same unit")
        if _magnitude(low) > _magnitude(high):
            raise ValueError("`low` is above `high`")
        if self.distribution == "log-uniform" and _magnitude(low) <= 0:
            raise ValueError("a log-uniform distribution needs `low` above zero")
        return self

    def __reduce__(self) -> tuple:
        # A class such as Distribution[Bandwidth] has no name that pickle could import.
        return _unpickle_distribution, (dict(self),)

    def draw(self, count: int, random: np.random.Generator) -> list[Any]:
        low, high = _magnitude(self.low), _magnitude(self.high)
        share = random.random(count)
        values = low + share * (high - low) if self.distribution == "uniform" else low * (high / low) ** share
        if isinstance(self.low, units.Speed):
            return [units.Speed(rate, self.low.unit) for rate in values.tolist()]
        return values.tolist()


def _unpickle_distribution(fields: dict[str, Any]) -> Distribution:
    return Distribution.model_construct(**fields)


def _magnitude(value: Any) -> float:
    return value.rate if isinstance(value, units.Speed) else value


ONE, LIST, TABLE = Tag("<one>"), Tag("<list>"), Tag("<table>")
"""The forms of a key that has several. Tags in angle brackets are left out of the key that a message names."""


def by_form(*others: Tag) -> Discriminator:
    """For `ONE` or these. Choosing the form first gives one error about what was typed, and not one for each."""

    def form(value: Any) -> str:
        is_list = isinstance(value, list) or type(value) is tuple  # a `Speed` is a named tuple
        found = TABLE if isinstance(value, dict | Distribution) else LIST if is_list else ONE
        return (found if found in others else ONE).tag

    return Discriminator(form)


if TYPE_CHECKING:
    Spread: TypeAlias = T | list[T] | Distribution[T]
else:

    class Spread:
        """One value for all, a list with a value for each, or a distribution: `Spread[Bandwidth]`."""

        def __class_getitem__(cls, one: Any) -> Any:
            forms = Annotated[one, ONE] | Annotated[list[one], LIST] | Annotated[Distribution[one], TABLE]
            return Annotated[forms, by_form(LIST, TABLE)]


def spread(
    value: T | list[T] | Distribution[T], count: int, random: np.random.Generator, key: str, of: str
) -> list[T]:
    """One value for each of `count` things. `key` and `of` ("agencies", "links") word the error."""
    if isinstance(value, Distribution):
        return value.draw(count, random)
    if not isinstance(value, list):
        return [value] * count
    if len(value) != count:
        raise InputError(
            f"{key} lists {len(value)} values for {count} {of}; give one for each, or one for all"
        )
    return value
