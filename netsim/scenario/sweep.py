"""A `[sweep]` table and `--set` overrides, expanded into one raw table for each point."""

import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, ValidationError

from netsim import units
from netsim.errors import InputError, suggest
from netsim.protocols import takes_key
from netsim.scenario.reading import Table
from netsim.scenario.validation import as_typed, describe, toml_key
from netsim.settings import Keyword, Settings

MOST_POINTS = 100_000
Key = tuple[str, ...]
_KINDS = (
    units.BANDWIDTH,
    units.THROUGHPUT,
    units.DURATION,
    units.SIZE,
    *units.COMPUTE_RATES,
    units.POWER,
    units.ENERGY_PER_BYTE,
)


class Range(Settings):
    """Values from one end to the other, both included."""

    start: Any = Field(alias="from")
    """The first value: a number or a quantity."""
    to: Any
    """The last value."""
    points: Annotated[int, Field(ge=2, le=MOST_POINTS)] | None = None
    """How many values. Between whole numbers the default is every one."""
    scale: Annotated[Literal["linear", "log"], Keyword] = "linear"
    """`log` spaces them by equal ratios."""

    def values(self) -> list[Any]:
        (low, unit), (high, high_unit) = magnitude(self.start), magnitude(self.to)
        if low is None or high is None or unit != high_unit or not math.isfinite(high - low):
            raise ValueError(
                '`from` and `to` need two numbers, or two quantities of one kind such as "1 Mbit/s"'
            )
        whole = isinstance(low, int) and isinstance(high, int)
        if self.points is None and not (whole and self.scale == "linear"):
            raise ValueError("say how many `points` the range has")
        points = self.points or int(abs(high - low)) + 1
        if points > MOST_POINTS:
            raise ValueError(f"that is {points:,} points, and the limit is {MOST_POINTS:,}")
        if self.scale == "log" and min(low, high) <= 0:
            raise ValueError("a log scale needs both ends above zero")
        spaced = (np.geomspace if self.scale == "log" else np.linspace)(low, high, points)
        values = [float(f"{value:.12g}") for value in spaced]
        if whole:
            return list(dict.fromkeys(round(value) for value in values))
        return [f"{value:.12g} {unit}" for value in values] if unit else values


class Choice(NamedTuple):
    """One point of a sweep: its whole scenario, and what sets it apart."""

    table: Table
    axes: dict[Key, Any]
    label: str | None
    case: dict[Key, Any]

    def __str__(self) -> str:
        settings = [f"{'.'.join(key)} = {as_typed(value)}" for key, value in self.axes.items()]
        return ", ".join([f"case {as_typed(self.label)}", *settings] if self.label else settings)


def magnitude(value: Any, held: Any = None) -> tuple[float | None, str | None]:
    """A number or a quantity as a number and its base unit. A rate has two, so `held` is its setting's own number."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value, None
    for kind in _KINDS:
        with suppress(ValueError):
            number = units.convert(value, kind)
            if number == held or not isinstance(held, float):
                return number, kind.unit
    return None, None


def resolved(table: Table, overrides: Mapping[str, Any]) -> Table:
    """The same study as one table, with the overrides written in."""
    base, specs, fixed = _separate(table, overrides)
    if not specs:
        return expand(table, overrides)[0].table
    # As axes of one value, the overrides reach the tables that cases replace.
    sweep = {join_key(key): spec for key, spec in specs.items()}
    for key, value in fixed.items():
        if value is None:
            base = assign(base, key, None)
        else:
            sweep[join_key(key)] = [value]
    if "case" in sweep:
        sweep["case"] = [
            {k: v for k, v in case.items() if split_key(k) not in fixed} for case in sweep["case"]
        ]
    return base | {"sweep": sweep}


def without_sweep(table: Table, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Plain overrides for the case and the values that these narrow a sweep to, and whether any axis is left aside."""
    _, specs, fixed = _separate(table, overrides)
    first, *others = expand(table, overrides)
    axes = {key: value for key, value in first.axes.items() if len(_values(key, specs[key])) == 1}
    chosen = axes | (first.case if all(other.label == first.label for other in others) else {}) | fixed
    off: Table = {"sweep": {}} if specs or "sweep" in table else {}
    return off | {join_key(key): value for key, value in chosen.items()}, bool(others)


def join_key(key: Key) -> str:
    if any(re.search(r'[."=]', part) for part in key):
        return ".".join(map(toml_key, key))
    return ".".join(key)


def _separate(table: Table, overrides: Mapping[str, Any]) -> tuple[Table, dict[Key, Any], dict[Key, Any]]:
    """The scenario without its sweep, what is swept, and the overrides that replace no axis."""
    base = {key: value for key, value in table.items() if key != "sweep"}
    sweep = table.get("sweep", {})
    if not isinstance(sweep, dict):
        raise InputError("sweep must be a table: write [sweep], with single brackets")
    specs = dict(_flatten(sweep))
    fixed: dict[Key, Any] = {}
    for text, value in overrides.items():
        key = split_key(text)
        if key == ("sweep",):
            if not isinstance(value, dict):
                raise InputError(
                    f"sweep = {as_typed(value)}: it must be a table; an empty one, {{}}, turns the sweep off"
                )
            specs = dict(_flatten(value))
        elif key[0] == "sweep":
            specs[split_key(".".join(key[1:]))] = value
        elif key == ("case",):
            specs[key] = _chosen_cases(specs.get(key), value)
        elif key in specs:
            specs[key] = value if isinstance(value, list) or _is_range(value) else [value]
        else:
            fixed[key] = value
    return base, specs, fixed


