"""Settings, sizes, and the user's own models."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from netsim.errors import InputError, RunError
from netsim.learning import ModelSettings, TrainingSettings, blueprint


def test_the_cnn_has_the_stated_size_on_mnist(toy):
    plan = blueprint(ModelSettings(), toy((1, 28, 28), 10))
    assert (plan.name, plan.parameters, plan.size, plan.feature_size) == ("cnn", 80_202, 320_808, 128)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("cnn", shape) for shape in [(1, 28, 28), (3, 33, 17), (1, 8, 8), (2, 1, 5)]]
    + [("mlp", (1, 4, 4)), ("linear", (6,))],
)
def test_built_in_sizes_agree_with_torchs_counts(toy, make_learner, name, shape):
    learner = make_learner(name, toy(shape))
    module = learner.module(learner.initial())
    with FlopCounterMode(display=False) as counter:
        outputs = module(torch.zeros(1, *shape))
        assert counter.get_total_flops() == learner.blueprint.forward_flops
        outputs.sum().backward()
    assert counter.get_total_flops() == learner.blueprint.flops
    assert sum(parameter.numel() for parameter in module.parameters()) == learner.blueprint.parameters


def test_sizes_of_declared_and_built_in_models_need_no_heavy_library():
    script = """
import sys, types
from netsim.learning import ModelSettings, blueprint
data = types.SimpleNamespace(declared=False, input_shape=(1, 28, 28), outputs=10)
data.task, data.label_shape, data.tokens = "classification", (), None
assert blueprint(ModelSettings(size="14 GB"), None).size == 14e9
assert blueprint(ModelSettings(name="rvfl", hidden=100), data).size == 100 * 10 * 8
assert blueprint(ModelSettings(name="CNN"), data).parameters == 80_202
assert not {"torch", "scipy.linalg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_measuring_allocates_no_model(toy):
    def four_terabytes():
        return nn.Sequential(nn.Linear(6, 10**6), nn.Linear(10**6, 10**6), nn.Linear(10**6, 3))

    assert blueprint(ModelSettings(name=four_terabytes), toy()).size == 4 * (10**12 + 11 * 10**6 + 3)


def test_a_grouped_convolution_costs_one_forward_pass_for_each_gradient(toy):
    def depthwise():
        return nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Flatten(), nn.Linear(4, 3))

    plan = blueprint(ModelSettings(name=depthwise), toy((4, 3, 3)))
    assert (plan.forward_flops, plan.flops) == (72 + 24, 2 * 72 + 3 * 24)


def test_frozen_parameters_stay_out_and_tied_ones_count_once(toy, make_learner, fit):
    def make():
        twice = nn.Linear(5, 5)
        tied = nn.Linear(5, 5, bias=False)
        tied.weight = twice.weight
        return nn.Sequential(nn.Linear(6, 5).requires_grad_(False), twice, tied, nn.Linear(5, 3))

    data = toy()
    learner = make_learner(make, data)
    plan = learner.blueprint
    assert (plan.length, plan.size, plan.frozen_size, plan.feature_size) == (30 + 18, 4 * 48, 4 * 35, 5)
    vector, _ = fit(learner, data.train)
    before, after = learner.tensors(learner.initial()), learner.tensors(vector)
    np.testing.assert_array_equal(before["0.weight"], after["0.weight"])
    np.testing.assert_array_equal(after["1.weight"], after["2.weight"])
    assert not np.array_equal(before["1.weight"], after["1.weight"])


class Quirky(nn.Module):
    """Views its feature maps, masks with −inf, leaves a layer unused and replaces a buffer."""

    def __init__(self, outputs):
        super().__init__()
        self.convolution, self.unused, self.last = nn.Conv2d(3, 4, 3), nn.Linear(2, 2), nn.Linear(16, outputs)
        self.register_buffer("floor", torch.tensor(-torch.inf))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, images):
        if self.training:
            self.seen = self.seen + len(images)
        return self.last(self.convolution(images).view(len(images), -1).maximum(self.floor)).squeeze()


@pytest.mark.parametrize("classes", [None, 3])
def test_a_model_written_loosely_still_trains(toy, make_learner, fit, classes):
    data = toy((3, 4, 4), classes, count=301)
    learner = make_learner(Quirky, data, learning_rate=0.01)
    vector = learner.combine([fit(learner, data.train, epochs=20)[0]] * 2, [1.5, -0.5])
    score = learner.evaluate([vector]).value
    assert score > 0.9 if classes else score < data.test.y.std() / 2
    tensors = learner.tensors(vector)
    assert (tensors["seen"], tensors["floor"]) == (20 * 301, -np.inf)


