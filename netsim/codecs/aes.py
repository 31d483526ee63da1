"""AES-GCM, by the cryptography package. A ciphertext can be passed on but not added, and is hardly larger."""

import os
from collections.abc import Sequence

import numpy as np

from netsim.codecs.encryption import PublicKey, Rates, Scheme, SecretKey

KEY_BYTES, NONCE_BYTES, TAG_BYTES = 32, 12, 16
SLOTS = 2**20  # in one message of the library's, which keeps each below its limit


class AesKey(SecretKey):
    slots = SLOTS

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._key = os.urandom(KEY_BYTES)
        self._cipher = AESGCM(self._key)

    def serialize(self) -> bytes:
        return self._key

    def _encrypt(self, values: np.ndarray) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, values.tobytes(), None)

    def _decrypt(self, block: bytes, terms: int) -> np.ndarray:
        return np.frombuffer(self._cipher.decrypt(block[:NONCE_BYTES], block[NONCE_BYTES:], None))


class NoKey(PublicKey):
    def serialize(self) -> bytes:
        return b""

    def _add(self, blocks: Sequence[bytes]) -> bytes:
        raise TypeError("AES ciphertexts have no sum")


class Aes(Scheme):
    name = "aes"
    modules = ("cryptography",)
    additive = False
    slots = SLOTS
    block_size = NONCE_BYTES + TAG_BYTES
    secret_key_size = KEY_BYTES
    public_key_size = 0
    rates = Rates(encrypt=300e6, add=1e9, decrypt=450e6)  # nothing is added

    def size(self, count: int, plain_size: float = 0) -> float:
        return plain_size + super().size(count)

    def _keys(self) -> tuple[SecretKey, PublicKey]:
        return AesKey(), NoKey()
