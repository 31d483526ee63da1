"""Many agencies as one wide model. A GPU is too fast for small networks to keep it busy one at a time."""

import gc
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from netsim.learning.interface import Job, Vector
from netsim.learning.neural.network import FlatModule, Replica
from netsim.learning.neural.objective import call
from netsim.learning.neural.optimizers import Moments, Optimizer, to_host
from netsim.learning.neural.runtime import workers

Work = tuple[Job, Any]
"""A job, with the inputs and targets of its shard unless that is lazy."""
Trained = tuple[Vector, Moments[np.ndarray]]

GPU_PIECE = 1e11
"""This many operations in one call keep a GPU busy, so more would only take memory."""
_MOST_VALUES = 4e8
_STEPS_GATHERED_AT_ONCE = 8
# A row holds its weights, their gradient and moments, and the optimizer's intermediate results.
_COPIES_OF_WEIGHTS = 8
# It holds the batch in use, and those gathered both before and after they are stacked.
_COPIES_OF_A_BATCH = 1 + 2 * _STEPS_GATHERED_AT_ONCE
# Rounding changes which input a pooling or a ReLU lets through, which in bfloat16 alters a CNN's gradient
# by as much as a quarter. A step that is skipped or misplaced alters all of it.
_TOLERANCE, _BFLOAT16_TOLERANCE = 0.1, 0.35


class Mismatch(Exception):
    """A stack did not compute what the ordinary loop does."""


class Stacks:
    """The stacks of one model, each checked against the ordinary loop before its first use.

    Their widths are powers of two. So few are ever captured, however the number of jobs varies from call to
    call, and together they take at most twice the memory of the widest.
    """

    def __init__(
        self,
        network: FlatModule,
        optimizer: Optimizer,
        flops: float,
        batch_size: int,
    ) -> None:
        self._network, self._optimizer = network, optimizer
        self._flops, self._batch_size = flops, batch_size
        self._by_width: dict[int, Stack] = {}
        self._size = 0

    def train(self, work: Sequence[Work], train_alone: Callable[[Work], Trained]) -> list[Trained]:
        longest = max(len(batch) for job, _ in work for batch in job.batches)
        if longest > self._size:
            self._size = max(longest, min(_power_of_two(longest), self._batch_size))
            self.clear()
        widest = self._widest(work[0][1][0][0].numel())
        if not widest:
            return [train_alone(item) for item in work]
        groups = [work[start : start + widest] for start in range(0, len(work), widest)]
        return [trained for group in groups for trained in self._stack_for(group, train_alone).train(group)]

    def clear(self) -> None:
        self._by_width.clear()

    def _widest(self, sample_values: int) -> int:
        """The most rows that are worth stacking and that fit. It is 0 where one job is already too large."""
        values = _COPIES_OF_WEIGHTS * self._network.layout.parameters
        values += _COPIES_OF_A_BATCH * self._size * sample_values
        fitting = int(min(GPU_PIECE / (self._size * self._flops), _MOST_VALUES / values))
        return _power_of_two(fitting + 1) // 2

    def _stack_for(self, group: Sequence[Work], train_alone: Callable[[Work], Trained]) -> "Stack":
        width = _power_of_two(len(group))
        if width not in self._by_width:
            stack = Stack(self._network, self._optimizer, group[0][1], width, self._size)
            self._check(stack, group, train_alone)
            self._by_width[width] = stack
        return self._by_width[width]

    def _check(self, stack: "Stack", group: Sequence[Work], train_alone: Callable[[Work], Trained]) -> None:
        """Two steps show whether state is carried. Over many, rounding alone would part the two ways."""
        short = [(job._replace(batches=[job.batches[0], job.batches[-1]]), data) for job, data in group]
        stacked = stack.train(short)
        tolerance = _BFLOAT16_TOLERANCE if self._network.bfloat16 else _TOLERANCE
        # Adam and Adadelta take a whole step however small a gradient is, so rounding reverses some.
        step_tolerance = tolerance if self._optimizer.name == "sgd" else math.sqrt(tolerance)
        for row in {0, len(group) - 1}:
            start = short[row][0].weights
            (weights, state), (expected, expected_state) = stacked[row], train_alone(short[row])
            if not (
                _close(weights - start, expected - start, step_tolerance)
                and _close(state.averages, expected_state.averages, tolerance)
            ):
                raise Mismatch


