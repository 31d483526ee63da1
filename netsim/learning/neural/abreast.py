"""Agencies that train a chain on a CPU, several in each call to torch."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from netsim.learning.base import even_slices
from netsim.learning.interface import Batch, Job
from netsim.learning.neural.chain import Sink, aligned_rows
from netsim.learning.neural.network import FlatModule
from netsim.learning.neural.optimizers import Moments, Optimizer
from netsim.learning.neural.runtime import workers
from netsim.learning.neural.stacked import Trained, Work

# A group's weights, and the samples gathered for it, should stay in the processor's caches.
_MOST_WEIGHTS, _MOST_GATHERED = 3e6, 1e6
_MOST_ROWS = 64


def groups(jobs: Mapping[int, Job], network: FlatModule) -> list[list[int]]:
    """The numbers of the jobs that go together. Neighbours have batches of equal sizes for as long as can be."""
    assert network.chain
    task = network.objective.task
    stackable = network.chain.stackable and task.kind != "labels" and task.link == "logit"
    widest = min(_MOST_WEIGHTS // network.layout.parameters, _MOST_ROWS, math.ceil(len(jobs) / 2))
    order = sorted(jobs, key=lambda index: (-jobs[index].shard.count, -len(jobs[index].batches)))
    kinds = ([index for index in order if bool(jobs[index].hook) is hooked] for hooked in (False, True))
    return [
        each[part]
        for each in kinds
        if each
        for part in even_slices(len(each), max(1, int(widest) * stackable))
    ]


def train(network: FlatModule, optimizer: Optimizer, work: Sequence[Work]) -> list[Trained]:
    jobs, shards = zip(*work, strict=True)
    group = _Group(network, optimizer, jobs)
    largest = max(len(batch) for job in jobs for batch in job.batches)
    at_once = max(1, int(_MOST_GATHERED // (len(jobs) * largest * shards[0][0][0].numel())))
    steps = max(len(job.batches) for job in jobs)
    room = len(jobs), min(at_once, steps) * largest
    inputs, targets = (each.new_empty(*room, *each.shape[1:]) for each in shards[0])
    for first in range(0, steps, at_once):
        workers.stop_if_abandoned()
        ends = []
        for row, (job, shard) in enumerate(work):
            batches = job.batches[first : first + at_once]
            ends.append([0, *accumulate(map(len, batches))])
            if batches:
                positions = np.concatenate(batches)
                for source, place in zip(shard, (inputs, targets), strict=True):
                    source.numpy().take(positions, 0, place.numpy()[row, : len(positions)], "clip")
        for step in range(min(at_once, steps - first)):
            terms = [
                (own[step : step + 2], job.share(first + step)) if step + 1 < len(own) else None
                for own, job in zip(ends, jobs, strict=True)
            ]
            stop = 0
            for term, alike in groupby(terms):
                start, stop = stop, stop + len(list(alike))
                if term:
                    batch = slice(start, stop), slice(*term[0])
                    group.step(start, stop, inputs[batch], targets[batch], term[1])
    return group.results()


def train_lazily(
    network: FlatModule, optimizer: Optimizer, job: Job, draw: Callable[[int], Batch]
) -> list[Trained]:
    """`draw` gives each step's batch."""
    group = _Group(network, optimizer, [job])
    for step in range(len(job.batches)):
        workers.stop_if_abandoned()
        inputs, targets = draw(step)
        group.step(0, 1, inputs[None], targets[None], job.share(step))
    return group.results()


class _Group:
    def __init__(self, network: FlatModule, optimizer: Optimizer, jobs: Sequence[Job]) -> None:
        self._network, self._optimizer, self._jobs = network, optimizer, jobs
        self._hooks = [job.hook and job.hook() for job in jobs]
        length = network.layout.parameters

        # With a gap after each row, torch goes through them one by one, and rounds each as if it were alone.
        def rows(height: int) -> Tensor:
            return aligned_rows(len(jobs), height, length + 1)[..., :length]

        self._weights = rows(1)[:, 0]
        self._gradients = rows(1)[:, 0] if optimizer.averages or jobs[0].hook else None
        counts, losses = torch.zeros(2, len(jobs), 1)
        self._state = Moments(counts, rows(optimizer.averages).zero_(), losses)
        weights, steps, averages = (each.numpy() for each in (self._weights, *self._state[:2]))
        for row, job in enumerate(jobs):
            weights[row] = job.weights
            if job.state:
                steps[row], averages[row] = job.state[:2]
        self._views: dict[tuple[int, int], tuple[list[Tensor], list[Tensor], Moments[Tensor]]] = {}

    def step(self, start: int, stop: int, inputs: Tensor, targets: Tensor, share: float) -> None:
        """One step of these rows, at this `share` of the learning rate."""
        network, optimizer, rows = self._network, self._optimizer, slice(start, stop)
        assert network.chain
        if (start, stop) not in self._views:
            gradients = [] if self._gradients is None else network.layout.views(self._gradients[rows])
            state = Moments(*(part[rows] for part in self._state))
            self._views[start, stop] = network.layout.views(self._weights[rows]), gradients, state
        parameters, gradients, state = self._views[start, stop]

        def slope_at(outputs: Tensor) -> Tensor:
            losses, slope = network.objective.by_agency(outputs, targets)
            state.loss.add_(losses)
            return slope

        if self._gradients is None:
            rate = optimizer.rate * share
            network.chain.descend(
                parameters, inputs, slope_at, Sink(parameters, 1 - rate * optimizer.decay, -rate)
            )
            return
        network.chain.descend(parameters, inputs, slope_at, Sink(gradients))
        for row, hook in enumerate(self._hooks[rows], start):
            if hook:
                gradient = self._gradients[row].numpy()
                gradient[:] = hook(gradient, self._weights[row].numpy().copy())
        optimizer.step(self._weights[rows], self._gradients[rows], state, share)

    def results(self) -> list[Trained]:
        """The states are copies, since an agency keeps its own long after the group's models are merged."""
        weights, (steps, averages, losses) = self._weights.numpy(), (part.numpy() for part in self._state)
        return [
            (
                weights[row],
                Moments(steps[row].copy(), averages[row].copy(), losses[row] / len(job.batches)),
            )
            for row, job in enumerate(self._jobs)
        ]
