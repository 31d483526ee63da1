"""One Flower app under netsim and under Flower's own simulation, each as a whole process.

    python benchmarks/flower_simulation.py --peers PYTHON
    python benchmarks/flower_simulation.py --peers PYTHON --record    # rewrites the final models that the tests hold

PYTHON has the packages of peers.txt, and scikit-learn. Flower runs with telemetry off, on loopback alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import measure, show
from training import NO_TELEMETRY, ONLY_LOOPBACK

APPS = Path(__file__).resolve().parents[1] / "tests" / "flower"
NODES = 4
BANDWIDTHS = [f"{rate} Mbit/s" for rate in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)]
SCENARIO = """
agencies = {{ count = {nodes}, compute = "500 samples/s" }}
network = {{ transport = "tcp", latency = "20 ms" }}
protocol = {{ name = "flower", app = {app}, local_epochs = 1, config.num-server-rounds = {rounds} }}
sweep = {{ "network.bandwidth" = {bandwidths} }}
"""


def simulate(app: Path, config: dict, model_file: str) -> None:
    """As `flwr run` starts a simulation, without the SuperLink around it."""
    from flwr.app import Context, RecordDict
    from flwr.common import parameters_to_ndarrays
    from flwr.common.config import get_fused_config_from_dir, get_project_config
    from flwr.server import Server
    from flwr.serverapp.strategy import Strategy
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.constant import NOOP_FEDERATION_ID
    from flwr.supercore.run import Run
    from flwr.supercore.task_identity import TaskIdentity
    from flwr.supercore.telemetry import EventType

    start, fit = Strategy.start, Server.fit

    def start_and_save(*arguments, **keywords):
        result = start(*arguments, **keywords)
        np.savez(model_file, **{name: array.numpy() for name, array in result.arrays.items()})
        return result

    def fit_and_save(server, **keywords):
        result = fit(server, **keywords)
        np.savez(
            model_file, **{str(n): each for n, each in enumerate(parameters_to_ndarrays(server.parameters))}
        )
        return result

    Strategy.start, Server.fit = start_and_save, fit_and_save
    run, components = Run.create_empty(1), get_project_config(app)["tool"]["flwr"]["app"]["components"]
    run.override_config, run.primary_task_id, run.federation_id = config, 1, NOOP_FEDERATION_ID
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    _run_simulation(
        NODES,
        EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client_app_attr=components["clientapp"],
        server_app_attr=components["serverapp"],
        server_app_context=Context(1, 1, {}, RecordDict(), get_fused_config_from_dir(app, config)),
        app_dir=str(app),
        run=run,
        is_app=True,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {"include_dashboard": False, "_node_ip_address": "127.0.0.1"},
        },
    )


def time_flower(python: str, app: str, config: dict, model_file: Path) -> float:
    with tempfile.TemporaryDirectory() as home:
        call = json.dumps([app, config, str(model_file)])
        started = time.perf_counter()
        measure(
            [*ONLY_LOOPBACK, python, __file__, "--call", call],
            os.environ | NO_TELEMETRY | {"FLWR_HOME": home},
        )
        return time.perf_counter() - started


def time_netsim(folder: Path, rounds: int, bandwidths: list[str]) -> float:
    app, file = json.dumps(str(APPS / "digits")), folder.with_suffix(".toml")
    text = SCENARIO.format(nodes=NODES, app=app, rounds=rounds, bandwidths=json.dumps(bandwidths))
    file.write_text(text, encoding="utf-8")
    started = time.perf_counter()
    command = [sys.executable, "-m", "netsim", "run", file, "--out", folder, "--no-report"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def compare(python: str, rounds: int, simulations: int) -> list[dict]:
    import netsim

    with tempfile.TemporaryDirectory() as name:
        folder, config = Path(name), {"num-server-rounds": rounds}
        theirs = [time_flower(python, "digits", config, folder / "model.npz") for _ in range(simulations)]
        one, ten = (
            time_netsim(folder / "one", rounds, ["10 Mbit/s"]),
            time_netsim(folder / "ten", rounds, BANDWIDTHS),
        )
        ours, model = netsim.load(folder / "ten").model(), np.load(folder / "model.npz")
        print(
            "The final weights differ by at most", max(np.abs(ours[key] - model[key]).max() for key in model)
        )
    return [
        {"job": job, "netsim s": seconds, "Flower s": flower, "times as fast": flower / seconds}
        for job, seconds, flower in (
            ("one run", one, float(np.median(theirs))),
            ("ten bandwidths", ten, 10 * float(np.mean(theirs))),
        )
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="has Flower and Ray")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--simulations", type=int, default=10, help="of Flower's; fewer are scaled to ten")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.call:
        app, config, model_file = json.loads(options.call)
        simulate(APPS / app, config, model_file)
        print("{}")
    elif options.record:
        for app in ("digits", "legacy"):
            time_flower(options.peers, app, {}, APPS / f"{app}.npz")
    else:
        title = f"A PyTorch app on digits: {NODES} nodes, {options.rounds} rounds"
        show(title, compare(options.peers, options.rounds, options.simulations))


if __name__ == "__main__":
    main()
