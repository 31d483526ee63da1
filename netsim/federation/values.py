"""Handles: models that can travel and be charged for, whether or not their numbers exist.

A key hashes the operation, its arguments and its parents' keys, and never a time or a bandwidth.
Numbers leave a handle only by keyed reads, so a run whose reads are all known needs no training.
"""

from collections import deque
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Mode = Literal["timing", "replay", "real"]
Answers = dict[bytes, Any]
"""The scalars that reads have returned, by key. Points of a sweep share one."""

_PENDING, _DROPPED = object(), object()


class Miss(BaseException):
    """A replay asked for a number that no earlier run has read. It is no error, so nothing may catch it."""


class Value:
    """A model, or an optimizer's state. It has no pointer to its parents, so old values are freed."""

    __slots__ = ("author", "key", "ready", "samples", "sealed", "serial", "size", "value")

    def __init__(self, key: bytes, size: float, serial: int) -> None:
        self.key, self.size, self.serial = key, size, serial
        self.value: Any = None
        self.samples = 0  # its weight in an average
        self.author: str | None = None
        self.sealed = False  # encrypted
        self.ready: Any = None  # the job that is still making it, if any


def digest(*parts: object) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=16).digest()


class Cache:
    """Makes handles for one pass of a run, and remembers what each descends from.

    A `real` pass computes values and fills `answers`; a `replay` reads from them; a `timing` pass reads
    nothing. Training waits in a queue until a value is needed, so that agencies train side by side.
    """

    def __init__(self, mode: Mode, answers: Answers) -> None:
        self.real, self.keyed = mode == "real", mode != "timing"
        self.answers = answers
        self.provisional = False  # this pass had to wait for answers, so its times are not the run's
        self._parents: list[list[int]] = []
        self._trainings: list[tuple[Value, Value, Any]] = []
        self._train: Callable[[list[Any]], list[tuple[Any, Any]]] | None = None
        self._followers: deque[tuple[Value, Callable[..., Any], Sequence[Value]]] = deque()

    def derive(
        self, operation: tuple, parents: Sequence[Value], size: float, compute: Callable[..., Any] | None
    ) -> Value:
        """A handle whose value, where values exist, is `compute` of its parents' values."""
        handle = Value(self._key(operation, parents) if self.keyed else b"", size, len(self._parents))
        self._parents.append([parent.serial for parent in parents])
        if self.real and compute is not None:
            if any(parent.value is _PENDING for parent in parents):
                handle.value = _PENDING
                self._followers.append((handle, compute, parents))
            else:
                handle.value = compute(*(parent.value for parent in parents))
        return handle

    def queue_training(
        self,
        update: Value,
        state: Value,
        parents: Sequence[Value],
        job: Callable[..., Any],
        train: Callable[[list[Any]], list[tuple[Any, Any]]],
    ) -> None:
        """Fill `update` and `state` later, with what `train` returns for `job` of the parents' values."""
        if train != self._train or any(parent.value is _PENDING for parent in parents):
            self.flush()
        self._train = train
        update.value = state.value = _PENDING
        self._trainings.append((update, state, job(*(parent.value for parent in parents))))

    def drop(self, update: Value) -> None:
        """Spare the host a training that was cancelled."""
        if update.value is _PENDING:
            update.value = _DROPPED

    def flush(self) -> None:
        wanted = [entry for entry in self._trainings if entry[0].value is _PENDING]
        self._trainings = []
        if wanted:
            assert self._train is not None
            for (update, state, _), values in zip(
                wanted, self._train([job for *_, job in wanted]), strict=True
            ):
                update.value, state.value = values
        while self._followers:
            handle, compute, parents = self._followers.popleft()
            dropped = any(parent.value is _DROPPED for parent in parents)
            handle.value = _DROPPED if dropped else compute(*(parent.value for parent in parents))

    def read(self, operation: tuple, handles: Sequence[Value], compute: Callable[..., T]) -> T:
        """A few numbers about some handles, such as an accuracy."""
        key = self._key(operation, handles)
        if key not in self.answers:
            if not self.real:
                raise Miss
            if any(handle.value is _PENDING for handle in handles):
                self.flush()
            self.answers[key] = compute(*(handle.value for handle in handles))
        return self.answers[key]

    def name_of(self, handles: Sequence[Value]) -> str:
        """A name that is the same wherever these models were learned in the same way."""
        return self._key((), handles).hex()

    def first_descendants(self, groups: Sequence[Sequence[int]]) -> list[int]:
        """For each serial number, the first of these groups that descends from it; past the last if none does."""
        first = [len(groups)] * len(self._parents)
        for rank in reversed(range(len(groups))):
            for serial in groups[rank]:
                first[serial] = rank
        # Parents are older than their children, so one backward sweep reaches them all.
        for serial in reversed(range(len(first))):
            rank = first[serial]
            for parent in self._parents[serial]:
                if rank < first[parent]:
                    first[parent] = rank
        return first

    @staticmethod
    def _key(operation: tuple, parents: Sequence[Value]) -> bytes:
        text = repr(operation).encode() + b"".join([parent.key for parent in parents])
        return blake2b(text, digest_size=16).digest()
