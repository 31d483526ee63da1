"""How much an agency trains, and on which samples."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from netsim.seeds import stream


class Work(NamedTuple):
    """`steps` full batches, `epochs` passes over the shard, or so many `samples`. Give one of them."""

    steps: int = 0
    epochs: int = 0
    samples: int = 0

    def check(self) -> None:
        if self.count(0) != 2 or type(amount := sum(self)) is not int or amount < 0:
            raise ValueError(f"{self} needs one whole number above zero")

    def drawn(self, shard_size: int, batch_size: int) -> int:
        """The samples that this work draws, and is charged for. A batch is capped at the shard."""
        return self.samples + self.epochs * shard_size + self.steps * min(batch_size, shard_size)

    def step_count(self, position: int, shard_size: int, batch_size: int) -> int:
        """How many `batches` there are."""

        def begun_before(place: int) -> int:
            return place // shard_size * -(-shard_size // batch_size) + -(-(place % shard_size) // batch_size)

        end = position + self.drawn(shard_size, batch_size)
        return self.steps or 1 + begun_before(end) - begun_before(position + 1)

    def batches(
        self, position: int, shard_size: int, batch_size: int, seed: int, owner: str
    ) -> list[np.ndarray]:
        """The batches drawn from `position` on, in an endless run of seeded shuffles of the shard."""
        first, start = divmod(position, shard_size)
        end, size = start + self.drawn(shard_size, batch_size), min(batch_size, shard_size)
        epochs = range(0, end, shard_size)
        order = np.concatenate(
            [stream(seed, "batches", owner, first + e).permutation(shard_size) for e in range(len(epochs))]
        )
        if self.steps:
            return list(order[start:end].reshape(self.steps, size))
        # Work in epochs ends each one with a short batch, so that every sample is used exactly once.
        cuts = (
            cut
            for epoch in epochs
            for cut in range(max(epoch, start - start % size), min(epoch + shard_size, end), size)
            if cut > start
        )
        return [order[a:b] for a, b in pairwise([start, *cuts, end])]


def drawn_count(fraction: float, agencies: int) -> int:
    """How many agencies a round asks."""
    return max(1, round(fraction * agencies))


def pieces(epochs: int, shard_size: int, batch_size: int, every: int | None) -> Iterator[tuple[int, Work]]:
    """Cut `epochs` into pieces of `every` optimizer steps. Yields the steps so far, and the piece."""
    per_epoch = -(-shard_size // batch_size)
    total, drawn = epochs * per_epoch, 0
    for step in chain(range(every or total, total, every or total), [total]):
        epoch, within = divmod(step, per_epoch)
        position = epoch * shard_size + within * batch_size
        yield step, Work(samples=position - drawn)
        drawn = position
