"""Running a protocol's generators side by side, and cancelling those that are late."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import simpy

from netsim.errors import RunError

Process = Generator[simpy.Event, Any, Any]
"""A protocol, or a part of one: it yields events, and is resumed with their values."""

Deadline = float | simpy.Event | None
Undo = list[Any]
"""What to call, and pairs of an event to cancel and what to call with it."""
_LAST_IN_THE_INSTANT = 100  # SimPy's ordinary events have priority 1


class Processes:
    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self.cancellable: dict[simpy.Process | None, Undo] = {}

    def undo_list(self) -> Undo | None:
        """Where the running task notes how to take back what it starts; None if nothing can cancel it."""
        return self.cancellable.get(self._env.active_process) if self.cancellable else None

    def cancel_with_task(self, event: Any, also: Callable[[], object] | None = None) -> Any:
        """Cancel this transfer or job if the running task is cancelled first. It returns the event."""
        if (undo := self.cancellable.get(self._env.active_process)) is not None:
            # A task may run for as long as the stage, and its old events must not keep their models alive.
            while undo and type(last := undo[-1]) is tuple and last[0].callbacks is None:
                undo.pop()
            undo.append((event, also))
        return event

    def start(self, task: Process | simpy.Event, undo: Undo | None = None) -> simpy.Event:
        if isinstance(task, simpy.Event):
            return task
        process = self._env.process(task)
        if undo is not None:
            self.cancellable[process] = undo
            process.callbacks.append(self._forget)
            undo += [task.close, lambda: self._forget(process)]
        return process

    def all(self, tasks: Iterable[Process | simpy.Event]) -> simpy.Event:
        undo = self.undo_list()
        events = [self.start(task, undo) for task in tasks]
        waiting = [event for event in events if not event.processed]
        done, left = self._env.event(), len(waiting)

        def count(_: object) -> None:
            nonlocal left
            left -= 1
            if left <= 0:
                done.succeed([event.value for event in events])

        for event in waiting:
            event.callbacks.append(count)
        if not waiting:
            count(None)
        return done

    def gather(self, tasks: Iterable[Process], deadline: Deadline, quorum: int | None) -> simpy.Event:
        if deadline is None and not quorum:
            return self.all(tasks)
        tasks = list(tasks)
        if quorum and quorum > len(tasks):
            raise RunError(f"a quorum of {quorum} can never be met, as only {len(tasks)} were asked")
        return self.start(self._gather(tasks, deadline, 1 if quorum is None else quorum), self.undo_list())

    def _gather(self, tasks: list[Process], deadline: Deadline, quorum: int) -> Process:
        env, outer = self._env, self.undo_list()
        undos: list[Undo] = [[] for _ in tasks]
        events = [self.start(task, undo) for task, undo in zip(tasks, undos, strict=True)]
        if outer is not None:
            outer += [partial(_take_back, undo) for undo in undos]
        quorate, complete, answered, asked = env.event(), env.event(), 0, len(events)

        def count(_: object) -> None:
            nonlocal answered
            answered += 1
            if answered == quorum:
                quorate.succeed()
            if answered == asked:
                complete.succeed()

        for event in events:
            event.callbacks.append(count)
        if not events:
            return []
        if deadline is not None:
            yield complete | (deadline if isinstance(deadline, simpy.Event) else env.timeout(deadline))
        if quorum:
            yield quorate
        yield EndOfInstant(env)
        results = [event.value for event in events if event.triggered]
        for event, undo in zip(events, undos, strict=True):
            if not event.triggered:
                _take_back(undo)
            elif outer is None:
                undo.clear()  # It can no longer be undone, and would keep old models alive.
        return results

    def _forget(self, process: Any) -> None:
        self.cancellable.pop(process, None)


def _take_back(undo: Undo) -> None:
    while undo:
        if type(entry := undo.pop()) is not tuple:
            entry()
        elif (event := entry[0]).callbacks is not None:
            event.cancel()
            # With its callbacks, it and its task would keep each other, and their models, alive.
            event.callbacks.clear()
            if entry[1]:
                entry[1]()


class EndOfInstant(simpy.Event):
    """Fires after all else at this time, so that whoever answers just as a round closes is counted."""

    def __init__(self, env: simpy.Environment, delay: float = 0) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        env.schedule(self, _LAST_IN_THE_INSTANT, delay)  # type: ignore[arg-type]
