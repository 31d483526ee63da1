"""What a model weighs and costs, found without allocating it."""

import math
from dataclasses import replace
from functools import lru_cache

from netsim.checksums import digest
from netsim.errors import InputError
from netsim.fingerprints import fingerprint
from netsim.learning.architectures import BUILT_IN, layers
from netsim.learning.interface import Blueprint, Dataset
from netsim.learning.settings import BATCH_SIZE, ModelSettings
from netsim.usercode import UserFunction


def blueprint(
    model: ModelSettings,
    dataset: Dataset | None,
    *,
    input_shape: tuple[int, ...] | None = None,
    batch_size: int = BATCH_SIZE,
) -> Blueprint:
    """The model, sized to the data. `input_shape` replaces the data's where an encoder comes first."""
    return replace(_blueprint(model, dataset, input_shape, batch_size), batch_size=batch_size)


def _blueprint(
    model: ModelSettings, dataset: Dataset | None, input_shape: tuple[int, ...] | None, batch_size: int
) -> Blueprint:
    if model.size is not None:
        count = math.ceil(model.size / 4)
        # Going backward costs two products for each one forward.
        return Blueprint("declared", model.size, count, count, model.flops, model.flops and model.flops / 3)
    if dataset is None or dataset.declared:
        raise InputError(
            f"the size of model `{model.name or 'cnn'}` depends on the shape of the data, and there is none; "
            'give data.name or data.path, or declare the model, as in model.size = "1 MB"'
        )
    shape = tuple(input_shape or dataset.input_shape)
    name = model.name or ("cnn" if len(shape) == 3 else "mlp")
    if name == "rvfl":
        return _rvfl(model.hidden or 500, shape, dataset)
    if isinstance(name, str) and name in BUILT_IN:
        return _built_in(name, model.hidden, shape, dataset.outputs)
    return _measured(name, shape, dataset.outputs, batch_size)


def _rvfl(hidden: int, shape: tuple[int, ...], dataset: Dataset) -> Blueprint:
    """Only β travels: every node draws the hidden layer from the shared seed."""
    count = hidden * (1 if dataset.outputs == 2 else dataset.outputs)
    forward = 2 * (math.prod(shape) * hidden + count)
    flops = forward + 2 * (hidden**2 + count)
    return Blueprint(
        "rvfl", 8 * count, count, count, flops, forward, itemsize=8, feature_size=hidden, input_shape=shape
    )


def _built_in(name: str, hidden: int | None, shape: tuple[int, ...], outputs: int) -> Blueprint:
    stack = layers(name, hidden, shape, outputs)
    count = sum(layer.weights + layer.outputs for layer in stack)
    forward = sum(layer.flops for layer in stack)
    # Each layer has a gradient for its weights, and all but the first have one for their input.
    flops = 3 * forward - stack[0].flops
    width = stack[-1].inputs if len(stack) > 1 else None
    return Blueprint(name, 4 * count, count, count, flops, forward, feature_size=width, input_shape=shape)


@lru_cache(maxsize=32)
def _measured(name: str | UserFunction, shape: tuple[int, ...], outputs: int, batch_size: int) -> Blueprint:
    from netsim.learning.neural.measure import measure

    return measure(name, shape, outputs, batch_size)


@lru_cache(maxsize=32)
def weights_checksum(name: UserFunction, shape: tuple[int, ...], outputs: int) -> str:
    """That of the module as the function builds it, since it may load a file or download one."""
    from netsim.learning.neural.build import build
    from netsim.learning.neural.runtime import seeded, workers

    def checksum() -> str:
        with seeded(0):
            module = build(name, None, shape, outputs)
        return digest(*map(fingerprint, [*module.parameters(), *module.buffers()]))

    return workers.run(checksum)
