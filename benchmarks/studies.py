"""Whole studies: what a sweep costs beside one run, start-up, and every part at its usual size and ten times it."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w
from harness import measure, show

BANDWIDTHS = {"from": "1 Mbit/s", "to": "1 Gbit/s", "scale": "log"}
PROTOCOLS = {
    "centralized": {"epochs": 20},
    "synchronized": {"rounds": 20},
    "movement": {"passes": 20},
    "one-shot": {},
    "buffered": {"updates": 20},
    "gossip": {"rounds": 20, "overlay": "ring"},
    "consensus": {"iterations": 20, "overlay": "ring"},
    "local": {},
}


def cnn(rounds: int) -> dict:
    return {
        "agencies": {"count": 10, "compute": "2000 samples/s"},
        "network": {"bandwidth": "10 Mbit/s"},
        "data": {"name": "mnist"},
        "model": {"name": "cnn"},
        "protocol": {"name": "synchronized", "rounds": rounds},
    }


def declared(agencies: int, protocol: str = "synchronized") -> dict:
    keys = PROTOCOLS[protocol] | ({"buffer": agencies} if protocol == "buffered" else {})
    return {
        "agencies": {"count": agencies, "compute": {"low": "500 samples/s", "high": "2000 samples/s"}},
        "network": {"bandwidth": "10 Mbit/s", "latency": "10 ms"},
        "data": {"samples": 128 * agencies, "sample_size": "1 kB"},
        "model": {"size": "1 MB"},
        "protocol": {"name": protocol, **keys},
    }


def rvfl(agencies: int) -> dict:
    return {
        "agencies": {"count": agencies, "compute": "5000 samples/s"},
        "network": {"topology": "regular", "degree": 4, "bandwidth": "1 Mbit/s"},
        "data": {"name": "mnist", "samples": 500 * agencies},
        "model": {"name": "rvfl", "hidden": 200},
        "training": {"batch_size": 50},
        "protocol": {"name": "consensus", "iterations": 20},
    }


def race(points: int) -> dict:
    cases = [
        {"label": name, "protocol": declared(5, name)["protocol"]} for name in ("centralized", "synchronized")
    ]
    return declared(5) | {"sweep": {"network.bandwidth": BANDWIDTHS | {"points": points}, "case": cases}}


def upgrade(seeds: int) -> dict:
    return declared(3, "one-shot") | {"plan": {"find": "upgrade", "seeds": seeds}}


def digits(agencies: int, **protocol: object) -> dict:
    return declared(agencies) | {
        "data": {"name": "mnist", "samples": 20 * agencies},
        "model": {"name": "linear"},
        "training": {"optimizer": "sgd", "batch_size": 20},
        "protocol": {"name": "synchronized", "rounds": 2} | protocol,
    }


def coming_and_going(agencies: int) -> dict:
    return declared(agencies) | {
        "network": {"bandwidth": "1 Mbit/s", "hub_bandwidth": "unlimited"},
        "outage": [{"agency": "*", "mean_up": "20 s", "mean_down": "2 s"}],
        "protocol": {"name": "buffered", "concurrency": agencies // 5, "updates": agencies},
    }


def table(rows: int, folder: str) -> dict:
    import numpy as np
    import pandas as pd

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 10)).round(4)).add_prefix("x")
    path = Path(folder, f"{rows}.csv")
    frame.assign(y=np.where(frame["x0"] > 0, "yes", "no")).to_csv(path, index=False)
    return declared(10, "one-shot") | {"data": {"path": str(path), "target": "y"}}


def in_python(scenario: dict, task: str = "run") -> dict:
    """The seconds and peak memory of one task in a fresh process, imports aside."""
    return measure([sys.executable, __file__, "--child", task, json.dumps(scenario)])


def child(task: str, scenario: dict) -> None:
    import netsim

    run, load = netsim.run, netsim.load
    if task == "report":
        import matplotlib.pyplot  # noqa: F401
    with tempfile.TemporaryDirectory() as folder:
        if task in ("load", "report"):
            results = run(scenario, out=folder, report=False)
        tasks = {
            "run": lambda: run(scenario),
            "save": lambda: run(scenario, out=folder, report=False),
            "load": lambda: load(folder),
            "report": lambda: netsim.report.write(results, folder),
            "plan": lambda: netsim.plan(scenario),
        }
        began = time.perf_counter()
        outcome = tasks[task]()
        seconds = time.perf_counter() - began
    if task in ("run", "save"):
        assert set(outcome.summary["status"]) == {"done"}, outcome.summary["reason"]
    print(json.dumps({"seconds": seconds}))


def command(*arguments: str, scenario: dict | None = None, repeats: int = 1) -> float:
    """The median wall time of the whole command, start-up and writing included."""
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "s.toml").write_text(tomli_w.dumps(scenario or {}), encoding="utf-8")
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "netsim", *arguments], cwd=folder, check=True, capture_output=True
            )
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def same_as_separate_runs() -> bool:
    import pandas as pd

    import netsim

    swept = netsim.run(cnn(50) | {"sweep": {"network.bandwidth": BANDWIDTHS | {"points": 20}}})
    for run, bandwidth in enumerate(swept.summary["network.bandwidth"]):
        alone = netsim.run(cnn(50), overrides={"network.bandwidth": f"{bandwidth!r} bit/s"})
        for name in ("summary", "metrics", "transfers", "compute"):
            ours, theirs = getattr(swept, name), getattr(alone, name).drop(columns="run")
            ours = ours[ours["run"] == run][theirs.columns].reset_index(drop=True)
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    return True


def commands() -> None:
    quiet = ("run", "s.toml", "--no-report")
    thousand = declared(10) | {"sweep": {"network.bandwidth": BANDWIDTHS | {"points": 1000}}}
    one = command(*quiet, scenario=cnn(50))
    twenty = command(*quiet, scenario=cnn(50) | {"sweep": {"network.bandwidth": BANDWIDTHS | {"points": 20}}})
    rows = [
        ("`netsim --help`", command("--help", repeats=5), "0.3 s"),
        ("A small timing-only run", command(*quiet, scenario=declared(10), repeats=5), "about 1 s"),
        ("The same, with its report", command("run", "s.toml", scenario=declared(10), repeats=3), None),
        ("`netsim run quickstart`, with its report", command("run", "quickstart"), "60 s"),
        ("1,000 timing-only points of 10 agencies × 20 rounds", command(*quiet, scenario=thousand), None),
        ("The same with `--jobs 2`", command(*quiet, "--jobs", "2", scenario=thousand), "about 10 s"),
        ("The CNN on MNIST, 50 rounds", one, None),
        (f"The same at 20 bandwidths: {twenty / one:.2f} times one run", twenty, "1.3 times"),
    ]
    show(
        "Commands",
        [{"command": name, "seconds": seconds, "target": target} for name, seconds, target in rows],
    )


def over_tcp() -> None:
    def star(agencies: int, size: str, rounds: int, **network: str) -> dict:
        homes = {"bandwidth": {"low": "5 Mbit/s", "high": "100 Mbit/s"}, "hub_bandwidth": "1 Gbit/s"}
        links = homes | {"latency": {"low": "5 ms", "high": "80 ms"}, "transport": "tcp"} | network
        protocol = {"name": "synchronized", "rounds": rounds}
        return declared(agencies) | {"network": links, "model": {"size": size}, "protocol": protocol}

    fast = {"bandwidth": "10 Gbit/s", "hub_bandwidth": "10 Gbit/s", "latency": "50 ms"}
    cases = {
        "10 agencies, 1 MB, 20 rounds": star(10, "1 MB", 20),
        "1,000 agencies, 1 MB, one round": star(1000, "1 MB", 1),
        "10,000 agencies, 1 MB, one round": star(10_000, "1 MB", 1),
        "10,000 agencies, 20 MB, an unlimited hub": star(10_000, "20 MB", 1, hub_bandwidth="unlimited"),
        "10 agencies, 14 GB, 100 rounds": star(10, "14 GB", 100),
        "The same at 10 Gbit/s": star(10, "14 GB", 100, **fast),
        "The same under BBR with 0.1% loss": star(10, "14 GB", 100, **fast, congestion="bbr", loss="0.1%"),
    }
    in_python(cases["1,000 agencies, 1 MB, one round"])  # fills numba's cache
    show("Over TCP", [{"case": name} | in_python(scenario) for name, scenario in cases.items()])


def scaling() -> None:
    rows = []

    def add(name: str, make, size: int, task: str = "run") -> None:
        usual, tenfold = (in_python(make(n), task) for n in (size, 10 * size))
        times = {"usual (s)": usual["seconds"], "ten times (s)": tenfold["seconds"]}
        rows.append(
            {"part": name, **times, "usual (MB)": usual["peak_mb"], "ten times (MB)": tenfold["peak_mb"]}
        )

    for protocol in PROTOCOLS:
        add(f"`{protocol}`, timing only, 200 agencies", lambda n, name=protocol: declared(n, name), 200)
    private = {"encryption": "masks", "privacy": {"clip": 1.0, "noise": 1.0}}
    add("Masks and privacy on MNIST, 100 agencies", lambda n: digits(n, **private), 100)
    add("Krum on MNIST, 100 agencies", lambda n: digits(n, aggregate="krum"), 100)
    add(
        "A ring on MNIST, 10 agencies (its messages grow as their square)",
        lambda n: digits(n, name="all-reduce"),
        10,
    )
    add("`buffered` with `concurrency` and outages, 100 agencies", coming_and_going, 100)
    add("RVFL by consensus on MNIST, 6 agencies", rvfl, 6)
    add("The CNN on MNIST, 4 rounds", lambda rounds: cnn(rounds) | {"evaluation": {"every": 10}}, 4)
    with tempfile.TemporaryDirectory() as folder:
        add("Reading a CSV of 30,000 rows", lambda count: table(count, folder), 30_000)
    add("Running and saving, 200 agencies", declared, 200, "save")
    add("Loading those results", declared, 200, "load")
    add("Their report", declared, 200, "report")
    huge = {"model": {"size": "14 GB"}, "plan": {"within": "3000 h"}}
    add("Planning for a 14 GB model, 4 agencies", lambda n: declared(n) | huge, 4, "plan")
    add("Planning an upgrade over 22 seeds", upgrade, 22, "plan")
    add("The break-even and report of two protocols at 10 bandwidths", race, 10, "report")
    show("Usual size and ten times it", rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--separate", action="store_true", help="also check the sweep against 20 separate runs"
    )
    parser.add_argument("--scaling", action="store_true", help="only the table of usual and tenfold sizes")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.child:
        child(options.child[0], json.loads(options.child[1]))
        return
    if "NETSIM_DATA" in os.environ:
        os.environ["NETSIM_DATA"] = str(Path(os.environ["NETSIM_DATA"]).resolve())
    if not options.scaling:
        commands()
        over_tcp()
    scaling()
    if options.separate:
        print(f"\nThe sweep's tables equal those of 20 separate runs: {same_as_separate_runs()}")


if __name__ == "__main__":
    main()
