"""The network, coloured by how busy its links were."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D

from netsim.units import show

from ..comparison import Comparison, Readable, has
from ..critical_path import bottleneck
from ..wording import share
from . import style

_MOST_LINKS = 1500
_MOST_NAMES = 45
_MOST_SOLVED = 150
"""Nodes that are placed by solving for their distances, which takes quadratic time."""

_SHADES = LinearSegmentedColormap.from_list("utilisation", ["#C4C9CE", style.SKY, style.BLUE, "#0B1F4B"])

# Each role's marker, fill and size.
_ROLES = {
    "coordinator": ("s", style.INK, 60),
    "agency": ("o", "white", 36),
    "router": ("D", style.GREY, 12),
}


def network_map(results: Readable, ax: Axes | None = None, *, run: int | None = None) -> Axes:
    """Each link coloured by the utilisation of its busier direction, with the busiest of all named."""
    study = Comparison.of(results)
    links = style.need(study.rows("links", run), "links")
    links = links.assign(utilisation=links["utilisation"].fillna(0))
    worst = bottleneck(links)
    pairs = pd.DataFrame(np.sort(links[["src", "dst"]].to_numpy(str), axis=1), links.index)
    busier = links["utilisation"].sort_values(ascending=False, kind="stable").index
    distinct = busier[~pairs.loc[busier].duplicated()]
    drawn = links.loc[distinct[:_MOST_LINKS].sort_values()]
    graph = nx.Graph(zip(drawn["src"], drawn["dst"], strict=True))
    sites = study.rows("sites", run)
    sites = sites[sites["node"].isin(list(graph))].set_index("node").reindex(list(graph))
    places = _places(graph, sites)

    title = study.title(run)
    if len(drawn) < len(distinct):
        title += f", the busiest {len(drawn):,} of {len(distinct):,} links"
    if worst and len(distinct) > 1 and worst.equals == len(distinct) - 1:
        title += f"\nNo single bottleneck: every link is {share(worst.utilisation)} used"
        worst = None
    if worst:
        title += f"\nBottleneck: {worst}, {share(worst.utilisation)} of {show(worst.bandwidth, 'bit/s')}"
    ax = style.axes(ax, title, grid=False)
    ax.set(aspect="equal", adjustable="datalim")
    ax.set_axis_off()

    shrink = min(1, (60 / len(graph)) ** 0.5)
    drawn = drawn.sort_values("utilisation", kind="stable")
    top = drawn["utilisation"].max() or 1
    segments = [(places[src], places[dst]) for src, dst in zip(drawn["src"], drawn["dst"], strict=True)]
    widths = shrink * (1 + 2 * drawn["utilisation"].to_numpy() / top)
    lines = LineCollection(segments, linewidths=widths, cmap=_SHADES, norm=Normalize(0, top))
    lines.set_array(drawn["utilisation"].to_numpy())
    ax.add_collection(lines)
    ax.figure.colorbar(
        lines, ax=ax, label="Link utilisation", format=lambda used, _: f"{100 * used:.3g}%", shrink=0.75
    )

    entries = []
    roles = sites["role"].fillna("router").replace("both", "coordinator")
    for role, (marker, fill, size) in _ROLES.items():
        if len(members := roles.index[roles == role]):
            x, y = np.array([places[node] for node in members]).T
            scale = 1 if role == "coordinator" else shrink
            dots = ax.scatter(x, y, size * scale**2, fill, marker=marker, zorder=3)
            dots.set(edgecolor=style.INK, linewidth=0.8 * scale)
            entries.append((Line2D([], [], marker=marker, mfc=fill, mec=style.INK, linestyle=""), role))
    named = roles.index if len(graph) <= _MOST_NAMES else roles.index[roles == "coordinator"]
    if worst:
        (halo,) = ax.plot(*np.transpose([places[worst.src], places[worst.dst]]), color=style.VERMILION)
        halo.set(linewidth=8, alpha=0.55, solid_capstyle="round", zorder=2 if shrink < 1 else 0)
        entries.append((halo, "bottleneck"))
        named = named.union([worst.src, worst.dst])
    for node in named:
        label = ax.annotate(
            node, places[node], (0, 6), textcoords="offset points", ha="center", parse_math=False
        )
        label.set(fontsize=style.SMALL if len(named) <= 16 else 6.5, zorder=4)
        label.set_bbox({"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.6})
    ax.margins(0.08)
    style.legend(ax, entries, **style.UNDERNEATH, ncols=4)
    return ax


def _places(graph: nx.Graph, sites: pd.DataFrame) -> dict[str, Any]:
    """Where nodes are drawn: on the map if any, round the centre of a star, or else by distance."""
    if has(sites, "longitude"):
        known = sites[["longitude", "latitude"]].dropna().astype(float)
        known["longitude"] *= np.cos(np.radians(known["latitude"].mean()))
        places = dict(zip(known.index, known.to_numpy(), strict=True))
        if len(places) == len(graph):
            return places
        spacing = (np.ptp(known.to_numpy()) or 1) / 30
        return nx.spring_layout(graph, k=spacing, pos=places, fixed=list(places), seed=0)
    centre = max(graph, key=graph.degree)
    if len(graph) > 2 and graph.degree[centre] == graph.number_of_edges():
        return {**nx.circular_layout([node for node in graph if node != centre]), centre: np.zeros(2)}
    if not nx.is_connected(graph):
        return nx.circular_layout(graph)
    return nx.kamada_kawai_layout(graph) if len(graph) <= _MOST_SOLVED else nx.spectral_layout(graph)
