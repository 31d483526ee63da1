"""Transfer times against SimGrid 3.32 (CM02), ns-3.37 (Cubic) and Linux 7.3."""

import json
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import netsim
from netsim.engine import Buffer, Link, Simulation, Tcp


def cases(name):
    return json.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@pytest.fixture
def replay(play):
    def finishes(case, tcp=None):
        links = [
            Link(link["a"], link["b"], link["bandwidth_bps"], link["bandwidth_bps"], link["latency_s"])
            for link in case["links"]
        ]
        messages = [(flow["start_s"], flow["src"], flow["dst"], flow["bytes"]) for flow in case["flows"]]
        return play(Simulation(links, tcp=tcp), messages)

    return finishes


@pytest.mark.parametrize("case", cases("flows.json"), ids=lambda case: case["name"])
def test_the_ideal_transport_agrees_with_simgrid(case, replay):
    assert replay(case) == pytest.approx(case["finish_s"], rel=1e-9)


@pytest.mark.parametrize(("most_flows", "median", "ninetieth"), [(1, 0.02, 0.08), (10, 0.03, 0.30)])
def test_tcp_is_near_ns3(replay, most_flows, median, ninetieth):
    def error(case):
        first, *spokes = (link["latency_s"] for link in case["links"])
        round_trip = 2 * (first + (np.mean(spokes) if spokes else 0))
        tcp = Tcp(window=64 * 2**20, buffer=Buffer(float(round_trip)))
        return abs(max(replay(case, tcp)) / max(case["finish_s"]) - 1)

    errors = [error(case) for case in cases("tcp.json") if len(case["flows"]) <= most_flows]
    assert len(errors) >= 20
    assert np.median(errors) <= median
    assert np.percentile(errors, 90) <= ninetieth


def test_tcp_is_near_linux():
    scenario = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "tcp_cases.py"))["scenario"]
    errors = defaultdict(list)
    for case in cases("linux_tcp.json"):
        times = netsim.run(scenario(case, "tcp") | {"sweep": {"seed": range(8)}}).summary.time_s
        errors[case["name"].partition("-")[0]].append(abs(times.mean() / np.mean(case["times_s"]) - 1))
    assert np.shape(list(errors.values())) == (6, 8)
    assert np.median(list(errors.values())) <= 0.05
    assert np.percentile(list(errors.values()), 90) <= 0.15
    assert max(map(np.median, errors.values())) <= 0.12
