"""The network, coloured by how busy its links were."""

from collections.abc import Iterable
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D

from ..causes import waiting
from ..comparison import Comparison, Readable, has
from . import style
from .lettering import shortened, verbatim

_MOST_LINKS, _MOST_SPOKES = 300, 40
_MOST_NAMES = 30
_MOST_SOLVED = 150
"""Nodes that are placed by solving for their distances, which takes quadratic time."""
_SIDES = (
    (0, 1, "center", "bottom"),
    (0, -1, "center", "top"),
    (1, 0, "left", "center"),
    (-1, 0, "right", "center"),
)

_SHADES = LinearSegmentedColormap.from_list("utilisation", ["#B4BAC0", style.SKY, style.BLUE, "#0B1F4B"])

# Each role's marker, fill and size.
_ROLES = {
    "coordinator": ("s", style.INK, 50),
    "agency": ("o", "white", 36),
    "router": ("D", style.GREY, 10),
}


def network_map(results: Readable, ax: Axes | None = None, *, run: int | None = None) -> Axes:
    """The links in use, each coloured by the utilisation of its busier direction, and what the run waited for."""
    study = Comparison.of(results)
    sites, found = study.rows("sites", run).set_index("node"), waiting(study, run)
    causes = found.causes if found else []
    blamed_links = [link for cause in causes for link in cause.links]
    blamed = [ends[0] for cause in causes for ends in cause.ends if len(ends) == 1]
    leading = [*blamed, *sites.index[sites["role"].isin(["coordinator", "both"])]]
    links = _undirected(style.need(study.rows("links", run), "links"), blamed_links, leading)
    # With round-trip times, each site has a link of its own to a gateway that is no node.
    own = links[~links["dst"].isin(sites.index) | ~links["src"].isin(sites.index)]
    links = links.drop(own.index)
    if links["used"].any() and (len(links) > _MOST_LINKS or not own.empty or not has(sites, "longitude")):
        links = links[links["used"]]
    spokes = pd.concat([links["src"], links["dst"]]).value_counts().max() == len(links)
    drawn = links.head(_MOST_SPOKES if spokes else _MOST_LINKS).sort_index()
    graph = nx.Graph(zip(drawn["src"], drawn["dst"], strict=True))
    sites = sites.reindex(list(graph))
    places = _places(graph, sites)

    cut = f"the busiest {len(drawn):,} of {len(links):,} links" if len(drawn) < len(links) else ""
    ax = style.axes(
        ax, f"{style.joined(study.title(run), cut)}\n{found.headline() if found else ''}", grid=False
    )
    ax.set(aspect="equal", adjustable="datalim")
    ax.set_axis_off()
    shrink = min(1, (50 / len(graph)) ** 0.5)
    drawn = drawn.sort_values(["used", "utilisation"], kind="stable")
    segments = [(places[src], places[dst]) for src, dst in zip(drawn["src"], drawn["dst"], strict=True)]
    widths = shrink * np.where(drawn["used"], 2.2, 0.5)
    lines = LineCollection(segments, linewidths=widths, cmap=_SHADES, norm=Normalize(0, 1))
    lines.set_array(drawn["utilisation"].to_numpy())
    ax.add_collection(lines)
    strip = ax.inset_axes((0.5, -0.03, 0.42, 0.025))
    ax.figure.colorbar(
        lines, strip, orientation="horizontal", ticks=(0, 0.5, 1), format=lambda used, _: f"{used:.0%}"
    )
    strip.text(
        -0.06,
        0.5,
        "Capacity used in the run",
        ha="right",
        va="center",
        size=style.SMALL,
        transform=strip.transAxes,
    )

    roles = sites["role"].fillna("router").replace("both", "coordinator")
    star = (roles == "router").sum() == 1 and graph.degree[roles.eq("router").idxmax()] == len(drawn)
    use = pd.concat([own.set_index(end)["utilisation"] for end in ("src", "dst")])
    entries: list[Any] = []
    for role, (marker, fill, size) in _ROLES.items():
        if len(members := roles.index[roles == role]):
            x, y = np.array([places[node] for node in members]).T
            fills = fill if own.empty else _SHADES(use[members].to_numpy())
            scale = shrink**2 if role == "agency" else 1 + 3 * (star and role == "router")
            ax.scatter(
                x,
                y,
                size * scale,
                fills,
                marker=marker,
                zorder=3,
                edgecolor=style.INK,
                linewidth=0.8 * shrink,
            )
            name = "switch, where all the links meet" if star and role == "router" else role
            entries.append((Line2D([], [], marker=marker, mfc=fill, mec=style.INK, linestyle=""), name))
    halo: Any = {
        "color": style.VERMILION,
        "alpha": 0.5,
        "solid_capstyle": "round",
        "zorder": 0.5 + 2 * (shrink < 1),
    }
    marks = [link for link in blamed_links if set(link) <= places.keys()]
    for a, b in marks:
        ax.plot(*np.transpose([places[a], places[b]]), linewidth=8, **halo)
    blamed = [node for node in blamed if node in places]
    unmarked = (cause for cause in causes if not any(link in marks for link in cause.links))
    for node in (node for cause in unmarked for node in cause.nodes if node in blamed):
        ax.plot(*places[node], marker="o", markersize=15, markeredgewidth=0, **halo)
    if marks or blamed:
        entries.append((Line2D([], [], linewidth=7, **halo), "waited for"))
    # Room for the names. A margin would be given up to keep the aspect.
    corners = np.array(list(places.values()))
    room = 0.08 * np.ptp(corners, axis=0).max()
    ax.update_datalim([corners.min(axis=0) - room, corners.max(axis=0) + room])
    members = roles.index[roles != "router"] if len(graph) > 12 else roles.index
    named = [*leading, *(members if len(members) <= _MOST_NAMES else ())]
    _name(ax, places, dict.fromkeys(node for node in named if node in places))
    style.legend_below(ax, entries)
    return ax


