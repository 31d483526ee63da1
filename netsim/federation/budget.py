"""`evaluation.until`: the same simulated time for every competitor."""

from dataclasses import replace

from netsim.engine import Simulation
from netsim.errors import InputError, RunError
from netsim.federation.cache import Cache
from netsim.federation.processes import EndOfInstant, Process
from netsim.federation.protocol import MOST_OPERATIONS
from netsim.federation.record import Record
from netsim.federation.setup import Stage
from netsim.units import show

# Ten rounds of a tenth of the budget may add up to a hair more than all of it.
_ROUNDING = 1e-12
_FIRST_LOOK = 1024


def within_budget(stages: list[Stage], until: float | None) -> list[Stage]:
    """Only the last stage goes on to the budget, or those after it would never start."""
    if until is None or not stages:
        return stages
    protocol = stages[-1].protocol.without_default_cap()
    if protocol.is_uncapped and stages[-1].training.schedule == "cosine":
        raise InputError(
            f'training.schedule = "cosine" has to know when training ends, and under evaluation.until it cannot; '
            f"state protocol.{protocol.cap}"
        )
    return [*stages[:-1], replace(stages[-1], protocol=protocol)]


def end_at(until: float, simulation: Simulation, cache: Cache, record: Record) -> Process:
    env = simulation.env
    yield EndOfInstant(env, until)
    while (soon := env.peek()) <= until * (1 + _ROUNDING):
        yield EndOfInstant(env, soon - env.now)
    # A rehearsal is slower than the run that it is for, so it goes on to the end of its stage.
    if record.halted or cache.provisional:
        return
    if record.skipped_rounds == record.snapshots:
        skipped = f", as all {record.snapshots:,} rounds had too few answers" if record.snapshots else ""
        raise RunError(f"there was no model yet at evaluation.until = {show(until, 's')}{skipped}")
    record.evaluate_latest()
    record.halt()


class Pace:
    """Stops a stage whose steps turn out so short that it would never get to the budget."""

    def __init__(self, until: float, simulation: Simulation) -> None:
        self._until, self._simulation = until, simulation
        self._next, self._last = _FIRST_LOOK, (simulation.env.now, simulation.messages)

    def check(self, steps: int) -> None:
        if steps < self._next:
            return
        (then, before), now = self._last, self._simulation.env.now
        operations = steps + self._simulation.messages - before
        if now < self._until and operations * (self._until - now) > MOST_OPERATIONS * (now - then):
            raise RunError(
                f"{steps:,} steps took {show(now - then, 's')}, so evaluation.until = {show(self._until, 's')} "
                f"is past the limit of {MOST_OPERATIONS:,} messages and steps; shorten it, or state the rounds"
            )
        self._next *= 2
