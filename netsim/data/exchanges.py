"""The limited exchange of samples of Verma et al.'s flavor 3."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netsim.data.sampling import by_group, interleave
from netsim.data.shards import Rows, Shard, join, undeclared
from netsim.errors import InputError
from netsim.seeds import stream


def exchange(released: Sequence[Shard], per_class: int, seed: int) -> tuple[list[Shard], list[Shard]]:
    """What each agency uploads, and what each downloads.

    Each agency gets `per_class` samples of every class, or as many as the others release, drawn from those
    others in proportion. All draw from the front of one queue per class, so few samples are uploaded.
    """
    shards = [shard for shard in released if isinstance(shard, Rows)]
    if not shards:
        raise undeclared("protocol.exchange")
    classes = len(shards[0].dataset.classes)
    if not classes:
        raise InputError("protocol.exchange counts samples per class, and the task is regression; remove it")
    everything = join(shards, shards[0].owner)
    counts = [shard.count for shard in shards]
    holders = np.repeat(np.arange(len(shards)), counts)
    received: list[list[np.ndarray]] = [[] for _ in shards]
    offered = np.zeros(everything.count, bool)
    for label, members in enumerate(
        by_group(np.arange(everything.count), everything.targets, classes)[:classes]
    ):
        queue = members[interleave(holders[members], stream(seed, "exchange", label))]
        held = np.bincount(holders[members], minlength=len(shards))
        for agency, own in enumerate(held.tolist()):
            front = queue[: per_class + own]
            gift = front[holders[front] != agency][:per_class]
            received[agency].append(gift)
            offered[gift] = True
    masks = np.split(offered, np.cumsum(counts)[:-1])
    offers: list[Shard] = [
        shard.take(np.flatnonzero(mask)) for shard, mask in zip(shards, masks, strict=True)
    ]
    gifts: list[Shard] = [
        replace(everything.take(np.concatenate(positions)), owner=shard.owner)
        for shard, positions in zip(shards, received, strict=True)
    ]
    return offers, gifts
