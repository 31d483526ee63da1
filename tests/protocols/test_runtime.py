"""Values, their places and their numbers, as a user's protocol meets them."""

import threading

import numpy as np
import pytest

import netsim

SGD = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 440}


@pytest.fixture
def play(small):
    """Runs a protocol that returns its findings, and gives them; or else the reason that it failed."""

    def run(body, count=2, protocol=(), timing_only=False, **tables):
        def whole(fed, settings):
            found = yield from body(fed, *fed.agencies)
            fed.record(fed.initial_model(), **found)

        results = netsim.run(
            small({"name": whole, **dict(protocol)}, count, **tables), timing_only=timing_only
        )
        return results.metrics.iloc[0] if results.summary.status[0] == "done" else results.summary.reason[0]

    return run


def gap(first, second):
    return float(np.abs(first - second).max())


def filled(site, fed, number, samples=0):
    return site.map(np.full_like, fed.initial_model(), kind="model", samples=samples, fill_value=number)


def step(site, model):
    return site.train(model, netsim.Work(steps=1))


def batch_norm():
    from torch import nn

    return nn.Sequential(nn.BatchNorm1d(50), nn.Linear(50, 2))


def flat(results):
    return np.concatenate([tensor.ravel() for _, tensor in sorted(results.model().items())])


def test_an_average_of_averages_weighs_the_samples_behind_each(play):
    def body(fed, a, b):
        yield fed.wait(1)
        inner = fed.average([filled(a, fed, 1, 10), filled(a, fed, 4, 20)])
        applied = fed.apply(fed.initial_model(), [(1, fed.initial_model(), filled(a, fed, 7, 10))])
        outer = fed.average([inner, applied])
        return {"mean": a.read(np.mean, outer), "behind": outer.samples}

    found = play(body)
    assert (found["mean"], found["behind"]) == pytest.approx(((10 + 80 + 70) / 40, 40))


@pytest.mark.parametrize("use", ["average", "train", "send", "read", "map", "transmit"])
def test_a_value_is_of_no_use_where_it_has_not_arrived(play, use):
    def body(fed, a, b):
        ours, theirs = yield fed.all(step(site, fed.initial_model()) for site in (a, b))
        if use == "average":
            fed.average([ours, theirs])
        yield b.send(a, theirs)
        mean = fed.average([ours, theirs])  # of which b holds a part
        calls = {
            "train": lambda: step(b, mean),
            "send": lambda: b.send(a, mean),
            "read": lambda: b.read(np.sum, mean),
            "map": lambda: b.map(np.negative, mean),
            "transmit": lambda: b.transmit(a, 1, "cheap", mean),
        }
        calls[use]()

    assert ("no site has all" if use == "average" else "a2 does not have this model") in play(body)


def test_values_are_frozen(play):
    def rewrites(fed, a, b):
        yield fed.wait(1)
        a.map(lambda vector: vector.__iadd__(1), fed.initial_model())
        return {}

    def relabels(fed, a, b):
        yield fed.wait(1)
        fed.initial_model().samples = 5

    assert "read-only" in play(rewrites)
    assert "AttributeError" in play(relabels)


def test_apply_averages_buffers(play):
    def body(fed, a, b):
        yield fed.wait(1)
        start, trained = filled(a, fed, 1), fed.stage.blueprint.parameters
        moved = fed.apply(start, [(3, start, filled(a, fed, 2)), (3, start, filled(a, fed, 6))])
        return dict(zip("wb", a.read(lambda v: (v[:trained].mean(), v[trained:].mean()), moved), strict=True))

    found = play(body, model={"name": batch_norm})
    assert (found.w, found.b) == (1 + 3 * 1 + 3 * 5, 4)


def test_a_compressed_upload_pays_for_its_buffers_in_full(small):
    protocol = {"name": "synchronized", "rounds": 1, "compression": "float16"}
    transfers = netsim.run(small(protocol, 1, model={"name": batch_norm}), timing_only=True).transfers
    assert transfers.bytes.iloc[-1] == 2 * (100 + 102) + 4 * 100 + 8


