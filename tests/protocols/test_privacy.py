"""Masks, noise and the encrypted relay: what they hide, what they cost, and the ε that they earn."""

from dataclasses import replace

import numpy as np
import pytest

import netsim
from netsim.codecs import SCHEMES, masks
from netsim.protocols import Synchronized, epsilon

MASKED = {"name": "synchronized", "rounds": 1, "encryption": "masks"}
PRIVATE = {"name": "synchronized", "rounds": 1, "privacy": {"clip": 1.0, "noise": 1.0}}


@pytest.mark.parametrize("survivors", [[0, 1, 2, 3, 4], [0, 2, 3]])
def test_masks_hide_each_upload_and_cancel_in_the_sum(survivors):
    cohort, levels = masks.Cohort(5, 16, seed=1), np.arange(5 * 4000, dtype=np.uint64).reshape(5, -1)
    uploads = [cohort.mask(member, levels[member]) for member in survivors]
    np.testing.assert_array_equal(cohort.unmask(uploads, survivors), levels[survivors].sum(axis=0))
    # Uniform on 19 bits, and still so when the server takes off all that it can.
    for hidden in (uploads[1], cohort.unmask(uploads[1:2], survivors)):
        assert np.histogram(hidden, 4, (0, 2**19))[0] == pytest.approx([1000] * 4, rel=0.1)


def test_a_large_cohort_loses_nothing_by_drawing_no_masks(monkeypatch):
    vectors = dict(enumerate(np.random.default_rng(0).normal(size=(4, 50))))
    drawn = masks.Cohort(5, 16, 0).sum(vectors)
    monkeypatch.setattr(masks, "MOST_MASKED", 0)
    np.testing.assert_array_equal(masks.Cohort(5, 16, 0).sum(vectors), drawn)


@pytest.mark.parametrize("rate", [0.1, 1e-4])
@pytest.mark.parametrize(
    ("out", "lost"), [(None, []), ("0 s", ["a2"]), ("0.3 s", ["a2"]), ("1 s", ["a2"]), ("1.9 s", [])]
)
def test_the_masked_mean_is_that_of_those_who_are_left(tiny, rate, out, lost):
    """a2 goes out before the round, as keys are shared, in training, and after its upload."""
    outages = [{"agency": "a2", "start": out}] if out else []
    tables = {
        "network": {"hub_bandwidth": "unlimited"},
        "training": {"learning_rate": rate},
        "outage": outages,
    }
    results = tiny.run(MASKED | {"deadline": "5 s", "local_steps": 8}, **tables)
    expected = tiny.round(tiny.start, 8, [name for name in tiny.names if name not in lost], rate=rate)
    step = np.abs(expected - tiny.start).max() / 2**15
    np.testing.assert_allclose(tiny.weights(results), expected, rtol=0, atol=5 * step + 1e-7)


def test_masks_cost_what_bonawitz_counts(declared):
    scenario = declared(MASKED, 2**10, model={"parameters": 2**20})
    own = netsim.run(scenario).transfers.query("kind != 'model' and (src == 'a7' or dst == 'a7')")
    assert own.bytes.sum() == 32 * (7 * 2**10 - 4) + 2**20 * 26 / 8
    assert round(own.bytes.sum() / 2**21, 2) == 1.73
    assert round((256 * (7 * 2**14 - 4) / 2**24 + masks.sum_bits(16, 2**14)) / 16, 2) == 1.98


def test_key_rounds_and_recovery_are_on_the_clock(declared):
    rates = {"encrypt_rate": "1 MB/s", "add_rate": "10 MB/s", "decrypt_rate": "2 MB/s", "local_epochs": 1}
    network = {"bandwidth": "1000 Gbit/s", "latency": "1 s"}
    # Nine one-way trips, an epoch, four masks to put on, four uploads to add, and four masks to take off.
    whole = netsim.run(declared(MASKED | rates, 4, network=network))
    assert whole.summary.time_s[0] == pytest.approx(9 + 2 + 4 + 0.4 + 2, abs=1e-3)
    outages = [{"agency": "a4", "start": "7 s"}]
    short = netsim.run(declared(MASKED | rates | {"deadline": "10 s"}, 4, network=network, outage=outages))
    assert short.summary.time_s[0] == pytest.approx(4 + 10 + 2 + 0.3 + (3 + 3) / 2, abs=1e-3)


def test_below_the_threshold_the_round_is_lost(declared):
    outages = [{"agency": name, "start": "1 s", "duration": "30 s"} for name in ("a1", "a2")]
    results = netsim.run(declared(MASKED | {"rounds": 3, "deadline": "20 s"}, 4, outage=outages))
    assert list(results.metrics.answers) == [0, 4, 4]


def test_the_coordinator_never_holds_a_masked_update(tiny):
    def own(fed, settings):
        def work(agency):
            return (yield agency.train(fed.initial_model(), settings.local))

        answers = yield fed.collect({agency: work(agency) for agency in fed.agencies})
        fed.record(answers.mean())
        if settings.then == "peek":
            fed.coordinator.read(np.sum, answers[fed.agencies[0]])
        if settings.then == "send":
            yield fed.agencies[0].send(fed.coordinator, answers[fed.agencies[0]])

    results = tiny.run(
        {"name": own, "encryption": "masks"}, sweep={"protocol.then": ["stop", "peek", "send"]}
    )
    np.testing.assert_allclose(tiny.weights(results), tiny.round(tiny.start), atol=1e-5)
    assert "hub does not have this model" in results.summary.reason[1]
    assert "fed.collect" in results.summary.reason[2]


