"""A module as a function of its flat vector, which any number of threads may call at once."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from netsim.learning.neural.build import trial_samples
from netsim.learning.neural.flattening import Flattening, frozen, trainable
from netsim.learning.neural.measure import last_hidden
from netsim.learning.neural.runtime import seeded


class Traits(NamedTuple):
    """What trying a module on a few samples shows about how it may be run."""

    channels_last: bool
    draws: bool
    """It uses random numbers in training, as dropout does."""
    draws_in_scoring: bool
    separable: bool
    """It keeps no state, leaves its weights alone and treats each sample apart from the others, so a batch
    may be split or padded."""


class Replica:
    """One thread's copy of the module. Its parameters are views of the vector that it was last given."""

    def __init__(self, template: nn.Module, layout: Flattening) -> None:
        self.module = copy.deepcopy(template, {id(shared): shared for shared in frozen(template)})
        self.parameters = list(trainable(self.module).values())
        self.batch_norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        self._layout = layout
        self._vector: Tensor | None = None
        self._views: list[Tensor] = []

    def bind(self, vector: Tensor, training: bool) -> "Replica":
        if vector is not self._vector:
            self._vector, self._views = vector, self._layout.views(vector)
            for parameter, view in zip(self.parameters, self._views, strict=True):
                parameter.data = view
            self._layout.write_buffers(self.module, vector)
            self.module.train(training)
        return self

    def reclaim(self) -> bool:
        """Brings back into the vector the parameters that a pass has moved, and says if there were any.

        On a GPU, an RNN's `flatten_parameters` moves them. So does a constraint that assigns to `weight.data`.
        Left outside, they would never see the optimizer's steps.
        """
        pairs = zip(self.parameters, self._views, strict=True)
        moved = [(parameter, view) for parameter, view in pairs if parameter.data_ptr() != view.data_ptr()]
        for parameter, view in moved:
            parameter.data = view.copy_(parameter.data)
        return bool(moved)


class FlatModule:
    """A vector is used either for training or for scoring, never both: replicas know it by its identity."""

    def __init__(
        self,
        module: nn.Module,
        shape: tuple[int, ...],
        device: torch.device,
        bfloat16: bool,
        losses: Callable[..., Tensor],
    ) -> None:
        self.losses = losses
        self.device = device
        self.bfloat16 = bfloat16
        try:
            self.traits = _probe(module, shape, channels_last=True)
        except RuntimeError:
            # A model that calls `.view` on its feature maps needs torch's usual order.
            self.traits = _probe(module, shape, channels_last=False)
        self.layout = Flattening(module, self.traits.channels_last)
        self.template = module.to(self.device)
        self._replicas = threading.local()
        if device.type != "cpu":
            self._try_on_device(shape)

    def _try_on_device(self, shape: tuple[int, ...]) -> None:
        """A model that works on a CPU may make tensors there, or need a kernel that this device lacks."""
        vector = self.layout.read(self.template).to(self.device)
        inputs = self.layout.arrange(trial_samples(2, shape).to(self.device))
        self.gradient(vector.clone(), inputs.clone(), torch.zeros(2, device=self.device).long(), 2, seed=0)[
            0
        ].cpu()
        self.outputs(vector, inputs).cpu()
        del self._replicas.mine  # The template may yet be loaded with saved values.

    def replica(self) -> Replica:
        if not hasattr(self._replicas, "mine"):
            self._replicas.mine = Replica(self.template, self.layout)
        return self._replicas.mine

    def gradient(
        self, vector: Tensor, inputs: Tensor, targets: Tensor, batch_size: int, seed: int
    ) -> tuple[Tensor, Tensor]:
        """These samples' share of the gradient of their batch's mean loss, and of that loss."""
        replica = self.replica().bind(vector, training=True)
        with _even_for_one_sample(replica, inputs) as batch, self.forward_pass(seed, self.traits.draws):
            outputs = replica.module(batch).reshape(len(batch), -1)[: len(inputs)]
        loss = self.losses(outputs, targets).sum() / batch_size
        gradients = torch.autograd.grad(loss, replica.parameters, materialize_grads=True)
        replica.reclaim()
        return self.layout.flatten(gradients), loss.detach()

    def outputs(self, vector: Tensor, inputs: Tensor) -> Tensor:
        with torch.no_grad(), self.forward_pass(0, self.traits.draws_in_scoring):
            return self.replica().bind(vector, training=False).module(inputs).reshape(len(inputs), -1).float()

    def last_hidden(self, vector: Tensor, inputs: Tensor) -> Tensor:
        with last_hidden(self.replica().module) as hidden:
            self.outputs(vector, inputs)
        return hidden[0].reshape(len(inputs), -1).float()

    @contextmanager
    def forward_pass(self, seed: int, draws: bool) -> Iterator[None]:
        # A CUDA graph cannot capture autocast's cache of weights.
        precision = (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self.bfloat16
            else nullcontext()
        )
        with precision, seeded(seed, self.device) if draws else nullcontext():
            yield


@contextmanager
def _even_for_one_sample(replica: Replica, inputs: Tensor) -> Iterator[Tensor]:
    """One sample has no variance, so BatchNorm uses its running statistics and leaves them as they are."""
    layers = [layer for layer in replica.batch_norms if layer.training] if len(inputs) == 1 else []
    for layer in layers:
        layer.eval()
    # A layer that keeps no statistics insists on two samples even then.
    yield torch.cat([inputs, inputs]) if layers else inputs
    for layer in layers:
        layer.train()


def _probe(module: nn.Module, shape: tuple[int, ...], channels_last: bool) -> Traits:
    layout = Flattening(module, channels_last)
    replica = Replica(module, layout)
    with seeded(0):
        samples = 1 + torch.rand(3, *shape)  # Not even cut to whole numbers do they look like padding.

    def first_of(pair: list[int], training: bool) -> tuple[Tensor, bool]:
        """The output for the first sample of a pair, and whether random numbers were drawn."""
        with seeded(0):
            before = torch.get_rng_state()
            outputs = replica.bind(layout.read(module), training).module(layout.arrange(samples[pair]))
            return outputs[0], not torch.equal(before, torch.get_rng_state())

    _, draws_in_scoring = first_of([0, 1], training=False)
    # Gradients show a neighbour's influence even where the last layer starts at zero and outputs do not.
    gradients = []
    for neighbour in (1, 2):
        output, draws = first_of([0, neighbour], training=True)
        gradients.append(
            torch.autograd.grad((output + 1).square().sum(), replica.parameters, materialize_grads=True)
        )
    stateless = layout.length == layout.parameters and not replica.batch_norms and not replica.reclaim()
    return Traits(channels_last, draws, draws_in_scoring, stateless and all(map(torch.equal, *gradients)))
