"""A plan as it is handed back: its sentences, and the table of what was tried."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from netsim.planning.confidence import supported
from netsim.planning.options import Option
from netsim.planning.trials import Overrides, Trials
from netsim.report.wording import listed
from netsim.units import show

_FIGURES: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "time_s": ("time", "takes {}", lambda seconds: show(seconds, "s")),
    "cost": ("cost", "costs {}", lambda money: f"{money:,.2f}" if money >= 1 else f"{money:.3g}"),
    "energy_j": ("energy", "uses {}", lambda joules: show(joules, "J")),
    "utilisation": ("utilisation", "has a utilisation of {}", lambda share: f"{share:.1%}"),
}


@dataclass
class Plan:
    """An answer, and the simulations behind it."""

    sentences: list[str]
    trials: pd.DataFrame
    """A row for each `choice`: the typical `time_s`, the `bad_time_s`, the `seeds` tried, how many `met` the goal,
    and a `note`. Where they apply, `cost`, `energy_j` and `utilisation` are there too, each with its bad case."""
    best: Any = None
    """The bandwidth in bit/s, or the name of the best choice. None if nothing reaches the goal."""
    overrides: Overrides = field(default_factory=dict)
    """The settings that put the answer into the scenario, for `netsim.run` or `--set`."""
    seeds: list[int] = field(default_factory=list)
    """Those that stand behind the answer."""

    def __str__(self) -> str:
        return "\n".join(self.sentences)

    def rows(self) -> list[dict[str, str]]:
        """The table for people to read."""
        several, rows = len(self.seeds) > 1, []
        for tried in self.trials.to_dict("records"):
            row = {"tried": tried["choice"]}
            for figure, (heading, _, shown) in _FIGURES.items():
                for column, title in [(figure, heading), (f"bad_{figure}", f"bad {heading}")][: 1 + several]:
                    if column in tried:
                        row[title] = "" if math.isnan(tried[column]) else shown(tried[column])
            met = {"met in": f"{tried['met']} of {tried['seeds']}"} if several else {}
            rows.append(row | met | {"": tried["note"]})
        return rows


def answer(sentences: list[str], tried: list[Option], basis: Option, best: Any = None) -> Plan:
    """`basis` is the option that the sentences are about, and so the one to run if there is a `best`."""
    trials = basis.trials
    overrides = {} if best is None else trials.with_own(basis.settings)
    seeds = trials.seeds if any(option.random for option in tried) else trials.seeds[:1]
    return Plan(
        sentences,
        _table(tried),
        best,
        {key: value for key, value in overrides.items() if key.partition(".")[0] != "plan"},
        seeds,
    )


def _table(tried: list[Option]) -> pd.DataFrame:
    def finite(value: float) -> float:
        return value if math.isfinite(value) else math.nan

    figures = [name for name in _FIGURES if name == "time_s" or any(_has(each, name) for each in tried)]
    rows = []
    for option in tried:
        row: dict[str, Any] = {"choice": option.name}
        for name in figures:
            row |= {name: finite(option.typical(name)), f"bad_{name}": finite(option.bad(name))}
        count = len(option.results) if option.random else 1
        row |= {"seeds": count, "met": max(0, count - len(option.missed))}
        rows.append(row | {"note": worst(option)[1] if option.missed else option.remark})
    return pd.DataFrame(rows)


def _has(option: Option, figure: str) -> bool:
    return any(getattr(trial, figure) is not None for trial in option.results.values())


def worst(option: Option) -> tuple[int, str]:
    """The seed that misses the goal by most, and why."""
    seed = max(option.missed, key=lambda seed: option.results[seed].time_s)
    return seed, option.results[seed].note


def _several(option: Option) -> bool:
    return option.random and len(option.trials.seeds) > 1


def aim(trials: Trials) -> str:
    return "finish" if trials.target is None else f"reach {trials.base.metric.show(trials.target, 4)}"


def conditions(trials: Trials) -> str:
    within, share = trials.question.within, trials.question.utilisation
    deadline = f" within {show(within, 's')}" if within else ""
    return deadline + (f" with the sites computing for {100 * share:g}% of the time" if share else "")


def how_often(option: Option) -> str:
    return f" in {100 * option.trials.confidence:g}% of seeds" if _several(option) else ""


def figures(option: Option) -> str:
    def said(read: Callable[[str], float]) -> str:
        return listed(
            verb.format(shown(read(name)))
            for name, (_, verb, shown) in _FIGURES.items()
            if _has(option, name)
        )

    if not _several(option):
        return f"It {said(option.typical)}."
    return f"Typically it {said(option.typical)}. In the bad case it {said(option.bad)}."


def behind(option: Option) -> Iterator[str]:
    seeds, share = option.trials.seeds, option.trials.confidence
    if not option.random:
        yield "Nothing in this run is random, so one seed stands for all."
    elif len(seeds) == 1:
        yield f"That is for seed {seeds[0]} alone, and others may differ."
    else:
        yield (
            f"That rests on {len(seeds):,} seeds, {seeds[0]} to {seeds[-1]}. Typical is their median, and "
            f"{100 * share:g}% of all seeds should do no worse than the bad case."
        )
        if seeds[0] in option.missed and not option.misses:
            yield f"Seed {seeds[0]}, the scenario's own, is one that misses ({option.results[seeds[0]].note})."


def shortfall(option: Option, lead: str) -> list[str]:
    """How an option that was run under every seed misses the goal, and what could be promised."""
    seed, why = worst(option)
    count, missed = len(option.results), len(option.missed)
    if not _several(option):
        return [f"{lead}, the run misses its goal ({why})."]
    sentences = [f"{lead}, {missed:,} of {count:,} seeds miss the goal, such as seed {seed} ({why})."]
    if (most := supported(count, missed)) >= 0.1:
        close = ", and more plan.seeds may allow more" * (1 - missed / count > option.trials.confidence)
        sentences.append(f"Those seeds allow plan.confidence = {most:g}{close}.")
    return sentences
