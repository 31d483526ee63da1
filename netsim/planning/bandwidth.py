"""The least bandwidth that meets a goal."""

import math
from collections.abc import Callable

from netsim.errors import InputError
from netsim.network import SiteLink
from netsim.planning.answers import Plan, answer
from netsim.planning.options import Option
from netsim.planning.trials import Overrides, Trials
from netsim.planning.wording import aim, behind, conditions, figures, how_often, shortfall, worst
from netsim.scenario.sweep import join_key
from netsim.units import show

_LEAST, _USUAL, _UNLIMITED = 1.0, 1e6, 1e18
_MARGIN = 0.98
_HOPELESS = 10
"""A run is stopped at this many times the deadline."""
_OTHER_RATES = ("trace", *(f"{way}{form}" for way in SiteLink.directions for form in ("", "_trace")))


def least_bandwidth(trials: Trials) -> Plan:
    question = trials.question
    if question.within is None and question.utilisation is None:
        raise InputError('plan.find = "bandwidth" needs a goal, such as within = "24 h" or utilisation = 0.9')
    key, others = _keys(trials)
    if len({tuple(trials.variant(others | {key: f"{r} bit/s"})[1].layout.links) for r in (1, 2e17)}) == 1:
        raise InputError(
            'every link has a rate of its own, so network.bandwidth sets none; name a plan.site, or find = "upgrade"'
        )
    unlimited = Option(trials, "unlimited", others | {key: f"{_UNLIMITED:g} bit/s"})
    tried, own = {_UNLIMITED: unlimited}, trials.seeds[0]
    # The search runs on the few seeds that have proved hardest, and only its result on all of them.
    hardest = trials.seeds[: trials.spare + 1]

    def enough(rate: float, seeds: list[int] = hardest) -> bool:
        if rate not in tried:
            tried[rate] = Option(trials, show(rate, "bit/s"), others | {key: show(rate, "bit/s")}, unlimited)
        option = tried[rate]
        for seed in seeds:
            option.under(seed, (question.within or math.inf) * _HOPELESS if option.reference else math.inf)
            if option.misses or (own in option.missed and own not in unlimited.missed):
                hardest[:] = dict.fromkeys([*option.missed, *hardest])
                return False
        return True

    def result(sentences: list[str], rate: float | None = None) -> Plan:
        return answer(sentences, [tried[each] for each in sorted(tried)], tried[rate or _UNLIMITED], rate)

    where = f"at {question.site}" if question.site else "on every link that network.bandwidth sets"
    floor, margin = _LEAST, 0.01
    while True:
        if not enough(_UNLIMITED):
            goal = aim(trials) + conditions(trials) + how_often(unlimited.complete())
            return result([f"No bandwidth {where} is enough to {goal}.", *_why_not(unlimited)])
        rate = _least(enough, floor)
        if trials.spare:
            tried[rate].complete()
        if enough(rate, trials.seeds):
            break
        # Over TCP each rate is a new draw, and creeping up by a digit at a time would stop at a lucky one.
        margin *= 2 if rate == floor else 1
        floor = min(_rounded(rate * (1 + margin)), _UNLIMITED)
    best = tried[rate]
    goal = aim(trials) + conditions(trials) + how_often(best)
    if rate == _LEAST:
        return result([f"Any bandwidth {where} will {goal}, even {best.name}.", *behind(best)], rate)
    sentences = [f"{best.name} {where} is the least that will {goal}.", figures(best)]
    below = next((tried[r] for r in sorted(tried, reverse=True) if r < rate and tried[r].misses), best)
    if below.fails:
        sentences.append(f"At {below.name} the run misses its goal ({worst(below)[1]}).")
    if replaced := [name for name, value in others.items() if value is None]:
        sentences.append(f"That rate is for both directions, in place of {' and '.join(replaced)}.")
    return result([*sentences, *behind(best)], rate)


def _least(enough: Callable[[float], bool], floor: float) -> float:
    low = high = _USUAL if floor == _LEAST else floor
    step = 10 if floor == _LEAST else 1.1
    while high < _UNLIMITED and not enough(high):
        low, high, step = high, min(_rounded(high * step), _UNLIMITED), min(10, step**2)
    while True:
        while enough(low):
            if low <= floor:
                return low
            low, high = max(floor, _rounded(low / 10)), low
        while low < (middle := _rounded(math.sqrt(low * high))) < high:
            low, high = (low, middle) if enough(middle) else (middle, high)
        # Under a deadline or a quorum, time need not fall as bandwidth rises, so look just below too.
        low = max(floor, _rounded(high * _MARGIN))
        if not enough(low):
            return high


def _rounded(rate: float) -> float:
    """To the three digits that are printed, so that the answer is a value that was simulated."""
    return float(f"{rate:.3g}")


def _keys(trials: Trials) -> tuple[str, Overrides]:
    """The key that the search sets, and what else must be removed or held still."""
    scenario, site, layout = trials.scenario, trials.question.site, trials.base.layout
    hub = layout.coordinator if layout.star and layout.coordinator not in layout.agencies else None
    if site is not None and site == hub:
        return "network.hub_bandwidth", {}
    table = scenario.agencies.site.get(site) if site else scenario.network
    prefix = ("agencies", "site", site) if site else ("network",)
    others: Overrides = (
        {join_key((*prefix, key)): None for key in table.given(*_OTHER_RATES)} if table else {}
    )
    if site and hub and scenario.network.hub_bandwidth is None:
        rate = trials.variant({"upgrade": []})[1].layout.describe(hub)["uplink_bps"]
        others["network.hub_bandwidth"] = f"{rate:.15g} bit/s"
    return join_key((*prefix, "bandwidth")), others


def _why_not(unlimited: Option) -> list[str]:
    sentences = shortfall(unlimited, "Even with no limit there")
    trial, within = unlimited.results[worst(unlimited)[0]], unlimited.trials.question.within or math.inf
    site, computing = trial.busiest
    if within < trial.time_s < math.inf:
        rest = (
            "computing alone is past the deadline"
            if computing > within
            else "the rest is latency, any loss, other links and waiting"
        )
        why = f"It takes {show(trial.time_s, 's')}. {site} computes for {show(computing, 's')} of that, and {rest}."
        sentences.insert(1, why)
    elif trial.utilisation is not None:
        why = f"The sites compute for {trial.utilisation:.1%} of it, and wait for latency, other links or each other."
        sentences.insert(1, why)
    return sentences
