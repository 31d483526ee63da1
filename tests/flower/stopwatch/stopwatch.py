"""FedAvg on one array, to which each node adds its own number after sleeping for its `compute-s`."""

import time

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client, server = ClientApp(), ServerApp()


@client.train()
def train(message, context):
    time.sleep(context.node_config.get("compute-s", 0))
    values = message.content["arrays"].to_numpy_ndarrays()[0] + 1 + context.node_config["partition-id"]
    content = {"arrays": ArrayRecord([values]), "metrics": MetricRecord({"num-examples": 100})}
    return Message(RecordDict(content), reply_to=message)


def evaluate(server_round, arrays):
    return MetricRecord({"first": float(arrays.to_numpy_ndarrays()[0][0])})


@server.main()
def main(grid, context):
    config = context.run_config
    # No two chunks are alike, since Flower would send those once.
    start = ArrayRecord([np.arange(config["values"], dtype=np.float32)])
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=1, min_available_nodes=1)
    strategy.start(grid, start, config["rounds"], config["timeout"], evaluate_fn=evaluate)
