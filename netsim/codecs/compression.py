"""Codecs of flat vectors: the bytes that a message weighs, the time that it takes, and the numbers that arrive."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from netsim.errors import Diverged

USUAL_KEEP = 0.01


class Codec:
    """This one changes nothing. A subclass states its difference, and keeps nothing between messages."""

    feedback = False
    """Whether what it drops from one upload is added to the next."""

    def __call__(self) -> Self:
        """So that a scenario takes an instance as it does a class."""
        return self

    def size(self, count: int) -> float | None:
        """The bytes of a message of `count` values, with its scales or indices. None leaves them as they were."""
        return None

    def seconds(self, count: int) -> tuple[float, float]:
        """To encode at the sender, and to decode at the receiver."""
        return 0, 0

    def encode(self, values: np.ndarray, random: Any) -> Any:
        return values

    def decode(self, message: Any, count: int) -> np.ndarray:
        return message

    def apply(self, values: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """What the receiver decodes, as a new array of the same shape and type."""
        if not np.isfinite(values).all():
            raise Diverged("the model holds numbers that are not finite; try a lower learning rate")
        decoded = np.array(self.decode(self.encode(values.flatten(), random), values.size), values.dtype)
        if decoded.size != values.size:
            raise ValueError(f"{type(self).__name__} decoded {decoded.size:,} values of {values.size:,}")
        return decoded.reshape(values.shape)


class Float16(Codec):
    """Half precision. It holds values up to ±65,504."""

    def size(self, count: int) -> int:
        return 2 * count

    def encode(self, values: np.ndarray, random: Any) -> np.ndarray:
        return _narrow(values, np.float16)


@dataclass(frozen=True)
class Integers(Codec):
    """So many `bits` per value, with a float32 scale per block so that a large value blurs only its own block."""

    bits: int
    BLOCK = 256

    @property
    def levels(self) -> int:
        """On each side of zero."""
        return 2 ** (self.bits - 1) - 1

    def size(self, count: int) -> int:
        return math.ceil(count * self.bits / 8) + 4 * math.ceil(count / self.BLOCK)

    def encode(self, values: np.ndarray, random: Any) -> tuple[np.ndarray, np.ndarray]:
        blocks = np.pad(_narrow(values, np.float32), (0, -len(values) % self.BLOCK)).reshape(-1, self.BLOCK)
        scales = np.abs(blocks).max(axis=1, keepdims=True)
        return np.rint(blocks / np.where(scales, scales, 1) * self.levels), scales

    def decode(self, message: Any, count: int) -> np.ndarray:
        levels, scales = message
        return (levels / self.levels * scales).ravel()[:count]


@dataclass(frozen=True)
class TopK(Codec):
    """The fraction `keep` of largest magnitude, rounded up, each as a float32 and a 4-byte index.

    Among equal magnitudes the earliest are kept.
    """

    keep: float
    feedback = True

    def kept(self, count: int) -> int:
        # As a decimal, since 0.07 × 100 is above 7 in floating point.
        return math.ceil(Fraction(str(self.keep)) * count)

    def size(self, count: int) -> int:
        return 8 * self.kept(count)

    def encode(self, values: np.ndarray, random: Any) -> np.ndarray:
        if not len(values):
            return values
        kept, magnitudes = self.kept(len(values)), np.abs(values)
        threshold = np.partition(magnitudes, -kept)[-kept]
        chosen = magnitudes > threshold
        chosen[np.flatnonzero(magnitudes == threshold)[: kept - chosen.sum()]] = True
        return np.where(chosen, _narrow(values, np.float32), 0)


def compressors(keep: float = USUAL_KEEP) -> dict[str, Codec]:
    return {"float16": Float16(), "int8": Integers(8), "int4": Integers(4), "top-k": TopK(keep)}


def _narrow(values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    largest, limit = float(np.abs(values).max(initial=0)), float(np.finfo(dtype).max)
    if largest > limit:
        raise Diverged(
            f"the model changed by {largest:g}, and compression sends it as {np.dtype(dtype)}, which ends at "
            f"{limit:g}; try a lower learning rate, or another compression"
        )
    return values.astype(dtype, copy=False)
