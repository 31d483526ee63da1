"""Training and scoring of neural networks: on threads for a CPU, stacked for a GPU."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, reduce
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from netsim.checksums import digest
from netsim.errors import InputError, RunError
from netsim.learning.base import Learner, even_slices
from netsim.learning.interface import Batch, Blueprint, Dataset, Encoder, Job, Samples, State, Vector
from netsim.learning.neural import abreast
from netsim.learning.neural.build import build, checksums_as_built, mistakes
from netsim.learning.neural.devices import describe, on_chosen_device, using
from netsim.learning.neural.flattening import as_array, copied, frozen, trainable
from netsim.learning.neural.network import FlatModule
from netsim.learning.neural.objective import MarkedOutputs, Objective
from netsim.learning.neural.optimizers import Optimizer, to_host
from netsim.learning.neural.runtime import seeded, workers
from netsim.learning.neural.stacked import GPU_PIECE, Stacks, Trained, Work
from netsim.learning.neural.tasks import trial_batch
from netsim.learning.outputs import describe as describe_tensors
from netsim.learning.outputs import main_output, on_tensors, tensors_in
from netsim.learning.scoring import Marked
from netsim.learning.settings import ModelSettings, TrainingSettings
from netsim.learning.threads import WORTH_A_THREAD, thread_count
from netsim.learning.usage import note_device
from netsim.seeds import derive_seed
from netsim.usercode import explain

Item = TypeVar("Item")
Result = TypeVar("Result")

# Operations in one call. On a CPU this much hides Python's overhead, and its activations still fit the cache.
_CPU_PIECE = 3e8
# At least so many samples, unless their inputs are so many values: the activations go by those.
_PIECE_SAMPLES, _PIECE_VALUES = 64, 1.5e6
_LEAST_TESTED = 16
_LARGEST_TEST_PIECE = 1e10  # operations
_MOST_OUTPUT_VALUES = 3 * 10**7


class NeuralLearner(Learner):
    divergence_advice = "lower training.learning_rate"
    _scored: tuple[Vector | None, Any] = None, None

    def __init__(
        self,
        blueprint: Blueprint,
        model: ModelSettings,
        training: TrainingSettings,
        samples: Samples,
        dataset: Dataset,
        seed: int,
        encoder: Encoder | None,
    ) -> None:
        super().__init__(blueprint, dataset, encoder)
        self._flops, self._batch_size = blueprint.flops or blueprint.length, training.batch_size
        self._name, self._samples, self._own_loss = model.name or blueprint.name, samples, training.loss

        def make(device: torch.device) -> FlatModule:
            with seeded(derive_seed(seed, "model"), everything=True):
                module, task = build(self._name, model.widths, samples)
                inputs, _ = trial_batch(samples, [0, 1])
            with mistakes(blueprint.name, f"failed in training, on inputs of {describe_tensors(inputs)}"):
                objective = Objective(task, training.loss, device)
                return FlatModule(module, samples, objective, device, training.precision == "bfloat16")

        self._network = workers.run(partial(on_chosen_device, training.device, make))
        self._device, self._layout, traits = self._network.device, self._network.layout, self._network.traits
        self._on_cpu = self._device.type == "cpu"
        note_device(describe(self._device))
        self.dtype = np.float64 if self._layout.dtype == torch.float64 else np.float32
        self._optimizer = Optimizer(
            training.optimizer, training.step_size, training.momentum, training.decay, self._layout.dtype
        )
        self._initial = self._frozen_vector(self._layout.read(self._network.template).numpy())
        self._stacks = Stacks(self._network, self._optimizer, self._flops, training.batch_size)
        # Stacked results depend in their last digits on who shares the stack, so a CPU does not stack.
        self.stacking = not self._on_cpu and traits.separable and not traits.draws

    def initial(self) -> Vector:
        return self._initial

    def _train_all(self, jobs: Sequence[Job]) -> list[tuple[Vector, State]]:
        work = [(job, self._resident(job.shard)) for job in jobs if len(job.batches)]
        trained = (
            (self._frozen_vector(weights), state) for weights, state in (self._train(work) if work else [])
        )
        return [next(trained) if len(job.batches) else (job.weights, job.state) for job in jobs]

    def module(self, vector: Vector) -> nn.Module:
        module = copied(self._network.template, self._frozen).cpu().eval()
        values = torch.tensor(vector)
        for parameter, view in zip(trainable(module).values(), self._layout.views(values), strict=True):
            parameter.data = view.to(parameter.dtype, memory_format=torch.contiguous_format, copy=True)
        self._layout.write_buffers(module, values)
        return module

    def tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        state = self.module(vector).state_dict()
        return {name: as_array(tensor) for name, tensor in state.items() if isinstance(tensor, Tensor)}

    def base(self, preinstalled: bool) -> tuple[list[str], str]:
        named = self._network.template.named_parameters(remove_duplicate=False)
        checksums = {name: digest(as_array(each)) for name, each in named if not each.requires_grad}
        if checksums or preinstalled:
            checksums |= {
                name: digest(as_array(self._network.template.get_buffer(name))) for name in self.task.fixed
            }
        if checksums and not preinstalled:
            # What the seed drew is nowhere else to be had, and what was loaded is the same under any seed.
            loaded = checksums_as_built(self._name, self._samples)
            checksums = {name: checksum for name, checksum in checksums.items() if checksum == loaded[name]}
            checksums = {} if checksums.keys() <= {*self.task.fixed} else checksums
        return list(checksums), digest(sorted(checksums.items())) if checksums else ""

    def load(self, tensors: Mapping[str, np.ndarray], base: str = "") -> Vector:
        template = self._network.template
        with mistakes(self.blueprint.name, "does not fit the saved weights"):
            own = template.state_dict()
            rest = {name: each for name, each in own.items() if name not in tensors and base}
            saved = {
                name: torch.tensor(array).to(own.get(name, array).dtype)
                for name, array in tensors.items()
                if name in own
            }
            if len(saved) < len(tensors):
                raise KeyError(f"it has no {min(tensors.keys() - own.keys())}")
            # In place, it would change the frozen part of a module that the user still has.
            for each in frozen(template):
                each.data = each.data if base else each.data.clone()
            template.load_state_dict(rest | saved)
        if base and digest(sorted((name, digest(as_array(each))) for name, each in rest.items())) != base:
            raise InputError(
                f"the frozen part of `{self.blueprint.name}` is not the one that it was trained on"
            )
        return self._frozen_vector(self._layout.read(template).numpy())

    @cached_property
    def _frozen(self) -> dict[int, nn.Parameter]:
        """What stands for each frozen parameter in every copy of the module."""
        return {id(each): nn.Parameter(each.cpu(), False) for each in frozen(self._network.template)}

    def _train(self, work: list[Work]) -> list[Trained]:
        if self.stacking and all(kept and not job.hook for job, kept in work):
            try:
                (trained,) = self._map(partial(self._stacks.train, train_alone=self._train_alone), [work], 0)
                return trained
            except RunError:
                # Whether vmap, the capture, the check or the memory failed, the ordinary loop can do these jobs.
                # If the mistake is the model's own, that loop reports it.
                self.stacking = False
                self._stacks.clear()
        network, sizes = self._network, [max(map(len, job.batches)) for job, _ in work]
        # The two ways differ in the last digits, so each job's own terms decide which it takes.
        most = self._piece(self._flops) if network.chain and not network.bfloat16 else 0
        chained = [
            size <= most and all(map(network.is_chain_for, set(map(len, job.batches))))
            for size, (job, _) in zip(sizes, work, strict=True)
        ]
        together = {index: job for index, (job, kept) in enumerate(work) if kept and chained[index]}
        groups = abreast.groups(together, network) if together else []
        groups += [[index] for index in range(len(work)) if index not in together]
        spare_threads = self._on_cpu and len(work) < thread_count()

        def train(group: list[int]) -> list[Trained]:
            job, kept = work[first := group[0]]
            if not chained[first]:
                return [self._train_alone((job, kept), spare_threads)]
            if kept:
                return abreast.train(network, self._optimizer, [work[index] for index in group])
            return abreast.train_lazily(network, self._optimizer, job, partial(self._draw, job))

        by_group = self._map(train, groups, max(sizes) * max(map(len, groups)) * self._flops)
        found = dict(zip(chain(*groups), chain(*by_group), strict=True))
        return [found[index] for index in range(len(work))]

    def _train_alone(self, work: Work, spare_threads: bool = False) -> Trained:
        job, kept = work
        network, vector = self._network, torch.tensor(job.weights, device=self._device)
        weights = vector[: self._layout.parameters]
        state, hook = self._optimizer.start(job.state, len(weights), self._device), job.hook and job.hook()

        plain = not (hook or self._optimizer.averages or self._optimizer.decay or self._layout.narrow)
        divisible = network.traits.separable and (kept or self._samples.examples is None)

        def share(batch: Batch, step: int, part: slice) -> tuple[Tensor, Tensor]:
            count = len(job.batches[step])
            if part.stop - part.start < count:
                batch = batch[0][part], batch[1][part]
            with self._naming(batch):
                return network.gradient(
                    vector, batch, (part.stop - part.start) / count, seed(step, part.start)
                )

        def seed(step: int, first: int) -> int:
            return derive_seed(job.seed, step, first) if network.traits.draws else 0

        self._layout.round_(weights)
        for step, positions in enumerate(job.batches):
            workers.stop_if_abandoned()
            batch = self._rows(kept, positions) if kept else self._draw(job, step)
            parts = even_slices(len(positions), self._piece(self._flops) if divisible else len(positions))
            if plain and len(parts) == 1:
                with self._naming(batch):
                    rate = self._optimizer.rate * job.share(step)
                    state.loss.add_(network.descend(vector, batch, rate, seed(step, 0)))
                continue
            gradient, loss = _summed(
                partial(share, batch, step), parts, thread_count() if spare_threads else 1
            )
            state.loss.add_(loss)
            if hook:
                gradient.copy_(torch.tensor(hook(gradient.cpu().numpy(), weights.cpu().numpy().copy())))
            idle = [] if len(parts) > 1 or hook else network.replica().idle
            resting = [(place, weights[place].clone()) for place in self._layout.places(idle)] if idle else []
            self._optimizer.step(weights, gradient, state, job.share(step))
            for place, values in resting:
                weights[place] = values
            self._layout.round_(weights)
        network.read_buffers(vector)
        return vector.cpu().numpy(), to_host(state, len(job.batches))

    def _draw(self, job: Job, step: int) -> Batch:
        return self._drawn(job.shard, job.batches[step], derive_seed(job.seed, "draw", step), self._inputs)

    def _naming(self, batch: Batch) -> "_Naming":
        return _Naming(self.blueprint.name, self._own_loss, batch)

    def _prepare(self, features: Any) -> Any:
        if isinstance(features, np.ndarray):
            features = torch.from_numpy(np.require(features, np.float32, ["C", "W"]))
        return on_tensors(lambda each: each.to(self._device), features)

    def _targets(self, labels: Any) -> Any:
        if isinstance(labels, np.ndarray):
            labels = torch.tensor(labels, dtype=torch.float32 if labels.dtype.kind == "f" else torch.int64)
        return on_tensors(lambda each: each.to(self._device), labels)

    def _rows_to_score(self, batch: Batch, positions: np.ndarray) -> Batch:
        first, count = int(positions[0]), len(positions)
        # A module may change its inputs in place, and a chain does not.
        if np.array_equal(positions, np.arange(first, first + count)) and self._network.is_chain_for(count):
            return batch[0][first : first + count], batch[1][first : first + count].clone()
        return self._rows(batch, positions)

    def _rows(self, batch: Batch, positions: np.ndarray) -> Batch:
        chosen = torch.tensor(positions, dtype=torch.int64, device=self._device)
        inputs, targets = (on_tensors(lambda each: each.index_select(0, chosen), part) for part in batch)
        return inputs, targets

    def _marked(self, members: Sequence[Vector], batch: Batch) -> Marked:
        with self._naming(batch):
            # A model may change its inputs in place, and the next is still to see them.
            each = [self._outputs(member, *on_tensors(Tensor.clone, batch)) for member in members[:-1]]
            each.append(self._outputs(members[-1], *batch))
        return MarkedOutputs(self._network.objective, each, batch[1], _count(batch[1]))

    def _decisions(self, members: Sequence[Vector], inputs: Any) -> np.ndarray:
        objective = self._network.objective

        def decide(some: Any) -> np.ndarray:
            each = [
                self._outputs(self._finite(member, "weights"), on_tensors(Tensor.clone, some))
                for member in members
            ]
            return objective.decisions(objective.ensemble(each), _count(some))

        return self._in_pieces(decide, inputs)

    def _outputs(self, vector: Vector, inputs: Any, targets: Any = None) -> Any:
        outputs = self._network.outputs(self._on_device(vector), inputs, targets)
        main = main_output(outputs, self.task.output)
        # A logit of −∞ only rules its class out.
        if main is not None and not (
            main.max() < math.inf and (self.task.kind == "classes" or main.min() > -math.inf)
        ):
            raise self._diverged("outputs")
        return outputs

    def _on_device(self, vector: Vector) -> Tensor:
        """The same tensor for all the pieces of a test, so that each replica binds it once."""
        known, tensor = self._scored
        if known is not vector:
            self._scored = _, tensor = vector, torch.from_numpy(vector.copy()).to(self._device)
        return tensor

    def _last_hidden(self, vector: Vector, inputs: Any) -> np.ndarray:
        values = self._on_device(vector)
        return self._in_pieces(
            lambda some: self._network.last_hidden(values, on_tensors(Tensor.clone, some)).cpu().numpy(),
            inputs,
        )

    def _in_pieces(self, apply: Callable[[Any], np.ndarray], inputs: Any) -> np.ndarray:
        count = _count(inputs)
        divisible = all(
            isinstance(leaf, Tensor) and leaf.shape[:1] == (count,) for leaf in tree_leaves(inputs)
        )
        parts = even_slices(count, self._test_piece(False)) if divisible else [slice(None)]
        pieces = [on_tensors(itemgetter(part), inputs) for part in parts]
        return np.concatenate(self._map(apply, pieces, count * self._forward_flops / len(parts)))

    def _test_piece(self, lazy: bool) -> int:
        """A user's loss may depend on the batch, and a large model's activations or outputs must fit in memory."""
        most, usual = self._piece(self._forward_flops), max(self._batch_size, _LEAST_TESTED)
        if self._own_loss or lazy:
            most = min(most, self._batch_size if self._own_loss else usual)
        elif most == self._least_piece:
            # Each call reads all the weights, and with no gradients there is room for more samples.
            most = min(2 * most, max(usual, int(_LARGEST_TEST_PIECE / self._forward_flops)))
        return max(1, min(most, _MOST_OUTPUT_VALUES // self.blueprint.output_values))

    def _each(self, score: Callable[[np.ndarray], Any], pieces: list[np.ndarray]) -> list[Any]:
        return self._map(score, pieces, sum(map(len, pieces)) * self._forward_flops / len(pieces))

    @property
    def _forward_flops(self) -> float:
        return self.blueprint.forward_flops or self._flops

    def _piece(self, flops_per_sample: float) -> int:
        """The most samples to take in one call."""
        budget = _CPU_PIECE if self._on_cpu else GPU_PIECE
        return max(self._least_piece, int(budget / flops_per_sample))

    @cached_property
    def _least_piece(self) -> int:
        return min(_PIECE_SAMPLES, math.ceil(_PIECE_VALUES / math.prod(self.blueprint.input_shape)))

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


def _summed(
    share: Callable[[slice], tuple[Tensor, Tensor]], parts: list[slice], at_once: int
) -> tuple[Tensor, Tensor]:
    """The gradient and the loss, added in one order however many threads there are, each as soon as it can be."""
    waves = (parts[first : first + at_once] for first in range(0, len(parts), at_once))
    shares = chain.from_iterable(workers.map(share, wave, len(wave) > 1) for wave in waves)
    return reduce(lambda total, more: (total[0].add_(more[0]), total[1] + more[1]), shares)


def _count(tree: Any) -> int:
    return next((len(tensor) for tensor in tensors_in(tree) if tensor.ndim), 1)


class _Naming(NamedTuple):
    """Puts the shapes in the message of a failure. As a generator it would slow every step."""

    model: str
    loss: object
    batch: Batch

    def __enter__(self) -> None: ...

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, RunError | InputError):
            inputs, targets = map(describe_tensors, self.batch)
            who = f"model `{self.model}`{f', or loss `{self.loss}`,' if self.loss else ''}"
            raise RunError(
                f"{who} failed on inputs of {inputs} and targets of {targets}: {explain(error)}"
            ) from error