class Stack:
    """One training step of a fixed number of agencies, on tensors that stay in place for a CUDA graph."""

    def __init__(
        self,
        network: FlatModule,
        optimizer: Optimizer,
        example: tuple[Tensor, Tensor],
        width: int,
        size: int,
    ) -> None:
        self._network, self._optimizer = network, optimizer
        self._module = Replica(network.template, network.layout).module.train()
        zeros = partial(torch.zeros, device=network.device)
        self._start = partial(optimizer.start, parameters=network.layout.parameters, device=network.device)
        self._weights = zeros(width, network.layout.parameters, dtype=network.layout.dtype)
        self._state = Moments(*(zeros(width, *part.shape, dtype=part.dtype) for part in self._start(None)))
        # Real samples, since zeros may be no valid label, and a capture runs the step.
        self._inputs, self._targets = (
            each[0].expand(width, size, *each.shape[1:]).contiguous() for each in example
        )
        self._rates = zeros(width, 1)
        self._shares = zeros(width, size)
        self._replay = _captured(self._step) if network.device.type == "cuda" else self._step

    def train(self, work: Sequence[Work]) -> list[Trained]:
        """A row idles if it has no job, or its job has ended. A short batch is padded with samples of no weight."""
        jobs, data = zip(*work, strict=True)
        used = slice(len(jobs))
        self._weights[used] = torch.from_numpy(np.stack([job.weights for job in jobs]))
        states = [self._start(job.state) for job in jobs]
        for stacked, parts in zip(self._state, zip(*states, strict=True), strict=True):
            stacked[used] = torch.stack(parts)
        results = {}
        steps = max(len(job.batches) for job in jobs)
        for start in range(0, steps, _STEPS_GATHERED_AT_ONCE):
            workers.stop_if_abandoned()
            gathered = self._gather(jobs, data, start, min(start + _STEPS_GATHERED_AT_ONCE, steps))
            for step, batch in enumerate(zip(*gathered, strict=True), start + 1):
                for place, values in zip(
                    (self._inputs, self._targets, self._shares, self._rates), batch, strict=True
                ):
                    place[used] = values
                self._replay()
                if ended := [row for row, job in enumerate(jobs) if len(job.batches) == step]:
                    weights = self._weights[ended].cpu().numpy()
                    state = to_host(Moments(*(part[ended] for part in self._state)), step)
                    for index, row in enumerate(ended):
                        # Copies, so that one agency's result does not keep the whole stack alive.
                        results[row] = weights[index].copy(), Moments(*(part[index].copy() for part in state))
        return [results[row] for row in range(len(jobs))]

    def _gather(
        self, jobs: Sequence[Job], data: Sequence[tuple[Tensor, Tensor]], start: int, stop: int
    ) -> tuple[Tensor, ...]:
        """Inputs, targets, each sample's share of the loss and the share of the rate, by step and then by agency."""
        positions = np.zeros((stop - start, len(jobs), self._shares.shape[1]), np.int64)
        shares = np.zeros(positions.shape, np.float32)
        rates = np.ones((*positions.shape[:2], 1), np.float32)
        for row, job in enumerate(jobs):
            if job.rates:
                own = job.rates[start:stop]
                rates[: len(own), row, 0] = own
            for step, batch in enumerate(job.batches[start:stop]):
                positions[step, row, : len(batch)] = batch
                shares[step, row, : len(batch)] = 1 / len(batch)
        chosen = torch.from_numpy(positions).to(self._network.device).unbind(1)
        inputs, targets = (
            torch.stack([shard[rows] for shard, rows in zip(shards, chosen, strict=True)], dim=1)
            for shards in zip(*data, strict=True)
        )
        return inputs, targets, *(torch.from_numpy(each).to(self._network.device) for each in (shares, rates))

    def _step(self) -> None:
        weights = self._weights.detach().requires_grad_()
        with self._network.forward_pass(0, draws=False):
            outputs = vmap(self._forward)(weights, self._inputs)
        objective, count = self._network.objective, self._shares.numel()
        scores, truth = objective.arranged(
            objective.logits(outputs.reshape(count, -1)), self._targets.flatten(0, 1)
        )
        shares = objective.losses(scores, truth).flatten() * self._shares.flatten()
        (gradient,) = torch.autograd.grad(shares.sum(), weights)
        self._state.loss.add_(shares.detach().view_as(self._shares).sum(1, keepdim=True))
        self._optimizer.step(self._weights, gradient, self._state, self._rates)

    def _forward(self, vector: Tensor, inputs: Tensor) -> Tensor:
        layout = self._network.layout
        parameters = dict(zip(layout.shapes, layout.views(vector), strict=True))
        return call(partial(functional_call, self._module, parameters), self._network.objective.task, inputs)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _close(found: np.ndarray, expected: np.ndarray, share: float) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.linalg.norm(found - expected) <= share * np.linalg.norm(expected) < math.inf)


def _captured(step: Callable[[], None]) -> Callable[[], None]:
    """`step` as a CUDA graph, which launches all its kernels in one call. Warming up needs a side stream."""
    gc.collect()  # An old graph must not be freed in the middle of the capture.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
        # Other threads, such as a Dask worker's, may go on using the GPU meanwhile.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
    torch.cuda.current_stream().wait_stream(side)
    return graph.replay
