"""A run's network with every value decided, and the questions that protocols ask of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from netsim.engine import Hosts, Link, Outage, RandomOutage, Router, Tcp
from netsim.engine.routes import Hop
from netsim.errors import InputError, some, suggest
from netsim.network.terms import Pair
from netsim.network.topologies import check_parameters, generate

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Layout:
    """Everything that the engine needs to know about a run's network."""

    links: list[Link]
    agencies: list[str]
    coordinator: str | None
    nodes: list[str]
    star: bool = False
    gateway: str | None = None
    """With round-trip times, the far end of each site's own link. It is not one of the `nodes`."""
    hosts: Hosts = field(default_factory=Hosts)
    tcp: Tcp | None = None
    outages: list[Outage | RandomOutage] = field(default_factory=list)
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Longitude and latitude, of the nodes that have them."""
    notes: list[str] = field(default_factory=list)
    """What was filled in, merged or renamed."""

    @cached_property
    def neighbours(self) -> dict[str, dict[str, Link]]:
        """For each node, its link to each of its neighbours."""
        found: dict[str, dict[str, Link]] = {node: {} for node in self.nodes}
        for link in self.links:
            if link.b != self.gateway:
                found[link.a][link.b] = found[link.b][link.a] = link
        return found

    def overlay(
        self, name: str | None, degree: int | None = None, p: float | None = None, seed: int = 0
    ) -> tuple["nx.Graph", bool]:
        """The agencies that exchange values, and whether each pair does so over a link that it shares.

        An edge has its route's `latency`, and its `bandwidth` in the slower direction.
        """
        import networkx as nx

        direct = name is None and not self.star
        try:
            check_parameters(name, degree, p)
            positions = [] if direct else generate(name or "complete", len(self.agencies), degree, p, seed)
        except InputError as error:
            raise InputError(f"protocol.overlay: {error}") from None
        graph = nx.Graph()
        graph.add_nodes_from(self.agencies)
        pairs = [(self.agencies[a], self.agencies[b]) for a, b in positions]
        routes: Iterable[list[Link]]
        if direct:
            shared = [link for link in self.links if link.a in graph and link.b in graph]
            pairs = [(link.a, link.b) for link in shared]
            routes = self._routes(pairs) if self.gateway else ([link] for link in shared)
        else:
            routes = self._routes(pairs)
        for pair, route in zip(pairs, routes, strict=True):
            bandwidth = min(min(link.a_to_b, link.b_to_a) for link in route)
            graph.add_edge(*pair, bandwidth=bandwidth, latency=sum(link.latency for link in route))
        if direct and not nx.is_connected(graph):
            raise self._cut_off(max(nx.connected_components(graph), key=len))
        return graph, direct

    def _routes(self, pairs: list[Pair]) -> Iterable[list[Link]]:
        if self.star:
            return ([*self.neighbours[a].values(), *self.neighbours[b].values()] for a, b in pairs)
        self.require_routes(pairs)
        return ([hop.link for hop in self._router.route(*pair).hops] for pair in pairs)

    def _cut_off(self, joined: set[str]) -> InputError:
        inside = [agency for agency in self.agencies if agency in joined]
        outside = [agency for agency in self.agencies if agency not in joined]
        if len({self._component[agency] for agency in self.agencies}) > 1:
            mend = "add a link between them, or leave them out of agencies.names"
        else:
            mend = 'set protocol.overlay, such as "ring", to route over the other nodes'
        return InputError(
            f"{some(outside)} {'is' if len(outside) == 1 else 'are'} cut off from {some(inside, 4)}: "
            f"neighbours are agencies that share a link, and no chain of those joins them; {mend}"
        )

    def require_routes(self, pairs: Iterable[Pair]) -> None:
        """Refuses pairs with an unknown node, or with no route between them."""
        pairs = list(pairs)
        self.require_nodes(node for pair in pairs for node in pair)
        if self.star:
            return
        if broken := [f"from {a} to {b}" for a, b in pairs if self._component[a] != self._component[b]]:
            raise InputError(
                f"there is no route {some(broken, 6)}: they are cut off from each other; "
                "add a link between them, or leave them out"
            )

    def require_nodes(self, names: Iterable[str], key: str | None = None) -> None:
        for name in names:
            if name not in self._known:
                where = f"{key}: " if key else ""
                raise InputError(f"{where}the network has no node `{name}`; {suggest(name, self.nodes)}")

    def describe(self, site: str) -> dict[str, float]:
        """The site's way to the coordinator; or on a star, or where it has no such way, its fastest link.

        A traced rate is its mean, and no link at all is zeros.
        """
        self.require_nodes([site])
        hub = None if self.star or site == self.coordinator else self.coordinator
        if hub and self._component[site] == self._component[hub]:
            ways = [self._router.route(site, hub).hops]
        elif self.gateway:
            ways = [(self._router.exits[site][self.gateway],)]
        else:
            ways = [(hop,) for hop in self._router.exits.get(site, {}).values()]
        seen = [
            (
                min(map(_rate, way)),
                min(_rate(hop.reverse) for hop in way),
                sum(hop.link.latency for hop in way),
            )
            for way in ways
        ]
        up, down, latency = max(seen, key=lambda one: (one[0] + one[1], -one[2]), default=(0.0, 0.0, 0.0))
        return {"uplink_bps": up, "downlink_bps": down, "latency_s": latency}

    @cached_property
    def _router(self) -> Router:
        return Router(self.links, self.gateway)

    @cached_property
    def _known(self) -> set[str]:
        return set(self.nodes)

    @cached_property
    def _component(self) -> dict[str, str]:
        """For each node, the first node of those that it can reach."""
        first: dict[str, str] = {}
        for start in self.nodes:
            frontier = [] if start in first else [start]
            first.setdefault(start, start)
            while frontier:
                reached = [node for node in self.neighbours[frontier.pop()] if node not in first]
                first.update(dict.fromkeys(reached, start))
                frontier += reached
        return first


def _rate(hop: Hop) -> float:
    return hop.link.a_to_b if hop.src == hop.link.a else hop.link.b_to_a
