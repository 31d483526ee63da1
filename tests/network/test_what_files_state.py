"""What a network's file states is used, refused by name, or listed as unused."""

import json

import networkx as nx
import pytest

from netsim.engine import Link
from netsim.errors import InputError
from netsim.network.maps import _topohub_keys, named_map
from netsim.network.traces import read_trace

RATE = {"bandwidth": "8 Mbit/s"}


def square(corner, title=""):
    return f"{title}{corner},elm,oak,yew\nelm,,0.04,0.07\noak,0.04,,0.05\nyew,0.07,0.05,\n"


@pytest.mark.parametrize(
    ("text", "latency"),
    [
        (square("one-way latency (s)"), 0.04),
        (square("One way delay [ms]"), 0.04e-3),
        (square("ping time in seconds"), 0.02),
        (square("(s)"), 0.02),
        (square("round-trip latency_s"), 0.02),
        (square("from/to"), 0.02e-3),
        (square("from/to (s)"), 0.02),
        (square("OWD (s)"), 0.04),
        (square("RTT/2 (s)"), 0.04),
        (square("half round-trip time (s)"), 0.04),
        (square("") + "Note: one-way delays\n", 0.04e-3),
        (square("rtt") + "Halve these for one-way delays\n", 0.02e-3),
        ("rtt,elm,oak,yew\nelm,-,30,50\noak,,-,70\nyew,,,-\n", 0.015),
        ("rtt,elm,oak,yew\nelm,—,30,50\noak,—,—,70\nyew,—,—,—\n", 0.015),
        (square("site", "One-way times\n\n"), 0.04e-3),
        ("rtt (s),1,2,3\n1,,0.04,1\n2,0.04,,1\n3,1,1,\n", 0.02),
        ("src,dst,rtt\nsrc,dst,s\nelm,oak,0.04\n", 0.02),
        ("src,dst,rtt\n,,s\nelm,oak,0.04\n", 0.02),
    ],
)
def test_times_are_what_their_header_says(build, write, text, latency):
    built = build(file=write(text), **RATE)
    assert (built.links[0].latency, built.gateway) == (pytest.approx(latency), "internet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (square("bandwidth (Gbit/s)"), "it says `bandwidth"),
        (square("km (thousands)"), "it says `km"),
        (square("Mbps"), "it says `Mbps`"),
        (square("lag (ms)"), "it says `lag"),
        (square("") + "All values in microseconds\n", "speaks of `microseconds`"),
        (square("") + "# round trips, not one-way\n", "round trips or one way"),
        ("Latencies are round-trip times\na,b,latency (ms)\nx,y,30\n", "call the column `rtt"),
        ("a,b,delay (ms)\nx,y,30\ny,z,20\nDelays are RTTs\n", "call the column `rtt"),
        ("a;b;rate (kbit/s);latency (ms)\nx;y;80.000;15\ny;z;512;12\n", "could be 80000 or 80.0000"),
        ("a;b;rate;latency (ms)\nx;y;80.000 kbit/s;15\ny;z;512 kbit/s;12\n", "could be 80000 kbit/s or"),
        (square("latency (ms)"), "round trips or one way"),
        (square("site", "Packet loss between sites\n\n"), "it says `Packet loss"),
        (square("rtt", "Measured in seconds\n\n"), "title speaks of `seconds`"),
        (square("rtt").replace("oak,0.04", "oak,about 4"), "line 3, column `elm`"),
        ("rtt,elm,oak,Oak\nelm,0,1,2\noak,1,0,3\n", "are one site"),
        ("a,b,capacity (Mbps),throughput (Mbps)\nx,y,10,3\n", "any of `capacity.*could be the bandwidth"),
        ("source,destination,min,avg,max,mdev\nelm,oak,70,80,95,3\n", "has min, avg, max, mdev.*rtt_ms"),
        ("a,b,lag,hops\nx,y,70,8\n", "has lag, hops, which could not be used"),
        ("0 1 2.5\n1 2 4\n2 0 1\n", "has 3, which could not be used"),
        ("a b\nb c\nc a\n", "could be a header or the link a–b"),
    ],
)
def test_what_is_in_doubt_is_asked(build, write, text, message):
    with pytest.raises(InputError, match=message):
        build(file=write(text), **RATE)


@pytest.mark.parametrize("separator", " ,\t")
def test_a_traces_closing_comment(write, separator):
    rows = "0 8\n5 40\n".replace(" ", separator)
    assert read_trace(write(rows + "# end of the log\n")).mean == 24e6
    with pytest.raises(InputError, match="speaks of `kbit/s`"):
        read_trace(write(rows + "# rates in kbit/s\n"))


def test_a_missing_rate_points_to_the_unused_columns_first(build, write):
    with pytest.raises(InputError, match=r"has down, .*If none does: there is no bandwidth"):
        build(file=write("a,b,down,latency\nx,y,10,5 ms\n"))
    assert build(file=write("a,b,bandwidth_mbps,latency\nx,y,10,5 ms\n")).links[0].a_to_b == 10e6


def five_rows(rate, other=None, cell=""):
    rows = zip((8, 7, 9, 8, 8), (100, 110, 20, 100, 90), strict=True)
    header = f"from,to,{rate} (Mbit/s),latency (ms)" + (f",{other}" if other else "")
    return "\n".join([header, *(f"elm,oak,{r},{t}{cell.format(n + 1)}" for n, (r, t) in enumerate(rows))])


MEDIANS, SUMMED = Link("elm", "oak", 8e6, 8e6, 0.1), Link("elm", "oak", 40e6, 40e6, 0.02)


