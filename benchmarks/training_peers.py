"""The peers of training.py, each used in its ordinary way. They replay the file $WORKLOAD."""

import gzip
import json
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
import training_models
from torch.nn import functional


@cache
def workload() -> dict:
    return torch.load(os.environ["WORKLOAD"])


@cache
def mnist() -> dict:
    def read(name, header):
        content = gzip.decompress(Path(os.environ["NETSIM_DATA"], "mnist", name).read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header), device=workload()["device"])

    return {
        part: (
            read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28).float().sub_(33.318).div_(78.567),
            read(f"{part}-labels-idx1-ubyte.gz", 8).long(),
        )
        for part in ("train", "t10k")
    }


def network():
    model = getattr(training_models, workload()["model"])()
    model.load_state_dict(workload()["initial"])
    return model.to(workload()["device"])


def train_locally(model, images, labels):
    optimizer, size = (
        torch.optim.SGD(model.parameters(), lr=workload()["learning_rate"]),
        workload()["batch_size"],
    )
    for inputs, targets in zip(images.split(size), labels.split(size), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()


def samples(ids):
    return [tensor[ids] for tensor in mnist()["train"]]


@torch.no_grad()
def score(model):
    images, labels = mnist()["t10k"]
    model.eval()
    # On a CPU, batches that fit the cache score nearly twice as fast as the customary 1,000.
    predicted = torch.cat([model(batch).argmax(dim=1) for batch in images.split(128)])
    model.train()
    return (predicted == labels).sum().item() / len(labels)


def report(peer):
    """Each peer imports what it needs, and gives its job."""
    job, accuracies = peer(), []
    train_locally(
        network(), *(each.to(workload()["device"]) for each in (torch.zeros(2, 1, 28, 28), torch.arange(2)))
    )
    began = time.perf_counter()
    job(accuracies.append)
    print(json.dumps({"seconds": time.perf_counter() - began, "accuracies": accuracies}))


def plain():
    def job(note):
        model, local = network(), network()
        for agencies in workload()["rounds"]:
            start = model.state_dict()
            average = {name: torch.zeros_like(tensor, dtype=torch.float32) for name, tensor in start.items()}
            for ids in agencies:
                local.load_state_dict(start)
                train_locally(local, *samples(ids))
                for name, tensor in local.state_dict().items():
                    average[name].add_(tensor, alpha=1 / len(agencies))
            model.load_state_dict(average)
            note(score(model))

    return job


def flower_client(message, context):
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    agencies = workload()["rounds"][message.content["config"]["server-round"] - 1]
    ids, model = agencies[int(context.node_config["partition-id"])], network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    train_locally(model, *samples(ids))
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(ids)})}
    return Message(RecordDict(reply), reply_to=message)


def flower():
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    def job(note):
        rounds, model = workload()["rounds"], network()
        client, server, agencies = ClientApp(), ServerApp(), len(rounds[0])
        client.train()(flower_client)

        def evaluate(server_round, arrays):
            if server_round:
                model.load_state_dict(arrays.to_torch_state_dict())
                note(score(model))

        @server.main()
        def serve(grid, context):
            strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=agencies, min_available_nodes=agencies)
            strategy.start(grid, ArrayRecord(model.state_dict()), len(rounds), evaluate_fn=evaluate)

        backend = {
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {"include_dashboard": False, "_node_ip_address": "127.0.0.1"},
        }
        run_simulation(server, client, agencies, backend_config=backend)

    return job


def pfl():
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Measured(torch.nn.Sequential):
        def loss(self, images, labels):
            return functional.cross_entropy(self(images), labels)

        def metrics(self, images, labels):
            """pfl would also score each user's own data in the first round, which the others do not."""
            return {"loss": Weighted(0, 1)}

    def job(note):
        class EndOfRound(TrainingProcessCallback):
            def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
                note(score(model.pytorch_model))
                return False, Metrics()

        rounds, module = workload()["rounds"], Measured(network())
        turns = [ids for agencies in rounds for ids in agencies]
        users = FederatedDataset(lambda turn: Dataset(samples(turns[turn])), iter(range(len(turns))).__next__)
        FederatedAveraging().run(
            NNAlgorithmParams(len(rounds), len(rounds), train_cohort_size=len(rounds[0]), val_cohort_size=0),
            SimulatedBackend(users, None),
            PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0)),
            NNTrainHyperParams(
                local_num_epochs=1,
                local_learning_rate=workload()["learning_rate"],
                local_batch_size=workload()["batch_size"],
            ),
            NNEvalHyperParams(local_batch_size=None),
            [EndOfRound()],
            send_metrics_to_platform=False,
        )

    return job
