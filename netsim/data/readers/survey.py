"""One pass over a user's datasets, for all that has to be known before any is drawn from."""

import hashlib
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import TensorDataset

from netsim.data.given import Batch, Labels, OwnDataset, as_tensors, single_labels
from netsim.errors import InputError, some
from netsim.seeds import generator_states, global_generators

_MOST_STORED_BYTES = 5e8
_BLOCK_BYTES = 2e7
_MOST_IN_A_BLOCK = 256
_IGNORED = -100  # torch's mark for a label that does not count


class Survey:
    def __init__(self, parts: list[OwnDataset]) -> None:
        self.content = hashlib.sha256()
        self.identities: list[bytes] = []
        self.shapes: dict[Any, None] = {}
        """Of each sample's inputs, or None for one that is not a single tensor of real numbers."""
        self.itemsize, self.bytes, self.input_bytes, self.label_values, self.tokens = 4, 0, 0, 0, 0
        self.random = self.unseeded = False
        self._singles: list[np.ndarray] = []
        self._label_shapes: set[tuple[int, ...] | None] = set()
        self._integer = self._binary = self._shares = True
        self._greatest = {"inputs": (-math.inf, 0), "targets": (-math.inf, 0)}
        for number, part in enumerate(parts):
            with global_generators(number):
                self._go_through(part)

    @property
    def labels(self) -> Labels:
        shape = next(iter(self._label_shapes)) if len(self._label_shapes) == 1 else None
        return Labels(shape, self._integer, self._binary, self._shares, max(0, self._greatest["targets"][0]))

    @property
    def raw_labels(self) -> np.ndarray:
        return np.concatenate(self._singles) if self.labels.single else np.zeros(len(self.identities))

    @property
    def extremes(self) -> list[int]:
        return [sample for _, sample in self._greatest.values()]

    @property
    def large(self) -> bool:
        return self.bytes > _MOST_STORED_BYTES

    def _go_through(self, part: OwnDataset) -> None:
        before, blocks = generator_states(), list[Batch]()
        for block, count in _blocks(part):
            self._note(block, count, part.is_test)
            blocks.append(block)
            if self.large:
                blocks.clear()
        drew = generator_states() != before
        if type(part.dataset) is TensorDataset and not part.batcher.collate:
            part.stored = part.batcher.split(part.dataset.tensors)
            return
        # Some datasets keep a generator of their own, or a count of their calls.
        once, again = (_marks_of_some(part) for _ in range(2))
        self.unseeded |= once != again
        self.random |= drew or once != again
        if blocks and not (drew or once != again or part.batcher.collate):
            part.stored = _joined(blocks)

    def _note(self, block: Batch, count: int, is_test: bool) -> None:
        inputs, targets = block
        tensors = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]
        if not tensors:
            raise InputError(f"a sample's features are {type(inputs).__name__}, and they need to be tensors")
        plain = isinstance(inputs, Tensor) and not inputs.is_complex() and inputs.shape[:1] == (count,)
        self.shapes[tuple(inputs.shape[1:]) if plain else None] = None
        self.itemsize = min(tensors[0].itemsize, 4)
        self.input_bytes += sum(tensor.numel() * min(tensor.itemsize, 4) for tensor in tensors)
        self.bytes += sum(leaf.nbytes for leaf in tree_leaves(block) if isinstance(leaf, Tensor))
        if tensors[0].dtype in (torch.int16, torch.int32, torch.int64):
            mask = inputs.get("attention_mask") if isinstance(inputs, dict) else None
            self.tokens += int(mask.count_nonzero()) if isinstance(mask, Tensor) else tensors[0].numel()
            self._note_greatest("inputs", tensors[0], count)
        self._note_targets(targets, count, is_test)
        marks = _marks(tensors, count)
        self.identities += marks
        self.content.update(b"".join(marks) + repr([(each.dtype, each.shape) for each in tensors]).encode())

    def _note_targets(self, targets: Any, count: int, is_test: bool) -> None:
        leaves = tree_leaves(targets)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.label_values += sum(tensor.numel() for tensor in tensors)
        self.content.update(
            b"".join(_marks(tensors, 1)) + repr([t.dtype for t in tensors] or leaves).encode()
        )
        if not isinstance(targets, Tensor):
            texts = len(leaves) == count and all(isinstance(leaf, str) for leaf in leaves)
            self._label_shapes.add(() if texts else None)
            self._singles.append(np.array(leaves if texts else []))
            self._binary = self._shares = False
            return
        if is_test and self._shares and targets.shape == (count,):
            # The training labels were mixed, and these are the classes themselves.
            self._singles.append(single_labels(targets))
            return
        self._label_shapes.add(tuple(targets.shape[1:]) if targets.shape[:1] == (count,) else None)
        values = targets.detach().float()
        self._integer &= not targets.is_floating_point()
        self._binary &= bool(((values == 0) | (values == 1) | (values == _IGNORED) | values.isnan()).all())
        self._shares &= values.ndim == 2 and values.shape[1] > 1 and _are_shares(values)
        self._note_greatest("targets", values.nan_to_num(), count)
        if self._shares or targets.numel() == count:
            self._singles.append(single_labels(targets.reshape(count, -1)))

    def _note_greatest(self, which: str, values: Tensor, count: int) -> None:
        if values.numel():
            place = int(values.argmax())
            found = float(values.reshape(-1)[place]), len(self.identities) + place * count // values.numel()
            self._greatest[which] = max(self._greatest[which], found)


