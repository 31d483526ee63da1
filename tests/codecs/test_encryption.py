import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from netsim.codecs import SCHEMES
from netsim.codecs.encryption import MAX_MAGNITUDE, MAX_TERMS, PRECISION
from netsim.errors import Diverged, InputError, RunError


@pytest.fixture(scope="module", params=[name for name, each in SCHEMES.items() if each.additive])
def method(request):
    return SCHEMES[request.param]


@pytest.fixture(scope="module")
def keys(method):
    return method.keys()


@pytest.mark.parametrize("spread", [1e-3, MAX_MAGNITUDE])
def test_the_encrypted_sum_is_the_plain_one(method, keys, spread):
    secret, public = keys
    vectors = np.random.default_rng(0).uniform(-spread, spread, (5, method.slots + 3)).astype(np.float32)
    total = secret.decrypt(public.add([secret.encrypt(vector) for vector in vectors]))
    np.testing.assert_allclose(total, vectors.sum(axis=0, dtype=float), rtol=0, atol=PRECISION)


def test_the_largest_sum_does_not_wrap_and_a_larger_is_refused(keys):
    secret, public = keys
    values = np.array([MAX_MAGNITUDE, -MAX_MAGNITUDE, MAX_MAGNITUDE, 0])
    total = secret.encrypt(values)
    while total.terms < MAX_TERMS:
        total = public.add([total] * 10)
    np.testing.assert_allclose(secret.decrypt(total), MAX_TERMS * values, atol=1e-3, rtol=0)
    with pytest.raises(RunError, match="at most 100,000"):
        public.add([total, secret.encrypt(values)])


@pytest.mark.parametrize("blocks", [0.1, 1, 2.5])
def test_charged_sizes_are_within_a_percent_of_serialized_ones(method, keys, blocks):
    secret, public = keys
    count = int(blocks * method.slots)
    fresh = [secret.encrypt(np.full(count, value)) for value in (0.0, 1.0, -3.0)]
    assert method.size(count) == pytest.approx(sum(map(len, fresh[0].blocks)), rel=0.01)
    assert method.size(count) == pytest.approx(sum(map(len, public.add(fresh).blocks)), rel=0.01)
    assert method.secret_key_size == pytest.approx(len(secret.serialize()), rel=0.01)
    assert method.public_key_size == pytest.approx(len(public.serialize()), rel=0.01)


def test_equal_values_give_different_ciphertexts(keys):
    secret, _ = keys
    assert secret.encrypt(np.ones(3)) != secret.encrypt(np.ones(3))


def test_the_ckks_public_key_cannot_decrypt():
    import tenseal

    secret, public = SCHEMES["ckks"].keys()
    assert not hasattr(public, "decrypt")
    assert list(vars(public)) == ["context"]
    assert not public.context.has_secret_key()
    with pytest.raises(ValueError, match="secret"):
        tenseal.ckks_vector_from(public.context, secret.encrypt(np.ones(3)).blocks[0]).decrypt()


def test_the_paillier_public_key_is_only_a_standard_modulus():
    from phe import PaillierPublicKey

    _, public = SCHEMES["paillier"].keys()
    assert not hasattr(public, "decrypt")
    assert list(vars(public)) == ["key"]
    assert vars(public.key) == vars(PaillierPublicKey(public.key.n))
    assert public.key.n.bit_length() == 3072


@pytest.mark.parametrize("bad", [np.nan, -np.inf, -1.01 * MAX_MAGNITUDE])
def test_values_out_of_range_are_divergence(keys, bad):
    with pytest.raises(Diverged, match="finite numbers up to 1,000,000"):
        keys[0].encrypt(np.array([0, bad]))


def test_vectors_of_unequal_length_are_not_added(keys):
    secret, public = keys
    ciphertext = secret.encrypt(np.ones(3))
    with pytest.raises(RunError, match="one length"):
        public.add([ciphertext, replace(ciphertext, count=2)])


def test_a_missing_library_names_the_extra(method, monkeypatch):
    monkeypatch.setitem(sys.modules, method.modules[-1], None)
    with pytest.raises(InputError, match=r"\.\[encryption\]"):
        method.keys()


def test_sizes_need_no_library():
    program = (
        "import sys; from netsim.codecs import SCHEMES;"
        "print(SCHEMES['paillier'].size(42), SCHEMES['ckks'].size(1) > 0,"
        "{'tenseal', 'phe'} & set(sys.modules))"
    )
    # 41 values fit in a ciphertext of 2 × 3072 bits.
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1536 True set()"


def test_measuring_gives_three_usable_rates(method):
    assert [0 < rate < np.inf for rate in method.measure()] == [True] * 3
