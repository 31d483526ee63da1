"""What the figures share: colours, axes with units, and users' names drawn as typed."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from netsim.errors import InputError, suggest
from netsim.metrics import Metric

from ..comparison import Comparison, metrics_of, setbacks
from ..keys import Key
from .lettering import shortened, verbatim, width

# Okabe and Ito's colours, with two of Paul Tol's in place of their yellow, which vanishes on white.
BLUE, VERMILION, GREEN, ORANGE, PINK, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY, "#332288", "#882255")
INK, GREY, PALE = "#222222", "#777777", "#E6E6E6"
MARKERS = "osD^vPh"
MOST_LINES = 12
SMALL = 9
"""The least size of any text, in points. The widest panel then has 10 px of it on a phone."""
_INCHES_PER_LETTER = 0.07
NAMED = "named"
"""The group id of the lines that belong in a legend."""
RANGE = "range over seeds"


def axes(ax: Axes | None, title: str = "", *, grid: bool = True, pad: float = 6) -> Axes:
    """The given axes, or new ones on a figure of their own that pyplot knows nothing of."""
    if ax is None:
        ax = Figure(figsize=(6.4, 4.2), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    if grid:
        ax.grid(color=PALE, linewidth=0.6)
        ax.set_axisbelow(True)
    room = max(int(ax.bbox.width / ax.figure.dpi / _INCHES_PER_LETTER), 24)
    lines = [wrapped for line in title.splitlines() for wrapped in _evenly(shortened(line, 3 * room), room)]
    ax.set_title("\n".join(lines), fontsize=9.5, pad=pad, **verbatim(title))
    return ax


def _evenly(line: str, room: int) -> list[str]:
    """Wrapped into lines of like length, with no lone word left for the last, and no number parted from its word."""
    line = re.sub(r"(?<=\d) (?=\w)|(?<=seed) ", "\0", line)
    room = room * len(line) // max(width(line), 1) or 1
    fewest = len(textwrap.wrap(line, room, break_on_hyphens=False))
    narrower = (
        textwrap.wrap(line, letters, break_on_hyphens=False) for letters in range(room // 2 + 1, room + 1)
    )
    return [each.replace("\0", " ") for each in next(lines for lines in narrower if len(lines) == fewest)]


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
    """A mean, with the seeds' range at a few points. Bands would hide each other, and the curves."""
    x, y, low, high = (np.asarray(values, dtype=float) for values in (x, y, low, high))
    if len(x) == 1:
        draw_points(ax, x, y, low, high, {**style, "zorder": 3, "markeredgewidth": 2}, label)
        return
    # Each curve takes its turn, so that those with the same x do not cover each other's bars.
    stride = 1 + len(x) // 5
    barred = slice(len(x) - 1 - len(ax.lines) % stride, None, -stride)
    every = None if len(x) <= 25 else list(range(len(x)))[barred]
    _draw_line(ax, x, y, **style, label=label, markersize=4, markevery=every)
    _draw_ranges(ax, x[barred], low[barred], high[barred], style["color"])


def draw_points(ax: Axes, x: Any, y: Any, low: Any, high: Any, style: dict[str, Any], label: str) -> Line2D:
    """Means, with the seeds' ranges."""
    x, y, low, high = (np.asarray(values, dtype=float) for values in (x, y, low, high))
    _draw_ranges(ax, x, low, high, style["color"])
    return _draw_line(ax, x, y, **style, label=label, markersize=4 if len(x) <= 40 else 2)


def _draw_line(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> Line2D:
    """Any line that this one would hide grows wider, and shows round its edges."""
    points = np.column_stack([x, y])
    for line in (line for line in ax.lines if line.get_gid() == NAMED and line.get_marker() != "None"):
        theirs = np.asarray(line.get_xydata())
        if len(theirs) <= len(points) and np.allclose(
            theirs, points[: len(theirs)], 0.003, 0, equal_nan=True
        ):
            line.set(
                linewidth=min(line.get_linewidth() + 1.6, 6.3),
                markersize=min(line.get_markersize() + 2.2, 10.6),
            )
    return ax.plot(x, y, **style, gid=NAMED, linewidth=1.5)[0]


def _draw_ranges(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: Any) -> None:
    if (high > low).any():
        ax.vlines(x, low, high, color=colour, alpha=0.5, linewidth=1.1, label=RANGE)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]] = (), **options: Any) -> None:
    """A legend of the axes' named lines, any further entries, and what their bars mean."""
    named: list[Any] = [(line, str(line.get_label())) for line in ax.lines if line.get_gid() == NAMED]
    named += entries
    if any(drawn.get_label() == RANGE for drawn in ax.collections):
        named.append((Line2D([], [], color=GREY, marker="|", markersize=9, linestyle=""), RANGE))
    if named:
        spelled_legend(ax, named, **{"edgecolor": PALE, **options})


