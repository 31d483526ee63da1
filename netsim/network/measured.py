"""A table of round-trip times as a network: a path for each pair, and each site's own link to all its paths."""

import math
from collections.abc import Mapping
from typing import Any

from netsim.network.links import Draft
from netsim.network.settings import NetworkSettings
from netsim.network.terms import Terms, Wiring

_RATES, _DELAYS = Terms._fields[:2], Terms._fields[2:]


def measured_drafts(
    wiring: Wiring, gateway: str, network: NetworkSettings, sites: Mapping[str, Terms], seed: int
) -> list[Draft]:
    """The paths, and then the sites' links. Rates in the scenario are the sites', and those in the table the paths'."""
    paths = Draft(list(wiring.links), network, seed, terms=_DELAYS)
    access = Draft([(node, gateway) for node in wiring.nodes], network, seed, of="sites", terms=_RATES)
    position = {node: index for index, node in enumerate(wiring.nodes)}
    for index, ((a, b), terms) in enumerate(wiring.links.items()):
        paths.override(
            index, terms._replace(forward=terms.forward or math.inf, backward=terms.backward or math.inf)
        )
        # A site's link is at least as fast as anything that was measured through it.
        access.raise_rates(position[a], terms)
        access.raise_rates(position[b], terms.reversed())
    paths.apply_sites(_without(sites, _RATES))
    access.apply_sites(_without(sites, _DELAYS))
    return [paths, access]


def _without(sites: Mapping[str, Terms], fields: tuple[str, ...]) -> dict[str, Terms]:
    gaps: dict[str, Any] = dict.fromkeys(fields)
    return {name: terms._replace(**gaps) for name, terms in sites.items()}
