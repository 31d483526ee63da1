"""How the verdict changes along the sweep, and where one competitor overtakes another."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import Any, NamedTuple

from netsim.units import show

from .comparison import Comparison
from .keys import Key
from .verdicts import Verdict
from .wording import listed, named, quoted

_MOST_LINES = 6
_MOST_CLAUSES = 6

Field = dict[str, Any]
"""The contenders in one setting, by label."""


class Flip(NamedTuple):
    """Two competitors whose order differs at two neighbouring values of a key."""

    key: Key
    between: tuple[float, float]
    points: tuple[int, int]
    """At the lower value, where the first is the faster."""
    gaps: tuple[float, float]
    """The first's mean time less the second's, at each value."""


class _Setting(NamedTuple):
    value: Any
    verdict: Verdict
    field: Field


@dataclass
class _Stretch:
    """Neighbouring values with one verdict. An end that is `exact` is a break-even, and not a swept value."""

    words: str
    start: Any
    end: Any
    exact_start: bool = False
    exact_end: bool = False


def main_key(study: Comparison) -> Key | None:
    """The condition along which the story is told."""
    return max(
        study.conditions,
        key=lambda key: (key.numeric, key.unit == "bit/s", key.timing, len(key.values)),
        default=None,
    )


def flips(study: Comparison) -> Iterator[Flip]:
    """Those that the answer speaks of, the featured line's first: a leader's, and there also centralized's."""
    along = main_key(study)
    if not (along and along.timing and study.contenders["label"].nunique() > 1):
        return
    for rank, line in enumerate(_lines(study, along).values()):
        for low, high in pairwise(line):
            watched = {*low.verdict.names[:1], *high.verdict.names[:1], *([] if rank else _pooled(study))}
            for first, second in _overtakings(low, high):
                if watched & {first, second}:
                    gaps = (each.field[first]["rank"] - each.field[second]["rank"] for each in (low, high))
                    points = low.field[first]["point"], low.field[second]["point"]
                    yield Flip(along, (low.value, high.value), points, (next(gaps), next(gaps)))


def handovers(study: Comparison, along: Key, setting: int) -> list[float]:
    """The exact values at which the lead changes hands, on the line through a setting."""
    if along != main_key(study):
        return []
    lines = _lines(study, along).values()
    line = next((line for line in lines if any(_number(each) == setting for each in line)), [])
    return [value for low, high in pairwise(line) for _, value in _handover(study, low, high)]


def across_the_sweep(study: Comparison) -> list[str]:
    along, leaders = main_key(study), study.leaders
    if along is None or leaders.empty:
        return []
    settings = len(study.verdicts)
    if study.contenders["label"].nunique() == 1:
        ends = [leaders.loc[leaders["score"].idxmin()], leaders.loc[leaders["score"].idxmax()]]
        least, most = (f"{show(end['score'], 's')} ({study.describe(end)})" for end in ends)
        without = settings - len(leaders)
        rest = f"; in {without:,} of {settings:,} settings not every run got there" if without else ""
        if math.isclose(ends[0]["score"], ends[1]["score"]):
            return [f"The time is the same across the sweep{rest}."]
        return [f"Across the sweep the time runs from {least} to {most}{rest}."]

    tally = Counter(_words(study, verdict) for verdict in study.verdicts.values())
    if len(tally) == 1:
        return [f"In {'both' if settings == 2 else f'all {settings:,}'} settings, {next(iter(tally))}."]
    stories: dict[str, list[str]] = {}
    for where, line in _lines(study, along).items():
        stories.setdefault(_story(study, line, along), []).append(where)
    if len(stories) == 1:
        # Verdicts differ along the line, so its story opens with the key and not with a name.
        story = next(iter(stories))
        return [f"{story[0].upper()}{story[1:]}."]
    sentences = [f"With {listed(map(quoted, where), 3, 'or')}, {story}." for story, where in stories.items()]
    if len(sentences) <= _MOST_LINES:
        return sentences
    counts = _clauses([f"{words} in {n:,}" for words, n in tally.most_common()])
    return [sentences[0], f"Of all {settings:,} settings, {counts}."]


def against_centralized(study: Comparison) -> str:
    """With several rivals to centralizing, the winner alone does not show where each of them passes it."""
    along, pooled = main_key(study), _pooled(study)
    if not (along and along.timing) or len(pooled) != 1 or study.contenders["label"].nunique() < 3:
        return ""
    where, line = next(iter(_lines(study, along).items()))
    crossings, told, values = [], handovers(study, along, study.featured["setting"]), []
    for low, high in pairwise(line):
        for first, second in _overtakings(low, high):
            if pooled[0] in (first, second):
                who = (
                    f"{quoted(second)} pulls ahead" if first == pooled[0] else f"{quoted(first)} falls behind"
                )
                value = _break_even(study, low.field[first], low.field[second])
                values.append(value)
                between = f"between {along.text(low.value)} and {along.text(high.value)}"
                crossings.append(f"{who} {between if value is None else f'at {along.text(value)}'}")
    against = f"Against {quoted(pooled[0])}{f' with {where}' * bool(where)}, as {along.noun} grows"
    return f"{against}, {_clauses(crossings)}." if set(values) - set(told) else ""


def enough_bandwidth(study: Comparison) -> str:
    """The least swept bandwidth at which each competitor is within a tenth of its time at the greatest."""
    along = main_key(study)
    if not (along and along.numeric and along.unit == "bit/s" and len(along.values) > 4):
        return ""
    where, line = next(iter(_lines(study, along).items()))
    needs = []
    for label, top in line[-1].field.items():
        if top["rank"] > 0 and not top["budgeted"]:
            least = next(
                each
                for each in line
                if label in each.field and each.field[label]["rank"] <= 1.1 * top["rank"]
            )
            needs.append(f"{along.text(least.value)} for {quoted(label)}")
    lead = f"With {where}, the" if where else "The"
    goal = f"comes within a tenth of the time at {along.text(line[-1].value)}"
    return f"{lead} least swept {along.noun} that {goal} is {listed(needs, _MOST_CLAUSES)}." if needs else ""


