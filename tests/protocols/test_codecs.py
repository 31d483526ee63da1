"""Compression and encryption: what they do to the bytes, the seconds and the numbers."""

import numpy as np
import pytest

import netsim
from netsim import codecs

ROUNDS = {"name": "synchronized", "rounds": 3, "local_steps": 2}


def flat(results):
    return np.concatenate([tensor.ravel() for _, tensor in sorted(results.model().items())])


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({"compression": "float16"}, 0.5, 0.501),
        ({"compression": "int8"}, 0.25, 0.26),
        ({"compression": "top-k", "keep": 0.1}, 0.11, 0.2),
    ],
)
def test_compression_shrinks_uploads_and_optionally_later_downloads(declared, settings, least, most):
    def sizes(**more):
        transfers = netsim.run(declared(ROUNDS | settings | more)).transfers
        return list(transfers.bytes[transfers.kind == "model"]), list(
            transfers.bytes[transfers.kind == "update"]
        )

    down, (up, *_) = sizes()
    assert down == [1e6] * 3
    assert least <= up / 1e6 <= most
    assert sizes(compress_download=True) == ([1e6, up, up], [up] * 3)


def test_compression_changes_the_numbers_a_little(small):
    error = np.abs(
        flat(netsim.run(small(ROUNDS | {"compression": "int8"}))) - flat(netsim.run(small(ROUNDS)))
    )
    # Adam moves a weight by about 0.02 a step, and 8 bits resolve about 1/250 of the largest move.
    assert 0 < error.max() < 2e-3


def test_error_feedback_makes_up_for_what_top_k_drops(small):
    def run(**lossy):
        # With tiny full-batch steps, every round has nearly the same difference to send.
        training = {"optimizer": "sgd", "learning_rate": 1e-4, "batch_size": 440}
        return flat(netsim.run(small({"name": "synchronized"} | lossy, count=1, training=training)))

    start, plain = run(rounds=1), run(rounds=100)
    sparse = run(rounds=100, compression="top-k", keep=0.1)
    assert np.linalg.norm(sparse - plain) < 0.1 * np.linalg.norm(plain - start)


@pytest.mark.parametrize("name", ["ckks", "paillier"])
def test_the_encrypted_average_equals_the_plain_one(small, same_tables, name):
    pytest.importorskip({"ckks": "tenseal", "paillier": "phe"}[name])
    data = {"name": "g50c", "partition": "dirichlet"}
    once = {"name": "synchronized", "rounds": 1, "fraction": 0.75}
    encrypted = netsim.run(small(once | {"encryption": name}, data=data))
    np.testing.assert_allclose(
        flat(encrypted), flat(netsim.run(small(once, data=data))), atol=4 * codecs.encryption.PRECISION
    )
    timed = netsim.run(small(once | {"encryption": name}, data=data), timing_only=True)
    same_tables(encrypted, timed, ["transfers", "compute"])


def test_the_coordinator_gets_only_ciphertexts_and_the_public_key(small):
    pytest.importorskip("tenseal")
    held = []

    def protocol(fed, settings):
        update = yield fed.agencies[0].train(fed.initial_model(), settings.local)
        yield fed.agencies[0].send(fed.coordinator, update)
        fed.record(fed.average([update]))
        assert fed.observe(len, update) == 102
        held.append(update._at["hub"]._vector)
        if settings.peek:
            fed.coordinator.read(np.sum, update)

    results = netsim.run(
        small({"name": protocol, "encryption": "ckks"}, sweep={"protocol.peek": [False, True]})
    )
    keys = results.transfers.query("kind == 'key' and dst == 'hub'")
    assert set(keys.bytes) == {codecs.SCHEMES["ckks"].public_key_size}
    assert {type(vector) for vector in held if vector is not None} == {codecs.Ciphertext}
    assert results.summary.status[0] == "done"
    assert "hub has no secret key" in results.summary.reason[1]


def test_encryption_takes_simulated_time(declared):
    rates = {"encrypt_rate": "1 MB/s", "add_rate": "4 MB/s", "decrypt_rate": "2 MB/s"}
    protocol = {"name": "synchronized", "rounds": 2, "local_epochs": 1, "encryption": "ckks"} | rates
    results = netsim.run(declared(protocol))
    jobs = results.compute
    assert list(jobs.kind) == ["train", "encrypt", "add", "decrypt", "train", "encrypt", "add"]
    assert list(jobs.end_s - jobs.start_s) == pytest.approx([2, 1, 0.25, 0.5, 2, 1, 0.25])
    assert results.summary.time_s[0] == pytest.approx(7 + results.transfers.bytes.sum() / 1e6)
    assert results.metrics.time_s.iloc[-1] == results.summary.time_s[0]


def test_encryption_does_not_change_who_is_drawn(declared):
    plain, secret = (
        netsim.run(declared(ROUNDS | {"fraction": 0.5, "encryption": e}, 6)) for e in ("none", "ckks")
    )
    assert list(plain.contributions.rounds) == list(secret.contributions.rounds)


def test_an_agency_that_never_gets_its_key_holds_up_no_round(declared):
    protocol = ROUNDS | {"encryption": "ckks", "deadline": "200 s"}
    run = netsim.run(declared(protocol, 3, outage=[{"agency": "a3", "start": "0 s"}])).summary.iloc[0]
    assert (run.status, run.absent) == ("done", "a3")
