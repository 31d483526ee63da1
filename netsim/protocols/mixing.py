"""Average consensus by real messages: each agency repeatedly mixes its model with its neighbours'."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from simpy import Event

from netsim.consensus import STRATEGIES, chebyshev, edge_weights, spectral_gap, weights_of
from netsim.errors import InputError, suggest
from netsim.federation import (
    Federation,
    Process,
    ProtocolSettings,
    Setup,
    Site,
    Stage,
    Value,
    choice_or_function,
)
from netsim.network import TOPOLOGIES
from netsim.settings import Count, Keyword
from netsim.usercode import explain


class Mixing(ProtocolSettings):
    weights: Annotated[Any, *choice_or_function(*STRATEGIES)] = "metropolis"
    """How neighbours are weighted. `optimal` needs the fewest iterations; `fastest` leaves slow links unused.
    `my.py:weights` takes the networkx graph, and returns W in the order of its nodes."""
    alpha: Annotated[float, Field(gt=0)] | None = None
    """The constant edge weight of `laplacian`. The default is the best one."""
    acceleration: Annotated[Literal["none", "chebyshev"], Keyword] = "none"
    """`chebyshev` also mixes in each node's previous value, with no more messages."""
    overlay: Annotated[str, Keyword] | None = None
    """A generated topology of neighbours, routed over the network. By default neighbours share a link."""
    overlay_degree: Count | None = None
    """The degree of a `regular` overlay."""
    overlay_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """The chance of each edge in an `erdos-renyi` overlay."""

    coordinated = False
    downloads = False

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.alpha is not None and self.weights != "laplacian":
            raise ValueError('`alpha` applies only to weights = "laplacian"')
        if self.overlay is not None and self.overlay not in TOPOLOGIES:
            raise ValueError(f"unknown overlay `{self.overlay}`; {suggest(self.overlay, TOPOLOGIES)}")
        for key, overlay in (("overlay_degree", "regular"), ("overlay_p", "erdos-renyi")):
            if (getattr(self, key) is None) == (self.overlay == overlay):
                raise ValueError(f'`{key}` and overlay = "{overlay}" go together')
        return self

    def neighbours(self, setup: Setup) -> tuple[Any, bool]:
        """The graph of neighbours, and whether they use the link that they share."""
        return setup.layout.overlay(
            self.overlay, degree=self.overlay_degree, p=self.overlay_p, seed=setup.seed
        )

    def edge_weights(self, graph: Any, stage: Stage) -> Any:
        if isinstance(self.weights, str):
            size, accelerated = stage.blueprint.size, self.acceleration != "none"
            return edge_weights(
                graph, self.weights, alpha=self.alpha, message_size=size, accelerated=accelerated
            )
        try:
            return weights_of(graph, self.weights.load()(graph.copy()))
        except Exception as error:
            reason = error if isinstance(error, InputError) else explain(error)
            raise InputError(f"protocol.weights = {self.weights}: {reason}") from error

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        if not isinstance(self.weights, str):
            empty = [name for name in setup.shards if name not in setup.trainers]
            self.edge_weights(_bypassing(self.neighbours(setup)[0], empty), stage)
        if self.alpha is not None:
            edge_weights(self.neighbours(setup)[0], "laplacian", alpha=self.alpha)
        if self.acceleration != "none" and setup.layout.outages:
            raise InputError(
                'protocol.acceleration = "chebyshev" is tuned to one fixed graph, and can diverge under outages'
            )


def _bypassing(graph: Any, empty: list[str]) -> Any:
    """The graph without the agencies that have no data, whose untrained models would drag the average.

    Each one's neighbours are joined in a chain, by messages that the network forwards.
    """
    graph = graph.copy() if empty else graph
    for name in empty:
        for (a, one), (b, other) in pairwise(list(graph[name].items())):
            if not graph.has_edge(a, b):
                slower, longer = min(one["bandwidth"], other["bandwidth"]), one["latency"] + other["latency"]
                graph.add_edge(a, b, bandwidth=slower, latency=longer, bypass=True)
        graph.remove_node(name)
    return graph