def _pooled(study: Comparison) -> list[str]:
    return study.runs["label"][study.having("pooled")].unique().tolist()


def _lines(study: Comparison, along: Key) -> dict[str, list[_Setting]]:
    """The settings in order along the key, for each choice of the other conditions. The featured one is first."""
    others = [key for key in study.conditions if key != along]
    columns = ["setting", "label", "run", "rank", "budgeted", *(key.column for key in study.conditions)]
    fields: dict[int, Field] = {}
    for point in study.contenders[columns].reset_index().to_dict("records"):
        fields.setdefault(point["setting"], {})[point["label"]] = point
    lines: dict[str, list[_Setting]] = {study.describe(study.featured, others): []}
    for setting, field in fields.items():
        point = next(iter(field.values()))
        entry = _Setting(point[along.column], study.verdicts[setting], field)
        lines.setdefault(study.describe(point, others), []).append(entry)
    return {
        where: sorted(line, key=lambda each: along.values.index(each.value)) for where, line in lines.items()
    }


def _number(setting: _Setting) -> int:
    return next(iter(setting.field.values()))["setting"]


def _overtakings(low: _Setting, high: _Setting) -> Iterator[tuple[str, str]]:
    """Pairs of which the first is the faster at `low` and the slower at `high`. A failure is no overtaking."""
    timed = [label for label in low.field if label in high.field and not low.field[label]["budgeted"]]
    if "unlike" not in (low.verdict.kind, high.verdict.kind):
        for first, second in permutations(timed, 2):
            before, after = ((each.field[first]["rank"], each.field[second]["rank"]) for each in (low, high))
            if before[0] < before[1] * (1 - 1e-9) and after[0] * (1 - 1e-9) > after[1]:
                yield first, second


def _break_even(study: Comparison, first: Any, second: Any) -> float | None:
    evens = study.results.findings.get("break_evens", ())
    return next((even["value"] for even in evens if even["runs"] == [first["run"], second["run"]]), None)


def _handover(study: Comparison, low: _Setting, high: _Setting) -> list[tuple[str, float]]:
    """Each who takes the lead between two settings, and where. Empty unless all of it is known exactly."""
    if not (low.verdict.names and high.verdict.names):
        return []
    chain: list[tuple[str, float]] = []
    leader, last, pairs = (
        low.verdict.names[0],
        high.field[high.verdict.names[0]],
        list(_overtakings(low, high)),
    )
    while leader in high.field and not math.isclose(high.field[leader]["rank"], last["rank"]):
        values = {b: _break_even(study, low.field[a], low.field[b]) for a, b in pairs if a == leader}
        known = [(value, label) for label, value in values.items() if value is not None]
        if not known or len(known) < len(values):
            return []
        value, leader = min(known)
        chain.append((leader, value))
    return chain


def _words(study: Comparison, verdict: Verdict) -> str:
    names, every = named(verdict.names, 3), " with every seed" * (study.seeds > 1)
    return {
        "won": f"{names} wins",
        "tied": f"{named(sorted(verdict.names, key=study.competitors.index), 3)} tie",
        "close": "it is too close to call",
        "alone": f"only {names} gets there{every}",
        "unlike": "there is no winner",
        "none": f"none gets there{every}",
    }[verdict.kind]


def _story(study: Comparison, line: list[_Setting], along: Key) -> str:
    stretches, crossings = [_Stretch(_words(study, line[0].verdict), line[0].value, line[0].value)], []
    for low, high in pairwise(line):
        chain = _handover(study, low, high)
        if chain and low.verdict.decided and high.verdict.decided:
            for label, value in chain:
                stretches[-1].end, stretches[-1].exact_end = value, True
                stretches.append(_Stretch(f"{quoted(label)} wins", value, high.value, exact_start=True))
            stretches[-1].words = _words(study, high.verdict)
            continue
        crossings += [along.text(value) for _, value in chain]
        if along.numeric and stretches[-1].words == _words(study, high.verdict):
            stretches[-1].end = high.value
        else:
            stretches.append(_Stretch(_words(study, high.verdict), high.value, high.value))
    noun = "the number of agencies" if along.column == "agencies.count" else along.noun
    crossed = f" (the mean times cross at {listed(crossings, 3)})" if crossings else ""
    if len({stretch.words for stretch in stretches}) == 1:
        return f"{stretches[0].words}, whatever the {noun.removeprefix('the ')}{crossed}"
    if not along.numeric:
        return f"by {noun}, " + _clauses(
            [f"{each.words} with {along.phrase(each.start)}" for each in stretches]
        )
    clauses = [f"{each.words} {_extent(each, along, stretches)}" for each in stretches]
    return f"as {noun} grows, {_clauses(clauses)}{crossed}"


def _extent(stretch: _Stretch, along: Key, stretches: list[_Stretch]) -> str:
    start, end = along.text(stretch.start), along.text(stretch.end)
    if start == end:
        return f"at {start}"
    if stretch is stretches[0]:
        return f"{'below' if stretch.exact_end else 'up to'} {end}"
    if stretch is stretches[-1]:
        return f"above {start}" if stretch.exact_start else f"from {start} up"
    return f"from {start} to {end}"


def _clauses(parts: list[str]) -> str:
    return "; ".join(
        parts if len(parts) <= _MOST_CLAUSES else [*parts[:_MOST_CLAUSES], "the table has the rest"]
    )
