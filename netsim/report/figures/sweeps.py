"""Outcomes against the swept keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy

from netsim.errors import InputError
from netsim.units import show

from ..comparison import Comparison, Readable, Where, setbacks
from ..keys import Key
from ..sentences import goal
from ..trends import handovers, main_key
from ..verdicts import Verdict
from ..wording import estimate, named
from . import style
from .lettering import shortened, verbatim


def time_to_target(
    results: Readable, ax: Axes | None = None, *, key: str | None = None, where: Where | None = None
) -> Axes:
    """Time to the target, or to finish where there is none, against a swept key; with no `key`, side by side.

    Where only some seeds got there, their mean is a hollow marker. Where none did, a cross lies above the axes.
    """
    study = Comparison.of(results)
    points, title = style.few(*study.select(where, free=[key] if key else []))
    label = f"Time to {goal(points) or 'finish'}"
    if key is None:
        return _side_by_side(study, style.axes(ax, title), points, label)

    ax = style.axes(ax, title, pad=6 + 7 * points["label"][points["seconds"].isna()].nunique())
    along, crosses, entries = study.key(key), 0, {}
    timed = []
    for name, look, x, line in _lines(study, points, along):
        curve = style.draw_points(ax, x, line["score"], line["seconds_low"], line["seconds_high"], look, name)
        timed.append((curve, set(line["run"])))
        if (some := line["score"].isna() & line["seconds"].notna()).any():
            hollow = {**look, "linestyle": "", "markerfacecolor": "white", "markersize": 5}
            ax.plot(x[some], line["seconds"][some], **hollow)
            entries["only some seeds got there"] = Line2D(
                [], [], color=style.INK, marker="o", mfc="white", ls=""
            )
        if (none := line["seconds"].isna()).any():
            crosses += 1
            above = offset_copy(ax.get_xaxis_transform(), ax.figure, y=7 * crosses - 2, units="points")  # type: ignore[arg-type]
            ax.plot(
                x[none], np.ones(none.sum()), "x", color=look["color"], ms=5, transform=above, clip_on=False
            )
            counts = {"not reached": "missed", "diverged": "diverged", "failed": "failed"}
            why = " or ".join(word for word, column in counts.items() if points[column].any())
            entries[why] = Line2D([], [], color=style.INK, marker="x", linestyle="")
    for curve, runs in timed if along == main_key(study) else ():
        _bend_at_break_evens(study, curve, runs)
    log = style.wide(points["seconds"], 8)
    style.scale(ax.yaxis, label, "s", log=log)
    if not log:
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    _key_axis(ax, along)
    for rank, value in enumerate(handovers(study, along, points["setting"].iloc[0])):
        entries["break-even"] = ax.axvline(value, color=style.INK, linestyle=":", linewidth=1)
        left = ax.transLimits.transform(ax.transScale.transform((value, 1)))[0] > 0.6
        place = (-3 if left else 3, -2 - 11 * rank)
        options: Any = {"ha": "right" if left else "left", "va": "top", "size": style.SMALL}
        ax.annotate(
            along.text(value), (value, 1), place, ax.get_xaxis_transform(), "offset points", **options
        )
    style.legend(ax, [(handle, name) for name, handle in entries.items()])
    return ax


def _bend_at_break_evens(study: Comparison, curve: Line2D, runs: set[int]) -> None:
    """Straight lines between the swept values would cross somewhere else. Only those values keep markers."""
    evens = study.results.findings.get("break_evens", ())
    bends = [
        (even["value"], even["time_s"]) for even in evens if runs & set(even["runs"]) and "time_s" in even
    ]
    if bends:
        swept = np.asarray(curve.get_xydata())
        points = np.vstack([swept, bends])
        order = points[:, 0].argsort(kind="stable")
        curve.set(data=points[order].T, markevery=(order < len(swept)).tolist())


def final_accuracy(
    results: Readable,
    ax: Axes | None = None,
    *,
    key: str,
    where: Where | None = None,
    metric: str | None = None,
) -> Axes:
    """The final model's score against a swept key."""
    study = Comparison.of(results)
    along = study.key(key)
    points, title = style.few(*study.select(where, free=[key]))
    measure = style.choose_metric(points, metric)
    ax = style.axes(ax, title)
    for name, look, x, line in _lines(
        study, points[[each in (measure, None) for each in points["metric"]]], along
    ):
        broken = [f"{line[status].sum()} {status}" for status in ("diverged", "failed") if line[status].any()]
        name += f" ({', '.join(broken)})" if broken else ""
        style.draw_points(ax, x, line["quality"], line["quality_low"], line["quality_high"], look, name)
    _key_axis(ax, along)
    style.metric_axis(ax, measure, "Final")
    style.legend(ax)
    return ax


