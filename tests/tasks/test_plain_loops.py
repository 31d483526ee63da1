"""What trains in a plain PyTorch loop trains here, to the same result, and costs what a hand count says."""

import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

SIZES = {"oslo": 24, "leeds": 12}
SGD = {"optimizer": "sgd", "learning_rate": 0.3, "batch_size": 24}
sgd = partial(torch.optim.SGD, lr=0.3)


def split(*tensors):
    """Two sites and a test set."""
    *own, test = (
        TensorDataset(*part) for part in zip(*(t.split([24, 12, 20]) for t in tensors), strict=True)
    )
    return dict(zip(SIZES, own, strict=True)), test


def fixed(make):
    def seeded():
        torch.manual_seed(1)
        return make()

    return seeded


def whole_shards(sites):
    return lambda site, turn: [sites[site].tensors] * 2


def flops_of(results):
    return 1e9 / results.sites.query("node == 'oslo'").samples_per_s.iloc[0]


class CharacterModel(nn.Module):
    def __init__(self, letters=12):
        super().__init__()
        self.table, self.lstm = nn.Embedding(letters, 8), nn.LSTM(8, 16, batch_first=True)
        self.last = nn.Linear(16, letters)

    def forward(self, text):
        hidden, state = self.lstm(self.table(text))
        return self.last(hidden), state


@pytest.mark.parametrize("length", [10, 12], ids=["fewer positions than letters", "as many"])
def test_a_character_lstm(federate, plain_fedavg, same_weights, length):
    text = (torch.arange(56)[:, None] * 5 + torch.arange(length + 1) ** 2) % 12
    sites, test = split(text[:, :-1], text[:, 1:])

    def loss(model, batch):
        return functional.cross_entropy(model(batch[0])[0].transpose(1, 2), batch[1])

    training = {"optimizer": "adamw", "learning_rate": 0.02, "weight_decay": 0.5, "schedule": "cosine"}
    make = fixed(CharacterModel)
    results = federate(lambda: (sites, test), make, training=training, evaluation={"metric": "perplexity"})
    adamw = partial(torch.optim.AdamW, lr=0.02, weight_decay=0.5)
    plain = plain_fedavg(make, SIZES, whole_shards(sites), loss, adamw, rate=[1, 0.75, 0.25, 0].__getitem__)
    same_weights(results, plain, 2e-4)
    assert results.summary.perplexity[0] == pytest.approx(loss(plain, test.tensors).exp().item(), rel=1e-4)
    assert flops_of(results) == pytest.approx(3 * 2 * length * (4 * 16 * (8 + 16) + 16 * 12), rel=0.1)
    expected = plain(test.tensors[0])[0].argmax(-1)
    assert (results.predict(test.tensors[0], model=make) == expected.numpy()).mean() > 0.99


class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.ReLU())
        self.up, self.last = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(8, classes, 1)

    def forward(self, images):
        skip = self.down(images)
        return self.last(torch.cat([skip, self.up(self.middle(skip))], 1))


def soft_dice(outputs, masks):
    chances = outputs.sigmoid()
    return 1 - 2 * (chances * masks).sum() / (chances.sum() + masks.sum())


def dice(predicted, true):
    return (2 * (predicted & true).sum() / (predicted.sum() + true.sum())).item()


@pytest.mark.parametrize("form", ["classes", "mask", "chances", "own loss"])
def test_a_u_net_scored_by_dice(federate, plain_fedavg, same_weights, form):
    images = torch.randn(56, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    regions = (images[:, 0] > 0).long() + (images[:, 0] > 0.8)
    sites, test = split(images, regions if form == "classes" else (images > 0).float())
    width = 3 if form == "classes" else 1
    make = fixed(lambda: nn.Sequential(UNet(width), nn.Sigmoid() if form == "chances" else nn.Identity()))
    loss = {
        "classes": functional.cross_entropy,
        "mask": functional.binary_cross_entropy_with_logits,
        "chances": functional.binary_cross_entropy,
        "own loss": soft_dice,
    }[form]
    training = SGD | ({"loss": soft_dice} if form == "own loss" else {})
    results = federate(lambda: (sites, test), make, 6, training=training, evaluation={"metric": "dice"})
    plain = plain_fedavg(make, SIZES, whole_shards(sites), lambda m, b: loss(m(b[0]), b[1]), sgd, 6)
    same_weights(results, plain)
    outputs, truth = plain(test.tensors[0]), test.tensors[1]
    if form == "classes":
        expected = np.mean([dice(outputs.argmax(1) == label, truth == label) for label in (1, 2)])
    else:
        expected = dice(outputs > (0.5 if form == "chances" else 0), truth > 0)
    assert results.summary.dice[0] == pytest.approx(expected, abs=2e-3) and expected > 0.3
    first, rest = 64 * 9 * 4, 16 * 9 * 4 * 8 + 16 * 4 * 8 * 4 + 64 * 8 * width
    assert flops_of(results) == pytest.approx(2 * (2 * first + 3 * rest), rel=0.1)


def test_a_multi_label_classifier(federate, plain_fedavg, same_weights):
    rows = 5 + 3 * torch.randn(56, 6, generator=torch.Generator().manual_seed(0))
    sites, test = split(rows, (rows[:, :4] > 6).float())
    make = fixed(lambda: nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 4)))
    training = SGD | {"weight_decay": 0.01, "schedule": 0.5}
    results = federate(lambda: (sites, test), make, training=training, evaluation={"metric": "auc"})
    plain = plain_fedavg(
        make,
        SIZES,
        whole_shards(sites),
        lambda model, batch: functional.binary_cross_entropy_with_logits(model(batch[0]), batch[1]),
        partial(sgd, weight_decay=0.01),
        rate=lambda turn: 0.5**turn,
    )
    same_weights(results, plain)
    outputs = plain(test.tensors[0]).detach()
    assert results.summary.auc[0] == pytest.approx(roc_auc_score(test.tensors[1], outputs))
    assert flops_of(results) == pytest.approx(2 * (2 * 6 * 16 + 3 * 16 * 4), rel=0.1)
    assert results.predict(test.tensors[0].numpy(), model=make).tolist() == (outputs > 0).long().tolist()


