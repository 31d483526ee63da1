"""What the answer needs from re-timing: the causes, the break-evens and the time over TCP."""

from contextlib import suppress
from functools import partial
from statistics import fmean

import pandas as pd

from netsim.engine import Tcp
from netsim.errors import InputError
from netsim.federation.cache import Answers
from netsim.report.comparison import BROKEN, Comparison
from netsim.report.trends import Flip, flips
from netsim.results.outcome import Row
from netsim.results.results import Results
from netsim.scenario.resolving import prepare
from netsim.scenario.sweep import assign, split_key
from netsim.scenario.validation import validate
from netsim.study.causes import find_causes
from netsim.study.points import Study
from netsim.study.reliefs import without_runtime
from netsim.study.retiming import Budget, Stopwatch, Untimed, World, cost_of, time_again

_BUDGET = 60_000
"""For the causes, and again for the break-evens. Each is a second or two at most."""
_TIMINGS_FOR_A_CAUSE = 6
_MOST_TCP_BYTES = 25e6
"""About a quarter of a second of TCP's events. Four times as many would have it load its compiled form."""


def findings(study: Study, answers: Answers, results: Results) -> Row:
    compared = Comparison.of(results)
    timer = _Timer(study, compared, answers)
    runs = [run for run in compared.featured_runs if timer.is_timed(run)]
    featured = runs[:1] == [compared.featured["run"]]
    # First, since it may fill in answers that the causes need.
    runtime = timer.runtime(runs[0]) if featured else {}
    causes = [timer.causes(run, _BUDGET / len(runs)) for run in runs]
    budget = Budget(_BUDGET)
    return {
        "causes": list(filter(None, causes)),
        "break_evens": list(filter(None, (timer.break_even(flip, budget) for flip in flips(compared)))),
        "over_tcp": timer.over_tcp(runs[0]) if featured else {},
    } | ({"without_runtime": runtime} if runtime else {})


class _Timer:
    def __init__(self, study: Study, compared: Comparison, answers: Answers) -> None:
        self._study, self._compared, self._answers = study, compared, answers

    def is_timed(self, run: int) -> bool:
        row = self._compared.run(run)
        return row["status"] not in BROKEN and row["time_s"] > 0 and row["time_to_target_s"] != 0

    def causes(self, run: int, allowed: float) -> Row:
        watch = self._stopwatch(run)
        watch.keep_within(watch.sent * allowed / (_TIMINGS_FOR_A_CAUSE * watch.cost(watch.world)))
        budget = Budget(max(allowed, _TIMINGS_FOR_A_CAUSE * watch.cost(watch.world) * watch.stretched))
        found, layout = find_causes(watch, budget), watch.world.setup.layout
        by_default = layout.star and self._study.points[run].scenario.network.hub_bandwidth is None
        if found and by_default and layout.coordinator not in layout.agencies:
            found["default_link"] = layout.coordinator
        return found

    def runtime(self, run: int) -> Row:
        """The time without the framework's own. Where that changes what arrives, the app runs once more."""
        if all(each.without_runtime() == each for each in self._study.points[run].scenario.protocols):
            return {}
        watch = self._stopwatch(run)
        with suppress(Untimed):
            return watch.span() | {"time_s": watch.time_even_if_it_trains(without_runtime(watch.world))}
        return {}

    def over_tcp(self, run: int) -> Row:
        watch = self._stopwatch(run)
        layout = watch.world.setup.layout
        if layout.tcp or not watch.sent:
            return {}
        watch.keep_within(_MOST_TCP_BYTES)
        with suppress(Untimed):
            seconds, _ = watch.time(watch.world.with_layout(tcp=Tcp(server=layout.coordinator)), Budget(1))
            return watch.span() | {"time_s": seconds}
        return {}

    def break_even(self, flip: Flip, budget: Budget) -> Row:
        """The value of the swept key at which two competitors' mean times are equal."""
        from scipy.optimize import brentq

        # A time is close to a straight line in a delay, and in one over a rate.
        straight = (lambda rate: 1 / rate) if str(flip.key.unit).endswith("/s") else float
        known = {straight(value): gap for value, gap in zip(flip.between, flip.gaps, strict=True)}

        times: dict[float, float] = {}

        def gap(place: float) -> float:
            if place in known:
                return known[place]
            time = partial(self._time_with, flip.key.column, f"{straight(place)!r} {flip.key.unit}", budget)
            times[place], second = (
                fmean(map(time, self._compared.sound_runs(point))) for point in flip.points
            )
            return times[place] - second

        with suppress(Untimed, InputError):
            even = brentq(gap, *known, xtol=1e-300, rtol=1e-5)
            runs = [int(self._compared.points["run"][point]) for point in flip.points]
            return {"runs": runs, "value": straight(even)} | (
                {"time_s": times[even]} if even in times else {}
            )
        return {}

    def _time_with(self, key: str, value: str, budget: Budget, run: int) -> float:
        study, row = self._study, self._compared.run(run)
        if budget.left <= 0:
            raise Untimed
        table = assign(study.tables[run], split_key(key), value)
        scenario, raced = (
            validate(table, study.source.folder, set(), study.functions),
            pd.notna(row["target"]),
        )
        setup = prepare(scenario).stopping_at_target(raced)
        budget.spend(cost_of(setup, row["messages"], row["bytes_sent"]))
        again = time_again(World(setup, scenario.traffic), self._answers, scored=raced)
        if raced and not again.record.reached:
            raise Untimed
        return again.simulation.env.now

    def _stopwatch(self, run: int) -> Stopwatch:
        row, steps = self._compared.run(run).to_dict(), self._compared.rows("metrics", run)
        return Stopwatch(self._study.points[run], row, steps, self._answers)
