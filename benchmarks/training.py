"""Federated training on MNIST: netsim beside a plain PyTorch loop, pfl-research and Flower.

    python benchmarks/training.py --peers PYTHON [WORKLOAD ...]

PYTHON has the packages of peers.txt, and NETSIM_DATA names a folder with MNIST. An untimed netsim run records
its initial model, shards and batches, and every peer replays them, so that their accuracies must agree. The
optimizer is plain SGD, which all of them can run alike. A time is the whole job's, from reading the files to
the last test, after a tiny job has paid for the imports. It is the least of --repeats fresh processes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from harness import measure, show

HERE = Path(__file__).resolve().parent
# At 0.1 the training oscillates, and amplifies rounding until accuracies can no longer be compared.
LEARNING_RATE = 0.02
# Rounding differs between libraries and grows as training goes on, so the first rounds are the strict check.
FIRST_ROUNDS, FIRST_TOLERANCE, LAST_TOLERANCE = 5, 0.002, 0.02
ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
PEER_MODULES = {"plain": [], "pfl": ["pfl"], "flower": ["flwr", "ray"]}
BUILT_IN = {
    "two_hidden": {"name": "mlp", "hidden": [200, 200]},
    "linear": {"name": "linear"},
    "cnn": {"name": "cnn"},
}


class Workload(NamedTuple):
    model: str
    agencies: int
    in_a_round: int
    batch_size: int
    rounds: int
    steps: int | None = None
    """In a round, in place of an epoch."""
    peers: tuple[str, ...] = ("plain", "pfl")
    target: float = 2


WORKLOADS = {
    "2nn-100": Workload("two_hidden", 100, 10, 10, 15),
    "2nn-1000": Workload("two_hidden", 1000, 100, 20, 10),
    "linear-1000": Workload("linear", 1000, 100, 10, 20),
    "cnn-100": Workload("cnn", 100, 10, 10, 5),
    "cnn-1000": Workload("cnn", 1000, 100, 20, 4),
    "cnn-10": Workload("cnn", 10, 10, 128, 20, steps=1, peers=("plain", "pfl", "flower")),
    "dropout-100": Workload("with_dropout", 100, 10, 10, 10, target=1),
    "lstm-100": Workload("RowReader", 100, 10, 10, 3, target=1),
    # pfl does not average BatchNorm's buffers.
    "resnet18-1000": Workload("resnet18", 1000, 10, 20, 2, peers=("plain",), target=1),
}


def scenario(workload: Workload, device: str, built_in: bool) -> dict:
    import training_models

    work = {"local_steps": workload.steps} if workload.steps else {"local_epochs": 1}
    fraction = workload.in_a_round / workload.agencies
    return {
        "agencies": {"count": workload.agencies, "compute": "2000 samples/s"},
        "network": {"bandwidth": "10 Mbit/s"},
        "data": {"name": "mnist"},
        "model": BUILT_IN[workload.model] if built_in else {"name": getattr(training_models, workload.model)},
        "training": {
            "optimizer": "sgd",
            "learning_rate": LEARNING_RATE,
            "batch_size": workload.batch_size,
            "device": device,
        },
        "protocol": {"name": "synchronized", "rounds": workload.rounds, "fraction": fraction, **work},
    }


def time_netsim(name: str, device: str, built_in: bool) -> dict:
    import netsim

    tiny = WORKLOADS[name]._replace(agencies=2, in_a_round=2, rounds=1, steps=1)
    netsim.run(scenario(tiny, device, built_in) | {"data": {"name": "mnist-5k"}})
    began = time.perf_counter()
    metrics = netsim.run(scenario(WORKLOADS[name], device, built_in)).metrics
    return {"seconds": time.perf_counter() - began, "accuracies": metrics[metrics.step > 0].accuracy.tolist()}


def record(name: str, device: str, file: str) -> dict:
    """Save what netsim trains on, for the peers."""
    import torch

    import netsim
    from netsim.learning.neural.learner import NeuralLearner

    workload = WORKLOADS[name]
    with mock.patch.object(NeuralLearner, "train", autospec=True, side_effect=NeuralLearner.train) as train:
        netsim.run(scenario(workload, device, False) | {"evaluation": {"every": workload.rounds}})
    calls = [call.args for call in train.call_args_list][-workload.rounds :]
    assert all(len(jobs) == workload.in_a_round for _, jobs in calls)
    learner = calls[0][0]
    saved = {
        "model": workload.model,
        "device": device,
        "learning_rate": LEARNING_RATE,
        "batch_size": workload.batch_size,
        "initial": learner.module(learner.initial()).state_dict(),
        # For each round and agency, the images in the order of its batches.
        "rounds": [
            [torch.cat([torch.tensor(job.shard.ids[batch]) for batch in job.batches]) for job in jobs]
            for _, jobs in calls
        ],
    }
    torch.save(saved, file)
    return {}


def in_new_process(function, *arguments) -> dict:
    return measure([sys.executable, __file__, "--call", json.dumps([function.__name__, *arguments])])


def peer_command(peer: str, python: str) -> list[str] | None:
    """None if it is not installed, or would have more than the loopback to talk to."""
    command = ["-c", f"import training_peers as p; p.report(p.{peer})"]
    finds = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {PEER_MODULES[peer]})))"
    if subprocess.run([python, "-c", finds]).returncode:
        return None
    if peer != "flower":
        return [python, *command]
    cut_off = (
        shutil.which("unshare")
        and not subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True).returncode
    )
    return [*ONLY_LOOPBACK, python, *command] if cut_off else None


def agree(ours: list[float], theirs: list[float]) -> bool:
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    return max(gaps[:-1][:FIRST_ROUNDS], default=0) <= FIRST_TOLERANCE and gaps[-1] <= LAST_TOLERANCE


def compare(name: str, options: argparse.Namespace, folder: str) -> dict:
    workload, file = WORKLOADS[name], str(Path(folder, "workload.pt"))
    in_new_process(record, name, options.device, file)
    env = os.environ | NO_TELEMETRY | {"PYTHONPATH": str(HERE), "FLWR_HOME": folder, "WORKLOAD": file}
    ours = {"own module": False} | ({"built in": True} if workload.model in BUILT_IN else {})
    commands = {peer: peer_command(peer, options.peers) for peer in workload.peers}
    runs: dict[str, list[dict]] = {}
    for _ in range(options.repeats):
        for label, built_in in ours.items():
            runs.setdefault(label, []).append(in_new_process(time_netsim, name, options.device, built_in))
        for peer, command in commands.items():
            if command:
                runs.setdefault(peer, []).append(measure(command, env))
    seconds = {label: min(run["seconds"] for run in each) for label, each in runs.items()}
    expected, peers = runs["own module"][0]["accuracies"], seconds.keys() - ours.keys()
    gap = max(abs(runs[peer][0]["accuracies"][-1] - expected[-1]) for peer in peers)
    ratio = min(seconds[peer] for peer in peers) / max(seconds[label] for label in ours)
    verdict = f"{workload.target:g}: {'met' if ratio >= workload.target else 'MISSED'}"
    agreed = all(agree(expected, runs[peer][0]["accuracies"]) for peer in peers)
    row = {"workload": name} | {
        label: seconds.get(label) for label in (*PEER_MODULES, "own module", "built in")
    }
    memory = {"MB": runs["own module"][0]["peak_mb"], "plain's MB": runs["plain"][0]["peak_mb"]}
    return row | {"faster by": ratio, "target": verdict, "gap in accuracy": gap, "agreed": agreed} | memory


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="has Flower and pfl")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments or [])
    if options.call:
        name, *values = json.loads(options.call)
        print(json.dumps(globals()[name](*values)))
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for name in options.workloads or WORKLOADS:
            rows.append(compare(name, options, folder))
            print(rows[-1], file=sys.stderr, flush=True)
    show("Training, in seconds; a peer that could not be run is left blank", rows)
    if apart := [row["workload"] for row in rows if not row["agreed"]]:
        sys.exit(f"netsim and a peer computed different things in {', '.join(apart)}")


if __name__ == "__main__":
    main(sys.argv[1:])
