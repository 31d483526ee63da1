"""From a model's name to a torch module: built in, from torchvision, or by the user's function."""

import copy
import inspect
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from netsim.errors import InputError, suggest
from netsim.learning.architectures import BUILT_IN, Layer, layers, require_images
from netsim.usercode import UserFunction, explain


def build(name: str | UserFunction, hidden: int | None, shape: tuple[int, ...], outputs: int) -> nn.Module:
    """A module that is known to turn samples of this shape into this many outputs."""
    with mistakes(name, "could not be built"):
        if isinstance(name, UserFunction):
            module = _from_function(name, shape, outputs)
        elif name in BUILT_IN:
            module = _sequential(layers(name, hidden, shape, outputs))
        else:
            module = _from_torchvision(name, shape, outputs)
    for label, parameter in module.named_parameters():
        if parameter.dtype != torch.float32:
            raise InputError(f"model `{name}` holds `{label}` as {parameter.dtype}; return `model.float()`")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"model `{name}` has nothing to train; leave at least one parameter unfrozen")
    # This also gives lazy layers their sizes.
    with mistakes(name, f"failed on samples of shape {shape}"), torch.no_grad():
        result = module.eval()(trial_samples(2, shape))
    found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != (2, outputs) and (outputs, found) != (1, (2,)):
        raise InputError(
            f"model `{name}` gave {found} for a batch of 2, and this data needs a tensor of shape "
            f"{(2, outputs)}; return that alone, and give its last layer {outputs} outputs"
        )
    return module


def trial_samples(count: int, shape: tuple[int, ...]) -> Tensor:
    """Samples to try a model on. They hold no zeros, which a model of sequences may take for padding."""
    return torch.linspace(1, 1.5, count * math.prod(shape)).reshape(count, *shape)


@contextmanager
def mistakes(name: object, what: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Whatever a model's code raises becomes one message, with the user's own line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise kind(f"model `{name}` {what}: {explain(error)}") from error


class _Pool(nn.MaxPool2d):
    """Torch's pooling records where each maximum was. Without gradients, not doing so is 4 times as fast."""

    def forward(self, maps: Tensor) -> Tensor:
        if torch.is_grad_enabled() or maps.shape[-1] % 2 or maps.shape[-2] % 2:
            return super().forward(maps)
        rows = torch.maximum(maps[..., ::2, :], maps[..., 1::2, :])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


def _sequential(stack: list[Layer]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for layer in stack:
        if layer.kernel:
            # Pooling before ReLU gives the same numbers, and leaves ReLU a quarter of the work.
            convolution = nn.Conv2d(layer.inputs, layer.outputs, layer.kernel, padding=layer.padding)
            modules += [convolution, _Pool(2, ceil_mode=True), nn.ReLU()]
        else:
            if not any(isinstance(module, nn.Flatten) for module in modules):
                modules.append(nn.Flatten())
            modules += [nn.Linear(layer.inputs, layer.outputs), nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def _from_function(function: UserFunction, shape: tuple[int, ...], outputs: int) -> nn.Module:
    factory = function.load()
    if isinstance(factory, nn.Module):
        raise InputError(f"model `{function}` is a module; name a function that builds and returns one")
    offered = {"input_shape": shape, "outputs": outputs}
    signature = inspect.signature(factory)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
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
    return copy.deepcopy(module).to(torch.get_default_device())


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