def spelled_legend(parent: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> Any:
    handles, labels = zip(*entries, strict=True)
    # Matplotlib would hide a label that starts with an underscore, so the text goes in afterwards.
    box = parent.legend(handles, ["x"] * len(handles), fontsize=SMALL, columnspacing=1.2, **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=shortened(label, 50), **verbatim(label))
    return box


def legend_columns(labels: Sequence[str], inches: float) -> int:
    """How many columns fit that width."""
    widths = [0.5 + 0.07 * width(shortened(label, 50)) for label in labels]
    for columns in range(len(labels), 1, -1):
        if sum(column.max() for column in np.array_split(np.array(widths), columns)) <= inches:
            rows = -(-len(labels) // columns)
            return next(fewer for fewer in range(1, columns + 1) if fewer * rows >= len(labels))
    return 1


def legend_below(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """For figures whose axes are full. It hangs a fixed distance down, clear of the axis label."""
    columns = legend_columns([label for _, label in entries], ax.bbox.width / ax.figure.dpi)
    below = offset_copy(ax.transAxes, ax.figure, y=-34, units="points")  # type: ignore[arg-type]
    legend(
        ax,
        entries,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        frameon=False,
        ncols=columns,
    )


def flagged(point: Any) -> str:
    """A competitor's name, with any seeds that its curve leaves out."""
    broken = setbacks({**point, "missed": 0})
    return f"{point['label']} ({broken})" if broken else point["label"]


def few(points: pd.DataFrame, title: str) -> tuple[pd.DataFrame, str]:
    """No more competitors than can be told apart, the best kept, and a title that says so."""
    fastest = points.groupby("label", sort=False)["rank"].min().sort_values(kind="stable")
    if len(fastest) <= MOST_LINES:
        return points, title
    note = f"the best {MOST_LINES} of {len(fastest)}"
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
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=whole))
    axis.set_major_formatter(
        EngFormatter() if unit in ("B", "B/s", "bit/s", "FLOP/s") else FuncFormatter(_plain)
    )
    if log:
        logarithmic(axis, axis.get_minpos(), axis.get_data_interval()[1])
    axis.set_label_text(f"{label} ({unit})" if unit else label, **verbatim(label))


def logarithmic(axis: Axis, low: float, high: float) -> None:
    """For data from `low` to `high`. Ticks stay plain text, which has no tiny exponents."""
    formatter, ax, name = axis.get_major_formatter(), axis.axes, axis.axis_name  # type: ignore[attr-defined]
    margin = max((high / low) ** 0.05, 1.1)
    ax.set(**{f"{name}lim": (low / margin, high * margin)})
    getattr(ax, f"set_{name}scale")("log")
    subs = (1,) if high > 300 * low else (1, 3) if high > 30 * low else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=subs, numticks=7 if high < 1e4 * low or name == "y" else 6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(formatter)


def key_label(key: Key) -> str:
    if key.column == "protocol.exchange":
        return "Samples exchanged per class"
    return key.noun if key.column.startswith("agencies.site.") else key.noun[0].upper() + key.noun[1:]


def name_ticks(axis: Axis, positions: Sequence[float], names: Sequence[str], **options: Any) -> None:
    names = [shortened(name, 24) for name in names]
    axis.set_ticks(positions, names, **{"fontsize": SMALL, **verbatim("".join(names)), **options})


def choose_metric(points: pd.DataFrame, name: str | None) -> Metric:
    present = {metric.name: metric for metric in metrics_of(points)}
    if not present:
        raise InputError("these runs have no scores to draw; a timing-only run has none")
    if name not in (None, *present):
        raise InputError(f"these runs have no {name} to draw; {suggest(str(name), present)}")
    return present[name or next(iter(present))]


def metric_axis(ax: Axes, metric: Metric, prefix: str = "Test") -> None:
    scale(ax.yaxis, f"{prefix} {metric.noun}", "target's units" if metric.in_target_units else metric.unit)
    if metric.unit == "%":
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.6g}"))
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, 0), min(high, 1.005))
    elif wide(ax.dataLim.intervaly):
        logarithmic(ax.yaxis, *ax.dataLim.intervaly)


def need(rows: pd.DataFrame, what: str) -> pd.DataFrame:
    if rows.empty:
        raise InputError(f"there is nothing to draw: these results have no {what}")
    return rows


def _plain(value: float, _position: int | None) -> str:
    return f"{value:,.10g}" if value == 0 or 1e-4 <= abs(value) < 1e7 else f"{value:.3g}".replace("e-0", "e-")