def expand(table: Table, overrides: Mapping[str, Any]) -> list[Choice]:
    base, specs, fixed = _separate(table, overrides)
    cases = _cases(specs.pop(("case",), None))
    axes = {key: _values(key, spec) for key, spec in specs.items()}
    count = math.prod(map(len, axes.values())) * len(cases)
    if count > MOST_POINTS:
        raise InputError(f"the sweep has {count:,} points, and the limit is {MOST_POINTS:,}")
    for label, case in cases:
        if both := next((key for key in case if key in axes), None):
            raise InputError(f"{'.'.join(both)} is swept and also set by case {as_typed(label)}; drop one")
    choices, applied = [], set()
    for (label, case), values in itertools.product(cases, itertools.product(*axes.values())):
        chosen, point = dict(zip(axes, values, strict=True)), base
        # Whole tables go in first, so that dotted keys then apply to them.
        for key, value in sorted((chosen | case | fixed).items(), key=lambda item: len(item[0])):
            if key in case or _applies(point, key):
                point = assign(point, key, value)
                applied.add(key)
        choices.append(Choice(point, chosen, label, case))
    for key in (*axes, *fixed):
        if key not in applied:
            # No protocol here has this key. Set it anyway, so that validation names the nearest one.
            value = (choices[0].axes | fixed)[key]
            choices[0] = choices[0]._replace(table=assign(choices[0].table, key, value))
    return choices


def _applies(table: Table, key: Key) -> bool:
    """A swept `protocol.rounds` passes over the cases whose protocol has no rounds."""
    protocol = table.get("protocol")
    return (
        len(key) != 2
        or key[0] != "protocol"
        or not isinstance(protocol, dict)
        or takes_key(protocol.get("name"), key[1])
    )


def split_key(text: str) -> Key:
    if '"' not in text:
        return tuple(part.strip() for part in text.split("."))
    try:
        nested, key = tomllib.loads(f"{text} = 0"), []
    except tomllib.TOMLDecodeError:
        raise InputError(f"`{text}` is not a key; write it as in network.bandwidth") from None
    while isinstance(nested, dict):
        ((part, nested),) = nested.items()
        key.append(part)
    return tuple(key)


def assign(table: Any, key: Key, value: Any, _done: Key = ()) -> Any:
    """A copy of `table` with `key` set, or removed by None. A number in the key counts from 1 along a list."""
    if not key:
        return value
    head, rest, done = key[0], key[1:], (*_done, key[0])
    if isinstance(table, dict):
        if value is None and not rest and head in table:
            return {name: item for name, item in table.items() if name != head}
        return table | {head: assign(table.get(head, {}), rest, value, done)}
    if isinstance(table, list) and head.isdigit() and 1 <= int(head) <= len(table):
        return [
            assign(item, rest, value, done) if i == int(head) else item for i, item in enumerate(table, 1)
        ]
    found = f"a list of {len(table)}, numbered from 1" if isinstance(table, list) else "not a table"
    raise InputError(f"cannot set {'.'.join((*_done, *key))}: {'.'.join(_done)} is {found}")


def _is_range(spec: Any) -> bool:
    return isinstance(spec, dict) and not spec.keys().isdisjoint(("from", "to"))


def _flatten(sweep: Table, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """TOML nests a dotted key that has no quotes, and both spellings mean the same axis."""
    for text, spec in sweep.items():
        key = (*prefix, *split_key(text))
        if isinstance(spec, dict) and not _is_range(spec) and key != ("case",):
            yield from _flatten(spec, key)
        else:
            yield key, spec


def _values(key: Key, spec: Any) -> list[Any]:
    name = f'sweep."{".".join(key)}"'
    if _is_range(spec):
        try:
            return Range.model_validate(spec).values()
        except ValidationError as error:
            raise InputError(f"{name}: {describe(error)}") from None
        except ValueError as error:
            raise InputError(f"{name} = {as_typed(spec)}: {error}") from None
    if isinstance(spec, range) and len(spec) > MOST_POINTS:
        raise InputError(f"{name} has {len(spec):,} points, and the limit is {MOST_POINTS:,}")
    values = spec.tolist() if isinstance(spec, np.ndarray) else spec
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(
            f"{name} = {as_typed(spec)}: it needs a list of values, or {{ from = …, to = …, points = … }}"
        )
    return list(values)


def _chosen_cases(cases: Any, wanted: Any) -> list[Table]:
    """`--set case=LABEL` keeps that case alone, or several if it is a list."""
    by_label = {label: case for (label, _), case in zip(_cases(cases), cases or [{}], strict=True) if label}
    labels = [str(label) for label in (wanted if isinstance(wanted, list) else [wanted])]
    if unknown := next((label for label in labels if label not in by_label), None):
        raise InputError(
            f"there is no case `{unknown}`; {suggest(unknown, by_label) if by_label else 'it has no cases'}"
        )
    return [by_label[label] for label in labels]


def _cases(cases: Any) -> list[tuple[str | None, dict[Key, Any]]]:
    if cases is None:
        return [(None, {})]
    if not isinstance(cases, list) or not cases or not all(isinstance(case, dict) for case in cases):
        raise InputError("sweep.case must be a list of tables; write [[sweep.case]] with double brackets")
    labelled: dict[str | None, dict[Key, Any]] = {}
    for number, case in enumerate(cases, start=1):
        changes = {split_key(key): value for key, value in case.items() if key != "label"}
        label = str(case.get("label", "")).strip()
        if not label or label in labelled:
            raise InputError(f"sweep.case[{number}] needs a `label` of its own")
        protocol = changes.get(("protocol",))
        if isinstance(protocol, dict) and protocol and "name" not in protocol:
            raise InputError(
                f"case {as_typed(label)} replaces the whole protocol table, so it needs a `name`; "
                f'to change one key, quote it: "protocol.{next(iter(protocol))}" = …'
            )
        labelled[label] = changes
    return list(labelled.items())
