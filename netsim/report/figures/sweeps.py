"""Outcomes against the swept keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from netsim.errors import InputError
from netsim.units import show

from ..comparison import Comparison, Readable, Where, setbacks
from ..keys import Key
from ..sentences import goal
from ..wording import estimate
from . import style


def time_to_target(
    results: Readable, ax: Axes | None = None, *, key: str | None = None, where: Where | None = None
) -> Axes:
    """Time to the target, or to finish where there is none, against a swept key; with no `key`, as bars.

    A point at which any seed fell short, diverged or failed has no time, and is a cross above the rest.
    """
    study = Comparison.of(results)
    points, title = style.few(*study.select(where, free=[key] if key else []))
    ax = style.axes(ax, title)
    label = f"Time to {goal(points) or 'finish'}"
    if key is None:
        return _bars(study, ax, points, label)

    along = study.key(key)
    lines = list(_lines(study, points, along))
    short = [(x[line["score"].isna()], look) for _, look, x, line in lines if line["score"].isna().any()]
    for name, look, x, line in lines:
        score, half = line["score"], line["score_ci"]
        style.draw_points(ax, x, score, np.maximum(score - half, score / 10), score + half, look, name)
    log = style.wide(points["score"], 8)
    style.scale(ax.yaxis, label, "s", log=log)
    if not log:
        ax.set_ylim(bottom=0)
    entries = []
    if short:
        # The crosses get a strip of their own, so that none can be read as a time.
        strip = min(0.045 * len(short) + 0.02, 0.4)
        low, high = ax.get_ylim()
        ax.set_ylim(top=low * (high / low) ** (1 / (1 - strip)) if log else high / (1 - strip))
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        band = Rectangle((0, 1 - strip), 1, strip, color="#F2F2F2", zorder=2, linewidth=0)
        band.set_transform(ax.transAxes)
        ax.add_artist(band)
        for row, (x, look) in enumerate(short):
            y = np.full(len(x), 1 - strip * (row + 0.5) / len(short))
            ax.plot(
                x, y, "x", color=look["color"], markersize=5, transform=ax.get_xaxis_transform(), zorder=3
            )
        counts = {"not reached": "missed", "diverged": "diverged", "failed": "failed"}
        why = " or ".join(word for word, column in counts.items() if points[column].any()) or "no target"
        entries.append((Line2D([], [], color=style.INK, marker="x", linestyle=""), why))
    _key_axis(ax, along)
    style.legend(ax, entries)
    return ax


def final_accuracy(
    results: Readable,
    ax: Axes | None = None,
    *,
    key: str,
    where: Where | None = None,
    metric: str | None = None,
) -> Axes:
    """The final model's accuracy or RMSE against a swept key."""
    study = Comparison.of(results)
    along = study.key(key)
    points, title = style.few(*study.select(where, free=[key]))
    metric = style.choose_metric(points, metric)
    ax = style.axes(ax, title)
    for name, look, x, line in _lines(study, points, along):
        mean, half = line[metric], line[f"{metric}_ci"]
        broken = [f"{line[status].sum()} {status}" for status in ("diverged", "failed") if line[status].any()]
        name += f" ({', '.join(broken)})" if broken else ""
        style.draw_points(ax, x, mean, mean - half, mean + half, look, name)
    _key_axis(ax, along)
    style.metric_axis(ax, metric, "Final")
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
    ax = style.axes(ax, style.joined(f"Fastest to {goal(points) or 'finish'}", title), grid=False)

    cells = np.ones((len(up.values), len(across.values), 3))
    winners = study.winners.to_dict("index")
    colours: dict[str, str] = {}
    cell_inches = ax.bbox.width / ax.figure.dpi / len(across.values)
    roomy = len(across.values) <= 12 and len(up.values) <= 12 and cell_inches > 1 / 3
    for point in points.drop_duplicates("setting").to_dict("records"):
        row, column = up.values.index(point[up.column]), across.values.index(point[across.column])
        winner = winners.get(point["setting"])
        if not winner:
            name, colour = "none got there", style.PALE
        elif winner["winner"] == winner["label"]:
            name, colour = winner["label"], style.look(study, winner["label"])["color"]
        else:
            name, colour = "a tie", style.GREY
        cells[row, column] = to_rgb(colours.setdefault(name, colour))
        if roomy:
            ink = "black" if colour in (style.PALE, style.ORANGE, style.SKY, style.PINK) else "white"
            time = show(winner["score"], "s") if winner else "×"
            text = time if cell_inches > 0.65 else time.replace(" ", "\n")
            ax.text(column, row, text, ha="center", va="center", fontsize=7.5, color=ink)
    edges = (np.arange(len(key.values) + 1) - 0.5 for key in (across, up))
    ax.pcolormesh(*edges, cells, edgecolors="white", linewidth=0.8 if max(cells.shape) <= 40 else 0)
    for axis, key, most in ((ax.xaxis, across, 6), (ax.yaxis, up, 12)):
        ticks = range(0, len(key.values), -(-len(key.values) // most))
        style.name_ticks(axis, ticks, [key.text(key.values[i]) for i in ticks])
        axis.set_label_text(style.key_label(key), parse_math=False)
    ax.spines[:].set_visible(False)
    style.legend_below(ax, [(Patch(color=colour), name) for name, colour in colours.items()])
    return ax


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
        tilt = {"rotation": 25, "ha": "right"} if sum(len(key.values[i]) for i in ticks) > 40 else {}
        style.name_ticks(ax.xaxis, ticks, [key.values[i] for i in ticks], **tilt)
        ax.set_xlabel(style.key_label(key), parse_math=False)
        ax.set_xlim(-0.5, len(key.values) - 0.5)
        return
    whole = all(float(value).is_integer() for value in key.values)
    style.scale(ax.xaxis, style.key_label(key), key.unit, log=style.wide(key.values), whole=whole)
    if key.values[0] == 0 and len(key.values) > 3 and style.wide(key.values[1:], 10):
        ax.set_xscale("symlog", linthresh=key.values[1], linscale=0.3)
        ax.set_xlim(-0.2 * key.values[1], 1.15 * key.values[-1])
        ax.minorticks_off()
        ticks = style.spaced(key.values, 10)
        style.name_ticks(ax.xaxis, ticks, [f"{value:,.4g}" for value in ticks], fontsize=None)


def _bars(study: Comparison, ax: Axes, points: pd.DataFrame, label: str) -> Axes:
    points = points.sort_values("score", kind="stable")
    ax.grid(False, axis="y")
    for row, point in enumerate(points.to_dict("records")):
        length, half = np.nan_to_num([point["score"], point["score_ci"]])
        ax.barh(row, length, 0.65, color=style.look(study, point["label"])["color"])
        ax.hlines(row, max(length - half, 0), length + half, color=style.INK, linewidth=1)
        text = setbacks(point) or estimate(point, "score", "s")
        ax.annotate(
            text, (length + half, row), (4, 0), textcoords="offset points", va="center", size=style.SMALL
        )
    style.name_ticks(ax.yaxis, range(len(points)), list(points["label"]))
    ax.set_ylim(len(points) - 0.4, -0.6)
    ax.set_xlim(0, 1.2 * ax.get_xlim()[1])
    style.scale(ax.xaxis, label, "s")
    return ax
