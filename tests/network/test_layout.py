import math
import pickle
import subprocess
import sys

import networkx as nx
import pytest

from netsim.engine import Link, Outage, RandomOutage, Simulation, Tcp
from netsim.errors import InputError
from netsim.network import NetworkSettings

RATE = {"bandwidth": "8 Mbit/s"}
CHAIN = [{"a": "x", "b": "y"}, {"a": "y", "b": "z"}]


def graph_of(built):
    return nx.Graph(link[:2] for link in built.links)


def test_a_star_has_a_switch_and_a_hub_as_fast_as_the_fastest_agency(build):
    built = build(2, uplink=["1 Mbit/s", "2 Mbit/s"], downlink="5 Mbit/s", latency="20 ms")
    assert built.links == [
        Link("a1", "switch", 1e6, 5e6, 0.02),
        Link("a2", "switch", 2e6, 5e6, 0.02),
        Link("hub", "switch", 5e6, 5e6, 0.0),
    ]
    assert (built.coordinator, built.star, built.nodes) == ("hub", True, ["a1", "a2", "hub", "switch"])


@pytest.mark.parametrize(("hub", "seconds"), [(None, 4), ("16 Mbit/s", 2), ("Unlimited", 1)])
def test_uploads_share_the_hub(build, hub, seconds):
    built = build(4, hub_bandwidth=hub, **RATE)
    simulation = Simulation(built.links)
    simulation.run(simulation.env.all_of([simulation.send(a, "hub", 1e6, "data") for a in built.agencies]))
    assert simulation.env.now == pytest.approx(seconds)


def test_there_is_no_hub_when_an_agency_coordinates(build):
    assert build(2, coordinator="a2", **RATE).nodes == ["a1", "a2", "switch"]


def test_agencies_may_be_called_hub_and_switch(build):
    names = ["hub", "switch", "switch-2"]
    apart = build(names, **RATE)
    assert apart.coordinator == "hub-2"
    assert apart.nodes == [*names, "hub-2", "switch-3"]
    assert len(apart.notes) == 2
    assert build(names, coordinator="hub", **RATE).nodes == [*names, "switch-3"]


@pytest.mark.parametrize(
    ("topology", "count", "expected"),
    [
        ("path", 5, nx.path_graph(5)),
        ("Ring", 5, nx.cycle_graph(5)),
        ("ring", 2, nx.path_graph(2)),
        ("grid", 12, nx.grid_2d_graph(3, 4)),
        ("grid", 3, nx.path_graph(3)),
        ("complete", 5, nx.complete_graph(5)),
    ],
)
def test_generated_shapes(build, topology, count, expected):
    built = build(count, topology=topology, **RATE)
    assert nx.is_isomorphic(graph_of(built), expected)
    assert len(built.links) == expected.number_of_edges()
    assert built.coordinator == "a1"


def test_one_agency_off_a_star_has_no_links(build):
    built = build(1, topology="ring")
    assert (built.links, built.nodes, list(built.overlay(None)[0])) == ([], ["a1"], ["a1"])


@pytest.mark.parametrize(("count", "degree"), [(2, 1), (40, 2), (10, 3), (10, 8), (6, 5)])
def test_regular_graphs_are_regular_and_connected(build, count, degree):
    graph = graph_of(build(count, topology="regular", degree=degree, **RATE))
    assert [links for _, links in graph.degree] == [degree] * count
    assert nx.is_connected(graph)


def test_random_graphs_follow_the_seed_and_nothing_else(build):
    def pairs(seed, **keys):
        return [link[:2] for link in build(8, topology="erdos-renyi", p=0.3, seed=seed, **keys).links]

    assert pairs(1, **RATE) == pairs(1, preset="lte") != pairs(2, **RATE)
    for seed in range(20):
        graph = nx.Graph(pairs(seed, **RATE))
        assert len(graph) == 8 and nx.is_connected(graph)


def test_erdos_renyi_has_the_expected_density(build):
    assert len(build(200, topology="erdos-renyi", p=0.2, **RATE).links) == pytest.approx(3980, abs=4 * 56.5)
    assert nx.is_isomorphic(graph_of(build(6, topology="erdos-renyi", p=1, **RATE)), nx.complete_graph(6))


def test_off_a_star_lists_go_by_link_and_uplinks_lead_to_the_first_agency(build):
    built = build(3, topology="path", uplink=["1 Mbit/s", "2 Mbit/s"], downlink="9 Mbit/s")
    assert built.links == [Link("a1", "a2", 9e6, 1e6), Link("a2", "a3", 9e6, 2e6)]


