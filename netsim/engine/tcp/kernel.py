"""Holds TCP's records and runs `events` on them: interpreted at first, and compiled when that pays.

numba takes half a second to load, and the first time several seconds to compile. A process is spared that until
it has spent as long interpreting. Both ways give the same times, to the last digit.
"""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from netsim.engine.tcp import agenda, bbr, cubic, events, queues, sender, state, steady
from netsim.engine.tcp.state import Connection, Counters, Crossing, Network, Queue, Step, Train

_MODULES = (state, agenda, queues, cubic, bbr, sender, steady, events)
_KINDS = {
    "connections": Connection,
    "queues": Queue,
    "steps": Step,
    "crossings": Crossing,
    "trains": Train,
    "counters": Counters,
}
_DTYPES = {
    table: np.dtype([(field.name, field.type) for field in fields(kind)], align=True)
    for table, kind in _KINDS.items()
} | {"agenda": np.dtype([("time", float), ("serial", int), ("train", int)], align=True)}
_VALUES = {table: attrgetter(*(field.name for field in fields(kind))) for table, kind in _KINDS.items()}


class Kernel:
    events_to_interpret = 100_000
    """What is left to this process."""

    def __init__(self) -> None:
        self.net = Network([], [], [], [], [], [], [Counters()])
        self._lengths = dict.fromkeys(_KINDS, 0) | {"counters": 1}
        self._compiled = False
        self._write, self._abort, self._advance = events.write, events.abort, events.advance
        self._writes_with_room = 0

    def add(self, table: str, record: Any) -> int:
        index = self._lengths[table]
        self._extend(table, 1)
        self.replace(table, index, record)
        return index

    def replace(self, table: str, index: int, record: Any) -> None:
        getattr(self.net, table)[index] = _VALUES[table](record) if self._compiled else record

    def read(self, connection: int, field: str) -> Any:
        if self._compiled:
            return self.net.connections[field].item(connection)  # type: ignore[call-overload]
        return getattr(self.net.connections[connection], field)

    def write(self, *arguments: Any) -> None:
        if not self._writes_with_room:
            self._make_room()
        self._writes_with_room -= 1
        self._write(self.net, *arguments)

    def abort(self, connection: int, now: float) -> None:
        self._abort(self.net, connection, now)

    def advance(self, horizon: float) -> tuple[int, int, float]:
        """As `events.advance`, but it never pauses."""
        self._writes_with_room = 0
        while True:
            if self._compiled:
                why, connection, time, _ = self._advance(self.net, horizon, 1 << 62)
            else:
                why, connection, time, played = self._advance(self.net, horizon, Kernel.events_to_interpret)
                Kernel.events_to_interpret -= played
            if why != events.PAUSED:
                return why, connection, time
            self._make_room()
            if not self._compiled and not Kernel.events_to_interpret:
                self._compile()

    def _make_room(self) -> None:
        counters = self.net.counters[0]
        if counters.spares < events.SPARES:
            first = self._lengths["trains"]
            more = max(4 * events.SPARES, first)
            self._extend("trains", more)
            next_spares = [*range(first + 1, first + more), counters.first_spare]
            if self._compiled:
                self.net.trains["next_spare"][first : first + more] = next_spares  # type: ignore[call-overload]
                self.net = self.net._replace(agenda=_grown(self.net.agenda, first + more + 1))
            else:
                self.net.trains[first:] = [Train(next_spare=spare) for spare in next_spares]
            counters.first_spare, counters.spares = first, counters.spares + more
        self._writes_with_room = int(counters.spares)

    def _extend(self, table: str, more: int) -> None:
        records = getattr(self.net, table)
        self._lengths[table] += more
        if not self._compiled:
            records += [None] * more
        elif self._lengths[table] > len(records):
            self.net = self.net._replace(**{table: _grown(records, 2 * self._lengths[table])})

    def _compile(self) -> None:
        self._write, self._abort, self._advance = _compiled_calls()
        rows = {table: list(map(values, getattr(self.net, table))) for table, values in _VALUES.items()}
        arrays: dict[str, Any] = {
            table: np.array(records, np.dtype((np.record, _DTYPES[table])))
            for table, records in (rows | {"agenda": self.net.agenda}).items()
        }
        arrays["agenda"] = _grown(arrays["agenda"], self._lengths["trains"] + 1)
        self.net, self._compiled = Network(**arrays), True


def _grown(array: Any, length: int) -> Any:
    longer = np.zeros(length, array.dtype)
    longer[: len(array)] = array
    return longer


@cache
def _compiled_calls() -> tuple[Callable, Callable, Callable]:
    from numba import njit
    from numba.extending import overload, register_jitable

    from netsim.checksums import digest

    # Nothing is allocated, so numba's counting of references would only cost time.
    options: Any = {"_nrt": False, "no_cfunc_wrapper": True}
    replaced: dict[Any, Any] = {agenda.push: agenda.push_to_array, agenda.pop: agenda.pop_from_array}
    for module in _MODULES:
        for _, function in inspect.getmembers(module, inspect.isfunction):
            if function in replaced:
                overload(function, options, strict=False)(lambda *_, body=replaced[function]: body)
            elif function.__module__ == module.__name__:
                register_jitable(**options)(function)
    # numba's cache watches only the file of the call itself, so the others go into its name.
    version = digest(*(Path(inspect.getfile(module)).read_bytes() for module in _MODULES))[:12]
    calls = (events.write, events.abort, events.advance)
    for call in calls:
        call.__qualname__ = f"{call.__name__}_{version}"
    write, abort, advance = (njit(cache=True, **options)(call) for call in calls)
    return write, abort, advance
