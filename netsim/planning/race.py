"""The best of several options, with few seeds spent on those that are clearly behind."""

import math
from collections.abc import Iterator

from netsim.errors import some
from netsim.planning.answers import Plan, answer
from netsim.planning.confidence import beyond_chance
from netsim.planning.options import Option
from netsim.planning.wording import aim, behind, conditions, figures, how_often, shortfall
from netsim.units import show

_CLOSE = 1.01
_SEEDS_TO_LOSE = 5
_HOPELESS = 2
"""A run is stopped at this many times the bad case of the best option so far."""


class Race:
    def __init__(self, current: Option) -> None:
        self.current, self.options = current.complete(), [current]
        self._limit = math.inf
        self._note_pace(current)

    def enter(self, option: Option) -> Option:
        self.options.append(option)
        if option.pending:
            self._advance(option)
        return option

    def answer(self, lead: str, unbeaten: str | None = None) -> Plan:
        """`lead` has a place for the winner's name. With `unbeaten`, the scenario as it is counts as no answer."""
        current, trials = self.current, self.current.trials
        best = self._leader()
        ranking = sorted(self.options, key=_rank)
        if best.fails:
            sentence = f"No choice will {aim(trials)}{how_often(current)}."
            return answer([sentence, *shortfall(current, "As it is")], ranking, current)
        ratios = list(_ratios(best, current))
        wins, losses = sum(ratio < 1 for ratio in ratios), sum(ratio > 1 for ratio in ratios)
        level = _rank(best)[:2] == _rank(current)[:2]
        if level and not beyond_chance(wins, losses, len(ranking) - 1):
            doubt = f"{best.name} is faster in {wins} of {len(ratios)} seeds, which may be chance"
            aside = [f"Too close to call: {doubt}."] * (best is not current)
            best = current
        else:
            often = f"; this is faster in {wins} of {len(ratios)} seeds" * (len(set(ratios)) > 1)
            usual = f"As it is, it takes {show(current.typical(), 's')}{often}."
            aside = shortfall(current, "As it is")[:1] if current.fails else [usual]
        none = unbeaten is not None and best is current
        sentences = [str(unbeaten) if none else f"{lead.replace('{}', best.name)}.", figures(best), *aside]
        if trials.target is not None:
            sentences.append(f"Those figures are to {aim(trials)}.")
        if not none and (close := [other.name for other in ranking if _is_level(other, best)]):
            sentences.append(f"Within 1% of that: {some(close)}.")
        if best.remark:
            sentences.append(f"It {best.remark}.")
        if wanted := conditions(trials):
            verdict = "is not enough to" if best.misses else "will"
            sentences.append(f"That {verdict} {aim(trials)}{wanted}{how_often(best)}.")
        return answer([*sentences, *behind(best)], ranking, best, None if none else best.name)

    def _leader(self) -> Option:
        while not (leader := min(self.options, key=_rank)).fails:
            doubtful = [each for each in self.options if each.pending and not _is_behind(each, leader)]
            if not (leader.pending or doubtful):
                break
            for option in [leader] if leader.pending else doubtful:
                self._advance(option)
        return leader

    def _advance(self, option: Option) -> None:
        # Only training is worth cutting short; other times are of interest however long they are.
        option.under(next(iter(option.pending)), math.inf if option.trials.target is None else self._limit)
        self._note_pace(option)

    def _note_pace(self, option: Option) -> None:
        if not (option.pending or option.misses):
            self._limit = min(self._limit, _HOPELESS * option.bad())


def _rank(option: Option) -> tuple[bool, bool, float]:
    return option.fails, option.misses, _rounded(option.typical())


def _rounded(number: float) -> float:
    """Keeps a difference in the last digits from unseating the current choice, which comes first."""
    return float(f"{number:.9g}")


def _ratios(option: Option, other: Option) -> Iterator[float]:
    """Of their times, seed by seed. `other` has run them all."""
    pairs = ((trial.time_s, other.results[seed].time_s) for seed, trial in option.results.items())
    return (1.0 if a == b else _rounded(a / b) if b else math.inf for a, b in pairs)


def _is_level(option: Option, best: Option) -> bool:
    """In the figures that the answer gives. One that was dropped after a few seeds has no bad case, so it is not."""
    pairs = (option.typical(), best.typical()), (option.bad(), best.bad())
    rival = option is not best and _rank(option)[:2] == _rank(best)[:2]
    return rival and all(math.isclose(*pair, rel_tol=_CLOSE - 1) for pair in pairs)


def _is_behind(option: Option, leader: Option) -> bool:
    if leader.pending or _rank(option)[:2] > _rank(leader)[:2]:
        return True
    if len(option.times) > 1 and option.times[0] > leader.times[-1]:
        return True
    return len(option.times) >= _SEEDS_TO_LOSE and all(
        ratio * _CLOSE > 1 for ratio in _ratios(option, leader)
    )
