"""The least bandwidth that meets a deadline."""

import math
from typing import Any

from netsim.errors import InputError, suggest
from netsim.planning.trials import LUCKS, Plan, Trial, Trials, as_table
from netsim.scenario.plan import PlanSettings
from netsim.scenario.sweep import join_key
from netsim.units import show

_LEAST, _UNLIMITED = 1.0, 1e18
_MARGIN = 0.98
_MOST_RAISES = 24


def least_bandwidth(trials: Trials, question: PlanSettings) -> Plan:
    if question.within is None:
        raise InputError('plan.find = "bandwidth" needs a deadline, such as within = "24 h"')
    within, tried = question.within, dict[float, Trial]()
    keys, frozen = _keys(trials, question.site)
    where = f"at {question.site}" if question.site else "on every link that network.bandwidth sets"
    goal = f"{trials.goal} within {show(within, 's')}"

    def settings(rate: float) -> dict[str, Any]:
        return frozen | dict.fromkeys(keys, show(rate, "bit/s"))

    def meets(rate: float) -> bool:
        if rate not in tried:
            tried[rate] = trials.time(trials.with_settings(settings(rate)))
        return tried[rate].seconds <= within

    def answer(sentences: list[str], rate: float | None = None) -> Plan:
        names = {rate: "unlimited" if rate == _UNLIMITED else show(rate, "bit/s") for rate in sorted(tried)}
        noted = {
            names[r]: tried[r] if meets(r) else tried[r]._replace(note=tried[r].note or "too late")
            for r in names
        }
        return Plan(sentences, as_table(noted), rate, settings(rate) if rate else {})

    if (
        trials.with_settings(settings(_LEAST)).layout.links
        == trials.with_settings(settings(_UNLIMITED)).layout.links
    ):
        raise InputError(
            'every link has a rate of its own, so network.bandwidth sets none; name a plan.site, or find = "upgrade"'
        )
    if not meets(_UNLIMITED):
        return answer([f"No bandwidth {where} is enough to {goal}.", _why_not(tried[_UNLIMITED], within)])
    low, high = 1e6, 1e6
    while not meets(high):
        low, high = high, high * 10
    while True:
        while meets(low):
            if low <= _LEAST:
                return answer([f"Any bandwidth {where} will {goal}: the run does not depend on it."], low)
            low, high = max(_LEAST, _rounded(low / 10)), low
        while low < (middle := _rounded(math.sqrt(low * high))) < high:
            low, high = (low, middle) if meets(middle) else (middle, high)
        # Under a deadline or a quorum, time need not fall as bandwidth rises, so look just below too.
        low = _rounded(high * _MARGIN)
        if not meets(low):
            break
    # Over TCP, the least rate that one run gets by with is a matter of luck.
    for step in range(_MOST_RAISES + 1):
        if meets(high):
            tried[high] = trials.slowest(trials.with_settings(settings(high)), tried[high], within)
        if meets(high):
            break
        if step == _MOST_RAISES:
            return answer(
                [f"No bandwidth {where} is sure to {goal}: TCP's times vary too much from run to run."]
            )
        high = _rounded(high * 1.05 ** (1 + step // 4))
    took = show(tried[high].seconds, "s") + (
        f" in the slowest of {LUCKS} runs" if trials.base.layout.tcp else ""
    )
    return answer([f"{show(high, 'bit/s')} {where} is the least that will {goal}. It takes {took}."], high)


def _rounded(rate: float) -> float:
    """To the three digits that are printed, so that the answer is a value that was simulated."""
    return float(f"{rate:.3g}")


def _keys(trials: Trials, site: str | None) -> tuple[list[str], dict[str, Any]]:
    """The keys that the search sets, and the derived defaults that it holds still."""
    layout, scenario = trials.base.layout, trials.scenario
    table: Any = scenario.network
    prefix: tuple[str, ...] = ("network",)
    frozen = {}
    if site is not None:
        if site not in layout.nodes:
            raise InputError(f"plan.site = {site!r} is not in the network; {suggest(site, layout.nodes)}")
        hub = layout.coordinator if layout.star and layout.coordinator not in layout.agencies else None
        if site == hub:
            return ["network.hub_bandwidth"], {}
        if hub and scenario.network.hub_bandwidth is None:
            frozen["network.hub_bandwidth"] = f"{layout.describe(hub)['uplink_bps']:.15g} bit/s"
        table, prefix = scenario.agencies.site.get(site), ("agencies", "site", site)
    directions = [key for key in ("uplink", "downlink") if getattr(table, key, None) is not None]
    return [
        join_key((*prefix, key))
        for key in (directions if len(directions) == 2 else ["bandwidth", *directions])
    ], frozen


def _why_not(best: Trial, within: float) -> str:
    if math.isinf(best.seconds):
        return f"Even with no limit there, the run misses its goal: {best.note}."
    site, computing = best.busiest
    rest = (
        "computing alone is past the deadline"
        if computing > within
        else "the rest is latency, any loss, other links and waiting"
    )
    return (
        f"Even with no limit there it takes {show(best.seconds, 's')}. "
        f"{site} computes for {show(computing, 's')} of that, and {rest}."
    )