def test_a_module_that_the_caller_keeps_is_not_changed(toy, make_learner, fit):
    data, module = toy(), nn.Linear(6, 3)
    weight = module.weight.detach().clone()
    learner = make_learner(lambda: module, data)
    fit(learner, data.train)
    assert torch.equal(module.weight, weight) and module.weight.grad is None and module.training
    np.testing.assert_array_equal(learner.tensors(learner.initial())["weight"], weight)


def from_file(folder, body):
    (folder / "my.py").write_text(
        f"from torch import nn\n\ndef make(input_shape, outputs):\n    {body}\n", "utf-8"
    )
    return ModelSettings.model_validate({"name": "my.py:make"}, context={"folder": folder})


def test_a_file_is_measured_again_when_it_changes(toy, tmp_path):
    settings = from_file(tmp_path, "return nn.Linear(*input_shape, outputs)")
    assert blueprint(settings, toy()).parameters == 21
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert ModelSettings(**settings.model_dump(mode="json")).name.fingerprint == settings.name.fingerprint
    assert blueprint(from_file(tmp_path, "return nn.Linear(6, 3, bias=False)"), toy()).parameters == 18


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return nn.Lineal(6, 3)", r"my\.py, line 4: `return nn\.Lineal\(6, 3\)`: AttributeError"),
        ("nn.Linear(6, 3)", "returned NoneType"),
        ("return nn.Linear(7, 3)", r"failed on a batch of 2 with inputs of shape \(2, 6\)"),
        ("return nn.Linear(6, 4)", "Give it 3 outputs"),
        ("return nn.Linear(6, 3).requires_grad_(False)", "nothing to train"),
    ],
)
def test_a_mistake_in_the_users_model_is_explained(toy, tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        blueprint(from_file(tmp_path, body), toy())


def test_a_mistake_that_shows_only_in_training_gives_the_users_line(toy, make_learner, fit):
    class Fussy(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) * (1 / (len(inputs) - 50))

    data = toy()
    with pytest.raises(RunError, match=r"test_models\.py, line \d+: .*ZeroDivisionError"):
        fit(make_learner(lambda: Fussy(6, 3), data), data.train)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cnn", "needs images"),
        ("resnet18", "needs images"),
        ("rfvl", "did you mean `rvfl`"),
        (lambda width: None, "only for `input_shape` and `outputs`"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(toy, name, message):
    with pytest.raises(InputError, match=message):
        blueprint(ModelSettings(name=name), toy())


def test_a_named_model_needs_data():
    with pytest.raises(InputError, match=r"model\.size"):
        blueprint(ModelSettings(name="mlp"), None)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (ModelSettings, {"size": "1 MB", "parameters": 5}, "not both"),
        (ModelSettings, {"name": "cnn", "dtype": "float16"}, "has its own"),
        (ModelSettings, {"name": "cnn", "preinstalled": True}, "of your own"),
        (ModelSettings, {"name": "rvfl", "hidden": [5, 5]}, "one hidden layer"),
        (ModelSettings, {"name": "cnn", "hidden": 5}, "applies only"),
        (ModelSettings, {"name": "mlp", "ridge": 1}, "applies only"),
        (ModelSettings, {"name": "rvfl", "hidden": 10**6}, "at most 10,000"),
        (ModelSettings, {"name": "my.py"}, "my.py:make_model"),
        (ModelSettings, {"name": nn.ReLU()}, "a function that builds"),
        (TrainingSettings, {"momentum": 0.9}, "does not apply to adam"),
        (TrainingSettings, {"learning_rate": 0}, "greater than 0"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(table, keys, message):
    with pytest.raises(ValidationError, match=message):
        table(**keys)


def test_rvfl_uses_only_the_batch_size():
    training = TrainingSettings(optimizer="sgd", batch_size=5)
    assert training.unused_by(ModelSettings(name="rvfl")) == ["optimizer"]
    assert training.unused_by(ModelSettings(name="mlp")) == []


def test_a_batch_is_split_only_where_samples_do_not_affect_each_other(toy, make_learner):
    class Centred(nn.Linear):
        def reset_parameters(self):
            nn.init.zeros_(self.weight)
            nn.init.zeros_(self.bias)

        def forward(self, inputs):
            return super().forward(inputs - inputs.mean(dim=0))

    assert not make_learner(lambda: Centred(6, 3), toy())._network.traits.separable
    for name in ("cnn", "mlp", "linear"):
        assert make_learner(name, toy((1, 28, 28)))._network.traits.separable
