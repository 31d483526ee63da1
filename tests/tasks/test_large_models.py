"""Models that are charged for and not trained, and frozen parts that are neither sent nor saved."""

import pytest
import torch
from safetensors import safe_open
from torch import nn
from torch.utils.data import TensorDataset

import netsim
from netsim.errors import InputError

ROUND = {"name": "synchronized", "rounds": 1, "local_steps": 4}


def one_round(declared, compute, model, protocol=ROUND, **data):
    agencies = {"count": 1, "compute": compute}
    scenario = declared(protocol, agencies=agencies, model=model, training={"batch_size": 8})
    return netsim.run(scenario | {"data": scenario["data"] | data})


@pytest.mark.parametrize(
    ("compute", "seconds"),
    [("0.5 s/step", 2), ("250 ms/step", 1), ("8 steps/s", 0.5), ("16 ktokens/s", 4), ("84 TFLOP/s", 32)],
)
def test_a_model_declared_by_its_parameters(declared, compute, seconds):
    results = one_round(declared, compute, {"parameters": 7e9, "dtype": "bfloat16"}, tokens=2000)
    assert results.summary.time_s[0] == pytest.approx(2 * 14e9 / 1e6 + seconds, rel=1e-12)


def test_a_short_batch_is_a_whole_step(declared):
    results = one_round(
        declared,
        "1 s/step",
        {"size": "1 MB"},
        {"name": "synchronized", "rounds": 2, "local_epochs": 3},
        samples=20,
    )
    assert (results.compute.end_s - results.compute.start_s).tolist() == [9, 9]


def test_a_rate_in_tokens_needs_to_know_them(declared):
    with pytest.raises(InputError, match=r"set data\.tokens"):
        one_round(declared, "100 tokens/s", {"size": "1 MB"})


def vast():
    return nn.Sequential(nn.Embedding(10**5, 10**5), nn.Linear(10**5, 10**5, bias=False)).bfloat16()


@pytest.mark.parametrize(
    ("model", "data", "size", "flops"),
    [
        (vast, {}, 4e10, None),
        (vast, {"tokens": 10}, 4e10, 6e11),
        # torchvision's own figures: 11,689,512 parameters, and 1.81 G multiplications forward.
        ("resnet18", {"shape": [3, 224, 224]}, 4 * 11_689_512 + 4 * 9600 + 8 * 20, 6 * 1.814e9 - 2 * 0.118e9),
        ("linear", {"shape": [50], "outputs": 2}, 408, 400),
    ],
)
def test_a_real_module_on_declared_data(declared, model, data, size, flops):
    results = one_round(declared, "1 GFLOP/s" if flops else "1 samples/s", {"name": model}, **data)
    assert results.summary.model_bytes[0] == size
    assert results.sites.compute_s.max() == pytest.approx(32 * (flops / 1e9 if flops else 1), rel=0.001)


def test_a_small_model_trains_and_a_large_one_is_charged_for(small, trainings):
    protocol = {"name": "synchronized", "rounds": 2}
    alone = netsim.run(small(protocol))
    large = {"name": "linear", "dtype": "bfloat16"}
    results = netsim.run(small(protocol, model=large, sweep={"model.size": ["2 MB", "14 GB"]}))
    assert len(trainings) == 2
    assert results.summary.accuracy.tolist() == [alone.summary.accuracy[0]] * 2
    assert results.summary.bytes_sent.tolist() == [16 * 2e6, 16 * 14e9]
    assert results.summary.trained_bytes.tolist() == [408] * 2 and "trained_bytes" not in alone.summary
    assert any("charged as a model of 14 GB" in note for note in results.manifest["notes"])
    coded = netsim.run(small(protocol | {"compression": "int8"}, model=large | {"size": "2 MB"}))
    assert coded.transfers.bytes.min() == pytest.approx(1e6, rel=0.02)


BASE = torch.randn(30, 3, generator=torch.Generator().manual_seed(0))


def on_a_base(loaded, shift=0):
    def make():
        base = nn.Linear(3, 30, bias=False).requires_grad_(False)
        if loaded:
            base.weight.copy_(BASE + shift)
        return nn.Sequential(base, nn.Linear(30, 2))

    return make


@pytest.mark.parametrize(("loaded", "preinstalled"), [(True, False), (False, True), (False, False)])
def test_the_frozen_part_is_sent_once_and_saved_only_if_it_would_be_lost(federate, loaded, preinstalled):
    rows = torch.randn(60, 3, generator=torch.Generator().manual_seed(1))
    labels = (rows[:, 0] > 0).long()
    data, model = TensorDataset(rows, labels), {"name": on_a_base(loaded), "preinstalled": preinstalled}
    results = federate(lambda: ({"a": data}, data), model, 2, 20)
    assert results.transfers.bytes.tolist() == [248 + 360 * (not preinstalled), 248, 248, 248]
    assert ("0.weight" in results.model()) == (not loaded and not preinstalled)
    assert (results.predict(rows, model=model["name"]) == labels.numpy()).mean() == results.summary.accuracy[
        0
    ]
    if loaded:
        with pytest.raises(InputError, match="not the one that it was trained on"):
            results.predict(rows, model=on_a_base(True, shift=1))


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("mask", torch.ones(3, 3).tril())

    def forward(self, rows):
        return super().forward(rows) @ self.mask


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, rows):
        self.mean.data.lerp_(rows.detach().mean(0), 0.1 * self.training)
        return rows - self.mean


def test_only_the_buffers_that_change_are_sent_each_time(federate):
    data = TensorDataset(torch.randn(60, 3), torch.arange(60) % 3)
    results = federate(lambda: ({"a": data}, data), lambda: nn.Sequential(Masked(), Running()), 2)
    assert results.transfers.bytes.tolist() == [4 * (12 + 3 + 9), *[4 * (12 + 3)] * 3]
    assert results.model()["0.mask"].sum() == 6 and results.model()["1.mean"].all()


def test_a_file_holds_the_models_own_type(federate, tmp_path):
    scenario = {"agencies": {"count": 2, "compute": "1 samples/s"}, "network": {"bandwidth": "1 Mbit/s"}}
    scenario |= {"data": {"name": "g50c"}, "model": {"name": lambda: nn.Linear(50, 2).bfloat16()}}
    scenario |= {"protocol": {"name": "synchronized"}, "training": {"learning_rate": 0.05}}
    results = netsim.run(scenario, out=tmp_path, report=False)
    with safe_open(tmp_path / results.summary.model_file[0], "pt") as file:
        weight = file.get_tensor("weight")
    assert weight.dtype == torch.bfloat16 and torch.equal(
        weight.float(), torch.tensor(results.model()["weight"])
    )
    assert results.summary.accuracy[0] > 0.7
