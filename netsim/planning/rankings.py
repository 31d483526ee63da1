"""Questions that are answered by trying each choice: the coordinator, the upgrade and the protocol."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from netsim.engine import Link, RateTrace
from netsim.errors import InputError, some, suggest
from netsim.federation import Setup
from netsim.planning.trials import Plan, Trial, Trials, as_table
from netsim.scenario.plan import PlanSettings
from netsim.study.simulate import simulate
from netsim.units import show

_MOST_CHOICES = 2_000
_LOCAL_STEPS = (10, 5, 20, 2, 50, 1)  # likely winners first, since the best so far cuts the others short
_NOW = "as it is"


def best_coordinator(trials: Trials, question: PlanSettings) -> Plan:
    layout = trials.base.layout
    if not any(stage.protocol.coordinated for stage in trials.base.stages):
        raise InputError('plan.find = "coordinator": this protocol has no coordinator')
    # On a map, the agencies are by default every node but the coordinator. They must not move with it.
    frozen = {} if trials.scenario.agencies.listed() else {"agencies.names": layout.agencies}
    sites = layout.agencies if layout.star else layout.nodes
    _limit(len(sites))
    choices: dict[str, dict[str, Any]] = {str(layout.coordinator): {}}
    for site in sites:
        no_hub = {"network.hub_bandwidth": None} if trials.scenario.network.hub_bandwidth is not None else {}
        choices.setdefault(site, frozen | no_hub | {"coordinator.node": site})
    times = {site: _time_or_reason(trials, settings) for site, settings in choices.items()}
    return _ranked(trials, question, times, str(layout.coordinator), "The best coordinator is {}", choices)


def best_upgrade(trials: Trials, question: PlanSettings) -> Plan:
    nodes = trials.base.layout.nodes
    if question.site is not None and question.site not in nodes:
        raise InputError(
            f"plan.site = {question.site!r} is not in the network; {suggest(question.site, nodes)}"
        )
    if question.site is None:
        _limit(len(trials.base.layout.links) + len(trials.base.speeds))
    times = {_NOW: trials.time(trials.base)}
    times |= {
        name: trials.time(setup) for name, setup in _upgrades(trials.base, question.factor, question.site)
    }
    lead = f"The upgrade that helps most is {{}}, made {question.factor:g} times as fast"
    plan = _ranked(trials, question, times, _NOW, lead, {})
    if plan.best == _NOW:
        now = show(times[_NOW].seconds, "s")
        sentence = (
            f"No single upgrade helps: it takes {now} to {trials.goal}, a pace set by several things at once."
        )
        return replace(plan, sentences=[sentence, *plan.sentences[1:]], best=None)
    return plan


def best_protocol(trials: Trials, question: PlanSettings) -> Plan:
    if len(trials.base.stages) > 1 or trials.base.dataset is None:
        raise InputError('plan.find = "protocol" needs a scenario with data and one stage')
    current = f"{trials.base.stages[0].protocol.name}, {_NOW}"
    times, choices = {current: trials.time(trials.base)}, {current: dict[str, Any]()}
    for name, protocol in _protocols(trials):
        choices[name] = {"protocol": protocol}
        limit = min(trial.seconds for trial in times.values()) if trials.target else math.inf
        times[name] = _time_or_reason(trials, choices[name], limit)
    plan = _ranked(trials, question, times, current, "The fastest protocol is {}", choices)
    if trials.target is None:
        plan.sentences.append(
            "That is for equal passes, whatever the accuracy. Set evaluation.target for a fair race."
        )
    return plan


def _protocols(trials: Trials) -> Iterator[tuple[str, dict[str, Any]]]:
    """Rivals with the scenario's own passes over the data. In a race to a target, they get its rounds too."""
    setup = trials.base
    stage, counts = setup.stages[0], [shard.count for shard in setup.shards.values() if shard.count]
    samples = sum(counts)
    if not stage.protocol.needs_values:
        whole = setup.stopping_at_target(False)
        samples = simulate(whole, (), {}, timing_only=True).record.samples_trained or samples
    epochs, step = (
        max(1, round(samples / sum(counts))),
        sum(min(stage.training.batch_size, n) for n in counts),
    )
    least_rounds = getattr(stage.protocol, "rounds", 1) if trials.target else 1
    for steps in _LOCAL_STEPS:
        rounds = max(least_rounds, math.ceil(samples / (step * steps)))
        local = {"local_steps": steps}
        label = f"{steps} local step{'s' * (steps > 1)}"
        yield f"synchronized, {label}", {"name": "synchronized", "rounds": rounds, **local}
        if steps == _LOCAL_STEPS[0]:
            buffer = max(1, len(counts) // 2)
            updates = math.ceil(rounds * len(counts) / buffer)
            yield f"buffered, {label}", {"name": "buffered", "updates": updates, "buffer": buffer, **local}
    yield "centralized", {"name": "centralized", "epochs": epochs}
    yield "movement", {"name": "movement", "passes": epochs}
    yield "one-shot", {"name": "one-shot", "local_epochs": epochs}


def _upgrades(setup: Setup, factor: float, site: str | None) -> Iterator[tuple[str, Setup]]:
    """Each link and each machine made faster alone. The resolved setup has no defaults left to follow it."""
    links = setup.layout.links
    for index, link in enumerate(links):
        if site in (None, link.a, link.b) and min(link.a_to_b, link.b_to_a) < math.inf:
            faster = [*links[:index], _faster(link, factor), *links[index + 1 :]]
            yield (
                f"the link between {link.a} and {link.b}",
                replace(setup, layout=replace(setup.layout, links=faster)),
            )
    for name, speed in setup.speeds.items():
        if site in (None, name):
            speeds = setup.speeds | {name: speed._replace(rate=speed.rate * factor)}
            yield f"the machine at {name}", replace(setup, speeds=speeds)


def _faster(link: Link, factor: float) -> Link:
    def scaled(trace: RateTrace | None) -> RateTrace | None:
        return trace and RateTrace(trace.times, tuple(rate * factor for rate in trace.rates), trace.period)

    return link._replace(
        a_to_b=link.a_to_b * factor,
        b_to_a=link.b_to_a * factor,
        a_to_b_trace=scaled(link.a_to_b_trace),
        b_to_a_trace=scaled(link.b_to_a_trace),
    )


def _time_or_reason(trials: Trials, settings: dict[str, Any], limit: float = math.inf) -> Trial:
    try:
        return trials.time(trials.with_settings(settings), limit)
    except InputError as error:
        return Trial(math.inf, str(error))


def _ranked(
    trials: Trials,
    question: PlanSettings,
    times: dict[str, Trial],
    current: str,
    lead: str,
    choices: dict[str, dict],
) -> Plan:
    # Rounding keeps a difference in the last digits from unseating the current choice, which comes first.
    ranking = dict(sorted(times.items(), key=lambda item: float(f"{item[1].seconds:.9g}")))
    name, best = next(iter(ranking.items()))
    if math.isinf(best.seconds):
        return Plan([f"No choice will {trials.goal}. As it is, the run {best.note}."], as_table(ranking))
    now = times[current].seconds
    against = f", against {show(now, 's')} now" if math.isfinite(now) else ", which now is missed"
    outcome = f"it takes {show(best.seconds, 's')} to {trials.goal}{against if name != current else ''}"
    sentences = [f"{lead.replace('{}', name)}: {outcome}."]
    close = [
        other for other, trial in ranking.items() if other != name and trial.seconds <= 1.01 * best.seconds
    ]
    if close and name != _NOW:
        sentences.append(f"Within 1% of that: {some(close)}.")
    if question.within is not None:
        verdict = "meets" if best.seconds <= question.within else "still misses"
        sentences.append(f"That {verdict} the deadline of {show(question.within, 's')}.")
    return Plan(sentences, as_table(ranking), name, choices.get(name, {}))


def _limit(choices: int) -> None:
    if choices > _MOST_CHOICES:
        raise InputError(f"[plan] would simulate {choices:,} choices, and the limit is {_MOST_CHOICES:,}")
