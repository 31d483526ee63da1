"""Whether a module is a chain, told from the calls that it makes to torch, however its code is written."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from netsim.learning.neural import chain
from netsim.learning.neural.flattening import trainable

_QUESTIONS_OF_SHAPE = {"size", "dim", "__len__", "shape", "ndim"}
_RESHAPINGS = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_TORCHS_OWN = None, "torch", "torch._C._nn", "torch.nn.functional", "torch._tensor"
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_EVERY_MODULE_HAS = vars(nn.Module()).keys()


class Tracer:
    """Its `chain` is None unless the module makes the same calls in training and in scoring, and keeps no state.

    The module must be one that nothing else uses, and that draws no random numbers.
    """

    def __init__(self, module: nn.Module, inputs: Any) -> None:
        self._module, self._inputs, self._lock = module, inputs, threading.Lock()
        self._asks_of_shape = False
        self._holds: dict[int, bool] = {}
        layers = list(module.modules())
        hooked = any(
            getattr(modules, f"_global{name}") or any(getattr(each, name) for each in layers)
            for name in _HOOKS
        )
        plain = type(inputs) is Tensor and inputs.dtype == torch.float32 and not hooked
        self._links = self._traced(len(inputs)) if plain else None
        self.chain = chain.Chain(self._links) if self._links else None

    def holds_for(self, count: int) -> bool:
        """Whether the chain is right for so many samples. A module that has seen their number may act on it."""
        if not (self.chain and self._asks_of_shape):
            return bool(self.chain)
        with self._lock:
            if count not in self._holds:
                self._holds[count] = self._traced(count) == self._links
            return self._holds[count]

    def _traced(self, count: int) -> list[chain.Link] | None:
        module, before, traces = self._module, self._attributes(), []
        for training in (True, False):
            module.train(training)
            inputs = self._inputs[torch.arange(count) % len(self._inputs)]
            try:
                with torch.set_grad_enabled(training), _Trace(module, inputs) as trace:
                    outputs = module(inputs)
            except Exception:  # Any other call, or other arguments than a link has.
                return None
            if outputs is not trace.latest or trace.unused:
                return None
            self._asks_of_shape |= trace.asked_of_shape
            traces.append(trace.links)
        return traces[0] if traces[0] == traces[1] and self._attributes() == before else None

    def _attributes(self) -> str:
        own = map(vars, self._module.modules())
        return repr([[each[key] for key in sorted(each.keys() - _EVERY_MODULE_HAS)] for each in own])


class _Unchained(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Unchained


class _Trace(TorchFunctionMode):
    """Each method that makes a link has the name and the parameters of torch's function."""

    def __init__(self, module: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        self.unused = {id(each): index for index, each in enumerate(trainable(module).values())}
        self.links: list[chain.Link] = []
        self.asked_of_shape = False
        self.latest, self._count, self._with_gradients = inputs, len(inputs), torch.is_grad_enabled()

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = function.__self__ if function.__name__ == "__get__" else function
        name, kwargs = named.__name__, kwargs or {}
        if name in _QUESTIONS_OF_SHAPE:
            self.asked_of_shape = True
            return function(*args, **kwargs)
        # If the module catches the refusal, its outputs are still not the latest.
        given, self.latest = self.latest, torch.empty(0)
        _require(args[0] is given and torch.is_grad_enabled() == self._with_gradients)
        _require(getattr(function, "__module__", None) in _TORCHS_OWN)
        outputs = function(*args, **kwargs)
        _require(outputs.dtype == torch.float32 and len(outputs) == self._count)
        if name in _RESHAPINGS:
            self.links.append(chain.Reshaping(tuple(outputs.shape[1:])))
        else:
            link: Callable[..., chain.Link] = getattr(self, f"_{name.rstrip('_')}")
            self.links.append(link(*args, **kwargs))
        self.latest = outputs
        return outputs

    def _places(self, weight: Tensor, bias: Tensor | None) -> tuple[int, int | None, bool]:
        first = not any(isinstance(link, chain.Weighted) for link in self.links)
        return self.unused.pop(id(weight)), None if bias is None else self.unused.pop(id(bias)), first

    def _linear(self, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> chain.Link:
        _require(values.ndim == weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]))
        return chain.Dense(*self._places(weight, bias))

    def _conv2d(
        self,
        values: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> chain.Link:
        _require(values.ndim == 4 and not isinstance(padding, str))
        geometry = _pair(stride), _pair(padding), _pair(dilation), False, (0, 0), groups
        return chain.Convolution(*self._places(weight, bias), geometry)

    def _max_pool2d(
        self,
        values: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> chain.Link:
        _require(values.ndim == 4)
        return chain.Pooling(
            (*map(_pair, (kernel_size, stride or kernel_size, padding, dilation)), ceil_mode)
        )

    def _relu(self, values: Tensor, inplace: bool = False) -> chain.Link:
        return chain.Rectifier()

    def _tanh(self, values: Tensor) -> chain.Link:
        return chain.Squashing("tanh")

    def _sigmoid(self, values: Tensor) -> chain.Link:
        return chain.Squashing("sigmoid")

    def _log_softmax(self, values: Tensor, dim: int, _stacklevel: int = 0, dtype: None = None) -> chain.Link:
        _require(values.ndim == 2 and dim in (1, -1))
        return chain.LogSoftmax()
