"""What passes between an app and the clock: sizes and counts, and never a message's contents."""

from typing import Any, NamedTuple

EXPIRED = "its message outlived its TTL"
OFFLINE = "it was offline"
STALLED = "no part of its upload was complete for 3 min, after which Flower drops it"
TOO_SLOW = "its transfer took longer than Flower waits for one"
FAILURES = (EXPIRED, OFFLINE, STALLED, TOO_SLOW)
Outcomes = tuple[tuple[int, str], ...]
"""For each message's serial number, the key of its reply or one of those failures."""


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
    unchanged: bool
    """Whether the strategy's model is as the round found it."""
    diverged: bool


class Step(NamedTuple):
    """What the ServerApp did until it next needed the world."""

    ended: list[Round]
    call: str | None
    """The method of the deployment that it waits for; None when it has finished."""
    arguments: tuple[Any, ...]
