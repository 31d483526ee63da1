"""Merging models so that a few bad ones cannot drag the rest (Yin et al. 2018; Blanchard et al. 2017).

Each agency counts once, since a bad one could claim any number of samples.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from netsim.errors import InputError, RunError
from netsim.federation import Answers, ProtocolSettings, Setup, Site, Stage, Value, choice_or_function


def trimmed_mean(*vectors: np.ndarray, trim: float = 0.2) -> np.ndarray:
    """Of each value, without that share at each end. It cuts at least one, if that leaves any."""
    count = len(vectors)
    cut = min(max(1, math.floor(Fraction(str(trim)) * count)), (count - 1) // 2)
    # Sorting puts NaN last, where it is cut. NumPy's own median would return it.
    return np.sort(vectors, axis=0)[cut : count - cut].mean(axis=0)


def median(*vectors: np.ndarray) -> np.ndarray:
    return trimmed_mean(*vectors, trim=0.5)


def krum(*vectors: np.ndarray, attackers: int | None = None) -> np.ndarray:
    """The one that is nearest to its n − f − 2 nearest others. By default f is the most that n can bear."""
    count = len(vectors)
    nearest = max(1, count - 2 - (max(0, count - 3) // 2 if attackers is None else attackers))
    distances = np.sort(_squared_distances(np.array(vectors, float)))
    return vectors[np.nan_to_num(distances[:, 1 : nearest + 1].sum(axis=1), nan=np.inf).argmin()]


@np.errstate(invalid="ignore", over="ignore")
def _squared_distances(rows: np.ndarray) -> np.ndarray:
    """Between all pairs, by one product of matrices. It changes the rows."""
    # About the row of median length, which no minority can push so far out that the distances drown in rounding.
    rows -= rows[np.argsort(np.einsum("ij,ij->i", rows, rows))[(len(rows) - 1) // 2]].copy()
    products = rows @ rows.T
    return np.add.outer(products.diagonal(), products.diagonal()) - 2 * products


def _own(*vectors: np.ndarray, rule: Callable[..., Any], weights: list[float]) -> Any:
    merged = np.asarray(rule(np.stack(vectors), np.array(weights, float)))
    if merged.shape != vectors[0].shape:
        raise RunError(
            f"protocol.aggregate must return one vector of {len(vectors[0]):,} numbers, not the shape {merged.shape}"
        )
    return merged


class Aggregation(ProtocolSettings):
    aggregate: Annotated[Any, *choice_or_function("mean", "median", "trimmed-mean", "krum")] = "mean"
    """How models are merged. `my.py:aggregate` takes `(vectors, weights)`, and returns a vector."""
    trim: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """The share that `trimmed-mean` cuts from each end, which is at least one agency. The default is 0.2."""
    attackers: Annotated[int, Field(ge=0, strict=True)] | None = None
    """How many bad agencies `krum` allows for. By default the most that it can: (n − 3) / 2 of n."""

    @model_validator(mode="after")
    def _can_merge(self) -> Self:
        for key, rule in (("trim", "trimmed-mean"), ("attackers", "krum")):
            if getattr(self, key) is not None and self.aggregate != rule:
                raise ValueError(f'`{key}` applies only to aggregate = "{rule}"')
        if self.aggregate != "mean" and getattr(self, "encryption", "none") != "none":
            raise ValueError(f"`{self.aggregate}` compares the agencies' models, and `encryption` hides them")
        return self

    def merged(self, site: Site, answers: Answers) -> Value:
        # Only the mean works on models that the site cannot read.
        return answers.mean() if self.aggregate == "mean" else self.robustly(site, answers.part())

    def robustly(self, site: Site, models: Sequence[Value]) -> Value:
        weights = [model.samples for model in models]
        keys: dict = self.model_dump(include={"trim", "attackers"}, exclude_none=True)
        rule: Any = {"median": median, "trimmed-mean": trimmed_mean, "krum": krum}.get(self.aggregate, _own)
        if rule is _own:
            keys = {"rule": self.aggregate.load(), "weights": weights}
        return site.map(rule, *models, kind="model", samples=sum(weights), **keys)

    @property
    def fewest_merged(self) -> int:
        """With fewer models, the good ones would not outnumber the bad."""
        is_robust = isinstance(self.aggregate, str) and self.aggregate != "mean"
        return 2 * (self.attackers or 0) + 3 if is_robust else 1

    def merged_at_once(self, setup: Setup) -> int:
        """The models that the rule can count on."""
        return self.at_once(len(setup.trainers))

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        if (needed := self.fewest_merged) > 1 and (merged := self.merged_at_once(setup)) < needed:
            raise InputError(
                f"protocol.aggregate = {self.aggregate} needs at least {needed:,} models to tell the bad from "
                f"the good, and here it waits for only {merged:,}"
            )
