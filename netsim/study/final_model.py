"""Saving the model that a run ended with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from netsim.data import Intake
from netsim.federation import Value
from netsim.federation.cache import Cache, key_of
from netsim.federation.models import Models
from netsim.federation.record import Record
from netsim.federation.values import maker
from netsim.results.model_files import (
    EXTRACTOR,
    Architecture,
    Description,
    Tensors,
    description_file,
    owned,
    shared_once,
)


def save_final_model(record: Record, cache: Cache, files: dict[str, bytes]) -> str:
    """The name of the model's file. It is added to `files`, unless an earlier run has saved it."""
    assert record.latest is not None
    _, models, held = record.latest
    members = [model for own in held.values() for model in own]
    ensemble = len(members) > len(held)
    owners = _makers(members) if ensemble else list(held) if len(held) > 1 else [""]
    preparations = {holder: models.preparations.at(holder) for holder in held}
    if len(distinct := set(preparations.values())) == 1:
        preparations = {"": distinct.pop()}
    extractors = [models.extractor] if models.extractor else []
    values = [*members, *(model for _, model in extractors)]
    stages = [*(earlier for earlier, _ in extractors), models]
    preinstalled = [stage.stage.model.preinstalled for stage in stages]
    name = key_of((owners, ensemble, preinstalled, [each.key for each in preparations.values()]), values)
    file = f"models/{name[:32]}.safetensors"

    def save(*vectors: Any) -> str:
        from safetensors.numpy import save

        bases = {stage: stage.learner.base(stage.stage.model.preinstalled) for stage in stages}

        def kept(stage: Models, vector: Any) -> Tensors:
            left_out = set(bases[stage][0])
            return {
                name: array for name, array in stage.learner.tensors(vector).items() if name not in left_out
            }

        tensors = shared_once(owners, (kept(models, vector) for vector in vectors[: len(owners)]))
        for earlier, _ in extractors:
            tensors |= owned(EXTRACTOR, kept(earlier, vectors[-1]))
        files[file] = save({key: np.require(array, requirements="C") for key, array in tensors.items()})
        description = Description(
            next(iter(preparations.values())).dataset.schema,
            {owner: Intake.of(preparation) for owner, preparation in preparations.items()},
            [_architecture(stage, bases[stage][1]) for stage in stages],
            ensemble,
            models.setup.seed,
        )
        files[description_file(file)] = TypeAdapter(Description).dump_json(description)
        return file

    return cache.read("saved", file, values, save)


def _makers(members: Sequence[Value]) -> list[str]:
    """An ensemble's members go by who made them or, where that does not tell them apart, by number."""
    makers = list(filter(None, map(maker, members)))
    return makers if len(set(makers)) == len(members) else [str(n + 1) for n in range(len(members))]


def _architecture(models: Models, base: str) -> Architecture:
    model, plan = models.stage.model, models.blueprint
    own = not isinstance(model.name, str | None)
    return Architecture(
        plan.name, own, model.hidden, models.stage.training.precision, plan.input_shape, plan.task, base
    )
