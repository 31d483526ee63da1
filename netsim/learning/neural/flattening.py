"""Where each of a module's tensors lies in the flat vector."""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    """A tied parameter appears once, under its first name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def frozen(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if not parameter.requires_grad]


def buffers(module: nn.Module, fixed: Sequence[str] = ()) -> dict[str, Tensor]:
    """The buffers that belong to the model's saved state, but for the `fixed` ones."""
    saved = module.state_dict().keys() - fixed
    return {name: buffer for name, buffer in module.named_buffers() if name in saved}


def copied(module: nn.Module, shared: dict[int, nn.Parameter]) -> nn.Module:
    """A deep copy refuses weights that are derived from others, and drops the hooks on parameters."""
    attributes = (each for layer in module.modules() for each in vars(layer).values())
    derived = {
        id(each): each.detach() for each in attributes if isinstance(each, Tensor) and not each.is_leaf
    }
    twin = copy.deepcopy(module, shared | derived)
    for old, new in zip(trainable(module).values(), trainable(twin).values(), strict=True):
        for hook in (old._backward_hooks or {}).values():
            new.register_hook(hook)
        for hook in (old._post_accumulate_grad_hooks or {}).values():
            new.register_post_accumulate_grad_hook(hook)
    return twin


def same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.to_dense().nan_to_num(), other.to_dense().nan_to_num())


def as_array(tensor: Tensor) -> np.ndarray:
    """In its own type, and in its own memory if that is the host's."""
    tensor = tensor.detach().cpu().to_dense()
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


class Flattening:
    """Trainable parameters, then buffers. Filters may lie channels-last, so that views need no copy."""

    def __init__(self, module: nn.Module, channels_last: bool, fixed: Sequence[str]) -> None:
        self.channels_last = channels_last
        self.shapes = {name: parameter.shape for name, parameter in trainable(module).items()}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self.parameters = self.length = sum(self._sizes)
        dtypes = [parameter.dtype for parameter in trainable(module).values()]
        self.dtype = torch.float64 if torch.float64 in dtypes else torch.float32
        self.narrow = {index: dtype for index, dtype in enumerate(dtypes) if dtype != self.dtype}
        """The parameters that have fewer bits than the vector, and so cannot be views of it."""
        self._buffers: dict[str, slice] = {}
        counters: list[int] = []
        for name, buffer in buffers(module, fixed).items():
            place = slice(self.length, self.length + buffer.numel())
            self.length = place.stop
            # A table that float32 arithmetic would spoil, such as a mask of −inf, stays in the module.
            if buffer.isfinite().all() and (buffer.is_floating_point() or buffer.float().lt(2**24).all()):
                self._buffers[name] = place
                if not buffer.is_floating_point():
                    counters += range(place.start, place.stop)
        self.counters = np.array(counters, np.intp)

    def views(self, vector: Tensor) -> list[Tensor]:
        """The parameters, sharing the vector's memory. Several vectors may stand in rows."""
        pieces = vector[..., : self.parameters].split(self._sizes, -1)
        return [
            piece.view(*piece.shape[:-1], shape[0], *shape[2:], shape[1]).movedim(-1, -3)
            if self._turned(shape)
            else piece.view(piece.shape[:-1] + shape)
            for piece, shape in zip(pieces, self.shapes.values(), strict=True)
        ]

    def places(self, indices: Sequence[int]) -> list[slice]:
        """Of these parameters."""
        starts = [0, *accumulate(self._sizes)]
        return [slice(starts[index], starts[index + 1]) for index in indices]

    def round_(self, vector: Tensor) -> None:
        """To what the parameters' own types can hold."""
        pieces = vector[: self.parameters].split(self._sizes) if self.narrow else ()
        for index, dtype in self.narrow.items():
            pieces[index].copy_(pieces[index].to(dtype))

    def flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        """The inverse of `views`, for parameters or their gradients."""
        dense = (each.to_dense() if each.is_sparse else each for each in tensors)
        turned = (each.permute(0, 2, 3, 1) if self._turned(each.shape) else each for each in dense)
        return torch.cat([each.reshape(-1) for each in turned]).to(self.dtype)

    def read(self, module: nn.Module) -> Tensor:
        vector = torch.zeros(self.length, dtype=self.dtype)
        vector[: self.parameters] = self.flatten([each.detach() for each in trainable(module).values()])
        self.read_buffers(module, vector)
        return vector

    def read_buffers(self, module: nn.Module, vector: Tensor) -> None:
        for name, place in self._buffers.items():
            vector[place] = module.get_buffer(name).detach().reshape(-1)

    def write_buffers(self, module: nn.Module, vector: Tensor) -> None:
        for name, place in self._buffers.items():
            buffer = module.get_buffer(name)
            buffer.data = vector[place].view(buffer.shape).to(buffer.dtype, copy=True)

    def arrange(self, inputs: Any) -> Any:
        """A batch of inputs in the memory order of the filters."""
        turned = isinstance(inputs, Tensor) and self._turned(inputs.shape)
        return inputs.contiguous(memory_format=torch.channels_last) if turned else inputs

    def _turned(self, shape: torch.Size) -> bool:
        return self.channels_last and len(shape) == 4
