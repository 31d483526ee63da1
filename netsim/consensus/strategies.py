"""The weight strategies by name, and the three that have a closed form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from netsim.consensus.convergence import convergence_factor
from netsim.consensus.edges import Edges
from netsim.consensus.fastest import fastest, link_seconds
from netsim.consensus.optimal import optimal
from netsim.consensus.spectrum import spectrum
from netsim.errors import InputError, suggest

if TYPE_CHECKING:
    import networkx as nx

STRATEGIES = ("max-degree", "metropolis", "optimal", "laplacian", "fastest")


def weights(
    graph: nx.Graph,
    strategy: str,
    *,
    alpha: float | None = None,
    message_size: float | None = None,
    accelerated: bool = False,
) -> np.ndarray:
    """The symmetric matrix W of equation 4, in the order of `graph.nodes`. See `edge_weights`."""
    per_edge = edge_weights(graph, strategy, alpha=alpha, message_size=message_size, accelerated=accelerated)
    return np.eye(len(graph)) - Edges.of(graph).laplacian(per_edge)


def edge_weights(
    graph: nx.Graph,
    strategy: str,
    *,
    alpha: float | None = None,
    message_size: float | None = None,
    accelerated: bool = False,
) -> np.ndarray:
    """Each edge's weight, in the order of `graph.edges`. A node keeps what is left of 1 for itself.

    `strategy` is `max-degree` (equation 6), `metropolis` (7), `optimal` (8), `laplacian` (9, with `alpha`,
    by default that of 11) or `fastest`. That one minimises seconds for messages of `message_size` bytes,
    `accelerated` or not, from the edges' `bandwidth` (bit/s) and `latency` (s, default 0); a link that it
    leaves unused weighs exactly 0. No strategy reads an edge's `weight` attribute.
    """
    if alpha is not None and strategy != "laplacian":
        raise InputError(f"`alpha` belongs to the `laplacian` weights, not `{strategy}`; remove it")
    edges = Edges.of(graph)
    match strategy:
        case "max-degree":
            return max_degree(edges)
        case "metropolis":
            return metropolis(edges)
        case "optimal":
            return optimal(edges).copy()
        case "laplacian":
            return laplacian(edges, alpha)
        case "fastest":
            return fastest(edges, link_seconds(graph, message_size), accelerated).copy()
    raise InputError(f"unknown weights `{strategy}`; {suggest(str(strategy), STRATEGIES)}")


def weights_of(graph: nx.Graph, W: ArrayLike) -> np.ndarray:
    """Each edge's weight in a matrix of one's own, which must lead every node to the average."""
    edges, matrix = Edges.of(graph), np.asarray(W.toarray() if hasattr(W, "toarray") else W, float)
    if matrix.shape != (len(graph), len(graph)) or not np.isfinite(matrix).all():
        raise InputError(
            f"W must be {len(graph)} by {len(graph)} finite numbers; its shape is {matrix.shape}"
        )
    per_edge, names = matrix[tuple(edges.ends.T)], list(graph)
    strangers = (edges.laplacian(np.ones(len(edges))) == 0) & ~np.eye(len(graph), dtype=bool)
    for gaps, problem in (
        (matrix * strangers, "{0} gives a weight to {1}, which is not its neighbour"),
        (matrix - matrix.T, "{0} and {1} weigh each other differently, and W must be symmetric"),
        (np.diag(matrix.sum(axis=1) - 1), "the weights of {0} do not add up to 1"),
    ):
        if len(wrong := np.argwhere(np.abs(gaps) > 1e-6)):
            raise InputError(problem.format(*(names[index] for index in wrong[0])))
    if (factor := convergence_factor(np.eye(len(graph)) - edges.laplacian(per_edge))) > 1 - 1e-12:
        raise InputError(
            f"the nodes would never agree: W's convergence factor is {factor:.6g}, and must be below 1"
        )
    return per_edge


def max_degree(edges: Edges) -> np.ndarray:
    """Equation 6."""
    return np.full(len(edges), 1 / (edges.degrees().max() + 1))


def metropolis(edges: Edges) -> np.ndarray:
    """Equation 7."""
    return 1 / (edges.degrees()[edges.ends].max(axis=1) + 1)


def laplacian(edges: Edges, alpha: float | None) -> np.ndarray:
    """Equation 9. By equation 10 it converges only for 0 < α < 2/λ₁."""
    extremes = spectrum(edges, np.ones(len(edges)))
    limit = 2 / extremes.largest
    if alpha is None:
        alpha = extremes.best_scale
    # At the limit the values swing for ever, and λ₁ is known only to within rounding.
    elif len(edges) and not 0 < alpha < limit * (1 - 1e-12):
        raise InputError(
            f"`alpha` = {alpha:g} cannot converge on this graph: it must be above 0 and below {limit:.6g}, "
            f"2 over the Laplacian's largest eigenvalue; omit it for the best, {extremes.best_scale:.6g}"
        )
    return np.full(len(edges), float(alpha))
