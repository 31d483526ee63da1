"""Encryption of flat vectors, whatever the scheme.

Agencies share a `SecretKey`. The coordinator has a `PublicKey`, which can at most add. Keys and noise come from
the libraries' secure generators and never from the scenario's seed; charged sizes are fixed, so simulated
times do not depend on them.
"""

import importlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from netsim.errors import Diverged, InputError, RunError
from netsim.seeds import stream

# Within these limits no sum wraps round, and every sum is right to within PRECISION.
MAX_MAGNITUDE = 1e6
MAX_TERMS = 100_000
PRECISION = 1e-6


class Rates(NamedTuple):
    """Bytes of plain float32 per second. Adding is counted per vector added."""

    encrypt: float
    add: float
    decrypt: float


@dataclass(frozen=True)
class Ciphertext:
    """What crosses the network: the sum of `terms` vectors of `count` values, in serialized blocks."""

    blocks: tuple[bytes, ...]
    count: int
    terms: int = 1


class SecretKey(ABC):
    slots: ClassVar[int]

    def encrypt(self, values: np.ndarray) -> Ciphertext:
        flat = np.asarray(values, float).ravel()
        largest = np.abs(flat).max(initial=0)
        if not largest <= MAX_MAGNITUDE:
            raise Diverged(
                f"the model holds a number of size {largest:g}, and encryption takes finite numbers up to "
                f"{MAX_MAGNITUDE:,.0f}; try a lower learning rate"
            )
        starts = range(0, len(flat), self.slots)
        return Ciphertext(tuple(self._encrypt(flat[at : at + self.slots]) for at in starts), len(flat))

    def decrypt(self, ciphertext: Ciphertext) -> np.ndarray:
        """A flat float64 vector."""
        blocks = [self._decrypt(block, ciphertext.terms) for block in ciphertext.blocks]
        return np.concatenate([np.empty(0), *blocks])[: ciphertext.count]

    @abstractmethod
    def serialize(self) -> bytes: ...

    @abstractmethod
    def _encrypt(self, values: np.ndarray) -> bytes: ...

    @abstractmethod
    def _decrypt(self, block: bytes, terms: int) -> list[float] | np.ndarray: ...


class PublicKey(ABC):
    def add(self, ciphertexts: Sequence[Ciphertext]) -> Ciphertext:
        counts = sorted({ciphertext.count for ciphertext in ciphertexts})
        if len(counts) != 1:
            raise RunError(f"an encrypted sum needs one or more vectors of one length, not lengths {counts}")
        terms = sum(ciphertext.terms for ciphertext in ciphertexts)
        if terms > MAX_TERMS:
            raise RunError(f"an encrypted sum takes at most {MAX_TERMS:,} vectors, not {terms:,}")
        columns = zip(*(ciphertext.blocks for ciphertext in ciphertexts), strict=True)
        return Ciphertext(tuple(map(self._add, columns)), counts[0], terms)

    @abstractmethod
    def serialize(self) -> bytes: ...

    @abstractmethod
    def _add(self, blocks: Sequence[bytes]) -> bytes: ...


class Scheme(ABC):
    """A scheme's costs, which need neither its library nor a key, and the way to make keys."""

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]
    slots: ClassVar[int]
    block_size: ClassVar[int]
    secret_key_size: ClassVar[int]
    public_key_size: ClassVar[int]
    rates: ClassVar[Rates]
    additive: ClassVar[bool] = True

    def require(self) -> None:
        for module in self.modules:
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise InputError(
                    f'encryption = "{self.name}" needs the package `{module}` ({error}); '
                    'in the netsim folder, run pip install ".[encryption]", or use --timing-only'
                ) from error

    def size(self, count: int, plain_size: float = 0) -> float:
        """The bytes of `count` encrypted values. A sum weighs as much as one term."""
        return math.ceil(count / self.slots) * self.block_size

    def keys(self) -> tuple[SecretKey, PublicKey]:
        self.require()
        return self._keys()

    def measure(self) -> Rates:
        """The rates of one core of this machine, serialization included. It takes a second or two."""
        secret, public = self.keys()
        values, terms = stream(0, "encryption rates").standard_normal(4 * self.slots), 10
        ciphertext = secret.encrypt(values)
        plain_bytes = 4 * len(values)
        adding = calls_per_second(lambda: public.add([ciphertext] * terms)) if self.additive else 0
        return Rates(
            plain_bytes * calls_per_second(lambda: secret.encrypt(values)),
            plain_bytes * terms * adding or self.rates.add,
            plain_bytes * calls_per_second(lambda: secret.decrypt(ciphertext)),
        )

    @abstractmethod
    def _keys(self) -> tuple[SecretKey, PublicKey]: ...


def calls_per_second(work: Callable[[], object]) -> float:
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < 0.25:
        work()
        calls += 1
    return calls / spent
