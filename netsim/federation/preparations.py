"""Whose rows set the scaling of a stage's models: only those that the models can learn from."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from netsim import data
from netsim.data import Preparation, Shard
from netsim.engine import Simulation
from netsim.federation.setup import Setup, Stage
from netsim.learning import ModelSettings, takes_as_given


def preparation_for(model: ModelSettings, dataset: Any, shards: list[Shard]) -> Preparation:
    return Preparation(shards, model.needs_bounded_inputs, as_given=takes_as_given(model, dataset))


class Preparations:
    """By default, the agencies that can be reached as the stage starts share their statistics, for free.

    A stage that builds on an `earlier` one keeps its scaling, to which the weights are tuned.
    """

    def __init__(
        self,
        setup: Setup,
        stage: Stage,
        simulation: Simulation,
        keyed: bool,
        earlier: "Preparations | None" = None,
    ) -> None:
        self._setup, self._stage, self._simulation = setup, stage, simulation
        self.inherited = self._common = earlier.at(None) if earlier else None
        self._own: dict[str | None, Preparation] = {}
        # A pass that only keeps time prepares nothing.
        shards = setup.shards if keyed else {}
        self._shards = {name: rows for name, held in shards.items() if (rows := data.usable(held)).count}
        self._reached = self._reachable()

    def pool(self, shard: Shard) -> None:
        """The stage learns from these curated rows alone."""
        scaling = self.inherited or self._fit([shard])
        curation = self._setup.curation
        self._common = replace(scaling, corrections=curation.transform if curation else ())

    def keep_apart(self) -> None:
        """Each agency learns from its own rows alone."""
        if not self.inherited:
            self._own = {name: self._fit([shard]) for name, shard in self._shards.items()}

    def at(self, site: str | None) -> Preparation:
        """That of the model which this site trains or holds."""
        if site in self._own:
            return self._own[site]
        if self._common is None:
            # If no one was in reach at the start, it is those in reach by the first training. Failing that,
            # agencies are training without having heard from anyone, and their models will meet later.
            names = self._reached or self._reachable() or self._up(self._shards) or list(self._shards)
            self._common = self._fit([self._shards[name] for name in names])
        return self._common

    def _fit(self, shards: list[Shard]) -> Preparation:
        return preparation_for(self._stage.model, self._setup.dataset, shards)

    def _up(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self._simulation.is_up(name)]

    def _reachable(self) -> list[str]:
        """The agencies that the coordinator can reach or, without one, the most that can reach each other."""
        layout, protocol = self._setup.layout, self._stage.protocol
        if not (layout.outages and self._shards):
            return list(self._shards)
        import networkx as nx

        graph = nx.empty_graph(self._up(layout.nodes))
        graph.add_edges_from(
            (link.a, link.b) for link in layout.links if self._simulation.is_up(link.a, link.b, direct=True)
        )
        if layout.coordinator and (protocol.coordinated or protocol.downloads):
            hub = layout.coordinator
            joined = nx.node_connected_component(graph, hub) if hub in graph else set()
        else:
            groups = (nodes & self._shards.keys() for nodes in nx.connected_components(graph))
            joined = max((group for group in groups if len(group) > 1), key=len, default=set())
        return [name for name in self._shards if name in joined]
