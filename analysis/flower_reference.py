"""What Flower's strategies make of fixed inputs, for the tests to hold netsim's rules against.

    python analysis/flower_reference.py tests/protocols/flower.json

It needs flwr, in an environment of its own, and not netsim.
"""

import json
import os
import sys
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import flwr
import numpy as np
from flwr.app import ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import strategy

ROUNDS, SAMPLES, LENGTH = 4, [10, 30, 20, 5, 40, 15, 25], 7
STRATEGIES = {
    "mean": strategy.FedAvg(),
    "momentum": strategy.FedAvgM(server_learning_rate=0.5, server_momentum=0.9),
    "adam": strategy.FedAdam(eta=0.5),
    "yogi": strategy.FedYogi(eta=0.5),
    "median": strategy.FedMedian(),
    "trimmed-mean": strategy.FedTrimmedAvg(beta=0.3),
    "krum": strategy.Krum(num_malicious_nodes=2),
}


def reply(vector: np.ndarray, samples: int) -> Message:
    content = RecordDict(
        {"arrays": ArrayRecord([vector]), "metrics": MetricRecord({"num-examples": samples})}
    )
    return Message(content=content, metadata=Metadata(1, "", 1, 1, "", "", 0, 60, "train"))


def models(name: str, start: np.ndarray, changes: np.ndarray) -> list[list[float]]:
    """After each round, in which every client returns the model plus its own change."""
    server, found = STRATEGIES[name], [start]
    for turn, own in enumerate(changes, start=1):
        server.current_arrays = ArrayRecord([found[-1]]) if name == "momentum" else {"0": found[-1]}
        arrays, _ = server.aggregate_train(turn, list(map(reply, found[-1] + own, SAMPLES)))
        found += arrays.to_numpy_ndarrays()
    return [model.tolist() for model in found[1:]]


random = np.random.default_rng(0)
start, changes = (
    random.normal(size=LENGTH).round(2),
    random.normal(size=(ROUNDS, len(SAMPLES), LENGTH)).round(2),
)
inputs = {"flwr": flwr.__version__, "samples": SAMPLES, "start": start.tolist(), "changes": changes.tolist()}
entries = inputs | {name: models(name, start, changes) for name in STRATEGIES}
lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
