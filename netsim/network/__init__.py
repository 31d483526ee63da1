"""From a scenario's `[network]`, site and `[[outage]]` tables to the links that the engine simulates."""

from netsim.network.construction import MAX_AGENCIES, layout
from netsim.network.resolved import Layout
from netsim.network.settings import NetworkSettings, OutageSettings, SiteLink, ThroughputLimit
from netsim.network.topologies import TOPOLOGIES
