import networkx as nx
import numpy as np
import pytest

import netsim
from netsim.seeds import stream

NAMES = [f"a{i}" for i in range(1, 7)]
PATH = {"topology": "path", "bandwidth": {"low": "10 kbit/s", "high": "1 Mbit/s"}, "latency": "10 ms"}
RVFL = {"name": "rvfl", "hidden": 40, "ridge": 10}


def averaging(network=PATH, outage=(), **protocol):
    tables = {"agencies": {"count": 6}, "network": network, "model": {"size": "40 B"}, "outage": list(outage)}
    return netsim.run(tables | {"protocol": {"name": "consensus"} | protocol})


def learning(small, count=6, **protocol):
    return small(
        {"name": "consensus"} | protocol, count, model=RVFL, network=PATH, training={"batch_size": 25}
    )


@pytest.mark.parametrize("strategy", ["max-degree", "metropolis", "optimal", "laplacian"])
def test_consensus_by_messages_equals_powers_of_w(strategy):
    weights = netsim.consensus.weights(nx.path_graph(NAMES), strategy)
    values = initial = np.array([stream(0, "vector", name).standard_normal(10) for name in NAMES])
    mean, expected, change = initial.mean(axis=0), [], 1
    while change > 1e-6:
        values, before = weights @ values, values
        change = ((values - before) ** 2).sum(axis=1).max()
        expected.append(np.mean(((values - mean) ** 2).sum(axis=1) / ((initial - mean) ** 2).sum(axis=1)))
    results = averaging(weights=strategy, tolerance=1e-6)
    assert list(results.convergence.disagreement) == pytest.approx(expected, rel=1e-6)
    assert results.summary.iterations[0] == len(expected)


def test_the_free_test_is_timed_as_a_fixed_count_with_no_barrier(same_tables):
    tested = averaging()
    same_tables(tested, averaging(iterations=int(tested.summary.iterations[0])), ["transfers"])
    assert tested.transfers.groupby("src").start_s.nth(1).nunique() > 1


def test_the_distributed_test_costs_a_diameter_of_iterations_and_a_byte():
    free, paid = averaging(tolerance=1e-6), averaging(tolerance=1e-6, stopping="distributed")
    assert paid.summary.iterations[0] == free.summary.iterations[0] + 5
    assert set(paid.transfers.bytes) == {41}
    assert len(paid.transfers) == 10 * paid.summary.iterations[0]


def test_acceleration_saves_iterations():
    plain, accelerated = averaging(), averaging(acceleration="chebyshev")
    assert accelerated.summary.iterations[0] < plain.summary.iterations[0] / 2
    assert accelerated.convergence.disagreement.iloc[-1] < 1e-5


def test_a_users_alpha_is_used():
    # On a path the degree is at most 2, so an alpha of 1/3 is the max-degree rule.
    given, rule = averaging(weights="laplacian", alpha=1 / 3), averaging(weights="max-degree")
    assert list(given.convergence.disagreement) == pytest.approx(list(rule.convergence.disagreement))


def test_one_node_equals_the_centralized_ridge_solution(small):
    tables = {"model": RVFL, "training": {"batch_size": 25}}
    sequential = netsim.run(small({"name": "consensus"}, 1, **tables)).model()
    tables["training"] = {"batch_size": 440}
    for name, weights in netsim.run(small({"name": "centralized"}, 1, **tables)).model().items():
        np.testing.assert_allclose(sequential[name], weights, atol=1e-9)


def test_nodes_end_with_one_model_and_timing_only_agrees(small, same_tables):
    scenario = learning(small, iterations=200)
    real = netsim.run(scenario)
    for name, weights in real.model(agency="a1").items():
        np.testing.assert_allclose(real.model(agency="a6")[name], weights, atol=1e-6)
    same_tables(real, netsim.run(scenario, timing_only=True), ["transfers", "compute"])


def test_consensus_falls_behind_batches_that_come_too_fast(declared):
    def lags(interval):
        protocol = {"name": "consensus", "iterations": 2, "batch_interval": interval}
        network = {"topology": "path", "bandwidth": "8 Mbit/s"}
        return list(
            netsim.run(declared(protocol, 2, network=network, training={"batch_size": 150})).metrics.lag_s
        )

    # A batch takes 0.5 s of training and two iterations of 1 s.
    assert lags("3 s") == pytest.approx([2.5] * 4)
    assert lags("2 s") == pytest.approx([2.5, 3, 3.5, 4])


@pytest.mark.parametrize(
    "outage",
    [
        [{"link": ["a3", "a4"], "start": "0.1 s", "duration": "0.5 s"}],
        [{"agency": "a2", "start": "0.05 s", "duration": "0.4 s"}],
        [
            {"link": [f"a{i}", f"a{i % 6 + 1}"], "mean_up": "0.2 s", "mean_down": "0.05 s"}
            for i in range(1, 7)
        ],
    ],
)
def test_the_average_survives_links_that_drop_and_return(small, outage):
    def final(outage):
        network = {"topology": "ring", "bandwidth": "1 Mbit/s", "latency": "10 ms"}
        tables = {"network": network, "outage": outage, "agencies": {"count": 6, "compute": "1e6 samples/s"}}
        results = netsim.run(small({"name": "gossip", "rounds": 1, "iterations": 250}, **tables))
        return results.model(agency="a2"), len(results.transfers[results.transfers.kind == "consensus"])

    (steady, all_messages), (changing, fewer) = final([]), final(outage)
    assert fewer < all_messages
    for name in steady:
        np.testing.assert_allclose(changing[name], steady[name], atol=1e-5)


def test_the_free_test_on_a_changing_graph_reaches_the_true_average():
    ring = {"topology": "ring", "bandwidth": "1 Mbit/s", "latency": "10 ms"}
    results = averaging(
        ring, [{"link": ["a1", "a2"], "start": "0.02 s", "duration": "0.1 s"}], tolerance=1e-14
    )
    assert results.convergence.disagreement.iloc[-1] < 1e-12


@pytest.mark.parametrize(
    "protocol",
    [{"name": "gossip", "rounds": 1, "iterations": 100}, {"name": "consensus", "tolerance": 1e-16}],
)
def test_an_empty_shard_only_forwards(small, protocol):
    def run(topology):
        agencies = {"count": 4, "compute": "100 samples/s", "site": {"a2": {"samples": 0}}}
        tables = {"agencies": agencies, "model": RVFL, "training": {"batch_size": 500}}
        return netsim.run(
            small(
                protocol if topology else {"name": "one-shot"},
                network=PATH | {"topology": topology},
                **tables,
            )
        )

    mixed = run("path")
    assert "a2" not in {*mixed.transfers.src, *mixed.transfers.dst}
    # The shards differ by one sample, and one-shot weights by that.
    for name, weights in run(None).model().items():
        np.testing.assert_allclose(mixed.model()[name], weights, atol=1e-3)
