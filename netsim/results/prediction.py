"""Predicting from raw rows with a saved model, by the same learners that scored it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from netsim import learning
from netsim.data import Described, class_labels, examples_of
from netsim.errors import InputError
from netsim.results.model_files import Architecture, Description, Tensors


def read_description(content: bytes, file: str) -> Description:
    try:
        return TypeAdapter(Description).validate_json(content)
    except ValidationError as error:
        raise InputError(f"{file} was changed: {error.errors()[0]['msg']}; run the scenario again") from None


def predict(
    description: Description,
    rows: Any,
    owner: str,
    members: list[Tensors],
    extractor: Tensors | None,
    own: Any,
) -> np.ndarray:
    """`own` builds the user's module, or is a list of such functions: the extractor's and then the model's."""
    schema, intake = description.schema, description.intakes.get(owner) or description.intakes[""]
    settings = _settings(description.architectures, own)
    features, encoder = intake.features(rows, schema), None
    dataset = Described(schema, None if intake.scaler else examples_of(features))
    for model, architecture in zip(settings, description.architectures, strict=True):
        training = learning.TrainingSettings.model_validate(
            {"precision": architecture.precision, "device": "cpu"}
        )
        learner = learning.learner(
            model,
            training,
            dataset,
            description.seed,
            encoder,
            input_shape=architecture.input_shape,
            task=architecture.task,
        )
        if extractor and not encoder:
            encoder = learner.encoder(learner.load(extractor, architecture.base))
    vectors = [learner.load(tensors, architecture.base) for tensors in members]
    predictions = learner.predict(vectors, features, intake.target_scale)
    coded = intake.scaler or encoder or schema.renamed
    return class_labels(schema.classes)[predictions] if schema.classes and coded else predictions


def _settings(architectures: Sequence[Architecture], own: Any) -> list[learning.ModelSettings]:
    functions = list(own) if isinstance(own, list | tuple) else [] if own is None else [own]
    needed = [each.name for each in architectures if each.own]
    if functions and not needed:
        raise InputError("this run has no module of your own; leave out `model`")
    if len(functions) != len(needed) or not all(
        callable(f) and not hasattr(f, "state_dict") for f in functions
    ):
        names = ", ".join(name.rpartition(":")[2] for name in needed)
        raise InputError(
            "results hold no code, so pass the function that builds your module, as in "
            f"model={names if len(needed) == 1 else f'[{names}]'}"
        )
    # A saved name is never taken for a file to run, as it would be in a scenario.
    return [
        learning.ModelSettings(name=functions.pop(0))
        if each.own
        else learning.ModelSettings.model_construct(name=each.name, hidden=each.hidden)
        for each in architectures
    ]
