"""Codecs at work: a model travels as its coded difference from one that the receiver already holds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netsim import codecs
from netsim.federation.runtime import Runtime
from netsim.federation.values import Encoded, Value, holds, trained_count
from netsim.fingerprints import fingerprint
from netsim.seeds import stream


class Base(NamedTuple):
    """A model as the sender and the receiver each have it."""

    here: Value
    there: Value


class Coded(NamedTuple):
    version: Value
    size: float
    encoding_s: float = 0
    decoding_s: float = 0


Span = tuple[int, int] | None


class Differences:
    def __init__(self, run: Runtime, chain: Sequence[codecs.Codec], downloads: bool, initial: Value) -> None:
        self._run, self._chain, self._downloads, self._initial = run, chain, downloads, initial
        self._key = fingerprint(list(chain)) if run.cache.keyed else ""
        # Feedback makes up for what its own codec drops. It must not take back another's noise or clipping.
        self._feedback = next((index for index, codec in enumerate(chain) if codec.feedback), None)
        # For each sender and receiver, the last whole model, and the slices that have gone since.
        self._bases: defaultdict[tuple[str, str], dict[Span, Base]] = defaultdict(dict)
        self._copies: defaultdict[tuple[str, str], dict[Span, Base]] = defaultdict(dict)  # of downloads
        self._servers: dict[str, str] = {}  # from which each site had its last download

    def base(self, source: str, to: str, span: Span = None) -> Base | None:
        shared = holds(source, self._initial) and holds(to, self._initial)
        usual = Base(self._initial, self._initial) if shared else None
        return self._latest(source, self._bases[source, to], span, usual)

    def rebase(self, source: str, to: str, here: Value, there: Value) -> None:
        _note(self._bases[source, to], here, there)

    def is_answer(self, source: str, to: str, value: Value) -> bool:
        """Whether this is news for the site that serves the sender."""
        return self._servers.get(source) == to and not holds(to, value)

    def send(self, source: str, to: str, value: Value, upload: bool) -> Coded:
        if not (upload or self._downloads or type(value) is Encoded):
            return Coded(value, value.size)
        if value._form.kind != "model":
            return self.against(source, value, None)
        if upload:
            base = self.base(source, to, value._form.span)
            return self._priced(self._upload(source, to, value, base)) if base else Coded(value, value.size)
        copy = self._latest(source, self._copies[source, to], value._form.span, None)
        return self.against(source, value, copy and copy.there)

    def against(self, source: str, value: Value, copy: Value | None) -> Coded:
        """A model as its difference from a `copy` that both ends have, or whole if there is none."""
        kind = value._form.kind
        if kind is None:
            raise ValueError(
                'a codec has to know what this value is; make it with kind="model", "difference" or "state"'
            )
        if type(value) is Encoded:
            return self._priced(value)._replace(encoding_s=0)
        if kind == "difference":
            return self._priced(self._shifted(source, value, value))
        if kind == "state" or copy is None:
            return Coded(value, value.size)
        change = self._run.models.combine(source, (value, copy), [1, -1], 0)
        return self._priced(self._shifted(source, value, change, copy))

    def arrived(self, source: str, to: str, sent: Value, version: Value, upload: bool) -> None:
        if sent._form.kind != "model":
            return
        if upload:
            self.rebase(source, to, sent, version)
            if self._servers.get(to) == source:
                del self._servers[to]
        else:
            self._servers[to] = source
            self.rebase(to, source, version, sent)
            _note(self._copies[source, to], version, version)

    def _latest(self, site: str, known: dict[Span, Base], span: Span, usual: Base | None) -> Base | None:
        if span in known:
            return known[span]
        whole = known.get(None, usual)
        return Base(*(self._run.slice(site, each, *span) for each in whole)) if whole and span else whole

    def _upload(self, source: str, to: str, model: Value, base: Base) -> Value:
        combine, state, at = self._run.models.combine, self._run.own_states[source], self._feedback
        terms, signs = [model, base.here], [1, -1]
        if at is None:
            return self._shifted(source, model, combine(source, terms, signs, 0), base.there)
        if at:
            before_feedback = self._shifted(source, model, combine(source, terms, signs, 0), part=slice(at))
            terms, signs = [before_feedback], [1]
        residual = ("residual", to, model._form.span)
        owed = [state[residual]] if residual in state else []
        change = combine(source, terms + owed, signs + [1] * len(owed), 0)
        update = self._shifted(source, model, change, base.there, part=slice(at, at + 1))
        state[residual] = combine(source, (change, update, base.there), [1, -1, 1], 0)
        if at + 1 == len(self._chain):
            return update
        kept = combine(source, (update, base.there), [1, -1], 0)
        return self._shifted(source, model, kept, base.there, part=slice(at + 1, None))

    def _shifted(
        self, source: str, whole: Value, change: Value, *base: Value, part: slice = slice(None)
    ) -> Value:
        """`base` plus what this `part` of the chain makes of `change`."""
        run, count, key = self._run, self._count(whole), change._key

        def compute(whole: np.ndarray, values: np.ndarray, *base: np.ndarray) -> np.ndarray:
            random, values = stream(run.setup.seed, "codec", source, key), values[:count]
            for codec in self._chain[part] if count else ():
                values = codec.apply(values, random)
            shifted = base[0][:count] + values if base else values
            return run.models.learner.from_numpy(np.concatenate([shifted, whole[count:]]))

        operation = (self._key, source, part)
        return run.cache.derive(
            operation, (whole, change, *base), compute, source, whole._form, whole._weight
        )

    def _count(self, value: Value) -> int:
        """The numbers that are coded. Buffers travel as they are, or a variance could turn negative."""
        return trained_count(value._form, self._run.models.blueprint)

    def _priced(self, version: Value) -> Coded:
        count = self._run.models.blueprint.charged(self._count(version))
        sizes = [size for codec in self._chain if (size := codec.size(count)) is not None]
        buffers = max(0, version.size - count * self._run.models.blueprint.itemsize)
        encoding, decoding = zip(*(codec.seconds(count) for codec in self._chain), strict=True)
        return Coded(version, sizes[-1] + buffers if sizes else version.size, sum(encoding), sum(decoding))


def _note(known: dict[Span, Base], here: Value, there: Value) -> None:
    if here._form.span is None:
        known.clear()
    known[here._form.span] = Base(here, there)
