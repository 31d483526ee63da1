import uuid
from types import SimpleNamespace

import numpy as np
import pytest

from netsim import learning


class Rows:
    """A shard that counts how often its features are made."""

    def __init__(self, features, labels, target_scale=(0.0, 1.0)):
        self.x, self.y, self.target_scale = features, labels, target_scale
        self.key, self.count, self.reads = uuid.uuid4().hex, len(labels), 0

    lazy = False

    def features(self):
        self.reads += 1
        return self.x.copy()

    def draw(self, positions):
        return self.features(), self.y

    def labels(self):
        return self.y

    def __getitem__(self, rows):
        return Rows(self.x[rows], self.y[rows], self.target_scale)


@pytest.fixture
def toy():
    """Makes a data set: a cloud for each class or, with `classes=None`, 500 plus a linear function."""

    def make(shape=(6,), classes=3, count=200, tests=60):
        random = np.random.default_rng(0)
        x = random.normal(size=(count + tests, *shape)).astype(np.float32)
        if classes:
            y = np.arange(count + tests) % classes
            x += random.normal(size=(classes, *shape)).astype(np.float32)[y] * 1.5
        else:
            y = (500 + 20 * x.reshape(len(x), -1) @ random.normal(size=x[0].size)).astype(np.float32)
        rows = Rows(x, y, (float(y[:count].mean()), float(y[:count].std())))
        return SimpleNamespace(
            task="classification" if classes else "regression",
            count=count,
            declared=False,
            classes=list(range(classes or 0)),
            **dict.fromkeys(("tokens", "given_shape", "examples", "test_sites")),
            label_shape=(),
            raw_sample_size=x[0].nbytes,
            input_shape=shape,
            outputs=classes or 1,
            train=rows[:count],
            test=rows[count:],
        )

    return make


@pytest.fixture
def make_learner():
    def make(model, data, seed=0, encoder=None, input_shape=None, **training):
        settings = learning.ModelSettings(**model if isinstance(model, dict) else {"name": model})
        training = learning.TrainingSettings(**{"device": "cpu", **training})
        return learning.learner(settings, training, data, seed, encoder, input_shape=input_shape)

    return make


@pytest.fixture
def fit():
    """Trains one job through a shard in order, and gives the model and the state."""

    def run(learner, shard, batch_size=50, epochs=1, weights=None, state=None, seed=0):
        batches = np.split(np.arange(shard.count), range(batch_size, shard.count, batch_size)) * epochs
        start = learner.initial() if weights is None else weights
        return learner.train([learning.Job(start, state, shard, batches, seed)])[0]

    return run


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    learning.set_threads(None)
