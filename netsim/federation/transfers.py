"""The form in which models travel: plain, compressed or encrypted. Protocols never see the difference."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from simpy import Event

from netsim import codecs
from netsim.federation.dealer import KeyDealer
from netsim.federation.processes import Process
from netsim.federation.protocol import Compression, Encryption
from netsim.federation.sites import Site
from netsim.federation.values import Value

if TYPE_CHECKING:
    from netsim.federation.federation import Federation


class Wire:
    """Plain models. The others state only their difference."""

    def __init__(self, fed: "Federation") -> None:
        self.fed = fed

    def open(self) -> Process:
        """Whatever must cross the network before the protocol starts."""
        yield from ()

    def close(self, holder: Site) -> Process:
        """Return a site that has the final model in the clear, for a later stage to get it from."""
        yield from ()
        return holder

    def deliver(self, source: Site, to: Site, model: Value) -> Event:
        """Send a site a model to work on."""
        return self._transmit(source, to, model, model.size)

    def _transmit(self, source: Site, to: Site, model: Value, size: float) -> Event:
        if to.has_frozen or not self.fed.frozen_size:
            return source.transmit(to, size, "model", model)
        transfer = source.transmit(to, size + self.fed.frozen_size, "model", model)
        transfer.callbacks.append(lambda _: setattr(to, "has_frozen", True))
        return transfer

    def unpack(self, site: Site, model: Value) -> Value:
        """What `site` has in hand of a model that it was sent."""
        return model

    def pack(self, site: Site, model: Value, start: Value, trained: Value) -> Value:
        """The update as the coordinator will get it, where `site` unpacked `model` to `start`."""
        return trained

    def finish(self, site: Site, training: Event, update: Value) -> Event:
        """The event at which the update is ready to send."""
        return training

    def average(self, updates: Sequence[Value]) -> Value:
        total = sum([update.samples for update in updates])
        shares = [update.samples / total if total else 1 / len(updates) for update in updates]
        return self.fed.models.combine(updates, shares)

    def reveal(self, model: Value) -> Value:
        """The plain model, free of charge, for evaluation."""
        return model


class CompressedWire(Wire):
    def __init__(self, fed: "Federation", settings: Compression) -> None:
        super().__init__(fed)
        self._settings = settings
        self._operation = (settings.compression, settings.keep)
        keep = (settings.keep or 0.01) if settings.compression == "top-k" else None
        self._compressor = codecs.compressor(settings.compression, keep)
        blueprint = fed.models.blueprint
        self._trainable = blueprint.parameters
        # Buffers travel as they are: a rounded running variance could turn negative.
        buffers = max(0, blueprint.size - blueprint.parameters * blueprint.itemsize)
        self._size = self._compressor.size(blueprint.parameters) + buffers
        self._copies: dict[Site, tuple[Value, Value]] = {}  # the model last sent, and the site's copy of it

    def _shift(self, base: Value, change: Value, whole: Value) -> Value:
        """`base` plus the compressed `change`, with the buffers of `whole`."""
        count = self._trainable

        def compute(base: np.ndarray, change: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return np.concatenate([base[:count] + self._compressor.apply(change[:count]), whole[count:]])

        return self.fed.models.in_numpy(self._operation, (base, change, whole), self._size, compute)

    def deliver(self, source: Site, to: Site, model: Value) -> Event:
        if not self._settings.compress_download:
            return self._transmit(source, to, model, self.fed.models.size)
        copy, size = model, self.fed.models.size
        if to in self._copies:
            known = self._copies[to][1]
            copy, size = (
                self._shift(known, self.fed.models.combine((model, known), (1, -1)), model),
                self._size,
            )
        transfer = self._transmit(source, to, model, size)
        transfer.callbacks.append(lambda _: self._copies.update({to: (model, copy)}))
        return transfer

    def unpack(self, site: Site, model: Value) -> Value:
        sent, copy = self._copies.get(site, (None, model))
        return copy if sent is model else model

    def pack(self, site: Site, model: Value, start: Value, trained: Value) -> Value:
        if site is self.fed.hub:
            return trained
        combine = self.fed.models.combine
        owed = [site.residual] if site.residual else []
        change = combine([trained, start, *owed], [1, -1, *[1] * len(owed)])
        update = self._shift(model, change, trained)
        if self._settings.compression == "top-k":
            site.residual = combine((change, update, model), (1, -1, 1))
        update.samples, update.author = trained.samples, trained.author
        return update


class EncryptedWire(Wire):
    """Each agency encrypts its model times its share of all samples, so the coordinator only has to add."""

    def __init__(self, fed: "Federation", settings: Encryption) -> None:
        super().__init__(fed)
        self._name = settings.encryption
        self._scheme = scheme = codecs.scheme(settings.encryption)
        length = fed.models.blueprint.length
        given = (settings.encrypt_rate, settings.add_rate, settings.decrypt_rate)
        seconds = [4 * length / (rate or usual) for rate, usual in zip(given, scheme.rates, strict=True)]
        self._encrypt_s, self._add_s, self._decrypt_s = seconds
        self._fresh_size, self._summed_size = scheme.size(length), scheme.size(length, summed=True)
        self._revealed: tuple[Value, Value] | None = None

    @cached_property
    def _keys(self) -> tuple[Any, Any]:
        return self._scheme.keys()

    @cached_property
    def _all_samples(self) -> int:
        return sum(agency.samples for agency in self.fed.agencies)

    def open(self) -> Process:
        fed, scheme = self.fed, self._scheme
        # An agency with no samples yet may get some by exchange.
        users = fed.members if getattr(fed.stage.protocol, "exchange", 0) else fed.agencies
        self._dealer = KeyDealer(fed, users, scheme.public_key_size, scheme.secret_key_size)
        # Where models are downloaded, each agency's waits for its own key, so an absent one holds up no other.
        awaited = [fed.coordinator] if fed.stage.protocol.downloads else [fed.coordinator, *users]
        yield fed.all(self._dealer.arrivals[site] for site in awaited)

    def deliver(self, source: Site, to: Site, model: Value) -> Event:
        def after(key: Event) -> Process:
            yield key
            return (yield self.deliver(source, to, model))

        key = self._dealer.arrivals.get(to)
        return (
            super().deliver(source, to, model) if key is None or key.processed else self.fed.start(after(key))
        )

    def close(self, holder: Site) -> Process:
        reader = self._dealer.holder()
        yield holder.transmit(reader, self._summed_size, "model")
        yield reader.compute(self._decrypt_s, "decrypt")
        return reader

    def unpack(self, site: Site, model: Value) -> Value:
        if model.sealed:
            site.compute(self._decrypt_s, "decrypt")
        return self.reveal(model)

    def pack(self, site: Site, model: Value, start: Value, trained: Value) -> Value:
        share = trained.samples / self._all_samples

        def encrypt(vector: Any) -> Any:
            return self._keys[0].encrypt(vector.astype(float) * share)

        update = self.fed.cache.derive(("encrypt", self._name, share), (trained,), self._fresh_size, encrypt)
        update.samples, update.author, update.sealed = trained.samples, trained.author, True
        return update

    def finish(self, site: Site, training: Event, update: Value) -> Event:
        return site.compute(self._encrypt_s, "encrypt", update)

    def average(self, updates: Sequence[Value]) -> Value:
        def add(*ciphertexts: Any) -> Any:
            return self._keys[1].add(list(ciphertexts))

        total = self.fed.cache.derive(("add",), updates, self._summed_size, add)
        total.sealed = True
        total.ready = self.fed.coordinator.compute(self._add_s * len(updates), "add")
        return total

    def reveal(self, model: Value) -> Value:
        if not model.sealed:
            return model
        # Every agency decrypts the same sum to the same numbers, so the host does it once.
        if self._revealed is None or self._revealed[0] is not model:
            scale = self._all_samples / model.samples

            def decrypt(ciphertext: Any) -> Any:
                return self.fed.models.learner.from_numpy(self._keys[0].decrypt(ciphertext) * scale)

            plain = self.fed.cache.derive(("decrypt", scale), (model,), self.fed.models.size, decrypt)
            self._revealed = (model, plain)
        return self._revealed[1]


def wire_for(fed: "Federation", settings: object) -> Wire:
    if isinstance(settings, Encryption) and settings.encryption != "none":
        return EncryptedWire(fed, settings)
    if isinstance(settings, Compression) and settings.compression != "none":
        return CompressedWire(fed, settings)
    return Wire(fed)
