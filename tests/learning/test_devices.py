"""What happens on a GPU, with each condition imitated on the CPU."""

import subprocess
import sys
from contextlib import nullcontext

import loky
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import netsim
from netsim import learning
from netsim.errors import InputError
from netsim.learning import Job
from netsim.learning.neural import devices, stacked

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would work")


@pytest.fixture
def cards(monkeypatch):
    """Torch reports three GPUs, on which no kernel runs."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())

    def no_kernels():
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nCompile with...")

    monkeypatch.setattr(torch.cuda, "_lazy_init", no_kernels)


@without_gpu
def test_a_card_without_kernels_is_not_taken(cards, toy, make_learner, fit):
    data = toy()
    with pytest.warns(UserWarning, match="training on the CPU.*cuda:2"), learning.devices_used() as used:
        learner = make_learner("mlp", data, device="auto")
    assert used == {"cpu"}
    np.testing.assert_array_equal(fit(learner, data.train)[0], fit(make_learner("mlp", data), data.train)[0])
    with pytest.raises(
        InputError, match=r'"cuda" cannot be used: torch cannot compute on cuda:2 \(.+\); choose'
    ):
        make_learner("mlp", data, device="cuda")


@without_gpu
@pytest.mark.filterwarnings("error")
def test_with_no_card_auto_is_silent_and_cuda_is_refused(toy, make_learner):
    assert not make_learner("mlp", toy(), device="auto").stacking
    with pytest.raises(InputError, match="torch finds no GPU"):
        make_learner("mlp", toy(), device="cuda")


def test_a_broken_card_is_passed_over(cards, monkeypatch):
    def run(gpu):
        if gpu.index == 0:
            raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(devices, "_run_a_kernel", run)
    assert devices.on_chosen_device("auto", str) == "cuda:1"


class StartsOnTheCpu(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs) + torch.zeros(len(inputs), 3)


def test_a_model_that_works_only_on_the_cpu_trains_there(cards, monkeypatch, toy, make_learner, fit):
    # Like a GPU's tensors, those of the meta device do not mix with the CPU's.
    monkeypatch.setattr(devices, "_working_gpu", lambda: torch.device("meta"))
    monkeypatch.setattr(
        "netsim.learning.neural.flattening.Flattening.read", lambda self, _: torch.zeros(self.length)
    )
    data = toy()
    with pytest.warns(UserWarning, match=r"training on the CPU.*test_devices\.py, line \d+.*torch\.zeros"):
        learner = make_learner(lambda: StartsOnTheCpu(6, 3), data, device="auto", optimizer="sgd")
    assert learner.evaluate([fit(learner, data.train, epochs=5)[0]]).value > 0.9


def test_workers_start_from_different_cards():
    def first_card(meeting):
        meeting.wait(120)
        return devices.gpus_in_turn(2)

    with loky.backend.get_context().Manager() as manager, loky.ProcessPoolExecutor(2) as pool:
        orders = list(pool.map(first_card, [manager.Barrier(2)] * 2))
    assert sorted(orders) == [[0, 1], [1, 0]]
    assert devices.gpus_in_turn(3) == [0, 1, 2]


@pytest.mark.parametrize(
    ("choice", "kept"),
    [
        ("cudnn.allow_tf32 = False", "not cudnn.allow_tf32"),
        ("cudnn.conv.fp32_precision = 'ieee'", "cudnn.conv.fp32_precision == 'ieee'"),
        ("cudnn.enabled = False", "not cudnn.enabled"),
    ],
)
def test_the_callers_precision_is_kept(choice, kept):
    script = f"""
import contextlib, torch
from torch.backends import cudnn
from netsim.learning.neural.devices import using
torch.cuda.device = contextlib.nullcontext
{choice}
cudnn.benchmark = True
with using(torch.device("cuda", 0)):
    assert {kept} and cudnn.deterministic and not cudnn.benchmark
assert {kept} and cudnn.benchmark and not cudnn.deterministic
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Flattening(nn.Module):
    """Does to its weights what `flatten_parameters` does on a GPU."""

    def __init__(self, kind):
        super().__init__()
        self.recurrent, self.last = kind(3, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, rows):
        with torch.no_grad():
            for weight in self.recurrent.parameters():
                weight.set_(weight.clone())
        return self.last(self.recurrent(rows.view(-1, 2, 3))[0][:, -1])


class MaxNorm(nn.Linear):
    def forward(self, rows):
        self.weight.data = self.weight.data.renorm(2, 0, 0.5)
        return super().forward(rows)


@pytest.mark.parametrize(
    "make", [lambda: Flattening(nn.LSTM), lambda: Flattening(nn.GRU), lambda: MaxNorm(6, 3)]
)
def test_weights_that_a_model_moves_go_on_learning(toy, make_learner, fit, make):
    data = toy()
    learner = make_learner(make, data, optimizer="sgd")
    module = learner.module(learner.initial()).train()
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for batch in np.arange(200).reshape(10, 20):
        optimizer.zero_grad()
        outputs = module(torch.tensor(data.train.x[batch]))
        functional.cross_entropy(outputs, torch.tensor(data.train.y[batch])).backward()
        optimizer.step()
    tensors = learner.tensors(fit(learner, data.train, 20)[0])
    for name, expected in module.state_dict().items():
        np.testing.assert_allclose(tensors[name], expected, atol=1e-5, err_msg=name)
    assert not learner._network.traits.separable


