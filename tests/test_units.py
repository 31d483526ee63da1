"""Spellings and ranges of quantities."""

import itertools
import re

import pytest

import netsim
from netsim import units
from netsim.errors import InputError
from netsim.units import (
    BANDWIDTH,
    DURATION,
    ENERGY_PER_BYTE,
    FLOP_RATE,
    POWER,
    SAMPLE_RATE,
    SIZE,
    THROUGHPUT,
)


@pytest.mark.parametrize(
    ("kind", "value", "spellings"),
    [
        (DURATION, 60, "min mins Mins MINS Minutes"),
        (DURATION, 1e-3, "ms Ms MS msec Msec mSec MSECS Milliseconds millis"),
        (DURATION, 1e-6, "us µs μs usec Microseconds"),
        (DURATION, 1, "s S Sec secs SECONDS"),
        (DURATION, 3600, "h H Hr hrs Hours"),
        (DURATION, 86400, "d Day DAYS"),
        (BANDWIDTH, 1e6, "Mbps mbps Mb/s Mbit/s MBit/s MBIT/S mbits/sec Megabits/Second"),
        (BANDWIDTH, 8e6, "MBps MB/s MB/S MBytes/sec megabytes/s"),
        (BANDWIDTH, 8e9 / 3600, "GB/h GB/Hour"),
        (SIZE, 1e9, "GB GByte Gigabytes gbytes"),
        (SIZE, 2**20, "MiB mebibytes"),
        (SIZE, 125, "kbit Kbits"),
        (THROUGHPUT, 125_000, "Mbit/s Mb/s"),
        (SAMPLE_RATE, 1 / 60, "samples/min Samples/Min SAMPLE/MINUTE"),
        (SAMPLE_RATE, 1e3, "ksamples/s samples/Msec"),
        (FLOP_RATE, 1e12, "TFLOP/s TFLOPS TFlops tflops TFLOPs/s teraflops"),
        (POWER, 1e3, "kW KW kw Kilowatts"),
        (POWER, 1e-3, "mW milliwatts"),
        (POWER, 1e6, "MW"),
        (ENERGY_PER_BYTE, 8e-9, "nJ/bit nJ/b nanojoules/bit"),
        (ENERGY_PER_BYTE, 1e-6, "µJ/B mJ/kB J/MB kJ/GB"),
    ],
)
def test_units_mean_what_people_mean(kind, value, spellings):
    for spelling in spellings.split():
        assert units.parse(f"5 {spelling}", kind) == pytest.approx(5 * value, rel=1e-12), spelling


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        (DURATION, "m M ks Gs Kis Gins Tins Pd Th kmin Mhr kms mss megaseconds"),
        (BANDWIDTH, "MBPS mb/s mB/s Mbs Mbpss kmbps Mbit/ks bit/Gins"),
        (SIZE, "mb gb MBs Mbs kmbit"),
        (SAMPLE_RATE, "msamples/s Kisamples/s samples/Ks"),
        (FLOP_RATE, "GFLOP GiFLOP/s"),
        (POWER, "mw kWs kWh KiW"),
        (ENERGY_PER_BYTE, "mj/B knJ/B"),
    ],
)
def test_other_spellings_are_refused(kind, spellings):
    for spelling in spellings.split():
        with pytest.raises(ValueError, match=f"it needs {kind.noun}"):
            units.parse(f"5 {spelling}", kind)


def test_no_prefix_makes_another_time():
    prefixes = ["k", "K", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "kilo", "mega"]
    times = {}
    for parts in itertools.product(prefixes, ["ns", "us", "ms", "s", "sec", "min", "h", "hr", "d", "day"]):
        try:
            times["".join(parts)] = units.parse(f"1 {''.join(parts)}", DURATION)
        except ValueError:
            continue
    assert times == {"Ms": 0.001, "Msec": 0.001, "Mins": 60}


@pytest.mark.parametrize("unit", ["Gb", "kb", "Mib"])
def test_a_size_in_small_b_is_asked_about(unit):
    with pytest.raises(ValueError, match=f"write {unit[:-1]}B for bytes or {unit}it for bits"):
        units.parse(f"14 {unit}", SIZE)


@pytest.mark.parametrize(
    ("kind", "inside", "outside", "allowed"),
    [
        (BANDWIDTH, ["1 kB/day", "1e18 bit/s"], ["1e-320 bit/s", "1e300 Gbit/s"], "0.001 to 1e18 bit/s"),
        (DURATION, ["0 s", "1 ns", "1.8e12 ms"], ["1e-320 s", "1e9 days"], "0, or from 1e-12 to 1e10 s"),
        (SIZE, ["1 bit", "100 PB"], ["0 B", "1e-9 B", "1e30 B"], "0.125 to 1e18 B"),
        (THROUGHPUT, ["1 B/s", "1 PB/s"], ["1e-300 B/s", "1e19 B/s"], "0.001 to 1e18 B/s"),
        (SAMPLE_RATE, ["1 sample/day", "1e15 samples/s"], ["1e-320 samples/s"], "1e-06 to 1e18 samples/s"),
        (FLOP_RATE, ["1 FLOP/s", "1e6 PFLOP/s"], ["1e-9 FLOP/s", "1e30 FLOP/s"], "1 to 1e24 FLOP/s"),
        (POWER, ["0 W", "1 GW"], ["1e308 W"], "1e-12 to 1e12 W"),
        (ENERGY_PER_BYTE, ["0 J/B", "1 mJ/B"], ["5 MJ/B"], "1e-18 to 1000 J/B"),
    ],
)
def test_each_kind_states_its_range(kind, inside, outside, allowed):
    for text in inside:
        assert units.parse(text, kind) == units.convert(text, kind)
    for text in outside:
        with pytest.raises(ValueError, match=re.escape(allowed)):
            units.parse(text, kind)


@pytest.mark.parametrize(
    "tables",
    [
        {"network": {"bandwidth": "1e-320 bit/s"}},
        {"network": {"bandwidth": {"low": "1e-320 bit/s", "high": "1 bit/s"}}},
        {"sweep": {"network.bandwidth": {"from": "1e-320 bit/s", "to": "1 bit/s", "points": 2}}},
    ],
)
def test_a_scenario_is_told_the_range(declared, tables):
    with pytest.raises(InputError, match=r"network\.bandwidth.*from 0\.001 to 1e18 bit/s"):
        netsim.run(declared({"name": "synchronized"}) | tables)


def test_a_swept_range_has_finite_ends(declared):
    sweep = {"network.bandwidth": {"from": "1 bit/s", "to": "inf bit/s", "points": 2}}
    with pytest.raises(InputError, match="`from` and `to` need two numbers"):
        netsim.run(declared({"name": "synchronized"}, sweep=sweep))
