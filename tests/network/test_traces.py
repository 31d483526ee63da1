import pytest

from netsim.engine import RateTrace, Simulation
from netsim.errors import InputError


def seconds_to_upload(built, size):
    simulation = Simulation(built.links)
    simulation.run(simulation.send("a1", "hub", size, "data"))
    return simulation.env.now


@pytest.mark.parametrize(
    "text",
    [
        "0\t8\n1\t0\n3\t16\n",
        "10 8\n11 5\n11 0\n13 16\n",
        "time (s),rate (Mbit/s)\n0,8\n1,0\n3,16\n",
        "throughput_kbps,time_ms,note\n8000,0,x\n0,1000,y\n16000,3000,z\n",
        "seconds,Mbps\n0,8\n1,0\n3,16\n",
        "time,rate\n0 s,1 MB/s\n1 s,0 MB/s\n3 s,2 MB/s\n",
        "timestamp,rate (Mbit/s)\n2031-03-01 08:00:00,8\n2031-03-01 08:00:01,0\n2031-03-01 08:00:03,16\n",
        "when,Mbps\n2031-03-01T23:59:59Z,8\n2031-03-02T01:00:00+01:00,0\n2031-03-02T00:00:02Z,16\n",
        "01/03/2031 08:00:00.5,8\n01/03/2031 08:00:01.5,0\n01/03/2031 08:00:03.5,16\n",
        "time,rate (Mbit/s)\n8:00:00,8\n8:00:01,0\n8:00:03,16\n",
        "time (s),Speed (km/h),DL_bitrate (kbit/s)\n0,30,8000\n1,50,0\n3,50,16000\n",
        "time (s),speed,down\n0,30,8 Mbps\n1,50,0 Mbps\n3,50,16 Mbps\n",
        "time (s),up_mbps,rate (Mbit/s)\n0,1,8\n1,1,0\n3,1,16\n",
        "time,rate\nms,kB/s\n0,1000\n1000,0\n3000,2000\n",
    ],
)
def test_time_and_rate_columns(build, write, text):
    built = build(1, trace=write(text))
    link = built.links[0]
    assert link.a_to_b_trace == link.b_to_a_trace == RateTrace((0, 1, 3), (8e6, 0, 16e6), period=5)
    assert link.a_to_b == 8e6
    # 1 MB in the first second, nothing for two, then 2 MB/s, which the default hub must not hold back.
    assert seconds_to_upload(built, 3e6) == pytest.approx(4)


def test_mahimahi_packets_are_binned(build, write):
    trace = build(1, trace=write("0\n40\n100\n201\n250\n350\n")).links[0].a_to_b_trace
    assert trace == RateTrace((0, 0.1, 0.2), (3 * 12000 / 0.1, 0, pytest.approx(3 * 12000 / 0.15)), 0.35)


def test_one_packet_each_millisecond_is_12_mbit(build, write):
    assert build(1, trace=write("1\n")).links[0].a_to_b_trace == RateTrace((0,), (12e6,), 0.001)


def test_traces_take_one_direction_and_yield_to_a_sites_rate(build, write):
    built = build(2, uplink_trace=write("0 1\n1 3\n"), bandwidth="5 Mbps", sites={"a2": {"uplink": "4 Mbps"}})
    traced, steady, _ = built.links
    assert (traced.a_to_b_trace.rates, traced.b_to_a, traced.b_to_a_trace) == ((1e6, 3e6), 5e6, None)
    assert (steady.a_to_b, steady.a_to_b_trace) == (4e6, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5\n3\n9\n", r"line 2.*earlier than the row above"),
        ("0\n0\n", "the last above 0"),
        ("1.5\n2.5\n", "whole milliseconds"),
        ("1700000000000\n", "the limit"),
        ("rate\n1\n2\n", "add a column of times"),
        ("0 0\n1 0\n", "every rate is zero"),
        ("0 1\n1 -2\n", r"line 2.*zero or more"),
        ("time,rate\n0,1\n1,2\n", "no unit"),
        ("time (s),rate (Mbps)\n0,1\n1,\n2,1\n", r"line 3.*empty"),
        ("1,2,3\n4,5,6\n", "or two columns"),
        (
            "time (s),Speed,DL_bitrate\n0,30,4000\n1,50,8000\n",
            "any of `Speed`, `DL_bitrate` could be the rate",
        ),
        ("time (s),up_kbps,down_kbps,cell\n0,1,2,7\n1,1,2,7\n", "any of `up_kbps`, `down_kbps` could be"),
        ("t (s),capacity (Mbps),throughput (Mbps)\n0,9,2\n1,9,3\n", "could be the rate"),
        ("time (s),Speed (km/h)\n0,30\n1,50\n", "give it another name"),
        ("# rates in B/s\n0 500000\n1 1000000\n", "title speaks of `B/s`"),
        ("# time (ms) and rate\n0 5\n1000 10\n", "title speaks of `ms`"),
        ("rate (Mbit/s)\n1\n2\n3\n", "add a column of times"),
        ("Times in microseconds\n1\n2\n3\n", "packet times in milliseconds"),
        ("time,Mbps\n00:05,1\n00:06,2\n", "hours and minutes, or minutes and seconds"),
        ("time,Mbps\n01/03/2031 08:00,1\n02/03/2031 08:00,2\n", "line 3.*day or the month first"),
        ("time,Mbps\n23:59:59,1\n00:00:00,2\n", "as at midnight"),
    ],
)
def test_bad_traces_are_refused(build, write, text, message):
    with pytest.raises(InputError, match=rf"network.trace.*{message}"):
        build(1, trace=write(text))