class Augmented(Dataset):
    """Draws from all three global generators."""

    def __init__(self, count):
        self.images = torch.randn(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index].flip(-1) if random.random() < 0.5 else self.images[index]
        return image * np.random.uniform(0.8, 1.2) + 0.1 * torch.randn(3, 6, 6), index % 3


def small_cnn():
    torch.manual_seed(1)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))


def test_an_augmented_image_set(federate, plain_fedavg, same_weights):
    drawn = {site: [] for site in SIZES}

    def noting(site, samples):
        batch = default_collate(samples)
        drawn[site] += [batch] * (len(samples) == 6)
        return batch

    def data():
        sites = {
            site: DataLoader(Augmented(n), collate_fn=partial(noting, site)) for site, n in SIZES.items()
        }
        return sites, TensorDataset(Augmented(20).images, torch.arange(20) % 3)

    results = federate(data, small_cnn, steps=4, training=SGD | {"batch_size": 6, "learning_rate": 0.05})
    plain = plain_fedavg(
        small_cnn,
        SIZES,
        lambda site, turn: drawn[site][4 * turn : 4 * turn + 4],
        lambda model, batch: functional.cross_entropy(model(batch[0]), batch[1]),
        partial(torch.optim.SGD, lr=0.05),
    )
    same_weights(results, plain)
    assert flops_of(results) == pytest.approx(2 * (2 * 16 * 27 * 4 + 3 * 64 * 3), rel=0.1)
    # Six passes over twelve images, and no two draws alike.
    assert len(torch.cat([images for images, _ in drawn["leeds"]]).flatten(1).unique(dim=0)) == 72


@pytest.mark.parametrize("model", [small_cnn, "cnn", "rvfl"])
def test_the_seed_fixes_the_augmentation(federate, model):
    def weights(seed, disturbance):
        random.seed(disturbance), np.random.seed(disturbance), torch.manual_seed(disturbance)
        before = random.getstate()
        results = federate(lambda: ({"a": Augmented(12), "b": Augmented(9)}, Augmented(6)), model, seed=seed)
        assert random.getstate() == before
        return np.concatenate([array.ravel() for array in results.model().values()]).tolist()

    assert weights(0, 1) == weights(0, 2) != weights(1, 1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.last = nn.Embedding(9, 4, sparse=False), nn.Linear(4, 5)

    def forward(self, words, scale):
        return {"logits": self.last(self.table(words)) * scale[:, None, None]}


def padding(samples):
    words, tags, scale = zip(*samples, strict=True)
    return {
        "words": pad_sequence(words, True),
        "scale": torch.tensor(scale),
        "labels": pad_sequence(tags, True, -100),
        "note": ["unused"] * len(samples),
    }


def test_dicts_of_sequences_of_any_length(federate, plain_fedavg, same_weights):
    samples = [(torch.arange(2 + n % 7), torch.arange(2 + n % 7) % 5, 1 + n / 56) for n in range(56)]
    parts = {"oslo": samples[:24], "leeds": samples[24:36], "test": samples[36:]}

    def data():
        *sites, test = (DataLoader(part, collate_fn=padding) for part in parts.values())
        return dict(zip(SIZES, sites, strict=True)), test

    def loss(model, batch):
        return functional.cross_entropy(model(batch["words"], batch["scale"])["logits"].mT, batch["labels"])

    def errors(outputs, labels):
        return (outputs["logits"].argmax(-1) != labels)[labels >= 0].sum()

    make, sweep = fixed(Tagger), {"evaluation.metric": ["loss", "accuracy", errors]}
    results = federate(data, make, training=SGD | {"batch_size": 24}, sweep=sweep)
    plain = plain_fedavg(make, SIZES, lambda site, _: [padding(parts[site])] * 2, loss, sgd)
    same_weights(results, plain)
    test = padding(parts["test"])
    wrong = errors(plain(test["words"], test["scale"]), test["labels"]).item()
    assert results.summary.loss[0] == pytest.approx(loss(plain, test).item(), rel=1e-5)
    assert results.summary.accuracy[1] == pytest.approx(1 - wrong / (test["labels"] >= 0).sum().item())
    assert (results.summary.errors[2], results.measures["errors"].rising) == (wrong, False)
    assert flops_of(results) == pytest.approx(3 * 2 * 20 * 5, rel=0.1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_model_keeps_its_own_type(federate, plain_fedavg, same_weights, dtype):
    rows = torch.randn(56, 6, generator=torch.Generator().manual_seed(0)).to(dtype)
    sites, test = split(rows, 100 + rows[:, :2] * 3)
    make = fixed(lambda: nn.Linear(6, 2).to(dtype))
    results = federate(lambda: (sites, test), make, training=SGD)
    plain = plain_fedavg(
        make, SIZES, whole_shards(sites), lambda m, b: functional.mse_loss(m(b[0]), b[1]), sgd
    )
    same_weights(results, plain, 1e-10 if dtype == torch.float64 else 1)
    assert set(results.transfers.bytes) == {14 * dtype.itemsize}
    errors = (plain(test.tensors[0]) - test.tensors[1]).double()
    assert results.summary.rmse[0] == pytest.approx(math.sqrt(errors.square().mean().item()), rel=0.05)
    weight = torch.tensor(results.model()["weight"])
    assert torch.equal(weight.to(dtype).to(weight.dtype), weight)
