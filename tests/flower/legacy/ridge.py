"""Linear regression on scikit-learn's diabetes data, as a `NumPyClient` app with unequal nodes."""

import numpy as np
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvgM
from flwr.serverapp import ServerApp
from sklearn.datasets import load_diabetes

ENDS = (0, 50, 150, 270, 442)


class Client(NumPyClient):
    def __init__(self, node):
        rows, targets = (each[ENDS[node] : ENDS[node + 1]] for each in load_diabetes(return_X_y=True))
        self.rows, self.targets = np.c_[20 * rows, np.ones(len(rows))], targets

    def fit(self, parameters, config):
        (weights,) = parameters
        for _ in range(2):
            weights = weights - 0.1 * self.rows.T @ (self.rows @ weights - self.targets) / len(self.rows)
        return [weights], len(self.rows), {}

    def evaluate(self, parameters, config):
        errors = self.rows @ parameters[0] - self.targets
        return float(np.mean(errors**2)), len(errors), {"mean-error": float(np.abs(errors).mean())}


def components(context):
    everyone = {"min_fit_clients": 4, "min_evaluate_clients": 4, "min_available_clients": 4}
    strategy = FedAvgM(
        initial_parameters=ndarrays_to_parameters([np.zeros(11)]), server_momentum=0.5, **everyone
    )
    return ServerAppComponents(
        strategy=strategy, config=ServerConfig(context.run_config["num-server-rounds"])
    )


client = ClientApp(lambda context: Client(context.node_config["partition-id"]).to_client())
server = ServerApp(server_fn=components)
