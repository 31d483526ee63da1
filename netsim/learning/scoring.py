"""Scores of a test set that may not fit in memory: a small tally for each piece, and a total of the tallies."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netsim.errors import InputError
from netsim.learning.interface import Task


class Marked:
    """A model's outputs for some samples, beside the truth. Both have a row for each position that counts."""

    def __init__(self, kind: str | None, scores: np.ndarray, truth: np.ndarray) -> None:
        self.kind, self.scores, self.truth = kind, scores, truth

    def decisions(self) -> np.ndarray:
        return self.scores.argmax(1) if self.kind == "classes" else self.scores > 0

    def chances(self) -> np.ndarray:
        """A column for each class or label, by which its samples are ranked."""
        return self.scores

    def as_given(self) -> tuple[Any, Any]:
        """The outputs and the targets as a user's metric takes them."""
        import torch

        targets = (
            torch.tensor(self.truth) if self.kind == "classes" else torch.tensor(self.truth[:, 0]).float()
        )
        return torch.tensor(self.scores).float(), targets

    def loss(self) -> tuple[float, float]:
        """Its sum, and what to divide that by."""
        raise InputError("rvfl is solved in closed form, and has no loss to score by; choose another metric")

    def entropy(self) -> tuple[float, float]:
        return self.loss()


class Scorer(NamedTuple):
    tally: Callable[[Marked], Any]
    total: Callable[[Sequence[Any]], float]
    kinds: tuple[str | None, ...]


def _ratio(tallies: Sequence[tuple[float, float]]) -> float:
    amount, count = map(math.fsum, zip(*tallies, strict=True))
    return amount / count if count else math.nan


def _hits(marked: Marked) -> tuple[Any, Any]:
    known = ~np.isnan(marked.truth)
    return np.count_nonzero((marked.decisions() == marked.truth) & known), np.count_nonzero(known)


def _squares(marked: Marked) -> tuple[Any, Any]:
    errors = marked.scores.astype(np.float64) - marked.truth
    return np.nansum(np.square(errors)), np.count_nonzero(~np.isnan(errors))


def _auc(tallies: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """The mean over the labels, or over each class against the rest, that occur both ways."""
    from sklearn.metrics import roc_auc_score

    chances, truth = map(np.concatenate, zip(*tallies, strict=True))
    areas = []
    for column in range(int(truth.ndim == 1 and chances.shape[1] == 2), chances.shape[1]):
        positive = truth == column if truth.ndim == 1 else truth[:, column]
        known = ~np.isnan(positive)
        if len(np.unique(positive[known])) == 2:
            areas.append(roc_auc_score(positive[known], chances[known, column]))
    return float(np.mean(areas)) if areas else math.nan


def _confusion(marked: Marked) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a true and a predicted class that occurs, and how often. Class 0 is the background."""
    decided, truth = marked.decisions(), marked.truth
    if marked.kind == "labels":
        known, classes = ~np.isnan(truth), np.arange(1, truth.shape[1] + 1)
        decided, truth = (decided * classes)[known], ((truth > 0.5) * classes)[known]
    width = marked.scores.shape[1] + 1
    pairs, counts = np.unique(truth * width + decided, return_counts=True)
    return np.stack(np.divmod(pairs, width), axis=1), counts


def _dice(tallies: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Dice's coefficient is the F1 score of the pixels."""
    from sklearn.metrics import f1_score

    pairs, counts = map(np.concatenate, zip(*tallies, strict=True))
    if not len(classes := np.setdiff1d(pairs, [0])):
        return math.nan
    return float(f1_score(*pairs.T, labels=classes, average="macro", sample_weight=counts))


_DECIDED = ("classes", "labels")
SCORERS = {
    "accuracy": Scorer(_hits, _ratio, _DECIDED),
    "rmse": Scorer(_squares, lambda tallies: math.sqrt(_ratio(tallies)), ("amounts",)),
    "loss": Scorer(lambda marked: marked.loss(), _ratio, (*_DECIDED, "amounts", None)),
    "auc": Scorer(lambda marked: (marked.chances(), marked.truth), _auc, _DECIDED),
    "dice": Scorer(_confusion, _dice, _DECIDED),
    "perplexity": Scorer(
        lambda marked: marked.entropy(), lambda tallies: math.exp(min(_ratio(tallies), 700)), ("classes",)
    ),
}


def usual_metric(task: Task) -> str:
    return next(name for name, scorer in SCORERS.items() if task.kind in scorer.kinds)


def check_metric(name: str, task: Task) -> None:
    if task.kind not in SCORERS[name].kinds:
        what = {
            "classes": "classes",
            "labels": "yes or no",
            "amounts": "amounts",
            None: "what only its loss knows",
        }
        fitting = [other for other, scorer in SCORERS.items() if task.kind in scorer.kinds]
        raise InputError(
            f'evaluation.metric = "{name}" does not apply, since the model predicts {what[task.kind]}; '
            f'choose {", ".join(fitting)} or your own, as "my.py:metric"'
        )
