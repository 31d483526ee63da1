"""A module as a function of its flat vector, which any number of threads may call at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from netsim.errors import RunError
from netsim.learning.interface import Batch, Samples
from netsim.learning.neural.chain import Chain
from netsim.learning.neural.flattening import Flattening, copied, frozen, same, trainable
from netsim.learning.neural.measure import last_hidden
from netsim.learning.neural.objective import Objective, call
from netsim.learning.neural.runtime import seeded
from netsim.learning.neural.tasks import trial_batch
from netsim.learning.neural.tracing import Tracer
from netsim.learning.outputs import on_tensors, tensors_in
from netsim.seeds import generator_states


class Traits(NamedTuple):
    """What trying a module on a few samples shows about how it may be run."""

    channels_last: bool
    draws: bool
    """It uses random numbers in training, as dropout does."""
    draws_in_scoring: bool
    draws_elsewhere: bool
    """It draws from Python's generator or NumPy's."""
    separable: bool
    """It keeps no state, leaves its weights alone and treats each sample apart from the others, so a batch
    may be split or padded."""


class Replica:
    """One thread's copy of the module. Its parameters are views of the vector that it was last given."""

    def __init__(self, template: nn.Module, layout: Flattening) -> None:
        self.module = copied(template, {id(shared): shared for shared in frozen(template)})
        self.parameters = list(trainable(self.module).values())
        self.batch_norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        for layer in self.batch_norms:
            _allow_one_value(layer)
        self._layout = layout
        self._vector: Tensor | None = None
        self.views: list[Tensor] = []
        self.idle: list[int] = []
        """The parameters that the last loss did not depend on, which torch's optimizers leave alone."""

    def bind(self, vector: Tensor, training: bool) -> "Replica":
        if vector is not self._vector:
            self._vector, self.views = vector, self._layout.views(vector)
            for parameter, view in zip(self.parameters, self.views, strict=True):
                parameter.data = view.to(parameter.dtype)
            self._layout.write_buffers(self.module, vector)
            self.module.train(training)
        elif training:
            for index in self._layout.narrow:
                self.parameters[index].data.copy_(self.views[index])
        return self

    def chained(self, chain: Chain) -> Callable[[Tensor], Tensor]:
        return lambda inputs: chain.outputs([view[None] for view in self.views], inputs[None])[0]

    def gradients(self, loss: Tensor) -> list[Any]:
        """For each parameter, what `backward` would leave in `grad`: None if it is unused, or was frozen on the way."""
        free = [each for each in self.parameters if each.requires_grad]
        found = iter(torch.autograd.grad(loss, free, allow_unused=True))
        gradients = [next(found) if each.requires_grad else None for each in self.parameters]
        for index, parameter in enumerate(self.parameters):
            if (hooks := parameter._post_accumulate_grad_hooks) and gradients[index] is not None:
                parameter.grad = gradients[index]
                for hook in hooks.values():
                    hook(parameter)
                gradients[index], parameter.grad = parameter.grad, None
        return gradients

    def reclaim(self) -> bool:
        """Brings back into the vector the parameters that a pass has moved, and says if there were any.

        On a GPU, an RNN's `flatten_parameters` moves them. So does a constraint that assigns to `weight.data`.
        Left outside, they would never see the optimizer's steps.
        """
        pairs = zip(self.parameters, self.views, strict=True)
        moved = [(parameter, view) for parameter, view in pairs if parameter.data_ptr() != view.data_ptr()]
        for parameter, view in moved:
            view.copy_(parameter.data)
            if parameter.dtype == view.dtype:
                parameter.data = view
        return bool(moved)


