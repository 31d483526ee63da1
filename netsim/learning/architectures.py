"""The built-in networks as lists of layers, from which come both their sizes and their torch modules."""

import math
from itertools import pairwise, starmap
from typing import NamedTuple

from netsim.errors import InputError

BUILT_IN = ("cnn", "mlp", "linear")
KERNEL = 5
# Two unpadded convolutions, each with its pooling, leave one pixel of this many.
_LEAST_UNPADDED_SIDE = 16


class Layer(NamedTuple):
    """A dense layer, or a convolution and 2×2 max pooling. ReLU follows every layer but the last."""

    inputs: int
    outputs: int
    kernel: int | None = None
    padding: int = 0
    positions: int = 1

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs * (self.kernel or 1) ** 2

    @property
    def flops(self) -> int:
        return 2 * self.weights * self.positions


def layers(name: str, widths: list[int], input_shape: tuple[int, ...], outputs: int) -> list[Layer]:
    if name == "linear":
        return [Layer(math.prod(input_shape), outputs)]
    if name == "mlp":
        return list(starmap(Layer, pairwise([math.prod(input_shape), *(widths or [128]), outputs])))
    channels, *sides = require_images(name, input_shape)
    padding = KERNEL // 2 if min(sides) < _LEAST_UNPADDED_SIDE else 0
    convolutions = []
    for filters in (16, 32):
        sides = [side + 2 * padding - KERNEL + 1 for side in sides]
        convolutions.append(Layer(channels, filters, KERNEL, padding, math.prod(sides)))
        channels, sides = filters, [math.ceil(side / 2) for side in sides]
    return [*convolutions, Layer(channels * math.prod(sides), 128), Layer(128, outputs)]


def require_images(name: str, input_shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(input_shape) != 3:
        raise InputError(
            f"model.name = {name!r} needs images, and these samples have shape {input_shape}; "
            "choose mlp, linear or rvfl"
        )
    return input_shape
