"""Notices a run that can never finish, and says who waits for what."""

import gc
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simpy.events import Process

from netsim.engine.clock import Clock
from netsim.engine.machines import Machines
from netsim.engine.outages import Outages
from netsim.engine.post import Post
from netsim.engine.routes import Hop, Router
from netsim.engine.specs import Outage
from netsim.engine.transport import Message
from netsim.errors import some

_CHECK_EVERY = 64
# Two traces or random outages on one route may never be up together, and nothing short of waiting shows it.
_PATIENCE = 100_000  # changes for each source of change, with no byte moving


@dataclass
class Watchdog:
    _clock: Clock
    _router: Router
    _post: Post
    _machines: Machines
    _outages: Outages
    _idle: int = 0
    _next_check: int = _CHECK_EVERY
    _last_seen: tuple[int, list | None] = 0, None

    def is_stuck(self) -> bool:
        """Asked after each change in the surroundings, since those may go on for ever."""
        if not self._clock.is_idle():
            return False
        self._idle += 1
        if self._idle < self._next_check:
            return False
        # A check can take as long as the network is large.
        self._next_check = self._idle + _CHECK_EVERY + self._clock.ambient
        lost = self._outages.lost
        if any(job.machine.name not in lost for job in self._machines.current_jobs()):
            return False
        return all(map(self._doom, self._post.unsent())) or self._has_stalled()

    def _has_stalled(self) -> bool:
        when, before = self._last_seen
        if self._idle - when < _PATIENCE * self._clock.ambient or self._outages.scheduled_returns:
            return False
        state = [(each, self._post.transport.left(each)) for each in self._post.unsent()]
        self._last_seen = self._idle, state
        return state == before

    def explain(self) -> str:
        if blocked := list(self._blocked()):
            return f"the run can never finish: {_listed(blocked)}"
        return f"deadlock: {_listed([*self._unanswered(), *self._processes()] or ['nothing is scheduled'])}"

    def _doom(self, message: Message) -> str | None:
        """Why a message can never arrive, if that is certain."""
        route, lost = message.route, self._outages.lost
        if not self._router.can_avoid(route, lost.__contains__):
            return _for_good(next(lost[hop] for hop in route.hops if hop in lost))
        for hop in route.traced:
            if message.carrier and self._is_silent(hop):
                return f"the trace of the link from {hop.src} to {hop.dst} stays at zero"
        return None

    def _is_silent(self, hop: Hop) -> bool:
        assert hop.trace
        if hop.trace.period == math.inf:
            return self._clock.now >= hop.trace.times[-1] and not hop.trace.rates[-1]
        return not any(hop.trace.rates)

    def _blocked(self) -> Iterator[str]:
        lost = self._outages.lost
        for message in self._post.unsent():
            why = self._doom(message) or "the links of its route are never all up at the same time"
            route = message.route
            yield f"{route.dst} waits for the {message.kind} message from {route.src}, but {why}"
        for job in self._machines.current_jobs():
            if (node := job.machine.name) in lost:
                yield f"the {job.kind} job waits at {node}, but {_for_good(lost[node])}"

    def _unanswered(self) -> Iterator[str]:
        for inbox in self._post.inboxes():
            if silent := [peer for peer in inbox.peers or () if peer not in inbox.payloads]:
                yield f"{inbox.node} waits for step {inbox.tag!r} from {some(silent)}"

    def _processes(self) -> Iterator[str]:
        # SimPy keeps no list of processes, and keeping one would tax every run for the sake of a failed one.
        alive = (each for each in gc.get_objects() if type(each) is Process and each.is_alive)
        places = Counter(_place(process) for process in alive if process.env is self._clock)
        for place, times in sorted(places.items()):
            yield place if times == 1 else f"{place} ({times:,} of them)"


def _place(process: Process) -> str:
    generator: Any = process._generator
    while hasattr(generator.gi_yieldfrom, "gi_frame"):
        generator = generator.gi_yieldfrom
    code, line = generator.gi_code, generator.gi_frame.f_lineno
    target = process.target
    awaited = f"`{target.name}`" if isinstance(target, Process) else f"its {type(target).__name__}"
    return f"`{code.co_name}` waits for {awaited} at {Path(code.co_filename).name}:{line}"


def _for_good(outage: Outage) -> str:
    target = outage.target
    name = target if isinstance(target, str) else f"the link between {target[0]} and {target[1]}"
    return f"{name} is out for good from {outage.start:g} s"


def _listed(reasons: list[str], limit: int = 5) -> str:
    rest = f"; and {len(reasons) - limit:,} more" if len(reasons) > limit else ""
    return "; ".join(reasons[:limit]) + rest
