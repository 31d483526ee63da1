"""One choice across the seeds: its typical and its bad case, and whether it keeps the scenario's sites."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from statistics import fmean

from netsim.errors import some
from netsim.planning.trials import Overrides, Trial, Trials

_KEPT = 0.9
"""The share of its updates that an agency must keep."""


class Option:
    """Each seed is simulated when it is first asked for. The model must hold the sites that `reference`'s does."""

    def __init__(
        self, trials: Trials, name: str, settings: Overrides, reference: "Option | None" = None
    ) -> None:
        self.trials, self.name, self.settings, self.reference = trials, name, settings, reference
        self.results: dict[int, Trial] = {}
        self.missed: dict[int, Trial] = {}
        self.pending = dict.fromkeys(trials.seeds)
        self.times: list[float] = []
        """Of its results, the shortest first. A race asks for their median after every trial."""
        self.remark = ""

    def under(self, seed: int, limit: float = math.inf) -> Trial:
        if seed not in self.results:
            self.trials.watch(f"Trying {self.name}, seed {seed}")
            trial = self.trials.time(self.settings, seed, limit)
            if math.isfinite(trial.time_s) and (breach := self.breach(trial, seed)):
                trial = Trial(note=breach, random=trial.random)
            self.add(trial, [seed] if trial.random else self.pending)
        return self.results[seed]

    def add(self, trial: Trial, seeds: Iterable[int]) -> None:
        for seed in list(seeds):
            del self.pending[seed]
            self.results[seed] = trial
            insort(self.times, trial.time_s)
            if trial.note:
                self.missed[seed] = trial

    def breach(self, trial: Trial, seed: int) -> str:
        """How a run that got to its end has done so on other terms than the scenario's."""
        trials, reference = self.trials, self.reference
        everyone = all(trial.updates.get(site, 0) >= trial.steps for site in trials.base.trainers)
        if not reference or (everyone and not trials.base.stages[1:]):
            return ""
        short = self._short(trial, reference.under(seed))
        if short and trials.scenario.outage:
            # Any change of pace moves the rounds that outages strike, which is not the choice's doing.
            calm = (trials.time(option.settings | {"outage": []}, seed) for option in (self, reference))
            short = self._short(*calm)
        return f"leaves out updates of {some(short, 3)}" if short else ""

    def _short(self, trial: Trial, reference: Trial) -> list[str]:
        if not reference.updates:
            return []
        trials, even = self.trials, fmean(reference.updates.values())
        open_ended = trials.target is not None or trials.scenario.evaluation.until
        length = min(1, trial.steps / reference.steps) if open_ended else 1
        # Where others take its place, as under a quorum, the protocol has chosen so; but the planned site must stay.
        replaced = sum(trial.updates.values()) >= length * sum(reference.updates.values()) - 1e-9
        return [
            site
            for site, count in reference.updates.items()
            if (site == trials.question.site or not replaced)
            and trial.updates.get(site, 0) < _KEPT * math.floor(length * min(count, even))
        ]

    def complete(self) -> "Option":
        for seed in self.trials.seeds:
            self.under(seed)
        return self

    @property
    def misses(self) -> bool:
        """Whether it has already missed the goal in more seeds than the confidence allows."""
        return len(self.missed) > self.trials.spare

    @property
    def fails(self) -> bool:
        """Likewise, however long it may take."""
        return len(self.times) - bisect_left(self.times, math.inf) > self.trials.spare

    @property
    def random(self) -> bool:
        return any(trial.random for trial in self.results.values())

    def has(self, figure: str) -> bool:
        return any(getattr(trial, figure) is not None for trial in self.results.values())

    def typical(self, figure: str = "time_s") -> float:
        return self._ranked(figure)[(len(self.results) - 1) // 2]

    def bad(self, figure: str = "time_s") -> float:
        """What it is no worse than, in the stated share of all seeds."""
        return math.nan if self.pending else self._ranked(figure)[-1 - self.trials.spare]

    def _ranked(self, figure: str) -> list[float]:
        """From the best to the worst, which is a run that has no such figure."""
        if figure == "time_s":
            return self.times
        values: Iterable[float | None] = (getattr(trial, figure) for trial in self.results.values())
        rising = figure == "utilisation"
        worst = -math.inf if rising else math.inf
        return sorted((worst if value is None else value for value in values), reverse=rising)
