"""What the figures share: colours, axes with units, and users' names drawn as typed."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator
from matplotlib.transforms import offset_copy

from netsim.errors import InputError
from netsim.metrics import METRICS

from ..comparison import Comparison, metrics_of, setbacks
from ..keys import Key

# Okabe and Ito's colours, with two of Paul Tol's in place of their yellow, which vanishes on white.
BLUE, VERMILION, GREEN, ORANGE, PINK, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY, "#332288", "#882255")
INK, GREY, PALE = "#222222", "#777777", "#E6E6E6"
MARKERS = "osD^vPh"
MOST_LINES = 12
SMALL = 8.5
UNDERNEATH: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "frameon": False}
NAMED = "named"
"""The group id of the lines that belong in a legend."""


def axes(ax: Axes | None, title: str = "", *, grid: bool = True) -> Axes:
    """The given axes, or new ones on a figure of their own that pyplot knows nothing of."""
    if ax is None:
        ax = Figure(figsize=(6.4, 4.2), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    if grid:
        ax.grid(color=PALE, linewidth=0.6)
        ax.set_axisbelow(True)
    inches = ax.bbox.width / ax.figure.dpi
    lines = [textwrap.fill(line, max(int(inches * 14), 24)) for line in title.splitlines()]
    ax.set_title("\n".join(lines), fontsize=9.5, parse_math=False)
    return ax


def look(study: Comparison, label: str) -> dict[str, Any]:
    """A competitor's line, the same in every figure. Markers tell competitors apart without colour."""
    if label in study.baselines:
        index, colour, dashes = study.baselines.index(label), GREY, "--"
    else:
        index = [name for name in study.competitors if name not in study.baselines].index(label)
        lap, place = divmod(index, len(COLOURS))
        colour, dashes = COLOURS[place], ("-", "-.", ":")[lap % 3]
    return {"color": colour, "linestyle": dashes, "marker": MARKERS[index % len(MARKERS)]}


def draw_curve(ax: Axes, x: Any, y: Any, low: Any, high: Any, style: dict[str, Any], label: str) -> None:
    """A mean, with its interval as a band."""
    x, y, low, high = (np.asarray(values, dtype=float) for values in (x, y, low, high))
    if len(x) == 1:
        draw_points(ax, x, y, low, high, {**style, "zorder": 3, "markeredgewidth": 2}, label)
        return
    every = None if len(x) <= 25 else list(range(len(x) - 1, -1, -(len(x) // 8)))
    ax.plot(x, y, **style, label=label, gid=NAMED, linewidth=1.5, markersize=4, markevery=every)
    if (high > low).any():
        known = np.isfinite(low)
        outline = np.vstack([np.c_[x, low][known], np.c_[x, high][known][::-1]])
        # The interval of two or three seeds can be vast, and would flatten the curves if it set the scale.
        ax.add_collection(
            PolyCollection([outline], color=style["color"], alpha=0.13, linewidth=0), autolim=False
        )


def draw_points(ax: Axes, x: Any, y: Any, low: Any, high: Any, style: dict[str, Any], label: str) -> None:
    """Means, with their intervals as bars."""
    x, y, low, high = (np.asarray(values, dtype=float) for values in (x, y, low, high))
    ax.plot(x, y, **style, label=label, gid=NAMED, linewidth=1.5, markersize=4 if len(x) <= 40 else 2)
    if (high > low).any():
        ax.vlines(x, low, high, color=style["color"], alpha=0.6, linewidth=1.2)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]] = (), **options: Any) -> None:
    """A legend of the axes' named lines and any further entries, with every name as typed."""
    lines = [(line, str(line.get_label())) for line in ax.lines if line.get_gid() == NAMED]
    if lines or entries:
        handles, labels = zip(*lines, *entries, strict=True)
        # Matplotlib would hide a label that starts with an underscore, so the text goes in afterwards.
        box = ax.legend(handles, ["x"] * len(handles), fontsize=SMALL, **{"edgecolor": PALE, **options})
        spell(box.get_texts(), labels)


