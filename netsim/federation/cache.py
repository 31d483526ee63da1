"""The cache of reads, which lets a sweep train once and time many times.

A value's key hashes the operation, its arguments and its parents' keys, and never a time or a bandwidth.
Numbers leave a value only by keyed reads, so a run whose reads are all known needs no training.
"""

from collections import deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Literal, TypeVar

from netsim.checksums import digest
from netsim.errors import RunError
from netsim.federation.values import Form, Update, Value

T = TypeVar("T")
V = TypeVar("V", bound=Value)
Mode = Literal["timing", "replay", "real"]
Answers = dict[str, Any]
"""What reads have returned, by key. Points of a sweep share one."""

_SERIAL = attrgetter("_serial")
_PENDING, _DROPPED = object(), object()


class Miss(BaseException):
    """A replay asked for a number that no earlier run has read. It is no error, so nothing may catch it."""


def key_of(operation: object, parents: Sequence[Value]) -> str:
    """`operation` holds only plain values and fingerprints."""
    return digest((operation, [parent._key for parent in parents]))


class Cache:
    """Makes the values of one pass of a run, and remembers what each descends from.

    A `real` pass computes vectors and fills `answers`; a `replay` reads from them; a `timing` pass reads
    nothing. Training waits in a queue until a vector is needed, so that agencies train side by side.
    """

    def __init__(self, mode: Mode, answers: Answers) -> None:
        self.real, self.keyed = mode == "real", mode != "timing"
        self.answers = answers
        self.provisional = False  # this pass had to wait for answers, so its times are not the run's
        self.parents: list[Sequence[int]] = []  # by serial number
        self._trained = False
        self._trainings: list[tuple[Update, Value, Any]] = []
        self._learner: Any = None
        self._followers: deque[tuple[Value, Callable[..., Any], Sequence[Value]]] = deque()

    def derive(
        self,
        operation: object,
        parents: Sequence[Value],
        compute: Callable[..., Any] | None,
        site: str,
        form: Form,
        weight: float = 0,
        make: Callable[..., V] = Value,  # type: ignore[assignment]
    ) -> V:
        """A value whose vector, where vectors exist, is `compute` of its parents'."""
        value = make(key_of(operation, parents) if self.keyed else "", len(self.parents), form, weight, site)
        if make is Update:
            self._trained = True
        # Provenance follows only what descends from a training.
        self.parents.append(tuple(map(_SERIAL, parents)) if self._trained else ())
        if self.real and compute is not None:
            if _any_pending(parents):
                value._vector = _PENDING
                self._followers.append((value, compute, parents))
            else:
                value._vector = compute(*(parent._vector for parent in parents))
        return value

    def vectors(self, values: Sequence[Value]) -> list[Any]:
        """In a real pass, their numbers, with any training that they wait for done now."""
        if _any_pending(values):
            self._flush()
        return [value._vector for value in values]

    def queue_training(self, learner: Any, job: Any, update: Update, state: Value) -> None:
        if learner is not self._learner:
            self._flush()
        self._learner = learner
        update._vector = state._vector = _PENDING
        self._trainings.append((update, state, job))

    def drop(self, update: Value) -> None:
        """Spare the host a training that was cancelled."""
        if update._vector is _PENDING:
            update._vector = _DROPPED

    def read(self, name: str, operation: object, values: Sequence[Value], compute: Callable[..., T]) -> T:
        """A few numbers about some values, such as an accuracy."""
        if not self.keyed:
            raise RunError(f"the protocol reads `{name}`, and a timing-only run has no numbers to read")
        key = key_of((name, operation), values)
        if key not in self.answers:
            if not self.real:
                raise Miss
            self.answers[key] = compute(*self.vectors(values))
        return self.answers[key]

    def _flush(self) -> None:
        wanted = [entry for entry in self._trainings if entry[0]._vector is _PENDING]
        self._trainings = []
        trained = self._learner.train([job for *_, job in wanted]) if wanted else []
        for (update, state, _), (weights, after) in zip(wanted, trained, strict=True):
            update._vector, state._vector, update._loss = weights, after, after.loss.item()
        while self._followers:
            value, compute, parents = self._followers.popleft()
            vectors = [parent._vector for parent in parents]
            value._vector = _DROPPED if any(each is _DROPPED for each in vectors) else compute(*vectors)


def _any_pending(values: Sequence[Value]) -> bool:
    return any(value._vector is _PENDING for value in values)
