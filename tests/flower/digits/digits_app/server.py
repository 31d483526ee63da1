import torch
from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from digits_app.task import TESTED, digits, loaded, network, scores

app = ServerApp()


def evaluate(server_round, arrays):
    return MetricRecord(scores(loaded(arrays), *(tensor[:TESTED] for tensor in digits())))


@app.main()
def main(grid, context):
    torch.manual_seed(0)
    first, rounds = ArrayRecord(network().state_dict()), context.run_config["num-server-rounds"]
    strategy = FedAvg(min_train_nodes=4, min_evaluate_nodes=4, min_available_nodes=4)
    strategy.start(grid, first, rounds, evaluate_fn=evaluate)
