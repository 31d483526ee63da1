"""Values: models and other vectors that travel and are charged for, whether or not their numbers exist."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from simpy import Event

from netsim.learning import Blueprint

EVERYWHERE = ""
"""The place of what any site can build from the seed."""

KINDS = ("model", "difference", "state")
CIPHERTEXT = "ciphertext"


class Form(NamedTuple):
    kind: str | None
    length: int
    size: float
    start: int | None = None
    """Where a slice begins in the model's vector."""

    @property
    def span(self) -> tuple[int, int] | None:
        return None if self.start is None else (self.start, self.start + self.length)


def trained_count(form: Form, blueprint: Blueprint) -> int:
    """How many of a vector's numbers come before any buffers."""
    if form.start is None and form.length != blueprint.length:
        return form.length
    return max(0, min(form.length, blueprint.parameters - (form.start or 0)))


class Value:
    """A frozen vector with a place. Only this package reads its underscored parts.

    `_at` has each site that holds it, its maker first. A site that got it through a codec holds other
    numbers, and its entry is the value that has them. No value points to its parents, so old ones are freed.
    """

    __slots__ = ("_at", "_form", "_key", "_serial", "_vector", "_weight")

    def __init__(self, key: str, serial: int, form: Form, weight: float, site: str) -> None:
        self._key, self._serial, self._form, self._weight = key, serial, form, weight
        self._at: dict[str, Value | None] = {site: None}
        self._vector: Any = None

    @property
    def length(self) -> int:
        return self._form.length

    @property
    def size(self) -> float:
        """Its bytes, before any codec."""
        return self._form.size

    @property
    def samples(self) -> float:
        """Its weight in an average."""
        return self._weight

    def __fingerprint__(self) -> str:
        return self._key


class Update(Value):
    """A model as training left it."""

    __slots__ = ("_cache", "_loss")
    _loss: float
    _cache: Any

    @property
    def loss(self) -> float:
        """The mean of its batches' losses, each taken before its step."""
        return self._cache.read("loss", (), [self], lambda _: self._loss)


class Encoded(Value):
    """A difference that has been through the codecs, and so is passed on at their size with no further loss."""

    __slots__ = ()


class Ciphertext(Value):
    __slots__ = ("_plain",)
    _plain: Form
    """That of what it holds."""


def expect(thing: object, kind: type, what: str) -> None:
    if not isinstance(thing, kind):
        hint = "; is a `yield` missing?" if isinstance(thing, Event) else ""
        hint = "; does each task `return` its model?" if thing is None and kind is Value else hint
        raise TypeError(f"it needs {what}, not {type(thing).__name__}{hint}")


def holds(site: str, value: Value) -> bool:
    return site in value._at or EVERYWHERE in value._at


def maker(value: Value) -> str:
    return next(iter(value._at))


def arrive(site: str, value: Value, version: Value, _event: object = None) -> None:
    value._at[site] = None if version is value else version


def version_at(site: str, value: Value) -> Value:
    """The value as this site has it. One that never arrived would give too short a time, and no sign."""
    try:
        return value._at[site] or value
    except (AttributeError, KeyError):
        expect(value, Value, "a model")
        if EVERYWHERE not in value._at:
            raise ValueError(
                f"{site} does not have this model, which {maker(value)} made; `yield` a `send` to it first"
            ) from None
    return value


def versions(site: str, values: Sequence[Value], in_the_clear: bool = True) -> list[Value]:
    found = []
    for value in values:
        try:
            version = value._at[site] or value
        except (AttributeError, KeyError):
            version = version_at(site, value)
        if version._form.kind is CIPHERTEXT and in_the_clear:
            raise ValueError(f"{site} has no secret key, so it can only average encrypted models")
        found.append(version)
    return found


def common_holders(values: Sequence[Value]) -> list[str]:
    expect(values, Sequence, "a list of models")
    if not values:
        raise ValueError("there are no models to work on")
    holders = None
    for value in values:
        if not isinstance(value, Value):
            expect(value, Value, "a model")
        if EVERYWHERE not in value._at and not (holders and len(holders) == 1 and holders[0] in value._at):
            holders = [site for site in holders or value._at if site in value._at]
            if not holders:
                raise ValueError(
                    "no site has all of these models; `yield` a `send` of each to one site first"
                )
    return holders or [EVERYWHERE]
