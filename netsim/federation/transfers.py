"""Values on their way from site to site, through the codecs. Protocols never see the difference."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from simpy import Event

from netsim.federation.cipher import Cipher
from netsim.federation.dealer import KeyDealer
from netsim.federation.differences import Base, Coded, Differences
from netsim.federation.processes import Process
from netsim.federation.protocol import Compression, Encryption
from netsim.federation.runtime import Never, Runtime
from netsim.federation.values import CIPHERTEXT, EVERYWHERE, Update, Value, arrive, maker, version_at


class Transfers:
    dealer: KeyDealer

    def __init__(self, run: Runtime, initial: Value) -> None:
        self._run, settings = run, run.stage.protocol
        self.cipher = Cipher(run, settings) if isinstance(settings, Encryption) and settings.scheme else None
        self.differences = None
        if isinstance(settings, Compression) and (chain := settings.chain()):
            self.differences = Differences(run, chain, settings.compress_download, initial)
        self.awaited: dict[str, Event] = {}
        """The earlier stage's model, which must reach a site before any other."""
        self._frozen_size, self._have_frozen = run.models.blueprint.frozen_size, {run.hub}

    def send(self, source: str, to: str, value: Value, size: float | None = None, kind: str = "") -> Event:
        """`size` and `kind` replace the value's own."""
        run = self._run
        sent = version_at(source, value)
        if (self.cipher or self.awaited) and (pending := self._pending(source, to, sent)):
            return run.start(self._send_after(pending, source, to, value, size, kind))
        if to == source:
            return run.transmit(source, to, 0, "model", value)
        upload = source != run.hub and (to == run.hub or (type(value) is Update and maker(value) == source))
        kind = kind or ("update" if upload else "model")
        if self.cipher or self.differences or self._frozen_size:
            return self._send_coded(source, to, value, sent, size, kind, upload)
        event = run.transmit(source, to, sent._form.size if size is None else size, kind, value)
        event.callbacks.append(partial(arrive, to, value, sent))
        return event

    def swap(
        self,
        source: str,
        peers: tuple[str, ...],
        value: Value,
        tag: Hashable,
        direct: bool,
        note: Any,
        extra: float,
    ) -> Event:
        run, tag, payload = self._run, (self._run.number, tag), value if note is None else (value, note)
        sent = version_at(source, value)
        if self.cipher or (run.processes.cancellable and run.processes.undo_list() is not None):
            raise ValueError("a swap can be neither encrypted nor cancelled; use `send`")
        if run.record.halted:
            return Never(run.env)
        if self.differences:
            return run.start(self._swap_coded(source, peers, sent, tag, direct, payload, extra))
        event = run.simulation.swap(source, peers, sent._form.size + extra, "consensus", tag, payload, direct)
        event.callbacks.append(_heard if note is None else _heard_with_notes)
        return event

    def _send_coded(
        self, source: str, to: str, value: Value, sent: Value, size: float | None, kind: str, upload: bool
    ) -> Event:
        run, cipher, differences, coded = self._run, self.cipher, self.differences, Coded(sent, sent.size)
        if differences and sent._form.kind is not CIPHERTEXT:
            upload |= source != run.hub and (to, source) in differences.copies
            coded = differences.send(source, to, sent, upload)
        (version, _, encoding, decoding), jobs = coded, ["encode", "decode"]
        if cipher and source in self.dealer.users and EVERYWHERE not in value._at:
            self.dealer.in_use, version, jobs[0] = True, cipher.encrypt(source, version), "encrypt"
            encoding += cipher.seconds("encrypt", version)
        if size is None:
            size = version.size if version._form.kind is CIPHERTEXT else coded.size
        if cipher and to in self.dealer.users and version._form.kind is CIPHERTEXT:
            version, jobs[1] = cipher.decrypt(version), "decrypt"
            decoding += cipher.seconds("decrypt", version)
        if (
            first_model := self._frozen_size
            and to not in self._have_frozen
            and value._form.kind != "difference"
        ):
            size, kind = size + self._frozen_size, "model" if kind == "update" else kind

        def arrived(_: object) -> None:
            arrive(to, value, version)
            if first_model:
                self._have_frozen.add(to)
            if differences:
                # A site that passes on a ciphertext has no model to code against.
                pair = (version, version) if sent._form.kind is CIPHERTEXT else (sent, coded.version)
                differences.arrived(source, to, *pair, upload)

        def in_steps() -> Process:
            if encoding:
                yield run.compute(source, encoding, jobs[0])
            yield run.transmit(source, to, size, kind)
            if decoding:
                yield run.compute(to, decoding, jobs[1])
            return value

        event = run.start(in_steps()) if encoding or decoding else run.transmit(source, to, size, kind, value)
        event.callbacks.append(arrived)
        return event

    def _swap_coded(
        self,
        source: str,
        peers: tuple[str, ...],
        sent: Value,
        tag: Hashable,
        direct: bool,
        payload: Any,
        extra: float,
    ) -> Process:
        run, differences, versions_for = self._run, self.differences, dict[str, Value]()
        assert differences is not None
        by_copy: dict[Value | None, Coded] = {}  # peers that hold the same copy get the same message
        for peer in peers:
            copy = (base := differences.base(source, peer)) and base.there
            coded = by_copy[copy] = by_copy.get(copy) or differences.against(source, sent, copy)
            versions_for[peer] = coded.version
            if sent._form.kind == "model":
                differences.bases[source, peer] = Base(coded.version, coded.version)
        _, size, encoding, decoding = max(
            by_copy.values(), key=lambda each: each.size, default=Coded(sent, 0)
        )
        if encoding:
            yield run.compute(source, encoding * len(by_copy), "encode")
        parcels = yield run.simulation.swap(
            source, peers, size + extra, "consensus", tag, (payload, versions_for), direct
        )
        if decoding:
            yield run.compute(source, decoding * len(peers), "decode")
        for heard, theirs in parcels:
            arrive(source, heard if isinstance(heard, Value) else heard[0], theirs[source])
        return [heard for heard, _ in parcels]

    def in_the_clear(self, version: Value) -> Value:
        """Free of charge, for evaluation."""
        return self.cipher.decrypt(version) if self.cipher and version._form.kind is CIPHERTEXT else version

    def _pending(self, source: str, to: str, sent: Value) -> Event | None:
        keys: dict[str, Event] = self.dealer.arrivals if self.cipher else {}
        events = (self._run.making.get((source, sent)), self.awaited.get(to), keys.get(to), keys.get(source))
        return next((event for event in events if event is not None and not event.processed), None)

    def _send_after(self, event: Event, *arguments: Any) -> Process:
        yield event
        return (yield self.send(*arguments))


def _heard(swap: Any) -> None:
    """With no codec, every version of a value is the value itself."""
    site = swap.node
    for value in swap._value:
        value._at[site] = None


def _heard_with_notes(swap: Any) -> None:
    for value, _ in swap._value:
        value._at[swap.node] = None
