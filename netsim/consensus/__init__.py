"""Weight matrices for average consensus, and how fast they converge. No simulated time.

Equation numbers are those of Fierimonte, Scardapane, Panella and Uncini, "A Comparison of Consensus
Strategies for Distributed Learning of Random Vector Functional-Link Networks".

>>> import networkx as nx
>>> round(convergence_factor(weights(nx.path_graph(3), "laplacian")), 6)
0.5
"""

from netsim.consensus.acceleration import Chebyshev, chebyshev
from netsim.consensus.convergence import (
    convergence_factor,
    least_iterations,
    relative_disagreement,
    relative_error,
    spectral_gap,
)
from netsim.consensus.strategies import STRATEGIES, edge_weights, weights, weights_of
