"""The phrases that every kind of plan shares."""

from collections.abc import Callable, Iterator

from netsim.planning.confidence import supported
from netsim.planning.options import Option
from netsim.planning.trials import Trials
from netsim.report.wording import listed
from netsim.units import show

FIGURES: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "time_s": ("time", "takes {}", lambda seconds: show(seconds, "s")),
    "cost": ("cost", "costs {}", lambda money: f"{money:,.2f}" if money >= 1 else f"{money:.3g}"),
    "energy_j": ("energy", "uses {}", lambda joules: show(joules, "J")),
    "utilisation": ("utilisation", "has a utilisation of {}", lambda share: f"{share:.1%}"),
}
"""Each figure of a trial: its heading, its verb and how it is shown."""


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
            verb.format(shown(read(name))) for name, (_, verb, shown) in FIGURES.items() if option.has(name)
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
