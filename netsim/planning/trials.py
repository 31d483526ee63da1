"""Variants of one scenario, each made from the `--set` options that would run it, and timed to one goal."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from netsim.errors import InputError, RunError
from netsim.federation import Setup
from netsim.federation.cache import Answers
from netsim.planning.confidence import evidence_for
from netsim.scenario.plan import PlanSettings
from netsim.scenario.resolving import check, prepare
from netsim.scenario.schema import Scenario
from netsim.scenario.sweep import expand
from netsim.scenario.validation import validate
from netsim.seeds import noting_draws
from netsim.study.costs import cost, energy
from netsim.study.points import Study
from netsim.study.simulate import Run, simulate
from netsim.units import show
from netsim.usercode import explain

Overrides = dict[str, Any]


class Trial(NamedTuple):
    """One variant under one seed."""

    time_s: float = math.inf
    """To the target, or the end. Infinite if it did not get there, or broke the scenario's terms."""
    note: str = ""
    """Why it misses the goal, if it does."""
    cost: float | None = None
    energy_j: float | None = None
    utilisation: float | None = None
    epsilon: float | None = None
    steps: int = 0
    updates: Mapping[str, int] = {}
    """How many of each agency's are in the final model."""
    busiest: tuple[str, float] = ("", 0.0)
    random: bool = True
    """Whether another seed could give another result."""


class Trials:
    def __init__(self, study: Study, question: PlanSettings, watch: Callable[[str], object]) -> None:
        point = study.points[0]
        self.question, self.scenario, self.table = question, point.scenario, study.tables[0]
        self.overrides, self.base, self.watch = study.overrides, point.prepared(), watch
        self.target = self.scenario.evaluation.target
        if self.target is not None and point.timing_only:
            raise InputError(
                "evaluation.target needs real data and a real model; remove it to plan the time to finish"
            )
        self.seeds, self.spare, self.confidence = evidence_for(question, self.scenario.seed)
        self._study, self._declared = study, point.timing_only
        self._answers: Answers = {}

    def with_own(self, settings: Overrides) -> Overrides:
        """The user's overrides and then these, of which a whole table stands for the user's keys in it."""
        tables = tuple(f"{key}." for key in settings)
        return {key: value for key, value in self.overrides.items() if not key.startswith(tables)} | settings

    def variant(self, settings: Overrides) -> tuple[Scenario, Setup]:
        source = self._study.source
        (choice,) = expand(source.table, self.with_own(settings))
        scenario = validate(choice.table, source.folder, set(), self._study.functions)
        setup = prepare(scenario)
        check(setup, self._declared, scenario.traffic)
        return scenario, setup

    def run(self, setup: Setup, scored: bool, limit: float = math.inf) -> Run:
        needs_values = scored or any(stage.protocol.needs_values for stage in setup.stages)
        run = simulate(
            setup,
            self.scenario.traffic,
            self._answers,
            timing_only=self._declared or not needs_values,
            give_up=lambda record: record.latest is not None and record.latest.row["time_s"] > limit,
        )
        if isinstance(run.error, InputError):
            raise run.error
        if run.error and not isinstance(run.error, RunError):
            raise RunError(explain(run.error)) from run.error
        return run

    def time(self, settings: Overrides, seed: int, limit: float = math.inf) -> Trial:
        """Simulate until the goal is met, or the clock has passed `limit`."""
        try:
            scenario, setup = self.variant(settings | {"seed": seed})
        except InputError as error:
            return Trial(note=str(error))
        raced = self.target is not None
        # Utilisation is that of the whole run, as the table of sites has it.
        whole = not raced or self.question.utilisation is not None
        with noting_draws() as draws:
            run = self.run(setup if whole else setup.stopping_at_target(True), raced, limit)
        failure = self._failure(run, limit)
        trial = Trial(note=failure) if failure else self._measure(run, scenario)
        return trial._replace(random=bool(draws) or run.cache.keyed or self._setup_is_random)

    @cached_property
    def _setup_is_random(self) -> bool:
        base, functions = self.base, self._study.functions.found.values()
        if (base.dataset and not base.dataset.declared) or any("seed" in f.mentions for f in functions):
            return True
        # Rates and graphs are drawn once and kept, so their draws cannot be noted.
        others = (prepare(self.scenario.model_copy(update={"seed": seed})) for seed in self.seeds[1:])
        return self.scenario.network.topology in ("erdos-renyi", "regular") or any(
            (other.layout.links, other.speeds) != (base.layout.links, base.speeds) for other in others
        )

    def _failure(self, run: Run, limit: float) -> str:
        record, now, metric = run.record, run.simulation.env.now, run.setup.metric
        if run.error or record.reached:
            return str(run.error or "")
        if now > limit:
            return f"slower than {show(limit, 's')}"
        if self.target is not None:
            return f"ends at {metric.show(record.metrics[-1][metric.name], 4)}"
        if record.skipped_rounds:
            return f"has no answer in {record.skipped_rounds:,} of its rounds"
        timed = self.question.within is not None or self.question.find != "bandwidth"
        return "is ended by evaluation.until" * (timed and now >= (run.setup.evaluation.until or math.inf))

    def _measure(self, run: Run, scenario: Scenario) -> Trial:
        record, setup, whole = run.record, run.setup, run.simulation.usage()
        used, updates, trainers = record.used_to_target or whole, Counter[str](), set(setup.trainers)
        for (*_, site, shard), _ in record.counted():
            updates.update(filter(shard.origins().get, shard.origins()) if record.releases else [site])
        if setup.stages[0].protocol.pooled:
            trainers = {site for *_, site, _ in record.trainings}
        shares = [whole.compute_s.get(site, 0) / (whole.time_s or 1) for site in trainers]
        utilisation, wanted = fmean(shares or [0]), self.question.utilisation
        late, idle = used.time_s > (self.question.within or math.inf), utilisation < (wanted or 0)
        return Trial(
            used.time_s,
            "too late" if late else "waits too much" if idle else "",
            cost(used, setup, scenario),
            energy(used, scenario),
            utilisation if wanted else None,
            record.metrics[-1].get("epsilon"),
            record.snapshots,
            updates,
            max(used.compute_s.items(), key=lambda item: item[1], default=("", 0.0)),
        )
