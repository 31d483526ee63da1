"""A user's loss decides what the outputs mean. Each expected score is that of the trained weights in plain torch."""

import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset, default_collate

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(120, 6, generator=RANDOM)
CLASS, YES = X[:, :3].argmax(1), (X[:, 0] > 0).float()
TEXT = (torch.randint(8, (120, 1), generator=RANDOM) + torch.arange(5)) % 8
PADDED = (1 + TEXT % 3) * (torch.arange(5) < torch.randint(1, 6, (120, 1), generator=RANDOM))
IMAGES = torch.randn(120, 3, 4, 4, generator=RANDOM)


class Net(nn.Module):
    def __init__(self, layer, body):
        super().__init__()
        self.layer, self.body = layer, body

    def forward(self, inputs):
        return self.body(self.layer(inputs), self.training)


@pytest.fixture
def trained(federate):
    def train(x, y, layer, body=lambda out, _: out, loss=None, metric=None, data=None, **training):
        def make():
            torch.manual_seed(0)
            return Net(layer(), body)

        results = federate(
            data or (lambda: (TensorDataset(x[:80], y[:80]), TensorDataset(x[80:], y[80:]))),
            make,
            protocol={"name": "centralized", "epochs": 30},
            agencies={"count": 1, "compute": "1 samples/s"},
            training={"learning_rate": 0.1, "loss": loss} | training,
            evaluation={"metric": metric, "every_steps": 100},
        )
        module = make().eval()
        module.load_state_dict(
            {name: torch.tensor(array) for name, array in results.model().items()}, strict=False
        )
        return results.summary.iloc[0], module(x[80:]), y[80:], module

    return train


def share(right):
    return pytest.approx(right.float().mean().item())


def linear(outputs):
    return lambda: nn.Linear(6, outputs)


@pytest.mark.parametrize(
    ("body", "loss", "threshold"),
    [
        (lambda out, _: out[:, 0].sigmoid().clamp(1e-6, 1 - 1e-6), nn.BCELoss(), 0.5),
        (lambda out, _: out.softmax(1)[:, 1], None, 0.5),
        (lambda out, _: out[:, 0], nn.MSELoss(), 0.5),
        (lambda out, _: out[:, 0], lambda out, y: (1 - (2 * y - 1) * out).relu().mean(), 0),
    ],
)
def test_yes_or_no_is_read_at_the_losss_own_threshold(trained, body, loss, threshold):
    row, outputs, truth, _ = trained(X, YES, linear(2), body, loss)
    assert row.accuracy == share((outputs > threshold) == truth) and row.accuracy > 0.8


def test_padding_that_a_loss_passes_over_is_not_scored(trained):
    def loss(outputs, tags):
        return functional.cross_entropy(outputs.flatten(0, 1), tags.flatten(), ignore_index=0)

    row, outputs, truth, _ = trained(TEXT, PADDED, lambda: nn.Embedding(8, 4), loss=loss, metric="perplexity")
    assert row.perplexity == pytest.approx(loss(outputs, truth).exp().item())


@pytest.mark.parametrize("shift", [0, 1])
def test_the_next_token_is_scored_if_the_loss_asks_for_it(trained, shift):
    def loss(outputs, text):
        return functional.cross_entropy(outputs[:, : 5 - shift].mT, text[:, shift:])

    row, outputs, truth, _ = trained(TEXT, TEXT, lambda: nn.Embedding(8, 8), loss=loss, metric="perplexity")
    assert row.perplexity == pytest.approx(loss(outputs, truth).exp().item()) and row.perplexity < 1.2


def test_an_autoencoders_logits_are_scored_as_pixels(trained):
    row, outputs, truth, _ = trained(X.sigmoid(), X.sigmoid(), linear(6), loss=nn.BCEWithLogitsLoss())
    assert row.rmse == pytest.approx(functional.mse_loss(outputs.sigmoid(), truth).sqrt().item(), rel=1e-5)


def test_one_hot_masks_under_cross_entropy_are_classes(trained):
    masks = functional.one_hot(IMAGES.argmax(1)).movedim(-1, 1).float()
    row, outputs, truth, _ = trained(
        IMAGES, masks, lambda: nn.Conv2d(3, 3, 1), loss=nn.CrossEntropyLoss(), metric="dice"
    )
    pixels = truth.argmax(1).flatten(), outputs.argmax(1).flatten()
    assert row.dice == pytest.approx(f1_score(*pixels, labels=[1, 2], average="macro"))


def test_the_output_that_the_loss_reads_is_scored(trained):
    row, outputs, truth, _ = trained(
        X,
        CLASS,
        linear(9),
        lambda out, _: (out[:, :6], out[:, 6:]),
        lambda out, y: functional.cross_entropy(out[1], y),
    )
    assert row.accuracy == share(outputs[1].argmax(1) == truth)


