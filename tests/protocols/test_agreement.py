"""With no `tolerance`, consensus ends with the nodes agreed. No test passes on a network that is cut."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netsim
from netsim.seeds import stream

LINK = {"bandwidth": "1 Mbit/s", "latency": "10 ms"}
STOPPING = ["global", "distributed"]


def averaging(graph, outage=(), **protocol):
    links = [{"a": f"n{a}", "b": f"n{b}"} for a, b in graph.edges]
    tables = {
        "agencies": {"names": [f"n{node}" for node in graph]},
        "network": LINK | {"links": links},
        "model": {"size": "40 B"},
        "outage": list(outage),
    }
    return netsim.run(tables | {"protocol": {"name": "consensus"} | protocol})


def one_batch(small, protocol, count, topology, **tables):
    model = {"name": "rvfl", "hidden": 20}
    network = LINK | {"topology": topology}
    return netsim.run(
        small(protocol, count, model=model, network=network, training={"batch_size": 1000}, **tables)
    )


def farthest(results, count):
    betas = np.array([results.model(agency=f"a{i + 1}")["beta"].ravel() for i in range(count)])
    return np.linalg.norm(betas - betas.mean(axis=0), axis=1).max() / np.linalg.norm(betas.mean(axis=0))


@pytest.mark.parametrize("stopping", STOPPING)
@pytest.mark.parametrize(
    ("topology", "count", "mixing"),
    [
        ("ring", 12, {}),
        ("path", 20, {"acceleration": "chebyshev"}),
        ("complete", 4, {"weights": "laplacian", "alpha": 0.004}),
        ("grid", 9, {"weights": "optimal"}),
    ],
)
def test_every_node_ends_at_the_average(small, stopping, topology, count, mixing):
    protocol = {"name": "consensus", "stopping": stopping} | mixing
    results = one_batch(small, protocol, count, topology, data={"name": "g50c", "partition": "dirichlet"})
    assert farthest(results, count) <= 1e-4


def test_the_observer_stops_at_the_first_iteration_in_which_they_agree():
    graph = nx.barbell_graph(4, 1)
    weights = netsim.consensus.weights(graph, "metropolis")
    values = np.array([stream(0, "vector", f"n{node}").standard_normal(10) for node in graph])
    average, expected = values.mean(axis=0), 0
    while np.linalg.norm(values - average, axis=1).max() > 1e-4 * np.linalg.norm(average):
        values, expected = weights @ values, expected + 1
    assert averaging(graph).summary.iterations[0] == expected
    assert expected < averaging(graph, stopping="distributed").summary.iterations[0] < 1.5 * expected


@pytest.mark.parametrize("stopping", STOPPING)
def test_the_iterations_do_not_depend_on_the_targets_unit(small, tmp_path, stopping):
    inputs = np.random.default_rng(0).normal(size=(200, 3))

    def iterations(scale, offset):
        path = tmp_path / f"{scale}-{offset}.csv"
        pd.DataFrame(inputs).add_prefix("x").assign(y=inputs @ [1, 2, -1] * scale + offset).to_csv(
            path, index=False
        )
        protocol = {"name": "consensus", "stopping": stopping}
        return one_batch(small, protocol, 8, "ring", data={"path": path, "target": "y"}).summary.iterations[0]

    assert iterations(1e-4, 0) == iterations(1, 0) == iterations(1e5, 0) == iterations(1, 1e4) > 10


CUTS = [
    (nx.path_graph(4), [{"link": ["n1", "n2"]}]),
    (nx.cycle_graph(6), [{"link": ["n0", "n1"]}, {"link": ["n3", "n4"]}]),
    (nx.complete_graph(4), [{"agency": "n2"}]),
]


@pytest.mark.parametrize("rule", [{}, {"tolerance": 1e-6}, {"tolerance": 100}, {"iterations": 5}])
@pytest.mark.parametrize(("graph", "cut"), CUTS)
def test_a_cut_is_waited_out_or_named(graph, cut, rule):
    healed = averaging(graph, [each | {"start": "0 s", "duration": "1 h"} for each in cut], **rule).summary
    assert 3600 < healed.time_s[0] < 3602
    assert healed.iterations[0] <= averaging(graph, **rule).summary.iterations[0] + 2
    never = averaging(graph, [each | {"start": "0 s"} for each in cut], **rule).summary
    assert never.status[0] == "failed"
    assert "out for good" in never.reason[0]


def test_nodes_agree_over_links_that_are_seldom_all_up(small):
    flaky = {"mean_up": "0.05 s", "mean_down": "0.05 s"}
    outage = [flaky | {"link": [f"a{i}", f"a{i % 8 + 1}"]} for i in range(1, 9)]
    assert farthest(one_batch(small, {"name": "consensus"}, 8, "ring", outage=outage), 8) <= 1e-4


def test_a_link_that_the_graph_can_spare_is_not_waited_for():
    broken_ring = averaging(nx.cycle_graph(6), [{"link": ["n5", "n0"], "start": "0 s"}])
    assert broken_ring.summary.iterations[0] == averaging(nx.path_graph(6)).summary.iterations[0]
    assert not broken_ring.transfers.query("src == 'n5' and dst == 'n0'").size


def test_negative_weights_keep_every_link():
    # Without one of its links such a matrix can diverge, so the messages take another route.
    pairs = "01 02 03 04 05 06 13 14 15 16 27 35 46 47 56 57 67"
    graph = nx.Graph((int(a), int(b)) for a, b in pairs.split())
    assert (netsim.consensus.weights(graph, "optimal")[~np.eye(8, dtype=bool)] < -0.01).any()
    whole = averaging(graph, weights="optimal")
    broken = averaging(graph, [{"link": ["n0", "n2"], "start": "0 s"}], weights="optimal")
    assert list(broken.convergence.disagreement) == pytest.approx(list(whole.convergence.disagreement))
