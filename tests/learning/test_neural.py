"""Training, against arithmetic and against plain PyTorch."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from netsim import learning
from netsim.errors import Diverged, InputError
from netsim.learning import Job

OPTIMIZERS = [
    ({"optimizer": "adam"}, lambda parameters: torch.optim.Adam(parameters, 0.002)),
    ({"optimizer": "sgd"}, lambda parameters: torch.optim.SGD(parameters, 0.1)),
    ({"optimizer": "sgd", "momentum": 0.9}, lambda parameters: torch.optim.SGD(parameters, 0.01, 0.9)),
    ({"optimizer": "adamw"}, lambda parameters: torch.optim.AdamW(parameters, 0.002)),
    ({"weight_decay": 0.1}, lambda parameters: torch.optim.Adam(parameters, 0.002, weight_decay=0.1)),
    ({"optimizer": "adadelta"}, lambda parameters: torch.optim.Adadelta(parameters)),
]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def plain_cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def with_dropout(input_shape, outputs):
    size = int(np.prod(input_shape))
    return nn.Sequential(nn.Flatten(), nn.Linear(size, 256), nn.Dropout(), nn.Linear(256, outputs))


def with_batch_norm(outputs):
    return nn.Sequential(nn.Conv2d(1, 8, 7), nn.BatchNorm2d(8), nn.Flatten(), nn.LazyLinear(outputs))


def loaded(module, tensors):
    module.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()})
    return module


def train_plainly(module, optimizer, shard, batches):
    for batch in batches:
        optimizer.zero_grad()
        functional.cross_entropy(
            module(torch.tensor(shard.x[batch])), torch.tensor(shard.y[batch])
        ).backward()
        optimizer.step()


def assert_same_model(tensors, module):
    for name, expected in module.state_dict().items():
        np.testing.assert_allclose(tensors[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("training", "make_optimizer"), OPTIMIZERS)
def test_optimizers_match_torch_across_jobs(toy, make_learner, fit, training, make_optimizer):
    data = toy()
    learner = make_learner("mlp", data, **training)
    halfway, state = fit(learner, data.train[:100], 20)
    first, _ = fit(learner, data.train[100:], 20, weights=halfway, state=state)
    again, _ = fit(learner, data.train[100:], 20, weights=halfway, state=state)
    np.testing.assert_array_equal(first, again)

    module = learner.module(learner.initial())
    train_plainly(module, make_optimizer(module.parameters()), data.train, np.arange(200).reshape(10, 20))
    assert_same_model(learner.tensors(first), module)


@pytest.mark.parametrize(
    ("name", "make_plain"), [("cnn", plain_cnn), (with_batch_norm, lambda: with_batch_norm(10))]
)
def test_training_and_scoring_match_a_plain_module(toy, make_learner, fit, name, make_plain):
    data = toy((1, 28, 28), 10, count=150, tests=300)
    learner = make_learner(name, data, optimizer="sgd", learning_rate=0.01)
    module = loaded(make_plain(), learner.tensors(learner.initial()))
    vector, _ = fit(learner, data.train, 128)
    train_plainly(
        module, torch.optim.SGD(module.parameters(), 0.01), data.train, np.split(np.arange(150), [128])
    )
    assert_same_model(learner.tensors(vector), module)

    predicted = module.eval()(torch.tensor(data.test.x)).argmax(dim=1).numpy()
    right = predicted == data.test.y
    assert learner.evaluate([vector])[:2] == (
        right.mean(),
        tuple(right[data.test.y == c].mean() for c in range(10)),
    )


def test_one_sgd_step_averaged_equals_one_large_batch_step(toy, make_learner, fit):
    data = toy((1, 28, 28), 10, count=120)
    learner = make_learner("cnn", data, optimizer="sgd")
    shards = [data.train[data.train.y == label] for label in range(10)]
    updates = learner.train([Job(learner.initial(), None, shard, [np.arange(12)], 0) for shard in shards])
    average = learner.combine([vector for vector, _ in updates], [0.1] * 10)
    np.testing.assert_allclose(average, fit(learner, data.train, 120)[0], atol=1e-6)


@pytest.mark.parametrize("name", ["cnn", with_dropout, with_batch_norm])
def test_results_depend_on_neither_threads_nor_company(toy, make_learner, name):
    data = toy((1, 28, 28), 10, count=128, tests=300)
    results = []
    for threads in (1, 2, 5):
        learning.set_threads(threads)
        learner = make_learner(name, data)
        jobs = [
            Job(learner.initial(), None, data.train, [np.arange(seed, 128)] * 2, seed) for seed in range(3)
        ]
        vectors = [vector for vector, _ in learner.train(jobs)]
        np.testing.assert_array_equal(learner.train(jobs[1:2])[0][0], vectors[1])
        results.append((np.stack(vectors).tobytes(), learner.encoder(vectors[0])(data.test.x).tobytes()))
    assert results[0] == results[1] == results[2]


def test_seeds_decide_the_initial_model_and_dropout(toy, make_learner, fit):
    data = toy()
    learner = make_learner(with_dropout, data)
    assert not np.array_equal(learner.initial(), make_learner(with_dropout, data, seed=1).initial())
    assert not np.array_equal(fit(learner, data.train, seed=1)[0], fit(learner, data.train, seed=2)[0])


def test_the_callers_torch_is_undisturbed(toy, make_learner, fit):
    def threads_of_a_new_thread():
        found = []
        thread = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        return found[0]

    def observed():
        denormal = (torch.tensor(1e-38) / 100).item()
        return torch.get_rng_state().tolist(), torch.get_num_threads(), threads_of_a_new_thread(), denormal

    before, data = observed(), toy()
    learning.set_threads(7)
    with torch.no_grad():
        learner = make_learner(with_dropout, data)
        assert learner.evaluate([fit(learner, data.train, epochs=3)[0]]).value > 0.9
    assert observed() == before


def test_running_means_are_averaged_and_counters_stay_whole(toy, make_learner, fit):
    data = toy((1,), 2, count=400)
    data.train.x[:100], data.train.x[100:] = 0, 4
    learner = make_learner(lambda: nn.Sequential(nn.BatchNorm1d(1, momentum=None), nn.Linear(1, 2)), data)
    vectors = [fit(learner, shard)[0] for shard in (data.train[:100], data.train[100:350])]
    average = learner.combine(vectors, [100 / 400, 300 / 400])
    tensors = learner.tensors(average)
    assert tensors["0.running_mean"] == pytest.approx([3])
    # 2 and 5 batches average to 4.25.
    assert (tensors["0.num_batches_tracked"].dtype, tensors["0.num_batches_tracked"], average[-1]) == (
        np.int64,
        4,
        4,
    )
    assert learner.blueprint.size == (2 + 4 + 2) * 4 + 8


@pytest.mark.parametrize("tracks", [True, False])
def test_batch_norm_survives_a_last_batch_of_one(toy, make_learner, fit, tracks):
    data = toy(count=51)
    learner = make_learner(
        lambda: nn.Sequential(nn.BatchNorm1d(6, track_running_stats=tracks), nn.Linear(6, 3)),
        data,
        optimizer="sgd",
    )
    before, _ = fit(learner, data.train[:50])
    after, _ = fit(learner, data.train, 50)
    assert np.isfinite(after).all() and not np.array_equal(before, after)
    if tracks:
        module = learner.module(before).eval()
        train_plainly(module, torch.optim.SGD(module.parameters(), 0.1), data.train, [[50]])
        assert_same_model(learner.tensors(after), module)


def test_resnet_18_trains_federated(toy, make_learner):
    data = toy((1, 16, 16), 2, count=32, tests=16)
    learner = make_learner("ResNet-18", data, learning_rate=0.0003)
    # torchvision's 11,689,512, less 998 classes of 513 and two input channels of 64 × 7 × 7.
    assert learner.blueprint.parameters == 11_689_512 - 998 * 513 - 2 * 64 * 49

    def loss(vector):
        outputs = learner.module(vector).train()(torch.tensor(data.train.x))
        return functional.cross_entropy(outputs, torch.tensor(data.train.y)).item()

    model, states, shards = learner.initial(), [None, None], [data.train[:16], data.train[16:]]
    for _ in range(2):
        jobs = [
            Job(model, state, shard, [np.arange(16)], 0) for state, shard in zip(states, shards, strict=True)
        ]
        vectors, states = zip(*learner.train(jobs), strict=True)
        model = learner.combine(vectors, [0.5, 0.5])
    assert loss(model) < loss(learner.initial()) / 2
    assert learner.tensors(model)["bn1.num_batches_tracked"] == 2


def test_regression_reports_in_the_targets_units(toy, make_learner, fit):
    data = toy(classes=None)
    learner = make_learner("linear", data, optimizer="sgd")
    vector, _ = fit(learner, data.train, epochs=20)
    assert learner.evaluate([vector]).value < 0.01
    assert learner.evaluate([learner.from_numpy(np.zeros(7))])[:2] == (
        pytest.approx(np.sqrt(np.mean((data.test.y - data.train.y.mean()) ** 2))),
        None,
    )


def test_an_ensemble_averages_probabilities(toy, make_learner):
    data = toy()
    learner = make_learner("linear", data)
    members = [learner.from_numpy(np.random.default_rng(seed).normal(size=21)) for seed in range(3)]
    total = sum(learner.module(member)(torch.tensor(data.test.x)).softmax(dim=1) for member in members)
    assert learner.evaluate(members).value == np.mean(total.argmax(dim=1).numpy() == data.test.y)


def test_bfloat16_learns_and_keeps_float32_weights(toy, make_learner, fit):
    data = toy()
    exact, rough = (make_learner("mlp", data, precision=name) for name in ("float32", "bfloat16"))
    vector, _ = fit(rough, data.train, epochs=5)
    assert vector.dtype == np.float32
    assert not np.array_equal(vector, fit(exact, data.train, epochs=5)[0])
    assert rough.evaluate([vector]).value > 0.9


def test_divergence_is_reported(toy, make_learner, fit):
    data = toy(classes=None)
    learner = make_learner("mlp", data, optimizer="sgd", learning_rate=1e6)
    with pytest.raises(Diverged, match=r"weights.*learning_rate"):
        learner.evaluate([fit(learner, data.train, epochs=5)[0]])
    with pytest.raises(Diverged, match="outputs"):
        learner.evaluate([learner.from_numpy(np.full(learner.blueprint.length, 1e30))])


def test_shards_are_read_once_and_old_models_are_freed(toy, make_learner, fit):
    data = toy()
    learning.set_threads(1)
    learner = make_learner("mlp", data)
    vector, state, earlier = None, None, []
    for _ in range(6):
        vector, state = fit(learner, data.train, weights=vector, state=state)
        learner.evaluate([vector])
        earlier += [weakref.ref(vector), weakref.ref(state.averages)]
    gc.collect()
    assert not any(reference() is not None for reference in earlier[:-4])
    assert (data.train.reads, data.test.reads) == (1, 1)

    for _ in range(4):
        fit(learner, data.train[:])
    fit(learner, data.train)
    assert data.train.reads == 2


def test_a_job_without_batches_changes_nothing(toy, make_learner):
    data = toy()
    learner = make_learner("mlp", data)
    idle, busy = learner.train(
        [Job(learner.initial(), None, data.train, batches, 0) for batches in ([], [np.arange(5)])]
    )
    assert idle[0] is learner.initial() and idle[1] is None
    assert not np.array_equal(busy[0], learner.initial())


def test_a_network_is_a_frozen_extractor_for_the_next_model(toy, make_learner, fit):
    data = toy((1, 28, 28), 10)
    first = make_learner("cnn", data)
    vector, _ = fit(first, data.train, epochs=2)
    encode = first.encoder(vector)
    body = loaded(plain_cnn(), first.tensors(vector))[:-1]
    np.testing.assert_allclose(encode(data.test.x), body(torch.tensor(data.test.x)).detach(), atol=1e-5)

    for name in ("rvfl", "mlp"):
        head = make_learner(name, data, encoder=encode, input_shape=(128,), learning_rate=0.01)
        trained, _ = fit(head, data.train, epochs=5)
        assert head.evaluate([trained]).value > 0.9
        assert head.encoder(trained)(data.test.x).shape == (60, head.blueprint.feature_size)
    with pytest.raises(InputError, match="hidden layer"):
        make_learner("linear", data).encoder(vector)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "shape", "classes", "training"),
    [("cnn", (3, 16, 16), 3, {"optimizer": "sgd", "learning_rate": 0.01})]
    + [("mlp", (6,), classes, training) for classes in (None, 3) for training, _ in OPTIMIZERS[::3]],
)
def test_stacked_agencies_equal_separate_ones(toy, make_learner, device, name, shape, classes, training):
    data = toy(shape, classes)
    separate, stacked = (
        make_learner(name, data, **training),
        make_learner(name, data, device=device, **training),
    )
    stacked.stacking = True
    shards = [data.train[:93], data.train[93:100], data.train[100:130]]
    results = []
    for learner in (separate, stacked):
        trained = [(learner.initial(), None)] * 3
        for _ in range(2):
            # Ten, one and three steps, some of them short.
            batches = [np.split(np.arange(shard.count), range(10, shard.count, 10)) for shard in shards]
            trained = learner.train([Job(*trained[row], shards[row], batches[row], 0) for row in range(3)])
        results.append(np.stack([vector for vector, _ in trained]))
    assert stacked.stacking
    # A GPU's convolutions round to TensorFloat-32.
    np.testing.assert_allclose(*results, atol=1e-5 if device == "cpu" else 2e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_cannot_be_stacked_still_trains(toy, make_learner, fit, device):
    class Branching(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs if inputs.isfinite().all() else inputs.nan_to_num())

    data = toy()
    learner = make_learner(lambda: Branching(6, 3), data, device=device, optimizer="sgd")
    learner.stacking = True
    assert learner.evaluate([fit(learner, data.train, epochs=5)[0]]).value > 0.9
    assert not learner.stacking


def test_the_measured_rate_is_samples_over_seconds(toy, make_learner, monkeypatch):
    data, clock = toy(), [0.0]
    learner = make_learner("linear", data)

    def train_at_500_samples_a_second(jobs):
        clock[0] += sum(map(len, jobs[0].batches)) / 500

    monkeypatch.setattr(learner, "train", train_at_500_samples_a_second)
    monkeypatch.setattr("netsim.learning.base.time.perf_counter", lambda: clock[0])
    assert learning.measure_rate(learner, data.train, 1000) == pytest.approx(500)
