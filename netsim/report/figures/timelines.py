"""What each site was doing, moment by moment."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from netsim.units import show

from ..comparison import Comparison, Readable
from ..critical_path import activity, foreground
from . import style

_MOST_ROWS = 24
_MOST_BARS = 20
"""Of one sort in a row. Any more blur into a solid line."""

# Each state's colour, and the top and height of its bar. A link is full duplex, so each direction has a half.
_STATES = {
    "computing": (style.GREEN, -0.4, 0.8),
    "sending": (style.ORANGE, -0.4, 0.4),
    "receiving": (style.BLUE, 0.0, 0.4),
}


def timeline(
    results: Readable, ax: Axes | None = None, *, run: int | None = None, until: float | None = None
) -> Axes:
    """A row for each site: computing, sending, receiving or waiting, up to `until` seconds.

    Of many sites it shows the coordinator, and agencies from the busiest to the idlest at even steps. Of a
    long run it shows by default as much as stays legible.
    """
    study = Comparison.of(results)
    events = style.need(foreground(activity(study, run)), "trace; run with output.trace = true")
    jobs, messages = events[events["job"]], events[~events["job"]]
    states = pd.concat(
        [
            jobs.assign(node=jobs["src"], state="computing"),
            messages.assign(node=messages["src"], state="sending"),
            messages.assign(node=messages["dst"], state="receiving"),
        ]
    )
    nodes, everyone = _rows(study.rows("sites", run), states)
    states = states[states["node"].isin(nodes)].assign(cancelled=lambda rows: rows["status"] == "cancelled")
    spans = {key: _merged(rows) for key, rows in states.groupby(["state", "node", "cancelled"])}
    end = events["end_s"].max()
    if until is None:
        until = min([end, *(bars[_MOST_BARS, 0] for bars in spans.values() if len(bars) > _MOST_BARS)])

    part = f"the first {show(until, 's')} of {show(end, 's')}" if until < end else ""
    sample = f"{len(nodes)} of {everyone:,} sites, busiest first" if len(nodes) < everyone else ""
    ax = style.axes(ax, style.joined(study.title(run), part, sample), grid=False)
    ax.barh(range(len(nodes)), min(until, end), 0.8, color=style.PALE)
    for (state, node, cancelled), bars in spans.items():
        colour, top, height = _STATES[state]
        # A job's outline keeps it visible however brief it is.
        fill: dict[str, Any] = {
            "facecolor": colour,
            "linewidth": 0.3 if state == "computing" else 0,
            "zorder": 2,
        }
        if cancelled:
            fill |= {"facecolor": "white", "hatch": "//////", "zorder": 1.5}
        place = (nodes.index(node) + top, height)
        ax.broken_barh(bars[bars[:, 0] < until].tolist(), place, edgecolor=colour, label=state, **fill)
    style.name_ticks(ax.yaxis, range(len(nodes)), nodes, fontsize=style.SMALL if len(nodes) <= 14 else 7)
    ax.set(xlim=(0, until or 1), ylim=(len(nodes) - 0.5, -0.5))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    style.scale(ax.xaxis, "Simulated time", "s")
    entries = [(Patch(color=colour), state) for state, (colour, *_) in _STATES.items()]
    entries.append((Patch(color=style.PALE), "waiting"))
    if states["cancelled"].any():
        entries.append((Patch(facecolor="white", edgecolor=style.GREY, hatch="//////"), "cancelled"))
    style.legend_below(ax, entries)
    return ax


def _rows(sites: pd.DataFrame, states: pd.DataFrame) -> tuple[list[str], int]:
    """The sites to draw, and how many there are in all."""
    busy = (states["end_s"] - states["start_s"]).groupby(states["node"], sort=False).sum()
    sites = sites[(sites["role"] != "router") | sites["node"].isin(busy.index)]
    leading = sites["role"].isin(["coordinator", "both"])
    first, rest = sites["node"][leading].tolist(), sites["node"][~leading].tolist()
    if len(sites) > _MOST_ROWS:
        ranked = busy.reindex(rest, fill_value=0).round(9).sort_values(ascending=False, kind="stable")
        rest = style.spaced(ranked.index, _MOST_ROWS - len(first))
    return first + rest, len(sites)


def _merged(rows: pd.DataFrame) -> np.ndarray:
    """The union of the rows' intervals, as (start, length) pairs."""
    rows = rows.sort_values("start_s")
    starts, reach = rows["start_s"].to_numpy(float), rows["end_s"].cummax().to_numpy(float)
    gap = starts[1:] > reach[:-1]
    starts, ends = starts[np.r_[True, gap]], reach[np.r_[gap, True]]
    return np.column_stack([starts, ends - starts])
