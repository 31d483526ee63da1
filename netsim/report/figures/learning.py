"""How good the models are: as they learn, and class by class."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from netsim.errors import InputError, suggest

from ..comparison import Comparison, Readable, Where
from . import style

_COLUMNS = {"time": "time_s", "step": "step", "bytes": "bytes_sent"}
_MOST_POINTS = 2000
_MOST_CLASSES = 20


def learning_curves(
    results: Readable,
    ax: Axes | None = None,
    *,
    x: Literal["time", "step", "bytes"] = "time",
    where: Where | None = None,
    metric: str | None = None,
    step_unit: str | None = None,
) -> Axes:
    """The test score against simulated time, steps or bytes sent, with a curve for each competitor.

    Rounds, visits and optimizer steps do not compare, so against steps only those that count in one
    `step_unit` are curves, and a centralized or one-shot run that counts otherwise is a level line at its final value.
    """
    if x not in _COLUMNS:
        raise InputError(f"x = {x!r} is unknown; {suggest(x, _COLUMNS)}")
    study = Comparison.of(results)
    points, title = style.few(*study.select(where))
    measure = style.choose_metric(points, metric)
    points = points[[each in (measure, None) for each in points["metric"]]]
    if x == "step":
        units = step_units(study, points)
        if step_unit not in (None, *units):
            raise InputError(f"no run counts in {step_unit!r}; {suggest(str(step_unit), units)}")
        step_unit = step_unit or units[0]
    ax = style.axes(ax, title)

    ends = []
    for index, point in points.iterrows():
        look, label = style.look(study, point["label"]), style.flagged(point)
        sound = study.sound_runs(index)
        rows = _evaluations(study, [point["run"]] if sound.empty else sound, measure.name)
        if x == "step":
            rows = _counted_in(rows, step_unit)
        if not rows.empty:
            xs, values = _curves(rows, _COLUMNS[x], measure.name)
            mean = values.mean(axis=0)
            style.draw_curve(ax, xs, mean, values.min(axis=0), values.max(axis=0), look, label)
            ends.append(xs[-1])
            if sound.empty:
                ax.plot(xs[-1], mean[-1], "x", color=look["color"], markersize=9)
        elif sound.empty:
            style.draw_curve(ax, [], [], [], [], look, label)
        elif study.having("roundless")[study.run(point["run"]).name] and pd.notna(point["quality"]):
            level = {"color": look["color"], "linestyle": (0, (5, 2)), "linewidth": 1.2}
            ax.axhline(point["quality"], **level, label=f"{label}, final", gid=style.NAMED)
    for target in points["target"].dropna().unique()[:1]:
        ax.axhline(target, color=style.INK, linestyle=":", linewidth=1, label="target", gid=style.NAMED)
    for constant in points["constant_score"][points["guessing"]].iloc[:1]:
        ax.axhline(
            constant, color=style.GREY, linestyle="-.", linewidth=1, label="constant guess", gid=style.NAMED
        )

    if x == "step":
        style.scale(ax.xaxis, str(step_unit).capitalize(), whole=True)
    else:
        label, unit = ("Simulated time", "s") if x == "time" else ("Data sent", "B")
        log = style.wide([end for end in ends if end], 8)
        style.scale(ax.xaxis, label, unit, log=log)
        if not log:
            ax.set_xlim(left=-0.02 * ax.get_xlim()[1])
    style.metric_axis(ax, measure)
    style.legend(ax)
    return ax


def step_units(study: Comparison, points: pd.DataFrame) -> list[str]:
    """What these points count their steps in, those that the papers plot first."""
    metrics = study.results.metrics
    runs = study.runs["run"][study.runs["point"].isin(points.index)]
    last = metrics[metrics["run"].isin(runs)].groupby("step_unit", sort=False)["step"].max()
    # One-shot's single round makes no curve, so it gets no axes of its own.
    units = last.index[last > 1] if (last > 1).any() else last.index
    return sorted(units, key=lambda unit: unit == "step")


def class_accuracy(results: Readable, ax: Axes | None = None, *, where: Where | None = None) -> Axes:
    """The final model's accuracy on each class. Of many classes, the worst."""
    study = Comparison.of(results)
    points, title = style.few(*study.select(where))
    classes = style.need(study.results.classes, "accuracy per class")
    folded = {}
    for index, point in points.iterrows():
        rows = classes[classes["run"].isin(study.sound_runs(index))]
        if not rows.empty:
            grouped = rows["accuracy"].groupby(rows["label"].astype(str), sort=False)
            folded[point["label"]] = grouped.agg(["mean", "min", "max"])
    means = style.need(
        pd.DataFrame({label: fold["mean"] for label, fold in folded.items()}), "accuracy per class"
    )
    names = means.index
    if len(names) > _MOST_CLASSES:
        title = style.joined(title, f"the worst {_MOST_CLASSES} of {len(names):,} classes")
        names = means.min(axis=1).nsmallest(_MOST_CLASSES).index

    ax = style.axes(ax, title)
    ax.grid(False, axis="x")
    width, entries = 0.8 / len(folded), []
    for slot, (label, fold) in enumerate(folded.items()):
        fold, colour = fold.reindex(names), style.look(study, label)["color"]
        centres = np.arange(len(names)) - 0.4 + (slot + 0.5) * width
        ax.bar(centres, fold["mean"], width, color=colour)
        if (fold["max"] > fold["min"]).any():
            ax.vlines(centres, fold["min"], fold["max"], color=style.INK, linewidth=0.7, label=style.RANGE)
        entries.append((Patch(color=colour), label))
    crowded = len(names) * max(map(len, names)) > 40
    style.name_ticks(ax.xaxis, range(len(names)), list(names), rotation=90 if crowded else 0)
    ax.set(xlabel="Class", ylabel="Final accuracy (%)", ylim=(0, 1))
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.6g}")
    if crowded:
        style.legend(ax, entries, loc="lower right")
    else:
        style.legend_below(ax, entries)
    return ax


def _evaluations(study: Comparison, runs: "pd.Series | list[int]", metric: str) -> pd.DataFrame:
    metrics = study.results.metrics
    return metrics[metrics["run"].isin(runs)].dropna(subset=metric)


def _counted_in(rows: pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """The evaluations that count in `unit`, with the count carried on from one stage to the next."""
    rows = rows[rows["step_unit"] == unit]
    lengths = rows.groupby(["run", "stage"])["step"].max()
    before = (lengths.groupby("run").cumsum() - lengths).rename("before")
    return rows.assign(step=rows["step"] + rows.join(before, on=["run", "stage"])["before"])


def _curves(rows: pd.DataFrame, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """Where the evaluations fell on average, and each seed's values there.

    Where some seeds stopped early they are each one's latest evaluation at each x, since dropping
    those that stopped would leave only the slow ones.
    """
    curves = [(run[x].to_numpy(float), run[y].to_numpy(float)) for _, run in rows.groupby("run")]
    if len({len(xs) for xs, _ in curves}) == 1:
        grid, values = np.mean([xs for xs, _ in curves], axis=0), np.array([ys for _, ys in curves])
    else:
        grid = np.unique(rows[x].to_numpy(float))
        grid = np.array(style.spaced(list(grid[grid >= max(xs[0] for xs, _ in curves)]), _MOST_POINTS))
        values = np.array([ys[np.searchsorted(xs, grid, "right") - 1] for xs, ys in curves])
    return grid, values