def _are_shares(rows: Tensor) -> bool:
    return bool((rows >= 0).all() and (rows.sum(1) - 1).abs().max() < 1e-4)


def _blocks(part: OwnDataset) -> Iterator[tuple[Batch, int]]:
    """Its samples as batches. A user's collate function gets each alone, so that none is padded."""
    dataset, count = part.dataset, len(part.dataset)
    if type(dataset) is TensorDataset and not part.batcher.collate:
        size = max(1, int(_BLOCK_BYTES * count / max(1, sum(each.nbytes for each in dataset.tensors))))
        for start in range(0, count, size):
            yield part.batcher.split(dataset[start : start + size]), min(size, count - start)
        return
    start, size, forms = 0, 1, dict[tuple[tuple[int, ...], ...], None]()
    while start < count:
        samples = [dataset[index] for index in range(start, min(start + size, count))]
        if not part.batcher.collate:
            samples = [as_tensors(sample, whole_sample=True) for sample in samples]
            forms |= {_form(sample): None for sample in samples}
            if len(forms) > 1:
                raise InputError(
                    f"its samples have the shapes {some(map(list, forms), 3)}; give them one shape, or return a "
                    "DataLoader whose collate_fn pads them"
                )
            weight = sum(math.prod(shape) for shape in next(iter(forms)))
            size = int(np.clip(_BLOCK_BYTES / 4 / max(1, weight), 1, _MOST_IN_A_BLOCK))
        yield part.batcher(samples), len(samples)
        start += len(samples)


def _form(field: Any) -> tuple[tuple[int, ...], ...]:
    """The shapes of its tensors. Torch's own walk would take longer than most samples do to fetch."""
    if isinstance(field, tuple | dict):
        return tuple(chain.from_iterable(map(_form, field.values() if isinstance(field, dict) else field)))
    return (tuple(field.shape),) if isinstance(field, Tensor) else ()


def _marks(tensors: list[Tensor], count: int) -> list[bytes]:
    """For each sample, bytes that are equal only for equal samples."""
    rows = [
        each.detach().reshape(-1).contiguous().view(torch.uint8).numpy().reshape(count, -1)
        for each in tensors
    ]
    return [hashlib.sha256(b"".join(fields)).digest()[:16] for fields in zip(*rows, strict=True)]


def _marks_of_some(part: OwnDataset) -> list[bytes]:
    with global_generators(0):
        places = np.unique(np.linspace(0, len(part.dataset) - 1, 32, dtype=int)).tolist()
        batch = part.batcher([part.dataset[place] for place in places])
    return _marks([leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)], 1)


def _joined(blocks: list[Batch]) -> Batch | None:
    if not all(isinstance(leaf, Tensor) for leaf in tree_leaves(blocks[0])):
        return None
    return tree_map(lambda *each: torch.cat(each).detach(), *blocks)
