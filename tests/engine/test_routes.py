import random
from itertools import pairwise, permutations

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netsim.engine import Link, Simulation
from netsim.engine.routes import Router
from netsim.errors import InputError, RunError


def link(a, b, latency=0.0):
    return Link(a, b, 8e6, 8e6, latency)


def nodes(router, src, dst, direct=False):
    return [src, *(hop.dst for hop in router.route(src, dst, direct).hops)]


TRIANGLE = [link("a", "b", 0.1), link("b", "c", 0.1), link("a", "c", 0.5)]


def test_least_latency_beats_fewest_hops():
    assert nodes(Router(TRIANGLE), "a", "c") == ["a", "b", "c"]


def test_linked_pairs_go_direct_when_asked():
    assert nodes(Router(TRIANGLE), "a", "c", direct=True) == ["a", "c"]


def test_measured_pairs_go_direct_between_their_links_to_the_gateway():
    access = [link(site, "g", 0) for site in "abcd"]
    router = Router([*TRIANGLE, link("c", "d", 0.1), *access], "g")
    crossed = lambda *ends: [hop.src + hop.dst for hop in router.route(*ends).hops]  # noqa: E731
    assert crossed("a", "c") == ["ag", "ac", "gc"]
    assert crossed("c", "a") == ["cg", "ca", "ga"]
    # The gateway itself is no short cut for a pair that was not measured.
    assert crossed("b", "d") == ["bg", "bc", "gc", "cg", "cd", "gd"]


def test_latencies_that_tie_on_paper_tie_here():
    assert 0.1 + 0.7 < 0.8
    router = Router([link("a", "b", 0.1), link("b", "c", 0.7), link("a", "c", 0.8)])
    assert nodes(router, "a", "c") == ["a", "c"]


@given(seed=st.integers(0, 2**32))
def test_routes_are_shortest_and_depend_on_the_links_alone(seed):
    draw = random.Random(seed)
    graph = nx.relabel_nodes(nx.gnm_random_graph(9, draw.randint(4, 16), seed), str)
    for edge in graph.edges.values():
        edge["ms"] = draw.choice([0, 1, 2])
        edge["weight"] = 100 * edge["ms"] + 1
    links = [link(a, b, ms / 1000) for a, b, ms in graph.edges(data="ms")]
    router, shuffled = Router(links), Router(draw.sample(links, len(links)))
    pairs = list(permutations(graph, 2))
    routes = {}
    for pair in pairs:
        if nx.has_path(graph, *pair):
            routes[pair] = nodes(router, *pair)
            length = sum(graph.edges[edge]["weight"] for edge in pairwise(routes[pair]))
            assert length == nx.shortest_path_length(graph, *pair, weight="weight")
        else:
            with pytest.raises(RunError, match=f"no route from {pair[0]} to {pair[1]}"):
                router.route(*pair)
    for src, dst in draw.sample(list(routes), len(routes)):
        assert nodes(shuffled, src, dst) == routes[src, dst] == routes[dst, src][::-1]


@given(seed=st.integers(0, 2**32))
@settings(max_examples=40)
def test_detours_are_those_of_a_network_built_without_what_is_out(seed):
    draw = random.Random(seed)
    graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(20, draw.choice([2, 4]), 0.4, seed=seed), str)
    links = [link(a, b, draw.choice([0, 0.001, 0.002])) for a, b in graph.edges]
    router, out = Router(links), []
    for node in router.exits:
        router.make_fragile(node)
    pairs = [("0", node) for node in graph if node != "0"] + [draw.sample(list(graph), 2) for _ in range(5)]
    usual = [router.route(*draw.sample(pair, 2)) for pair in pairs]
    for _ in range(15):
        for _ in range(draw.randint(1, 3)):
            if draw.random() < len(out) / 8:
                router.count_outage(out.pop(draw.randrange(len(out))), -1)
            else:
                out.append(draw.choice([*graph, *graph.edges]))
                router.count_outage(out[-1], 1)
        rest = Router(each for each in links if not {each.a, each.b, each[:2]} & set(out))
        for route in draw.sample(usual, 4):
            if detour := router.open_route(route):
                assert [route.src, *(hop.dst for hop in detour.hops)] == nodes(rest, route.src, route.dst)
            else:
                with pytest.raises(RunError, match="no route"):
                    rest.route(route.src, route.dst)


def test_the_detours_of_a_busy_node_need_no_search_each(monkeypatch):
    grid = nx.relabel_nodes(nx.grid_2d_graph(6, 6), lambda at: f"{at[0]}{at[1]}")
    router = Router(link(a, b) for a, b in grid.edges)
    for node in router.exits:
        router.make_fragile(node)
    routes = [router.route("00", node) for node in list(grid)[2:]]
    monkeypatch.delattr(nx, "bidirectional_dijkstra")
    router.count_outage("01", 1)
    assert {router.open_route(route).hops[0].dst for route in routes} == {"10"}


def test_a_star_needs_no_search():
    router = Router([link(f"a{i}", "switch") for i in range(2000)])
    assert all(nodes(router, "a0", f"a{i}") == ["a0", "switch", f"a{i}"] for i in range(1, 2000))
    assert "_core" not in vars(router)


def test_a_repeated_link_is_refused():
    with pytest.raises(InputError, match="between b and a"):
        Simulation([link("a", "b"), link("b", "a")])
