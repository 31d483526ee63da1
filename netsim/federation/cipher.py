"""Encryption at work. An agency encrypts its model times its share of all samples, so others only have to add."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from netsim import codecs
from netsim.federation.codec_settings import Encryption
from netsim.federation.runtime import Runtime
from netsim.federation.values import CIPHERTEXT, Ciphertext, Form, Value, maker


class Cipher:
    def __init__(self, run: Runtime, settings: Encryption) -> None:
        self._run, self.scheme = run, codecs.SCHEMES[settings.encryption]
        self._rates = settings.rates(self.scheme.rates)
        self._all_samples = sum(run.setup.trainers.values()) or 1
        self._decrypted: tuple[Value, Value] | None = None

    @cached_property
    def _keys(self) -> tuple[codecs.SecretKey, codecs.PublicKey]:
        return self.scheme.keys()

    def seconds(self, work: str, value: Value) -> float:
        return 4 * self._run.models.blueprint.charged(value.length) / getattr(self._rates, work)

    def size(self, value: Value) -> float:
        return self.scheme.size(self._run.models.blueprint.charged(value.length), value.size)

    def encrypt(self, site: str, value: Value) -> Value:
        weight = value.samples or 1
        share = weight / self._all_samples

        def encrypt(vector: Any) -> codecs.Ciphertext:
            return self._keys[0].encrypt(vector.astype(float) * share)

        form = Form(CIPHERTEXT, value.length, self.size(value))
        operation = ("encrypt", self.scheme.name, share)
        ciphertext = self._run.cache.derive(operation, [value], encrypt, site, form, weight, Ciphertext)
        ciphertext._plain = value._form
        return ciphertext

    def add(self, site: str, terms: Sequence[Any]) -> Value:
        if not self.scheme.additive:
            raise ValueError(f'{site} cannot average what `{self.scheme.name}` has encrypted; use "ckks"')
        if any(term._form != terms[0]._form for term in terms):
            raise ValueError(f"{site} cannot average encrypted models with ones in the clear")
        run, weight = self._run, sum(term.samples for term in terms)
        total = run.cache.derive(
            "add", terms, lambda *each: self._keys[1].add(each), site, terms[0]._form, weight, Ciphertext
        )
        total._plain = terms[0]._plain
        run.making[site, total] = job = run.compute(site, self.seconds("add", total) * len(terms), "add")
        job.callbacks.append(lambda _: run.making.pop((site, total)))
        return total

    def decrypt(self, ciphertext: Any) -> Value:
        # Every agency decrypts the same sum to the same numbers, so the host does it once.
        if self._decrypted is None or self._decrypted[0] is not ciphertext:
            models, scale = self._run.models, self._all_samples / ciphertext.samples

            def decrypt(blocks: codecs.Ciphertext) -> Any:
                return models.learner.from_numpy(self._keys[0].decrypt(blocks) * scale)

            form = ciphertext._plain
            plain: Value = self._run.cache.derive(
                ("decrypt", scale), [ciphertext], decrypt, maker(ciphertext), form, ciphertext.samples
            )
            self._decrypted = (ciphertext, plain)
        return self._decrypted[1]
