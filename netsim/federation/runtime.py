"""What the sites of one stage share: the clock, the record, and how to take back what a late task did."""

from collections import UserDict, defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from simpy import Event

from netsim.engine import Simulation
from netsim.federation.cache import Cache
from netsim.federation.models import Models
from netsim.federation.processes import Process, Processes
from netsim.federation.record import Record
from netsim.federation.values import Value

_ABSENT = object()
_CHANGES_IN_PLACE = (list, dict, set, np.ndarray)


class Never(Event):
    """Stands for whatever is started after the run has ended."""

    def cancel(self) -> None: ...


class State(UserDict):
    """What a site remembers. What a cancelled task changed is put back, unless another task has built on it."""

    def __init__(self, processes: Processes) -> None:
        self.data, self._processes = {}, processes
        self._last_users: dict[Hashable, object] = {}

    def __getitem__(self, key: Hashable) -> Any:
        if isinstance(item := self.data[key], _CHANGES_IN_PLACE):
            self._use(key)
        return item

    def __setitem__(self, key: Hashable, item: Any) -> None:
        if self._last_users or self._processes.cancellable:
            self._use(key)
        self.data[key] = item

    def __delitem__(self, key: Hashable) -> None:
        self._use(key)
        del self.data[key]

    def _use(self, key: Hashable) -> None:
        undo = self._processes.undo_list()
        if undo is not self._last_users.get(key):
            self._last_users[key] = undo
            if undo is not None:
                before = self.data.get(key, _ABSENT)
                mutable = isinstance(before, _CHANGES_IN_PLACE)
                undo.append(partial(self._put_back, key, before.copy() if mutable else before, undo))

    def _put_back(self, key: Hashable, item: Any, user: object) -> None:
        if self._last_users.get(key) is user:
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
        new_state = partial(State, self.processes)
        self.states: dict[str, State] = defaultdict(new_state)
        self.own_states: dict[str, State] = defaultdict(new_state)
        """netsim's part, such as the optimizer's, which a protocol cannot clear by mistake."""

    def start(self, task: Process) -> Event:
        return self.processes.start(task, self.processes.undo_list())

    def transmit(self, source: str, to: str, size: float, kind: str, value: Any = None) -> Any:
        if self.record.halted:
            return Never(self.env)
        transfer = self.simulation.send(source, to, size, kind, value)
        return self.processes.cancel_with_task(transfer) if self.processes.cancellable else transfer

    def compute(self, site: str, seconds: float, kind: str, value: Any = None) -> Any:
        if self.record.halted:
            return Never(self.env)
        job = self.simulation.compute(site, seconds, kind, value)
        return self.processes.cancel_with_task(job) if self.processes.cancellable else job

    def slice(self, site: str, value: Value, start: int, stop: int) -> Value:
        form = self.models.form_of(value._form.kind or "state", stop - start)
        if value._form.span or value.length == self.models.form.length:
            form = form._replace(start=(value._form.start or 0) + start)
        if form.length == value.length:
            form = value._form
        operation = ("slice", start, stop)
        return self.cache.derive(
            operation, [value], lambda vector: vector[start:stop], site, form, value.samples
        )

    def is_up(self, site: str) -> bool:
        """Whether the site runs, and the coordinator, if there is one, can reach it."""
        return self.can_reach(self.hub or site, site)

    def can_reach(self, source: str, to: str) -> bool:
        return not self.setup.layout.outages or self.simulation.is_up(source, to)
