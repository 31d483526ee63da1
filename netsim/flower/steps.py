"""What passes between an app and the clock: sizes and counts, and never a message's contents."""

from typing import Any, NamedTuple

EXPIRED, OFFLINE = "expired", "offline"
Outcomes = tuple[tuple[int, str], ...]
"""For each message's serial number, the key of its reply or one of those two failures."""


class Letter(NamedTuple):
    """A message to a node, without its contents."""

    serial: int
    node: int
    category: str
    """`train`, `evaluate` and so on."""
    sizes: tuple[int, ...]
    """Of its objects, in the order in which they move."""
    ttl: float


class Reply(NamedTuple):
    sizes: tuple[int, ...]
    trained: bool
    examples: float | None
    slept: float
    error: str
    """What the ClientApp raised, with its line."""


class Round(NamedTuple):
    number: int
    metrics: dict[str, float]


class Step(NamedTuple):
    """What the ServerApp did until it next needed the world."""

    ended: list[Round]
    call: str | None
    """The method of the deployment that it waits for; None when it has finished."""
    arguments: tuple[Any, ...]
