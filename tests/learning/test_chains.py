"""Modules that are one layer after another are trained without autograd, and must not show it."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from netsim import learning
from netsim.learning.neural.tracing import Tracer

IMAGE = (2, 9, 9)


def dense():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(162, 21), nn.ReLU(inplace=True), nn.Linear(21, 3, bias=False)
    )


def squashed():
    layers = nn.Flatten(), nn.Linear(162, 7), nn.Tanh(), nn.Linear(7, 5), nn.Sigmoid(), nn.Linear(5, 3)
    return nn.Sequential(*layers, nn.LogSoftmax(1))


def strided():
    return nn.Sequential(
        *(nn.Conv2d(2, 6, (3, 2), stride=(1, 2), padding=1, groups=2), nn.ReLU()),
        *(
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Conv2d(6, 1, 2, dilation=2, bias=False),
            nn.Conv2d(1, 2, 1),
        ),
        *(nn.Flatten(), nn.Linear(6, 3)),
    )


class Written(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(64, 3), nn.Conv2d(2, 4, 2)

    def forward(self, images):
        maps = functional.max_pool2d(torch.relu(self.first(images)), 2)
        return self.last(maps.view(maps.size(0), -1))


def amounts():
    return nn.Sequential(nn.Flatten(), nn.Linear(162, 9), nn.ReLU(), nn.Linear(9, 1), nn.Flatten(0))


def jobs_of(learner, data, counts, batch_size=7, **more):
    """Two epochs each, so that short batches fall in the middle too."""
    starts = np.cumsum([0, *counts])
    return [
        learning.Job(
            learner.initial(),
            None,
            data.train[start : start + count],
            np.split(np.arange(count)[::-1], range(batch_size, count, batch_size)) * 2,
            0,
            **more,
        )
        for start, count in zip(starts, counts, strict=False)
    ]


OPTIMIZERS = [
    ({"optimizer": "sgd"}, torch.optim.SGD),
    ({"optimizer": "sgd", "weight_decay": 0.3}, torch.optim.SGD),
    ({"optimizer": "sgd", "momentum": 0.8}, torch.optim.SGD),
    ({"optimizer": "adamw", "weight_decay": 0.3}, torch.optim.AdamW),
]


@pytest.mark.parametrize(("training", "theirs"), OPTIMIZERS)
@pytest.mark.parametrize("model", [dense, squashed, strided, Written, amounts])
def test_a_chain_trains_and_scores_as_in_a_plain_loop(toy, make_learner, model, training, theirs):
    data = toy(IMAGE, classes=None if model is amounts else 3)
    learner = make_learner(model, data, learning_rate=0.004, **training)
    assert learner._network.is_chain_for(7)
    jobs = [
        job._replace(rates=np.linspace(1, 0.5, len(job.batches)).tolist())
        for job in jobs_of(learner, data, [21, 10, 21, 3, 17, 21])
    ]
    mean, deviation = data.train.target_scale
    for job, (weights, state) in zip(jobs, learner.train(jobs), strict=True):
        module, losses = learner.module(learner.initial()), []
        optimizer = theirs(
            module.parameters(), **{key: training[key] for key in training.keys() - {"optimizer"}}
        )
        for batch, share in zip(job.batches, job.rates, strict=True):
            outputs, targets = module(torch.tensor(job.shard.x[batch])), torch.tensor(job.shard.y[batch])
            if model is amounts:
                loss = functional.mse_loss(outputs, (targets - mean) / deviation)
            else:
                loss = functional.cross_entropy(outputs, targets)
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = 0.004 * share
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        torch.testing.assert_close(
            learner.module(weights).state_dict(), module.state_dict(), atol=2e-5, rtol=0
        )
        assert state.loss.item() == pytest.approx(np.mean(losses), rel=1e-4)
    if model is not amounts:
        loss = functional.cross_entropy(module(torch.tensor(data.test.x)), torch.tensor(data.test.y))
        assert learner.evaluate([weights], metric="loss").value == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("training", [each for each, _ in OPTIMIZERS] + [{"optimizer": "adadelta"}])
@pytest.mark.parametrize("model", [dense, squashed, amounts, "linear", "mlp"])
def test_no_digit_depends_on_who_trains_alongside(toy, make_learner, model, training):
    data = toy(IMAGE, classes=None if model is amounts else 3, count=300)
    learner = make_learner(model, data, learning_rate=0.01, **training)
    jobs = jobs_of(learner, data, [21, 10, 21, 3, 17, 21, 21, 21, 1, 22, 21, 21, 21, 21])
    jobs = [
        job._replace(weights=weights, state=state)
        for job, (weights, state) in zip(jobs, learner.train(jobs), strict=True)
    ]
    for job, (weights, state) in zip(jobs, learner.train(jobs), strict=True):
        ((alone, own_state),) = learner.train([job])
        assert np.array_equal(weights, alone)
        assert all(map(np.array_equal, state, own_state))


def test_a_hook_acts_on_its_own_agency_alone(toy, make_learner):
    data = toy(IMAGE)
    learner = make_learner(dense, data, optimizer="sgd", learning_rate=0.5)
    jobs = jobs_of(learner, data, [7] * 4)
    free = learner.train(jobs)
    jobs[1] = jobs[1]._replace(hook=lambda: lambda gradient, weights: weights)
    hooked = learner.train(jobs)
    np.testing.assert_allclose(hooked[1][0], learner.initial() / 4)
    assert all(np.array_equal(hooked[index][0], free[index][0]) for index in (0, 2, 3))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values

    @staticmethod
    def backward(context, slope):
        return -slope


class Odd(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.last, self.between, self.calls = nn.Linear(4, 4), nn.Linear(4, 4), between, []

    def forward(self, values):
        return self.last(self.between(self, self.first(values), values))


def without_gradient(module, hidden, _):
    with torch.no_grad():
        return hidden.relu()


def forgiving(module, hidden, _):
    try:
        return hidden * 2
    except Exception:
        return hidden


@pytest.mark.parametrize(
    "between",
    [
        lambda module, hidden, values: hidden + values,
        lambda module, hidden, values: values,
        lambda module, hidden, _: module.first(hidden),
        lambda module, hidden, _: hidden.detach(),
        lambda module, hidden, _: hidden.relu() if module.training else hidden,
        lambda module, hidden, _: hidden.relu() if hidden.sum() < 1e9 else hidden,
        lambda module, hidden, _: module.calls.append(1) or hidden,
        lambda module, hidden, _: hidden.log_softmax(0),
        lambda module, hidden, _: Reversed.apply(hidden),
        without_gradient,
        forgiving,
    ],
)
def test_anything_more_is_no_chain(between):
    assert Tracer(Odd(lambda module, hidden, _: hidden.relu()), torch.ones(3, 4)).chain
    assert Tracer(Odd(between), torch.ones(3, 4)).chain is None


def test_a_module_with_a_hook_is_no_chain():
    module = nn.Sequential(nn.Linear(4, 4))
    module[0].register_forward_hook(lambda *_: None)
    assert Tracer(module, torch.ones(3, 4)).chain is None


def test_a_label_that_does_not_count_is_left_out_of_the_mean(toy, make_learner, fit):
    data = toy(IMAGE)
    learner, shard = make_learner(dense, data, optimizer="sgd", learning_rate=0.1), data.train[:9]
    shard.y = np.where(np.arange(9) < 6, shard.y, -100)
    (weights, state), (expected, expected_state) = fit(learner, shard), fit(learner, data.train[:6])
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    assert state.loss == pytest.approx(expected_state.loss)


def test_a_branch_on_the_size_of_the_batch_is_followed(toy, make_learner, fit):
    def model():
        return Odd(lambda module, hidden, _: hidden - hidden.mean(0) if len(hidden) >= 8 else hidden)

    data = toy((4,), classes=4)
    learner, shard = make_learner(model, data, optimizer="sgd", learning_rate=1.0), data.train[:10]
    module = learner.module(learner.initial())
    functional.cross_entropy(module(torch.tensor(shard.x)), torch.tensor(shard.y)).backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    weights, _ = fit(learner, shard)
    torch.testing.assert_close(learner.module(weights).state_dict(), module.state_dict())
    expected = module(torch.tensor(data.test.x)).argmax(1).numpy()
    assert np.array_equal(learner.predict([weights], data.test.x, (0, 1)), expected)
    assert learner._network.is_chain_for(7)


def test_a_branch_that_is_drawn_at_random_is_no_chain(toy, make_learner):
    def model():
        return Odd(lambda module, hidden, _: hidden if random.random() < 1e-3 else hidden.relu())

    assert not make_learner(model, toy((4,), classes=4))._network.chain
