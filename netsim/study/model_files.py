"""A run's final model as two files: its tensors, and beside them in JSON all else that predicting needs.

A tensor is called `OWNER/NAME` if it belongs to one of several models, and `NAME` if they all share it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from netsim.checksums import digest
from netsim.data import Intake, Schema
from netsim.learning import ModelSettings
from netsim.protocols import Handle, Journal, Ledger
from netsim.protocols.models import Models

EXTRACTOR = "extractor"
Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Architecture:
    name: str
    own: bool
    """Whether it is a user's module. Its name is then only for messages."""
    hidden: int | None
    precision: str
    input_shape: tuple[int, ...]

    @classmethod
    def of(cls, models: Models) -> "Architecture":
        model: ModelSettings = models.stage.model
        plan, own = models.blueprint, not isinstance(model.name, str | None)
        return cls(plan.name, own, model.hidden, models.stage.training.precision, plan.input_shape)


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
    from safetensors.numpy import load

    parts: dict[str, Tensors] = {}
    for key, array in load(content).items():
        owner, _, name = key.rpartition("/")
        parts.setdefault(owner, {})[name] = array
    if parts.keys() <= {"", EXTRACTOR}:
        return parts
    shared = parts.pop("", {})
    return {owner: own if owner == EXTRACTOR else shared | own for owner, own in parts.items()}


def save_final_model(journal: Journal, ledger: Ledger, files: dict[str, bytes]) -> str:
    """The name of the model's file. It is added to `files`, unless an earlier run has saved it."""
    assert journal.latest is not None
    _, models, held = journal.latest
    members = [model for own in held.values() for model in own]
    ensemble = len(members) > len(held)
    owners = _authors(members) if ensemble else list(held) if len(held) > 1 else [""]
    preparations = {holder: models.preparations.at(holder) for holder in held}
    if len(distinct := set(preparations.values())) == 1:
        preparations = {"": distinct.pop()}
    extractors = [models.extractor] if models.extractor else []
    handles = [*members, *(model for _, model in extractors)]
    name = digest(ledger.name_of(handles), owners, ensemble, [each.key for each in preparations.values()])
    file = f"models/{name[:32]}.safetensors"

    def save(*vectors: Any) -> str:
        from safetensors.numpy import save

        tensors = _shared_once(owners, map(models.learner.tensors, vectors[: len(owners)]))
        for earlier, _ in extractors:
            tensors |= _owned(EXTRACTOR, earlier.learner.tensors(vectors[-1]))
        files[file] = save({key: np.require(array, requirements="C") for key, array in tensors.items()})
        description = Description(
            next(iter(preparations.values())).dataset.schema,
            {owner: Intake.of(preparation) for owner, preparation in preparations.items()},
            [*(Architecture.of(earlier) for earlier, _ in extractors), Architecture.of(models)],
            ensemble,
            models.setup.seed,
        )
        files[description_file(file)] = TypeAdapter(Description).dump_json(description)
        return file

    return ledger.read(("saved", file), handles, save)


def _authors(members: Sequence[Handle]) -> list[str]:
    """An ensemble's members go by who trained them or, where that does not tell them apart, by number."""
    authors = [member.author for member in members if member.author]
    return authors if len(set(authors)) == len(members) else [str(n + 1) for n in range(len(members))]


def _shared_once(owners: list[str], models: Iterable[Tensors]) -> Tensors:
    first, *others = models
    if not others:
        return first
    shared = {name: array for name, array in first.items() if np.may_share_memory(array, others[0][name])}
    tensors = dict(shared)
    for owner, model in zip(owners, (first, *others), strict=True):
        tensors |= _owned(owner, {name: array for name, array in model.items() if name not in shared})
    return tensors


def _owned(owner: str, tensors: Tensors) -> Tensors:
    return {f"{owner}/{name}": array for name, array in tensors.items()}
