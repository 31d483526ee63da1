"""What each site was doing, moment by moment."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from netsim.units import show

from ..causes import waiting
from ..comparison import Comparison, Readable
from ..critical_path import activity, foreground, merged, outages
from . import style

MOST_ROWS = 16
_MOST_BARS = 20
"""Of one sort in a row. Any more blur into a solid line."""

# Each state's colour, and the top and height of its bar. A link is full duplex, so each direction has a half.
_STATES = {
    "computing": (style.GREEN, -0.4, 0.8),
    "sending": (style.ORANGE, -0.4, 0.4),
    "receiving": (style.BLUE, 0.0, 0.4),
    "out": ("#444444", -0.4, 0.8),
}


def timeline(
    results: Readable, ax: Axes | None = None, *, run: int | None = None, until: float | None = None
) -> Axes:
    """A row for each site: computing, sending, receiving, waiting or out, up to `until` seconds.

    Of many sites it shows the coordinator, any that the run waited for, and then the busiest. Of a long run it
    shows by default as much as stays legible.
    """
    study = Comparison.of(results)
    states, found = _states(study, run), waiting(study, run)
    blamed = [node for cause in found.causes for node in cause.nodes] if found else []
    end = _end(study, run, states)
    until = legible_span(study, run, states) if until is None else until
    states = states[states["start_s"] < until]
    nodes, everyone = _rows(study.rows("sites", run), states, blamed)
    states = states[states["node"].isin(nodes)]

    part = f"the first {show(until, 's')} of {show(end, 's')}" if until < end else ""
    sample = f"the busiest {len(nodes)} of {everyone:,} sites" if len(nodes) < everyone else ""
    title = style.joined(study.title(run), part, sample)
    ax = style.axes(ax, f"{title}\n{found.headline() if found else ''}", grid=False)
    ax.barh(range(len(nodes)), min(until, end), 0.8, color=style.PALE)
    for (state, node, cancelled), rows in states.groupby(["state", "node", "cancelled"]):
        colour, top, height = _STATES[state]
        # A job's outline keeps it visible however brief it is, and an outage covers whatever it paused.
        fill: dict[str, Any] = {
            "facecolor": colour,
            "linewidth": 0.3 * (height > 0.5),
            "zorder": 2 + (state == "out"),
        }
        if cancelled:
            fill |= {"facecolor": "white", "hatch": "//////", "zorder": 1.5}
        place = (nodes.index(node) + top, height)
        ax.broken_barh(bars := merged(rows).tolist(), place, edgecolor=colour, label=state, **fill)
        if state == "computing" and not cancelled:
            # A core that shows between the messages, where they overlap the job.
            ax.broken_barh(bars, (nodes.index(node) - 0.15, 0.3), facecolor=colour, linewidth=0, zorder=2.5)
    style.name_ticks(ax.yaxis, range(len(nodes)), nodes)
    for node, label in zip(nodes, ax.get_yticklabels(), strict=True):
        label.set_color(style.VERMILION if node in blamed else style.INK)
    ax.set(xlim=(0, until or 1), ylim=(len(nodes) - 0.5, -0.5))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    style.scale(ax.xaxis, "Simulated time", "s")
    shown = set(states["state"])
    entries: list[Any] = [
        (Patch(color=colour), state) for state, (colour, *_) in _STATES.items() if state in shown
    ]
    entries.append((Patch(color=style.PALE), "waiting"))
    if states["cancelled"].any():
        entries.append((Patch(facecolor="white", edgecolor=style.GREY, hatch="//////"), "cancelled"))
    if (reached := study.run(run)["time_to_target_s"]) < min(until, end):
        entries.append(
            (ax.axvline(reached, color=style.INK, linestyle=":", linewidth=1.2, zorder=4), "target reached")
        )
    style.legend_below(ax, entries)
    return ax


def legible_span(study: Comparison, run: int | None, states: pd.DataFrame | None = None) -> float:
    """Until some site has had too many turns to tell apart; but past the first outage that the run waited for."""
    states, found = _states(study, run) if states is None else states, waiting(study, run)
    rows = states.groupby(["state", "node"])["start_s"].transform("size") > _MOST_BARS
    crowded = states[rows & states["node"].isin(states["node"][rows].unique()[: 2 * MOST_ROWS])]
    turns = (merged(own) for _, own in crowded.groupby(["state", "node"]))
    until = min((bars[_MOST_BARS, 0] for bars in turns if len(bars) > _MOST_BARS), default=np.inf)
    # Where each message is many requests, a few turns would not show one round.
    if study.rows("transfers", run)["kind"].eq("request").any():
        until = max([until, *study.rows("metrics", run)["time_s"][:2]])
    for cause in found.causes if found else ():
        down = states[states["state"] == "out"]
        if cause.kind == "outage" and not down.empty:
            named = down[down["node"].isin(cause.nodes)]
            until = max(until, 1.1 * (down if named.empty else named)["end_s"].min())
    return nearly_all(until, _end(study, run, states))


def _end(study: Comparison, run: int | None, states: pd.DataFrame) -> float:
    """A run may end with a wait, after its last message or job."""
    return max(states["end_s"].max(), study.run(run)["time_s"])


def nearly_all(part: float, whole: float) -> float:
    """A last sliver is not worth cutting off."""
    return part if part < 0.8 * whole else whole


def _states(study: Comparison, run: int | None) -> pd.DataFrame:
    events = style.need(foreground(activity(study, run)), "trace; run with output.trace = true")
    events = events.assign(cancelled=events["status"] == "cancelled")
    jobs, messages = events[events["job"]], events[~events["job"]]
    parts = [
        jobs.assign(node=jobs["src"], state="computing"),
        messages.assign(node=messages["src"], state="sending"),
        messages.assign(node=messages["dst"], state="receiving"),
        outages(study, run).assign(state="out", cancelled=False),
    ]
    columns = ["node", "state", "start_s", "end_s", "cancelled"]
    return pd.concat([part[columns] for part in parts if not part.empty], ignore_index=True)


def _rows(sites: pd.DataFrame, states: pd.DataFrame, blamed: list[str]) -> tuple[list[str], int]:
    """The sites to draw, with any router or link that was out, and how many there are in all."""
    busy = (
        ((states["end_s"] - states["start_s"]) * (states["state"] != "out"))
        .groupby(states["node"], sort=False)
        .sum()
    )
    sites = sites[sites["role"].isin(["agency", "both"]) | sites["node"].isin(busy.index)]
    first = sites["node"][sites["role"].isin(["coordinator", "both"])].tolist()
    everyone = list(dict.fromkeys([*first, *sites["node"].tolist(), *busy.index.tolist()]))
    if len(everyone) <= MOST_ROWS:
        return everyone, len(everyone)
    ranked = busy.round(9).sort_values(ascending=False, kind="stable").index[:MOST_ROWS]
    shown = dict.fromkeys([*first, *(node for node in blamed if node in busy.index), *ranked])
    return list(shown)[:MOST_ROWS], len(everyone)
