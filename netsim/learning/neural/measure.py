"""A module's bytes and operations, counted from the module itself."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from netsim.errors import InputError
from netsim.learning.interface import Batch, Blueprint, Samples, Task
from netsim.learning.neural.build import build, mistakes
from netsim.learning.neural.flattening import buffers, frozen, same, trainable
from netsim.learning.neural.flops import FlopCounter
from netsim.learning.neural.objective import call
from netsim.learning.neural.runtime import seeded, workers
from netsim.learning.neural.tasks import MOST_BYTES_TO_TRY, needs_values, trial_batch
from netsim.learning.outputs import describe, main_output, tensors_in
from netsim.usercode import UserFunction

_SAMPLES = 2  # BatchNorm cannot train on fewer.


def measure(
    name: str | UserFunction, samples: Samples, batch_size: int, loss: UserFunction | None
) -> Blueprint:
    def without_memory_if_possible() -> Blueprint:
        with seeded(0, everything=True):
            try:
                with torch.device("meta"), warnings.catch_warnings(action="ignore"):
                    return _measure(name, samples, batch_size, loss)
            except InputError as error:
                failure = error
            # Meta tensors have shapes and no values, and some models look at values.
            if samples.declared and samples.shape and (plan := _too_large_to_run(name, samples, failure)):
                return plan
            # Naming the device also keeps torch from running a frozen transformer layer as one opaque kernel.
            with torch.device("cpu"):
                return _measure(name, samples, batch_size, loss)

    for function in (name, loss):
        if isinstance(function, UserFunction):
            function.load()  # Tensors at the top of the user's file must be real ones.
    return workers.run(without_memory_if_possible)


def task_under(name: str, widths: list[int], samples: Samples, loss: UserFunction) -> Task:
    """That of a built-in model, with a loss of the user's."""

    def find() -> Task:
        with seeded(0, everything=True):
            return build(name, widths, samples, loss)[1]

    return workers.run(find)


def _too_large_to_run(name: str | UserFunction, samples: Samples, failure: InputError) -> Blueprint | None:
    with suppress(InputError), torch.device("meta"):
        module, task = build(name, [], replace(samples, task=Task(None)))
        plan = _weighed(name, module, samples, task)
        if plan.size + plan.frozen_size > MOST_BYTES_TO_TRY:
            return replace(plan, uncounted=(f"what needs real values ({failure})",))
    return None


@contextmanager
def last_hidden(module: nn.Module) -> Iterator[list[Tensor]]:
    """After a forward pass, the list holds the input of the last layer, if dense and not the first."""
    found: list[Tensor] = []
    first = True

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal first
        found[:] = inputs[:1] if isinstance(layer, nn.Linear) and not first else []
        first = False

    weighted = [layer for layer in module.modules() if list(layer.parameters(recurse=False))]
    hooks = [layer.register_forward_pre_hook(note) for layer in weighted]
    try:
        yield found
    finally:
        for hook in hooks:
            hook.remove()


class _Pass(NamedTuple):
    forward: int
    total: int
    products: int
    uncounted: set[str]
    outputs: int


def _training_pass(module: nn.Module, task: Task, batch: Batch) -> _Pass:
    with FlopCounter() as counter:
        outputs = call(module, task, *batch)
        forward = counter.total
        torch.stack(
            [each.sum().float() for each in tensors_in(outputs) if each.requires_grad]
        ).sum().backward()
    main = main_output(outputs)
    return _Pass(
        forward, counter.total, counter.products, counter.uncounted, 1 if main is None else main.numel()
    )


def _cost_depends_on_data(module: nn.Module, task: Task, samples: Samples) -> bool:
    """Whether made-up batches of one size cost differently, as when samples are routed to unequal experts."""
    usual, targets = trial_batch(samples, [0, 1])
    if usual.is_meta or not usual.is_floating_point():  # On meta the model has run with no values to look at.
        return False
    probes = [scale * each for scale in (1, -1, 4, -4) for each in (usual, torch.randn_like(usual))]
    costs = set()
    for probe in probes:
        # The model may refuse such values. Its own random choices are made the same each time.
        with suppress(Exception):
            torch.default_generator.manual_seed(0)
            costs.add(_training_pass(module, task, (probe, targets)).total)
    return len(costs) > 1


