"""What a model is trained for and judged by: each task's loss, and its metric with a name and a direction."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Metric(NamedTuple):
    name: str
    """That of its column."""
    noun: str
    rising: bool
    """Whether more is better."""
    unit: str
    """`%` for a share from 0 to 1."""
    measure: Callable[[np.ndarray, np.ndarray], float]

    @property
    def columns(self) -> list[str]:
        """Its own; that of the worst agency's model; and the mean and the worst of the sites' own test sets."""
        return [prefix + self.name for prefix in ("", "worst_", "mean_site_", "worst_site_")]

    def phrase(self, figure: str) -> str:
        return f"{figure} {self.noun}" if self.unit else f"{self.noun} {figure}"

    def show(self, value: float, digits: int) -> str:
        return self.phrase(f"{value * (100 if self.unit else 1):.{digits}g}{self.unit}")

    def worst(self, values: Iterable[float]) -> float:
        return min(values) if self.rising else max(values)

    def meets(self, value: float, target: float) -> bool:
        # A mean of scores that are each exactly on target can round to just below it.
        return value >= target - 1e-12 if self.rising else value <= target


class Task(NamedTuple):
    losses: Callable[[Any, Any], Any]
    """Each sample's, from torch tensors of outputs and targets."""
    metric: Metric


def _cross_entropy(outputs: Any, targets: Any) -> Any:
    from torch.nn import functional

    return functional.cross_entropy(outputs.float(), targets, reduction="none")


def _squared_error(outputs: Any, targets: Any) -> Any:
    return (outputs[:, 0].float() - targets).square()


def _accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    return float((predictions == labels).mean())


def _rmse(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(predictions - targets))))


TASKS = {
    "classification": Task(_cross_entropy, Metric("accuracy", "accuracy", True, "%", _accuracy)),
    "regression": Task(_squared_error, Metric("rmse", "RMSE", False, "", _rmse)),
}
METRICS = {task.metric.name: task.metric for task in TASKS.values()}


def measures_of(manifest: dict[str, Any]) -> dict[str, Metric]:
    return METRICS
