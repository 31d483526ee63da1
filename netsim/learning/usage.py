"""Which devices really trained, for the record of a run. Asking imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_used: ContextVar[set[str]] = ContextVar("devices")


@contextmanager
def devices_used() -> Iterator[set[str]]:
    """A set that gains the device of each learner that this thread builds inside the block."""
    devices: set[str] = set()
    token = _used.set(devices)
    try:
        yield devices
    finally:
        _used.reset(token)


def note_device(name: str) -> None:
    _used.get(set()).add(name)
