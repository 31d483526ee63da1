"""Messages on links and jobs on machines, on a simulated clock. It knows bytes and seconds, nothing else."""

from netsim.engine.machines import Computation
from netsim.engine.post import Transfer
from netsim.engine.routes import Router
from netsim.engine.simulation import Simulation, Usage
from netsim.engine.specs import Buffer, Hosts, Link, Outage, RandomOutage, RateTrace, Tcp

__all__ = [
    "Buffer",
    "Computation",
    "Hosts",
    "Link",
    "Outage",
    "RandomOutage",
    "RateTrace",
    "Router",
    "Simulation",
    "Tcp",
    "Transfer",
    "Usage",
]