def test_distributions_are_seeded_symmetric_and_independent(build):
    rates = {"low": "1 Mbit/s", "high": "9 Mbit/s"}
    links = build(50, bandwidth=rates, seed=3).links[:-1]
    assert all(1e6 <= link.a_to_b == link.b_to_a <= 9e6 for link in links)
    assert len({link.a_to_b for link in links}) == 50
    delayed = build(50, bandwidth=rates, latency={"low": "1 ms", "high": "2 ms"}, seed=3).links[:-1]
    assert [link.a_to_b for link in delayed] == [link.a_to_b for link in links]
    assert build(50, bandwidth=rates, seed=4).links[:-1] != links


def test_keys_beat_presets_and_sites_beat_the_network(build):
    sites = {"a2": {"preset": "Geostationary"}, "a3": {"preset": "geostationary", "uplink": "1 Mbit/s"}}
    assert build(3, preset="LTE", latency="1 ms", sites=sites).links[:3] == [
        Link("a1", "switch", 12e6, 12e6, 0.001),
        Link("a2", "switch", 3.4e6, 18e6, 0.3),
        Link("a3", "switch", 1e6, 18e6, 0.3),
    ]


def test_a_site_sets_every_link_that_it_touches_and_the_worse_site_wins(build):
    sites = {
        "y": {"uplink": "1 Mbit/s", "latency": "9 ms"},
        "z": {"bandwidth": "2 Mbit/s", "latency": "3 ms"},
    }
    built = build(links=CHAIN, sites=sites, **RATE)
    assert built.links == [Link("x", "y", 8e6, 1e6, 0.009), Link("y", "z", 1e6, 2e6, 0.009)]
    assert built.describe("y") == {"uplink_bps": 1e6, "downlink_bps": 8e6, "latency_s": 0.009}


def test_listed_links_take_their_gaps_from_the_network(build):
    links = [{"a": "x", "b": "y", "a_to_b": "1 Mbit/s", "loss": "1%"}, {"a": "y", "b": 7, "preset": "fiber"}]
    built = build(links=links, coordinator="y", transport="TCP", window="64 KiB", **RATE)
    assert built.links == [Link("x", "y", 1e6, 8e6, 0, 0.01), Link("y", "7", 1e9, 1e9, 0.002)]
    assert built.agencies == ["x", "7"]
    assert built.tcp == Tcp(65536, keep_connections=True, server="y")
    assert built.notes == ["network.bandwidth (8 Mbit/s) filled in the bandwidth of 1 link (x–y)."]
    assert build(links=CHAIN, **RATE).coordinator is None


def test_outages(build):
    outages = [
        {"link": ["hub", "a1"], "start": "1 s", "duration": "2 s"},
        {"link": ["switch", "hub"], "start": "0 s"},
        {"agency": "a2", "mean_up": "1 h", "mean_down": "1 min"},
    ]
    assert build(2, outages=outages, **RATE).outages == [
        Outage(("a1", "switch"), 1, 2),
        Outage(("hub", "switch"), 0, math.inf),
        RandomOutage("a2", 3600, 60),
    ]


def test_the_overlay_of_a_star_is_complete_and_routed(build):
    built = build(3, bandwidth=["1 Mbit/s", "2 Mbit/s", "3 Mbit/s"], latency=["1 s", "2 s", "4 s"])
    graph, direct = built.overlay(None)
    assert not direct
    assert list(graph.edges(data=True)) == [
        ("a1", "a2", {"bandwidth": 1e6, "latency": 3}),
        ("a1", "a3", {"bandwidth": 1e6, "latency": 5}),
        ("a2", "a3", {"bandwidth": 2e6, "latency": 6}),
    ]


def test_neighbours_use_their_link_and_a_named_overlay_the_quickest_route(build):
    slow = {"a": "x", "b": "z", "latency": "5 s", "bandwidth": "1 Gbit/s"}
    built = build(["z", "x"], links=[*CHAIN, slow], latency="1 s", **RATE)
    graph, direct = built.overlay(None)
    assert (list(graph), direct, graph["x"]["z"]) == (["z", "x"], True, {"bandwidth": 1e9, "latency": 5})
    graph, direct = built.overlay("ring")
    assert (direct, graph["x"]["z"]) == (False, {"bandwidth": 8e6, "latency": 2})


