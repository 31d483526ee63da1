"""From a model's name to a torch module: built in, from torchvision, or by the user's function."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from netsim.checksums import digest
from netsim.errors import InputError, RunError, suggest
from netsim.learning.architectures import BUILT_IN, Layer, layers, require_images
from netsim.learning.interface import Samples, Task
from netsim.learning.neural.flattening import as_array, copied, frozen
from netsim.learning.neural.objective import call
from netsim.learning.neural.runtime import seeded, workers
from netsim.learning.neural.tasks import task_of
from netsim.usercode import UserFunction, explain


def build(
    name: Any, widths: list[int], samples: Samples, loss: UserFunction | None = None
) -> tuple[nn.Module, Task]:
    """A module that is known to fit these samples, and how."""
    with mistakes(name, "could not be built"):
        if isinstance(name, UserFunction):
            module = _from_function(name, samples)
        elif name in BUILT_IN:
            module = _sequential(layers(name, widths, samples.shape or (), samples.outputs))
        else:
            module = _from_torchvision(name, samples.shape or (3, 224, 224), samples.outputs or 1000)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"model `{name}` has nothing to train; leave at least one parameter unfrozen")
    for label, parameter in module.named_parameters():
        if parameter.requires_grad and parameter.is_complex():
            raise InputError(
                f"model `{name}` trains `{label}` as complex numbers; hold its two parts as real ones"
            )
    if samples.declared and not samples.shape:
        return module, Task(None)
    if samples.task:
        if loss or any(map(nn.parameter.is_lazy, module.parameters())):
            return module, task_of(module, name, samples, loss)
        return module, samples.task
    return module, task_of(module, name, samples, loss)


@lru_cache(maxsize=32)
def checksums_as_built(name: Any, samples: Samples) -> dict[str, str]:
    """Of each of a module's tensors, under a seed that no run has."""

    def checksums() -> dict[str, str]:
        with seeded(0, everything=True):
            module, _ = build(name, [], samples)
        if samples.examples is None:
            _refuse_lookups(module, name, samples)
        named = chain(module.named_parameters(remove_duplicate=False), module.named_buffers())
        return {label: digest(as_array(tensor)) for label, tensor in named}

    return workers.run(checksums)


def _refuse_lookups(module: nn.Module, name: object, samples: Samples) -> None:
    """A model that casts its inputs to indices runs on scaled ones too, and learns nothing from them."""
    found: dict[nn.Module, list[Tensor]] = defaultdict(list)
    tables = [layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]
    for table in tables:
        table.register_forward_pre_hook(lambda layer, given: found[layer].append(given[0]))
    if tables and samples.task and samples.shape:
        for value in (0.25, 1.25):
            with suppress(Exception), torch.no_grad():
                call(module.eval(), samples.task, torch.full((2, *samples.shape), value))
    if any((indices[0] == 0).all() and (indices[-1] == 1).all() for indices in found.values()):
        raise InputError(
            f"model `{name}` looks its inputs up in an embedding, and tables, arrays and named data reach it as "
            "scaled floats; return the numbers from a data function, as TensorDataset(x, y)"
        )


@contextmanager
def mistakes(name: object, what: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Whatever a model's code raises becomes one message, with the user's own line."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise kind(f"model `{name}` {what}: {explain(error)}") from error


def _sequential(stack: list[Layer]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for layer in stack:
        if layer.kernel:
            # Pooling before ReLU gives the same numbers, and leaves ReLU a quarter of the work.
            convolution = nn.Conv2d(layer.inputs, layer.outputs, layer.kernel, padding=layer.padding)
            modules += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        else:
            if not any(isinstance(module, nn.Flatten) for module in modules):
                modules.append(nn.Flatten())
            modules += [nn.Linear(layer.inputs, layer.outputs), nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def _from_function(function: UserFunction, samples: Samples) -> nn.Module:
    factory = function.load()
    if isinstance(factory, nn.Module):
        raise InputError(f"model `{function}` is a module; name a function that builds and returns one")
    offered = {"input_shape": samples.shape, "outputs": samples.outputs}
    signature = inspect.signature(factory)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    for key in [key for key, value in arguments.items() if not value]:
        if signature.parameters[key].default is inspect.Parameter.empty:
            where = (
                f"give data.{key.removeprefix('input_')}"
                if samples.declared
                else "its samples are not one tensor"
            )
            raise InputError(f"model `{function}` asks for `{key}`, which the data does not show; {where}")
        del arguments[key]
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"model `{function}` may ask only for `input_shape` and `outputs`, by those names: {error}"
        ) from None
    module = factory(**arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"model `{function}` returned {type(module).__name__}; return a torch.nn.Module")
    # The function may hand out a module that its caller still uses.
    shared = {
        id(each): nn.Parameter(each.data, False) for each in frozen(module) if type(each) is nn.Parameter
    }
    module = copied(module, shared).to(torch.get_default_device())
    module.train()  # Some freeze their layers here.
    return module


def _from_torchvision(typed: str, shape: tuple[int, ...], outputs: int) -> nn.Module:
    from torchvision import models

    known = {_letters(name): name for name in models.list_models(models)}
    name = known.get(_letters(typed))
    if name is None:
        raise InputError(
            f"model.name = {typed!r} is unknown; {suggest(typed, [*BUILT_IN, 'rvfl', *known.values()])}"
        )
    channels, height, _ = require_images(name, shape)
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": height}
    module = models.get_model(name, weights=None, num_classes=outputs, **options)
    first = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    if first.in_channels != channels:
        first.in_channels = channels
        first.weight = nn.Parameter(torch.empty(first.out_channels, channels, *first.kernel_size))
        first.reset_parameters()
    return module


def _letters(name: str) -> str:
    """`ResNet-18` means `resnet18`."""
    return re.sub(r"[\W_]", "", name)
