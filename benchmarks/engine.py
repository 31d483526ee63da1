"""The engine against SimGrid's Python and C++ interfaces, timing only, with the trace on.

    python benchmarks/engine.py [--built PROGRAM] [WORKLOAD ...]

It needs Debian's python3-simgrid, libsimgrid-dev and g++. netsim's time is all of `netsim.run`, from the
scenario to the tables. SimGrid's is building the platform and running it, with the routes given. Neither
includes imports.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import measure, show

HERE = Path(__file__).parent
SAMPLES = 100
SIMGRID_OPTIONS = [
    "--log=root.thresh:critical",
    "--cfg=network/model:CM02",
    "--cfg=network/crosstraffic:0",
    "--cfg=network/TCP-gamma:0",
    "--cfg=contexts/guard-size:0",
    "--cfg=contexts/stack-size:256",
]


def rates(count: int, low: float, high: float) -> list[str]:
    draw = random.Random(count)
    return [f"{draw.uniform(low, high):.4f} Mbit/s" for _ in range(count)]


def rounds(count: int, steps: int, network: dict) -> dict:
    """Synchronized rounds of a 1 MB model, with 1 to 5 s of compute at each agency."""
    draw = random.Random(0)
    return {
        "agencies": {
            "names": [f"a{i + 1}" for i in range(count)],
            "compute": [f"{SAMPLES / draw.uniform(1, 5):.4f} samples/s" for _ in range(count)],
        },
        "coordinator": {"node": "hub"},
        "network": network,
        "data": {"samples": SAMPLES * count, "sample_size": "1 kB"},
        "model": {"size": "1 MB"},
        "protocol": {"name": "synchronized", "rounds": steps, "local_epochs": 1},
    }


def fan_in(count: int, steps: int, low: float = 5, high: float = 100) -> dict:
    return rounds(
        count, steps, {"bandwidth": rates(count, low, high), "hub_bandwidth": "1 Gbit/s", "latency": "20 ms"}
    )


def tree(depth: int, steps: int) -> dict:
    """Ten children to a node. A link has about half of its children's total rate, so every level can limit."""
    links, level = [], [f"a{i + 1}" for i in range(10**depth)]
    for height in range(depth):
        parents = [f"r{height}-{i // 10}" if len(level) > 10 else "hub" for i in range(len(level))]
        speeds = rates(len(level), 5**height, 20 * 5**height)
        links += [
            {"a": a, "b": b, "bandwidth": rate} for a, b, rate in zip(level, parents, speeds, strict=True)
        ]
        level = list(dict.fromkeys(parents))
    return rounds(10**depth, steps, {"links": links, "latency": "5 ms"})


def gossip(count: int, steps: int, equal: bool = True, latency: str = "20 ms", **overlay: str) -> dict:
    bandwidth = "10 Mbit/s" if equal else rates(3 * count, 5, 100)
    return {
        "agencies": {"count": count},
        "network": {"topology": "regular", "degree": 6, "bandwidth": bandwidth, "latency": latency},
        "model": {"size": "8 kB"},
        "protocol": {"name": "consensus", "weights": "metropolis", "iterations": steps, **overlay},
    }


class Workload(NamedTuple):
    title: str
    scenario: Callable[[], dict]
    targets: dict[str, float] | None = None  # how many times faster than each peer
    peers: bool = True


# SimGrid favours flows of short latency, so flows that compete here have equal latencies.
WORKLOADS = {
    "fan-in": Workload("Fan-in, 1,000 agencies, 10 rounds", partial(fan_in, 1000, 10), {"C++": 2}),
    "fan-in-10k": Workload("Fan-in, 10,000 agencies, 1 round", partial(fan_in, 10_000, 1), {"C++": 20}),
    "fan-in-100k": Workload("Fan-in, 100,000 agencies, 1 round", partial(fan_in, 100_000, 1), peers=False),
    "gossip": Workload(
        "Gossip, 1,000 nodes, 50 iterations", partial(gossip, 1000, 50), {"Python": 10, "C++": 2}
    ),
    "gossip-unequal": Workload("The same on links of 5–100 Mbit/s", partial(gossip, 1000, 50, equal=False)),
    "capped": Workload(
        "Fan-in, 2,000 agencies capped at 0.1–1.5 Mbit/s, 2 rounds", partial(fan_in, 2000, 2, 0.1, 1.5)
    ),
    "tree": Workload("Tree of 1,000 agencies, 10 rounds", partial(tree, 3, 10), {"C++": 1}),
    "mesh": Workload(
        "Ring overlay on a mesh of 1,000 nodes, 10 iterations",
        partial(gossip, 1000, 10, equal=False, latency="0 s", overlay="ring"),
    ),
}


def time_netsim(scenario: dict) -> None:
    import netsim

    for small in (fan_in(3, 1), gossip(8, 1, overlay="ring")):  # loads the libraries that are imported late
        netsim.run(small)
    began = time.perf_counter()
    results = netsim.run(scenario)
    seconds, summary = time.perf_counter() - began, results.summary
    if summary.status[0] != "done":
        raise SystemExit(summary.reason[0])
    print(
        json.dumps({"seconds": seconds, "simulated_s": summary.time_s[0], "messages": len(results.transfers)})
    )


