"""Counting the products of matrices and the convolutions in a pass, whichever kernels torch picks for them.

A product costs its multiplications and additions, and each gradient that is wanted of it costs as much again.
Torch's counter takes an operation for which it has no formula as free, and some fused kernels are among those.
"""

import math
import re
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

aten = torch.ops.aten
# Torch's own operations that do more than a few steps for each value. The rest are free, like activations.
_HEAVY = re.compile(
    r"mm(_|$)|mv_$|matmul|conv(?!ert)|rnn|lstm|gru|attention|transformer|(^|_)linear(_|$)|_[cp]dist|_dist$"
    r"|_fft_|linalg_(?!vector_norm|cross|check|_)|(?<!re)solve|cholesky|(?<!s)qr"
)
_FREE_LIBRARIES = ("prim", "profiler")


class FlopCounter(TorchDispatchMode):
    """Inside `with`, adds up the `total` of so many `products`, and lists as `uncounted` what it may lack."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.products = 0
        self.uncounted: set[str] = set()
        self._counter = FlopCounterMode(display=False, custom_mapping=_FORMULAS)

    @property
    def total(self) -> int:
        return self._counter.get_total_flops()

    def __enter__(self) -> Self:
        # Entered first, this mode sees operations after torch's counter has broken up those that it can.
        super().__enter__()
        self._counter.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._counter.__exit__(*failure)
        super().__exit__(*failure)

    def __torch_dispatch__(self, operation: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(operation, "overloadpacket", operation) in self._counter.flop_registry:
            self.products += 1
            # The formulas go by shapes, which say nothing of a sparse matrix's work.
            counted = all(each.layout == torch.strided for each in args if isinstance(each, Tensor))
        else:
            counted = _is_free(operation)
        if not counted:
            self.uncounted.add(operation.name().partition(".")[0].removeprefix("aten::"))
        return operation(*args, **kwargs or {})


def _is_free(operation: Any) -> bool:
    if operation.namespace == "aten":
        return not _HEAVY.search(operation.overloadpacket.__name__)
    return operation.namespace in _FREE_LIBRARIES


_FORMULAS: dict[Any, Callable[..., int]] = {}


def _formula(*operations: Any) -> Callable[[Callable[..., int]], Callable[..., int]]:
    def register(formula: Any) -> Callable[..., int]:
        formula._get_raw = True  # It is given tensors in place of their shapes.
        _FORMULAS.update(dict.fromkeys(operations, formula))
        return formula

    return register


@_formula(aten.mv, aten.dot, aten.vdot)
def _by_vector(matrix: Tensor, *_: Any, **__: Any) -> int:
    return 2 * matrix.numel()


@_formula(aten.addmv)
def _added_by_vector(_added: Tensor, matrix: Tensor, *_: Any, **__: Any) -> int:
    return _by_vector(matrix)


@_formula(aten.addbmm)
def _summed_products(_added: Tensor, left: Tensor, right: Tensor, **_: Any) -> int:
    return 2 * left.numel() * right.shape[-1]


@_formula(aten._trilinear)
def _bilinear(*arguments: Any, **_: Any) -> int:
    """Three tensors, then the axes that each lacks. A bilinear layer and each of its gradients is one call."""
    shapes = [list(tensor.shape) for tensor in arguments[:3]]
    for shape, lacking in zip(shapes, arguments[3:6], strict=True):
        for axis in sorted(lacking):
            shape.insert(axis, 1)
    return 2 * math.prod(torch.broadcast_shapes(*shapes))


@_formula(aten.convolution_backward)
def _convolution_backward(output: Tensor, inputs: Tensor, filters: Tensor, *rest: Any, **_: Any) -> int:
    """Torch's own formula overcounts grouped convolutions."""
    *_settings, transposed, _output_padding, _groups, wanted = rest
    return conv_flop_count([*inputs.shape], [*filters.shape], [*output.shape], transposed) * sum(wanted[:2])


@_formula(aten.mkldnn_rnn_layer)
def _lstm(inputs: Tensor, input_weights: Tensor, state_weights: Tensor, *_: Any, **__: Any) -> int:
    steps, samples, _width = inputs.shape
    return 2 * steps * samples * (input_weights.numel() + state_weights.numel())


@_formula(aten.mkldnn_rnn_layer_backward)
def _lstm_backward(inputs: Tensor, input_weights: Tensor, state_weights: Tensor, *rest: Any, **_: Any) -> int:
    _input_bias, _state_bias, first_state, *_others = rest
    steps, samples, _width = inputs.shape
    of_inputs = steps * (inputs.requires_grad + input_weights.requires_grad)
    of_states = steps * state_weights.requires_grad + steps - 1 + first_state.requires_grad
    return 2 * samples * (of_inputs * input_weights.numel() + of_states * state_weights.numel())


def _attention_products(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[int, int]:
    """The cost of the scores, and that of weighing the values by them."""
    pairs = math.prod(queries.shape[:-1]) * keys.shape[-2]
    return 2 * pairs * keys.shape[-1], 2 * pairs * values.shape[-1]


@_formula(aten._scaled_dot_product_flash_attention_for_cpu)
def _attention(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> int:
    return sum(_attention_products(queries, keys, values))


@_formula(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention_backward(
    _output: Tensor, queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any
) -> int:
    """That this kernel computes the scores a second time is not the model's cost."""
    scoring, weighing = _attention_products(queries, keys, values)
    of_scores = queries.requires_grad + keys.requires_grad
    return scoring * of_scores + weighing * (bool(of_scores) + values.requires_grad)