@pytest.mark.parametrize("keys", [{}, {"encryption": "masks"}, {"compression": "float16"}])
def test_changes_are_clipped_and_count_equally(tiny, keys):
    changes = np.array([tiny.train(name, tiny.start) - tiny.start for name in tiny.names])
    lengths = np.linalg.norm(changes, axis=1, keepdims=True)
    clip = float(np.median(lengths))
    found = tiny.final(PRIVATE | keys | {"privacy": {"clip": clip, "noise": 0}})
    np.testing.assert_allclose(
        found - tiny.start, (changes * np.minimum(1, clip / lengths)).mean(0), atol=5e-5
    )


@pytest.mark.parametrize(
    ("encryption", "fraction", "dropouts"),
    [
        ("none", 1, 3),
        ("none", 0.5, 0),
        ("none", 0.001, 0),
        ("masks", 1, 0),
        ("masks", 1, 3),
        ("masks", 0.5, 0),
        ("masks", 0.125, 0),
    ],
)
def test_the_noise_is_whole_whoever_takes_part(small, encryption, fraction, dropouts):
    def final(noise):
        keys = {"privacy": {"clip": 0.5, "noise": noise}, "encryption": encryption, "fraction": fraction}
        keys |= {"deadline": "50 s"} if dropouts else {}
        outages = [{"agency": f"a{n + 1}", "start": "2 s"} for n in range(dropouts)]
        results = netsim.run(small(PRIVATE | keys, 8, model={"name": "mlp", "hidden": 40}, outage=outages))
        assert fraction < 1 or results.metrics.answers[0] == 8 - dropouts
        return np.concatenate([tensor.ravel() for tensor in results.model().values()])

    assert np.std(final(3) - final(0)) == pytest.approx(3 * 0.5 / (8 * fraction), rel=0.05)


def test_epsilon_is_the_published_one_under_poisson_sampling(declared):
    outages = [{"agency": f"a{n}", "start": "0 s"} for n in range(1, 51)]
    results = netsim.run(declared(PRIVATE | {"rounds": 100, "fraction": 0.1}, 100, outage=outages))
    assert results.summary.epsilon[0] == pytest.approx(7.90385, abs=1e-5)
    assert epsilon([(256 / 60_000, 1.1, 14_063)], 1e-5) == pytest.approx(2.59666, abs=1e-5)
    # Binomial among the 50 that are up: none stands in for one that is out.
    answers = results.metrics.answers
    assert (answers.mean(), answers.var()) == (pytest.approx(5, abs=0.7), pytest.approx(4.5, abs=1.8))


def test_an_empty_draw_is_no_skipped_round(declared):
    results = netsim.run(declared(PRIVATE | {"rounds": 20, "fraction": 0.1}, 3))
    assert 0 in set(results.metrics.asked) and "skipped_rounds" not in results.summary


def test_the_rates_of_masks_are_measured(monkeypatch):
    monkeypatch.setattr(masks, "calls_per_second", lambda work: len(work()) / 2**18 * 100)
    # A hundred calls a second on 1 MiB of float32, and each call to mask it draws 32.
    assert Synchronized(**MASKED).measure_rates() == (3200 * 2**20, 100 * 2**20, 3200 * 2**20)


def test_epsilon_adds_up_over_stages(declared):
    half = PRIVATE | {"rounds": 50, "fraction": 0.1}
    results = netsim.run(declared(half, 10, stage=[{"protocol": half}]))
    assert results.summary.epsilon[0] == pytest.approx(7.90385, abs=1e-5)


@pytest.mark.parametrize("name", ["aes", "ckks"])
def test_an_encrypted_tour_learns_the_same(tiny, name):
    pytest.importorskip(SCHEMES[name].modules[0])
    model = tiny.start
    for agency in tiny.names:
        model = tiny.train(agency, model)
    results = tiny.run({"name": "movement", "encryption": name})
    np.testing.assert_allclose(tiny.weights(results), model, atol=1e-6)
    sealed = {"aes": 28 + 28, "ckks": SCHEMES["ckks"].block_size}[name]
    assert list(results.transfers.query("kind != 'key'").bytes) == [28] + [sealed] * 9
    assert "hub" not in set(results.compute.node)


def test_aes_hides_the_numbers_and_notices_a_change():
    invalid = pytest.importorskip("cryptography.exceptions").InvalidTag
    (key, _), values = SCHEMES["aes"].keys(), np.arange(5.0)
    sealed = key.encrypt(values)
    (block,) = sealed.blocks
    assert len(block) == SCHEMES["aes"].size(5, values.nbytes) and values[1:].tobytes() not in block
    np.testing.assert_array_equal(key.decrypt(sealed), values)
    with pytest.raises(invalid):
        key.decrypt(replace(sealed, blocks=(block[:-1] + bytes([block[-1] ^ 1]),)))
