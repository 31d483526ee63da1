"""Variants of one scenario, each timed to the same goal."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from netsim.errors import InputError, RunError
from netsim.federation import Setup
from netsim.federation.cache import Answers
from netsim.scenario.resolving import check, prepare
from netsim.scenario.sweep import assign, split_key
from netsim.scenario.validation import validate
from netsim.study.points import Study
from netsim.study.simulate import Run, simulate
from netsim.units import show
from netsim.usercode import explain

LUCKS = 5


@dataclass
class Plan:
    """An answer, and the simulations behind it."""

    sentences: list[str]
    trials: pd.DataFrame
    """One row for each thing tried: `choice`, `time_s` (empty if it missed the goal) and `note`."""
    best: Any = None
    """The bandwidth in bit/s, or the name of the best choice. None if nothing reaches the goal."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The settings that put the answer into the scenario, for `netsim.run` or `--set`."""

    def __str__(self) -> str:
        return "\n".join(self.sentences)


class Trial(NamedTuple):
    seconds: float
    """To the goal; infinite if it was missed."""
    note: str = ""
    busiest: tuple[str, float] = ("", 0.0)


class Trials:
    def __init__(self, study: Study) -> None:
        point = study.points[0]
        self.scenario, self.table, self._folder = point.scenario, study.tables[0], study.source.folder
        self.base = point.prepared()
        self.target = self.scenario.evaluation.target
        if self.target is not None and point.timing_only:
            raise InputError(
                "evaluation.target needs real data and a real model; remove it to plan the time to finish"
            )
        self._answers: Answers = {}
        self._functions, self._declared = study.functions, point.timing_only

    @property
    def goal(self) -> str:
        if self.target is None:
            return "finish"
        return f"reach {self.base.metric.show(self.target, 4)}"

    def with_settings(self, overrides: dict[str, Any]) -> Setup:
        table = self.table
        for key, value in overrides.items():
            table = assign(table, split_key(key), value)
        setup = prepare(validate(table, self._folder, set(), self._functions))
        check(setup, timing_only=False)
        return setup

    def run(self, setup: Setup, limit: float = math.inf) -> Run:
        setup = setup.stopping_at_target(self.target is not None)
        needs_values = self.target is not None or any(stage.protocol.needs_values for stage in setup.stages)
        run = simulate(
            setup,
            self.scenario.traffic,
            self._answers,
            timing_only=self._declared or not needs_values,
            give_up=lambda record: record.latest is not None and record.latest.row["time_s"] > limit,
        )
        if run.error and not isinstance(run.error, RunError):
            raise RunError(explain(run.error)) from run.error
        return run

    def slowest(self, setup: Setup, slowest: Trial, within: float) -> Trial:
        """This trial, or a slower one with other draws of TCP. It stops at the first that is late."""
        for luck in range(1, LUCKS):
            if (tcp := setup.layout.tcp) and slowest.seconds <= within:
                again = replace(setup, layout=replace(setup.layout, tcp=tcp._replace(luck=luck)))
                slowest = max(slowest, self.time(again), key=lambda trial: trial.seconds)
        return slowest

    def time(self, setup: Setup, limit: float = math.inf) -> Trial:
        """Simulate until the goal is met, or the clock has passed `limit`."""
        run = self.run(setup, limit)
        now = run.simulation.env.now
        if run.error:
            return Trial(math.inf, str(run.error))
        if now > limit and not run.record.reached:
            return Trial(math.inf, f"slower than {show(limit, 's')}")
        if self.target is not None and not run.record.reached:
            return Trial(
                math.inf, f"ends at {setup.metric.show(run.record.metrics[-1][setup.metric.name], 4)}"
            )
        if self.target is None and (skipped := run.record.skipped_rounds):
            return Trial(math.inf, f"has no answer in {skipped:,} of its rounds")
        busiest = max(run.simulation.compute_seconds().items(), key=lambda item: item[1], default=("", 0.0))
        return Trial(now, busiest=busiest)


def as_table(trials: dict[str, Trial]) -> pd.DataFrame:
    rows = [
        (name, trial.seconds if math.isfinite(trial.seconds) else math.nan, trial.note)
        for name, trial in trials.items()
    ]
    return pd.DataFrame(rows, columns=["choice", "time_s", "note"])
