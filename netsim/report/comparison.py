"""A study seen as a race: competitors under conditions, with seeds folded into means and ranges."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from netsim.errors import InputError, suggest
from netsim.metrics import Metric
from netsim.results.results import Results

from .keys import DEFAULT, Key, read_keys, split_keys
from .verdicts import Verdict, against_the_leader, judge

Readable: TypeAlias = "Results | Comparison"
"""A page compares once, and passes that on to each of its parts."""

Where: TypeAlias = Mapping[str, Any]
"""Values of swept keys, by column."""

BROKEN = ("diverged", "failed")
QUALITIES = {"quality": "", **{name: f"{name}_" for name in ("worst", "mean_site", "worst_site", "twin")}}
"""Whatever a run's metric, its scores are in these columns, which come from the summary's with these prefixes."""
MEASURES = (
    *("time_s", "bytes_sent", "time_to_target_s", "iterations", "lag_s", "epsilon", "passes", "twin_passes"),
    *("energy_j", "energy_to_target_j", "cost", "cost_to_target", "speedup", "speedup_formula"),
    *QUALITIES,
)
_CIRCUMSTANCES = ("n_ratio", "model_ratio", "agencies", "constant_score")
_MOST_FEATURED = 8


def has(table: pd.DataFrame, column: str) -> bool:
    return column in table and bool(table[column].notna().any())


def metrics_of(points: pd.DataFrame) -> list[Metric]:
    return list(dict.fromkeys(filter(None, points["metric"])))


def unequal_work(points: pd.DataFrame) -> bool:
    """Whether, with no score to judge them by, rivals make clearly different passes over the data."""
    passes = points.groupby("setting")["passes"]
    return not has(points, "quality") and bool((passes.max() > 1.1 * passes.min()).any())


def setbacks(point: Any) -> str:
    """What kept a point from having a time, such as `not reached` or `1 of 3 diverged`. Or empty."""
    counts = {"not reached": point["missed"], "diverged": point["diverged"], "failed": point["failed"]}
    seeds = point["seeds"]
    return ", ".join(word if n == seeds else f"{n} of {seeds} {word}" for word, n in counts.items() if n)


def _with_qualities(runs: pd.DataFrame, measures: list[Metric]) -> pd.DataFrame:
    """Each run's scores under names that do not depend on its metric, and that metric's place in the list."""
    scores = pd.DataFrame(np.nan, runs.index, [*QUALITIES, "measure", "shortfall"])
    for place, metric in enumerate(measures):
        own = runs.reindex(columns=[prefix + metric.name for prefix in QUALITIES.values()]).astype(float)
        own = own.set_axis(list(QUALITIES), axis=1).assign(measure=float(place))
        own["shortfall"] = -own["quality"] if metric.rising else own["quality"]
        scores = scores.mask(own["quality"].notna(), own, axis=0)
    return runs.drop(columns=list(scores), errors="ignore").join(scores)


class Comparison:
    """`runs` is the summary with a `label` and a `point`. `points` has a row for each label and setting."""

    def __init__(self, results: Results) -> None:
        self.results = results
        runs, self.keys = read_keys(results.summary, results.manifest["axes"])
        self._measures = [metric for name, metric in results.measures.items() if name in runs]
        self.runs = runs = _with_qualities(runs, self._measures)
        self.naming, self.conditions = split_keys(runs, self.keys)
        for column in (*MEASURES, *_CIRCUMSTANCES, "target", "until_s"):
            runs[column] = runs[column].astype(float) if column in runs else np.nan
        if results.manifest.get("timing_only"):
            runs["target"] = np.nan
        runs["label"] = self.labels(self.naming)
        columns = [key.column for key in self.conditions]
        runs["setting"] = runs.groupby(columns, sort=False).ngroup() if columns else 0
        runs["point"] = runs.groupby(["setting", "label"], sort=False).ngroup()
        # Cases that each bring a seed of their own still make one pair.
        seeded = any(axis["column"] == "seed" for axis in results.manifest["axes"])
        runs["pair"] = runs["seed"] if seeded else 0
        self.competitors: list[str] = runs["label"].drop_duplicates().tolist()
        local = self.having("baseline").groupby(runs["label"]).all()
        self.baselines: list[str] = [] if local.all() else local.index[local].tolist()
        self.points = self._fold()
        self.seeds = int(self.points["seeds"].max())

    @classmethod
    def of(cls, results: Readable) -> "Comparison":
        return results if isinstance(results, Comparison) else cls(results)

    def having(self, trait: str) -> pd.Series:
        """For each run, whether its protocol has this trait."""
        traits = self.results.manifest["traits"]
        return self.runs["protocol"].isin([name for name in traits if trait in traits[name]])

    def labels(self, naming: list[Key]) -> list[str]:
        """Each run's name, made of the given keys."""
        if not naming:
            cases = has(self.runs, "case") and all(key.column != "case" for key in self.conditions)
            return list(self.runs["case" if cases else "protocol"].astype(object).fillna("traffic"))
        rows = zip(*(self.runs[key.column] for key in naming), strict=True)
        return [
            ", ".join(key.phrase(v) for key, v in zip(naming, row, strict=True) if v != DEFAULT) or DEFAULT
            for row in rows
        ]

    def _fold(self) -> pd.DataFrame:
        runs = self.runs
        sound = ~runs["status"].isin(BROKEN)
        identity = ["point", "setting", "label", "run", *(key.column for key in self.keys)]
        # A point is shown by its first seed that ran to its end.
        first = pd.concat([runs[sound], runs[~sound]]).drop_duplicates("point")
        points = first[identity].set_index("point").sort_index()
        points["seeds"] = runs.groupby("point").size()
        for column, status in (("missed", "not-reached"), ("diverged", "diverged"), ("failed", "failed")):
            points[column] = (runs["status"] == status).groupby(runs["point"]).sum()

        settled = runs.groupby("point")[["target", "until_s", "measure"]].first()
        points[["target", "until_s"]] = settled[["target", "until_s"]]
        metrics = [None if np.isnan(place) else self._measures[int(place)] for place in settled["measure"]]
        points["metric"] = pd.Series(metrics, points.index, dtype=object)
        racing = points["target"].notna()
        points["budgeted"] = points["until_s"].notna() & ~racing
        runs["seconds"] = runs["time_to_target_s"].where(runs["point"].map(racing), runs["time_s"])
        folded = [*MEASURES, *_CIRCUMSTANCES, "seconds", "shortfall"]
        grouped = runs[folded].where(sound, axis=0).groupby(runs["point"])
        ends = grouped.min().add_suffix("_low"), grouped.max().add_suffix("_high")
        points = pd.concat([points, grouped.mean(), *ends], axis=1).copy()

        # A mean over only the seeds that got there would flatter an unreliable competitor.
        complete = points[["missed", "diverged", "failed"]].sum(axis=1) == 0
        # Where only some have a target, finishing is no way to beat them.
        comparable = racing == racing.groupby(points["setting"]).transform("any")
        for suffix in ("", "_low", "_high"):
            points["score" + suffix] = points["seconds" + suffix].where(complete & comparable)
        points["budgeted"] = points["budgeted"].groupby(points["setting"]).transform("any")
        rank = points["score"].mask(points["budgeted"], points["shortfall"])
        points["rank"] = rank.where(points["score"].notna() & ~points["label"].isin(self.baselines))
        constant = points["constant_score"] * [-1 if metric and metric.rising else 1 for metric in metrics]
        points["guessing"] = points["shortfall"] >= constant - 1e-3 * constant.abs()
        return points.join(against_the_leader(runs, points))

    @cached_property
    def contenders(self) -> pd.DataFrame:
        return self.points[~self.points["label"].isin(self.baselines)]

    @cached_property
    def verdicts(self) -> dict[int, Verdict]:
        return judge(self.points)

    @cached_property
    def leaders(self) -> pd.DataFrame:
        """The best point on average of each setting in which any got there with every seed."""
        return self.points.loc[[verdict.points[0] for verdict in self.verdicts.values() if verdict.points]]

    @cached_property
    def featured_runs(self) -> list[int]:
        """The featured run, and then its rivals in that setting, the best first."""
        rivals = self.contenders[self.contenders["setting"] == self.featured["setting"]]
        runs = rivals.sort_values("rank", kind="stable").dropna(subset="time_s")["run"]
        return list(dict.fromkeys([int(self.featured["run"]), *runs.tolist()]))[:_MOST_FEATURED]

    @cached_property
    def featured(self) -> pd.Series:
        """The point that stands for the study: the leader in the middle of the sweep."""
        choices = self.leaders, *(self.contenders.dropna(subset=column) for column in ("seconds", "time_s"))
        rows = next((rows for rows in choices if not rows.empty), self.contenders)
        for key in self.conditions:
            left = set(rows[key.column])
            present = [value for value in key.values if value in left]
            rows = rows[rows[key.column] == present[len(present) // 2 if key.numeric else 0]]
        return rows.iloc[0]

    def key(self, column: str) -> Key:
        for key in self.keys:
            if key.column == column:
                return key
        known = [key.column for key in self.keys]
        raise InputError(f"`{column}` was not swept; " + (suggest(column, known) if known else "nothing was"))

    def select(self, where: Where | None, free: Collection[str] = ()) -> tuple[pd.DataFrame, str]:
        """The points of one slice of the sweep, and words for that slice.

        A condition that is neither in `where` nor `free` takes the featured point's value.
        """
        points, where = self.points, where or {}
        for column, wanted in where.items():
            value = self.key(column).find(wanted)
            points = points[points[column] == value]
        if points.empty:
            raise InputError(f"no run has all of {dict(where)}; leave one out")
        pinned = [key for key in self.conditions if key.column not in free]
        for key in pinned:
            usual = points[key.column] == self.featured[key.column]
            points = points[usual if usual.any() else points[key.column] == points[key.column].iloc[0]]
        return points, self.describe(points.iloc[0], pinned)

    def describe(self, row: Any, keys: list[Key] | None = None) -> str:
        keys = self.conditions if keys is None else keys
        return ", ".join(key.phrase(row[key.column]) for key in keys)

    def run(self, run: int | None) -> pd.Series:
        """A row of `runs`: by default the featured one."""
        rows = self.runs[self.runs["run"] == (self.featured["run"] if run is None else run)]
        if rows.empty:
            raise InputError(f"there is no run {run}; the runs are 0 to {self.runs['run'].max()}")
        return rows.iloc[0]

    def title(self, run: int | None) -> str:
        row = self.run(run)
        seed = f"seed {row['seed']}" if self.seeds > 1 else ""
        return ", ".join(part for part in (row["label"], self.describe(row), seed) if part)

    def rows(self, table: str, run: int | None) -> pd.DataFrame:
        """One run's rows of a table of the results."""
        frame = getattr(self.results, table)
        return frame if frame.empty else frame[frame["run"] == self.run(run)["run"]]

    def sound_runs(self, point: Any) -> pd.Series:
        """The runs of a point that neither diverged nor failed."""
        return self.runs["run"][(self.runs["point"] == point) & ~self.runs["status"].isin(BROKEN)]

    def varies(self, measure: str, key: Key) -> bool:
        """Whether a measure changes along a key, all else being equal."""
        others = [other.column for other in self.naming + self.conditions if other != key]
        grouped = self.points.groupby(others or (lambda _: 0))[measure]
        return bool((grouped.max() - grouped.min() > 1e-9 * grouped.max().abs()).any())