class FlatModule:
    """A vector is used either for training or for scoring, never both: replicas know it by its identity."""

    def __init__(
        self, module: nn.Module, samples: Samples, objective: Objective, device: torch.device, bfloat16: bool
    ) -> None:
        self.objective, self.device, self.bfloat16 = objective, device, bfloat16
        try:
            self.traits = _probe(module, samples, objective, channels_last=True)
        except RuntimeError:
            # A model that calls `.view` on its feature maps needs torch's usual order.
            self.traits = _probe(module, samples, objective, channels_last=False)
        self.layout = Flattening(module, self.traits.channels_last, objective.task.fixed)
        self._tracer = None
        unvarying = not (self.traits.draws or self.traits.draws_in_scoring)
        if device.type == "cpu" and self.traits.separable and unvarying and not self.layout.narrow:
            with seeded(0, everything=True):
                inputs, _ = trial_batch(samples, [0, 1, 2])
            self._tracer = Tracer(Replica(module, self.layout).module, inputs)
        self.chain = self._tracer and self._tracer.chain
        self.template = module.to(self.device)
        self._replicas = threading.local()
        if device.type != "cpu":
            self._try_on_device(samples)

    def _try_on_device(self, samples: Samples) -> None:
        """A model that works on a CPU may make tensors there, or need a kernel that this device lacks."""
        vector = self.layout.read(self.template).to(self.device)
        with seeded(0, everything=True):
            inputs, targets = on_tensors(lambda each: each.to(self.device), trial_batch(samples, [0, 1]))
        self.gradient(vector.clone(), (inputs, targets), 1, seed=0)[0].cpu()
        tensors_in(self.outputs(vector, inputs, targets))[0].cpu()
        del self._replicas.mine  # The template may yet be loaded with saved values.

    def is_chain_for(self, count: int) -> bool:
        """Whether `chain` may stand in for the module, on so many samples."""
        return bool(self._tracer and self._tracer.holds_for(count))

    def replica(self) -> Replica:
        if not hasattr(self._replicas, "mine"):
            self._replicas.mine = Replica(self.template, self.layout)
        return self._replicas.mine

    def gradient(self, vector: Tensor, batch: Batch, share: float, seed: int) -> tuple[Tensor, Tensor]:
        """This `share` of the gradient of these samples' loss, and of that loss."""
        gradients, loss = self._gradients(vector, batch, share, seed)
        return self.layout.flatten(gradients), loss

    def descend(self, vector: Tensor, batch: Batch, rate: float, seed: int) -> Tensor:
        """A step of plain SGD, which needs no flat gradient. It gives the loss."""
        gradients, loss = self._gradients(vector, batch, 1, seed)
        torch._foreach_add_(self.replica().views, gradients, alpha=-rate)
        return loss

    def _gradients(
        self, vector: Tensor, batch: Batch, share: float, seed: int
    ) -> tuple[list[Tensor], Tensor]:
        replica, (inputs, targets) = self.replica().bind(vector, training=True), batch
        with self.forward_pass(seed, self.traits.draws):
            outputs = call(replica.module, self.objective.task, self.layout.arrange(inputs), targets)
            loss = self.objective.loss(outputs, targets)
        loss = loss if share == 1 else loss * share
        gradients = replica.gradients(loss)
        replica.idle = [index for index, gradient in enumerate(gradients) if gradient is None]
        for index in replica.idle:
            gradients[index] = torch.zeros_like(replica.parameters[index])
        replica.reclaim()
        return gradients, loss.detach()

    def read_buffers(self, vector: Tensor) -> None:
        """Into the vector, as this thread's training has left them."""
        module = self.replica().module
        self.layout.read_buffers(module, vector)
        for name in self.objective.task.fixed:
            if not same(module.get_buffer(name), self.template.get_buffer(name)):
                raise RunError(
                    f"the buffer `{name}` changed, though the model's first steps left it alone, so it is not sent; "
                    "count the steps in a buffer beside it"
                )

    def outputs(self, vector: Tensor, inputs: Any, targets: Any = None, by_module: bool = False) -> Any:
        replica = self.replica().bind(vector, training=False)
        chain = self.chain if self.chain and not by_module and self.is_chain_for(len(inputs)) else None
        module = replica.chained(chain) if chain else replica.module
        with torch.no_grad(), self.forward_pass(0, self.traits.draws_in_scoring):
            return call(module, self.objective.task, self.layout.arrange(inputs), targets)

    def last_hidden(self, vector: Tensor, inputs: Any) -> Tensor:
        with last_hidden(self.replica().module) as hidden:
            self.outputs(vector, inputs, by_module=True)
        return hidden[0].flatten(1).float()

    @contextmanager
    def forward_pass(self, seed: int, draws: bool) -> Iterator[None]:
        # A CUDA graph cannot capture autocast's cache of weights.
        precision = (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self.bfloat16
            else nullcontext()
        )
        with precision, seeded(seed, self.device, self.traits.draws_elsewhere) if draws else nullcontext():
            yield


def _allow_one_value(layer: _BatchNorm) -> None:
    """One value has no variance, and torch refuses it. The layer then uses its running statistics as they are."""
    usual = layer.forward

    def forward(values: Tensor) -> Tensor:
        if not layer.training or values.numel() > values.shape[1]:
            return usual(values)
        layer.eval()
        # A layer that keeps no statistics insists on two samples even then.
        outputs = usual(torch.cat([values, values]))[:1]
        layer.train()
        return outputs

    layer.forward = forward  # type: ignore[method-assign, assignment]


def _probe(module: nn.Module, samples: Samples, objective: Objective, channels_last: bool) -> Traits:
    layout, task = Flattening(module, channels_last, objective.task.fixed), objective.task
    replica = Replica(module, layout)

    def passed(pair: list[int], training: bool) -> tuple[Any, list[bool]]:
        """The outputs for a pair of samples, and whether Python's, NumPy's and torch's generators were used."""
        with seeded(0, everything=True):
            inputs, targets = trial_batch(samples, pair)
        with seeded(0, everything=True), torch.set_grad_enabled(training):
            before, bound = generator_states(), replica.bind(layout.read(module), training)
            outputs = call(bound.module, task, layout.arrange(inputs), targets)
            return outputs, [old != new for old, new in zip(before, generator_states(), strict=True)]

    def gradients_of_first(outputs: Any) -> list[Tensor]:
        """They show a neighbour's influence even where the last layer starts at zero and outputs do not."""
        first = [each[0] if each.ndim else each for each in tensors_in(outputs) if each.requires_grad]
        total: Any = sum((each + 1).square().sum() for each in first)
        return replica.gradients(total)

    _, in_scoring = passed([0, 1], training=False)
    outputs, in_training = passed([0, 1], training=True)
    gradients = gradients_of_first(outputs)
    separable = (
        task.single
        and objective.by_position
        and task.call == "whole"
        and samples.shape is not None
        and isinstance(outputs, Tensor)
        and layout.length == layout.parameters
        and not (replica.batch_norms or replica.reclaim())
        and not any(each._backward_hooks or each._post_accumulate_grad_hooks for each in replica.parameters)
        and all(each is not None and not each.is_sparse for each in gradients)
        and all(map(torch.equal, gradients, gradients_of_first(passed([0, 2], training=True)[0])))
    )
    elsewhere = any(in_training[:2] + in_scoring[:2])
    return Traits(channels_last, any(in_training), any(in_scoring), elsewhere, separable)
