"""How many seeds stand behind a claim about all seeds: Wilks's tolerance bound, which fits any distribution."""

import math
from typing import NamedTuple

from scipy.special import bdtr, bdtri

from netsim.errors import InputError
from netsim.scenario.plan import PlanSettings

_RISK = 0.1
"""The chance that the seeds flatter a choice that meets the goal in just too few of all seeds."""
_USUAL_SEEDS = 22


class Evidence(NamedTuple):
    seeds: list[int]
    """The scenario's own comes first."""
    spare: int
    """How many of them may miss the goal."""
    confidence: float


def evidence_for(question: PlanSettings, own_seed: int) -> Evidence:
    confidence = question.confidence
    needed = math.ceil(math.log(_RISK) / math.log(confidence) - 1e-9)
    count = question.seeds or max(needed, _USUAL_SEEDS)
    if count < needed:
        confidence = supported(count, 0)
        if "confidence" in question.model_fields_set:
            raise InputError(
                f"plan.confidence = {question.confidence:g} needs {needed:,} seeds, and plan.seeds = {count:,} "
                f"supports only {confidence:g}; remove one of them"
            )
    spare = sum(bdtr(misses, count, 1 - confidence) <= _RISK for misses in range(1, count))
    return Evidence([(own_seed + offset) % 2**63 for offset in range(count)], int(spare), confidence)


def supported(count: int, misses: int) -> float:
    """The highest confidence at which so many misses are allowed, in whole hundredths."""
    return math.floor(100 * (1 - bdtri(misses, count, _RISK)) + 1e-9) / 100 if misses < count else 0.0


def beyond_chance(wins: int, losses: int, tries: int) -> bool:
    """The sign test, for the best of so many `tries`. Seeds that never disagree are believed."""
    return wins > 0 and (not losses or bdtr(losses, wins + losses, 0.5) * tries <= _RISK / 2)