def test_outputs_that_only_training_has_reach_the_loss(trained):
    def loss(outputs, labels):
        return sum(functional.cross_entropy(each, labels) for each in outputs)

    row, outputs, truth, _ = trained(
        X, CLASS, linear(3), lambda out, training: (out, 2 * out) if training else out, loss
    )
    assert row.accuracy == share(outputs.argmax(1) == truth)


@pytest.mark.parametrize(
    ("targets", "width", "loss"),
    [
        (
            CLASS,
            4,
            lambda out, y: (
                ((out[:, None] - out).square().sum(-1) - (y[:, None] != y).float()).square().mean()
            ),
        ),
        (X[:, :1].exp(), 1, lambda out, y: functional.mse_loss(out, y.log())),
    ],
    ids=["contrastive", "logarithmic"],
)
def test_outputs_that_are_not_the_targets_are_scored_by_the_loss(trained, targets, width, loss):
    row, outputs, truth, _ = trained(X, targets, linear(width), loss=loss)
    assert row.loss == pytest.approx(loss(outputs, truth).item(), rel=1e-4)


def test_several_targets(trained):
    samples = [(x, (label, x[:1])) for x, label in zip(X, CLASS.tolist(), strict=True)]

    def loss(outputs, targets):
        return functional.cross_entropy(outputs[:, :3], targets[0]) + functional.mse_loss(
            outputs[:, 3:], targets[1]
        )

    row, outputs, truth, _ = trained(
        X, CLASS, linear(4), loss=loss, data=lambda: (samples[:80], samples[80:])
    )
    assert row.loss == pytest.approx(loss(outputs, (truth, X[80:, :1])).item(), rel=1e-4)


def test_labels_that_are_mixed_in_training_only(trained):
    def mix(samples):
        x, y = default_collate(samples)
        return [0.8 * each + 0.2 * each.roll(1, 0) for each in (x, functional.one_hot(y, 3))]

    def data():
        return DataLoader(TensorDataset(X[:80], CLASS[:80]), collate_fn=mix), TensorDataset(
            X[80:], CLASS[80:]
        )

    row, outputs, truth, _ = trained(X, CLASS, linear(3), data=data)
    assert row.accuracy == share(outputs.argmax(1) == truth) and row.accuracy > 0.8


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_parameters_are_treated_as_torch_treats_them(trained):
    def layer():
        made = nn.utils.weight_norm(nn.Linear(6, 3))
        made.unused = nn.Parameter(torch.ones(2))
        made.bias.data.zero_()
        made.bias.register_hook(torch.zeros_like)
        return made

    row, *_, module = trained(X, CLASS, layer, optimizer="adamw", weight_decay=0.1)
    assert module.layer.unused.tolist() == [1, 1] and not module.layer.bias.any() and row.accuracy > 0.8


def test_a_sparse_embedding(trained):
    row, *_ = trained(
        CLASS, CLASS, lambda: nn.Embedding(3, 3, sparse=True), optimizer="sgd", learning_rate=2.0
    )
    assert row.accuracy == 1


def test_a_loss_and_a_metric_may_view_feature_maps(trained):
    def squares(outputs, targets):
        return (outputs.view(-1) - targets.view(-1)).square().mean()

    row, *_ = trained(IMAGES, 2 * IMAGES, lambda: nn.Conv2d(3, 3, 1), loss=squares, metric=squares)
    assert row.squares < 0.5


def test_a_hook_after_the_gradient_has_its_say(trained):
    def layer():
        made = nn.Linear(6, 3)
        made.bias.data.zero_()
        made.bias.register_post_accumulate_grad_hook(lambda bias: bias.grad.zero_() is None or None)
        return made

    row, *_, module = trained(X, CLASS, layer)
    assert not module.layer.bias.any() and row.accuracy > 0.8


@pytest.mark.parametrize("method", ["train", "forward"])
def test_a_layer_may_be_frozen_as_the_model_runs(trained, method):
    def freezing(self, argument):
        self.bias.requires_grad_(False)
        return getattr(nn.Linear, method)(self, argument)

    def layer():
        made = type("Freezing", (nn.Linear,), {method: freezing})(6, 3)
        made.bias.data.zero_()
        return made

    row, *_, module = trained(X, CLASS, layer)
    assert not module.layer.bias.any() and row.accuracy > 0.8


def test_the_loss_of_a_saturated_sigmoid_is_torchs(trained):
    row, *_, module = trained(
        X,
        YES,
        lambda: nn.Linear(6, 1),
        lambda out, _: (out[:, 0] * 99).sigmoid(),
        metric="loss",
        learning_rate=1e-9,
    )
    assert row.loss == pytest.approx(
        functional.binary_cross_entropy(module(X[80:]), YES[80:]).item(), rel=1e-3
    )
