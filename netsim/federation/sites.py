"""A site: a node that holds data and values, trains and sends. Here each operation is charged for."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from simpy import Event

from netsim import data
from netsim.errors import RunError
from netsim.federation.models import Correction
from netsim.federation.runtime import Never, Runtime, State
from netsim.federation.setup import seconds_per_sample
from netsim.federation.transfers import Transfers
from netsim.federation.values import KINDS, Value, arrive, expect, versions
from netsim.federation.work import Work
from netsim.fingerprints import fingerprint
from netsim.seeds import GLOBAL_GENERATORS, generator_states

_A_SITE = "a site, such as fed.site(name)"
_OWN_GENERATOR = "To draw random numbers, pass each call a seed of its own, for np.random.default_rng(seed)"
_TRAINING = "training"  # in a site's own state: the samples drawn so far, and the optimizer's state


class Site:
    __slots__ = ("_features", "_peers", "_price", "_rows", "_run", "_shard", "_transfers", "name")

    def __init__(self, run: Runtime, transfers: Transfers, name: str) -> None:
        self._run, self._transfers, self.name = run, transfers, name
        self._rows: Any = run.setup.shards.get(name)  # even those with labels of its own
        self._shard: Any = self._rows and data.usable(self._rows)
        self._peers: tuple[tuple[Site, ...], tuple[str, ...]] = (), ()  # of the last swap
        self._price: tuple[Any, ...] = self, None  # of the last work, on that shard
        self._features: data.Shard | None = None

    def __repr__(self) -> str:
        return f"Site({self.name!r})"

    def __fingerprint__(self) -> object:
        return self.name, self._shard and self._shard.key, self.drawn, self.state.data

    @property
    def samples(self) -> int:
        return 0 if self._shard is None else self._shard.count

    @property
    def drawn(self) -> int:
        """The samples that it has trained on so far."""
        return self._run.own_states[self.name].get(_TRAINING, (0,))[0]

    @property
    def state(self) -> State:
        return self._run.states[self.name]

    def send(self, to: "Site", value: Value, upload: bool | None = None) -> Event:
        """The event fires when the value has arrived, with the value. Codecs work on an `upload`."""
        if type(to) is not Site:
            expect(to, Site, _A_SITE)
        return self._transfers.send(self.name, to.name, value, upload)

    def encode(self, difference: Value) -> Event:
        """The event fires with what the codecs make of a difference, which then travels on unchanged."""
        return self._transfers.encode(self.name, *versions(self.name, [difference]))

    def transmit(self, to: "Site", size: float, kind: str, value: Any = None) -> Any:
        """Send so many bytes. The event fires on arrival, with `value`."""
        expect(to, Site, _A_SITE)
        if isinstance(value, Value):
            return self._transfers.send(self.name, to.name, value, None, size, kind)
        return self._run.transmit(self.name, to.name, size, kind, value)

    def swap(
        self,
        peers: Sequence["Site"],
        value: Value,
        tag: Hashable,
        direct: bool = False,
        note: Any = None,
        note_size: float = 0,
    ) -> Event:
        """Send the value to each peer, and get theirs of the same `tag`. With a `note`, each is a pair."""
        if peers is not self._peers[0]:
            self._peers = tuple(peers), tuple(peer.name for peer in peers)
        names = self._peers[1]
        return self._transfers.swap(self.name, names, value, tag, direct, note, note_size)

    def uploaded(self, to: "Site") -> Value | None:
        """What `to` decoded of the last model that this site uploaded or swapped. None without a codec."""
        base = self._transfers.differences and self._transfers.differences.base(self.name, to.name)
        if base:
            arrive(self.name, base.there, base.there)
        return base and base.there

    def compute(self, seconds: float, kind: str, value: Any = None) -> Event:
        """Occupy this site's machine, after any jobs that it already has."""
        return self._run.compute(self.name, seconds, kind, value)

    def train(
        self,
        model: Value,
        work: Work,
        hook: Callable[..., Any] | None = None,
        /,
        *values: Value,
        **parameters: Any,
    ) -> Event:
        """Train on this site's shard. The event fires when that is done, with the new model.

        Each step follows `hook(gradient, weights, *vectors, **parameters)` in place of the gradient.
        """
        run, shard, record, state = self._run, self._shard, self._run.record, self._run.own_states[self.name]
        position, optimizer = state.data.get(_TRAINING, (0, None))
        if work is not self._price[0] or shard is not self._price[1]:
            self._price = work, shard, *self._price_of(work)
        _, _, samples, seconds, count, steps_per_s = self._price
        if steps_per_s:
            seconds = work.step_count(position, shard.count, run.models.blueprint.batch_size) / steps_per_s
        (start,) = versions(self.name, (model,))
        if start._form.length != run.models.form.length:
            raise ValueError("only a whole model can be trained")
        if record.halted:
            return Never(run.env)
        if run.models.extractor and self._features is not shard:
            self._extract_features()
        correction = self._correction(hook, versions(self.name, values), parameters) if hook else None
        update, optimizer = run.models.train(self.name, start, optimizer, shard, position, work, correction)
        state[_TRAINING] = position + samples, optimizer
        record.trainings.append((update._serial, run.number, self.name, shard))
        job = run.compute(self.name, seconds, "train", update)
        job.callbacks.append(count)
        if run.processes.cancellable:
            run.processes.cancel_with_task(job, partial(run.cache.drop, update))
        return job

    def map(
        self,
        function: Callable[..., Any],
        /,
        *values: Value,
        kind: str | None = None,
        samples: float | None = None,
        length: int | None = None,
        **parameters: Any,
    ) -> Value:
        """`function(*vectors, **parameters)` as a new value here, of the first one's length and samples."""
        cache, models, given = self._run.cache, self._run.models, versions(self.name, values)
        if kind not in (None, *KINDS):
            raise ValueError(f"`kind` is one of {', '.join(KINDS)}, not {kind!r}")
        form = models.form_of(kind, int(length or (given[0] if given else models.form).length))
        if given and not length and given[0]._form.span:
            form = form._replace(start=given[0]._form.start)
        elif kind == "model" and form != models.form:
            raise ValueError(f"a model has {models.form.length:,} numbers, not {form.length:,}")
        key = cache.keyed and (models.key, _key_of(function, parameters), form.length)
        weight = (given[0].samples if given else 0) if samples is None else samples
        value: Value = cache.derive(key, given, None, self.name, form, weight)
        if cache.real:
            # At once, while the function's closure is as it was hashed, and its caller is in the traceback.
            vector = np.asarray(_call(function, parameters, *cache.vectors(given)))
            if vector.shape != (form.length,):
                raise ValueError(
                    f"`map` needs a flat vector of {form.length:,} numbers, and got the shape {vector.shape}; "
                    "give `length` for another, or use `read` for a few numbers"
                )
            value._vector = models.learner.from_numpy(vector)
        return value

    def read(self, function: Callable[..., Any], /, *values: Value, **parameters: Any) -> Any:
        """What `function(*vectors, **parameters)` returns here: a few numbers."""
        return read(self._run, function, versions(self.name, values), parameters)

    def combine(
        self, values: Sequence[Value], coefficients: Sequence[float], kind: str | None = None
    ) -> Value:
        """The sum of each value times its coefficient, with the first one's samples."""
        given = versions(self.name, values)
        if len(coefficients) != len(given):
            raise ValueError(f"there are {len(given)} values and {len(coefficients)} coefficients")
        total = self._run.models.combine(self.name, given, coefficients, given[0]._weight)
        if kind or self._transfers.differences:
            total._form = total._form._replace(kind=kind or _kind_of_sum(given, coefficients))
        return total

    def split(self, value: Value, parts: int) -> list[Value]:
        """Slices of nearly equal length."""
        if not 1 <= parts <= value.length:
            raise ValueError(f"{value.length:,} numbers cannot be split into {parts:,} parts")
        ends = [value.length * part // parts for part in range(parts + 1)]
        (whole,) = versions(self.name, [value])
        return [self._run.slice(self.name, whole, *span) for span in pairwise(ends)]

    def join(self, parts: Sequence[Value], kind: str = "model") -> Value:
        return self.map(_joined, *parts, kind=kind, length=sum(part.length for part in parts))

    def random_vector(self) -> Value:
        """Seeded normal draws of the model's length, other ones at each site."""
        return self._run.models.random_vector(self.name)

    def _price_of(self, work: Work) -> tuple[int, float, Callable[..., None], float | None]:
        """Its samples and seconds, what counts them when it is done, and the site's rate if that is in steps."""
        expect(work, Work, "work, such as settings.local or netsim.Work(steps=5)")
        work.check()
        if not self.samples:
            raise RunError(f"{self.name} has no samples to train on")
        speed, blueprint = self._run.setup.speeds[self.name], self._run.models.blueprint
        samples = work.drawn(self.samples, blueprint.batch_size)
        seconds, count = samples * seconds_per_sample(speed, blueprint), self._run.record.count_trained
        return samples, seconds, partial(count, samples), speed.rate if speed.unit == "steps/s" else None

    def _correction(
        self, hook: Callable[..., Any], given: list[Value], parameters: dict[str, Any]
    ) -> Correction:
        key = _key_of(hook, parameters) if self._run.cache.keyed else ""
        count = self._run.models.blueprint.parameters

        def bind(*vectors: np.ndarray) -> Callable[[], Callable[..., Any]]:
            def when_training() -> Callable[..., Any]:
                if _key_of(hook, parameters) != key:
                    raise RunError(
                        f"what a hook uses changed after `train`; pass it as a parameter. {_OWN_GENERATOR}"
                    )
                trained = [vector[:count] for vector in vectors]
                return lambda gradient, weights: hook(gradient, weights, *trained, **parameters)

            return when_training

        return Correction(key, given, bind)

    def _extract_features(self) -> None:
        assert self._run.models.extractor is not None
        earlier = self._run.models.extractor[0].blueprint
        # A forward pass alone, which is about a third of a training pass where the count is unknown.
        share = earlier.forward_flops / earlier.flops if earlier.flops and earlier.forward_flops else 1 / 3
        per_sample = seconds_per_sample(self._run.setup.speeds[self.name], earlier) * share
        job = self.compute(self.samples * per_sample, "extract")
        job.callbacks.append(lambda _: setattr(self, "_features", self._shard))


def read(run: Runtime, function: Callable[..., Any], given: list[Value], parameters: dict[str, Any]) -> Any:
    name, key = getattr(function, "__name__", "a function"), run.cache.keyed and _key_of(function, parameters)
    # A copy, since the caller may change what it gets, and other runs get it too.
    return deepcopy(run.cache.read(name, key, given, partial(_call, function, parameters)))


def _call(function: Callable[..., Any], parameters: dict[str, Any], *vectors: np.ndarray) -> Any:
    """A run that already knows the result skips the call, so the call must leave no trace."""
    key = _key_of(function, parameters)
    # Another thread may draw meanwhile, as a Dask worker's own does. The function's draws come every time.
    for _ in range(3):
        with GLOBAL_GENERATORS:
            before = generator_states()
            result = function(*vectors, **parameters)
            after = generator_states()
        if _key_of(function, parameters) != key:
            break
        # Torch has no state before its import, which the function may be the first to make.
        if not any(old and old != new for old, new in zip(before, after, strict=True)):
            return result
    raise ValueError(f"the function changed something outside itself. {_OWN_GENERATOR}")


def _key_of(function: Callable[..., Any], parameters: dict[str, Any]) -> str:
    if not callable(function):
        raise TypeError(f"it needs a function first, not {type(function).__name__}")
    return fingerprint((function, parameters))


def _kind_of_sum(values: list[Value], coefficients: Sequence[float]) -> str | None:
    kinds = [value._form.kind for value in values]
    if not {"model", "difference"}.issuperset(kinds):
        return "state" if set(kinds) == {"state"} else None
    models = sum(share for share, kind in zip(coefficients, kinds, strict=True) if kind == "model")
    return {0.0: "difference", 1.0: "model"}.get(round(models, 6))


def _joined(*vectors: np.ndarray) -> np.ndarray:
    return np.concatenate(vectors)
