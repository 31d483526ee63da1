"""What a model weighs and costs, found without allocating it."""

import math
from dataclasses import replace
from functools import lru_cache

from netsim.checksums import digest
from netsim.errors import InputError
from netsim.learning.architectures import BUILT_IN, layers
from netsim.learning.interface import Blueprint, Dataset, Samples, Task
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.usercode import UserFunction

_KINDS = {"classification": "classes", "multi-label": "labels", "regression": "amounts"}
# A multiplication and an addition for each parameter going forward, and twice that going backward.
_FLOPS_PER_PARAMETER_AND_TOKEN = 6


def blueprint(
    model: ModelSettings,
    dataset: Dataset | None,
    training: TrainingSettings | None = None,
    *,
    input_shape: tuple[int, ...] | None = None,
    task: Task | None = None,
) -> Blueprint:
    """The model, sized to the data. `input_shape` replaces the data's where an encoder comes first."""
    training, tokens = training or TrainingSettings(), dataset.tokens if dataset else None
    if model.declared:
        plan = Blueprint("declared", 0, model.stated_count, model.stated_count, None, None)
    elif dataset is None:
        raise InputError(
            f"the size of model `{model.name or 'cnn'}` depends on the shape of the data, and there is none; "
            'give data.name or data.path, or declare the model, as in model.size = "1 MB"'
        )
    else:
        plan = _real(model, dataset, samples_of(model, dataset, input_shape, task), training)
    if count := model.stated_count:
        plan = replace(
            plan,
            size=model.size or count * model.itemsize,
            itemsize=model.itemsize,
            magnified=count / plan.length,
            trained_size=plan.size or None,
            flops=tokens and _FLOPS_PER_PARAMETER_AND_TOKEN * count * tokens,
        )
    if model.flops or count:
        flops = model.flops or plan.flops
        plan = replace(plan, flops=flops, forward_flops=flops and flops / 3, uncounted=())
    frozen_size = 0 if model.preinstalled else plan.frozen_size
    return replace(plan, batch_size=training.batch_size, tokens=tokens, frozen_size=frozen_size)


def takes_as_given(model: ModelSettings, dataset: Dataset) -> bool:
    """A user's own model gets a user's own samples as they are. All else is scaled."""
    return isinstance(model.name, UserFunction) and dataset.examples is not None


def samples_of(
    model: ModelSettings, dataset: Dataset, input_shape: tuple[int, ...] | None, task: Task | None
) -> Samples:
    own = isinstance(model.name, UserFunction)
    outputs, classifies = dataset.outputs, dataset.task != "regression"
    if dataset.declared:
        of_tokens = bool(own and dataset.tokens and not dataset.input_shape)
        shape = (round(dataset.tokens or 0),) if of_tokens else dataset.input_shape
        return Samples(input_shape or shape or None, outputs, declared=True, of_tokens=of_tokens)
    if takes_as_given(model, dataset) and not input_shape:
        return Samples(dataset.given_shape, outputs, classifies, dataset.examples, task)
    several = dataset.label_shape
    if several == (0,) or (several and (model.name == "rvfl" or input_shape)):
        what = "labels of a shape that varies" if several == (0,) else "several labels"
        raise InputError(
            f"model `{model.name or 'cnn'}` cannot give {what} for each sample; give a model of your own, "
            "in the first stage"
        )
    if not (input_shape or dataset.input_shape):
        raise InputError(
            f"model `{model.name or 'cnn'}` needs each sample to be one array of one shape; give a model of your own"
        )
    if not (own or task):
        task = Task(_KINDS[dataset.task], not several, classes_last=len(several) < 2, shape=several)
    return Samples(input_shape or dataset.input_shape, math.prod(several or [outputs]), classifies, task=task)


def _real(model: ModelSettings, dataset: Dataset, samples: Samples, training: TrainingSettings) -> Blueprint:
    name = model.name or ("cnn" if len(samples.shape or ()) == 3 else "mlp")
    if name != "rvfl" and name not in BUILT_IN:
        return _measured(name, samples, training.batch_size, training.loss)
    if not (samples.shape and samples.outputs):
        raise InputError(
            f"the size of model `{name}` depends on the data's shape, which is not declared; give data.shape and "
            'data.outputs, or real data, or declare the model, as in model.size = "1 MB"'
        )
    if name == "rvfl":
        plan = _rvfl((model.widths or [500])[0], samples.shape, samples.outputs)
    else:
        plan = _built_in(str(name), model.widths, samples.shape, samples.outputs)
        if training.loss and not samples.declared:
            samples = replace(
                samples, task=_task_under(str(name), tuple(model.widths), samples, training.loss)
            )
    return replace(plan, input_shape=samples.shape or (), task=samples.task or plan.task)


def _rvfl(hidden: int, shape: tuple[int, ...], outputs: int) -> Blueprint:
    """Only β travels: every node draws the hidden layer from the shared seed."""
    count = hidden * (1 if outputs == 2 else outputs)
    forward = 2 * (math.prod(shape) * hidden + count)
    flops = forward + 2 * (hidden**2 + count)
    return Blueprint("rvfl", 8 * count, count, count, flops, forward, itemsize=8, feature_size=hidden)


def _built_in(name: str, widths: list[int], shape: tuple[int, ...], outputs: int) -> Blueprint:
    stack = layers(name, widths, shape, outputs)
    count = sum(layer.weights + layer.outputs for layer in stack)
    forward = sum(layer.flops for layer in stack)
    # Each layer has a gradient for its weights, and all but the first have one for their input.
    flops = 3 * forward - stack[0].flops
    width = stack[-1].inputs if len(stack) > 1 else None
    return Blueprint(name, 4 * count, count, count, flops, forward, feature_size=width, output_values=outputs)


@lru_cache(maxsize=32)
def _measured(
    name: str | UserFunction, samples: Samples, batch_size: int, loss: UserFunction | None
) -> Blueprint:
    from netsim.learning.neural.measure import measure

    return measure(name, samples, batch_size, loss)


@lru_cache(maxsize=32)
def _task_under(name: str, widths: tuple[int, ...], samples: Samples, loss: UserFunction) -> Task:
    from netsim.learning.neural.measure import task_under

    return task_under(name, list(widths), samples, loss)


def weights_checksum(model: ModelSettings, dataset: Dataset, plan: Blueprint, on_features: bool) -> str:
    """That of the module as the function builds it, since it may load a file or download one."""
    from netsim.learning.neural.build import checksums_as_built

    samples = samples_of(model, dataset, plan.input_shape if on_features else None, plan.task)
    return digest(checksums_as_built(model.name, samples))
