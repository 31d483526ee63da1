"""Whatever a model takes and gives: tensors, and dicts and tuples of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from netsim.errors import RunError

IGNORED = -100
"""Torch's mark for a label that does not count."""

_MAIN_KEYS = ("logits", "out", "output", "outputs", "pred")
_MOST_JOINED_BYTES = 4e9


def on_tensors(change: Callable[[Tensor], Any], tree: Any) -> Any:
    return change(tree) if type(tree) is Tensor else tree_map_only(Tensor, change, tree)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def in_usual_order(outputs: Any) -> Any:
    """Feature maps are computed with their channels last, where a user's `view` would fail."""
    return on_tensors(lambda each: each.contiguous() if each.ndim == 4 else each, outputs)


def main_output(outputs: Any, place: int | None = None) -> Tensor | None:
    """The predictions, among a model's outputs."""
    if place is not None:
        return tensors_in(outputs)[place]
    if isinstance(outputs, Tensor):
        return outputs
    if isinstance(outputs, Mapping):
        named = [outputs[key] for key in _MAIN_KEYS if key in outputs]
        arrays = [each for each in outputs.values() if isinstance(each, Tensor) and each.ndim]
        return main_output(named[0]) if named else arrays[0] if len(arrays) == 1 else None
    if isinstance(outputs, tuple | list):
        return next((each for each in outputs if isinstance(each, Tensor) and each.ndim), None)
    return getattr(outputs, "logits", None)


def loss_among(outputs: Any) -> Tensor | None:
    """The loss, of a model that was given its targets."""
    if isinstance(outputs, Mapping):
        outputs = outputs.get("loss")
    found = outputs if isinstance(outputs, tuple | list) else [getattr(outputs, "loss", outputs)]
    return next((each for each in found if isinstance(each, Tensor) and not each.ndim), None)


def describe(tree: Any) -> str:
    if isinstance(tree, Tensor):
        return f"shape {tuple(tree.shape)} in {str(tree.dtype).removeprefix('torch.')}"
    if isinstance(tree, Mapping):
        return f"{{{', '.join(f'{key}: {describe(item)}' for key, item in tree.items())}}}"
    if isinstance(tree, tuple | list) and tensors_in(tree):
        return f"({', '.join(map(describe, tree))})"
    return f"type {type(tree).__name__}"


def by_sample(tree: Any) -> Any:
    """What can be joined with another batch's, on the CPU. A loss or a cache cannot."""
    if isinstance(tree, Tensor):
        is_narrow = tree.dtype in (torch.bfloat16, torch.float16)
        return (tree.float() if is_narrow else tree).cpu() if tree.ndim else None
    if isinstance(tree, Mapping):
        return _like(tree, {key: kept for key, item in tree.items() if (kept := by_sample(item)) is not None})
    if isinstance(tree, tuple | list):
        return tuple(map(by_sample, tree))
    return tree if isinstance(tree, str) else None


def joined(batches: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Outputs and targets as one batch. Where lengths differ, outputs are padded with 0 and labels with −100."""
    if (size := sum(tensor.nbytes for tensor in tensors_in(list(batches)))) > _MOST_JOINED_BYTES:
        raise RunError(
            f"a metric of your own takes the outputs for the whole test set, and those are {size / 1e9:.3g} GB, "
            "over the limit of 4; use a smaller test set, or a built-in metric"
        )
    outputs, targets = zip(*batches, strict=True)
    return _concatenated(outputs, 0), _concatenated(targets, IGNORED)


def _concatenated(trees: Sequence[Any], filler: int) -> Any:
    first = trees[0]
    if isinstance(first, Mapping):
        return _like(first, {key: _concatenated([tree[key] for tree in trees], filler) for key in first})
    if isinstance(first, tuple):
        return tuple(_concatenated(parts, filler) for parts in zip(*trees, strict=False))
    if not isinstance(first, Tensor):
        return first
    longest = [max(sides) for sides in zip(*(tree.shape[1:] for tree in trees), strict=True)]

    def padded(tensor: Tensor) -> Tensor:
        gaps = [
            end
            for side, most in zip(tensor.shape[:0:-1], longest[::-1], strict=True)
            for end in (0, most - side)
        ]
        return torch.nn.functional.pad(tensor, gaps, value=filler) if any(gaps) else tensor

    return torch.cat(list(map(padded, trees)))


def _like(mapping: Any, items: dict) -> Any:
    """A Hugging Face model's outputs can be read as attributes too."""
    return type(mapping)(**items) if hasattr(mapping, "to_tuple") else items