def test_an_agency_trains_on_what_it_decoded_of_a_download(play):
    def body(fed, a):
        hub, model = fed.coordinator, fed.initial_model()
        yield hub.send(a, model)
        moved = hub.map(lambda v: v + np.linspace(0, 1, len(v)), model, kind="model")
        yield hub.send(a, moved)
        still = yield a.train(moved, netsim.Work(steps=1), lambda gradient, weights: 0 * gradient)
        return {"changed": a.read(lambda x, y: int((x != y).sum()), still, model)}

    lossy = {"compression": "top-k", "keep": 0.05, "compress_download": True}
    assert play(body, 1, lossy, training=SGD).changed == 6


def test_an_upload_changes_only_the_weights_that_it_pays_for(play):
    def body(fed, a):
        model = fed.initial_model()
        yield fed.coordinator.send(a, model)
        for _ in range(20):
            model = yield step(a, model)
        yield a.send(fed.coordinator, model)
        return {"changed": fed.coordinator.read(lambda x, y: int((x != y).sum()), model, fed.initial_model())}

    found = play(body, 1, {"compression": "top-k", "keep": 0.05})
    assert (found.changed, found.bytes_sent) == (6, 408 + 48)


def test_fedbuff_scales_each_difference_by_its_staleness(small):
    def final(**protocol):
        return flat(netsim.run(small({"name": "buffered"} | protocol, 2, training=SGD))).astype(float)

    # The second arrival is one update old, and both agencies started from the initial model.
    start = final(updates=1, server_learning_rate=1e-30)
    first = final(updates=1) - start
    second = final(updates=2, staleness_exponent=0) - start - first
    assert min(np.abs(first).max(), np.abs(second).max()) > 0.01
    found = final(updates=2, staleness_exponent=2, server_learning_rate=0.5)
    np.testing.assert_allclose(found, start + 0.5 * (first + second / 4), atol=1e-6)


def test_a_loss_is_that_of_the_model_before_its_step(play):
    def body(fed, a, b):
        update = yield step(a, filled(a, fed, 0))
        return {"loss": update.loss, "behind": update.samples}

    found = play(body)
    assert (found.loss, found.behind) == pytest.approx((np.log(2), 220))
    # β starts at zero, and each target is 1 or -1.
    assert play(body, model={"name": "rvfl", "hidden": 5}).loss == 1
    assert "reads `loss`, and a timing-only run" in play(body, timing_only=True)


def test_a_hook_replaces_the_gradient(play):
    def proximal(gradient, weights, anchor, pull):
        return gradient + pull * (weights - anchor)

    def body(fed, a):
        start, anchor = filled(a, fed, 1), filled(a, fed, 3)
        plain = yield step(a, start)
        pulled = yield a.train(start, netsim.Work(steps=1), proximal, anchor, pull=0.5)
        return dict(
            zip("ab", a.read(lambda x, y: ((x - y).min(), (x - y).max()), pulled, plain), strict=True)
        )

    found = play(body, 1, training=SGD)
    assert (found.a, found.b) == pytest.approx((0.1, 0.1), abs=1e-5)


def test_slices_cost_their_share_and_join_again(play):
    def body(fed, a, b):
        update = yield step(a, fed.initial_model())
        parts = a.split(update, 4)
        yield fed.all(a.send(b, part) for part in parts)
        return {"gap": fed.observe(gap, b.join(parts), update), "first": parts[0].size}

    found = play(body)
    assert (found.gap, found["first"], found.bytes_sent) == (0, 4 * 25, 4 * 102)


def test_a_cancelled_task_leaves_no_state(play):
    def body(fed, a, b):
        def note(key, delay):
            a.state[key] = a.state["last"] = key
            yield fed.wait(delay)

        a.state["late"] = "before"
        yield fed.gather([note("late", 9), note("new", 9), note("quick", 1)], quorum=1)
        return {"state": str(sorted(a.state.items()))}

    assert play(body).state == str([("last", "quick"), ("late", "before"), ("quick", "quick")])


