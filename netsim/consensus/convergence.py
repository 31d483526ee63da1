"""Measures of convergence: the rate that a matrix promises, and the disagreement that is left."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from netsim.consensus.edges import Edges
from netsim.consensus.spectrum import one_thread, spectrum
from netsim.errors import InputError

if TYPE_CHECKING:
    import networkx as nx


def convergence_factor(W: ArrayLike) -> float:
    """ρ(W − 11ᵀ/N), the objective of equation 8: what an iteration leaves of the error, in the long run."""
    matrix = np.asarray(W, float)
    if matrix.ndim != 2 or not matrix.size or len(matrix) != len(matrix.T) or not np.isfinite(matrix).all():
        raise InputError(f"W must be a square matrix of finite numbers; this one has shape {matrix.shape}")
    eigenvalues = np.linalg.eigvalsh if np.array_equal(matrix, matrix.T) else np.linalg.eigvals
    with one_thread():
        return float(np.abs(eigenvalues(matrix - 1 / len(matrix))).max())


def spectral_gap(graph: nx.Graph, edge_weights: ArrayLike) -> float:
    """1 − λ₂(W), which is at least 1 − ρ. Values x are within ‖Wx − x‖ / gap of their average."""
    return spectrum(Edges.of(graph), np.asarray(edge_weights, float)).smallest


def least_iterations(graph: nx.Graph, error_left: float, largest_weight: float, accelerated: bool) -> float:
    """About the fewest iterations in which any such weights shrink the error so far, in time linear in the graph.

    The Rayleigh quotient of each node's distance from a far one bounds the spectral gap from above.
    """
    import networkx as nx

    *_, far = nx.single_source_shortest_path_length(graph, next(iter(graph)))
    hops = nx.single_source_shortest_path_length(graph, far)
    stretch = sum(hops[a] != hops[b] for a, b in graph.edges)
    if not stretch:
        return 1
    slowness = len(hops) * float(np.var(list(hops.values()))) / stretch
    # Chebyshev's iteration does not depend on the scale of the weights.
    per_e_fold = math.sqrt(slowness / 2) if accelerated else slowness / largest_weight
    return max(1, -math.log(error_left) * (per_e_fold - 1))


def relative_error(values: np.ndarray) -> float:
    """How far the farthest row is from the rows' average, over that average's length."""
    average = values.mean(axis=0, keepdims=True)
    farthest, length = float(_squared_lengths(values - average).max()), float(_squared_lengths(average)[0])
    return math.sqrt(farthest / length) if length else math.inf if farthest else 0.0


def relative_disagreement(values: ArrayLike, initial: ArrayLike) -> float:
    """Equation 19: each node's squared distance from the true average over its first one, averaged.

    A row is a node. The equation divides by zero for a node that starts at the average, to within
    rounding, so that node is measured against the mean first distance. If all start there the result is 0.
    """
    now, first = np.asarray(values, float), np.asarray(initial, float)
    if now.shape != first.shape or not now.ndim or not now.size:
        raise InputError(
            f"values {now.shape} and initial {first.shape} must have the same shape, with a row per node"
        )
    average = first.mean(axis=0)
    first_distance = _squared_lengths(first - average)
    rounding = (len(first) * np.finfo(float).eps) ** 2 * _squared_lengths(first).mean()
    at_average = first_distance <= rounding
    if at_average.all():
        return 0.0
    first_distance[at_average] = first_distance.mean()
    return float(np.mean(_squared_lengths(now - average) / first_distance))


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    flat = rows.reshape(len(rows), -1)
    return np.einsum("ij,ij->i", flat, flat)
