"""The rounds that FedAvg needs to reach 97% on MNIST with McMahan et al.'s 2NN, at each learning rate.

    python analysis/mcmahan.py [--rates 0.03 0.1 0.2] [--splits iid two-classes] [--seeds 0] [--device cuda]

A run stops at the target, or at --most times the published rounds. It prints a table for docs/algorithms.md,
and exits with status 1 if no rate of some split does as well as the paper.
"""

import argparse
import sys

import netsim

SPLITS = {"iid": ({"partition": "iid"}, 87), "two-classes": ({"partition": "by-class", "classes": 2}, 664)}


def rounds_to_target(split: dict, rate: float, seed: int, most: int, device: str) -> tuple[float, str]:
    """The rounds, which are infinite if it never got there, and the table's cell."""
    results = netsim.run(
        {
            "seed": seed,
            "agencies": {"count": 100, "compute": "1000 samples/s"},
            "network": {"bandwidth": "100 Mbit/s"},
            "data": {"name": "mnist"} | split,
            "model": {"name": "mlp", "hidden": [200, 200]},
            "training": {"optimizer": "sgd", "learning_rate": rate, "batch_size": 10, "device": device},
            "protocol": {"name": "synchronized", "rounds": most, "fraction": 0.1, "local_epochs": 1},
            "evaluation": {"target": 0.97, "stop": True},
            "output": {"trace": False, "model": False},
        }
    )
    status = results.summary.status[0]
    if status == "reached":
        return (rounds := int(results.metrics.step.max())), str(rounds)
    if status == "failed":
        sys.exit(results.summary.reason[0])
    best = f"over {most} (best {results.metrics.accuracy.max():.1%})"
    return float("inf"), "diverged" if status == "diverged" else best


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rates", type=float, nargs="+", default=[0.02, 0.05, 0.1, 0.2])
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--most", type=float, default=1.5)
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    options, met = parser.parse_args(), True
    print("| Split | Published | Learning rate | Rounds, for each seed |\n|---|---|---|---|", flush=True)
    for name in options.splits:
        (split, published), worst_by_rate = SPLITS[name], []
        for rate in options.rates:
            most = round(options.most * published)
            found = [rounds_to_target(split, rate, seed, most, options.device) for seed in options.seeds]
            print(f"| {name} | {published} | {rate:g} | {', '.join(cell for _, cell in found)} |", flush=True)
            worst_by_rate.append(max(found)[0])
        met &= min(worst_by_rate) <= published
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
