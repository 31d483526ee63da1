"""A study seen as a race: competitors under conditions, with seeds folded into means and intervals."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from netsim.errors import InputError, suggest
from netsim.metrics import METRICS
from netsim.results.results import Results

from .keys import DEFAULT, Key, read_keys, split_keys

Readable: TypeAlias = "Results | Comparison"
"""A page compares once, and passes that on to each of its parts."""

Where: TypeAlias = Mapping[str, Any]
"""Values of swept keys, by column."""

BROKEN = ("diverged", "failed")
_MEASURES = (
    *("time_s", "bytes_sent", "time_to_target_s", "iterations", "lag_s", "energy_j", "cost", "target"),
    *("n_ratio", "model_ratio", "speedup", "speedup_formula", "agencies", "passes", "twin_passes"),
    *(prefix + metric for prefix in ("", "worst_", "twin_") for metric in METRICS),
)


def interval(deviation: Any, count: Any) -> np.ndarray:
    """Half the width of Student's 95% interval of a mean. NaN for a single value."""
    count = np.asarray(count, dtype=float)
    if not (count > 1).any():
        return np.full(np.shape(deviation), np.nan)
    from scipy.special import stdtrit

    count = np.where(count > 1, count, np.nan)
    return stdtrit(count - 1, 0.975) * np.asarray(deviation, dtype=float) / np.sqrt(count)


def has(table: pd.DataFrame, column: str) -> bool:
    return column in table and bool(table[column].notna().any())


def metrics_of(table: pd.DataFrame) -> list[str]:
    return [metric for metric in METRICS if has(table, metric)]


def setbacks(point: Any) -> str:
    """What kept a point from having a time, such as `not reached` or `1 of 3 diverged`. Or empty."""
    counts = {"not reached": point["missed"], "diverged": point["diverged"], "failed": point["failed"]}
    seeds = point["seeds"]
    return ", ".join(word if n == seeds else f"{n} of {seeds} {word}" for word, n in counts.items() if n)


def _tied(labels: pd.Series) -> str:
    if len(labels) > 2:
        return f"a {len(labels)}-way tie"
    return " and ".join(labels) + " (tied)" * (len(labels) == 2)


class Comparison:
    """`runs` is the summary with a `label` and a `point`. `points` has a row for each label and setting."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.runs, self.keys = read_keys(results.summary, results.manifest["axes"])
        self.naming, self.conditions = split_keys(self.runs, self.keys)
        self.timing_only = bool(results.manifest.get("timing_only"))
        runs = self.runs
        for column in _MEASURES:
            runs[column] = runs[column].astype(float) if column in runs else np.nan
        if self.timing_only:
            runs["target"] = np.nan
        runs["label"] = self.labels(self.naming)
        columns = [key.column for key in self.conditions]
        runs["setting"] = runs.groupby(columns, sort=False).ngroup() if columns else 0
        runs["point"] = runs.groupby(["setting", "label"], sort=False).ngroup()
        self.competitors: list[str] = runs["label"].drop_duplicates().tolist()
        local = self.having("baseline").groupby(runs["label"]).all()
        self.baselines: list[str] = [] if local.all() else local.index[local].tolist()
        self.points = self._fold()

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

        grouped = runs[list(_MEASURES)].where(sound, axis=0).groupby(runs["point"])
        means = grouped.mean()
        halves = pd.DataFrame(interval(grouped.std(), grouped.count()), means.index, means.columns + "_ci")
        points = pd.concat([points, means, halves], axis=1)
        points["target"] = runs.groupby("point")["target"].first()
        # A mean over only the seeds that got there would flatter an unreliable competitor.
        complete = points[["missed", "diverged", "failed"]].sum(axis=1) == 0
        racing = points["target"].notna()
        # Where only some have a target, finishing is no way to beat them.
        comparable = racing == racing.groupby(points["setting"]).transform("any")
        for suffix in ("", "_ci"):
            time = points["time_to_target_s" + suffix].where(racing, points["time_s" + suffix])
            points["score" + suffix] = time.where(complete & comparable)
        return points

    @cached_property
    def contenders(self) -> pd.DataFrame:
        return self.points[~self.points["label"].isin(self.baselines)]

    @cached_property
    def winners(self) -> pd.DataFrame:
        """The fastest point of each setting in which any has a time. `winner` names all who share that time."""
        timed = self.contenders.dropna(subset="score")
        fastest = timed[timed["score"] <= timed.groupby("setting")["score"].transform("min") * (1 + 1e-9)]
        names = fastest.groupby("setting")["label"].agg(_tied)
        return fastest.drop_duplicates("setting").set_index("setting").assign(winner=names)

    @cached_property
    def featured(self) -> pd.Series:
        """The point that stands for the study: the winner in the middle of the sweep."""
        rows = self.winners.reset_index()
        if rows.empty:
            sound = self.contenders.dropna(subset="time_s")
            rows = self.contenders if sound.empty else sound
        for key in self.conditions:
            present = [value for value in key.values if value in set(rows[key.column])]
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
        seed = f"seed {row['seed']}" if self.points["seeds"].max() > 1 else ""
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