def test_those_cut_off_are_named(build):
    with pytest.raises(InputError, match=r"z is cut off from x.*protocol.overlay"):
        build(["x", "z"], links=CHAIN, **RATE).overlay(None)
    islands = build(links=[*CHAIN, {"a": "p", "b": "q"}], **RATE)
    with pytest.raises(InputError, match=r"p, q are cut off from x, y, z.*add a link"):
        islands.overlay(None)
    with pytest.raises(InputError, match="no route from z to p"):
        islands.overlay("path")
    with pytest.raises(InputError, match="no route from x to q:"):
        islands.require_routes([("x", "z"), ("x", "q")])
    with pytest.raises(InputError, match="no node `X`; did you mean `x`"):
        islands.require_routes([("X", "z")])


@pytest.mark.parametrize(
    ("agencies", "keys", "message"),
    [
        (2, {"bandwidth": None}, "no bandwidth for 2 links.*network.bandwidth"),
        (2, {"bandwidth": None, "uplink": "1 Mbit/s"}, "no bandwidth for one direction"),
        (4, {"bandwidth": ["1 Mbit/s"] * 3}, "network.bandwidth lists 3 values for 4 agencies"),
        (4, {"topology": "path", "latency": ["1 s"] * 4}, "4 values for 3 links"),
        (2, {"uplink": "1 Mbit/s", "downlink": "1 Mbit/s"}, "`bandwidth` has no effect"),
        (200, {"topology": "erdos-renyi", "p": 0.001}, "no connected graph was found.*raise `p`"),
        (5, {"topology": "erdos-renyi"}, "needs `p`"),
        (5, {"topology": "ring", "degree": 2}, 'only to "regular"'),
        (5, {"topology": "regular", "degree": 3}, "even when"),
        (4, {"topology": "regular", "degree": 1}, "at least 2"),
        (5000, {"topology": "complete"}, "12,497,500 links, and the limit is 3,000,000"),
        (["x"] * 1_000_001, {}, "from 1 to 1,000,000"),
        (["x", "x"], {}, "repeats x"),
        (None, {}, "agencies.count"),
        (["leeds"], {"sites": {"leds": {}}}, "did you mean `leeds`"),
        (["leeds"], {"coordinator": "leds"}, "did you mean `leeds`"),
        (3, {"topology": "ring", "coordinator": "hub"}, "only a star has a hub"),
        (3, {"topology": "ring", "hub_bandwidth": "unlimited"}, "only to a star"),
        (3, {"coordinator": "a1", "hub_bandwidth": "unlimited"}, "no effect when an agency coordinates"),
        (3, {"hub_bandwidth": 5}, 'or "unlimited"'),
        (3, {"window": "1 MB"}, 'transport = "tcp"'),
        (3, {"sites": {"a1": {"loss": 0.1}}}, "agencies.site.a1.loss applies only to TCP"),
        (3, {"transport": "tcp", "loss": 1}, "below 1"),
        (None, {"links": CHAIN, "topology": "ring"}, "keep one"),
        (None, {"links": [*CHAIN, {"a": "y", "b": "x"}]}, "y–x twice"),
        (None, {"links": [{"a": "x", "b": "x"}]}, "two different nodes"),
        (["x", "w"], {"links": CHAIN}, "agencies.names: network.links has no node `w`"),
        (3, {"outages": [{"agency": "a9", "start": "0 s"}]}, "outage.agency: the network has no node `a9`"),
        (3, {"outages": [{"link": ["a1", "a2"], "start": "0 s"}]}, "no link a1–a2; a1 is linked to switch"),
        (3, {"outages": [{"agency": "a1", "mean_up": "1 s"}]}, "both `mean_up` and `mean_down`"),
        (3, {"outages": [{"agency": "a1", "start": "1 s", "duration": "0 s"}]}, "above zero"),
        (3, {"outages": [{"start": "1 s"}]}, "either link"),
    ],
)
def test_refusals(build, agencies, keys, message):
    with pytest.raises(ValueError, match=message):
        build(agencies, **RATE | keys)


def test_settings_survive_pickling_and_dumping():
    network = NetworkSettings(
        bandwidth={"low": "1 Mbit/s", "high": "2 Mbit/s"},
        latency=["1 ms", "2 ms"],
        hub_bandwidth="unlimited",
        transport="tcp",
        loss="0.5%",
    )
    assert pickle.loads(pickle.dumps(network)) == network
    assert NetworkSettings.model_validate(network.model_dump(mode="json")) == network
    assert all(key["description"] for key in NetworkSettings.model_json_schema()["properties"].values())


def test_a_star_needs_no_heavy_library():
    script = (
        "import sys; from netsim.network import *;"
        "lte = NetworkSettings(preset='lte');"
        "layout(lte, agencies=['a'], coordinator=None, sites={}, outages=[], seed=0);"
        "print({'networkx', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