class Mixer:
    """With `in_one_piece`, an outage that would split the nodes is waited out. Without, each piece goes on.

    A `step` is for compressed messages, as in CHOCO-Gossip (Koloskova et al. 2019).
    """

    def __init__(
        self, fed: Federation, settings: Mixing, in_one_piece: bool = False, step: float | None = None
    ) -> None:
        self._fed, self._in_one_piece, self.step = fed, in_one_piece, step
        graph, self.direct = settings.neighbours(fed.setup)
        self._graph = graph = _bypassing(
            graph, [site.name for site in fed.members if fed.setup.dataset and not site.samples]
        )
        self._edge_weights = weights = settings.edge_weights(graph, fed.stage)
        self.chebyshev = chebyshev(graph, weights) if settings.acceleration == "chebyshev" else None
        self.weights: dict[str, dict[str, float]] = {name: {} for name in graph}
        """Each agency's weight for each neighbour that it uses. The rest of 1 is its own."""
        for (a, b), weight in zip(graph.edges, weights.tolist(), strict=True):
            if weight:
                self.weights[a][b] = self.weights[b][a] = weight
        self.changing = bool(fed.setup.layout.outages)
        self._usable: dict[tuple, bool] = {}
        self._isolated: dict[tuple, Event] = {}
        self._left_out: dict[tuple, list[tuple[str, str]]] = {}
        # Without some of its links, a matrix with negative weights can diverge.
        self._needs_every_link = bool((weights < 0).any())

    def mix(self, agency: Site, model: Value, turn: int, iterations: int) -> Process:
        """Take `agency` through a fixed number of iterations, and return its model."""
        node = self.node(agency, model, turn)
        for _ in range(iterations):
            yield from node.iterate()
        return node.model

    def node(self, agency: Site, model: Value, turn: int) -> "Node":
        return Node(self, self._fed, agency, model, turn)

    def diameter(self) -> int:
        import networkx

        return networkx.diameter(self._links_in_use, usebounds=True)

    @cached_property
    def spectral_gap(self) -> float:
        return spectral_gap(self._graph, self._edge_weights)

    @cached_property
    def _links_in_use(self) -> Any:
        import networkx

        return networkx.from_dict_of_lists(self.weights)

    def usable_weights(self, name: str, tag: tuple) -> Process:
        """The weights of the links that count in this iteration, on a network with outages.

        Whichever end gets there first decides for both. That keeps W symmetric, which preserves the average.
        """
        if not self._in_one_piece:
            yield from self._until_not_alone(name, tag)
        usable = {}
        for peer, weight in self.weights[name].items():
            up = self._usable.pop((tag, peer, name), None)
            if up is None:
                up = self._is_up(name, peer) or not self._leave_out(name, peer, tag)
                self._usable[tag, name, peer] = up
                if (tag, peer) in self._isolated:
                    self._isolated.pop((tag, peer)).succeed()
            if up:
                usable[peer] = weight
        return usable

    def _until_not_alone(self, name: str, tag: tuple) -> Process:
        """Alone, a node would run through every iteration in no time. It waits for a link or a neighbour."""
        peers = self.weights[name]
        if peers and not any((tag, peer, name) in self._usable or self._is_up(name, peer) for peer in peers):
            probes = [self._fed.site(name).transmit(self._fed.site(peer), 0, "probe") for peer in peers]
            woken = self._isolated[tag, name] = self._fed.env.event()
            yield self._fed.env.any_of([woken, *probes])
            self._isolated.pop((tag, name), None)
            for probe in probes:
                probe.cancel()

    def _leave_out(self, a: str, b: str, tag: tuple) -> bool:
        """Whether this iteration does without a link that is down. If not, its messages wait for a route."""
        import networkx

        if not self._in_one_piece:
            return True
        without = [*self._left_out.get(tag, ()), (a, b)]
        if self._needs_every_link or not networkx.has_path(
            networkx.restricted_view(self._links_in_use, (), without), a, b
        ):
            return False
        self._left_out[tag] = without
        return True

    def _is_up(self, a: str, b: str) -> bool:
        fed = self._fed
        return fed.is_up(fed.site(a), fed.site(b), self.direct and "bypass" not in self._graph[a][b])


class Node:
    """One agency's part in one averaging. It starts iteration t + 1 when it has iteration t from all."""

    def __init__(self, mixer: Mixer, fed: Federation, agency: Site, model: Value, turn: int) -> None:
        self._mixer, self._fed, self._site, self._turn = mixer, fed, agency, turn
        self.model = self.previous = model
        self.heard: list[Value] = []  # the neighbours' models that were mixed with `previous`
        self.iteration = 0
        self._use(mixer.weights[agency.name])

    def _use(self, weights: dict[str, float]) -> None:
        self._peers = tuple(map(self._fed.site, weights))
        self.row = [1 - sum(weights.values()), *weights.values()]

    def iterate(self, vote: int | None = None, vote_size: int = 0) -> Process:
        """Equation 3. A `vote` rides on each message, and the neighbours' votes are returned."""
        mixer, site, model, tag = self._mixer, self._site, self.model, (self._turn, self.iteration)
        if mixer.changing:
            self._use((yield from mixer.usable_weights(site.name, tag)))
        heard = yield site.swap(self._peers, model, tag, mixer.direct, vote, vote_size)
        votes = []
        if vote is not None:
            heard, votes = [model for model, _ in heard], [vote for _, vote in heard]
        self.heard, models, row = heard, [model, *heard], self.row
        if mixer.chebyshev:
            mixed, own, before = map(float, mixer.chebyshev.step(self.iteration))
            models, row = (
                [*models, self.previous],
                [mixed * row[0] + own, *(mixed * w for w in row[1:]), before],
            )
        elif mixer.step:
            # Both ends of a link use the same two decoded copies, so the average is kept however coarse they are.
            pulls = [mixer.step * weight for weight in row[1:]]
            models += [site.uploaded(peer) for peer in self._peers]
            row = [1, *pulls, *(-pull for pull in pulls)]
        self.previous, self.model = model, site.combine(models, row)
        self.iteration += 1
        return votes
