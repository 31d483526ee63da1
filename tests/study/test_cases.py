"""The scenarios in tests/cases, whose answers were worked by hand, and inputs to read or refuse."""

from pathlib import Path

import pytest
import tomli_w

import netsim
from netsim import units

CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize(
    ("name", "time_s", "bytes_sent"),
    [
        ("consensus-path", [5.5], [20_000]),
        ("deadline", [20], [6_000]),
        ("formula", [150, 6], [1e9, 1e7]),
        ("movement", [12.3], [6e6]),
        ("one-round", [4.1], [2e6]),
        ("satellite", [33.536704], [2 * 6653480]),
        ("shared-hub", [15], [96_000]),
    ],
)
def test_a_run_takes_the_time_worked_by_hand(name, time_s, bytes_sent):
    summary = netsim.run(CASES / f"{name}.toml").summary
    assert list(summary.time_s) == pytest.approx(time_s, rel=1e-12)
    assert list(summary.bytes_sent) == bytes_sent


@pytest.mark.parametrize(
    ("name", "by_start"),
    [("fair-share", [1.5, 1, 2]), ("latency-overlaps", [1.3, 2.3]), ("prefixes", [8, 8.388608])],
)
def test_transfers_end_when_worked_by_hand(name, by_start):
    assert list(netsim.run(CASES / f"{name}.toml").transfers.end_s) == pytest.approx(by_start, rel=1e-12)


def test_the_agency_that_misses_every_deadline_is_named():
    results = netsim.run(CASES / "deadline.toml")
    assert results.summary.absent[0] == "a2"
    assert list(results.contributions.agency) == ["a1"]
    assert any("a2" in sentence for sentence in netsim.report.answer(results))


@pytest.mark.parametrize(
    ("kind", "value", "spellings"),
    [
        (units.BANDWIDTH, 1e7, ["10 Mbit/s", "10Mbps", "10 mbps", "10 Mb/s", "1.25 MB/s", "1e7 bit/s"]),
        (units.SIZE, 1000, ["1 kB", "1 KB", "1000 B", "1000 bytes"]),
        (units.DURATION, 0.02, ["20 ms", "20ms", "0.02 s", "20000 us", "20000 µs"]),
    ],
)
def test_spellings_of_a_quantity(kind, value, spellings):
    assert {units.parse(text, kind) for text in spellings} == {value}


def test_keywords_in_any_case(small, same_tables):
    def scenario(data, topology, partition, protocol):
        network = {"topology": topology, "bandwidth": "1 Mbit/s"}
        return small({"name": protocol}, data={"name": data, "partition": partition}, network=network)

    clean = netsim.run(scenario("g50c", "ring", "by-class", "one-shot"), timing_only=True)
    same_tables(clean, netsim.run(scenario("G50C", "Ring", "by_class", "One_Shot"), timing_only=True))


def test_a_scenario_from_a_windows_editor(tmp_path):
    path = tmp_path / "mes études à Zürich" / "one round.toml"
    path.parent.mkdir()
    path.write_text(
        (CASES / "one-round.toml").read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n"
    )
    assert netsim.run(path).summary.time_s[0] == pytest.approx(4.1)


APART = [{"a": "a", "b": "b", "bandwidth": "1 Mbit/s"}, {"a": "c", "b": "d", "bandwidth": "1 Mbit/s"}]
MIXING = {"name": "consensus", "iterations": 1}
ONE_RATE = {"bandwidth": "1 Mbit/s"}
REFUSED = [
    ({"network": {"bandwith": "10 Mbit/s"}}, ["bandwith", "10 Mbit/s", "did you mean `bandwidth`"]),
    *(
        ({"network": {"bandwidth": bad}}, ["network.bandwidth", 'a rate, such as "10 Mbit/s"'])
        for bad in (10, "10 MB", "10 ms")
    ),
    ({"network": {"bandwidth": "1,5 Mbit/s"}}, ["1,5", "write 1.5"]),
    *(
        ({"network": {"bandwidth": f"{bad} Mbit/s"}}, ["finite and above zero"])
        for bad in (0, -1, "nan", "inf")
    ),
    ({"network": ONE_RATE | {"latency": "-1 ms"}}, ["network.latency", "zero or more"]),
    ({"network": {"bandwidth": ["1 Mbit/s"] * 3}}, ["3", "4 agencies"]),
    ({"agencies": {"count": 4, "compute": ["1 samples/s"] * 3}}, ["agencies.compute", "3", "4 agencies"]),
    ({"agencies": {"compute": "1 samples/s"}, "network": {"links": APART}, "protocol": MIXING}, ["c, d"]),
    (
        {
            "agencies": {"compute": "1 samples/s", "names": ["b"]},
            "coordinator": {"node": "a"},
            "network": {"links": APART},
            "traffic": [{"src": "a", "dst": "d", "size": "1 B"}],
        },
        ["route", "d"],
    ),
    (
        {
            "agencies": {"count": 200, "compute": "1 samples/s"},
            "network": ONE_RATE | {"topology": "erdos-renyi", "p": 0.001},
        },
        ["connected", "raise"],
    ),
    ({"data": {"samples": 3, "sample_size": "1 B"}}, ["3", "4"]),
    ({"sweep": {"network.bandwidth": ["1 Mbit/s", "fast"]}}, ['at network.bandwidth = "fast"']),
    ({"agencies": {"count": 1_000_000_000}}, ["agencies.count", "limit is 1,000,000"]),
    ({"sweep": {"seed": {"from": 1, "to": 1_000_000_000}}}, ["limit is 100,000"]),
    (
        {"sweep": {key: {"from": 1, "to": 1000} for key in ("seed", "protocol.rounds", "agencies.count")}},
        ["1,000,000,000 points"],
    ),
    ({"protocol": {"name": "consensus", "tolerance": 1e-6}}, ["tolerance", "needs `iterations`"]),
    ({"protocol": {"name": "syncronized"}}, ["did you mean `synchronized`"]),
    ({"protocol": {"name": "synchronized", "quorum": 5}}, ["quorum = 5", "4 agencies"]),
    ({"protocol": {"name": "synchronized", "rounds": 0}}, ["protocol.rounds = 0"]),
    ({"protocol": {"name": "synchronized", "exchange": 5}}, ["exchange", "classes"]),
    ({"protocol": {"name": "buffered", "encryption": "ckks"}}, ["cannot use `encryption`"]),
    ({"protocol": {"name": "one-shot", "encryption": "ckks", "compression": "int8"}}, ["cannot be combined"]),
    ({"protocol": {"name": "one-shot", "encryption": "ckks"}, "coordinator": {"node": "a1"}}, ["secret key"]),
    ({"evaluation": {"target": 0.9, "stop": True}}, ["evaluation.stop", "timing-only"]),
    ({"agencies": {"count": 4, "compute": "1 GFLOP/s"}}, ["FLOP/s", "model.flops"]),
    ({"sweep": {"protocol.round": [1, 2]}}, ["did you mean `rounds`"]),
    ({"sweep": {"case": [{"label": "x", "protocol": {"rounds": 2}}]}}, ['"protocol.rounds"']),
]


@pytest.mark.parametrize(("change", "words"), REFUSED)
def test_bad_input_is_refused_with_one_message(cli, declared, change, words):
    scenario = declared({"name": "synchronized"}, count=4) | change
    Path("bad.toml").write_text(tomli_w.dumps(scenario), encoding="utf-8")
    result = cli("run", "bad.toml", "--timing-only")
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1
    for word in ["bad.toml", *words]:
        assert word in result.stderr
    assert not Path("results").exists()
