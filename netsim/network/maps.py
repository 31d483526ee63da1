"""Maps: the graph files of the Internet Topology Zoo and of networkx, and TopoHub's collection."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import ParseError

from netsim import units
from netsim.errors import InputError, counted, some, suggest
from netsim.network import headings
from netsim.network.link_tables import FORMATS
from netsim.network.merging import merge
from netsim.network.settings import parse_loss
from netsim.network.terms import Pair, Repeats, Terms, Wiring, label
from netsim.tables import find_column

if TYPE_CHECKING:
    import networkx as nx

EARTH_RADIUS_KM = 6371.0
FIBRE_KM_PER_SECOND = 200_000.0

Position = tuple[float, float]

_SUFFIXES = {".graphml": "GraphML", ".xml": "GraphML", ".gml": "GML", ".json": "JSON"}
_STARTS = {
    "GraphML": r"\s*<(\?xml|graphml)",
    "GML": r"\s*graph\s*\[",
    "JSON": r'\s*\{\s*"',
    "edge list": r"(#.*\n)*\S+ \S+ \{",
}
_NETWORKX = ("JSON", "edge list")
_MALFORMED = (ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def map_format(path: Path) -> str | None:
    """The graph format that a file's name or its start shows, if any."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(2000)
    found = (name for name, pattern in _STARTS.items() if re.match(pattern, start))
    return next(found, _SUFFIXES.get(path.suffix.casefold()))


def read_map(path: Path, form: str, repeats: Repeats | None) -> Wiring:
    graph = _read_graph(path, form)
    names, notes = _unique_names({node: data.get("label") for node, data in graph.nodes(data=True)})
    positions = {
        names[node]: position
        for node, data in graph.nodes(data=True)
        if (position := _position(names[node], data))
    }
    defaults = graph.graph.get("edge_default", {})
    rows, by_distance = [], 0
    unused: dict[str, Any] = {}
    for source, target, data in graph.edges(data=True):
        a, b = pair = names[source], names[target]
        attributes = _Attributes(pair, defaults | data)
        terms = attributes.terms()
        if terms.latency is None and a in positions and b in positions:
            terms = terms._replace(latency=great_circle_km(positions[a], positions[b]) / FIBRE_KM_PER_SECOND)
            by_distance += 1
        rows.append((pair, terms))
        unused |= attributes.unread
    if by_distance:
        notes.append(
            f"The latency of {counted(by_distance, 'link')} is the great-circle distance at 200 km/ms."
        )
    links, merged = merge(rows, measured=repeats == "measurements")
    notes += headings.unused_note(unused, "attributes of links") + merged
    # As in a table, a bare list of links has no latency. A Zoo map with no positions has only lost them.
    bare = form in _NETWORKX and not unused and all(terms.latency is None for _, terms in rows)
    amounts = [key for key, value in unused.items() if isinstance(value, int | float)]
    return Wiring(
        path.name, list(names.values()), links, positions, notes, needs_latency=not bare, unused=amounts
    )


