"""A run's final model as two files: its tensors, and beside them in JSON all else that predicting needs.

A tensor is called `OWNER/NAME` if it belongs to one of several models, and `NAME` if they all share it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from netsim.data import Intake, Schema
from netsim.learning import Task

UNKNOWN_MODEL = "the app's"
EXTRACTOR = "extractor"
Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Architecture:
    name: str
    own: bool
    """Whether it is a user's module. Its name is then only for messages."""
    hidden: int | list[int] | None
    precision: str
    input_shape: tuple[int, ...]
    task: Task
    base: str
    """The checksum of the frozen tensors that were left out, since the user's function gives them."""


@dataclass(frozen=True)
class Description:
    schema: Schema
    intakes: dict[str, Intake]
    """By the owner of the model, or under the empty name for all."""
    architectures: list[Architecture]
    """The extractor's, if there is one, and then the model's."""
    ensemble: bool
    seed: int


def description_file(model_file: str) -> str:
    return str(PurePosixPath(model_file).with_suffix(".json"))


def by_owner(content: bytes) -> dict[str, Tensors]:
    """Each whole model in a file. One that is for all has the empty name."""
    from safetensors import deserialize

    parts: dict[str, Tensors] = {}
    for key, stored in sorted(deserialize(content)):
        array = _array(stored["data"], stored["dtype"]).reshape(stored["shape"])
        owner, _, name = key.rpartition("/")
        parts.setdefault(owner, {})[name] = array
    if parts.keys() <= {"", EXTRACTOR}:
        return parts
    shared = parts.pop("", {})
    return {owner: own if owner == EXTRACTOR else shared | own for owner, own in parts.items()}


def _array(content: bytes, dtype: str) -> np.ndarray:
    """NumPy and `torch.tensor` know no bfloat16, which is the upper half of a float32."""
    if dtype == "BF16":
        return (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(content, bool if dtype == "BOOL" else f"<{dtype[0].lower()}{int(dtype[1:]) // 8}")


def shared_once(owners: list[str], models: Iterable[Tensors]) -> Tensors:
    first, *others = models
    if not others:
        return first
    shared = {name: array for name, array in first.items() if np.may_share_memory(array, others[0][name])}
    tensors = dict(shared)
    for owner, model in zip(owners, (first, *others), strict=True):
        tensors |= owned(owner, {name: array for name, array in model.items() if name not in shared})
    return tensors


def owned(owner: str, tensors: Tensors) -> Tensors:
    return {f"{owner}/{name}": array for name, array in tensors.items()}
