"""netsim's times beside those of real Flower deployments, which tests/flower/deployments.json holds.

python benchmarks/flower_deployments.py [--recorded FILE] [--process-start "1.5 s"]
"""

import argparse
import json
from pathlib import Path

import tcp_cases
from harness import show, spread

import netsim

TESTS = Path(__file__).resolve().parents[1] / "tests" / "flower"


def scenario(case: dict) -> dict:
    star = tcp_cases.scenario(case, "tcp")
    rates = [f"{own['compute_s']} s/round" for own in case["agencies"]]
    config = {"values": case["model_bytes"] // 4, "rounds": case["rounds"]}
    return {
        "agencies": {"names": tcp_cases.names(case), "compute": rates},
        "coordinator": star["coordinator"],
        "network": star["network"],
        "protocol": {"name": "flower", "app": str(TESTS / "stopwatch"), "config": config},
        "output": {"trace": False, "model": False},
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--recorded", type=Path, default=TESTS / "deployments.json", metavar="FILE")
    parser.add_argument("--process-start", metavar="TIME")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(arguments)
    start = {"protocol.process_start": options.process_start} if options.process_start else {}
    rows, errors = [], {"deployment": [], "none": []}
    for case in json.loads(options.recorded.read_text(encoding="utf-8")):
        sweep = {"seed": list(range(options.seeds)), "protocol.runtime": list(errors)}
        summary = netsim.run(scenario(case) | {"sweep": sweep}, overrides=start).summary
        real = case["round_ends_s"][-1]
        rows.append({"case": case["name"], "model MB": case["model_bytes"] / 1e6, "real s": real})
        for runtime, times in summary.groupby("protocol.runtime")["time_s"]:
            errors[runtime] += list(own := 100 * (times / real - 1))
            rows[-1][f"{runtime}: error %"] = f"{own.mean():+.1f} ({own.min():+.1f} to {own.max():+.1f})"
    show(f"The time of the last round's end: the mean of {options.seeds} seeds, and their range", rows)
    show(
        "Over all cases and seeds", [{"runtime": runtime} | spread(each) for runtime, each in errors.items()]
    )


if __name__ == "__main__":
    main()
