"""Optimizers on flat vectors, one agency's or a stack of them, with the constants of torch.optim.

torch.optim keeps its state inside an object, with one step count for a whole tensor. Here state is a value
that an agency carries between jobs, and each row of a stack has its own count.
"""

import math
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", Tensor, np.ndarray)


class Moments(NamedTuple, Generic[Array]):
    """An optimizer's state. Its parts may have a leading dimension of agencies.

    Between jobs they are NumPy arrays, because a GPU has no room for the state of every agency.
    """

    steps: Array
    averages: Array
    loss: Array
    """The mean over the last job's steps; during a job, their sum."""


def to_host(state: Moments[Tensor], steps: int) -> Moments[np.ndarray]:
    return Moments(state.steps.cpu().numpy(), state.averages.cpu().numpy(), state.loss.cpu().numpy() / steps)


@dataclass(frozen=True)
class Optimizer:
    name: str
    rate: float
    momentum: float
    decay: float = 0
    dtype: torch.dtype = torch.float32

    @property
    def averages(self) -> int:
        """How many it keeps for each parameter."""
        return int(self.momentum > 0) if self.name == "sgd" else 2

    def start(
        self, earlier: Moments[np.ndarray] | None, parameters: int, device: torch.device
    ) -> Moments[Tensor]:
        """A copy of the state that an earlier job left, or a new one."""
        steps, loss = torch.zeros(2, 1, device=device, dtype=self.dtype)
        if earlier:
            return Moments(*(torch.tensor(part, device=device) for part in earlier[:2]), loss)  # type: ignore[call-arg]
        return Moments(steps, torch.zeros(self.averages, parameters, device=device, dtype=self.dtype), loss)

    def step(
        self, weights: Tensor, gradient: Tensor, state: Moments[Tensor], share: float | Tensor = 1.0
    ) -> None:
        """Changes `weights`, `gradient` and `state` in place. `share` is that of the rate, for each row of a stack."""
        if self.decay and self.name == "adamw":
            weights.mul_(1 - self.rate * self.decay * share)
        elif self.decay:
            gradient.add_(weights, alpha=self.decay)
        state.steps.add_(1)
        averages = state.averages.unbind(-2)
        if self.name in ("adam", "adamw"):
            direction = _adam(gradient, state.steps, *averages)
        elif self.name == "adadelta":
            direction = _adadelta(gradient, *averages)
        else:
            direction = averages[0].mul_(self.momentum).add_(gradient) if averages else gradient
        if isinstance(share, Tensor):
            weights.addcmul_(direction, share, value=-self.rate)
        else:
            weights.sub_(direction, alpha=self.rate * share)


def _adam(gradient: Tensor, steps: Tensor, mean: Tensor, square: Tensor) -> Tensor:
    """Kingma and Ba, algorithm 1."""
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    # In float32, 1 − βᵗ would lose half its digits at the first steps.
    mean_bias, square_bias = (-torch.expm1(steps * math.log(beta)) for beta in (0.9, 0.999))
    return mean / (square / square_bias).sqrt_().add_(1e-8).mul_(mean_bias)


def _adadelta(gradient: Tensor, square: Tensor, square_step: Tensor) -> Tensor:
    """Zeiler, algorithm 1."""
    square.mul_(0.9).addcmul_(gradient, gradient, value=0.1)
    step = (square_step + 1e-6).div_(square + 1e-6).sqrt_().mul_(gradient)
    square_step.mul_(0.9).addcmul_(step, step, value=0.1)
    return step
