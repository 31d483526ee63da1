"""Which way a message goes: least latency, then fewest hops, around whatever is out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from netsim.engine.path_tree import Edges, PathTree
from netsim.engine.specs import Link, RateTrace, Target
from netsim.errors import InputError, RunError
from netsim.seeds import hashed

if TYPE_CHECKING:
    import networkx

# A node that is an end of this many routes gets them all, and their detours, from one tree.
_POPULAR = 8
_FAULTS = attrgetter("faults")


class Hop:
    """One direction of a link. Its capacity is in bytes per second, and is the first of its trace if it has one."""

    __slots__ = ("capacity", "dst", "faults", "fragile", "link", "reverse", "riders", "src", "trace")
    reverse: "Hop"
    riders: dict[Any, None]  # the transport's messages on it, if it is fragile

    def __init__(self, link: Link, src: str, dst: str, rate: float, trace: RateTrace | None) -> None:
        self.link, self.src, self.dst, self.trace = link, src, dst, trace
        self.capacity = (trace.rates[0] if trace else rate) / 8
        self.fragile = False  # whether an outage can strike it
        self.faults = 0  # the outages in force on the link and on its two ends


class Route:
    """The hops from `src` to `dst`, and a tally of what has been sent along them."""

    __slots__ = (
        "channels", "direct", "dst", "fragile", "hops", "jittery", "lane", "latency", "overhead", "payload", "src",
        "traced",
    )  # fmt: skip

    def __init__(self, hops: Sequence[Hop], direct: bool) -> None:
        self.src, self.dst = hops[0].src, hops[-1].dst
        self.hops = tuple(hops)
        self.direct = direct
        # The transport's own records of it.
        self.channels: Any = None
        self.lane: Any = None
        self.payload = self.overhead = self.latency = 0.0
        self.fragile: tuple[Hop, ...] = ()
        self.traced: tuple[Hop, ...] = ()
        self.jittery: tuple[Link, ...] = ()
        for hop in hops:
            self.latency += hop.link.latency
            if hop.fragile:
                self.fragile += (hop,)
            if hop.trace:
                self.traced += (hop,)
            if hop.link.jitter:
                self.jittery += (hop.link,)
        if self.fragile == self.hops:
            self.fragile = self.hops  # a run can keep a great many long detours


class _Traces:
    """Makes equal traces one object, so that `id` tells them apart. A hash would read a whole trace each time."""

    def __init__(self) -> None:
        self._by_id: dict[int, RateTrace] = {}
        self._by_content: dict[RateTrace, RateTrace] = {}

    def shared(self, trace: RateTrace) -> RateTrace:
        if id(trace) not in self._by_id:
            self._by_id[id(trace)] = self._by_content.setdefault(trace, trace)
        return self._by_id[id(trace)]


class Router:
    """Routes depend on the links alone: not on their order, nor on which routes were asked for before.

    With a `gateway`, the other links are paths measured from end to end. Their ends use them even where a way
    through others is shorter, and reach them by their own links to the gateway.
    """

    def __init__(self, links: Iterable[Link], gateway: str | None = None) -> None:
        self.hops: list[Hop] = []
        self.exits: dict[str, dict[str, Hop]] = {}
        self.routes: dict[tuple, Route] = {}  # the usual ones by their ends, and detours by their hops
        self.nodes_out: defaultdict[str, int] = defaultdict(int)
        self._gateway = gateway
        self._current: dict[Route, Route | None] = {}
        self._asked: Counter[str] = Counter()
        self._tree = lru_cache(maxsize=256)(self._grow_tree)
        self._changes: list[list[Hop]] = []  # those of each outage that began or ended
        self._changes_seen: dict[str, int] = {}  # by each root's tree of detours
        self._struck: dict[Target, list[Hop]] = {}
        traces = _Traces()
        for link in links:
            a, b = link.a, link.b
            from_a, from_b = self.exits.setdefault(a, {}), self.exits.setdefault(b, {})
            if a == b or b in from_a:
                raise InputError(
                    f"the link between {a} and {b} is a loop or a repeat; give each pair one link"
                )
            from_a[b] = forth = Hop(
                link, a, b, link.a_to_b, link.a_to_b_trace and traces.shared(link.a_to_b_trace)
            )
            from_b[a] = back = Hop(
                link, b, a, link.b_to_a, link.b_to_a_trace and traces.shared(link.b_to_a_trace)
            )
            forth.reverse, back.reverse = back, forth
            self.hops += forth, back

    def hops_of(self, target: Target) -> list[Hop]:
        """Both directions of a link, or of all the links of a node."""
        if target in self._struck:
            return self._struck[target]
        if isinstance(target, str):
            hops = list(self.exits.get(target, {}).values())
        elif target[1] in self.exits.get(target[0], ()):
            hops = [self.exits[target[0]][target[1]]]
        else:
            raise InputError(f"an outage names a link between {target[0]} and {target[1]}, but there is none")
        return self._struck.setdefault(target, hops + [hop.reverse for hop in hops])

    def make_fragile(self, target: Target) -> None:
        """Says that outages can strike it, before any route is asked for."""
        for hop in self.hops_of(target):
            hop.fragile, hop.riders = True, {}

    def route(self, src: str, dst: str, direct: bool = False) -> Route:
        """The route while nothing is out. `direct` prefers a link between the two to any shorter way."""
        route = self.routes.get((src, dst, direct))
        if route is None:
            hops: list[Hop] | None
            if back := self.routes.get((dst, src, direct)):
                hops = [hop.reverse for hop in reversed(back.hops)]
            elif (direct or self._gateway) and dst in self.exits.get(src, ()):
                hops = self._with_access([self.exits[src][dst]])
            else:
                hops = self._search(src, dst, None)
            if not hops:
                raise RunError(f"there is no route from {src} to {dst}; add a link that joins them")
            route = self.routes[src, dst, direct] = Route(hops, direct)
        return route

    def open_route(self, route: Route) -> Route | None:
        """The best way now between the ends of `route`, if there is one."""
        if self.nodes_out[route.src] or self.nodes_out[route.dst]:
            return None
        usual = self.routes[route.src, route.dst, route.direct]
        if not any(map(_FAULTS, usual.fragile)):
            return usual
        if usual not in self._current:
            detour = None
            if hops := self._search(usual.src, usual.dst, _FAULTS):
                key = tuple(hops), usual.direct
                detour = self.routes.get(key) or self.routes.setdefault(key, Route(*key))
            self._current[usual] = detour
        return self._current[usual]

    def can_avoid(self, route: Route, is_closed: Callable[[Hop], bool]) -> bool:
        """Whether there is any way between the ends of `route` that has no closed hop."""
        return not any(map(is_closed, route.hops)) or bool(self._search(route.src, route.dst, is_closed))

    def blocker(self, route: Route) -> Hop | None:
        """A hop that must come back before any way opens between the ends of `route`, if one is evident."""
        if self.nodes_out[route.src] or self.nodes_out[route.dst]:
            return route.hops[0 if self.nodes_out[route.src] else -1]
        return next((hop for hop in route.fragile if hop.faults and self._is_bridge(hop)), None)

    def count_outage(self, target: Target, change: int) -> list[Hop]:
        """Notes that an outage has begun (1) or ended (−1), and returns the hops that it concerns."""
        hops = self.hops_of(target)
        for hop in hops:
            hop.faults += change
        if isinstance(target, str):
            self.nodes_out[target] += change
        self._current.clear()
        if self._changes_seen:
            self._changes.append(hops)
        return hops

    def forget(self) -> None:
        for hop in self.hops:
            del hop.reverse
        self._tree.cache_clear()
        for table in self.hops, self.exits, self.routes, self._struck, self._changes:
            table.clear()

    def _with_access(self, hops: list[Hop]) -> list[Hop]:
        if (gateway := self._gateway) is None:
            return hops
        return [
            each for hop in hops for each in (self.exits[hop.src][gateway], hop, self.exits[gateway][hop.dst])
        ]

    def _is_bridge(self, hop: Hop) -> bool:
        return hop.src in self._inward or hop.dst in self._inward

    @cached_property
    def _inward(self) -> dict[str, tuple[int, Hop]]:
        """Strips leaves until only cycles remain. Gives each stripped node its turn and its hop inward."""
        inward: dict[str, tuple[int, Hop]] = {}
        degree = {node: len(exits) for node, exits in self.exits.items()}
        leaves = [node for node in degree if degree[node] == 1]
        for leaf in leaves:
            for parent, hop in self.exits[leaf].items():
                if parent not in inward:
                    inward[leaf] = len(inward), hop
                    degree[parent] -= 1
                    if degree[parent] == 1:
                        leaves.append(parent)
        return inward

    def _search(self, src: str, dst: str, is_closed: Callable[[Hop], bool] | None) -> list[Hop] | None:
        # In a tree there is one way, found by climbing from both ends. Only the core needs a search.
        inward = self._inward
        up, down = [], []
        while src != dst:
            near, far = inward.get(src), inward.get(dst)
            if near and (not far or near[0] < far[0]):
                up.append(near[1])
                src = near[1].dst
            elif far:
                down.append(far[1].reverse)
                dst = far[1].dst
            else:
                break
        if is_closed and any(map(is_closed, up + down)):
            return None
        if src != dst:
            across = self._across_core(src, dst, is_closed)
            if not across:
                return None
            up += across
        return self._with_access(up + down[::-1])

    @cached_property
    def _core(self) -> Edges[Hop]:
        core: dict[str, list[tuple[str, int, Hop]]] = {}
        for hop in self.hops[::2]:
            if not self._is_bridge(hop) and self._gateway not in (hop.src, hop.dst):
                # Whole picoseconds make 0.1 + 0.2 tie with 0.3. The lowest bits, a hash of the link's ends,
                # leave one shortest path, the same whichever end a search starts from.
                tie_break = hashed(0, "route", *sorted((hop.src, hop.dst)))
                length = (round(hop.link.latency * 1e12) << 128) + (1 << 96) + tie_break
                for each in hop, hop.reverse:
                    core.setdefault(each.src, []).append((each.dst, length, each))
        return core

    @cached_property
    def _graph(self) -> "networkx.Graph":
        import networkx

        graph = networkx.Graph()
        for node, edges in self._core.items():
            graph.add_edges_from(
                (node, other, {"weight": length, "hops": self._with_access([hop])})
                for other, length, hop in edges
                if node < other
            )
        return graph

    def _across_core(self, src: str, dst: str, is_closed: Callable[[Hop], bool] | None) -> list[Hop] | None:
        if src not in self._core or dst not in self._core:
            return None
        if not is_closed:
            self._asked.update((src, dst))
        root, end = (src, dst) if self._asked[src] >= self._asked[dst] else (dst, src)
        # A tree knows of faults alone, and not of those on the way to a gateway.
        if self._asked[root] < _POPULAR or (is_closed and (is_closed is not _FAULTS or self._gateway)):
            return self._between(src, dst, is_closed)
        tree = self._tree(root, bool(is_closed))
        if is_closed and (unseen := self._changes[self._changes_seen[root] :]):
            tree.mend({hop.src for hops in unseen for hop in hops if hop.src in self._core})
            self._changes_seen[root] = len(self._changes)
        hops = tree.way_from(end)
        return hops if root == dst or not hops else [hop.reverse for hop in reversed(hops)]

    def _between(self, src: str, dst: str, is_closed: Any) -> list[Hop] | None:
        import networkx

        def unless_closed(_a: str, _b: str, edge: dict[str, Any]) -> int | None:
            for hop in edge["hops"]:
                if is_closed(hop):
                    return None
            return edge["weight"]

        try:
            _, nodes = networkx.bidirectional_dijkstra(
                self._graph, src, dst, unless_closed if is_closed else "weight"
            )
        except networkx.NetworkXNoPath:
            return None
        return [self.exits[a][b] for a, b in pairwise(nodes)]

    def _grow_tree(self, root: str, around_faults: bool) -> PathTree[Hop]:
        if around_faults:
            self._changes_seen[root] = len(self._changes)
        return PathTree(self._core, root, around_faults)