def spell(texts: Sequence[Any], labels: Sequence[str]) -> None:
    for text, label in zip(texts, labels, strict=True):
        text.set(text=label, parse_math=False)


def legend_columns(labels: Sequence[str], inches: float) -> int:
    """How many columns fit that width, in rows of even length."""
    widths = [0.65 + 0.07 * len(label) for label in labels]
    if sum(widths) <= inches:
        return len(labels)
    rows = -(-len(labels) // max(int(inches / max(widths)), 1))
    return -(-len(labels) // rows)


def legend_below(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """For figures whose axes are full. It hangs a fixed distance down, clear of the axis label."""
    columns = legend_columns([label for _, label in entries], ax.bbox.width / ax.figure.dpi)
    below = offset_copy(ax.transAxes, ax.figure, y=-34, units="points")  # type: ignore[arg-type]
    legend(ax, entries, **UNDERNEATH, bbox_transform=below, ncols=columns)


def flagged(point: Any) -> str:
    """A competitor's name, with whatever went wrong for it."""
    return f"{point['label']} ({setbacks(point)})" if setbacks(point) else point["label"]


def few(points: pd.DataFrame, title: str) -> tuple[pd.DataFrame, str]:
    """No more competitors than can be told apart, the fastest kept, and a title that says so."""
    fastest = points.groupby("label", sort=False)["score"].min().sort_values(kind="stable")
    if len(fastest) <= MOST_LINES:
        return points, title
    note = f"the fastest {MOST_LINES} of {len(fastest)}"
    return points[points["label"].isin(fastest.index[:MOST_LINES])], joined(title, note)


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def spaced(values: Sequence[Any], most: int) -> list[Any]:
    """Up to `most` of the values, evenly spaced, with both ends."""
    places = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return [values[place] for place in np.unique(places)]


def wide(values: Any, ratio: float = 20) -> bool:
    """Whether positive values span so much that they need a logarithmic axis."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    return bool(len(values) and values.min() > 0 and values.max() >= ratio * values.min())


def scale(axis: Axis, label: str, unit: str | None = None, *, log: bool = False, whole: bool = False) -> None:
    """Labels an axis, once its data are drawn. Data stay in base units, and ticks take any prefix."""
    if log:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
        low, high = axis.get_data_interval()
        low = max(low, axis.get_minpos())
        axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5), numticks=7))
        axis.set_minor_locator(NullLocator())
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))
    prefixed = unit in ("B", "bit/s", "FLOP/s")
    axis.set_major_formatter(EngFormatter() if prefixed else FuncFormatter(_plain))
    axis.set_label_text(f"{label} ({unit})" if unit else label, parse_math=False)


def key_label(key: Key) -> str:
    if key.column == "protocol.exchange":
        return "Samples exchanged per class"
    return key.noun if key.column.startswith("agencies.site.") else key.noun[0].upper() + key.noun[1:]


def name_ticks(axis: Axis, positions: Sequence[float], names: Sequence[str], **options: Any) -> None:
    axis.set_ticks(positions, names, parse_math=False, **{"fontsize": SMALL, **options})


def choose_metric(points: pd.DataFrame, metric: str | None) -> str:
    present = metrics_of(points)
    if not present or metric not in (None, *present):
        raise InputError(
            f"these runs have no {metric or 'accuracy or RMSE'} to draw; a timing-only run has none"
        )
    return metric or present[0]


def metric_axis(ax: Axes, metric: str, prefix: str = "Test") -> None:
    unit = METRICS[metric].unit or "target's units"
    ax.set_ylabel(f"{prefix} {METRICS[metric].noun} ({unit})")
    if unit != "%":
        return
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.6g}"))
    low, high = ax.get_ylim()
    ax.set_ylim(max(low, 0), min(high, 1.005))


def need(rows: pd.DataFrame, what: str) -> pd.DataFrame:
    if rows.empty:
        raise InputError(f"there is nothing to draw: these results have no {what}")
    return rows


def _plain(value: float, _position: int | None) -> str:
    return f"{value:,.10g}" if value == 0 or 1e-4 <= abs(value) < 1e7 else f"{value:.3g}"
