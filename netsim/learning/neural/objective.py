"""A task at work: how the model is called, what it is trained by, and what its outputs mean."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from netsim.learning.interface import Task
from netsim.learning.outputs import IGNORED, by_sample, in_usual_order, loss_among, main_output, on_tensors
from netsim.learning.scoring import Marked
from netsim.usercode import UserFunction

aten = torch.ops.aten


def call(module: Callable[..., Any], task: Task, inputs: Any, targets: Any = None) -> Any:
    if task.cast:
        dtype = getattr(torch, task.cast)
        inputs = on_tensors(lambda each: each.to(dtype) if each.is_floating_point() else each, inputs)
    more = {task.takes_targets: targets} if task.takes_targets and targets is not None else {}
    if task.call == "keywords":
        outputs = module(**{key: value for key, value in inputs.items() if key not in task.spare}, **more)
    elif task.call == "spread":
        outputs = module(*inputs, **more)
    else:
        outputs = module(first_input(inputs) if task.call == "first" else inputs, **more)
    return outputs.reshape(-1, *task.shape) if task.shape else outputs


def first_input(inputs: Any) -> Any:
    fields = inputs.values() if isinstance(inputs, dict) else inputs
    return next(each for each in fields if isinstance(each, Tensor))


def own_loss(function: UserFunction, device: torch.device) -> Callable[[Any, Any], Any]:
    loss: Any = function.load()
    loss = loss() if inspect.isclass(loss) else loss
    return copy.deepcopy(loss).to(device) if isinstance(loss, nn.Module) else loss


class Objective:
    def __init__(self, task: Task, loss: UserFunction | None, device: torch.device) -> None:
        self.task, self._own = task, loss and own_loss(loss, device)
        self._ignored = task.ignored
        self._values = torch.tensor(task.values, dtype=torch.float64, device=device) if task.values else None
        self._plain_classes = task.kind == "classes" and task.link == "logit" and not task.values
        self.by_position = not (self._own or task.has_loss)
        """Whether the loss is the mean of `losses`."""

    def loss(self, outputs: Any, targets: Any) -> Tensor:
        if self._own:
            return self._own(in_usual_order(outputs), targets).reshape(())
        if self.task.has_loss:
            return loss_among(outputs)  # type: ignore[return-value]
        scores, truth = self.arranged(self.logits(outputs), targets)
        if self.task.kind == "classes" and self.task.single:
            return functional.cross_entropy(scores, truth)
        losses, counts = self.losses(scores, truth), self.counted(scores, truth)
        return losses.sum() / counts.sum().clamp(min=1)

    def by_agency(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For a batch in each row, with one label for each sample: its `loss`, and the gradient by the outputs."""
        rows, size = outputs.shape[:2]
        if self._plain_classes and outputs.ndim == 3 and targets.ndim == 2:
            # The commonest loss by far, where autograd would take as long as a small model.
            logs, terms = outputs.flatten(0, 1).log_softmax(1), (targets.flatten().long(), None, 0, IGNORED)
            losses, weight = aten.nll_loss_forward.default(logs, *terms)
            counts = targets.ne(IGNORED).sum(1, keepdim=True, dtype=logs.dtype).clamp_(min=1)
            shares = counts.reciprocal().expand(rows, size).flatten()
            slope = aten.nll_loss_backward.default(shares, logs, *terms, weight)
            slope = aten._log_softmax_backward_data.default(slope, logs, 1, logs.dtype)
            return losses.view(rows, size).sum(1, keepdim=True).div_(counts), slope.view_as(outputs)
        logits = self.logits(outputs.requires_grad_().reshape(rows * size, -1))
        scores, truth = self.arranged(logits, targets.flatten(0, 1))
        counts = self.counted(scores, truth).view(rows, -1).sum(1, keepdim=True).clamp_(min=1)
        losses = self.losses(scores, truth).view(rows, -1)
        (slope,) = torch.autograd.grad(losses, outputs, counts.reciprocal().expand_as(losses))
        outputs.requires_grad_(False)
        return losses.detach().sum(1, keepdim=True) / counts, slope

    def losses(self, scores: Tensor, truth: Tensor) -> Tensor:
        """Each position's, or each label's, and 0 where the truth is not known."""
        if self.task.kind == "classes":
            return functional.cross_entropy(scores, truth, reduction="none", ignore_index=self._ignored)
        known = self.counted(scores, truth)
        truth = truth.where(known, 0)
        if self.task.kind == "labels":
            return functional.binary_cross_entropy_with_logits(scores, truth, reduction="none") * known
        return (scores - truth).square() * known

    def counted(self, scores: Tensor, truth: Tensor) -> Tensor:
        if self.task.kind != "classes":
            return ~truth.isnan()
        if truth.is_floating_point():
            return truth.new_ones(len(truth), dtype=torch.bool)
        return (truth >= 0) & (truth < scores.shape[1]) & (truth != self._ignored)

    def logits(self, outputs: Any) -> Tensor:
        """Or amounts."""
        main: Any = main_output(outputs, self.task.output)
        main = main if main.dtype == torch.float64 else main.float()
        match self.task.link:
            case "chance":
                return main.clamp(min=1e-38).log() if self.task.kind == "classes" else _logit(main)
            case "level":
                return main - 0.5
        return main.sigmoid() if self.task.link == "sigmoid" else main

    def unlinked(self, logits: Tensor) -> Tensor:
        """The inverse of `logits`."""
        match self.task.link:
            case "chance" if self.task.kind == "classes":
                return logits.softmax(-1 if self.task.classes_last else 1)
            case "chance":
                return logits.sigmoid()
            case "level":
                return logits.clamp(-0.5, 0.5) + 0.5
        return torch.logit(logits, 1e-7) if self.task.link == "sigmoid" else logits

    def arranged(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each position: of scores, and of its class or else of its labels or amounts."""
        task = self.task
        if self._values is not None:
            targets = torch.searchsorted(self._values, targets.double().contiguous())
        if task.kind != "classes":
            truth = targets.to(logits.dtype).reshape(logits.shape)
            truth = truth.where(truth != IGNORED, torch.nan) if task.kind == "labels" else truth
            width = 1 if task.single or logits.ndim in (1, 3) else logits.shape[1]
            return _channels_last(logits, width), _channels_last(truth, width)
        if targets.numel() == logits.numel():
            width = targets.shape[-1 if task.classes_last else 1]
            both = logits.reshape(targets.shape), targets.to(logits.dtype)
            scores, shares = (
                each.reshape(-1, width) if task.classes_last else _channels_last(each, width) for each in both
            )
            return scores, shares
        if task.next_token:
            targets = functional.pad(targets[..., 1:], (0, 1), value=self._ignored)
        width = logits.numel() // targets.numel()
        scores = logits.reshape(-1, width) if task.classes_last else _channels_last(logits, width)
        return scores, targets.reshape(-1).long()

    def ensemble(self, each: Sequence[Any]) -> Any:
        """Outputs that stand for the mean of several models' chances, or of their amounts."""
        if len(each) == 1:
            return each[0]
        stacked = torch.stack([self.logits(outputs) for outputs in each])
        if self.task.kind == "classes":
            mean = stacked.softmax(-1 if self.task.classes_last else 2).mean(0).clamp(min=1e-38).log()
        elif self.task.kind == "labels" and self.task.link != "level":
            mean = torch.logit(stacked.sigmoid().mean(0), 1e-7)
        else:
            mean = stacked.mean(0)
        main = main_output(each[0], self.task.output)
        return on_tensors(lambda tensor: self.unlinked(mean) if tensor is main else tensor, each[0])

    def decisions(self, outputs: Any, count: int) -> np.ndarray:
        task, logits = self.task, self.logits(outputs)
        logits = logits.reshape(count, -1) if task.single else logits
        if task.kind == "classes":
            decided = logits.argmax(-1 if task.classes_last else 1)
        else:
            decided = (logits > 0).long() if task.kind == "labels" else logits
            decided = decided[:, 0] if task.single and task.kind else decided
        return (decided if self._values is None else self._values[decided]).cpu().numpy()


def _logit(chances: Tensor) -> Tensor:
    """Each logarithm is at least −100, as in torch's binary cross-entropy."""
    yes, no = (each.clamp(min=math.exp(-100)).log() for each in (chances.double(), 1 - chances.double()))
    return (yes - no).to(chances.dtype)


def _channels_last(values: Tensor, width: int) -> Tensor:
    return values.reshape(-1, 1) if width == 1 else values.movedim(1, -1).reshape(-1, width)


class MarkedOutputs(Marked):
    """Each metric asks for another form of them, and a language model's are too large to make them all."""

    def __init__(self, objective: Objective, each: Sequence[Any], targets: Any, count: int) -> None:
        self.kind, self._objective, self._targets, self._count = (
            objective.task.kind,
            objective,
            targets,
            count,
        )
        self._each, self._outputs = each, objective.ensemble(each)

    @cached_property
    def _arranged(self) -> tuple[Tensor, Tensor]:
        scores, truth = self._objective.arranged(self._objective.logits(self._outputs), self._targets)
        if self.kind == "classes" and not (counted := self._objective.counted(scores, truth)).all():
            return scores[counted], truth[counted]
        return scores, truth

    @cached_property
    def scores(self) -> np.ndarray:  # type: ignore[override]
        return self._arranged[0].cpu().numpy()

    @cached_property
    def truth(self) -> np.ndarray:  # type: ignore[override]
        truth = self._arranged[1]
        return (truth.argmax(1) if self.kind == "classes" and truth.ndim > 1 else truth).cpu().numpy()

    def chances(self) -> np.ndarray:
        # In float32 the chances of a sure model would all tie at 1.
        return (
            self._arranged[0].double().log_softmax(1).cpu().numpy() if self.kind == "classes" else self.scores
        )

    def as_given(self) -> tuple[Any, Any]:
        outputs, targets = by_sample(in_usual_order(self._outputs)), by_sample(self._targets)
        if self.kind == "amounts" and "scores" in vars(self):  # They have been put in the target's own units.
            return torch.tensor(self.scores).float().view_as(outputs), torch.tensor(
                self.truth
            ).float().view_as(targets)
        return outputs, targets

    def loss(self) -> tuple[float, float]:
        objective = self._objective
        if objective.by_position or (objective.task.has_loss and len(self._each) > 1):
            return self.entropy()
        weight = len(self._arranged[1]) if self.kind == "classes" else self._count
        return (float(objective.loss(self._outputs, self._targets)) * weight if weight else 0.0), weight

    def entropy(self) -> tuple[float, float]:
        objective = self._objective
        return float(objective.losses(*self._arranged).double().sum()), int(
            objective.counted(*self._arranged).sum()
        )
