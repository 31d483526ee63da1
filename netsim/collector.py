"""Keeping Python's garbage collector out of a run's way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """A run makes millions of small objects that live long, and the usual pace would walk them over and over."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 200_000) if usual[0] else 0, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
