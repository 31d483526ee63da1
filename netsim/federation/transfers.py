"""Values on their way from site to site, through the codecs. Protocols never see the difference."""

from collections.abc import Hashable
from typing import Any

from simpy import Event

from netsim.federation.cipher import Cipher
from netsim.federation.dealer import KeyDealer
from netsim.federation.differences import Coded, Differences
from netsim.federation.processes import Process
from netsim.federation.protocol import Compression, Encryption
from netsim.federation.runtime import Never, Runtime
from netsim.federation.values import CIPHERTEXT, EVERYWHERE, Update, Value, arrive, maker, versions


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
        self._swapped: dict[tuple[Hashable, str, str], Value] = {}

    def send(self, source: str, to: str, value: Value, size: float | None = None, kind: str = "") -> Event:
        """`size` and `kind` replace the value's own."""
        run, cipher, differences = self._run, self.cipher, self.differences
        (sent,) = versions(source, (value,), in_the_clear=False)
        if pending := self._pending(source, to, sent):
            return run.start(self._send_after(pending, source, to, value, size, kind))
        if to == source:
            return run.transmit(source, to, 0, "model", value)
        upload = source != run.hub and (to == run.hub or (type(value) is Update and maker(value) == source))
        kind = kind or ("update" if upload else "model")
        coded = Coded(sent, sent._form.size)
        if differences and sent._form.kind is not CIPHERTEXT:
            upload |= source != run.hub and (to, source) in differences.copies
            coded = differences.code(source, to, sent, upload)
        version, (encoding, decoding), jobs = coded.version, coded.seconds, ["encode", "decode"]
        if cipher and source in self.dealer.users and EVERYWHERE not in value._at:
            self.dealer.in_use, version, jobs[0] = True, cipher.encrypt(source, version), "encrypt"
            encoding += cipher.seconds("encrypt", version)
        if size is None:
            size = version.size if version._form.kind is CIPHERTEXT else coded.size
        if cipher and to in self.dealer.users and version._form.kind is CIPHERTEXT:
            version, jobs[1] = cipher.decrypt(version), "decrypt"
            decoding += cipher.seconds("decrypt", version)
        if self._frozen_size and to not in self._have_frozen and value._form.kind != "difference":
            size, kind = size + self._frozen_size, "model" if kind == "update" else kind

        def arrived(_: object) -> None:
            arrive(to, value, version)
            if self._frozen_size and value._form.kind != "difference":
                self._have_frozen.add(to)
            if differences:
                # A site that passes on a ciphertext has no model to code against.
                seen = version if sent._form.kind is CIPHERTEXT else sent
                differences.arrived(source, to, seen, coded if seen is sent else Coded(seen, 0), upload)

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
        run, differences, tag = self._run, self.differences, (self._run.number, tag)
        (sent,) = versions(source, (value,))
        if self.cipher or run.processes.undo_list() is not None:
            raise ValueError("a swap can be neither encrypted nor cancelled; use `send`")
        if run.record.halted:
            return Never(run.env)
        size, seconds = sent._form.size, (0.0, 0.0)
        if differences and peers:
            # Peers that hold the same base get the same message.
            by_base: dict[object, Coded] = {}
            for peer in peers:
                base = differences.base(source, peer)
                coded = by_base[base] = by_base.get(base) or differences.code(source, peer, sent, True)
                differences.arrived(source, peer, sent, coded, True)
                self._swapped[tag, source, peer] = coded.version
            size, seconds = max(each.size for each in by_base.values()), coded.seconds

        def arrived(event: Any) -> None:
            for peer, heard in zip(peers, event.value, strict=True):
                theirs = heard if note is None else heard[0]
                if differences:
                    arrive(source, theirs, self._swapped.pop((tag, peer, source)))
                else:
                    theirs._at[source] = theirs._at.get(peer)

        def in_steps() -> Process:
            yield run.compute(source, seconds[0] * len(by_base), "encode")
            heard = yield run.simulation.swap(source, peers, size + extra, "consensus", tag, payload, direct)
            yield run.compute(source, seconds[1] * len(peers), "decode")
            return heard

        payload = value if note is None else (value, note)
        if any(seconds):
            event = run.start(in_steps())
        else:
            event = run.simulation.swap(source, peers, size + extra, "consensus", tag, payload, direct)
        event.callbacks.append(arrived)
        return event

    def in_the_clear(self, version: Value) -> Value:
        """Free of charge, for evaluation."""
        return self.cipher.decrypt(version) if self.cipher and version._form.kind is CIPHERTEXT else version

    def _pending(self, source: str, to: str, sent: Value) -> Event | None:
        if not (self.cipher or self.awaited):
            return None
        keys: dict[str, Event] = self.dealer.arrivals if self.cipher else {}
        events = (self._run.making.get((source, sent)), self.awaited.get(to), keys.get(to), keys.get(source))
        return next((event for event in events if event is not None and not event.processed), None)

    def _send_after(self, event: Event, *arguments: Any) -> Process:
        yield event
        return (yield self.send(*arguments))
