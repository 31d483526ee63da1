"""Draws cases, plays them over the kernel's own TCP, and prints how far each model is from that.

    sudo python benchmarks/real_tcp.py              # 32 cases, three times each; about half an hour
    python benchmarks/real_tcp.py --recorded FILE   # times that were taken before, such as tests/engine/linux_tcp.json

Playing needs Linux, root, iproute2 and a C compiler. SimGrid's column needs Debian's python3-simgrid.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tcp_cases
from harness import measure, show, spread

import netsim

HERE = Path(__file__).parent
SEEDS = 8
# A relay that cannot keep up adds latency of its own.
LATEST_RELAY_S = 0.001
ATTEMPTS = 3


def play(cases: list[dict], repeats: int, side_by_side: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        relay = Path(folder, "relay")
        subprocess.run(["cc", "-O2", "-o", relay, HERE / "tcp_relay.c"], check=True)

        def once(case: dict) -> float:
            for _ in range(ATTEMPTS):
                played = measure([sys.executable, HERE / "tcp_testbed.py", relay, json.dumps(case)])
                if played["relay_late_s"] <= LATEST_RELAY_S:
                    return round(played["seconds"], 4)
            raise SystemExit(f"the relay keeps falling behind in {case['name']}; play fewer side by side")

        with ThreadPoolExecutor(side_by_side) as threads:
            times = list(threads.map(once, cases * repeats))
    for index, case in enumerate(cases):
        case["times_s"] = times[index :: len(cases)]


def errors(case: dict) -> dict[str, float]:
    """In percent of the mean of the real runs."""
    tcp = netsim.run(tcp_cases.scenario(case, "tcp") | {"sweep": {"seed": range(SEEDS)}}).summary.time_s
    simgrid = measure(["/usr/bin/python3", HERE / "tcp_simgrid.py", json.dumps(case)])
    predicted = {
        f"`tcp`, mean of {SEEDS} seeds": tcp.mean(),
        "`tcp`, one seed": tcp[0],
        "`ideal`": netsim.run(tcp_cases.scenario(case, "ideal")).summary.time_s[0],
        "SimGrid's LV08": simgrid["simulated_s"],
    }
    first, *others = case["times_s"]
    found = {model: 100 * (seconds / np.mean(case["times_s"]) - 1) for model, seconds in predicted.items()}
    return found | {"One real run against its repeats": 100 * (first / np.mean(others) - 1)}


def report(cases: list[dict]) -> None:
    found = [errors(case) for case in cases]
    show(
        "Each case's error, %", [{"case": case["name"]} | row for case, row in zip(cases, found, strict=True)]
    )
    show(
        "Error of the total time",
        [{"model": model} | spread([row[model] for row in found]) for model in found[0]],
    )
    groups: dict[str, list[float]] = {}
    for case, row in zip(cases, found, strict=True):
        for group in (case["name"].partition("-")[0], case["congestion"]):
            groups.setdefault(group, []).append(next(iter(row.values())))
    show("`tcp` by kind", [{"kind": f"{kind} ({len(each)})"} | spread(each) for kind, each in groups.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=1000, help="of the four cases of each kind")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side-by-side", type=int, default=1, help="cases to play at once")
    parser.add_argument("--save", type=Path, help="a file for the cases and their real times")
    parser.add_argument("--recorded", type=Path, help="such a file, in place of playing")
    options = parser.parse_args()
    if options.recorded:
        cases = json.loads(options.recorded.read_bytes())
    else:
        cases = [tcp_cases.draw(kind, options.first_seed + n) for n in range(4) for kind in tcp_cases.KINDS]
        play(cases, max(2, options.repeats), options.side_by_side)
    if options.save:
        options.save.write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n", encoding="utf-8")
    report(cases)


if __name__ == "__main__":
    main()
