"""Training and scoring of neural networks: on threads for a CPU, stacked for a GPU."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from netsim.errors import RunError
from netsim.learning.base import Learner
from netsim.learning.interface import Blueprint, Dataset, Encoder, Job, State, Vector
from netsim.learning.neural.build import build, mistakes
from netsim.learning.neural.devices import describe, on_chosen_device, using
from netsim.learning.neural.flattening import frozen, trainable
from netsim.learning.neural.network import FlatModule
from netsim.learning.neural.optimizers import Optimizer, to_host
from netsim.learning.neural.runtime import seeded, workers
from netsim.learning.neural.stacked import GPU_PIECE, Stacks, Trained, Work
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.learning.threads import WORTH_A_THREAD, thread_count
from netsim.learning.usage import note_device
from netsim.seeds import derive_seed

Item = TypeVar("Item")
Result = TypeVar("Result")

# Operations in one call. On a CPU this much hides Python's overhead, and its activations still fit the cache.
_CPU_PIECE = 3e8
_PIECE_SAMPLES = 64
# Each piece of a batch holds a whole gradient until they are added.
_MOST_PIECES = 16


class NeuralLearner(Learner):
    dtype = np.float32
    divergence_advice = "lower training.learning_rate"

    def __init__(
        self,
        blueprint: Blueprint,
        model: ModelSettings,
        training: TrainingSettings,
        dataset: Dataset,
        seed: int,
        encoder: Encoder | None,
    ) -> None:
        super().__init__(blueprint, dataset, encoder)
        self._optimizer = Optimizer(training.optimizer, training.step_size, training.momentum)
        self._flops = blueprint.flops or blueprint.length

        def make(device: torch.device) -> FlatModule:
            with seeded(derive_seed(seed, "model")):
                module = build(
                    model.name or blueprint.name, model.hidden, blueprint.input_shape, dataset.outputs
                )
            with mistakes(blueprint.name, "failed in training"):
                return FlatModule(
                    module, blueprint.input_shape, device, training.precision == "bfloat16", self.task.losses
                )

        self._network = workers.run(partial(on_chosen_device, training.device, make))
        self._device = self._network.device
        self._on_cpu = self._device.type == "cpu"
        note_device(describe(self._device))
        self._layout = self._network.layout
        self._initial = self._frozen_vector(self._layout.read(self._network.template).numpy())
        self._stacks = Stacks(
            self._network, self._optimizer, blueprint.input_shape, self._flops, training.batch_size
        )
        # Stacked results depend in their last digits on who shares the stack, so a CPU does not stack.
        self.stacking = not self._on_cpu and self._network.traits.separable and not self._network.traits.draws

    def initial(self) -> Vector:
        return self._initial

    def _train_all(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]:
        work = [(job, self._resident(job.shard)) for job in jobs if len(job.batches)]
        trained = (
            (self._frozen_vector(weights), state) for weights, state in (self._train(work) if work else [])
        )
        return [next(trained) if len(job.batches) else (job.weights, job.state) for job in jobs]

    def module(self, vector: Vector) -> nn.Module:
        module = copy.deepcopy(self._network.template, dict(self._frozen)).cpu().eval()
        values = torch.tensor(vector)
        for parameter, view in zip(trainable(module).values(), self._layout.views(values), strict=True):
            parameter.data = view.clone(memory_format=torch.contiguous_format)
        self._layout.write_buffers(module, values)
        return module

    def tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.module(vector).state_dict().items()}

    def load(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        template = self._network.template
        with mistakes(self.blueprint.name, "does not fit the saved weights"):
            template.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
        return self._frozen_vector(self._layout.read(template).numpy())

    @cached_property
    def _frozen(self) -> dict[int, nn.Parameter]:
        """What stands for each frozen parameter in every copy of the module."""
        return {id(each): nn.Parameter(each.cpu(), False) for each in frozen(self._network.template)}

    def _train(self, work: list[Work]) -> list[Trained]:
        if self.stacking and not any(job.hook for job, _ in work):
            try:
                (trained,) = self._map(partial(self._stacks.train, train_alone=self._train_alone), [work], 0)
                return trained
            except RunError:
                # Whether vmap, the capture, the check or the memory failed, the ordinary loop can do these jobs.
                # If the mistake is the model's own, that loop reports it.
                self.stacking = False
                self._stacks.clear()
        size = max(len(batch) for job, _ in work for batch in job.batches)
        spare_threads = self._on_cpu and len(work) < thread_count()
        return self._map(partial(self._train_alone, spare_threads=spare_threads), work, size * self._flops)

    def _train_alone(self, work: Work, spare_threads: bool = False) -> Trained:
        job, data = work
        vector = torch.tensor(job.weights, device=self._device)
        weights = vector[: self._layout.parameters]
        state, hook = self._optimizer.start(job.state, len(weights), self._device), job.hook and job.hook()

        def share(batch: Tensor, step: int, part: slice) -> tuple[Tensor, Tensor]:
            inputs, targets = (tensor.index_select(0, batch[part]) for tensor in data)
            seed = derive_seed(job.seed, step, part.start)
            return self._network.gradient(vector, self._layout.arrange(inputs), targets, len(batch), seed)

        for step, positions in enumerate(job.batches):
            workers.stop_if_abandoned()
            batch = torch.tensor(positions, dtype=torch.int64, device=self._device)
            # The pieces are the same whether or not there are threads to spare, and so is their sum.
            pieces = _MOST_PIECES if self._network.traits.separable else 1
            most = max(self._piece(self._flops), math.ceil(len(batch) / pieces))
            (gradient, loss), *rest = workers.map(
                partial(share, batch, step), _even_slices(len(batch), most), spare_threads
            )
            for other, more in rest:
                gradient, loss = gradient.add_(other), loss + more
            state.loss.add_(loss)
            if hook:
                gradient.copy_(torch.tensor(hook(gradient.cpu().numpy(), weights.cpu().numpy().copy())))
            self._optimizer.step(weights, gradient, state)
        self._layout.read_buffers(self._network.replica().module, vector)
        return vector.cpu().numpy(), to_host(state, len(job.batches))

    def _prepare(self, features: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(features, np.float32, ["C", "W"])).to(self._device)

    def _targets(self, labels: np.ndarray) -> Tensor:
        return torch.tensor(
            labels, dtype=torch.int64 if self.classifies else torch.float32, device=self._device
        )

    def _outputs(self, vector: Vector, inputs: Tensor) -> np.ndarray:
        if not self.classifies:
            return self._apply(self._network.outputs, vector, inputs)
        return self._apply(lambda *given: self._network.outputs(*given).softmax(dim=1), vector, inputs)

    def _last_hidden(self, vector: Vector, inputs: Tensor) -> np.ndarray:
        return self._apply(self._network.last_hidden, vector, inputs)

    def _apply(
        self, forward: Callable[[Tensor, Tensor], Tensor], vector: Vector, inputs: Tensor
    ) -> np.ndarray:
        flops = self.blueprint.forward_flops or self._flops
        values = torch.from_numpy(vector.copy()).to(self._device)

        def apply(part: slice) -> np.ndarray:
            return forward(values, self._layout.arrange(inputs[part].clone())).cpu().numpy()

        parts = _even_slices(len(inputs), self._piece(flops))
        return np.concatenate(self._map(apply, parts, len(inputs) * flops / len(parts)))

    def _piece(self, flops_per_sample: float) -> int:
        """The most samples to take in one call."""
        budget = _CPU_PIECE if self._on_cpu else GPU_PIECE
        return max(_PIECE_SAMPLES, int(budget / flops_per_sample))

    def _map(self, task: Callable[[Item], Result], items: Sequence[Item], flops: float) -> list[Result]:
        def on_device(item: Item) -> Result:
            with using(self._device):
                return task(item)

        with mistakes(self.blueprint.name, "failed", RunError):
            return workers.map(on_device, items, parallel=self._on_cpu and flops >= WORTH_A_THREAD)

    def _frozen_vector(self, array: np.ndarray) -> Vector:
        if len(array) == self._layout.length:
            array[self._layout.counters] = np.rint(array[self._layout.counters])
        return super()._frozen_vector(array)


def _even_slices(count: int, most: int) -> list[slice]:
    pieces = math.ceil(count / most)
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]