def _undirected(links: pd.DataFrame, blamed: list[Any], leading: list[str]) -> pd.DataFrame:
    """Each link by its busier direction: those that were waited for, one for each `leading` node, and the busiest."""
    src, dst = (links[end].to_numpy(str) for end in ("src", "dst"))
    links = links.assign(src=np.where(src < dst, src, dst), dst=np.where(src < dst, dst, src))
    links["blamed"] = pd.MultiIndex.from_frame(links[["src", "dst"]]).isin(
        [tuple(sorted(each)) for each in blamed]
    )
    links = links.assign(
        utilisation=links["utilisation"].fillna(0), used=links["blamed"] | (links["bytes"] > 0)
    )
    own = (links["bytes"][(links["src"] == node) | (links["dst"] == node)] for node in leading)
    links["leading"] = links.index.isin([carried.idxmax() for carried in own if carried.any()])
    ordered = links.sort_values(["blamed", "leading", "used", "utilisation"], ascending=False, kind="stable")
    return ordered.drop_duplicates(["src", "dst"])


def _name(ax: Axes, places: dict[str, Any], nodes: Iterable[str]) -> None:
    """Puts each name on the side of its node where it covers the fewest other names and nodes."""
    ax.autoscale_view()
    ax.apply_aspect()
    dots = ax.transData.transform(np.array(list(places.values())))
    taken: list[Any] = []
    centre = np.mean(list(places.values()), axis=0)

    def cost(box: Any) -> float:
        outside = box.x0 < ax.bbox.x0 or box.x1 > ax.bbox.x1
        return 5 * box.count_overlaps(taken) + box.count_contains(dots) + 2 * outside

    for node in nodes:
        label = ax.annotate(
            shortened(node, 20), places[node], (0, 0), textcoords="offset points", **verbatim(node)
        )
        label.set(fontsize=style.SMALL, zorder=4, annotation_clip=False)
        label.set_bbox({"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.4})
        boxes = {}
        # Outward first, away from the links.
        for side in sorted(_SIDES, key=lambda side: np.dot(side[:2], centre - places[node])):
            label.set(position=(6 * side[0], 6 * side[1]), ha=side[2], va=side[3])
            boxes[side] = label.get_window_extent().padded(3)
        side = min(boxes.items(), key=lambda item: cost(item[1]))[0]
        label.set(position=(6 * side[0], 6 * side[1]), ha=side[2], va=side[3])
        taken.append(boxes[side])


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
