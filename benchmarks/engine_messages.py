"""What a message costs on networks that change or are crowded, beside its cost on a plain star.

    python benchmarks/engine_messages.py [--scale 10] [WORKLOAD ...]

The time is all of `netsim.run`, timing only and with the trace on. The LTE workloads read Mahimahi's
ATT-LTE-driving-2016 from the folder `traces` in NETSIM_DATA.
"""

import argparse
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from engine import chosen, fan_in, fastest, rates, rounds, time_netsim
from harness import show


def outages(count: int, usual: int) -> dict:
    """A round's length grows with the agencies. These times do too, so each message meets as many outages."""
    scale = count / usual
    return {"outage": [{"agency": "*", "mean_up": f"{600 * scale} s", "mean_down": f"{30 * scale} s"}]}


def grid_with_outages(count: int) -> dict:
    network = {"topology": "grid", "bandwidth": "10 Mbit/s", "latency": "5 ms"}
    return rounds(count, 5, network) | {"coordinator": {"node": "a1"}} | outages(count, 400)


def star_with_outages(count: int) -> dict:
    return rounds(count, 3, {"bandwidth": "10 Mbit/s", "latency": "20 ms"}) | outages(count, 4000)


def lte(count: int, **hub: str) -> dict:
    trace = Path(os.environ.get("NETSIM_DATA", ""), "traces", "ATT-LTE-driving-2016")
    traces = {"uplink_trace": f"{trace}.up", "downlink_trace": f"{trace}.down"}
    return rounds(count, 10, traces | {"latency": "35 ms"} | hub)


def gossip_on_star(count: int, equal: bool) -> dict:
    """Each agency is every other's neighbour."""
    bandwidth = "10 Mbit/s" if equal else rates(count, 5, 100)
    scenario = rounds(count, 3, {"bandwidth": bandwidth, "latency": "20 ms"})
    return scenario | {"protocol": scenario["protocol"] | {"name": "gossip"}}


class Workload(NamedTuple):
    title: str
    scenario: Callable[[int], dict]
    agencies: int
    target_us: int | None = None
    all_pairs: bool = False

    def agencies_at(self, scale: float) -> int:
        """So many that there are `scale` times the messages."""
        return round(self.agencies * (math.sqrt(scale) if self.all_pairs else scale))


WORKLOADS = {
    "star": Workload("A plain star", partial(fan_in, steps=10), 1000),
    "grid-outages": Workload("A grid, with random outages on every node", grid_with_outages, 400, 700),
    "lte": Workload("A star, with an LTE trace on each link", lte, 400, 700),
    "lte-fast-hub": Workload("The same behind 1 Gbit/s", partial(lte, hub_bandwidth="1 Gbit/s"), 400, 700),
    "star-outages": Workload("A star, with random outages on every agency", star_with_outages, 4000, 700),
    "star-gossip": Workload("Gossip on a star", partial(gossip_on_star, equal=True), 200, 150, True),
    "star-gossip-unequal": Workload(
        "The same on links of 5–100 Mbit/s", partial(gossip_on_star, equal=False), 200, 150, True
    ),
}


def cost(name: str, scale: float) -> dict:
    workload = WORKLOADS[name]
    run = fastest([sys.executable, __file__, "--child", f"--scale={scale}", name])
    each, target = 1e6 * run["seconds"] / run["messages"], workload.target_us
    return {
        "workload": workload.title,
        "agencies": workload.agencies_at(scale),
        **{key: run[key] for key in ("messages", "seconds", "peak_mb")},
        "µs a message": each,
        "target": target and f"{target}: {'met' if each < target else 'MISSED'}",
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="so many times the messages")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    names = chosen(given.workloads, WORKLOADS)
    if given.child:
        workload = WORKLOADS[names[0]]
        time_netsim(workload.scenario(workload.agencies_at(given.scale)))
    else:
        show("The cost of a message", [cost(name, given.scale) for name in names])


if __name__ == "__main__":
    main()
