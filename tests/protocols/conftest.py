"""A linear regression so small that each algorithm can be written out in NumPy beside it."""

import numpy as np
import pytest

import netsim

RANDOM = np.random.default_rng(0)
ROWS = {f"a{n}": RANDOM.normal(size=(rows, 7)) for n, rows in enumerate((8, 12, 20, 16, 10), start=1)}
# Each site's targets and features are standardised already, so scaling changes nothing.
ROWS = {name: (rows - rows.mean(0)) / rows.std(0) for name, rows in ROWS.items()}


def five_sites():
    import torch
    from torch.utils.data import TensorDataset

    def dataset(rows):
        rows = torch.tensor(rows, dtype=torch.float32)
        return TensorDataset(rows[:, :-1], rows[:, -1])

    return {name: dataset(rows) for name, rows in ROWS.items()}, dataset(ROWS["a3"])


def untouched(fed, settings):
    yield fed.wait(1)
    fed.record(fed.initial_model())


class Tiny:
    """Six weights and a bias, trained by full-batch SGD at five sites."""

    rate, names = 0.1, tuple(ROWS)
    samples = np.array([len(rows) for rows in ROWS.values()])

    def __init__(self):
        self.start = self.final({"name": untouched})

    def run(self, protocol, timing_only=False, **tables):
        scenario = {
            "agencies": {"compute": "100 samples/s"},
            "network": {"bandwidth": "10 kbit/s", "latency": "5 ms"},
            "data": {"name": five_sites},
            "model": {"name": "linear"},
            "training": {"optimizer": "sgd", "learning_rate": self.rate, "batch_size": 20},
            "protocol": protocol,
        }
        merged = {key: scenario.get(key, {}) | table for key, table in tables.items() if type(table) is dict}
        return netsim.run(scenario | tables | merged, timing_only=timing_only)

    def final(self, protocol, **tables):
        return self.weights(self.run(protocol, **tables))

    def weights(self, results, run=0):
        assert results.summary.status[run] == "done", results.summary.reason[run]
        tensors = sorted(results.model(run).values(), key=np.size, reverse=True)
        return np.concatenate([tensor.ravel() for tensor in tensors]).astype(float)

    def gradient(self, name, model):
        inputs, targets = np.c_[ROWS[name][:, :-1], np.ones(len(ROWS[name]))], ROWS[name][:, -1]
        return 2 * inputs.T @ (inputs @ model - targets) / len(targets)

    def train(self, name, model, steps=1, extra=lambda weights: 0, rate=rate):
        for _ in range(steps):
            model = model - rate * (self.gradient(name, model) + extra(model))
        return model

    def mean(self, by_name):
        return np.average(list(by_name.values()), 0, [len(ROWS[name]) for name in by_name])

    def round(self, model, steps=1, names=names, **keys):
        return self.mean({name: self.train(name, model, steps, **keys) for name in names})


@pytest.fixture(scope="session")
def tiny():
    return Tiny()


@pytest.fixture
def batch_norm():
    """A model with a frozen layer and with buffers, for the 50 features of `small`."""

    def make():
        from torch import nn

        return nn.Sequential(nn.Linear(50, 6).requires_grad_(False), nn.BatchNorm1d(6), nn.Linear(6, 2))

    return {"name": make}
