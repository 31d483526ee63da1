"""Whether more of a user's metric is better, found by showing it right outputs and wrong ones."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from netsim.errors import RunError
from netsim.learning.base import Learner
from netsim.learning.interface import Shard, Task
from netsim.learning.neural.objective import Objective
from netsim.learning.neural.tasks import refuse_broadcast
from netsim.learning.outputs import IGNORED, joined, main_output
from netsim.learning.scoring import Scorer
from netsim.usercode import UserFunction

_SURE = 8.0  # a logit


def direction(learner: Learner, metric: UserFunction, test: Shard, positions: np.ndarray) -> bool | None:
    scorer, seen = learner.scorer(metric), []

    def total(tallies: Any) -> float:
        seen.append(joined(tallies))
        return scorer.total(tallies)

    learner.evaluate([learner.initial()], test, Scorer(scorer.tally, total, ()), positions)
    outputs, targets = max(seen, key=lambda batch: len(batch[1]))
    refuse_broadcast(metric.load(), f"metric `{metric}`", outputs, targets)
    if (stated := getattr(metric.load(), "higher_is_better", None)) is not None or learner.task.kind is None:
        return stated
    scores, objective = [], Objective(learner.task, None, torch.device("cpu"))
    for right in (True, False):
        made_up = copy.deepcopy(outputs)
        main: Any = main_output(made_up, learner.task.output)
        main.copy_(objective.unlinked(_outputs_for(learner.task, targets, main, right).reshape(main.shape)))
        try:
            scores.append(scorer.total([(made_up, targets)]))
        except RunError:
            return None
    best, worst = scores
    return None if math.isnan(best - worst) or best == worst else best > worst


def _outputs_for(task: Task, targets: Tensor, like: Tensor, right: bool) -> Tensor:
    if task.values:
        targets = torch.searchsorted(torch.tensor(task.values, dtype=torch.float64), targets.double())
    if task.kind == "amounts":
        spread = targets.float().nan_to_num().std().nan_to_num() + 1
        return targets + (0 if right else spread * torch.linspace(-1, 2, targets.numel()).view_as(targets))
    if task.kind == "labels" or targets.numel() == like.numel():
        return _SURE * (2 * ((targets > 0.5) == right).float() - 1)
    if task.next_token:
        targets = torch.nn.functional.pad(targets[..., 1:], (0, 1), value=IGNORED)
    width = like.numel() // targets.numel()
    chosen = (targets.long() + (not right)) % width
    logits = torch.zeros(*targets.shape, width).scatter_(-1, chosen[..., None], _SURE)
    return logits if task.classes_last else logits.movedim(-1, 1)