def for_simgrid(scenario: dict) -> dict:
    """The links, routes and compute times that netsim resolves the scenario to."""
    from netsim.engine.routes import Router
    from netsim.network import NetworkSettings, layout
    from netsim.units import SIZE, parse, parse_speed

    agencies, protocol = scenario["agencies"], scenario["protocol"]
    names = agencies.get("names") or [f"a{i + 1}" for i in range(agencies["count"])]
    hub = scenario.get("coordinator", {}).get("node")
    network = NetworkSettings.model_validate(scenario["network"])
    laid = layout(network, agencies=names, coordinator=hub, sites={}, outages=[], seed=0)
    if hub:
        pairs, direct = [(hub, name) for name in names], False
        seconds = [SAMPLES / parse_speed(speed).rate for speed in agencies["compute"]]
    else:
        graph, direct = laid.overlay(protocol.get("overlay"))
        pairs, seconds = list(graph.edges), [0.0] * len(names)
    router = Router(laid.links)
    numbers = {hop: number for number, hop in enumerate(router.hops)}
    return {
        "size": int(parse(scenario["model"]["size"], SIZE)),
        "steps": protocol.get("rounds") or protocol["iterations"],
        "coordinator": hub or "",
        "seconds": dict(zip(names, seconds, strict=True)),
        "links": [{"rate": hop.capacity, "latency": hop.link.latency} for hop in router.hops],
        "routes": [
            {"src": src, "dst": dst, "hops": [numbers[hop] for hop in router.route(src, dst, direct).hops]}
            for pair in pairs
            for src, dst in (pair, pair[::-1])
        ],
    }


def chosen(names: list[str], workloads: dict) -> list[str]:
    if unknown := set(names) - set(workloads):
        raise SystemExit(f"no workload {', '.join(sorted(unknown))}; choose from {', '.join(workloads)}")
    return names or list(workloads)


def fastest(command: list) -> dict:
    """The best of three runs, or one run where it is long enough to be steady."""
    runs = [measure(command)]
    if runs[0]["seconds"] < 3:
        runs += [measure(command), measure(command)]
    return min(runs, key=lambda run: run["seconds"])


def agrees(run: dict, simulated_s: float) -> bool:
    return math.isclose(run["simulated_s"], simulated_s, rel_tol=1e-6)


def time_simgrid(scenario: dict, program: Path, folder: str, simulated_s: float) -> dict[str, dict]:
    """Both interfaces, in the faster of the update modes that end at `simulated_s`."""
    description = Path(folder, "workload.json")
    description.write_text(json.dumps(for_simgrid(scenario)), encoding="utf-8")
    lazy, full = ([description, *SIMGRID_OPTIONS, f"--cfg=network/optim:{mode}"] for mode in ("Lazy", "Full"))
    mode, arguments, compiled = "Lazy", lazy, fastest([program, *lazy])
    if not agrees(compiled, simulated_s):
        # On the capped flows, SimGrid 3.32's lazy mode ends sooner than the slowest link allows.
        mode = f"Full; Lazy ends at {compiled['simulated_s']:.4g} s, not {simulated_s:.4g} s"
        arguments, compiled = full, fastest([program, *full])
    else:
        # The full mode can take many times as long, so it is timed only if it comes close.
        with suppress(subprocess.TimeoutExpired):
            subprocess.run([program, *full], timeout=1.5 * compiled["seconds"] + 1, capture_output=True)
            if (rival := fastest([program, *full]))["seconds"] < compiled["seconds"]:
                mode, arguments, compiled = "Full", full, rival
    python = fastest(["/usr/bin/python3", HERE / "engine_simgrid.py", *arguments])
    return {"Python": python | {"mode": mode}, "C++": compiled | {"mode": mode}}


def compare(name: str, program: Path, folder: str) -> list[dict]:
    workload = WORKLOADS[name]
    ours = fastest([sys.executable, __file__, "--netsim", name])
    rows = [
        {"workload": workload.title, "simulator": "netsim"}
        | {key: ours[key] for key in ("seconds", "peak_mb")}
    ]
    peers = time_simgrid(workload.scenario(), program, folder, ours["simulated_s"]) if workload.peers else {}
    for peer, theirs in peers.items():
        if not agrees(theirs, ours["simulated_s"]):
            raise SystemExit(
                f"{name}: netsim ends at {ours['simulated_s']} s, SimGrid at {theirs['simulated_s']} s"
            )
        ratio, target = theirs["seconds"] / ours["seconds"], (workload.targets or {}).get(peer)
        rows.append(
            {
                "simulator": f"SimGrid {peer} ({theirs['mode']})",
                "seconds": theirs["seconds"],
                "peak_mb": theirs["peak_mb"],
                "netsim is faster by": ratio,
                "target": target and f"{target}: {'met' if ratio >= target else 'MISSED'}",
                "simulated times differ by": abs(theirs["simulated_s"] / ours["simulated_s"] - 1),
            }
        )
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--built", type=Path, help="engine_simgrid.cpp, already compiled")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        names, program = chosen(given.workloads, WORKLOADS), given.built or Path(folder, "engine_simgrid")
        if not given.built:
            source = HERE / "engine_simgrid.cpp"
            subprocess.run(["g++", "-O2", "-std=c++17", source, "-o", program, "-lsimgrid"], check=True)
        show("Engine", [row for name in names for row in compare(name, program, folder)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--netsim"]:
        time_netsim(WORKLOADS[sys.argv[2]].scenario())
    else:
        main(sys.argv[1:])
