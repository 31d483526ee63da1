"""The shortest paths to one node, mended as links go out and return (Ramalingam and Reps 1996)."""

from collections.abc import Collection, Iterable, Mapping
from heapq import heapify, heappop, heappush
from typing import Generic, Protocol, Self, TypeVar


class Arc(Protocol):
    dst: str
    faults: int
    reverse: Self


A = TypeVar("A", bound=Arc)
Edges = Mapping[str, Collection[tuple[str, int, A]]]
"""For each node: each neighbour, the length of the link, and the hop that leads there."""


class PathTree(Generic[A]):
    """Lengths are positive, and no two paths tie. With `around_faults`, it keeps to hops that have none."""

    def __init__(self, edges: Edges[A], root: str, around_faults: bool) -> None:
        self._edges, self._around_faults = edges, around_faults
        self._distance = {root: 0}
        self._onward: dict[str, A] = {}
        self._spread([root])

    def way_from(self, node: str) -> list[A] | None:
        if node not in self._distance:
            return None
        hops, onward = [], self._onward
        while hop := onward.get(node):
            hops.append(hop)
            node = hop.dst
        return hops

    def mend(self, nodes: Collection[str]) -> None:
        """Takes in the changes to these nodes' links. It visits only them, and those whose path changes."""
        distance, onward = self._distance, self._onward
        cut_off = [node for node in nodes if node in onward and onward[node].faults]
        for node in cut_off:
            del onward[node]
        border = set(nodes)
        for node in cut_off:
            del distance[node]
            for neighbour, _, hop in self._edges[node]:
                if onward.get(neighbour) is hop.reverse:
                    del onward[neighbour]
                    cut_off.append(neighbour)
                else:
                    border.add(neighbour)
        self._spread(node for node in border if node in distance)

    def _spread(self, sources: Iterable[str]) -> None:
        """Dijkstra's search, onward from nodes that have a distance."""
        edges, distance, onward, careful = self._edges, self._distance, self._onward, self._around_faults
        frontier = [(distance[node], node) for node in sources]
        heapify(frontier)
        while frontier:
            so_far, node = heappop(frontier)
            if so_far != distance[node]:
                continue
            for neighbour, length, hop in edges[node]:
                if not (hop.faults and careful):
                    length += so_far
                    if neighbour not in distance or length < distance[neighbour]:
                        distance[neighbour], onward[neighbour] = length, hop.reverse
                        heappush(frontier, (length, neighbour))
