import textwrap
from pathlib import Path

import pytest

import netsim

pytest.importorskip("flwr")

PROJECT = """
[tool.flwr.app.components]
serverapp = "app:server"
clientapp = "app:client"

[tool.flwr.app.config]
rounds = 2
local-epochs = 3
"""
# Node k has 100 (k + 1) examples, and adds k + 1 to every weight. The model is 1 MB.
PRELUDE = """
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp, strategy

client, server = ClientApp(), ServerApp()
START = ArrayRecord([np.zeros(250_000, np.float32)])


def step(message, context):
    node = context.node_config["partition-id"]
    arrays = ArrayRecord([each + node + 1 for each in message.content["arrays"].to_numpy_ndarrays()])
    metrics = MetricRecord({"num-examples": 100 * (node + 1), "train_loss": 1.0 + node})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def progress(server_round, arrays):
    return MetricRecord({"mean": float(arrays.to_numpy_ndarrays()[0].mean())})


def fedavg(grid, context, least=1, **keywords):
    plain = strategy.FedAvg(fraction_evaluate=0, min_train_nodes=least, min_available_nodes=least)
    plain.start(grid, START, context.run_config["rounds"], evaluate_fn=progress, **keywords)


@server.main()
def serve(grid, context):
    with open(Path(__file__).parents[1] / "starts", "a") as starts:
        starts.write("x")
    main(grid, context)


client.train()(lambda message, context: step(message, context))
main = fedavg
"""


class App:
    """A small app, whose `step` and `main` a test can replace. A model takes 1 s to cross a link."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "app"
        self.folder.mkdir()
        (self.folder / "pyproject.toml").write_text(PROJECT, encoding="utf-8")
        self.write("")

    def write(self, code):
        (self.folder / "app.py").write_text(PRELUDE + textwrap.dedent(code), encoding="utf-8")
        return self

    @property
    def starts(self):
        return len((self.folder.parent / "starts").read_text(encoding="utf-8"))

    def scenario(self, count=2, protocol=(), **tables):
        return {
            "agencies": {"count": count, "compute": "100 samples/s"},
            "network": {"bandwidth": "8 Mbit/s", "hub_bandwidth": "1 Tbit/s"},
            "protocol": {"name": "flower", "app": str(self.folder), "local_epochs": 1, "runtime": "none"}
            | dict(protocol),
        } | tables

    def run(self, count=2, protocol=(), **tables):
        return netsim.run(self.scenario(count, protocol, **tables))


@pytest.fixture
def app(tmp_path):
    return App(tmp_path)
