"""SimPy's environment, with events that can be called off and with flows that progress between events."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import simpy
from simpy.events import NORMAL, Event, EventPriority

from netsim.engine.max_min import MaxMin

# Outages and changes of rate come first in their instant, so that all that happens then sees them.
_AMBIENT = EventPriority(-1)
_LAST = EventPriority(1000)


class Clock(simpy.Environment):
    """Run it with `advance`: SimPy's own `run` and `step` know nothing of flows."""

    def __init__(self) -> None:
        super().__init__(0.0)
        self.ambient = 0  # how many ambient calls are scheduled
        self._revoked: set[int] = set()

    def fire_at(self, time: float, event: Event) -> int:
        """Schedules the event's callbacks, and returns a ticket for `revoke`."""
        ticket = next(self._eid)
        heappush(self._queue, (time, NORMAL, ticket, event))
        return ticket

    def call_at(self, time: float, action: Callable[[], object]) -> int:
        return self.fire_at(time, self._call(action))

    def call_last(self, time: float, action: Callable[[], object]) -> int:
        """Like `call_at`, but after all else that happens at that time."""
        ticket = next(self._eid)
        heappush(self._queue, (time, _LAST, ticket, self._call(action)))
        return ticket

    def call_ambient(self, time: float, action: Callable[[], object]) -> None:
        """Schedules a change in the surroundings, which is no reason to keep a run going."""
        self.ambient += 1
        heappush(self._queue, (time, _AMBIENT, next(self._eid), self._call(action)))

    def revoke(self, ticket: int) -> None:
        self._revoked.add(ticket)

    def is_idle(self) -> bool:
        """Whether nothing but ambient calls is scheduled."""
        return len(self._queue) == self.ambient + len(self._revoked)

    def advance(
        self, until: Event, sharing: MaxMin, drained: Callable[[Any], None], is_stuck: Callable[[], bool]
    ) -> bool:
        """Runs until `until` has happened, and says whether it has.

        `drained` gets each flow that is done. `is_stuck` is asked after each ambient call.
        """
        queue, revoked, changed, alarms = self._queue, self._revoked, sharing.changed, sharing.alarms
        now = self._now
        while until.callbacks is not None:
            time = queue[0][0] if queue else math.inf
            if time > now:
                if changed:
                    sharing.settle(now)
                if alarms and alarms[0][0] <= time:
                    self._now = now = alarms[0][0]
                    for flow in sharing.finish(now):
                        drained(flow)
                    continue
                if time == math.inf:
                    return False
            _, priority, ticket, event = heappop(queue)
            if revoked and ticket in revoked:
                revoked.remove(ticket)
                continue
            self._now = now = time
            callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
            for callback in callbacks:
                callback(event)
            if not event._ok and not event.defused:
                raise event.value  # type: ignore[misc]
            if priority is _AMBIENT:
                self.ambient -= 1
                if is_stuck():
                    return False
        return True

    def schedule(self, event: Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        if not delay >= 0:  # SimPy accepts NaN, which would disorder the queue
            raise ValueError(f"a delay must be zero or more seconds, not {delay}")
        if delay < math.inf:
            heappush(self._queue, (self._now + delay, priority, next(self._eid), event))

    def _call(self, action: Callable[[], object]) -> Event:
        event = Event(self)
        event._ok = True
        event.callbacks.append(lambda _: action())  # type: ignore[arg-type]
        return event
