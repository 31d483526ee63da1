import math

import networkx as nx
import pytest

from netsim.engine import Link, Simulation
from netsim.errors import InputError

RATE = {"bandwidth": "8 Mbit/s"}
# Two cities a quarter of the equator apart with parallel links, and a namesake with no position.
GML = """graph [
  node [ id 0 label "Zürich" Longitude 0.0 Latitude 0.0 ]
  node [ id 1 label "East" Longitude 90.0 Latitude 0.0 ]
  node [ id 2 label "East" ]
  edge [ source 0 target 1 LinkSpeedRaw 1000000000.0 ]
  edge [ source 1 target 0 LinkSpeedRaw 500000000.0 ]
  edge [ source 1 target 2 ]
  edge [ source 2 target 2 ]
]"""


@pytest.fixture(params=["gml", "graphml"])
def zoo_map(request, write):
    path = write(GML, f"map.{request.param}")
    if request.param == "graphml":
        nx.write_graphml(nx.parse_gml(GML.replace("[", "[ multigraph 1", 1), label=None), path)
    return path


def test_a_map_is_merged_renamed_and_filled_in(build, zoo_map):
    built = build(file=zoo_map, latency="5 ms", **RATE)
    assert built.links == [
        ("Zürich", "East", 1.5e9, 1.5e9, pytest.approx(6371 * math.pi / 2 / 200_000), 0, 0, None, None, None),
        Link("East", "East-2", 8e6, 8e6, 0.005),
    ]
    assert built.positions == {"Zürich": (0, 0), "East": (90, 0)}
    notes = " ".join(built.notes)
    for said in ("repeated label: East-2", "parallel links of 1 pair", "latency of 1 link (East–East-2)"):
        assert said in notes


def test_a_gap_with_nothing_to_fill_it_is_refused(build, zoo_map):
    with pytest.raises(InputError, match=r"no latency.*East–East-2.*network.latency"):
        build(file=zoo_map, **RATE)
    with pytest.raises(InputError, match=r"no bandwidth for 1 link \(East–East-2\)"):
        build(file=zoo_map, latency="1 ms")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,bandwidth,latency\nx,y,1.5 Gbit/s,15 ms\n",
        "Source,Target,Capacity (Mbit/s),Delay [ms]\nx,y,1500,15\n",
        "src,dst,bandwidth_mbit_s,latency_s\nx,y,1500,0.015\n",
        "FROM,TO,BANDWIDTH (GBIT/S),LATENCY (MS)\nx,y,1.5,15\n",
        "node1;node2;speedGbps;latency in ms\nx;y;1,5;15\n",
        "a,b,bandwidth（Gbit/s）,latency\nx,y,1,15 ms\nX,y,0.5,15 ms\n",
        "a,b,bandwidth,latency\nx,y,1 Gbit/s,15 ms\nx,y,500 Mbit/s,20 ms\n",
        "a,b,bandwidth,latency\nx,y,1.5 Gbit/s,15 ms\ny,x,1.5 Gbit/s,15 ms\n",
    ],
)
def test_spellings_of_one_link(build, write, text):
    built = build(file=write(text))
    assert (built.links, built.gateway) == ([Link("x", "y", 1.5e9, 1.5e9, 0.015)], None)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,a_to_b,b_to_a,loss\nx,y,1 Mbps,2 Mbps,0.01\n",
        "a,b,bandwidth,loss (%)\nx,y,1 Mbps,1\ny,x,2 Mbps,1\n",
        "a,b,a_to_b,loss\nx,y,1 Mbps,1%\ny,x,2 Mbps,1%\n",
    ],
)
def test_directions_and_loss_in_a_table(build, write, text):
    assert build(file=write(text), transport="tcp").links == [Link("x", "y", 1e6, 2e6, 0, 0.01)]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,rtt\na,b,20\na,c,200\nb,c,40\n",
        "src,dst,rtt_min,rtt_avg\na,b,1,20\na,c,1,200\nb,c,1,40\n",
        "src,dst,RTT (s)\na,a,0.001\na,b,0.02\na,b,0.9\na,b,0.02\na,c,0.15\nc,a,0.25\nb,c,0.04\n",
        ",a,b,c\na,0,20,200\nb,20,0,40\nc,200,40,0\n",
        "site,a,b,c\na,,20,200\nb,,,40\nc,,,\n",
        "A,site,B,C,remarks\n0,a,20,200,x\n20,b,0,40,y\n200,c,40,0,z\n",
        ",a,b,c\na,0 ms,20 ms,0.2 s\nb,20 ms,0 ms,40 ms\nc,0.2 s,40 ms,0 ms\n",
        "rtt (s),a,b,c\na,0,0.02,0.2\nb,0,0,0.04\nc,0,0,0\n",
    ],
)
def test_round_trip_times_go_direct(build, write, text):
    built = build(file=write(text), **RATE)
    assert {link[:2]: link.latency for link in built.links if link.b != built.gateway} == pytest.approx(
        {("a", "b"): 0.01, ("a", "c"): 0.1, ("b", "c"): 0.02}
    )
    assert built.overlay("complete")[0]["a"]["c"]["latency"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("a,b,bandwidth\nx,y,10\n", "t.csv", r"line 2, column `bandwidth`.*no unit"),
        ("a,b,bandwidth (MBPS)\nx,y,10\n", "t.csv", "needs the unit of a rate"),
        ("a,b,bandwidth\nx,y,1 Mbps\ny,z,0 Mbps\n", "t.csv", r"line 3.*above zero"),
        ("a,b,latency\nx,y,1 ms\ny,z,\n", "t.csv", r"no latency.*y–z"),
        ("a,b,lag\nx,y,1 ms\n", "t.csv", "no latency"),
        ("a,b,latency\nx,,1 ms\ny,z,1 ms\n", "t.csv", r"line 2, column `b`.*name of a node"),
        ("a,b,a_to_b,b_to_a\nx,y,1 bps,2 bps\ny,x,1 bps,2 bps\n", "t.csv", "disagree"),
        ("p,q,r\n1,2,3\n", "t.csv", "its columns are p, q, r"),
        (",leeds,oslo,perth\nleds,0,1,2\noslo,1,0,3\nperth,2,3,0\n", "t.csv", "did you mean `leeds`"),
        ("a,b\nx,x\n", "t.csv", "0 links"),
        ("<graphml", "t.graphml", "not a GraphML or GML map"),
        ("graph [ node", "t.gml", "not a GraphML or GML map"),
        (GML.replace("Latitude 0.0", "Latitude 91.0"), "t.gml", "must be degrees"),
    ],
)
def test_bad_files_are_refused(build, write, text, name, message):
    with pytest.raises(InputError, match=message):
        build(file=write(text, name), **RATE)


