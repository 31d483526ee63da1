"""A small CNN on scikit-learn's 1,797 handwritten digits."""

from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import nn

TESTED = 297


def network():
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))


@cache
def digits():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, dtype=torch.float32).reshape(-1, 1, 8, 8), torch.tensor(labels)


def part(context):
    first, count = context.node_config["partition-id"], context.node_config["num-partitions"]
    return [tensor[TESTED:][first::count] for tensor in digits()]


def loaded(arrays):
    model = network()
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


@torch.no_grad()
def scores(model, images, labels):
    outputs = model(images)
    loss = nn.functional.cross_entropy(outputs, labels).item()
    return {"accuracy": (outputs.argmax(1) == labels).float().mean().item(), "loss": loss}
