"""Codecs at work: a model travels as its coded difference from one that the receiver already holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netsim import codecs
from netsim.federation.runtime import Runtime
from netsim.federation.values import Value, arrive, holds
from netsim.fingerprints import fingerprint
from netsim.seeds import stream


class Base(NamedTuple):
    """A model as the sender and the receiver each have it."""

    here: Value
    there: Value
    downloaded: bool = False


class Coded(NamedTuple):
    version: Value
    size: float
    seconds: tuple[float, float] = (0, 0)
    """To encode, and to decode."""
    base: Base | None = None
    """That of the next upload, once this has arrived."""


class Differences:
    def __init__(self, run: Runtime, chain: Sequence[codecs.Codec], downloads: bool, initial: Value) -> None:
        self._run, self._chain, self._downloads, self._initial = run, codecs.Chain(chain), downloads, initial
        self._key = fingerprint(list(chain)) if run.cache.keyed else ""
        self.bases: dict[tuple[str, str], Base] = {}
        self.copies: dict[tuple[str, str], Value] = {}  # what each receiver made of its last download

    def base(self, source: str, to: str) -> Base | None:
        if (source, to) in self.bases:
            return self.bases[source, to]
        shared = holds(source, self._initial) and holds(to, self._initial)
        return Base(self._initial, self._initial) if shared else None

    def code(self, source: str, to: str, value: Value, upload: bool) -> Coded:
        kind = value._form.kind
        if kind == "state" or not (upload or self._downloads):
            return Coded(value, value.size)
        if kind is None:
            raise ValueError(
                'a codec has to know what this value is; give `map` a kind="model", "difference" or "state"'
            )
        if kind == "difference":
            return self._shifted(source, value, value)
        if upload:
            return self._upload(source, to, value)
        if (copy := self.copies.get((source, to))) is None:
            return Coded(value, value.size)
        return self._shifted(source, value, self._run.models.combine(source, (value, copy), [1, -1], 0), copy)

    def arrived(self, source: str, to: str, value: Value, coded: Coded, upload: bool) -> None:
        if value._form.kind == "model" and upload:
            self.bases[source, to] = base = coded.base or Base(value, value)
            arrive(source, base.here, base.here)
        elif value._form.kind == "model":
            self.copies[source, to] = coded.version
            self.bases[to, source] = Base(coded.version, value, downloaded=True)

    def _upload(self, source: str, to: str, model: Value) -> Coded:
        if (base := self.base(source, to)) is None:
            return Coded(model, model.size)
        combine, state, residual = self._run.models.combine, self._run.state(source), ("residual", to)
        # Against an earlier upload, the difference includes what that one dropped.
        owed = [state[residual]] if base.downloaded and residual in state else []
        change = combine(source, [model, base.here, *owed], [1, -1, *[1] * len(owed)], 0)
        coded = self._shifted(source, model, change, base.there)
        update = here = coded.version
        if self._chain.feedback and (to, source) in self.copies:
            state[residual] = combine(source, (change, update, base.there), [1, -1, 1], 0)
        if base.here is not base.there:
            here = combine(source, (update, base.there, base.here), [1, -1, 1], 0)
        return coded._replace(base=Base(here, update))

    def _shifted(self, source: str, whole: Value, change: Value, *base: Value) -> Coded:
        """`base` plus what is decoded of `change`. Buffers travel as they are, or a variance could turn negative."""
        run, blueprint = self._run, self._run.models.blueprint
        count = blueprint.parameters if whole.length == blueprint.length else whole.length

        def compute(whole: np.ndarray, values: np.ndarray, *base: np.ndarray) -> np.ndarray:
            decoded = self._chain.apply(values[:count], stream(run.setup.seed, "codec", source, key))
            shifted = base[0][:count] + decoded if base else decoded
            return run.models.learner.from_numpy(np.concatenate([shifted, whole[count:]]))

        key, parents = change._key, (whole, change, *base)
        version: Value = run.cache.derive(
            (self._key, source), parents, compute, source, whole._form, whole._weight
        )
        size = self._chain.size(count)
        size = whole.size if size is None else size + max(0, whole.size - count * blueprint.itemsize)
        return Coded(version, size, self._chain.seconds(count))