def _mean_over_first(module: nn.Module, task: Task, samples: Samples, first: _Pass) -> float:
    """How many times the first example's cost the user's samples take, which differ in length or in their paths."""
    batches = [trial_batch(samples, [index] * _SAMPLES) for index in range(1, len(samples.examples))]
    shapes = {describe(batch) for batch in (trial_batch(samples, [0] * _SAMPLES), *batches)}
    totals = [first.total]
    for batch in batches:
        if len(shapes) == 1 and (torch.get_default_device().type == "meta" or totals == [first.total] * 3):
            break
        totals.append(_training_pass(module, task, batch).total)
    return fmean(totals) / (first.total or 1)


def _maybe_fixed(module: nn.Module) -> dict[str, Tensor]:
    """Copies of the buffers other than running statistics, such as a mask or a table of positions."""
    layers = {name: module.get_submodule(name.rpartition(".")[0]) for name in buffers(module)}
    others = [name for name, layer in layers.items() if not (isinstance(layer, _NormBase) and layer.training)]
    return (
        {name: module.get_buffer(name).clone() for name in others} if others and needs_values(module) else {}
    )


def _unchanged(module: nn.Module, before: dict[str, Tensor]) -> tuple[str, ...]:
    """One that lies beside or below a changing one may only be waiting for its turn."""
    changed = [name for name, old in before.items() if not same(old, module.get_buffer(name))]
    restless = tuple(name[: name.rfind(".") + 1] for name in changed)
    return tuple(name for name in before if not name.startswith(restless))


def _measure(
    name: str | UserFunction, samples: Samples, batch_size: int, loss: UserFunction | None
) -> Blueprint:
    module, task = build(name, [], samples, loss)
    if samples.declared and not samples.shape:
        with mistakes(name, "cannot be sized without data.shape"):
            return _weighed(name, module, samples, task)
    module.train()
    tables = _maybe_fixed(module)
    pair = trial_batch(samples, [0] * _SAMPLES)
    with mistakes(name, f"failed in training, on inputs of {describe(pair[0])}"):
        more = _training_pass(module, task, trial_batch(samples, [0] * (_SAMPLES + 1)))
        with last_hidden(module) as hidden:
            few = _training_pass(module, task, pair)
        typical = _mean_over_first(module, task, samples, few) if samples.examples else 1
    task, uncounted = replace(task, fixed=_unchanged(module, tables)), few.uncounted | more.uncounted
    if not samples.examples and _cost_depends_on_data(module, task, samples):
        uncounted.add("data-dependent routing")

    def per_sample(of_few: int, of_more: int) -> float | None:
        """A product of weights alone, such as LoRA's B·A, is made once for a whole batch."""
        if uncounted or not few.total:
            return None
        # Passes that took different paths, as when layers are skipped at random, cannot be compared.
        each = of_more - of_few if more.products == few.products else of_few / _SAMPLES
        return typical * each + max(0, of_few - _SAMPLES * each) / batch_size

    return replace(
        _weighed(name, module, samples, task),
        flops=per_sample(few.total, more.total),
        forward_flops=per_sample(few.forward, more.forward),
        uncounted=tuple(sorted(uncounted)),
        feature_size=math.prod(hidden[0].shape[1:]) if hidden and len(hidden[0]) == _SAMPLES else None,
        output_values=max(1, few.outputs // _SAMPLES),
    )


def _weighed(name: object, module: nn.Module, samples: Samples, task: Task) -> Blueprint:
    trained = trainable(module).values()
    sent, count = [*trained, *buffers(module, task.fixed).values()], sum(tensor.numel() for tensor in trained)
    return Blueprint(
        name=str(name),
        size=sum(tensor.nbytes for tensor in sent),
        parameters=count,
        length=sum(tensor.numel() for tensor in sent),
        flops=None,
        forward_flops=None,
        itemsize=sum(tensor.nbytes for tensor in trained) / count,
        frozen_size=sum(tensor.nbytes for tensor in [*frozen(module), *map(module.get_buffer, task.fixed)]),
        input_shape=samples.shape or (),
        task=task,
    )