@pytest.fixture
def stacking(make_learner):
    def make(*arguments, **training):
        learner = make_learner(*arguments, **training)
        learner.stacking = True
        return learner

    return make


@pytest.fixture
def built(monkeypatch):
    """The width and the batch size of each stack, for which a GPU would capture a graph."""
    shapes, build = [], stacked.Stack
    monkeypatch.setattr(stacked, "Stack", lambda *given: shapes.append(given[-2:]) or build(*given))
    return shapes


def jobs(learner, data, count, size=10):
    return [
        Job(learner.initial(), None, data.train, list(np.arange(3 * size).reshape(3, size) + row), 0)
        for row in range(count)
    ]


def vectors(trained):
    return np.stack([vector for vector, _ in trained])


@pytest.mark.parametrize("stacks", [False, True])
def test_optimizer_state_is_kept_on_the_host(toy, make_learner, stacks):
    data = toy()
    learner = make_learner("linear", data)
    learner.stacking = stacks
    for _, state in learner.train(jobs(learner, data, 3)):
        assert [type(part) for part in state] == [np.ndarray] * 3
        assert (state.steps.tolist(), state.averages.shape) == ([3], (2, 21))


def skips(step):
    return lambda stack: None


def ignores_new_samples(step):
    return lambda stack: (stack._inputs.zero_(), step(stack))


def forgets_its_state(step):
    return lambda stack: (stack._state.averages.zero_(), step(stack))


def mixes_its_rows(step):
    return lambda stack: (stack._targets.copy_(stack._targets[:1].clone()), step(stack))


def runs_out_of_memory(step):
    def fail(stack):
        raise torch.OutOfMemoryError

    return fail


@pytest.mark.parametrize("training", [{}, {"optimizer": "sgd", "momentum": 0.9}])
@pytest.mark.parametrize(
    "fault", [skips, ignores_new_samples, forgets_its_state, mixes_its_rows, runs_out_of_memory]
)
def test_a_stack_that_differs_from_the_loop_is_not_used(
    toy, make_learner, stacking, monkeypatch, fault, training
):
    monkeypatch.setattr(stacked.Stack, "_step", fault(stacked.Stack._step))
    data = toy()
    learner, plain = stacking("mlp", data, **training), make_learner("mlp", data, **training)
    work = jobs(learner, data, 3)
    np.testing.assert_array_equal(vectors(learner.train(work)), vectors(plain.train(work)))
    assert not learner.stacking


def test_plain_sgd_with_the_wrong_step_is_noticed(toy, stacking, monkeypatch):
    step = stacked.Stack._step
    monkeypatch.setattr(stacked.Stack, "_step", lambda stack: (stack._shares.mul_(0.75), step(stack)))
    data = toy()
    learner = stacking("linear", data, optimizer="sgd", learning_rate=0.001)
    learner.train(jobs(learner, data, 1))
    assert not learner.stacking


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "adadelta"])
def test_rounding_is_no_reason_to_stop_stacking(toy, stacking, optimizer):
    data = toy((1, 16, 16))
    learner = stacking("cnn", data, optimizer=optimizer, precision="bfloat16")
    learner.train(jobs(learner, data, 3))
    assert learner.stacking


def test_calls_of_every_width_and_size_share_a_few_stacks(toy, make_learner, stacking, built):
    data = toy()
    learner, plain = (make("mlp", data, optimizer="sgd", batch_size=12) for make in (stacking, make_learner))
    random = np.random.default_rng(0)
    calls = [(1, size) for size in range(5, 13)] + random.integers(1, 13, (40, 2)).tolist()
    for count, size in calls:
        work = jobs(learner, data, count, size)
        np.testing.assert_allclose(vectors(learner.train(work)), vectors(plain.train(work)), atol=1e-5)
    assert sorted(built) == [(1, 8), (1, 12), (2, 12), (4, 12), (8, 12), (16, 12)]


@pytest.mark.parametrize(("pixels", "widths"), [(4, [8]), (25, [2, 1]), (100, [])])
def test_large_samples_make_a_narrow_stack(toy, stacking, built, monkeypatch, pixels, widths):
    # A row holds 17 batches of 10 samples, and 8 copies of 3 × (pixels + 1) weights.
    monkeypatch.setattr(stacked, "_MOST_VALUES", 10_000)
    data = toy((pixels,))
    learner = stacking("linear", data, batch_size=10)
    assert len(learner.train(jobs(learner, data, 5))) == 5
    assert [width for width, _ in built] == widths


@without_gpu
@pytest.mark.parametrize(("model", "jobs"), [("linear", 1), ("rvfl", 2)])
def test_the_manifest_says_what_trained(small, tmp_path, model, jobs):
    scenario = small({"name": "one-shot"}, model={"name": model}, training={}, sweep={"seed": [0, 1]})
    netsim.run(scenario, out=tmp_path / "out", jobs=jobs, report=False)
    assert netsim.load(tmp_path / "out").manifest["devices"] == ["cpu"]


def test_a_timing_only_run_has_no_device_and_no_torch(small):
    script = f"""
import sys, netsim
assert netsim.run({small({"name": "one-shot"})}, timing_only=True).manifest["devices"] == []
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
