"""The figures of Fierimonte et al., and their twins in simulated seconds."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from netsim.errors import InputError, suggest

from ..comparison import Comparison, Readable, Where, has
from . import style

_PER_BATCH = {
    "iterations": ("iterations", "Consensus iterations", None),
    "seconds": ("seconds", "Time per batch", "s"),
    "lag": ("lag_s", "Lag behind the data", "s"),
}


def per_batch(
    results: Readable,
    ax: Axes | None = None,
    *,
    y: Literal["iterations", "seconds", "lag"] = "iterations",
    where: Where | None = None,
) -> Axes:
    """Each batch's iterations (the paper's figure 1), its seconds, or its lag behind its arrival."""
    if y not in _PER_BATCH:
        raise InputError(f"y = {y!r} is unknown; {suggest(y, _PER_BATCH)}")
    column, label, unit = _PER_BATCH[y]
    study = Comparison.of(results)
    points, title = style.few(*study.select(where))
    batches = _batches(study, points)
    batches = style.need(batches if has(batches, column) else pd.DataFrame(), f"{y} per batch")
    ax = style.axes(ax, title)
    for index, point in points.iterrows():
        rows = batches[batches["run"].isin(study.sound_runs(index))].dropna(subset=column)
        if not rows.empty or point["diverged"] or point["failed"]:
            fold = rows.groupby("step")[column].agg(["mean", "min", "max"])
            look = style.look(study, point["label"])
            style.draw_curve(
                ax, fold.index, fold["mean"], fold["min"], fold["max"], look, style.flagged(point)
            )
    style.scale(ax.xaxis, " or ".join(batches["step_unit"].unique()).capitalize(), whole=True)
    style.scale(ax.yaxis, label, unit)
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    style.legend(ax)
    return ax


def disagreement(
    results: Readable,
    ax: Axes | None = None,
    *,
    x: Literal["iteration", "time"] = "iteration",
    batch: int | None = None,
    where: Where | None = None,
) -> Axes:
    """Relative network disagreement within one batch, by default the first (the paper's figure 2).

    Seeds fold into a geometric mean, as suits the axis, for as many iterations as all of them ran.
    """
    if x not in ("iteration", "time"):
        raise InputError(f"x = {x!r} is unknown; {suggest(x, ['iteration', 'time'])}")
    study = Comparison.of(results)
    points, title = style.few(*study.select(where))
    table = style.need(study.results.convergence, "record of consensus")
    batch = table["step"].min() if batch is None else batch
    table = style.need(table[table["step"] == batch], f"batch {batch}")
    ax = style.axes(ax, style.joined(title, f"batch {batch}"))
    for index, point in points.iterrows():
        rows = table[table["run"].isin(study.sound_runs(index))].drop_duplicates(["run", "iteration"])
        if rows.empty and not (point["diverged"] or point["failed"]):
            continue
        # Exact agreement, as on a complete graph, is drawn at the limit of double precision.
        logs = np.log10(rows["disagreement"].astype(float).clip(lower=np.finfo(float).eps ** 2))
        fold = logs.groupby(rows["iteration"]).agg(["mean", "min", "max", "count"])
        fold = fold[fold["count"] == rows["run"].nunique()]
        xs = fold.index if x == "iteration" else rows.groupby("iteration")["time_s"].mean()[fold.index]
        look, label = style.look(study, point["label"]), style.flagged(point)
        style.draw_curve(ax, xs, 10 ** fold["mean"], 10 ** fold["min"], 10 ** fold["max"], look, label)
    if x == "iteration":
        style.scale(ax.xaxis, "Consensus iteration", whole=True)
    else:
        style.scale(ax.xaxis, "Simulated time in consensus", "s")
    style.scale(ax.yaxis, "Relative disagreement", log=True)
    style.legend(ax)
    return ax


def _batches(study: Comparison, points: pd.DataFrame) -> pd.DataFrame:
    """The points' evaluations that followed a consensus, with the seconds per batch since the one before."""
    metrics = study.results.metrics
    if not has(metrics, "iterations"):
        return pd.DataFrame()
    rows = metrics[metrics["run"].isin(study.runs["run"][study.runs["point"].isin(points.index)])]
    elapsed = rows["time_s"] - rows.groupby("run")["time_s"].shift(fill_value=0)
    steps = rows["step"] - rows.groupby(["run", "stage"])["step"].shift(fill_value=0)
    rows = rows.assign(seconds=elapsed / steps)[steps > 0].dropna(subset="iterations")
    return rows[rows["stage"] == rows.groupby("run")["stage"].transform("max")]
