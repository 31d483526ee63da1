"""What a model is judged by: each metric's name and direction."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple


class Metric(NamedTuple):
    name: str
    """That of its column."""
    noun: str
    rising: bool
    """Whether more is better."""
    unit: str = ""
    """`%` for a share from 0 to 1 that is shown in percent."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    in_target_units: bool = False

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


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", True, "%", (0, 1)),
        Metric("rmse", "RMSE", False, bounds=(0, math.inf), in_target_units=True),
        Metric("loss", "loss", False),
        Metric("auc", "AUC", True, bounds=(0, 1)),
        Metric("dice", "Dice", True, bounds=(0, 1)),
        Metric("perplexity", "perplexity", False, bounds=(1, math.inf)),
    )
}


def own_metric(name: str, rising: bool) -> Metric:
    return Metric(name, name, rising)


def described(metrics: Iterable[Metric]) -> dict[str, Any]:
    """For a manifest: the direction of each of the user's own, and None for one that is built in."""
    return {each.name: None if each == METRICS.get(each.name) else each.rising for each in metrics}


def measures_of(manifest: dict[str, Any]) -> dict[str, Metric]:
    listed = manifest.get("metrics") or dict.fromkeys(("accuracy", "rmse"))
    return {
        name: METRICS[name] if rising is None else own_metric(name, rising) for name, rising in listed.items()
    }
