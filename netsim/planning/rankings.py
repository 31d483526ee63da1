"""The best coordinator and the best upgrade, found by trying each."""

import math
from typing import Any

from netsim.errors import InputError
from netsim.planning.answers import Plan
from netsim.planning.options import Option
from netsim.planning.race import Race
from netsim.planning.trials import Overrides, Trials
from netsim.scenario.schema import SiteSettings
from netsim.scenario.sweep import join_key

_MOST_CHOICES = 2_000


def best_coordinator(trials: Trials) -> Plan:
    layout = trials.base.layout
    if not any(stage.protocol.coordinated for stage in trials.base.stages):
        raise InputError('plan.find = "coordinator": this protocol has no coordinator')
    sites = layout.agencies if layout.star else layout.nodes
    choices = {site: _moved(trials, site) for site in _few(sites) if site != layout.coordinator}
    return _race(trials, str(layout.coordinator), choices).answer("The best coordinator is {}")


def _moved(trials: Trials, site: str) -> Overrides:
    """The role moves. An agency keeps its own machine and prices, and so does the one that had the role."""
    scenario, layout = trials.scenario, trials.base.layout
    given = trials.table.get("coordinator", {})
    machine = {key: value for key, value in given.items() if key in SiteSettings.model_fields}
    settings: Overrides = {"coordinator.node": site}
    if not (layout.star or scenario.agencies.listed()):
        # On a map, the agencies are by default every node but the coordinator.
        settings["agencies.names"] = layout.agencies
    if scenario.network.hub_bandwidth is not None:
        settings["network.hub_bandwidth"] = None
    if site in layout.agencies:
        settings |= {f"coordinator.{key}": None for key in machine}
    if (old := str(layout.coordinator)) in layout.agencies:
        settings |= {join_key(("agencies", "site", old, key)): value for key, value in machine.items()}
    return settings


def best_upgrade(trials: Trials) -> Plan:
    site, factor, base = trials.question.site, trials.question.factor, trials.base
    things: dict[str, dict[str, Any]] = {
        f"the link between {link.a} and {link.b}": {"link": [link.a, link.b]}
        for link in base.layout.links
        if site in (None, link.a, link.b) and min(link.a_to_b, link.b_to_a) < math.inf
    } | {f"the machine at {name}": {"machine": name} for name in base.speeds if site in (None, name)}
    earlier = list(trials.table.get("upgrade", ()))
    choices = {
        name: {"upgrade": [*earlier, things[name] | {"factor": factor}]} for name in _few(list(things))
    }
    return _race(trials, "as it is", choices).answer(
        f"The upgrade that helps most is {{}}, made {'twice' if factor == 2 else f'{factor:g} times'} as fast",
        unbeaten="No single upgrade helps: the pace is set by something else, or by several things at once.",
    )


def _race(trials: Trials, current: str, choices: dict[str, Overrides]) -> Race:
    race = Race(Option(trials, current, {}))
    for name, settings in choices.items():
        race.enter(Option(trials, name, settings, race.current))
    return race


def _few(choices: list[str]) -> list[str]:
    if len(choices) > _MOST_CHOICES:
        raise InputError(
            f"[plan] would simulate {len(choices):,} choices, and the limit is {_MOST_CHOICES:,}"
        )
    return choices
