"""Finding a model's task by trying it: how it takes its inputs, and how its outputs meet the targets."""

import inspect
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from netsim.errors import InputError
from netsim.learning.interface import Batch, Samples, Task
from netsim.learning.neural import meaning
from netsim.learning.neural.objective import call, own_loss
from netsim.learning.outputs import IGNORED, describe, loss_among, main_output, on_tensors, tensors_in
from netsim.usercode import UserFunction, explain

_TARGET_PARAMETERS = ("labels", "targets", "target")
MOST_BYTES_TO_TRY = 2e9


def needs_values(module: nn.Module) -> bool:
    """Whether the module has real values. On the meta device, one that is small enough is sent to get them."""
    if torch.get_default_device().type != "meta":
        return True
    if (
        sum(each.nbytes for each in module.parameters() if not nn.parameter.is_lazy(each))
        <= MOST_BYTES_TO_TRY
    ):
        raise InputError("only real values show this")
    return False


def trial_batch(samples: Samples, indices: list[int]) -> Batch:
    """Some of the user's samples, or else made-up ones, on the default device."""
    if samples.examples is not None:
        device = torch.get_default_device()
        with torch.device("cpu"):
            return on_tensors(lambda tensor: tensor.to(device), samples.examples.batch(indices))
    count, shape = len(indices), samples.shape or ()
    if samples.of_tokens:
        return torch.ones(count, *shape, dtype=torch.int64), None
    # They hold no zeros, which a model of sequences may take for padding.
    inputs = torch.linspace(1, 1.5, math.prod(shape)).reshape(shape) + 0.1 * torch.tensor(indices).view(
        -1, *[1] * len(shape)
    )
    task = samples.task or Task("classes" if samples.classifies else "amounts")
    whole = task.kind == "classes" and len(task.shape) != 1
    dtype = torch.int64 if whole or (task.single and samples.classifies) else torch.float32
    return inputs, torch.zeros(count, *task.shape[whole:], dtype=dtype)


def task_of(module: nn.Module, name: object, samples: Samples, loss: UserFunction | None) -> Task:
    """This also gives lazy layers their sizes."""
    inputs, targets = trial_batch(samples, [0, 1])
    task, outputs = _working_call(module.eval(), name, samples, inputs, targets)
    if targets is None or samples.declared or (samples.task and not loss):
        return task
    task = replace(task, has_loss=bool(task.takes_targets) and loss_among(outputs) is not None)
    asks = bool(loss or task.has_loss) and needs_values(module)
    if loss and asks:
        tested, outputs = outputs, call(module.train(), task, inputs, targets)
        _try_loss(loss, outputs, targets)
        read = meaning.read_outputs(own := own_loss(loss, torch.device("cpu")), outputs, targets)
        if not any(tensors_in(outputs)[place] is main_output(outputs) for place in read):
            task = replace(task, output=read[0] if read and describe(tested) == describe(outputs) else None)
    main = main_output(outputs, task.output)
    if main is not None and isinstance(targets, Tensor):
        task = samples.task or _meeting(task, samples, main, targets, own=bool(loss))
        several = main.numel() > targets.numel()
        if task.kind == "classes" and several and not samples.task:
            task = _with_axes(task, module, samples, main, inputs, targets, asks)
        if task.kind and asks and loss:
            of_main = meaning.of_one_output(own, outputs, main)
            if several:
                task = replace(task, link="chance") if meaning.are_chances(main) else task
                pull = partial(meaning.gradient_at_a_guess, of_main, main, link=task.link)
                task = meaning.of_classes(task, pull, main, targets)
            else:
                task = meaning.of_one_for_each(task, of_main, main, targets)
        elif task.kind == "classes" and asks and several and not task.single:
            task = meaning.of_classes(task, partial(_pull_of_own_loss, module, task, inputs), main, targets)
    if task.kind is None and not (loss or task.has_loss):
        needed = (
            f"{samples.outputs} outputs for each sample"
            if task.single
            else "an output for each class at each label"
        )
        raise InputError(
            f"model `{name}` does not fit its data: a batch of 2 has outputs of {describe(outputs)} and targets of "
            f"{describe(targets)}. Give it {needed}, or give training.loss"
        )
    return task


