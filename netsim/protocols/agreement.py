"""When consensus stops: after a fixed count, by a free observer's test, or by the nodes' own votes.

With a `tolerance` the test is the paper's, of each node's change. With none it is that the nodes agree.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from simpy import Event

from netsim.consensus import relative_disagreement, relative_error
from netsim.errors import Diverged, RunError
from netsim.federation import Federation, Process, Site, Value
from netsim.fingerprints import fingerprint
from netsim.protocols.mixing import Mixer, Node

AGREED_WITHIN = 1e-4
"""Nodes agree when each is this close to their average, as a share of the average's length."""

# A tolerance can be below what rounding allows. Agreement cannot, but on a long ring it is slow.
_MOST_ITERATIONS_TO_TOLERANCE, _MOST_ITERATIONS_TO_AGREE = 100_000, 10_000_000


@dataclass
class _Iteration:
    """What an observer outside the network has seen of one iteration."""

    complete: Event
    steps: dict[Site, tuple[Value, Value]] = field(default_factory=dict)


class Agreement:
    def __init__(
        self, fed: Federation, mixer: Mixer, iterations: int | None, tolerance: float | None, stopping: str
    ) -> None:
        self._fed, self._mixer = fed, mixer
        self._iterations, self._tolerance = iterations, tolerance
        self._diameter = mixer.diameter() if stopping == "distributed" else None
        self._seen: dict[tuple[int, int], _Iteration] = {}
        self._began: dict[int, float] = {}
        self._initial: list[Value] = []  # the models that the current batch began with
        if iterations is None:
            accelerated = mixer.chebyshev is not None
            self._key = fingerprint(
                (fed.initial_model(), fed.agencies, mixer.weights, accelerated, mixer.changing, tolerance)
            )

    def reach(self, agency: Site, model: Value, batch: int) -> Process:
        """Take `agency` through one averaging. Returns its model and the number of iterations."""
        if self._iterations and self._fed.timing_only:
            return (yield from self._mixer.mix(agency, model, batch, self._iterations)), self._iterations
        self._began.setdefault(batch, self._fed.now)
        node = self._mixer.node(agency, model, batch)
        if self._diameter is not None:
            yield from self._until_votes_agree(agency, node, batch, self._diameter)
        elif known := self._iterations or self._fed.recall(self._key, batch):
            for _ in range(known):
                yield from node.iterate()
                self._observe(agency, node, batch)
        else:
            yield from self._until_observer_says(agency, node, batch)
        return node.model, node.iteration

    def _until_observer_says(self, agency: Site, node: Node, batch: int) -> Process:
        """The free test needs every node's change, so this pass has a barrier after each iteration.

        On a fixed graph it serves only to learn the count, and the run is then timed again with no barrier.
        """
        remember = None if self._mixer.changing else self._fed.rehearse()
        for _ in self._attempts():
            yield from node.iterate()
            if (yield self._observe(agency, node, batch)):
                break
        if remember:
            remember(node.iteration, self._key, batch)

    def _until_votes_agree(self, agency: Site, node: Node, batch: int, diameter: int) -> Process:
        """Bit k of a vote says that every node within k hops passed the test k iterations ago.

        So all nodes learn in the same iteration, `diameter` after the fact, that all of them had passed.
        """
        vote = 0
        for _ in self._attempts():
            heard = yield from node.iterate(vote, vote_size=-(-diameter // 8))
            self._observe(agency, node, batch)
            vote = reduce(and_, heard, vote) << 1 | self._passes_own_test(agency, node)
            if vote >> diameter:
                break

    def _passes_own_test(self, agency: Site, node: Node) -> bool:
        """What a node can tell from the models that it has seen."""
        if self._tolerance:
            return self._is_small(agency.read(_squared_change, node.previous, node.model))
        residual, change, length = agency.read(_lengths, node.model, node.previous, *node.heard, row=node.row)
        # The bound is on all the nodes' errors together, and they may all sit at one node.
        error = math.sqrt(len(self._fed.agencies)) * (residual / self._mixer.spectral_gap + change)
        return error <= AGREED_WITHIN * length

    def _attempts(self) -> Iterator[int]:
        most = _MOST_ITERATIONS_TO_TOLERANCE if self._tolerance else _MOST_ITERATIONS_TO_AGREE
        yield from range(most)
        goal = f"tolerance {self._tolerance:g}" if self._tolerance else "agreement"
        raise RunError(f"consensus did not reach {goal} in {most:,} iterations")

    def _observe(self, agency: Site, node: Node, batch: int) -> Event:
        """An event that fires when every node has ended this iteration, with whether all of them passed."""
        fed, key = self._fed, (batch, node.iteration)
        if key not in self._seen:
            self._seen[key] = _Iteration(fed.env.event())
        seen = self._seen[key]
        seen.steps[agency] = (node.previous, node.model)
        if len(seen.steps) == len(fed.agencies):
            del self._seen[key]
            before, after = ([seen.steps[site][side] for site in fed.agencies] for side in (0, 1))
            if node.iteration == 1:
                self._initial = before
            change, error, disagreement = fed.observe(_spread, *self._initial, *before, *after)
            row = {"step": batch + 1, "iteration": node.iteration, "time_s": fed.now - self._began[batch]}
            fed.note_convergence(**row, disagreement=disagreement)
            seen.complete.succeed(self._is_small(change) if self._tolerance else error <= AGREED_WITHIN)
        return seen.complete

    def _is_small(self, squared_change: float) -> bool:
        """As in the paper, β counts in the target's own units."""
        return squared_change * self._fed.target_deviation**2 <= (self._tolerance or 0)


def _spread(*vectors: Any) -> tuple[float, float, float]:
    initial, before, after = np.split(np.stack(vectors), 3)
    change = _squared_change(before, after)
    if not np.isfinite(change):
        raise Diverged("consensus produced values that are not finite")
    return change, relative_error(after), float(relative_disagreement(after, initial))


def _squared_change(before: Any, after: Any) -> float:
    """The greatest of any node."""
    return float(np.square(after - before).sum(axis=-1).max())


def _lengths(model: Any, *mixed: Any, row: list[float]) -> list[float]:
    # Under acceleration the change says little, so the residual Wx − x is taken from the messages.
    residual = sum(w * (other - mixed[0]) for w, other in zip(row, mixed, strict=True))
    return [math.sqrt(np.square(vector).sum()) for vector in (residual, model - mixed[0], model)]
