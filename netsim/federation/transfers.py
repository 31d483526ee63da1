"""Values on their way from site to site, through the codecs. Protocols never see the difference."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

from simpy import Event

from netsim.federation.cipher import Cipher
from netsim.federation.codec_settings import Compression, Encryption
from netsim.federation.dealer import KeyDealer
from netsim.federation.differences import Coded, Differences
from netsim.federation.processes import Process
from netsim.federation.runtime import Never, Runtime
from netsim.federation.values import CIPHERTEXT, EVERYWHERE, Encoded, Update, Value, arrive, maker, version_at


class Parcel(NamedTuple):
    """What the receiver will hold, the bytes that carry it, and the job at each end with its seconds."""

    version: Value
    size: float
    before: tuple[float, str]
    after: tuple[float, str]


class Transfers:
    dealer: KeyDealer

    def __init__(self, run: Runtime, initial: Value) -> None:
        self._run, settings = run, run.stage.protocol
        self.cipher = Cipher(run, settings) if isinstance(settings, Encryption) and settings.scheme else None
        self.masked = isinstance(settings, Encryption) and settings.encryption == "masks"
        self.served: defaultdict[str, Value] = defaultdict(lambda: initial)
        """Under masks, the last model that each site sent."""
        self.differences = None
        if isinstance(settings, Compression) and (chain := settings.chain()):
            self.differences = Differences(run, chain, settings.compress_download, initial)
        self.awaited: dict[str, Event] = {}
        """The earlier stage's model, which must reach a site before any other."""
        self._frozen_size, self._have_frozen = run.models.blueprint.frozen_size, {run.hub}

    def send(
        self,
        source: str,
        to: str,
        value: Value,
        upload: bool | None = None,
        size: float | None = None,
        kind: str = "",
    ) -> Event:
        """`size` and `kind` replace the value's own."""
        run = self._run
        sent = version_at(source, value)
        if (self.cipher or self.awaited) and (pending := self._pending(source, to, sent)):
            return run.start(self._send_after(pending, source, to, value, upload, size, kind))
        if to == source:
            return run.transmit(source, to, 0, "model", value)
        if upload is None:
            upload = source != run.hub and (to == run.hub or self._is_news(source, to, value))
        kind = kind or ("update" if upload else "model")
        if self.masked:
            self._note_unmasked(source, sent, upload)
        if self.cipher or self.differences or self._frozen_size:
            return self._send_coded(source, to, value, sent, size, kind, upload)
        event = run.transmit(source, to, sent._form.size if size is None else size, kind, value)
        event.callbacks.append(partial(arrive, to, value, sent))
        return event

    def encode(self, site: str, difference: Value) -> Event:
        run = self._run
        if self.differences is None:
            return run.env.timeout(0, difference)
        if difference._form.kind != "difference":
            raise ValueError('only a difference can be encoded by itself; make it with kind="difference"')
        version, _, seconds, _ = self.differences.against(site, difference, None)
        form, samples = version._form, version.samples
        encoded = run.cache.derive("encoded", [version], lambda vector: vector, site, form, samples, Encoded)
        return run.compute(site, seconds, "encode", encoded) if seconds else run.env.timeout(0, encoded)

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
        if (
            self.cipher
            or self.masked
            or (run.processes.cancellable and run.processes.undo_list() is not None)
        ):
            raise ValueError("a swap can be neither encrypted nor cancelled; use `send`")
        if run.record.halted:
            return Never(run.env)
        if self.differences:
            return run.start(self._swap_coded(source, peers, sent, tag, direct, payload, extra))
        event = run.simulation.swap(source, peers, sent._form.size + extra, "consensus", tag, payload, direct)
        event.callbacks.append(_heard if note is None else _heard_with_notes)
        return event

    def _is_news(self, source: str, to: str, value: Value) -> bool:
        if (type(value) is Update and maker(value) == source) or value._form.kind == "difference":
            return True
        return bool(self.differences and self.differences.is_answer(source, to, value))

    def _note_unmasked(self, source: str, sent: Value, upload: bool) -> None:
        if upload:
            raise ValueError(f"masks hide only a sum, so {source} must upload as part of a `fed.collect`")
        if sent._form == self._run.models.form:
            self.served[source] = sent

    def _send_coded(
        self, source: str, to: str, value: Value, sent: Value, size: float | None, kind: str, upload: bool
    ) -> Event:
        run, differences, is_plain = self._run, self.differences, sent._form.kind is not CIPHERTEXT
        coded = (
            differences.send(source, to, sent, upload) if differences and is_plain else Coded(sent, sent.size)
        )
        parcel = Parcel(coded.version, coded.size, (coded.encoding_s, "encode"), (coded.decoding_s, "decode"))
        if self.cipher:
            parcel = self._encrypted(self.cipher, source, to, parcel, is_public=EVERYWHERE in value._at)
        frozen = self._frozen_part(to, value)
        size = (parcel.size if size is None else size) + frozen
        kind = "model" if frozen and kind == "update" else kind

        def arrived(_: object) -> None:
            arrive(to, value, parcel.version)
            if frozen:
                self._have_frozen.add(to)
            if differences:
                # A site that passes on a ciphertext has no model to code against.
                pair = (sent, coded.version) if is_plain else (parcel.version, parcel.version)
                differences.arrived(source, to, *pair, upload)

        def in_steps() -> Process:
            if parcel.before[0]:
                yield run.compute(source, *parcel.before)
            yield run.transmit(source, to, size, kind)
            if parcel.after[0]:
                yield run.compute(to, *parcel.after)
            return value

        has_jobs = parcel.before[0] or parcel.after[0]
        event = run.start(in_steps()) if has_jobs else run.transmit(source, to, size, kind, value)
        event.callbacks.append(arrived)
        return event

    def _encrypted(self, cipher: Cipher, source: str, to: str, parcel: Parcel, is_public: bool) -> Parcel:
        """Whoever has the secret key encrypts what it sends, and decrypts what it gets."""
        version, size, before, after = parcel
        if source in self.dealer.users and not is_public:
            self.dealer.in_use, version = True, cipher.encrypt(source, version)
            size, before = version.size, (before[0] + cipher.seconds("encrypt", version), "encrypt")
        if to in self.dealer.users and version._form.kind is CIPHERTEXT:
            after = after[0] + cipher.seconds("decrypt", version), "decrypt"
            version = cipher.decrypt(version)
        return Parcel(version, size, before, after)

    def _frozen_part(self, to: str, value: Value) -> float:
        """The bytes that go with a site's first model, or with the first slice of it."""
        carries = value._form.kind not in ("difference", "state") and not value._form.start
        return self._frozen_size if carries and to not in self._have_frozen else 0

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
            copy = (base := differences.base(source, peer, sent._form.span)) and base.there
            coded = by_copy[copy] = by_copy.get(copy) or differences.against(source, sent, copy)
            versions_for[peer] = coded.version
            if sent._form.kind == "model":
                differences.rebase(source, peer, coded.version, coded.version)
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