def test_a_change_in_place_is_undone_and_training_is_kept_apart(play):
    def body(fed, a, b):
        def late():
            a.state["array"] += 1
            a.state["list"].append(1)
            yield fed.wait(9)

        a.state.update(array=np.zeros(1), list=[])
        yield step(a, fed.initial_model())
        yield fed.gather([late()], 1, quorum=0)
        found = {"sum": a.state["array"][0] + len(a.state["list"])}
        a.state.clear()
        return found | {"drawn": a.drawn}

    found = play(body)
    assert (found["sum"], found.drawn) == (0, 10)


@pytest.mark.parametrize("shared", [True, False])
def test_a_function_may_not_draw_from_a_shared_generator(play, shared):
    def body(fed, a, b):
        generator = np.random.default_rng(0) if shared else np.random
        yield fed.wait(1)
        a.map(lambda vector: vector + generator.normal(), fed.initial_model())
        return {}

    assert "a seed of its own" in play(body)


def test_a_difference_of_models_is_coded_as_one(play):
    def body(fed, a):
        update = yield step(a, fed.initial_model())
        change = yield a.send(fed.coordinator, a.combine([update, fed.initial_model()], [1, -1]))
        return {"sent": fed.coordinator.read(np.count_nonzero, change)}

    assert play(body, 1, {"compression": "top-k", "keep": 0.05}).sent == 6


def test_what_cannot_be_hashed_is_refused(play):
    def body(fed, a, b):
        lock = threading.Lock()
        yield fed.wait(1)
        a.map(lambda vector: lock and vector, fed.initial_model())

    def clocked(fed, a, b):
        yield fed.wait(1)
        a.map(lambda vector: vector * fed.now, fed.initial_model())

    assert "lock, which cannot be hashed" in play(body)
    assert "changes with the clock" in play(clocked)


def two_tier(fed, settings):
    leader, member = fed.agencies
    yield fed.coordinator.send(leader, fed.initial_model())
    yield leader.send(member, fed.initial_model())
    updates = yield fed.all(step(site, fed.initial_model()) for site in fed.agencies)
    yield member.send(leader, updates[1])
    mean = yield leader.send(fed.coordinator, fed.average(updates))
    fed.record(fed.average([mean]))


def test_every_upward_hop_of_a_hierarchy_is_compressed(declared):
    transfers = netsim.run(declared({"name": two_tier, "compression": "float16"}, 2)).transfers
    assert list(transfers.bytes) == [1e6, 1e6, 5e5, 5e5]


def test_the_hub_adds_only_what_has_reached_it(declared):
    results = netsim.run(declared({"name": two_tier, "encryption": "ckks"}, 2))
    jobs = results.compute.query("kind != 'train'")
    assert list(jobs.node + " " + jobs.kind) == ["a2 encrypt", "a1 decrypt", "a1 encrypt", "hub add"]
    assert jobs.start_s.iloc[-1] == results.transfers.end_s.max()


def test_a_codec_takes_its_time_at_both_ends(declared):
    class Slow(netsim.Codec):
        def seconds(self, count):
            return count / 1e5, 1

    protocol = {"name": "synchronized", "rounds": 1, "local_epochs": 1, "compression": [Slow, "float16"]}
    assert netsim.run(declared(protocol)).summary.time_s[0] == pytest.approx(1 + 2 + 2.5 + 0.5 + 1)


@pytest.mark.parametrize("lossy", [{"compression": "int8"}, {"compression": "top-k", "keep": 0.1}])
def test_compressed_gossip_agrees_on_the_exact_average(small, lossy):
    def run(**more):
        protocol = {"name": "gossip", "rounds": 1, "iterations": 600, "overlay": "ring"} | more
        return netsim.run(small(protocol, 5))

    coarse, exact = run(**lossy), run()
    assert coarse.summary.bytes_sent[0] == 600 * 10 * (88 if "keep" in lossy else 106)
    for agency in ("a1", "a3"):
        for name, tensor in coarse.model(0, agency).items():
            np.testing.assert_allclose(tensor, exact.model(0, agency)[name], atol=1e-5)
