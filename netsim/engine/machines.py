"""Nodes that compute: one job at a time each, first come first served."""

import math
from collections.abc import Iterator
from typing import Any

from netsim.engine.clock import Clock, Timer
from netsim.errors import RunError


class Machine:
    __slots__ = ("busy", "first", "last", "name", "outages")

    def __init__(self, name: str) -> None:
        self.name = name
        self.busy = 0.0
        self.outages = 0
        # The queue is linked through its jobs: an empty deque for each of 100,000 nodes would take 60 MB.
        self.first: Computation | None = None
        self.last: Computation | None = None

    def worked(self) -> float:
        job = self.first
        if job is None or job.ticket is None:
            return self.busy
        return self.busy + max(0.0, job._left - (job._finish - job.env.now))


class Computation(Timer):
    """Succeeds with its value when the work is done. It has a ticket while it runs."""

    _row: list | None = None  # from when it first ran
    _next: "Computation | None" = None
    _ended = False
    _finish: float

    def __init__(self, machines: "Machines", machine: Machine, seconds: float, kind: str, value: Any) -> None:
        self.env = machines.clock
        self.callbacks = [Computation._complete]
        self.machine = machine
        self.kind = kind
        self._machines = machines
        self._left = seconds
        self._result = value

    def cancel(self) -> None:
        """Frees the node, and the event never happens. It does nothing to a job that has ended."""
        if not self._ended:
            self._pause()
            self._result = None
            self._end("cancelled" if self._left else "done")

    def _run(self) -> None:
        now = self.env._now
        if self._row is None:
            self._row = [self.machine.name, self.kind, now, now, ""]
            if self._machines.trace:
                self._machines.log.append(self._row)
        self._finish = now + self._left
        self.fire_at(self._finish)

    def _pause(self) -> None:
        if self.ticket is not None:
            self.revoke()
            left = min(self._finish - self.env.now, self._left)
            self.machine.busy += self._left - left
            self._left = left

    def _complete(self) -> None:
        self._value = self._result
        self.machine.busy += self._left
        self._end("done")

    def _end(self, status: str) -> None:
        self._ended = True
        if self._row:
            self._row[3], self._row[4] = self.env._now, status
        machine = self.machine
        if machine.first is self:
            job, self._next = self._next, None
            while job and job._ended:
                job = job._next
            machine.first = job
            if not job:
                machine.last = None
            elif not machine.outages:
                job._run()


class Machines(dict[str, Machine]):
    """Every node that has computed or been out, by name."""

    def __init__(self, clock: Clock, trace: bool) -> None:
        self.clock = clock
        self.trace = trace
        self.log: list[list] = []

    def __missing__(self, node: str) -> Machine:
        machine = self[node] = Machine(node)
        return machine

    def compute(self, node: str, seconds: float, kind: str, value: Any = None) -> Computation:
        """Queues `seconds` of work at a node. It pauses while the node is out."""
        if not 0 <= seconds < math.inf:
            raise RunError(f"{node} cannot compute for {seconds} s; a time must be finite, and zero or more")
        machine = self[node]
        job = Computation(self, machine, seconds, kind, value)
        if machine.last:
            machine.last._next = job
        else:
            machine.first = job
            if not machine.outages:
                job._run()
        machine.last = job
        return job

    def count_outage(self, node: str, change: int) -> None:
        """Notes that an outage has begun (1) or ended (−1)."""
        machine = self[node]
        machine.outages += change
        if job := machine.first:
            if not machine.outages and job.ticket is None:
                job._run()
            # A job that ends in this very instant has made it.
            elif machine.outages and job.ticket is not None and job._finish > self.clock.now:
                job._pause()

    def current_jobs(self) -> Iterator[Computation]:
        return (machine.first for machine in self.values() if machine.first)

    def cancel_all(self) -> None:
        for machine in self.values():
            machine.outages += 1  # or each waiting job would start as the one before it was cancelled
            while machine.first:
                machine.first.cancel()
            machine.outages -= 1
