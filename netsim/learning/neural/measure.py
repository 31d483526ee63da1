"""A module's bytes and operations, counted from the module itself."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from netsim.errors import InputError
from netsim.learning.interface import Blueprint
from netsim.learning.neural.build import build, mistakes, trial_samples
from netsim.learning.neural.flattening import buffers, frozen, trainable
from netsim.learning.neural.flops import FlopCounter
from netsim.learning.neural.runtime import seeded, workers
from netsim.usercode import UserFunction

_SAMPLES = 2  # BatchNorm cannot train on fewer.


def measure(name: str | UserFunction, shape: tuple[int, ...], outputs: int, batch_size: int) -> Blueprint:
    def without_memory_if_possible() -> Blueprint:
        with seeded(0):
            try:
                with torch.device("meta"), warnings.catch_warnings(action="ignore"):
                    return _measure(name, shape, outputs, batch_size)
            except InputError:
                # Meta tensors have shapes and no values, and some models look at values. Naming the device
                # also keeps torch from running a frozen transformer layer as one opaque kernel.
                with torch.device("cpu"):
                    return _measure(name, shape, outputs, batch_size)

    if isinstance(name, UserFunction):
        name.load()  # Tensors at the top of the user's file must be real ones.
    return workers.run(without_memory_if_possible)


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


def _training_pass(module: nn.Module, samples: Tensor) -> _Pass:
    with FlopCounter() as counter:
        result = module(samples)
        forward = counter.total
        result.sum().backward()
    return _Pass(forward, counter.total, counter.products, counter.uncounted)


def _cost_depends_on_data(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether batches of one size cost differently, as when samples are routed to unequal experts."""
    usual = trial_samples(_SAMPLES, shape)
    if usual.is_meta:  # The model has run with no values to look at.
        return False
    probes = [scale * each for scale in (1, -1, 4, -4) for each in (usual, torch.randn_like(usual))]
    costs = set()
    for probe in probes:
        # The model may refuse such values. Its own random choices are made the same each time.
        with suppress(Exception):
            torch.default_generator.manual_seed(0)
            costs.add(_training_pass(module, probe).total)
    return len(costs) > 1


def _measure(name: str | UserFunction, shape: tuple[int, ...], outputs: int, batch_size: int) -> Blueprint:
    module = build(name, None, shape, outputs).train()
    with mistakes(name, "failed in training"):
        more = _training_pass(module, trial_samples(_SAMPLES + 1, shape))
        with last_hidden(module) as hidden:
            few = _training_pass(module, trial_samples(_SAMPLES, shape))
    uncounted = few.uncounted | more.uncounted
    if _cost_depends_on_data(module, shape):
        uncounted.add("data-dependent routing")

    def per_sample(of_few: int, of_more: int) -> float | None:
        """A product of weights alone, such as LoRA's B·A, is made once for a whole batch."""
        if uncounted or not few.total:
            return None
        # Passes that took different paths, as when layers are skipped at random, cannot be compared.
        each = of_more - of_few if more.products == few.products else of_few / _SAMPLES
        return each + max(0, of_few - _SAMPLES * each) / batch_size

    sent = [*trainable(module).values(), *buffers(module).values()]
    return Blueprint(
        name=str(name),
        size=sum(tensor.nbytes for tensor in sent),
        parameters=sum(tensor.numel() for tensor in trainable(module).values()),
        length=sum(tensor.numel() for tensor in sent),
        flops=per_sample(few.total, more.total),
        forward_flops=per_sample(few.forward, more.forward),
        uncounted=tuple(sorted(uncounted)),
        frozen_size=sum(tensor.nbytes for tensor in frozen(module)),
        feature_size=math.prod(hidden[0].shape[1:]) if hidden and len(hidden[0]) == _SAMPLES else None,
        input_shape=shape,
    )
