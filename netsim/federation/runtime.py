"""What the sites of one stage share: the clock, the record, and how to take back what a late task did."""

from collections import UserDict
from collections.abc import Hashable
from typing import Any

from simpy import Event

from netsim.engine import Simulation
from netsim.federation.cache import Cache
from netsim.federation.models import Models
from netsim.federation.processes import Process, Processes
from netsim.federation.record import Record
from netsim.federation.values import Value

_ABSENT = object()


class Never(Event):
    """Stands for whatever is started after the run has ended."""

    def cancel(self) -> None: ...


class State(UserDict):
    """What a site remembers. When a task is cancelled, what it set or deleted here is put back."""

    def __init__(self, processes: Processes) -> None:
        self.data, self._processes = {}, processes

    def __setitem__(self, key: Hashable, item: Any) -> None:
        if (undo := self._processes.undo_list()) is not None:
            before = self.data.get(key, _ABSENT)
            # What another task has written since then stands.
            undo.append(lambda: self._put(key, before) if self.data.get(key, _ABSENT) is item else None)
        self._put(key, item)

    def __delitem__(self, key: Hashable) -> None:
        self[key]
        self[key] = _ABSENT

    def _put(self, key: Hashable, item: Any) -> None:
        self.data[key] = item
        if item is _ABSENT:
            del self.data[key]


class Runtime:
    def __init__(
        self, number: int, simulation: Simulation, cache: Cache, record: Record, models: Models
    ) -> None:
        self.number, self.simulation, self.env = number, simulation, simulation.env
        self.cache, self.record, self.models = cache, record, models
        self.setup, self.stage, self.hub = models.setup, models.stage, models.setup.layout.coordinator
        self.processes = Processes(simulation.env)
        self.making: dict[tuple[str, Value], Event] = {}
        """Values that a site has as soon as a job of its own is done."""
        self._states: dict[str, State] = {}

    def state(self, site: str) -> State:
        if (state := self._states.get(site)) is None:
            state = self._states[site] = State(self.processes)
        return state

    def start(self, task: Process) -> Event:
        return self.processes.start(task, self.processes.undo_list())

    def transmit(self, source: str, to: str, size: float, kind: str, value: Any = None) -> Any:
        if self.record.halted:
            return Never(self.env)
        return self._cancellable(self.simulation.send(source, to, size, kind, value))

    def compute(self, site: str, seconds: float, kind: str, value: Any = None) -> Any:
        if self.record.halted:
            return Never(self.env)
        return self._cancellable(self.simulation.compute(site, seconds, kind, value))

    def is_up(self, site: str) -> bool:
        """Whether the site runs, and the coordinator, if there is one, can reach it."""
        return not self.setup.layout.outages or self.simulation.is_up(self.hub or site, site)

    def _cancellable(self, event: Any) -> Any:
        if (undo := self.processes.undo_list()) is not None:
            undo.append(event.cancel)
        return event
