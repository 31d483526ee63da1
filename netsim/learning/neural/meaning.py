"""What a model's outputs mean, where a loss of the user's or of the model's decides that.

The loss is asked: which output it reads, towards what it pulls that output, and which labels it passes over.
Where no reading fits, the model is scored by its loss alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from netsim.learning.interface import Task
from netsim.learning.outputs import IGNORED, on_tensors, tensors_in

Loss = Callable[[Tensor, Tensor], Tensor]
"""Of one output, with any others as they were, and of the targets."""

_SURE = 8.0  # a logit


def read_outputs(loss: Callable[[Any, Any], Tensor], outputs: Any, targets: Any) -> list[int]:
    """The positions among the output tensors of those that the loss depends on."""
    tensors = tensors_in(outputs)
    places = [place for place, each in enumerate(tensors) if each.requires_grad and each.ndim]
    free = on_tensors(lambda each: each.detach().requires_grad_(each.requires_grad), outputs)
    leaves = [tensors_in(free)[place] for place in places]
    gradients = torch.autograd.grad(loss(on_tensors(Tensor.clone, free), targets), leaves, allow_unused=True)
    return [place for place, gradient in zip(places, gradients, strict=True) if gradient is not None]


def of_one_output(loss: Callable[[Any, Any], Tensor], outputs: Any, main: Tensor) -> Loss:
    def of(value: Tensor, targets: Tensor) -> Tensor:
        return loss(
            on_tensors(lambda each: (value if each is main else each.detach()).clone(), outputs), targets
        )

    return of


def are_chances(main: Tensor) -> bool:
    """Whether every way from the weights to these outputs leads through a sigmoid or a softmax."""
    steps, seen = [main.grad_fn], set()
    while steps:
        if (step := steps.pop()) is None or step in seen or step.name().startswith(("Sigmoid", "Softmax")):
            continue
        if not step.next_functions:
            return False
        seen.add(step)
        steps += [earlier for earlier, _ in step.next_functions]
    return main.grad_fn is not None and (main.is_meta or bool(main.min() >= 0 and main.max() <= 1))


def of_classes(task: Task, pull: Callable[[Tensor], Tensor], main: Tensor, targets: Tensor) -> Task:
    """`pull` gives the gradient on `main` for some targets. It is lowest at the class that is wanted."""
    width, count = main.numel() // targets.numel(), targets.numel()
    # The labels that usually pad, and then some that differ from their neighbours.
    common = int(targets.flatten().long().mode().values)
    first = [label for label in dict.fromkeys((1, 0, common, width - 1, 2)) if 0 <= label < width]
    codes = torch.randint(width, (count,), generator=torch.Generator().manual_seed(0))
    codes[: 2 * len(first) + 1] = torch.tensor([first[0], *first, *first[::-1]])[:count]
    codes = codes.view_as(targets)
    made_up = torch.tensor(task.values)[codes] if task.values else codes
    gradient = pull(made_up.to(targets.dtype)).float().nan_to_num()
    axes = [task.classes_last] + [not task.classes_last] * (main.ndim > 2 and main.shape[1] == main.shape[-1])
    for classes_last in axes:
        rows = (gradient if classes_last else gradient.movedim(1, -1)).reshape(count, width)
        pulled = rows.ne(0).any(1)
        for next_token in [False] + [True] * (not task.single):
            wanted = (
                torch.nn.functional.pad(codes[..., 1:], (0, 1), value=IGNORED) if next_token else codes
            ).flatten()
            if pulled.any() and (rows.argmin(1) == wanted)[pulled].float().mean() >= 0.9:
                passed = {*wanted[~pulled].tolist()} - {*wanted[pulled].tolist(), IGNORED}
                ignored = passed.pop() if len(passed) == 1 and not task.single else IGNORED
                return replace(task, classes_last=classes_last, next_token=next_token, ignored=ignored)
    return replace(task, kind=None)


def gradient_at_a_guess(loss: Loss, main: Tensor, targets: Tensor, link: str) -> Tensor:
    guess = torch.full_like(main, targets.numel() / main.numel() * (link == "chance"), requires_grad=True)
    return torch.autograd.grad(loss(guess, targets), guess)[0]


def of_one_for_each(task: Task, loss: Loss, main: Tensor, targets: Tensor) -> Task:
    """Where there is an output for each value of the targets."""

    def at(outputs: Tensor, truth: Tensor = targets) -> float:
        try:
            value = float(loss(outputs.reshape(main.shape).to(main.dtype), truth))
        except Exception:
            return math.inf
        return math.inf if math.isnan(value) else value

    noise = torch.randn(main.shape, generator=torch.Generator().manual_seed(0))
    for axis in (1, -1) if main.ndim > 1 and not task.values else ():
        # Only a softmax is blind to what is added to all the classes alike.
        usual, moved, other = (
            at(noise + more) for more in (0, noise.narrow(axis, 0, 1), noise.flip(axis) + 1)
        )
        if (
            main.shape[axis] > 1
            and math.isclose(usual, moved, rel_tol=1e-4)
            and abs(usual - other) > 1e-3 * abs(usual)
        ):
            return replace(task, kind="classes", classes_last=axis == -1 or main.ndim == 2, link="logit")
    if task.kind == "labels":
        yes = (noise.reshape(targets.shape) > noise.flatten().median()).long()
        truth = (torch.tensor(task.values)[yes] if task.values else yes).to(targets.dtype)
        if task.link == "chance" or (task.values and sum(task.values) == 0):
            return task
        if at(truth, truth) < at(_SURE * (2 * yes - 1), truth):
            return replace(task, kind="amounts", values=()) if task.values else replace(task, link="level")
    elif task.kind == "amounts":
        truth = targets if targets.any() else (noise.reshape(targets.shape).sigmoid()).to(targets.dtype)
        exact, step = truth.double().nan_to_num(), 0.02 * (truth.double().nan_to_num().abs().mean() or 1)
        for link, best in (("logit", exact), ("sigmoid", torch.logit(exact, 1e-4))):
            away = step if link == "logit" else 0.5
            if at(best, truth) < min(at(best + away, truth), at(best - away, truth)):
                return replace(task, link=link)
        return replace(task, kind=None)
    return task