def _read_graph(path: Path, form: str) -> "nx.Graph":
    import networkx as nx

    try:
        if form == "GraphML":
            return nx.read_graphml(path)
        text = path.read_text(encoding="utf-8-sig")
        if form == "edge list":
            return nx.parse_edgelist(text.splitlines(), create_using=nx.MultiDiGraph)
        if form == "JSON":
            return _node_link_graph(json.loads(text))
        # The Zoo's GML has parallel links without declaring them, and networkx refuses that.
        text = re.sub(r"^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1, flags=re.MULTILINE)
        return nx.parse_gml(text, label=None)
    except (nx.NetworkXError, *_MALFORMED) as error:
        wanted = f"networkx's {form}" if form in _NETWORKX else "a GraphML or GML map"
        raise InputError(f"it is not {wanted} in UTF-8 ({str(error)[:200]}); {FORMATS}") from None


def _node_link_graph(data: Any) -> "nx.Graph":
    import networkx as nx

    if not isinstance(data, dict) or "nodes" not in data or not {"edges", "links"} & data.keys():
        raise ValueError("that has `nodes`, and `edges` or `links`")
    graph = nx.node_link_graph(data, edges="edges" if "edges" in data else "links")
    if len(graph) != len(data["nodes"]):
        raise ValueError("each node needs an `id` of its own, and each link two of those")
    return graph


class _Attributes:
    """A link's attributes, which have the names of a table's columns."""

    def __init__(self, pair: Pair, data: dict[str, Any]) -> None:
        self._pair = pair
        self.unread = {key: value for key, value in data.items() if key not in ("id", "key")}

    def terms(self) -> Terms:
        rate = self._quantity(units.BANDWIDTH, *headings.RATE_NAMES)
        # The Zoo writes a speed of zero for some links whose speed it does not know.
        if rate is None and self.unread.get("LinkSpeedRaw"):
            rate = self._take("LinkSpeedRaw", lambda value: units.parse(f"{value} bit/s", units.BANDWIDTH))
        latency = self._quantity(units.DURATION, *headings.LATENCY_NAMES)
        loss = self._take("loss", parse_loss) if str(self.unread.get("loss")).endswith("%") else None
        return Terms(rate, rate, latency, loss, self._quantity(units.DURATION, "jitter"))

    def _quantity(self, kind: units.Kind, *names: str) -> float | None:
        # Other tools write a bare `capacity` or `delay` in units of their own, so that is left unread.
        keys = [key for key in self.unread if key in ("bandwidth", "latency") or self._has_unit(key, kind)]
        if not keys or (column := _named(tuple(keys), kind, names)) is None:
            return None
        unit = (column.unit or "") if headings.is_bare(self.unread[column.header]) else ""
        return self._take(column.header, lambda value: units.parse(f"{value} {unit}", kind))

    def _has_unit(self, key: str, kind: units.Kind) -> bool:
        return bool(headings.stated_unit(key, kind) or headings.unit_in_cell(self.unread[key], kind))

    def _take(self, key: str, read: Callable[[Any], float]) -> float:
        value = self.unread.pop(key)
        try:
            return read(value)
        except ValueError as error:
            raise InputError(f"link {label(self._pair)} has {key} = {value!r}; {error}") from None


@lru_cache(maxsize=256)
def _named(keys: tuple[str, ...], kind: units.Kind, names: tuple[str, ...]) -> headings.Header | None:
    return headings.find(keys, kind, *names)


def _position(name: str, data: dict[str, Any]) -> Position | None:
    across, up = find_column(data, "Longitude", "lon", "lng"), find_column(data, "Latitude", "lat")
    if across is None or up is None:
        return None
    try:
        longitude, latitude = float(data[across]), float(data[up])
    except (TypeError, ValueError):
        longitude = latitude = math.nan
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise InputError(
            f"node {name} has {across} = {data[across]!r} and {up} = {data[up]!r}; "
            "they must be degrees, within ±180 and ±90"
        )
    return longitude, latitude


def great_circle_km(one: Position, other: Position) -> float:
    """The haversine formula, for (longitude, latitude) in degrees."""
    x1, y1, x2, y2 = map(math.radians, (*one, *other))
    haversine = math.sin((y2 - y1) / 2) ** 2 + math.cos(y1) * math.cos(y2) * math.sin((x2 - x1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * math.asin(min(1.0, math.sqrt(haversine)))


def _unique_names(labels: Mapping[Hashable, Any]) -> tuple[dict[Hashable, str], list[str]]:
    """A node is named by its label, or else its id. Repeats become `NAME-2`, `NAME-3` in the file's order."""
    wanted = {node: ("" if text is None else str(text).strip()) or str(node) for node, text in labels.items()}
    taken = set(wanted.values())
    uses: Counter[str] = Counter()
    names = {}
    for node, text in wanted.items():
        uses[text] += 1
        while uses[text] > 1 and f"{text}-{uses[text]}" in taken:
            uses[text] += 1
        names[node] = text if uses[text] == 1 else f"{text}-{uses[text]}"
    renamed = [name for node, name in names.items() if name != wanted[node]]
    note = f"Numbered {counted(len(renamed), 'node')} with a repeated label: {some(renamed, 4)}."
    return names, [note] if renamed else []


@lru_cache(maxsize=16)
def named_map(name: str) -> Wiring:
    """One of TopoHub's maps. They give each link's length, and no speeds."""
    import topohub

    key = _topohub_key(name)
    found = topohub.get(key)
    names, notes = _unique_names({node["id"]: node.get("name") for node in found["nodes"]})
    positions = {names[node["id"]]: tuple(node["pos"]) for node in found["nodes"]}
    # Gabriel graphs lie on a plane measured in km. A drawing is in whole pixels, as places never all are.
    planar = key.startswith("gabriel/")
    drawing = all(float(value).is_integer() for position in positions.values() for value in position)
    geographic = not planar and not drawing
    if has_lengths := planar or geographic:
        notes.append("Each link's latency is its length at 200 km/ms.")
    if key.startswith("topozoo/"):
        notes.append("TopoHub's copy leaves out any nodes that have no position in the Zoo's own file.")
    links, merged = merge(
        (
            (names[edge["source"]], names[edge["target"]]),
            Terms(latency=edge["dist"] / FIBRE_KM_PER_SECOND if has_lengths else None),
        )
        for edge in found["edges"]
    )
    return Wiring(key, list(names.values()), links, positions if geographic else {}, notes + merged)


def _topohub_key(name: str) -> str:
    keys = _topohub_keys()
    typed = name.strip().casefold()
    matches = [key for key in keys if typed in (key.casefold(), key.casefold().partition("/")[2])]
    if len(matches) > 1:
        raise InputError(f'network.map = "{name}" is in several collections; write {" or ".join(matches)}')
    if not matches:
        choices = keys if "/" in name else [key.partition("/")[2] for key in keys]
        raise InputError(f'network.map = "{name}": TopoHub has no such map; {suggest(name, choices)}')
    return matches[0]


@cache
def _topohub_keys() -> list[str]:
    import topohub

    folder = Path(topohub.__file__).with_name("data")
    return sorted(file.relative_to(folder).with_suffix("").as_posix() for file in folder.rglob("*.json"))