def winner_map(
    results: Readable,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    where: Where | None = None,
) -> Axes:
    """Who was fastest at each pair of values of two swept keys: by default, bandwidth and agencies."""
    study = Comparison.of(results)
    spare = [key for key in map_keys(study) if key.column not in (x, y)]
    if len(spare) < (x is None) + (y is None):
        raise InputError(
            "a map of the winner needs two swept keys, such as network.bandwidth and agencies.count"
        )
    across = study.key(x) if x else spare.pop(0)
    up = study.key(y) if y else spare.pop(0)
    points, title = study.select(where, free=[across.column, up.column])
    race = "Best model" if points["budgeted"].any() else f"Fastest to {goal(points) or 'finish'}"
    ax = style.axes(ax, style.joined(race, title), grid=False)

    cells = np.ones((len(up.values), len(across.values), 3))
    colours: dict[str, Any] = {}
    cell_inches = 0.85 * ax.bbox.width / ax.figure.dpi / len(across.values)
    for point in points.drop_duplicates("setting").to_dict("records"):
        row, column = up.values.index(point[up.column]), across.values.index(point[across.column])
        verdict = study.verdicts[point["setting"]]
        cells[row, column] = colour = colours.setdefault(*_cell(study, verdict))
        if cell_inches > 0.42 and len(up.values) <= 7 and verdict.points and not point["budgeted"]:
            time = show(study.points["score"][verdict.points[0]], "s")
            text = time if cell_inches > 0.64 else time.replace(" ", "\n")
            ink = "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 0.5 else "white"
            ax.text(column, row, text, ha="center", va="center", fontsize=style.SMALL, color=ink)
    edges = (np.arange(len(key.values) + 1) - 0.5 for key in (across, up))
    ax.pcolormesh(*edges, cells, edgecolors="white", linewidth=0.8 if max(cells.shape) <= 40 else 0)
    for axis, key, most, gap in ((ax.xaxis, across, 5, "\n"), (ax.yaxis, up, 10, " ")):
        ticks = range(0, len(key.values), -(-len(key.values) // most))
        axis.set_ticks(
            ticks, [key.text(key.values[i]).replace(" ", gap) for i in ticks], fontsize=style.SMALL
        )
        axis.set_label_text(style.key_label(key), parse_math=False)
    ax.spines[:].set_visible(False)
    style.legend_below(ax, [(Patch(color=colour), name) for name, colour in colours.items()])
    return ax


def _cell(study: Comparison, verdict: Verdict) -> tuple[str, Any]:
    """A verdict's words and colour: the leader's own, paler where it shares the lead or has it by default."""
    undecided = {
        "close": ("too close to call", "#BBBBBB"),
        "unlike": ("no winner: unequal quality", style.GREY),
        "none": ("none got there" + " with every seed" * (study.seeds > 1), style.PALE),
    }
    if verdict.kind in undecided:
        words, colour = undecided[verdict.kind]
        return words, to_rgb(colour)
    names = sorted(verdict.names, key=study.competitors.index)
    words, strength = {
        "won": (names[0], 1),
        "tied": (f"{named(names, 3)} (tied)", 1.3 / len(names)),
        "alone": (f"only {names[0]} got there" + " with every seed" * (study.seeds > 1), 0.3),
    }[verdict.kind]
    return words, tuple(1 - strength * (1 - np.array(to_rgb(style.look(study, names[0])["color"]))))


def map_keys(study: Comparison) -> list[Key]:
    """The numeric conditions, with those that make the best map first."""
    numeric = [key for key in study.conditions if key.numeric]
    return sorted(numeric, key=lambda key: (key.unit != "bit/s", key.column != "agencies.count"))


def _lines(
    study: Comparison, points: pd.DataFrame, along: Key
) -> Iterator[tuple[str, dict[str, Any], np.ndarray, pd.DataFrame]]:
    """Each competitor's name, look, positions and points, in order along the key."""
    names = points["label"]
    if along in study.naming:
        rest = study.labels([key for key in study.naming if key != along])
        names = pd.Series(rest, study.runs["run"])[points["run"]].set_axis(points.index)
    places = points[along.column] if along.numeric else points[along.column].map(along.values.index)
    for name, line in points.loc[places.sort_values().index].groupby(names, sort=False):
        look = style.look(study, name) if name in study.competitors else {"color": style.INK, "marker": "o"}
        if not along.numeric:
            look["linestyle"] = ""
        yield name, look, places[line.index].to_numpy(float), line


def _key_axis(ax: Axes, key: Key) -> None:
    if not key.numeric:
        ticks = style.spaced(range(len(key.values)), 12)
        tilt = {"rotation": 25, "ha": "right"} if sum(len(key.values[i]) for i in ticks) > 30 else {}
        style.name_ticks(ax.xaxis, ticks, [key.values[i] for i in ticks], **tilt)
        ax.set_xlabel(style.key_label(key), parse_math=False)
        ax.set_xlim(-0.5, len(key.values) - 0.5)
        return
    whole = all(float(value).is_integer() for value in key.values)
    ax.update_datalim([(key.values[0], 0), (key.values[-1], 0)], updatey=False)
    ax.autoscale_view(scaley=False)
    style.scale(ax.xaxis, style.key_label(key), key.unit, log=style.wide(key.values), whole=whole)
    if key.values[0] == 0 and len(key.values) > 3 and style.wide(key.values[1:], 10):
        ax.set_xscale("symlog", linthresh=key.values[1], linscale=0.3)
        ax.set_xlim(-0.2 * key.values[1], 1.15 * key.values[-1])
        ax.minorticks_off()
        ticks = style.spaced(key.values, 7)
        style.name_ticks(ax.xaxis, ticks, [f"{value:,.4g}" for value in ticks], fontsize=None)


def _side_by_side(study: Comparison, ax: Axes, points: pd.DataFrame, label: str) -> Axes:
    points = points.sort_values(["score", "seconds"], kind="stable")
    ax.grid(False, axis="x")
    for row, point in enumerate(points.to_dict("records")):
        look = {**style.look(study, point["label"]), "linestyle": ""}
        ax.plot(point["seconds"], row, **look, markerfacecolor="white" if setbacks(point) else look["color"])
        if point["seconds_high"] > point["seconds_low"]:
            ends = point["seconds_low"], point["seconds_high"]
            ax.hlines(row, *ends, color=look["color"], linewidth=1.5)
        value = setbacks(point) or estimate(point, "score", "s")
        for text, x, side in ((shortened(point["label"], 52 - len(value)), 0, "left"), (value, 1, "right")):
            ax.text(
                x,
                row - 0.2,
                text,
                transform=ax.get_yaxis_transform(),
                ha=side,
                size=style.SMALL,
                **verbatim(text),
            )
    ax.set_yticks(range(len(points)), [""] * len(points))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set_ylim(len(points) - 0.6, -0.7)
    log = style.wide(points["seconds"])
    if not log:
        ax.set_xlim(0, 1.05 * ax.get_xlim()[1])
    style.scale(ax.xaxis, label, "s", log=log)
    return ax
