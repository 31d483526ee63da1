"""SimPy's environment, with events that can be called off and with flows that progress between events."""

import math
from collections.abc import Callable
from heapq import heappop, heappush

import simpy
from simpy.core import EmptySchedule, StopSimulation
from simpy.events import NORMAL, Event, EventPriority

# Outages and changes of rate come first in their instant, so that all that happens then sees them.
_FIRST = EventPriority(-1)
LAST = EventPriority(1000)


class Timer(Event):
    """An event that is set for a time, and can be called off until then."""

    env: "Clock"
    _ok = True
    ticket: int | None = None

    def fire_at(self, time: float, priority: EventPriority = NORMAL) -> None:
        clock = self.env
        self.ticket = ticket = next(clock._eid)
        heappush(clock._queue, (time, priority, ticket, self))

    def revoke(self) -> None:
        if self.ticket is not None:
            self.env._revoked.add(self.ticket)
            self.ticket = None


class Ambient(Timer):
    """A change in the surroundings, which is no reason to keep a run going. It can be set again and again."""

    def __init__(self, clock: "Clock") -> None:
        self.env = clock

    def call_at(self, time: float, action: Callable[[], object]) -> None:
        """In place of any call that it was set for."""
        if self.ticket is None:
            self.env.ambient += 1
        else:
            self.revoke()
        self._action, self.callbacks = action, [Ambient._happen]
        self.fire_at(time, _FIRST)

    def _happen(self) -> None:
        self.ticket = None
        self._action()
        self.env.ambient -= 1
        if self.env.is_stuck():
            raise EmptySchedule


class Clock(simpy.Environment):
    """Whoever keeps flows sets two hooks. `settle_flows` is called once an instant's events are over, and says
    when a flow may next end; it may set later events. `finish_flows` is called at that time, ahead of its events.
    """

    def __init__(self) -> None:
        super().__init__(0.0)
        self.settle_flows: Callable[[float], float] = lambda now: math.inf
        self.finish_flows: Callable[[float], None] = lambda now: None
        self.is_stuck: Callable[[], bool] = lambda: False  # asked after each ambient call
        self.ambient = 0  # how many ambient calls are scheduled
        self._revoked: set[int] = set()

    def call_at(self, time: float, action: Callable[[], object], priority: EventPriority = NORMAL) -> Timer:
        timer = Timer(self)
        timer.callbacks.append(lambda _: action())  # type: ignore[arg-type]
        timer.fire_at(time, priority)
        return timer

    def is_idle(self) -> bool:
        """Whether nothing but ambient calls is scheduled."""
        return len(self._queue) == self.ambient + len(self._revoked)

    def peek(self) -> float:
        return min(self.settle_flows(self._now), super().peek())

    def step(self, until: Event | None = None) -> None:
        """Ends the flows that are due before the next event, or else processes it.

        With `until`, it steps on until that has happened, which is faster than a call for each step.
        """
        queue, revoked, settle_flows, never = self._queue, self._revoked, self.settle_flows, math.inf
        while True:
            if not queue or queue[0][0] > self._now:
                due = settle_flows(self._now)
                if not queue or due <= queue[0][0]:
                    if due == never:
                        raise EmptySchedule
                    self._now = due
                    self.finish_flows(due)
                    if until is None:
                        return
                    continue
            time, _, ticket, event = heappop(queue)
            if revoked and ticket in revoked:
                revoked.remove(ticket)
            else:
                self._now = time
                callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
                try:
                    for callback in callbacks:
                        callback(event)
                except StopSimulation:
                    # As in SimPy, the others who wait for the event hear of it when the run is resumed.
                    event.callbacks = callbacks[callbacks.index(callback) + 1 :]
                    self.schedule(event, _FIRST)
                    raise
                if not event._ok and not event.defused:
                    raise event.value  # type: ignore[misc]
            if until is None or until.callbacks is None:
                return

    def schedule(self, event: Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        if not delay >= 0:  # SimPy accepts NaN, which would disorder the queue
            raise ValueError(f"a delay must be zero or more seconds, not {delay}")
        if delay < math.inf:
            heappush(self._queue, (self._now + delay, priority, next(self._eid), event))
