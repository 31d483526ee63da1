"""Inverse questions, answered by searching over simulations that share their training."""

from collections.abc import Callable, Mapping
from typing import Any

from netsim.collector import rare_collections
from netsim.errors import InputError
from netsim.planning.answers import Plan
from netsim.planning.bandwidth import least_bandwidth
from netsim.planning.rankings import best_coordinator, best_upgrade
from netsim.planning.rivals import best_protocol
from netsim.planning.trials import Trials
from netsim.scenario.reading import ScenarioLike, read_source
from netsim.scenario.sweep import expand, without_sweep
from netsim.study.points import read_study

__all__ = ["Plan", "plan"]

_SEARCHES = {
    "bandwidth": least_bandwidth,
    "coordinator": best_coordinator,
    "upgrade": best_upgrade,
    "protocol": best_protocol,
}


@rare_collections()
def plan(
    scenario: ScenarioLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    watch: Callable[[str], object] = lambda _: None,
) -> Plan:
    """Answer the question in the scenario's `[plan]` table. `watch` is told of each simulation as it starts."""
    table, swept = read_source(scenario).table, False
    try:
        overrides, swept = without_sweep(table, overrides or {})
        network = expand(table, overrides)[0].table.get("network")
        # A plan sizes a real network.
        real = isinstance(network, dict) and "transport" not in network
        study = read_study(scenario, overrides | ({"network.transport": "tcp"} if real else {}))
    except InputError as error:
        hint = ". A plan leaves [sweep] aside; to plan for one point, --set each swept key, and case=LABEL"
        raise InputError(f"{error}{hint if swept else ''}") from error.__cause__
    label, question = study.source.label, study.points[0].scenario.plan
    if question is None:
        raise InputError(
            f'{label} has no [plan] table; add one, such as find = "bandwidth" and within = "24 h", '
            "or pass --set plan.find=upgrade"
        )
    if study.points[0].scenario.protocol is None:
        raise InputError(f"{label}: a plan needs a [protocol]")
    try:
        trials = Trials(study, question, watch)
        trials.base.layout.require_nodes(filter(None, [question.site]), "plan.site")
        answer = _SEARCHES[question.find](trials)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error.__cause__
    if real:
        answer.sentences.append('Times are over Linux\'s TCP; network.transport = "ideal" leaves it out.')
    if swept:
        answer.sentences.append("That is for the scenario without its [sweep].")
    return answer
