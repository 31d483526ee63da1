"""Inverse questions, answered by searching over simulations that share their training."""

from collections.abc import Mapping
from typing import Any

from netsim.errors import InputError
from netsim.planning.bandwidth import least_bandwidth
from netsim.planning.rankings import best_coordinator, best_protocol, best_upgrade
from netsim.planning.trials import Plan, Trials
from netsim.scenario.reading import ScenarioLike, read_source
from netsim.scenario.sweep import expand
from netsim.study.points import read_study

__all__ = ["Plan", "plan"]

_SEARCHES = {
    "bandwidth": least_bandwidth,
    "coordinator": best_coordinator,
    "upgrade": best_upgrade,
    "protocol": best_protocol,
}


def plan(scenario: ScenarioLike, *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Answer the question in the scenario's `[plan]` table."""
    overrides = dict(overrides or {})
    source = read_source(scenario)
    swept = "sweep" in source.table and len(expand(source.table, overrides)) > 1
    overrides = {"sweep": {}} | overrides if swept else overrides
    try:
        network = expand(source.table, overrides)[0].table.get("network")
        # A plan sizes a real network.
        real = (
            {"network.transport": "tcp"} if isinstance(network, dict) and "transport" not in network else {}
        )
        study = read_study(scenario, overrides | real)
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
        answer = _SEARCHES[question.find](Trials(study), question)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error.__cause__
    if real:
        answer.sentences.append('Times are over Linux\'s TCP; network.transport = "ideal" leaves it out.')
        answer.overrides = answer.overrides and real | answer.overrides
    if swept:
        answer.sentences.append("That is for the scenario without its [sweep].")
        answer.overrides = answer.overrides and {"sweep": {}} | answer.overrides
    return answer
