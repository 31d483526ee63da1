"""The speed-up formula of Verma et al. beside the simulation."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from netsim import formula
from netsim.errors import counted

from ..comparison import Comparison, Readable, Where
from ..keys import Key
from ..wording import number
from . import style

AGENCIES = "agencies.count"
_MOST_COUNTS = 7


def speedup_curves(results: Readable, ax: Axes | None = None, *, where: Where | None = None) -> Axes:
    """Speed-up at equal passes against N (the paper's figure 4): formula lines and simulated points.

    Where the number of agencies was swept there is a line for each, for one competitor: the first that is
    not centralized, or the one that `where` names. Otherwise there is a line for each competitor.
    """
    study = Comparison.of(results)
    along = n_key(study)
    points, title = study.select(where, free=[AGENCIES, *([along.column] if along else [])])
    points = style.need(points.dropna(subset=["speedup", "n_ratio"]), "run to compare with centralized")
    if any(key.column == AGENCIES for key in study.conditions):
        title = style.joined(points["label"].iloc[0], title)
        points = points[points["label"] == points["label"].iloc[0]]
        counts = style.spaced(sorted(points["agencies"].unique()), _MOST_COUNTS)
        shades = colormaps["viridis"](np.linspace(0, 0.85, len(counts)))
        lines = [
            (
                counted(int(n), "agency", "agencies"),
                {"color": shade, "marker": marker},
                points[points["agencies"] == n],
            )
            for n, shade, marker in zip(counts, shades, style.MARKERS, strict=False)
        ]
    else:
        points, title = style.few(points, title)
        lines = [(name, style.look(study, name), line) for name, line in points.groupby("label", sort=False)]

    ax = style.axes(ax, title)
    one_formula = len(points[["agencies", "model_ratio"]].round(9).drop_duplicates()) == 1
    for name, look, line in lines:
        line = line.sort_values("n_ratio")
        n, predicted = line["n_ratio"].to_numpy(), line["speedup_formula"].to_numpy()
        if np.allclose(line["model_ratio"], line["model_ratio"].iloc[0], atol=0) and n[0] > 0:
            n = np.geomspace(n[0] / 1.2, n[-1] * 1.2, 80)
            agencies, model_ratio = int(line["agencies"].iloc[0]), line["model_ratio"].iloc[0]
            predicted = np.array([formula.speedup(value, agencies, model_ratio) for value in n])
        ax.plot(n, predicted, color=style.GREY if one_formula else look["color"], linewidth=1.2)
        simulated = line["speedup"], line["speedup_low"], line["speedup_high"]
        style.draw_points(ax, line["n_ratio"], *simulated, {**look, "linestyle": ""}, name)
    ax.axhline(1, color=style.INK, linestyle=":", linewidth=1)
    style.scale(ax.xaxis, "N, network time over compute time", log=True)
    style.scale(ax.yaxis, "Speed-up at equal passes", "×", log=True)
    key = [
        (Line2D([], [], color=style.GREY, linewidth=1.2), "formula"),
        (Line2D([], [], color=style.GREY, marker="o", markersize=4, linestyle=""), "simulated"),
    ]
    style.legend(ax, key)
    return ax


def n_key(study: Comparison) -> Key | None:
    """The swept key that moves N."""
    moving = [key for key in study.conditions if key.column != AGENCIES and key.numeric]
    return max(
        (key for key in moving if study.varies("n_ratio", key)), key=lambda key: len(key.values), default=None
    )


def audit_waterfall(results: Readable, ax: Axes | None = None, *, run: int | None = None) -> Axes:
    """From the formula's speed-up to the simulated one, a cause at a time."""
    study = Comparison.of(results)
    if run is None:
        twinned = study.select(None)[0]
        twinned = twinned[twinned["run"].isin(study.results.audit["run"])]
        run = style.need(twinned, "run with a centralized twin")["run"].iloc[0]
    steps = style.need(study.rows("audit", run), f"audit of run {run}").dropna(subset="speedup")
    if steps["step"].tolist()[-2:] == ["more passes", "simulated"]:  # as format 1 has it
        steps = steps.replace({"step": {"simulated": "to the target"}})
    # A cause too small for the totals' three digits only lengthens the list.
    totals = steps["step"].isin(["formula", "simulated", "to the target"])
    steps = steps.assign(total=totals)[totals | (steps["change"].abs() > 5e-4 * steps["speedup"])].copy()
    steps["step"] = steps["step"].mask(
        (steps["step"] == "more passes") & (steps["change"] > 0), "fewer passes"
    )
    ax = style.axes(ax, study.title(run))
    ax.grid(False, axis="y")
    levels = steps["speedup"].to_numpy(float)
    for row, (level, total) in enumerate(zip(levels, steps["total"], strict=True)):
        before = 0 if total else levels[row - 1]
        change = level - before
        colour = style.GREY if total else style.BLUE if change > 0 else style.VERMILION
        ax.barh(row, change, 0.62, left=before, color=colour)
        text = f"{number(level)}×" if total else ("+" if change > 0 else "−") + number(abs(change))
        label = ax.annotate(text, (max(level, before), row), (4, 0), textcoords="offset points", va="center")
        label.set(size=style.SMALL, bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5})
        if row < len(levels) - 1:
            ax.vlines(level, row - 0.31, row + 1.31, color=style.INK, linewidth=0.6)
    ax.axvline(1, color=style.INK, linestyle=":", linewidth=1)
    style.name_ticks(ax.yaxis, range(len(steps)), list(steps["step"]))
    ax.set(xlim=(0, 1.3 * max(levels.max(), 1)), ylim=(len(steps) - 0.4, -0.6))
    style.scale(ax.xaxis, "Speed-up over centralized", "×")
    return ax
