"""How far simulated transfer times are from SimGrid's and ns-3's.

python benchmarks/tcp_reference.py          # the recorded cases in tests/engine
python benchmarks/tcp_reference.py --ns3    # also runs ns-3 on two grids of cases; needs libns3-dev and g++
"""

import argparse
import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from harness import show, spread

from netsim.engine import Buffer, Link, Simulation, Tcp

RECORDED = Path(__file__).parents[1] / "tests" / "engine"
NS3_MODULES = ("core", "network", "internet", "applications", "point-to-point", "traffic-control")
# Sizes in bytes, rates in bit/s, one-way latencies in seconds, and numbers of flows into one link.
GRIDS = {
    "ns-3, the recorded cases' grid": (
        (1e4, 1e5, 1e6, 5e6, 2e7),
        (1e6, 1e7, 1e8),
        (0.001, 0.02, 0.1, 0.3),
        (2, 5, 10),
    ),
    "ns-3, another grid": ((3e4, 3.21e5, 2e6, 8e6), (3e6, 2.5e7, 2e8), (0.005, 0.04, 0.15, 0.25), (3, 8)),
}


def simulate(case: dict, tcp: Tcp | None) -> list[float]:
    links = [
        Link(link["a"], link["b"], link["bandwidth_bps"], link["bandwidth_bps"], link["latency_s"])
        for link in case["links"]
    ]
    simulation = Simulation(links, tcp=tcp)
    env = simulation.env

    def carry(flow: dict):
        yield env.timeout(flow["start_s"])
        yield simulation.send(flow["src"], flow["dst"], flow["bytes"], "traffic")
        return env.now

    processes = [env.process(carry(flow)) for flow in case["flows"]]
    simulation.run(env.all_of(processes))
    return [process.value for process in processes]


def as_in_ns3(case: dict) -> Tcp:
    """Its send buffer, and its queues of one bandwidth-delay product."""
    first, *spokes = (link["latency_s"] for link in case["links"])
    return Tcp(window=64 * 2**20, buffer=Buffer(2 * float(first + (np.mean(spokes) if spokes else 0))))


def errors(source: str, cases: list[dict]) -> list[dict]:
    """The relative error of each case's last finish."""
    groups = {
        "one flow": [case for case in cases if len(case["flows"]) == 1],
        "competing flows": [case for case in cases if len(case["flows"]) > 1],
        "all": cases,
    }
    rows = []
    for (group, chosen), tcp in product(groups.items(), (True, False)):
        finishes = (max(simulate(case, as_in_ns3(case) if tcp else None)) for case in chosen)
        percent = [
            100 * abs(ours / max(case["finish_s"]) - 1) for ours, case in zip(finishes, chosen, strict=True)
        ]
        rows.append(
            {"against": source, "cases": f"{group} ({len(chosen)})", "transport": "tcp" if tcp else "ideal"}
            | spread(percent)
        )
    return rows


def ns3_case(program: Path, size: float, rate: float, latency: float, spokes: list[float]) -> dict:
    """Flows into one link, from its near end or else from clients at the given latencies behind it."""
    links = [("hub", "server", rate, latency), *((f"c{i}", "hub", 1e9, far) for i, far in enumerate(spokes))]
    arguments = [str(int(size)), *(str(number) for link in links for number in link[2:])]
    printed = subprocess.run([program, *arguments], check=True, capture_output=True, timeout=120).stdout
    return {
        "links": [dict(zip(("a", "b", "bandwidth_bps", "latency_s"), link, strict=True)) for link in links],
        "flows": [
            {"src": link[0], "dst": "server", "bytes": size, "start_s": 0} for link in links[1:] or links
        ],
        "finish_s": [float(line) for line in printed.split()],
    }


def ns3_grid(program: Path, sizes: tuple, rates: tuple, latencies: tuple, counts: tuple) -> list[dict]:
    cases = [ns3_case(program, *point, []) for point in product(sizes, rates, latencies)]
    for count, rate, latency, width in product(counts, rates[1:], latencies[1:3], (0, 0.75)):
        spokes = latency * np.linspace(1 - width, 1 + width, count) - 0.001
        cases.append(ns3_case(program, sizes[3], rate, 0.001, spokes.tolist()))
    return cases


def main(with_ns3: bool = False) -> None:
    flows, tcp = (json.loads((RECORDED / name).read_bytes()) for name in ("flows.json", "tcp.json"))
    worst = max(np.abs(np.divide(simulate(case, None), case["finish_s"]) - 1).max() for case in flows)
    count = sum(len(case["flows"]) for case in flows)
    show(
        "Ideal transport against SimGrid",
        [{"cases": len(flows), "flows": count, "worst relative error": worst}],
    )
    rows = errors("ns-3, recorded", tcp)
    if with_ns3:
        with tempfile.TemporaryDirectory() as folder:
            program, source = Path(folder, "tcp_ns3"), Path(__file__).with_name("tcp_ns3.cpp")
            libraries = [f"-lns3-{module}" for module in NS3_MODULES]
            subprocess.run(["g++", "-O2", "-std=c++17", source, "-o", program, *libraries], check=True)
            for name, grid in GRIDS.items():
                rows += errors(name, ns3_grid(program, *grid))
    show("Error of the last finish", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ns3", action="store_true", help="run ns-3 too, which takes about a minute")
    main(parser.parse_args().ns3)