def _pull_of_own_loss(module: nn.Module, task: Task, inputs: Any, targets: Tensor) -> Tensor:
    outputs: Any = call(module, task, inputs, targets)
    loss, main = loss_among(outputs), main_output(outputs)
    assert loss is not None and main is not None
    return torch.autograd.grad(loss, main, materialize_grads=True)[0]


def _working_call(
    module: nn.Module, name: object, samples: Samples, inputs: Any, targets: Any
) -> tuple[Task, Any]:
    failure: Exception | None = None
    for task in [samples.task] if samples.task else _ways_to_call(module, samples, inputs):
        try:
            outputs = call(module, task, inputs, targets)
        except Exception as error:
            failure = failure or error
            continue
        if samples.task or not task.takes_targets or _needs_targets(module, task, outputs):
            return task, outputs
    assert failure is not None
    how = "" if samples.examples or samples.declared else _SCALED
    raise InputError(
        f"model `{name}` failed on a batch of 2 with inputs of {describe(inputs)}: {explain(failure)}{how}"
    ) from failure


_SCALED = ". Tables, arrays and named data reach a model as scaled floats, and a data function's samples as they are"


def _needs_targets(module: nn.Module, task: Task, outputs: Any) -> bool:
    parameter = inspect.signature(module.forward).parameters.get(task.takes_targets or "")
    return loss_among(outputs) is not None or (parameter is not None and parameter.default is parameter.empty)


def _ways_to_call(module: nn.Module, samples: Samples, inputs: Any) -> Iterator[Task]:
    """The likeliest first."""
    parameters = inspect.signature(module.forward).parameters
    named = [
        name for name, each in parameters.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    calls, spare = ["whole"], ()
    if isinstance(inputs, Mapping):
        calls = ["keywords"] if not named or named[0] in inputs else ["whole", "first", "keywords"]
        spare = tuple(
            key for key in inputs if key not in named and not (takes_any and tensors_in(inputs[key]))
        )
    elif type(inputs) is tuple:
        calls = ["spread", "whole"] if len(named) > 1 else ["whole", "spread"]
        calls += ["first"] if samples.examples and samples.examples.target else []
    stated: Any = samples.examples and samples.examples.target
    receivers = [name for name in (*_TARGET_PARAMETERS, stated) if name in named] or ["labels"] * (
        takes_any and not named
    )
    dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)
    single = samples.examples is None or samples.examples.labels.single
    unlike = any(each.is_floating_point() and each.dtype != dtype for each in tensors_in(inputs))
    casts = [None] * (not unlike or samples.examples is not None) + [
        str(dtype).removeprefix("torch.")
    ] * unlike
    if len(casts) > 1:
        needs_values(module)  # The meta device does not mind unlike types.
    for cast in casts:
        for way in calls:
            for receiver in [*receivers[: not samples.declared], None]:
                yield Task(None, single, way, spare, cast, receiver)


def _meeting(task: Task, samples: Samples, main: Tensor, targets: Tensor, own: bool) -> Task:
    """What the outputs predict, as a plain loop would take it from their shapes and the labels' values."""
    width, rest = divmod(main.numel(), targets.numel())
    if rest or not width or (task.single and main.shape[:1] != (2,)):
        return task
    squashed = meaning.are_chances(main)
    link = "chance" if squashed else "logit"
    if samples.examples is None:
        if width == 1 and samples.outputs == 2:
            return replace(task, kind="labels", link=link)
        return (
            replace(task, kind="classes" if samples.classifies else "amounts")
            if width == samples.outputs
            else task
        )
    labels, values = samples.examples.labels, samples.examples.values
    if width == 1:
        if _sides(main) != _sides(targets) and not task.single:
            return task
        if labels.shares and samples.classifies:
            return replace(task, kind="classes", link=link if own else "logit")
        if samples.classifies and (labels.binary or len(values) == 2):
            single = task.single and not labels.shares
            return replace(
                task, kind="labels", single=single, link=link, values=() if labels.binary else values
            )
        return (
            replace(task, kind="amounts")
            if task.single or not labels.integer or not samples.classifies
            else task
        )
    as_they_are = labels.greatest < width and (labels.integer or all(value % 1 == 0 for value in values))
    if (
        as_they_are
        and all(value >= 0 or value == IGNORED for value in values)
        and (labels.integer or values or labels.binary)
    ):
        return replace(task, kind="classes")
    if len(values) == width:
        return replace(task, kind="classes", values=values)
    if labels.integer and not (own or task.has_loss):
        raise InputError(
            f"the labels go up to {labels.greatest:g}, and the model has {width} outputs for each: a batch of 2 has "
            f"outputs of {describe(main)} and targets of {describe(targets)}. Give it more, or mark labels that "
            f"do not count as {IGNORED}"
        )
    return replace(task, kind="classes") if labels.integer else task


