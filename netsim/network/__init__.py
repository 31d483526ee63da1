"""From a scenario's `[network]`, site and `[[outage]]` tables to the links that the engine simulates."""

from netsim.network.build import MAX_AGENCIES, layout
from netsim.network.presets import PRESETS
from netsim.network.resolved import Layout
from netsim.network.settings import LinkSettings, NetworkSettings, OutageSettings, SiteLink, ThroughputLimit
from netsim.network.topologies import MAX_LINKS, TOPOLOGIES, Topology

__all__ = [
    "MAX_AGENCIES",
    "MAX_LINKS",
    "PRESETS",
    "TOPOLOGIES",
    "Layout",
    "LinkSettings",
    "NetworkSettings",
    "OutageSettings",
    "SiteLink",
    "ThroughputLimit",
    "Topology",
    "layout",
]
