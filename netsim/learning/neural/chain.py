"""A module that is one layer after another, run and differentiated without the module or autograd.

On small batches those two cost more than the arithmetic. Values here are agencies × samples × the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
_LINE = 16  # The values in a line of the cache.
# From this many values NumPy asks for huge pages. Touching small ones first can cost more than the training.
_HUGE = 2**20


class Sink(NamedTuple):
    """Where gradients go: each of the `tensors` becomes `keep` times itself, plus `scale` times its gradient.

    If they are the parameters themselves, that is a step of SGD, and no gradient is ever stored.
    """

    tensors: Sequence[Tensor]
    keep: float = 0
    scale: float = 1

    def add(self, index: int, gradient: Tensor) -> None:
        tensor = self.tensors[index]
        if self.keep != 1:
            tensor.mul_(self.keep) if self.keep else tensor.zero_()
        tensor.add_(gradient, alpha=self.scale)


class Link(ABC):
    """A layer. `forward` gives its outputs, and what `backward` needs to turn their gradient into its inputs'."""

    stackable: ClassVar[bool] = True
    """Whether one agency's last digits are the same whatever others stand beside it."""

    @abstractmethod
    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]: ...

    @abstractmethod
    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any: ...

    def outputs(self, values: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """For scoring, which is of one agency's model at a time."""
        return self.forward(values, parameters)[0]


@dataclass
class Weighted(Link):
    weight: int
    bias: int | None
    first: bool
    """Nothing before it is trained, so its inputs need no gradient."""


class Dense(Weighted):
    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        products = _product(values := _aligned(values), parameters[self.weight].mT)
        return products if self.bias is None else products.add_(parameters[self.bias].unsqueeze(1)), values

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        slope = _aligned(slope)
        earlier = None if self.first else _product(slope, parameters[self.weight])
        sink.tensors[self.weight].baddbmm_(slope.mT, saved, beta=sink.keep, alpha=sink.scale)
        if self.bias is not None:
            sink.add(self.bias, slope.sum(1))
        return earlier

    def outputs(self, values: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """For many samples oneDNN is as fast as MKL on Intel's processors, and twice as fast on AMD's."""
        usual = torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.is_available()
        linear: Callable[..., Tensor] = functional.linear if usual else _one_dnn_linear
        bias = None if self.bias is None else parameters[self.bias][0]
        return linear(values[0], parameters[self.weight][0], bias)[None]


@dataclass
class Convolution(Weighted):
    stackable = False
    geometry: tuple[Any, ...]

    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        maps, bias = _channels_last(values[0]), None if self.bias is None else parameters[self.bias][0]
        filters = _channels_last(parameters[self.weight][0])
        return torch.convolution(maps, filters, bias, *self.geometry)[None], (maps, filters)

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        wanted = [not self.first, True, self.bias is not None]
        earlier, *gradients = aten.convolution_backward.default(
            _channels_last(slope[0]), *saved, [slope.shape[2]], *self.geometry, wanted
        )
        for index, gradient in zip((self.weight, self.bias), gradients, strict=True):
            if index is not None:
                sink.add(index, gradient)
        return None if self.first else earlier[None]


@dataclass
class Pooling(Link):
    stackable = False
    geometry: tuple[Any, ...]

    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        maps = values[0]
        pooled, places = aten.max_pool2d_with_indices.default(maps, *self.geometry)
        return pooled[None], (maps, places)

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        maps, places = saved
        return aten.max_pool2d_with_indices_backward.default(slope[0], maps, *self.geometry, places)[None]

    def outputs(self, values: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """Torch's pooling records where each maximum was. Not doing so is several times as fast."""
        if self.geometry[:4] != ((2, 2), (2, 2), (0, 0), (1, 1)) or any(
            side % 2 for side in values.shape[3:]
        ):
            return super().outputs(values, parameters)
        rows = torch.maximum(values[..., ::2, :], values[..., 1::2, :])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])


@dataclass
class Rectifier(Link):
    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        return (outputs := values.relu()), outputs

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        return aten.threshold_backward.default(slope, saved, 0)


@dataclass
class Squashing(Link):
    # Torch takes the end of an array by other instructions, which round differently.
    stackable = False
    name: str

    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        return (outputs := getattr(values, self.name)()), outputs

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        return getattr(aten, f"{self.name}_backward").default(slope, saved)


@dataclass
class LogSoftmax(Link):
    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        return (outputs := values.log_softmax(2)), outputs

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        return aten._log_softmax_backward_data.default(slope, saved, 2, saved.dtype)


@dataclass
class Reshaping(Link):
    shape: tuple[int, ...]

    def forward(self, values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Any]:
        return values.reshape(*values.shape[:2], *self.shape), values.shape

    def backward(self, slope: Tensor, saved: Any, parameters: Sequence[Tensor], sink: Sink) -> Any:
        return slope.reshape(saved)


def aligned_rows(rows: int, height: int, width: int) -> Tensor:
    """An empty matrix for each agency. How a product is rounded depends on where its matrices begin in memory."""
    strides = height * width + -height * width % _LINE, width, 1
    if rows * strides[0] < _HUGE:
        return torch.empty_strided((rows, height, width), strides)
    memory = torch.from_numpy(np.empty(rows * strides[0] + _LINE, np.float32))
    return memory.as_strided((rows, height, width), strides, -memory.data_ptr() // 4 % _LINE)


def _aligned(values: Tensor) -> Tensor:
    apart, down, across = values.stride()
    if apart % _LINE or values.data_ptr() % (4 * _LINE) or (down, across) != (values.shape[2], 1):
        return aligned_rows(*values.shape).copy_(values)
    return values


def _product(left: Tensor, right: Tensor) -> Tensor:
    return aligned_rows(left.shape[0], left.shape[1], right.shape[2]).baddbmm_(left, right, beta=0)


def _one_dnn_linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


def _channels_last(maps: Tensor) -> Tensor:
    """With one channel both orders are the same memory, and torch goes by the strides to pick its slower kernels."""
    _, channels, height, width = maps.shape
    maps = maps.contiguous(memory_format=torch.channels_last)
    return maps.as_strided(maps.shape, (height * width, 1, width, 1)) if channels == 1 else maps


class Chain:
    def __init__(self, links: Sequence[Link]) -> None:
        self._links = list(links)
        for index in range(len(links) - 1):
            # Pooling before ReLU gives the same numbers, and leaves ReLU a quarter of the work.
            if isinstance(self._links[index], Rectifier) and isinstance(links[index + 1], Pooling):
                self._links[index : index + 2] = links[index + 1], self._links[index]
        self.stackable = all(link.stackable for link in links)

    def outputs(self, parameters: Sequence[Tensor], values: Tensor) -> Tensor:
        for link in self._links:
            values = link.outputs(values, parameters)
        return values

    def descend(
        self, parameters: Sequence[Tensor], values: Tensor, slope_at: Callable[[Tensor], Tensor], sink: Sink
    ) -> None:
        """One pass each way. `slope_at` turns the outputs into the loss's gradient by them."""
        passed = []
        for link in self._links:
            values, saved = link.forward(values, parameters)
            passed.append((link, saved))
        slope = slope_at(values)
        while slope is not None:
            link, saved = passed.pop()
            slope = link.backward(slope, saved, parameters, sink)
