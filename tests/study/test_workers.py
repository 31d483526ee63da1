"""One process, several, a cluster and a killed sweep all give the same tables."""

import itertools
import os
import random
import socket
import subprocess
import sys
import threading
import time

import pytest
import tomli_w

import netsim
from netsim.seeds import generator_states
from netsim.study.run import Watcher

NETSIM = [sys.executable, "-m", "netsim"]


@pytest.fixture
def sweep(small):
    protocols = [{"name": "consensus", "weights": "optimal", "overlay": "ring"}, {"name": "centralized"}]
    axes = {"seed": [0, 1, 2, 3], "network.bandwidth": ["10 kbit/s", "1 Mbit/s"], "protocol": protocols}
    return small(None, 6, model={"name": "rvfl", "hidden": 200}, training={"batch_size": 10}, sweep=axes)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_points(folder):
    return lambda: any((folder / "points").glob("*.json"))


def test_two_jobs_train_networks_to_the_same_tables(small, same_tables):
    axes = {"seed": [0, 1], "network.bandwidth": ["1 Mbit/s", "10 Mbit/s"]}
    scenario = small(
        {"name": "synchronized", "rounds": 2}, data={"name": "mnist-5k"}, model={"name": "cnn"}, sweep=axes
    )
    ours, theirs = netsim.run(scenario), netsim.run(scenario, jobs=2)
    same_tables(ours, theirs)
    assert all((tensor == theirs.model(3)[name]).all() for name, tensor in ours.model(3).items())


def test_a_worker_keeps_its_reads_from_turn_to_turn(small, monkeypatch, trainings):
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import contextmanager

    from netsim.study import workers

    @contextmanager
    def here(jobs):
        # As between processes, a turn gets a copy of the reads.
        with ThreadPoolExecutor(1) as pool:
            yield workers._Workers(
                lambda points, reads, _: pool.submit(workers._take_turn, points, dict(reads), 1)
            )

    monkeypatch.setattr(workers, "_processes", here)
    monkeypatch.setattr(workers, "_POINTS_IN_A_TURN", 1)
    monkeypatch.setattr("netsim.learning.set_threads", lambda _: None)
    rates = {"network.bandwidth": ["1 Mbit/s", "2 Mbit/s", "3 Mbit/s"]}
    summary = netsim.run(small({"name": "synchronized", "rounds": 2}, sweep=rates), jobs=2).summary
    assert (summary.time_s.nunique(), len(trainings)) == (3, 1)


def test_a_killed_sweep_resumes_in_a_new_process(sweep, tmp_path, same_tables):
    del sweep["protocol"]
    (tmp_path / "s.toml").write_text(tomli_w.dumps(sweep), encoding="utf-8")
    command = [*NETSIM, "run", tmp_path / "s.toml", "--out", tmp_path / "out", "--no-report"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONHASHSEED": "1"}
    ) as first:
        wait_for(has_points(tmp_path / "out"))
        first.kill()
    again = subprocess.run([*command, "--jobs", "2"], capture_output=True, encoding="utf-8", check=True)
    assert "Resuming" in again.stderr
    same_tables(netsim.load(tmp_path / "out"), netsim.run(sweep))


def test_a_point_that_kills_its_worker_fails_alone(declared):
    def fragile(fed, settings):
        if settings.rounds == 2:
            os._exit(1)
        yield fed.wait(settings.rounds)
        fed.record(fed.initial_model())

    summary = netsim.run(declared({"name": fragile}, sweep={"protocol.rounds": [1, 2, 3]}), jobs=2).summary
    assert list(summary.status) == ["done", "failed", "done"]


def test_a_cluster_survives_the_loss_of_a_worker(sweep, tmp_path, same_tables):
    distributed = pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, quiet = f"tcp://127.0.0.1:{port}", {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    processes = [subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], **quiet)]
    processes += [
        subprocess.Popen([*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local], **quiet)
        for _ in range(2)
    ]
    killer = threading.Thread(target=lambda: (wait_for(has_points(tmp_path / "out")), processes[1].kill()))
    try:
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        killer.start()
        results = netsim.run(sweep, cluster=address, out=tmp_path / "out", report=False)
        killer.join()
        assert processes[1].wait(10) != 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    same_tables(results, netsim.run(sweep))


def test_a_cluster_with_no_workers_says_what_it_waits_for(declared, monkeypatch):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    said = []
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        monkeypatch.setattr(Watcher, "say", lambda _, sentence: (said.append(sentence), cluster.scale(1)))
        results = netsim.run(declared({"name": "one-shot"}), cluster=cluster.scheduler_address)
    assert results.summary.time_s[0] == pytest.approx(3)
    assert len(said) == 1
    assert "Waiting for workers" in said[0]


def test_a_draw_by_another_thread_of_a_worker_is_not_blamed_on_the_function(small, monkeypatch):
    looks = itertools.count()

    def states():
        if next(looks) == 1:
            random.random()
        return generator_states()

    def protocol(fed, settings):
        yield fed.wait(1 + fed.coordinator.read(len, model := fed.initial_model()))
        fed.record(model)

    monkeypatch.setattr("netsim.federation.sites.generator_states", states)
    assert netsim.run(small({"name": protocol})).summary.time_s[0] == 1 + 102
    assert next(looks) > 2
