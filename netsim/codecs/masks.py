"""The arithmetic and the bytes of secure aggregation (Bonawitz et al. 2017), against an honest but curious server.

Each member rounds its values, and adds a mask of its own and one for each other member, which that member
subtracts. The seeds stand for what real members would agree on and share; keys and shares are only priced.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from netsim.codecs.encryption import Rates, calls_per_second
from netsim.errors import Diverged
from netsim.seeds import derive_seed, stream

SECRET_BYTES = 32
"""Of a public key, or of one share of a secret."""
PARAMETER_BITS, BUFFER_BITS = 16, 32
RATES = Rates(encrypt=800e6, add=4e9, decrypt=800e6)
"""To draw and add one mask, to add one upload, and to draw and remove one mask."""
MOST_MASKED = 32
"""In a larger cohort the host draws no masks. They would cost it the cohort's square, and change no bit."""


def sum_bits(bits: int, members: int) -> int:
    """The width at which a sum over the members cannot wrap round."""
    return (members * (2**bits - 1)).bit_length()


def measure() -> Rates:
    """The rates of one core of this machine."""
    cohort, levels = Cohort(MOST_MASKED, PARAMETER_BITS, 0), np.ones(2**18, np.uint64)
    masking = 4 * len(levels) * MOST_MASKED * calls_per_second(lambda: cohort.mask(0, levels))
    return Rates(masking, 4 * len(levels) * calls_per_second(lambda: levels + levels), masking)


class Cohort:
    """Members are numbered from 0, and arithmetic is modulo 2 to the `sum_bits`."""

    def __init__(self, members: int, bits: int, seed: int) -> None:
        self._members, self._bits, self._seed = members, bits, seed
        self._width = np.uint64(2 ** sum_bits(bits, members) - 1)

    def sum(self, vectors: dict[int, np.ndarray]) -> np.ndarray:
        """Of the vectors of the members that are left, to within rounding. Their range is found for free."""
        largest = float(np.max([np.abs(vector).max(initial=0) for vector in vectors.values()]))
        if not np.isfinite(largest):
            raise Diverged("the model holds numbers that are not finite; try a lower learning rate")
        middle = 2 ** (self._bits - 1) - 1
        step = largest / middle or 1
        uploads = (
            self.mask(member, (self._round(member, vector / step, middle) + middle).astype(np.uint64))
            for member, vector in vectors.items()
        )
        return (self.unmask(uploads, list(vectors)).astype(np.int64) - middle * len(vectors)) * step

    def mask(self, member: int, levels: np.ndarray) -> np.ndarray:
        return (levels + self._masks(member, range(self._members), len(levels))) & self._width

    def unmask(self, uploads: Iterable[np.ndarray], survivors: Sequence[int]) -> np.ndarray:
        """The shares give the server the survivors' own masks and those of the dropouts, and no others."""
        total = np.asarray(sum(uploads))
        dropped = set(range(self._members)).difference(survivors)
        for member in survivors:
            total -= self._masks(member, [member, *dropped], len(total))
        return total & self._width

    def _masks(self, member: int, others: Iterable[int], length: int) -> np.ndarray:
        """The sum of its masks with these others. That with itself is its own."""
        total = np.zeros(length, np.uint64)
        for other in others if self._members <= MOST_MASKED else ():
            mask = np.random.PCG64(derive_seed(self._seed, *sorted((member, other)))).random_raw(length)
            total += mask if member <= other else -mask
        return total

    def _round(self, member: int, values: np.ndarray, most: int) -> np.ndarray:
        # At random, so that the small changes of many members are not all rounded away.
        return np.floor(values + stream(self._seed, "rounding", member).random(len(values))).clip(-most, most)
