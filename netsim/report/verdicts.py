"""Who won in each setting. Competitors meet the same data and graph under each seed, so they are compared in pairs."""

from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from netsim.metrics import Metric

_CONFIDENCE = 0.95
_ROUNDING = 1e-9


class Verdict(NamedTuple):
    kind: Literal["won", "tied", "close", "alone", "unlike", "none"]
    """`alone` if no rival got there with every seed; `unlike` if the runs are not of a quality to be raced."""
    points: tuple[int, ...] = ()
    """The best on average, and then those that it did not beat."""
    names: tuple[str, ...] = ()

    @property
    def decided(self) -> bool:
        return self.kind in ("won", "tied")


def against_the_leader(runs: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """For each point with a `rank`, how it did seed by seed against the best of its setting.

    A lead counts if Student's paired test is 95% sure of its sign. Times are compared by their ratios.
    """
    ranked = points.dropna(subset="rank")
    leaders = ranked.groupby("setting")["rank"].idxmin()
    runs = runs[runs["point"].isin(ranked.index)]
    timed = ~runs["point"].map(points["budgeted"]).astype(bool)
    runs = runs.assign(merit=np.log(runs["seconds"].clip(lower=1e-300)).where(timed, runs["shortfall"]))
    best = runs[runs["point"].isin(leaders)].groupby(["setting", "pair"])["merit"].mean().rename("best")
    behind = (runs["merit"] - runs.join(best, on=["setting", "pair"])["best"]).dropna()
    behind = behind.where(behind.abs() > _ROUNDING, 0.0)
    pairs = behind.groupby(runs["point"]).agg(["mean", "std", "count", "min", "max"])
    doubt = 0.0
    if (pairs["count"] > 1).any():
        from scipy.special import stdtrit

        doubt = (stdtrit(pairs["count"] - 1, _CONFIDENCE) * pairs["std"] / np.sqrt(pairs["count"])).fillna(0)
    ratios = np.exp(
        pairs[["min", "max"]].reindex(points.index).where(~points["budgeted"], axis=0).clip(upper=700)
    )
    return pd.DataFrame(
        {
            "beaten": (pairs["mean"] > doubt).reindex(points.index, fill_value=False),
            "level": ((pairs["min"] == 0) & (pairs["max"] == 0)).reindex(points.index, fill_value=False),
            "upsets": (behind < 0).groupby(runs["point"]).sum(),
            "ratio": (ranked["score"] / ranked["setting"].map(leaders.map(points["score"]))).where(
                ~ranked["budgeted"]
            ),
            "ratio_low": ratios["min"],
            "ratio_high": ratios["max"],
        },
        points.index,
    )


def judge(points: pd.DataFrame) -> dict[int, Verdict]:
    """Each setting's verdict."""
    verdicts = dict.fromkeys(points["setting"].tolist(), Verdict("none"))
    columns = ["setting", "label", "beaten", "level", "target", "budgeted", "metric", "quality", "guessing"]
    ranked = points.dropna(subset="rank").sort_values(["setting", "rank"], kind="stable")[columns]
    for setting, rows in groupby(ranked.reset_index().to_dict("records"), itemgetter("setting")):
        field = list(rows)
        front = [field[0], *(row for row in field[1:] if not row["beaten"])]
        kind: Any = "won" if len(front) == 1 else "tied" if all(row["level"] for row in front) else "close"
        if len(field) == 1:
            kind = "alone"
        elif pd.isna(field[0]["target"]) and _unlike(front, field):
            kind = "unlike"
        verdicts[setting] = Verdict(kind, *(tuple(row[key] for row in front) for key in ("point", "label")))
    return verdicts


def _unlike(front: list[Any], field: list[Any]) -> bool:
    """With no target, being first means little for a model that is useless, or clearly worse than a rival's."""
    if front[0]["budgeted"]:
        return bool(front[0]["guessing"]) or len({row["metric"] for row in field}) > 1
    return any(
        ours["guessing"] or clearly_better(ours["metric"], theirs["quality"], ours["quality"])
        for ours in front
        for theirs in field
        if ours["metric"] is not None and theirs["metric"] is ours["metric"]
    )


def clearly_better(metric: Metric, ours: float, theirs: float) -> bool:
    """By 5%. On a scale from 0 to 1 it is two points, or a quarter of the other's shortfall, down to half a point."""
    if metric.bounds == (0, 1):
        margin = min(0.02, max(0.005, (1 - theirs if metric.rising else theirs) / 4))
    else:
        margin = 0.05 * abs(theirs)
    return (ours - theirs if metric.rising else theirs - ours) > margin
