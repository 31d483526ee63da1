"""Random streams that depend on the seed and their purpose alone, never on the order of use."""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

GLOBAL_GENERATORS = threading.RLock()
"""Users' code draws from the generators that a process has one of, so threads take turns with them."""
_draws: ContextVar[set[int] | None] = ContextVar("draws", default=None)


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose, such as `("batches", "a3", 7)`."""
    if (draws := _draws.get()) is not None:
        draws.add(seed)
    return hashed(seed, *purpose)


def hashed(*facts: str | int) -> int:
    """63 bits that look random, and are the same under every seed that is not among the facts."""
    text = "\0".join(map(str, facts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


@contextmanager
def global_generators(seed: int) -> Iterator[None]:
    """Seeds those of Python, NumPy and torch's CPU, and then puts them back."""
    import torch

    with GLOBAL_GENERATORS:
        python, numpy, theirs = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(theirs)


def generator_states() -> tuple[object, object, object]:
    """Those of Python, NumPy and torch. Each changes with any draw."""
    (_, keys, *rest), torch = np.random.get_state(), sys.modules.get("torch")
    return random.getstate(), (bytes(keys), rest), torch and bytes(torch.get_rng_state().numpy())  # type: ignore[arg-type]


@contextmanager
def noting_draws() -> Iterator[set[int]]:
    """Collects the seeds that anything is drawn from. With none, the work was the same as under any seed."""
    token = _draws.set(draws := set[int]())
    try:
        yield draws
    finally:
        _draws.reset(token)