@pytest.mark.parametrize(
    ("text", "link"),
    [
        (five_rows("throughput", "when", ",2031-03-0{} 08:00"), MEDIANS),
        (five_rows("bandwidth", "seen", ",0{}/03/2031"), MEDIANS),
        (five_rows("goodput"), MEDIANS),
        ("a,b,latency (ms)\nelm,oak,20\nelm,oak,100\nelm,oak,110\n", MEDIANS),
        (five_rows("capacity", "circuit", ",c{}"), SUMMED),
        ("a,b,bandwidth,latency\n" + "elm,oak,10 Mbps,20 ms\n" * 4, SUMMED),
    ],
)
def test_measurements_give_their_median_and_parallel_links_their_sum(build, write, text, link):
    assert build(file=write(text), **RATE).links == [link]


@pytest.mark.parametrize(
    "text",
    [five_rows("bandwidth"), five_rows("rate", "run", ",{}"), five_rows("capacity", "on", ",2031-03-0{}")],
)
def test_repeats_that_could_be_either_are_asked_about(build, write, text):
    with pytest.raises(InputError, match=r"elm–oak 5 times; set network\.repeats"):
        build(file=write(text))
    assert build(file=write(text), repeats="measurements").links == [MEDIANS]
    assert build(file=write(text), repeats="parallel").links == [SUMMED]


def test_repeats_needs_a_file(build):
    with pytest.raises(ValueError, match="applies only to a `file`"):
        build(2, repeats="parallel", **RATE)


def node_link(graph, path, edges="edges"):
    path.write_text(json.dumps(nx.node_link_data(graph, edges=edges)), encoding="utf-8")


WITH_ATTRIBUTES = {
    "ring.edges": nx.write_edgelist,
    "ring.json": node_link,
    "d3.txt": lambda graph, path: node_link(graph, path, "links"),
}
BARE = {
    "ring.edgelist": lambda graph, path: nx.write_edgelist(graph, path, data=False),
    "ring.csv": lambda graph, path: nx.write_edgelist(graph, path, data=False, delimiter=","),
}
MAPS = {"ring.gml": nx.write_gml, "ring.graphml": nx.write_graphml}


@pytest.mark.parametrize("nodes", [range(4), ["elm", "oak", "yew"], range(2)])
@pytest.mark.parametrize(("name", "save"), (WITH_ATTRIBUTES | BARE).items())
def test_graphs_as_networkx_writes_them(build, tmp_path, nodes, name, save):
    graph = nx.cycle_graph(nodes)
    save(graph, tmp_path / name)
    assert build(file=tmp_path / name, **RATE).links == [
        Link(str(a), str(b), 8e6, 8e6) for a, b in graph.edges
    ]


@pytest.mark.parametrize(("name", "save"), (WITH_ATTRIBUTES | MAPS).items())
def test_attributes_with_units_are_used_and_the_others_listed(build, tmp_path, name, save):
    graph = nx.Graph()
    graph.add_edge("elm", "oak", capacity="80 Mbit/s", delay_ms=20, jitter="1 ms")
    graph.add_edge("oak", "yew", distance=4000.0, capacity=8e7)
    save(graph, tmp_path / name)
    built = build(file=tmp_path / name, latency="5 ms", **RATE)
    assert built.links == [
        Link("elm", "oak", 80e6, 80e6, 0.02, 0, 0.001),
        Link("oak", "yew", 8e6, 8e6, 0.005),
    ]
    assert f"{name}: Did not use these attributes of links: distance, capacity." in built.notes
    with pytest.raises(InputError, match="has distance, capacity, which could not be used"):
        build(file=tmp_path / name, **RATE)


def test_graphmls_default_for_an_attribute(build, tmp_path):
    nx.write_graphml(
        nx.Graph([("x", "y", {"latency": "1 ms"}), ("y", "z")], edge_default={"latency": "9 ms"}),
        tmp_path / "g.graphml",
    )
    assert [link.latency for link in build(file=tmp_path / "g.graphml", **RATE).links] == [0.001, 0.009]


@pytest.mark.parametrize(
    "text",
    [
        "NODES (\n  elm ( 1.0 50.0 )\n  oak ( 2.0 50.0 )\n)\nLINKS (\n  L1 ( elm oak ) 8.00 0.00 ( 8.00 1.00 )\n)\n",
        'graph G {\n  elm -- oak [label="x"];\n  oak -- yew;\n  yew;\n}\n',
        '*Vertices 2\n1 "elm"\n2 "oak"\n*Edges\n1 2 1\n',
        '{"elm": ["oak"]}',
        '{"nodes": [{"id": "elm"}, {"id": "oak"}], "links": [{"source": 0, "target": 1}]}',
        "[" * 100_000,
    ],
    ids=["sndlib", "dot", "pajek", "adjacency", "links by position", "nested"],
)
def test_other_formats_are_told_which_are_read(build, write, text):
    with pytest.raises(InputError, match=r"formats that are read are GraphML.*network\.map"):
        build(file=write(text, "network.txt"), **RATE)


def test_only_topohubs_drawings_have_no_latency(build):
    # These are the ones whose nodes SNDlib gives in pixels, and not in degrees.
    drawings = "atlanta di-yuan france giul39 india35 newyork norway pioro40 sun ta1 ta2 zib54"
    keys = [key for key in _topohub_keys() if key.startswith(("sndlib/", "topozoo/"))]
    without = [key for key in keys if next(iter(named_map(key).links.values())).latency is None]
    assert without == [f"sndlib/{name}" for name in drawings.split()]
    built = build(map="sndlib/india35", latency="5 ms", **RATE)
    assert ({link.latency for link in built.links}, built.positions) == ({0.005}, {})
