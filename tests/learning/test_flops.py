"""A model's operations, against arithmetic, on the meta device and on the CPU's own kernels."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import rnn

import netsim
from netsim.errors import InputError
from netsim.learning import ModelSettings, blueprint

STEPS, WIDTH, HIDDEN, CLASSES = 5, 8, 12, 3


class Classifier(nn.Module):
    """`body(layer, sequences)`, then a dense layer. Looking at the values rules out the meta device."""

    def __init__(self, layer, body, features, looks):
        super().__init__()
        self.layer, self.body, self.looks, self.last = layer, body, looks, nn.Linear(features, CLASSES)

    def forward(self, sequences):
        assert not self.looks or sequences.isfinite().all()
        return self.last(self.body(self.layer, sequences))


@pytest.fixture(params=[False, True], ids=["meta", "cpu"])
def measured(request, toy):
    looks = request.param

    def measure(make_layer, body, features):
        settings = ModelSettings(name=lambda: Classifier(make_layer(), body, features, looks))
        return blueprint(settings, toy((STEPS, WIDTH), CLASSES))

    return measure


@pytest.fixture
def flops(measured):
    """The operations before the last layer: forward, and forward plus backward."""

    def count(make_layer, body, features, learns=True):
        plan, last = measured(make_layer, body, features), 2 * features * CLASSES
        return plan.forward_flops - last, plan.flops - (2 + learns) * last

    return count


def padded(layer, sequences):
    return layer(sequences)[0].mean(dim=1)


def packed(layer, sequences):
    lengths = sequences.ne(0).any(dim=2).sum(dim=1).cpu()
    outputs, _ = layer(rnn.pack_padded_sequence(sequences, lengths, batch_first=True, enforce_sorted=False))
    return rnn.pad_packed_sequence(outputs, batch_first=True)[0].mean(dim=1)


@pytest.mark.parametrize("body", [padded, packed])
@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 2)])
def test_recurrent_layers(flops, kind, gates, layers, directions, body):
    def make():
        return kind(WIDTH, HIDDEN, layers, batch_first=True, bidirectional=directions == 2)

    each = directions * 2 * gates * HIDDEN
    of_data, of_lower_layers = STEPS * each * WIDTH, (layers - 1) * STEPS * each * directions * HIDDEN
    of_one_state = layers * each * HIDDEN
    forward = of_data + of_lower_layers + STEPS * of_one_state
    # Neither the data nor the first state needs a gradient.
    assert flops(make, body, directions * HIDDEN) == (forward, 3 * forward - of_data - of_one_state)


def test_a_frozen_lstm_passes_gradients_through(flops):
    def make():
        lstm = nn.LSTM(WIDTH, HIDDEN, batch_first=True).requires_grad_(False)
        return nn.Sequential(nn.LayerNorm(WIDTH), lstm)

    forward = STEPS * 8 * HIDDEN * (WIDTH + HIDDEN)
    assert flops(make, padded, HIDDEN) == (forward, 2 * forward - 8 * HIDDEN**2)


def attended(kernel, learned, norm, sequences):
    parts = [(norm(sequences) if part in learned else sequences)[:, None] for part in "qkv"]
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        return functional.scaled_dot_product_attention(*parts, is_causal=True).mean(dim=(1, 2))


@pytest.mark.parametrize("kernel", ["MATH", "FLASH_ATTENTION"])
@pytest.mark.parametrize(("learned", "gradients"), [("qkv", 4), ("q", 2), ("v", 1)])
def test_attention_in_each_kernel(flops, kernel, learned, gradients):
    body = partial(attended, kernel, learned)
    product = 2 * STEPS * STEPS * WIDTH
    assert flops(lambda: nn.LayerNorm(WIDTH), body, WIDTH) == (2 * product, (2 + gradients) * product)


PROJECTION = 2 * STEPS * WIDTH * WIDTH
ATTENTION = 4 * PROJECTION + 2 * (2 * STEPS * STEPS * WIDTH)
ENCODER_LAYER = ATTENTION + 2 * (2 * STEPS * WIDTH * HIDDEN)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention(flops, need_weights):
    def attend(layer, x):
        return layer(x, x, x, need_weights=need_weights)[0].mean(dim=1)

    counts = flops(lambda: nn.MultiheadAttention(WIDTH, 2, batch_first=True), attend, WIDTH)
    assert counts == (ATTENTION, 3 * ATTENTION - 3 * PROJECTION)


def encoder(dropout=0.0):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, dropout, batch_first=True), 2)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_a_transformer(flops, dropout):
    counts = flops(lambda: encoder(dropout), lambda layers, x: layers(x).mean(dim=1), WIDTH)
    assert counts == (2 * ENCODER_LAYER, 6 * ENCODER_LAYER - 3 * PROJECTION)


def test_a_transformer_that_only_extracts_features(flops):
    def extract(layers, sequences):
        with torch.no_grad():
            return layers.eval()(sequences).mean(dim=1)

    assert flops(encoder, extract, WIDTH, learns=False) == (2 * ENCODER_LAYER, 2 * ENCODER_LAYER)


def test_a_bilinear_layer(flops):
    def body(layers, sequences):
        return layers[1](layers[0](sequences[:, 0]), sequences[:, 1, :3])

    product = 2 * WIDTH * 3 * HIDDEN
    counts = flops(lambda: nn.ModuleList([nn.LayerNorm(WIDTH), nn.Bilinear(WIDTH, 3, HIDDEN)]), body, HIDDEN)
    assert counts == (product, 3 * product)


@pytest.mark.parametrize(
    "body",
    [
        lambda layer, x: layer(x)[..., 0],
        lambda layer, x: x @ layer.weight[0],
        lambda layer, x: torch.einsum("bsw,w->bs", x, layer.weight[0]),
        lambda layer, x: torch.stack([torch.addmv(layer.bias, each, layer.weight[0]) for each in x]),
        lambda layer, x: torch.stack(
            [layer.bias.addbmm(each[None], layer.weight.T[None])[:, 0] for each in x]
        ),
    ],
)
def test_one_product_written_in_several_ways(flops, body):
    assert flops(lambda: nn.Linear(WIDTH, 1), body, STEPS) == (2 * STEPS * WIDTH, 4 * STEPS * WIDTH)


def test_roots_are_free(flops):
    def normalised(layer, sequences):
        values = layer(sequences).mean(dim=1)
        return values * values.square().mean(-1, keepdim=True).rsqrt() + values.abs().sqrt()

    products = 2 * STEPS * WIDTH * HIDDEN
    assert flops(lambda: nn.Linear(WIDTH, HIDDEN), normalised, HIDDEN) == (products, 2 * products)


@torch.library.custom_op("netsim_tests::secret", mutates_args=())
def secret(values: torch.Tensor) -> torch.Tensor:
    return values @ torch.ones(WIDTH, WIDTH)


secret.register_fake(torch.empty_like)


def with_secret(values):
    return secret(values)


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("_fft_r2c", lambda x: torch.fft.fft(x).real),
        ("linalg_matrix_exp", lambda x: torch.matrix_exp(x.mT @ x)),
        ("_cdist_forward", lambda x: torch.cdist(x, torch.eye(WIDTH))),
        ("mm", lambda x: torch.stack([torch.eye(STEPS).to_sparse() @ each for each in x])),
        ("netsim_tests::secret", with_secret),
    ],
)
def test_what_cannot_be_counted_is_named(measured, name, operation):
    plan = measured(nn.Identity, lambda _, x: operation(x).mean(dim=1), WIDTH)
    assert (plan.flops, plan.uncounted) == (None, (name,))


@pytest.mark.parametrize("name", ["resnet18", "efficientnet_b0", "convnext_tiny", "swin_v2_t"])
def test_ordinary_layers_are_not_in_doubt(toy, name):
    assert blueprint(ModelSettings(name=name), toy((3, 32, 32), count=3, tests=3)).uncounted == ()


def test_a_rate_in_flops_is_applied_only_to_a_whole_count(small):
    def run(body, compute):
        model = {"name": lambda: nn.Sequential(Classifier(nn.LSTM(5, 20), body, 20, True), nn.Linear(3, 2))}
        agencies = {"count": 4, "compute": compute}
        scenario = small({"name": "synchronized", "rounds": 1}, model=model, agencies=agencies)
        return netsim.run(scenario, timing_only=True).sites.samples_per_s.max()

    def recurrent(lstm, rows):
        return lstm(rows.reshape(-1, 10, 5).transpose(0, 1))[0][-1]

    def spectral(lstm, rows):
        return recurrent(lstm, torch.fft.fft(rows).real)

    cost = 160 * (2 * 10 * 5 + (3 * 10 - 1) * 20) + 6 * (20 * 3 + 3 * 2)
    assert run(recurrent, "1 MFLOP/s") == pytest.approx(1e6 / cost)
    assert run(spectral, "7 samples/s") == pytest.approx(7)
    with pytest.raises(
        InputError, match=r"uses `_fft_r2c`, which cannot be counted; set model.flops, or use"
    ):
        run(spectral, "1 MFLOP/s")


class Factored(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Parameter(torch.ones(50, 7)), nn.Parameter(torch.ones(7, 2))

    def forward(self, rows):
        return rows @ (self.left @ self.right)


@pytest.mark.parametrize("batch_size", [1, 10])
def test_a_product_of_weights_is_shared_by_the_batch(small, batch_size):
    tables = {"agencies": {"count": 4, "compute": "1 MFLOP/s"}, "training": {"batch_size": batch_size}}
    results = netsim.run(small({"name": "one-shot"}, model={"name": Factored}, **tables), timing_only=True)
    cost = 2 * (2 * 50 * 2) + 3 * (2 * 50 * 7 * 2) / batch_size
    assert results.sites.samples_per_s.max() == pytest.approx(1e6 / cost)


@pytest.mark.parametrize("threshold", [-1, 0, 1.5, 3])
@pytest.mark.parametrize("equal", [False, True])
def test_experts_have_a_cost_only_if_it_is_the_same_for_each(toy, threshold, equal):
    def experts():
        widths = (HIDDEN, HIDDEN if equal else 1)
        return nn.ModuleList(nn.Linear(WIDTH, width) for width in widths)

    def routed(layers, sequences):
        rows = sequences[:, 0]
        chosen, result = rows[:, 0] > threshold, rows.new_zeros(len(rows), HIDDEN)
        result[chosen], result[~chosen] = layers[0](rows[chosen]), layers[1](rows[~chosen])
        return result

    settings = ModelSettings(name=lambda: Classifier(experts(), routed, HIDDEN, looks=False))
    plan = blueprint(settings, toy((STEPS, WIDTH), CLASSES))
    counted = (4 * WIDTH * HIDDEN + 6 * HIDDEN * CLASSES, ())
    assert (plan.flops, plan.uncounted) == (counted if equal else (None, ("data-dependent routing",)))
