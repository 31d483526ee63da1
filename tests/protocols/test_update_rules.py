"""Each way of moving the model, against its paper's equations, torch's optimizers and Flower's strategies."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import netsim
from netsim.protocols import krum, median, server_step, trimmed_mean

FLOWER = json.loads(Path(__file__).with_name("flower.json").read_bytes())
ROUNDS = {"name": "synchronized", "rounds": 3, "local_steps": 4}
close = partial(np.testing.assert_allclose, rtol=0, atol=3e-6)


@pytest.mark.parametrize("name", ["synchronized", "all-reduce"])
def test_fedprox_pulls_toward_the_rounds_model(tiny, name):
    model = tiny.start
    for _ in range(3):
        model = tiny.round(model, 4, extra=lambda weights, anchor=model: 0.7 * (weights - anchor))
    close(tiny.final(ROUNDS | {"name": name, "proximal": 0.7}), model)


@pytest.mark.parametrize("bad", [1e30, np.inf, np.nan])
def test_krum_tells_near_models_apart_however_far_out_they_and_an_attacker_are(bad):
    points = [np.full(3, each) for each in (bad, *(1e6 + 1e-3 * np.array([0, 9, 4, 3, 5])))]
    assert krum(*points, attackers=2) is points[3]


@pytest.mark.parametrize(("rule", "rate"), [("sgd", 0.5), ("momentum", None), ("nesterov", None)])
def test_server_momentum_is_torchs(tiny, rule, rate):
    import torch

    model, usual = torch.tensor(tiny.start), {"sgd": (0.5, 0), "momentum": (1, 0.9), "nesterov": (0.7, 0.9)}
    optimizer = torch.optim.SGD([model], *usual[rule], nesterov=rule == "nesterov")
    for _ in range(3):
        model.grad = model - torch.tensor(tiny.round(model.numpy(), 4))
        optimizer.step()
    close(tiny.final(ROUNDS | {"server_optimizer": rule, "server_learning_rate": rate}), model)


@pytest.mark.parametrize("rule", ["adam", "yogi"])
def test_adaptive_servers_follow_reddis_algorithm(tiny, rule):
    model, m, v = tiny.start, 0, 0
    for _ in range(3):
        delta = tiny.round(model, 4) - model
        m = 0.5 * m + 0.5 * delta
        v = 0.99 * v + 0.01 * delta**2 if rule == "adam" else v - 0.01 * delta**2 * np.sign(v - delta**2)
        model = model + 0.01 * m / (np.sqrt(v) + 1e-3)
    close(tiny.final(ROUNDS | {"server_optimizer": rule, "server_momentum": 0.5}), model)


@pytest.mark.parametrize("name", ["mean", "momentum", "adam", "yogi", "median", "trimmed-mean", "krum"])
def test_flower_gives_the_same(tiny, name):
    rules = {
        "median": median,
        "trimmed-mean": partial(trimmed_mean, trim=0.3),
        "krum": partial(krum, attackers=2),
    }

    def replay(fed, settings):
        hub = fed.coordinator
        model = hub.map(np.array, kind="model", object=FLOWER["start"])
        for turn, changes in enumerate(FLOWER["changes"], start=1):
            updates = [
                hub.map(lambda model, own: model + own, model, samples=samples, own=change)
                for change, samples in zip(changes, FLOWER["samples"], strict=True)
            ]
            target = hub.map(rules[name], *updates) if name in rules else fed.average(updates)
            # Flower's FedAdam differs from the paper's only by this factor on the rate.
            bias = (1 - 0.99 ** (turn + 1)) ** 0.5 / (1 - 0.9 ** (turn + 1)) if name == "adam" else 1
            stepped = name in ("momentum", "adam", "yogi")
            model = server_step(fed, hub, model, target, name, 0.5 * bias) if stepped else target
            yield fed.wait(1)
            fed.record(model, found=json.dumps(hub.read(np.ndarray.tolist, model)))

    close(list(map(json.loads, tiny.run({"name": replay}).metrics.found)), FLOWER[name])


def test_robust_rules_by_hand():
    values = np.array([[100.0], [0.5], [2], [1]])
    assert trimmed_mean(*values, trim=0.25) == trimmed_mean(*values, trim=0.01) == median(*values) == [1.5]
    assert trimmed_mean(*np.arange(100.0)[:, None] ** 2, trim=0.29) == np.mean(np.arange(29, 71) ** 2)
    # The two nearest to 1 are at 1 and 1; to 10, at 0.5 and 8; but only one neighbour counts with two attackers.
    points = np.array([[0.0], [1], [2], [10], [10.5]])
    assert (krum(*points), krum(*points, attackers=2)) == ([1], [10])
    for rule in (median, trimmed_mean, krum):
        assert 0 < rule(*np.array([[np.nan], [1], [2], [3], [-np.inf]])) <= 3


def heaviest(vectors, weights):
    return vectors[weights.argmax()]


def test_each_rule_merges_the_agencies_models(tiny):
    models = np.array([tiny.train(name, tiny.start) for name in tiny.names])
    nearest = [sum(sorted(np.square(models - model).sum(axis=1))[1:3]) for model in models]
    for rule, expected in [
        ("median", np.median(models, axis=0)),
        ("trimmed-mean", (models.sum(0) - models.min(0) - models.max(0)) / 3),
        ("krum", models[np.argmin(nearest)]),
        (heaviest, models[2]),
    ]:
        close(tiny.final({"name": "synchronized", "rounds": 1, "aggregate": rule}), expected)
    close(tiny.final({"name": "one-shot", "aggregate": "median"}), np.median(models, axis=0))
    # Equal times, so that all five are in the one buffer.
    same = {"agencies": {"compute": "1 s/step"}}
    buffered = {"name": "buffered", "updates": 1, "buffer": 5, "aggregate": "median", "proximal": 1}
    close(tiny.final(buffered, **same), np.median(models, axis=0))


def test_an_own_rule_must_return_one_model(tiny):
    results = tiny.run({"name": "one-shot", "aggregate": lambda vectors, weights: vectors})
    assert "aggregate must return one vector of 7 numbers, not the shape (5, 7)" in results.summary.reason[0]


def test_a_tier_that_is_too_narrow_for_a_robust_rule_takes_the_mean(tiny):
    def final(*groups, **keys):
        tiers = {"name": "hierarchical", "groups": groups, "rounds": 1, "aggregate": "median"}
        return tiny.final(tiers | keys)

    pairs = [["a1", "a2"], ["a3", "a4"], ["a5"]]
    close(final(*pairs), np.median([tiny.round(tiny.start, 1, names) for names in pairs], axis=0))
    # By 0.11 s only the leader has answered, and the group waits for the next two.
    quickest = np.median([tiny.train(name, tiny.start) for name in ("a1", "a2", "a5")], axis=0)
    close(final(list(tiny.names), group_deadline="0.11 s"), quickest)


def test_krum_drops_neither_of_two_groups(small):
    def final(**keys):
        protocol = {"name": "hierarchical", "groups": 2, "rounds": 1, "aggregate": "krum"} | keys
        return max(netsim.run(small(protocol, 6)).model().values(), key=np.size)

    def krum_then_mean(vectors, weights):
        return krum(*vectors) if len(vectors) == 3 else np.average(vectors, 0, weights)

    close(final(), final(aggregate=krum_then_mean))


def test_a_robust_rule_never_merges_two(declared):
    def run(**keys):
        outages = [{"agency": name, "start": "0 s", "duration": "15 s"} for name in ("a1", "a2")]
        protocol = {"name": "synchronized", "rounds": 2, "local_epochs": 1, "aggregate": "median"} | keys
        return netsim.run(declared(protocol, 4, outage=outages, network={"bandwidth": "8 Gbit/s"}))

    assert list(run(deadline="10 s").metrics.answers) == [0, 4]
    assert list(run(fraction=0.75).metrics.time_s) == pytest.approx([17, 19], abs=0.1)
    assert "too few agencies answered" in run(deadline="5 s").summary.reason[0]
    two = run(select=lambda candidates, count, random: candidates[:2])
    assert "chose 2, and a round needs 3" in two.summary.reason[0]


def test_a_bad_site_reverses_and_magnifies_its_change(tiny):
    models = {name: tiny.train(name, tiny.start) for name in tiny.names}
    models["a2"] = tiny.start - 10 * (models["a2"] - tiny.start)
    bad = {"site": {"a2": {"quality": {"flip_update": 10}}}}
    close(tiny.final({"name": "synchronized", "rounds": 1}, agencies=bad), tiny.mean(models))


def test_a_site_with_flipped_labels_learns_the_opposite(small):
    def accuracy(**quality):
        agencies = {"count": 1, "compute": "100 samples/s", "site": {"a1": {"quality": quality}}}
        return netsim.run(small(ROUNDS | {"local_steps": 40}, agencies=agencies)).summary.accuracy[0]

    assert accuracy() > 0.85 > 0.15 > accuracy(flip_labels=True)


def test_robust_rules_withstand_what_ruins_the_mean(small):
    agencies = {"count": 5, "compute": "100 samples/s", "site": {"a2": {"quality": {"flip_update": 10}}}}
    sweep = {"protocol.aggregate": ["mean", "median", "trimmed-mean", "krum"]}
    mean, *robust = netsim.run(small(ROUNDS | {"rounds": 5}, agencies=agencies, sweep=sweep)).summary.accuracy
    assert mean < 0.5 and min(robust) > 0.8


@pytest.mark.parametrize("keys", [{}, {"fraction": 0.6}, {"encryption": "masks", "fraction": 0.6}])
def test_scaffold_follows_its_paper_and_pays_twice(tiny, keys):
    results = tiny.run(ROUNDS | {"name": "scaffold"} | keys, training={"schedule": 0.5})
    jobs, count = results.compute.query("kind == 'train'").sort_values("start_s"), 3 if keys else 5
    model, own = tiny.start, dict.fromkeys(tiny.names, np.zeros(7))
    for turn, names in enumerate(np.reshape(list(jobs.node), (3, count))):
        common, rate, trained = tiny.mean(own), 0.1 * 0.5**turn, {}
        for name in names:
            trained[name] = tiny.train(name, model, 4, lambda _, shift=common - own[name]: shift, rate)
            own[name] = own[name] - common + (model - trained[name]) / (4 * rate)
        model = tiny.mean(trained)
    close(tiny.weights(results), model, atol=1e-4 if "encryption" in keys else 3e-6)
    if "encryption" not in keys:
        assert results.summary.bytes_sent[0] == 3 * count * 4 * 28


def test_scaffold_outlasts_a_rate_that_decays_to_nothing(tiny):
    close(tiny.final(ROUNDS | {"name": "scaffold"}, training={"schedule": 1e-30}), tiny.round(tiny.start, 4))


def test_scaffold_reaches_the_minimum_of_the_quadratic_where_fedavg_stops_short():
    """f₁ = x² + Gx and f₂ = −Gx, with G = 2."""
    import torch

    class Quadratic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.x = torch.nn.Parameter(torch.ones(1))

        def forward(self, site):
            return torch.where(site > 0, self.x**2 + 2 * self.x, -2 * self.x)

    def data():
        one, other = (
            torch.utils.data.TensorDataset(torch.full((2, 1), s), torch.tensor([0.5, 1.5]))
            for s in (1.0, -1.0)
        )
        return {"a1": one, "a2": other}, one

    results = netsim.run(
        {
            "agencies": {"compute": "100 samples/s"},
            "network": {"bandwidth": "1 Mbit/s"},
            "data": {"name": data},
            "model": {"name": Quadratic},
            "training": {
                "optimizer": "sgd",
                "learning_rate": 0.01,
                "loss": lambda outputs, _: outputs.mean(),
            },
            "protocol": {"name": "synchronized", "rounds": 140, "local_steps": 10},
            "evaluation": {"every": 140},
            "sweep": {"protocol.name": ["synchronized", "scaffold"]},
        }
    )
    assert [results.model(run)["x"][0] for run in (0, 1)] == pytest.approx([0.0466656 * 2, 0], abs=1e-5)


def test_a_hierarchy_averages_within_groups_and_then_between_them(tiny):
    groups, model = [["a4", "a1"], ["a2", "a3", "a5"]], tiny.start
    for _ in range(3):
        means = [tiny.round(tiny.round(model, 4, names), 4, names) for names in groups]
        model = model + 0.5 * (np.average(means, 0, [16 + 8, 12 + 20 + 10]) - model)
    keys = {"name": "hierarchical", "groups": groups, "group_rounds": 2, "server_learning_rate": 0.5}
    close(tiny.final(ROUNDS | keys), model)


@pytest.mark.parametrize(("overlap", "mu"), [(0, 0), (1, 0), (True, 0), (2, 0.7)])
def test_diloco_with_overlap_trains_ahead_without_the_mean(tiny, overlap, mu):
    def train(name, start, steps, anchor):
        return tiny.train(name, start, steps, lambda weights: mu * (weights - anchor))

    early, model, velocity = 4 if overlap is True else overlap, tiny.start, 0
    own = {name: train(name, model, 4, model) for name in tiny.names}
    for _ in range(3):
        change = tiny.mean(own) - model
        velocity = 0.9 * velocity + change
        old, model = model, model + 0.7 * (change + 0.9 * velocity)
        for name, before in own.items():
            own[name] = train(name, model + train(name, before, early, old) - before, 4 - early, model)
    keys = {"name": "all-reduce", "server_optimizer": "nesterov", "overlap": overlap, "proximal": mu}
    close(tiny.final(ROUNDS | keys), model)


@pytest.mark.parametrize(
    "keys",
    [
        {"server_optimizer": "adam", "server_learning_rate": 5},
        {"name": "all-reduce", "compression": "int4", "server_optimizer": "nesterov"},
        {"name": "hierarchical", "groups": 2},
        {"name": "scaffold", "compression": "int4"},
        {"encryption": "masks"},
    ],
)
def test_buffers_are_averaged_and_the_frozen_part_goes_at_most_once(small, batch_norm, keys):
    def run(**more):
        training = {"optimizer": "sgd", "batch_size": 10}
        return netsim.run(small(ROUNDS | {"rounds": 2} | more, model=batch_norm, training=training))

    # The statistics are those of a frozen layer's outputs, so no algorithm can change them.
    ours, plain = run(**keys), run().model()
    for name in ("1.running_mean", "1.running_var", "1.num_batches_tracked"):
        close(ours.model()[name], plain[name])
    assert (ours.transfers.bytes > 4 * 306).sum() == (0 if keys.get("name") == "all-reduce" else 4)