def test_a_trace_and_a_rate_for_one_direction_are_refused(build, write):
    with pytest.raises(ValueError, match="set the same rate"):
        build(1, trace=write("1\n"), bandwidth="1 Mbps")


@pytest.mark.parametrize("name", ["ATT-LTE-driving-2016.up", "ATT-LTE-driving-2016.down"])
def test_a_published_mahimahi_trace_carries_its_packets_in_one_period(build, shared_data, name):
    path = shared_data / "traces" / name
    moments = path.read_text(encoding="ascii").split()
    assert seconds_to_upload(build(1, trace=path), 1500 * len(moments)) == pytest.approx(
        int(moments[-1]) / 1000
    )


def test_a_published_rate_trace(build, shared_data):
    path = shared_data / "traces" / "norway_bus_1"
    _, rate, until = map(float, path.read_text(encoding="ascii").split()[:3])
    assert seconds_to_upload(build(1, trace=path), rate * 1e6 / 8 * until) == pytest.approx(until)


@pytest.mark.parametrize(
    ("text", "message"),
    [("oops\n1\n2\n", "starts with 'oops'.*delete that line"), ("1\n?\n3\n", "line 2.*needs a time")],
)
def test_a_stray_line_among_packet_times_is_named(build, write, text, message):
    with pytest.raises(InputError, match=message):
        build(1, trace=write(text))


@pytest.mark.parametrize("topology", ["star", "ring"])
def test_a_skipped_line_of_a_trace_is_noted_once(build, write, topology):
    path = write("oops 0\n1\n2\n3\n4\n", "bus.up")
    by_site = build(3, topology=topology, bandwidth="1 Mbps", sites={"a1": {"trace": path}})
    for built in (by_site, build(3, topology=topology, trace=path)):
        assert built.notes == ["bus.up: skipped the title above line 2"]


def test_what_a_trace_leaves_unsaid_or_unused_is_noted(build, write):
    (note,) = build(1, trace=write("0 500000\n1 1000000\n")).notes
    assert "the times as seconds and the rates as Mbit/s" in note
    assert build(1, trace=write("0 s,1 MB/s\n1 s,2 MB/s\n")).notes == []
    assert build(1, trace=write("t (s),Mbps,cell\n0,1,7\n")).notes == [
        "table.csv: Did not use these columns: cell."
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[ ID] Interval           Transfer     Bitrate\n"
        + "[  7]   0.00-1.00   sec   488 KBytes  4.00 Mbits/sec\n" * 3,
        "PING oak (10.0.0.2) 56(84) bytes of data.\n"
        + "64 bytes from 10.0.0.2: icmp_seq=1 ttl=64 time=80 ms\n" * 3,
        '{"intervals": [{"sum": {"start": 0, "bits_per_second": 4000000}}]}',
    ],
)
def test_other_tools_output_is_told_the_formats(build, write, text):
    with pytest.raises(InputError, match=r"Mahimahi.*or two columns") as refusal:
        build(1, trace=write(text, "output.txt"))
    assert "quotes" not in str(refusal.value)