def test_nodes_may_be_named_like_the_columns(build, write):
    built = build(file=write("a,b,latency\na,b,1 ms\nb,c,1 ms\nc,a,1 ms\n"), **RATE)
    assert (built.nodes, len(built.links), built.gateway) == (["a", "b", "c"], 3, None)


def test_a_folder_is_refused(build, tmp_path):
    with pytest.raises(InputError, match="needs a file"):
        build(file=tmp_path)


def test_a_changed_file_is_read_again(build, write):
    rates = [build(file=write(f"a,b,bandwidth\nx,y,{rate} bps\n")).links[0].a_to_b for rate in (1, 2)]
    assert rates == [1, 2]


def test_named_maps(build):
    built = build(map="TopoZoo/abilene", **RATE)
    assert (len(built.nodes), len(built.links)) == (11, 14)
    # New York to Chicago is about 1,145 km.
    assert built.neighbours["New York"]["Chicago"].latency == pytest.approx(1145 / 200_000, rel=0.01)
    assert build(map="gabriel/25/0", **RATE).positions == {}
    with pytest.raises(InputError, match="sndlib/abilene or topozoo/Abilene"):
        build(map="abilene", **RATE)
    with pytest.raises(InputError, match="did you mean `Geant2012`"):
        build(map="Gaent2012", **RATE)
    with pytest.raises(InputError, match="no latency"):
        build(map="sndlib/atlanta", **RATE)


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("Abilene.gml", 11),
        ("Abilene.graphml", 11),
        ("Cogentco.graphml", 197),
        ("Garr201201.graphml", 61),
        ("Geant2012.graphml", 40),
        ("Rediris.gml", 19),
        ("Rediris.graphml", 19),
        ("skyplane_latency.csv", 69),
    ],
)
def test_published_files_load_and_run(build, shared_data, name, nodes):
    built = build(file=shared_data / "topologies" / name, latency="5 ms", **RATE)
    assert len(set(built.nodes)) == nodes
    first, *others = built.nodes
    simulation = Simulation(built.links, gateway=built.gateway)
    simulation.run(simulation.env.all_of([simulation.send(node, first, 1000, "data") for node in others]))
    assert simulation.bytes_sent == 1000 * (nodes - 1)


@pytest.mark.parametrize("name", ["Abilene", "Rediris"])
def test_both_formats_of_a_published_map_agree(build, shared_data, name):
    paths = (shared_data / "topologies" / f"{name}.{suffix}" for suffix in ("gml", "graphml"))
    gml, graphml = (build(file=path, **RATE).links for path in paths)
    assert gml == graphml


@pytest.mark.parametrize(
    "text",
    [
        "a,b,latency (ms)\nNA,01,1\n01,1,2\n1.0,2,3\n",
        "rtt,NA,01,1,2\nNA,,2,,\n01,,,4,\n1,,,,6\n2,,,,\n",
    ],
)
def test_nodes_keep_names_that_look_like_numbers_or_gaps(build, write, text):
    built = build(file=write(text), **RATE)
    assert {link[:2]: link.latency for link in built.links if link.b != built.gateway} == pytest.approx(
        {("NA", "01"): 0.001, ("01", "1"): 0.002, ("1", "2"): 0.003}
    )


def test_a_gap_does_not_turn_numbered_nodes_into_decimals(build, write):
    assert build(file=write("a,b\nNA,1\n1,2\n2,3\n"), **RATE).nodes == ["NA", "1", "2", "3"]


def test_listed_links_count_from_one_in_messages(build):
    with pytest.raises(InputError, match=r"network\.links\[1\]\.loss"):
        build(links=[{"a": "x", "b": "y", "loss": "1%"}], **RATE)
