"""Timing a finished run again with something changed. It never trains, and it keeps to a budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from netsim.federation import Setup
from netsim.federation.cache import Answers
from netsim.federation.record import Record
from netsim.results.outcome import Row
from netsim.scenario.schema import Traffic
from netsim.study.points import Point
from netsim.study.simulate import Run, simulate


class Untimed(Exception):
    """Only training again could tell the time, or the budget is spent."""


class World(NamedTuple):
    setup: Setup
    traffic: list[Traffic]

    def with_setup(self, **changes: Any) -> "World":
        return self._replace(setup=replace(self.setup, **changes))

    def with_layout(self, **changes: Any) -> "World":
        return self.with_setup(layout=replace(self.setup.layout, **changes))

    def with_protocols(self, change: Callable[[Any], Any]) -> "World":
        return self.with_setup(
            stages=[replace(each, protocol=change(each.protocol)) for each in self.setup.stages]
        )


@dataclass
class Budget:
    """In units of what one message of a round costs the simulator, so that no answer depends on the host."""

    left: float

    def spend(self, cost: float) -> None:
        if self.left <= 0 or cost > _OVERDRAFT:
            raise Untimed
        self.left -= cost


_OVERDRAFT = 60_000
"""The most that one simulation may cost: about a round of 15,000 agencies."""
_LIKE_PACE, _MOST_STRETCH = 1.2, 6
"""First steps stand for a run if their mean time is this near its own. More are timed to find such."""


def cost_of(setup: Setup, messages: float, sent: float) -> float:
    """From the engine's measured speeds. Swaps between neighbours are cheap, and TCP plays a message in pieces."""
    if setup.layout.tcp:
        messages = 6 * messages + min(sent / 30e3, 40 * messages)
    elif setup.stages and not any(stage.protocol.coordinated for stage in setup.stages):
        messages /= 4
    return 100 + 2 * len(setup.layout.links) + messages


def time_again(
    world: World,
    answers: Answers,
    *,
    scored: bool,
    last: Row | None = None,
    may_train: bool = False,
) -> Run:
    """To the end, or to the stage and step of `last`. If `scored`, with the evaluations that earlier runs made."""

    def is_there(record: Record) -> bool:
        assert record.latest is not None and last is not None
        return (record.latest.row["stage"], record.latest.row["step"]) >= (last["stage"], last["step"])

    reads = scored or any(stage.protocol.needs_values for stage in world.setup.stages)
    run = simulate(
        *world, answers, timing_only=not reads, may_train=may_train, give_up=is_there if last else None
    )
    if run.error or (last and not is_there(run.record)):
        raise Untimed
    return run


class Stopwatch:
    """Times one run in other worlds, always over the same work: to its target, to its end, or for its first steps."""

    def __init__(self, point: Point, row: Row, steps: pd.DataFrame, answers: Answers) -> None:
        setup = point.prepared()
        # A budget also decides where training is cut into steps, so it is moved out of the way and not dropped.
        until = setup.evaluation.until and 10 * setup.evaluation.until
        unbounded = setup.evaluation.model_copy(update={"stop": False, "until": until})
        self.world = World(replace(setup, evaluation=unbounded), point.scenario.traffic)
        self.to_target = row["status"] == "reached"
        self.seconds = row["time_to_target_s" if self.to_target else "time_s"]
        self.sent = row["bytes_to_target" if self.to_target else "bytes_sent"]
        self._steps = steps[steps["time_s"] <= self.seconds].to_dict("records")
        self._last: Row | None = None
        self.stretched = self._atypical = False
        self._messages_per_byte = row["messages"] / (row["bytes_sent"] or 1)
        self._run, self._answers = point.run, answers
        if self._steps and (self.to_target or setup.evaluation.until is not None):
            self._end_at(self._steps[-1])

    def cost(self, world: World) -> float:
        return cost_of(world.setup, self._messages_per_byte * self.sent, self.sent)

    def keep_within(self, sent: float) -> None:
        """Leaves out the steps after so many bytes, but none that sends nothing more than the first.

        Where those go at another pace than the whole, as before a late outage, it keeps more if that will do.
        """
        if not self._steps or self.sent <= (most := max(sent, self._steps[0]["bytes_sent"])):
            return
        cut = sum(step["bytes_sent"] <= most for step in self._steps) - 1
        pace = self.seconds / len(self._steps)
        ends = (
            step
            for count, step in enumerate(self._steps[cut:], cut + 1)
            if step["bytes_sent"] <= _MOST_STRETCH * most
            and pace / _LIKE_PACE <= step["time_s"] / count <= pace * _LIKE_PACE
        )
        typical = next(ends, None)
        last = typical or self._steps[cut]
        self.stretched, self._atypical = last is not self._steps[cut], typical is None
        if last["time_s"] < self.seconds:
            self.to_target = False
            self._end_at(last)

    def time(self, world: World, budget: Budget) -> tuple[float, Run]:
        budget.spend(self.cost(world))
        try:
            run = time_again(world, self._answers, scored=self.to_target, last=self._last)
            as_before = run.record.latest and run.record.reached is run.record.latest.row
        except Untimed:
            if not self.to_target:
                raise
            run, as_before = time_again(world, self._answers, scored=False, last=self._last), False
        # Where timing changes what is learned, the same steps need not end at the target.
        self.to_target = self.to_target and bool(as_before)
        return run.simulation.env.now, run

    def time_even_if_it_trains(self, world: World) -> float:
        return time_again(
            world, self._answers, scored=True, last=self._last, may_train=True
        ).simulation.env.now

    def span(self) -> Row:
        """What the times are of."""
        span = {"run": self._run, "own_s": float(self.seconds), "to_target": self.to_target}
        if self._last and not self.to_target:
            span |= {key: self._last[key] for key in ("stage", "step", "step_unit")}
        return span | ({"atypical": True} if self._atypical else {})

    def _end_at(self, step: Row) -> None:
        self._last, self.seconds, self.sent = step, step["time_s"], step["bytes_sent"]