def _with_axes(
    task: Task, module: nn.Module, samples: Samples, main: Tensor, inputs: Any, targets: Tensor, asks: bool
) -> Task:
    """Where the classes lie among several labels' outputs. If it `asks` a loss, that has the last word."""
    if task.single:
        return task
    width, positions = main.numel() // targets.numel(), _sides(targets)
    first, last = (
        _sides(main) == [width, *positions],
        _sides(main) == [*positions, width] or main.shape == (targets.numel(), width),
    )
    if first and last and positions:
        first = not asks and _classes_come_first(module, task, main, inputs)
    elif not (first or last):
        return replace(task, kind=None)
    assert samples.examples is not None
    with torch.device("cpu"):
        given, labels = samples.examples.batch([0, 1])
    tokens = given.get("input_ids") if isinstance(given, Mapping) else None
    copied = (
        tokens is not None
        and tokens.shape == labels.shape
        and ((tokens == labels) | (labels == IGNORED)).all()
    )
    return replace(task, classes_last=not (first and positions), next_token=bool(copied))


def _classes_come_first(module: nn.Module, task: Task, main: Tensor, inputs: Any) -> bool:
    """With as many classes as positions, shorter inputs show which is which."""
    for axis in (-1, 1):
        with suppress(Exception):
            shorter = on_tensors(lambda each, axis=axis: each.narrow(axis, 0, each.shape[axis] // 2), inputs)  # type: ignore[misc]
            shape = main_output(call(module, task, shorter)).shape  # type: ignore[union-attr]
            if shape != main.shape:
                return shape[1] == main.shape[1] and shape[-1] != main.shape[-1]
    raise InputError(
        f"the model's outputs of {describe(main)} do not show which axis holds the classes; "
        "return them as (samples × positions, classes)"
    )


def _sides(tensor: Tensor) -> list[int]:
    return [side for side in tensor.shape[1:] if side != 1]


def _try_loss(function: UserFunction, outputs: Any, targets: Any) -> None:
    shapes = f"outputs of {describe(outputs)} and targets of {describe(targets)}"
    try:
        loss = own_loss(function, torch.get_default_device())(outputs, targets)
    except Exception as error:
        raise InputError(f"loss `{function}` failed on {shapes}: {explain(error)}") from error
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        raise InputError(
            f"loss `{function}` gave a result of {describe(loss)} for {shapes}; it needs to give one number, as a "
            "tensor that has a gradient"
        )
    refuse_broadcast(own_loss(function, torch.device("cpu")), f"loss `{function}`", outputs, targets)


def refuse_broadcast(function: Any, name: str, outputs: Any, targets: Any) -> None:
    """A column less a row is every output against every target, and gives a number all the same."""
    if not (
        isinstance(outputs, Tensor) and isinstance(targets, Tensor) and {outputs.ndim, targets.ndim} == {1, 2}
    ):
        return
    broadcast = False
    if outputs.numel() == targets.numel():
        with torch.device("cpu"), suppress(Exception), warnings.catch_warnings(action="ignore"):
            tried = torch.tensor([0.2, 0.6, 0.9]).view(3, *outputs.shape[1:])
            straight, turned, other = (
                float(function(tried, torch.tensor(values, dtype=targets.dtype).view(3, *targets.shape[1:])))
                for values in ([0, 1, 1], [1, 1, 0], [0, 0, 1])
            )
            broadcast = math.isclose(straight, turned, rel_tol=1e-6) and not math.isclose(
                straight, other, rel_tol=1e-6
            )
        if broadcast:
            raise InputError(
                f"{name} compares every output with every target, since outputs of {describe(outputs)} meet "
                f"targets of {describe(targets)}; flatten both"
            )
