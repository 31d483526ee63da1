"""A plan as it is handed back: its sentences, and the table of what was tried."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from netsim.planning.options import Option
from netsim.planning.trials import Overrides
from netsim.planning.wording import FIGURES, worst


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
            for figure, (heading, _, shown) in FIGURES.items():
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

    figures = [name for name in FIGURES if name == "time_s" or any(each.has(name) for each in tried)]
    rows = []
    for option in tried:
        row: dict[str, Any] = {"choice": option.name}
        for name in figures:
            row |= {name: finite(option.typical(name)), f"bad_{name}": finite(option.bad(name))}
        count = len(option.results) if option.random else 1
        row |= {"seeds": count, "met": max(0, count - len(option.missed))}
        rows.append(row | {"note": worst(option)[1] if option.missed else option.remark})
    return pd.DataFrame(rows)
