"""A user's samples, loss and metric, and what is said when they cannot work."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import netsim
from netsim.errors import InputError
from netsim.study.points import read_study

TWO = {"count": 2, "compute": "100 samples/s"}
LONG = {
    "protocol": {"name": "centralized", "epochs": 40},
    "training": {"learning_rate": 0.1},
    "agencies": TWO,
}


def tokens():
    ids = torch.randint(0, 12, (300, 4))
    return TensorDataset(ids, ids[:, -1].clone())


class Lookup(nn.Module):
    def __init__(self, outputs, cast=False, rows=12):
        super().__init__()
        self.table, self.cast = nn.Embedding(rows, outputs), cast

    def forward(self, ids):
        return self.table(ids.long().clamp(0, 11) if self.cast else ids)[:, -1]


@pytest.mark.parametrize("cast", [False, True])
def test_token_ids_reach_an_embedding_unchanged(federate, cast):
    assert federate(tokens, lambda outputs: Lookup(outputs, cast), **LONG).summary.accuracy[0] == 1


def test_scaled_ids_are_refused(federate, tmp_path):
    ids, labels = tokens().tensors
    np.savez(tmp_path / "ids.npz", x=ids, y=labels)
    with pytest.raises(InputError, match=r"embedding.*scaled floats.*data function"):
        federate({"path": tmp_path / "ids.npz"}, lambda outputs: Lookup(outputs, True), **LONG)


def test_signals_gain_no_axis_and_no_scaling(federate):
    signals, seen = 50 + torch.randn(40, 2, 16), []

    def make(input_shape):
        assert input_shape == (2, 16)
        first = nn.Conv1d(2, 4, 3)
        first.register_forward_pre_hook(lambda _, given: None if given[0].is_meta else seen.append(given[0]))
        return nn.Sequential(first, nn.Flatten(), nn.Linear(56, 2))

    federate(lambda: TensorDataset(signals, torch.arange(40) % 2), make, agencies=TWO)
    assert seen and all((sample == signals).all((1, 2)).any() for batch in seen for sample in batch)


@pytest.mark.parametrize(
    ("labels", "width"),
    [
        ([1, 2, 3], 3),
        ([1, 2, 3], 4),
        ([0, 5, 9], 10),
        ([-1, 1], 1),
        ([-1, 1], 2),
        ([0.0, 1.0], 1),
        (["b", "a"], 2),
    ],
)
def test_labels_of_any_coding_are_learned_and_predicted(federate, labels, width):
    rows = torch.eye(len(labels)).repeat(20, 1) + 0.01 * torch.randn(20 * len(labels), len(labels))

    def make():
        return nn.Linear(len(labels), width)

    results = federate(lambda: list(zip(rows, labels * 20, strict=True)), make, **LONG)
    assert (results.summary.accuracy[0], set(results.classes.accuracy)) == (1, {1})
    assert results.predict(torch.eye(len(labels)), model=make).tolist() == labels


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_sites_wrong_labels_reach_an_own_model(federate, one_hot):
    labels = torch.arange(60) % 2
    data = TensorDataset(
        labels[:, None] + 0.01 * torch.randn(60, 1), torch.eye(2)[labels] if one_hot else labels
    )
    flipping = {"count": 1, "compute": "1 samples/s", "site": {"a1": {"quality": {"label_noise": 1}}}}
    results = federate(lambda: data, lambda: nn.Linear(1, 2), **LONG | {"agencies": flipping})
    assert results.summary.accuracy[0] == 0


@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize("kind", ["pixels", "labels", "amounts"])
def test_a_built_in_model_takes_labels_of_any_shape(federate, tmp_path, kind, through_file):
    images = torch.randn(400, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    targets = {"pixels": (images[:, 0] > 0).long(), "labels": (images.flatten(1) > 0).float()}.get(
        kind, 2 * images
    )
    np.savez(tmp_path / "set.npz", x=images, y=targets)
    data = {"path": tmp_path / "set.npz"} if through_file else lambda: TensorDataset(images, targets)
    results = federate(data, "linear", **LONG)
    assert results.summary.rmse[0] < 0.05 if kind == "amounts" else results.summary.accuracy[0] > 0.95
    assert np.mean(np.abs(results.predict(images.numpy()) - targets.numpy())) < 0.05


def by_site():
    """The label is the sign of the input, but in a quarter of oslo's test set and in all of leeds's."""

    def part(count, wrong=0):
        labels = torch.arange(count) % 2
        rows = (2.0 * labels - 1)[:, None] + 0.01 * torch.randn(count, 1)
        return TensorDataset(rows, torch.cat([1 - labels[:wrong], labels[wrong:]]))

    return {site: part(20) for site in ("oslo", "leeds", "turin")}, {"leeds": part(4, 4), "oslo": part(16, 4)}


@pytest.mark.parametrize(
    "protocol", [{"name": "synchronized", "rounds": 40}, {"name": "local", "epochs": 40}]
)
def test_each_site_is_scored_on_its_own_test_set(federate, protocol):
    results = federate(by_site, "linear", protocol=protocol, training=LONG["training"])
    summary, sites = results.summary.iloc[0], results.sites.set_index("node")
    assert (summary.accuracy, summary.mean_site_accuracy, summary.worst_site_accuracy) == pytest.approx(
        (0.6, 0.375, 0)
    )
    assert sites.accuracy.dropna().to_dict() == {"oslo": 0.75, "leeds": 0}
    assert sites.test_samples.dropna().to_dict() == {"oslo": 16, "leeds": 4}
    assert summary.constant_score == 0.5


def test_files_give_each_site_a_test_set(federate, tmp_path):
    paths = []
    for name, split in zip(("train", "test"), by_site(), strict=True):
        paths.append({site: tmp_path / f"{site}-{name}.csv" for site in split})
        for site, rows in split.items():
            pd.DataFrame({"x": rows.tensors[0][:, 0], "y": rows.tensors[1]}).to_csv(
                paths[-1][site], index=False
            )
    data = {"path": paths[0], "test_path": paths[1], "target": "y"}
    results = federate(data, "linear", 40, training=LONG["training"])
    assert results.summary.mean_site_accuracy[0] == 0.375
    with pytest.raises(InputError, match="test set for `paris`, which has no training data"):
        federate(data | {"test_path": {"paris": paths[1]["oslo"]}}, "linear")


def test_a_loaders_subset_is_kept_to(federate):
    rows = tokens()

    def data():
        return tuple(
            DataLoader(rows, 8, sampler=SubsetRandomSampler(part)) for part in (range(250), range(250, 300))
        )

    assert federate(data, Lookup, agencies=TWO).sites.samples.sum() == 250


def absolute_error(outputs, targets):
    return (outputs.flatten() - targets).abs().mean()


@pytest.mark.parametrize("model", ["linear", "rvfl"])
def test_an_own_metric_sees_a_tables_target_in_its_own_units(federate, tmp_path, model):
    x = np.random.default_rng(0).normal(size=60)
    pd.DataFrame({"x": x, "y": 500 + 20 * x + 5 * np.sign(np.sin(99 * x))}).to_csv(
        tmp_path / "t.csv", index=False
    )
    pd.DataFrame({"x": [0, 1], "y": [400, 700]}).to_csv(tmp_path / "u.csv", index=False)
    data = {"path": tmp_path / "t.csv", "test_path": tmp_path / "u.csv", "target": "y"}
    results = federate(data, model, **LONG, evaluation={"metric": absolute_error, "target": 200})
    expected = np.abs(results.predict([[0], [1]]) - [400, 700]).mean()
    assert results.summary.absolute_error[0] == pytest.approx(expected, rel=1e-5)
    assert (results.summary.status[0], results.measures["absolute_error"].rising) == ("reached", False)


def test_metrics_are_read_back_and_do_not_share_scores(small, tmp_path):
    def margin(outputs, targets):
        return (outputs.gather(1, targets[:, None]) - outputs.gather(1, 1 - targets[:, None])).mean()

    sweep = {"evaluation.metric": [margin, "loss", "perplexity", "auc"]}
    netsim.run(small({"name": "synchronized"}, sweep=sweep), out=tmp_path, report=False)
    results = netsim.load(tmp_path)
    assert {name: metric.rising for name, metric in results.measures.items()} == {
        "margin": True,
        "loss": False,
        "perplexity": False,
        "auc": True,
    }
    assert results.summary.perplexity[2] == pytest.approx(np.exp(results.summary.loss[1]))
    assert results.summary.margin[0] > 0 and results.summary.auc[3] > 0.8


def test_a_schedule_goes_by_epochs_where_there_are_no_rounds(federate):
    """The loss is the bias, so each step moves that by the rate."""

    def make():
        layer = nn.Linear(1, 1)
        nn.init.zeros_(layer.bias)
        return layer

    def bias(**protocol):
        data = TensorDataset(torch.zeros(8, 1), torch.rand(8))
        training = {"optimizer": "sgd", "learning_rate": 1, "schedule": 0.5, "batch_size": 4}
        training |= {"loss": lambda outputs, _: outputs.mean()}
        tables = {"agencies": TWO | {"count": 1}, "training": training, "evaluation": {"every_steps": 3}}
        return federate(lambda: (data, data), make, protocol=protocol, **tables).model()["bias"].item()

    assert bias(name="centralized", epochs=3) == bias(name="movement", passes=3) == -2 * (1 + 0.5 + 0.25)
    assert bias(name="synchronized", rounds=3) == bias(name="gossip", rounds=3) == -(1 + 0.5 + 0.25)


def ragged():
    return [(torch.zeros(2 + n % 2), 0) for n in range(9)]


def amounts():
    return TensorDataset(torch.randn(50, 3), torch.randn(50))


def bad_loss(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs, targets)


def bad_metric(outputs, targets):
    return (outputs == targets).float().mean()


def gaps():
    return TensorDataset(torch.full((50, 3), torch.nan), torch.randn(50))


@pytest.mark.parametrize(
    ("data", "model", "tables", "message"),
    [
        (
            tokens,
            lambda: Lookup(12, rows=11),
            {},
            r"test_own_tasks\.py, line \d+: `return self\.table.*IndexError",
        ),
        (tokens, lambda: Lookup(7), {}, r"labels go up to 11, and the model has 7 outputs.*\(2, 7\)"),
        (tokens, lambda: nn.Linear(4, 12), {}, r"inputs of shape \(2, 4\) in int64"),
        (
            tokens,
            Lookup,
            {"training": {"loss": bad_loss}},
            r"`bad_loss` failed on outputs of shape \(2, 12\).*line",
        ),
        (
            tokens,
            "mlp",
            {"training": {"loss": bad_loss}},
            r"`bad_loss`.*targets of shape \(\d,\) in int64.*line",
        ),
        (tokens, Lookup, {"training": {"loss": lambda o, t: o.sum(1)}}, "one number"),
        (
            tokens,
            Lookup,
            {"evaluation": {"metric": bad_metric}},
            r"`bad_metric` failed on outputs of shape.*line",
        ),
        (tokens, Lookup, {"evaluation": {"metric": lambda o, t: 1}}, "evaluation.better"),
        (tokens, Lookup, {"evaluation": {"metric": "rmse"}}, "predicts classes; choose accuracy, loss"),
        (tokens, Lookup, {"evaluation": {"metric": "auc", "target": 90}}, "write 0.9"),
        (
            amounts,
            lambda: nn.Linear(3, 1),
            {"training": {"loss": functional.l1_loss}},
            "every output with every",
        ),
        (amounts, "mlp", {"training": {"loss": functional.l1_loss}}, "every output with every"),
        (
            amounts,
            "mlp",
            {"evaluation": {"metric": lambda o, t: (o - t).abs().mean()}},
            "every output with every",
        ),
        (gaps, lambda: nn.Linear(3, 1), {}, "is nan on its first batch"),
        (ragged, "mlp", {}, r"shapes \[\(2,\)\], \[\(3,\)\].*collate_fn"),
        (lambda: [{"input_ids": [1, 2]}] * 9, Lookup, {}, "no `labels`"),
        (
            lambda: [(torch.zeros(2), 1 / (n - 5)) for n in range(9)],
            "mlp",
            {},
            r"line \d+.*ZeroDivisionError",
        ),
        (lambda: DataLoader(tokens(), sampler=WeightedRandomSampler([1] * 300, 9)), Lookup, {}, "sampler"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_what_cannot_work_is_refused_before_any_run(data, model, tables, message):
    scenario = {"agencies": TWO, "network": {"bandwidth": "1 Mbit/s"}, "protocol": {"name": "synchronized"}}
    with pytest.raises(InputError, match=message):
        read_study(scenario | {"data": {"name": data}, "model": {"name": model}} | tables)
