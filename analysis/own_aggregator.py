"""A new aggregator against the built-in ones, with one attacker: python analysis/own_aggregator.py OUT.pdf"""

import sys

import numpy as np

import netsim


def geometric_median(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weiszfeld's iteration, from the mean."""
    centre = np.average(vectors, axis=0, weights=weights)
    for _ in range(10):
        distances = np.linalg.norm(vectors - centre, axis=1).clip(1e-8)
        centre = np.average(vectors, axis=0, weights=weights / distances)
    return centre


(out,) = sys.argv[1:]
results = netsim.run(
    {
        "agencies": {
            "count": 8,
            "compute": "400 samples/s",
            "site": {"a3": {"quality": {"flip_update": 10}}},
        },
        "network": {"bandwidth": "20 Mbit/s", "latency": "10 ms"},
        "data": {"name": "mnist-5k"},
        "model": {"name": "linear"},
        "protocol": {"name": "synchronized", "rounds": 10, "local_epochs": 1},
        "evaluation": {"target": 0.85},
        "sweep": {"protocol.aggregate": ["mean", "median", "krum", geometric_median], "seed": [0, 1, 2]},
    }
)

print(results)
netsim.report.learning_curves(results, x="time").figure.savefig(out)
