"""TCP's parts, one at a time. A segment is 1,448 bytes, and 1,502 on the wire."""

import math
import random

import numpy as np
import pytest

from netsim.engine import Buffer, Hosts, Link, Outage, RateTrace, Simulation, Tcp
from netsim.engine.tcp.kernel import Kernel

SEGMENT = 1448
ONE_PACKET_A_MILLISECOND = 1502 * 8000
NEVER_STEP_OVER = 10**9


def pair(rate, latency=0.05, loss=0.0, outages=(), seed=0, **tcp):
    links = [Link("a", "b", rate, rate, latency, loss)]
    return Simulation(links, tcp=Tcp(**tcp), outages=outages, seed=seed)


def fan_in(latencies, rate, seed=0, **tcp):
    spokes = [Link(f"a{n}", "switch", math.inf, math.inf, latency) for n, latency in enumerate(latencies)]
    return Simulation([*spokes, Link("switch", "hub", rate, rate)], tcp=Tcp(**tcp), seed=seed)


def test_headers_take_time_but_are_not_payload(play):
    simulation = pair(8e6, latency=0)
    # Two packets of handshake, then 691 segments.
    assert play(simulation, [(0, "a", "b", 1e6)]) == pytest.approx([1 + (2 + 691) * 54e-6])
    assert simulation.bytes_sent == 1e6
    assert simulation.link_usage()["bytes"] == [1e6, 0]
    assert simulation.link_usage()["utilisation"] == pytest.approx([1, 27 / 1502], abs=1e-3)


@pytest.mark.parametrize(
    ("segments", "windows"), [(0, 1), (10, 1), (11, 2), (30, 2), (31, 3), (150, 4), (151, 5)]
)
def test_slow_start_takes_a_round_trip_for_each_window(play, segments, windows):
    assert play(pair(math.inf), [(0, "a", "b", segments * SEGMENT)]) == pytest.approx([0.1 * windows + 0.05])


def test_a_server_sends_half_a_round_trip_later_than_a_client(play):
    assert play(pair(math.inf, server="a"), [(0, "a", "b", 1), (0, "b", "a", 1)]) == pytest.approx(
        [0.2, 0.15]
    )


@pytest.mark.parametrize(
    ("settings", "start", "seconds"),
    [
        ({}, 0.5, 0.05),  # the window of 40 is still there
        ({}, 10, 0.15),  # it has shrunk to 10
        ({"keep_connections": False}, 0.5, 0.25),
    ],
)
def test_an_idle_connection_starts_slowly_again(play, settings, start, seconds):
    messages = [(0, "a", "b", 30 * SEGMENT), (start, "a", "b", 30 * SEGMENT)]
    assert play(pair(math.inf, **settings), messages) == pytest.approx([0.25, start + seconds])


def test_bbr_keeps_its_window_while_idle(play):
    def second_message(congestion):
        messages = [(0, "a", "b", 1e7), (5, "a", "b", 1e6)]
        return play(pair(1e9, congestion=congestion), messages)[1] - 5

    # Cubic needs seven windows for 691 segments, and BBR less than one.
    assert second_message("cubic") == pytest.approx(0.65, abs=0.01)
    assert second_message("bbr") < 0.15


def test_messages_between_a_pair_go_in_order_unless_they_are_separate():
    def arrivals(separate):
        simulation = pair(ONE_PACKET_A_MILLISECOND, latency=0.001)
        sent = [simulation.send("a", "b", 2000 * SEGMENT, "model", separate=separate) for _ in range(2)]
        simulation.run(simulation.env.all_of(sent))
        return sorted(simulation.transfers()["end_s"])

    assert arrivals(separate=False) == pytest.approx([2, 4], rel=0.01)
    assert arrivals(separate=True)[0] > 3


@pytest.mark.parametrize("patience", [1024, NEVER_STEP_OVER])
@pytest.mark.parametrize("congestion", ["cubic", "bbr"])
def test_the_send_buffer_limits_a_long_fast_path(play, patience, congestion):
    (finish,) = play(pair(1e10, patience=patience, congestion=congestion), [(0, "a", "b", 14e9)])
    # 4 MiB in each round trip would take 334 s. Linux was seen to send 1,980 segments in each.
    assert finish == pytest.approx(0.1 * 14e9 / (1980 * SEGMENT), rel=0.05)


def test_streams_each_have_a_send_buffer(play):
    one, four = (play(pair(1e10, streams=streams), [(0, "a", "b", 1e11)])[0] for streams in (1, 4))
    assert one / four == pytest.approx(4, rel=0.01)


def test_with_no_limit_to_the_window_a_long_transfer_fills_the_link(play):
    (finish,) = play(pair(1e10, window=math.inf), [(0, "a", "b", 1e12)])
    assert finish == pytest.approx(800 * 1502 / SEGMENT, rel=0.03)


@pytest.mark.parametrize("seconds", [0.2, 1.0])
@pytest.mark.parametrize("patience", [1, NEVER_STEP_OVER])
def test_a_queue_delays_the_messages_of_others(play, seconds, patience):
    simulation = fan_in([0.005, 0.005], ONE_PACKET_A_MILLISECOND, buffer=Buffer(seconds), patience=patience)
    simulation.send("a0", "hub", 1e9, "traffic", background=True)
    starts = np.arange(60, 200, 7)
    delays = play(simulation, [(start, "a1", "hub", 1) for start in starts]) - starts
    # Cubic's window runs between 0.7 and 1 times what the path holds.
    assert 0.65 * seconds < np.median(delays) < 1.05 * seconds


def test_bbr_leaves_the_queue_nearly_empty(play):
    simulation = fan_in([0.005, 0.005], ONE_PACKET_A_MILLISECOND, buffer=Buffer(1.0), congestion="bbr")
    simulation.send("a0", "hub", 1e7, "traffic", background=True)
    starts = np.arange(2, 6, 0.3)
    assert np.median(play(simulation, [(start, "a1", "hub", 1) for start in starts]) - starts) < 0.03


def test_a_full_queue_drops_the_tail_and_a_probe_finds_that(play):
    small = pair(1e9, buffer=Buffer(0, 4 * 1502))
    # Five of the ten fit. They are acknowledged at 0.2 s, and the probe follows two round trips later.
    # Its acknowledgement, at 0.5 s, lets two more go, and theirs the last two.
    (finish,) = play(small, [(0, "a", "b", 10 * SEGMENT)])
    assert finish == pytest.approx(0.6 + 0.05, abs=0.005)


def test_a_link_may_have_a_buffer_of_its_own(play):
    link = Link("a", "b", 1e9, 1e9, 0.05, buffer=Buffer(0, 10 * 1502))
    simulation = Simulation([link], tcp=Tcp(buffer=Buffer(0, 1502)))
    assert play(simulation, [(0, "a", "b", 10 * SEGMENT)]) == pytest.approx([0.15], abs=0.001)


@pytest.mark.parametrize(("loss", "segments"), [(1e-3, 38), (1e-4, 187), (1e-5, 1054)])
@pytest.mark.parametrize("patience", [1, NEVER_STEP_OVER])
def test_loss_gives_the_mean_window_of_rfc_9438(play, loss, segments, patience):
    simulation = pair(1e10, loss=loss, patience=patience, window=math.inf)
    size = 40_000 * segments * SEGMENT
    (finish,) = play(simulation, [(0, "a", "b", size)])
    # Its table is for evenly spaced losses. Random ones leave a little more.
    assert 0.95 < size / finish / (segments * SEGMENT / 0.1) < 1.3


def test_bbr_all_but_ignores_random_loss(play):
    (finish,) = play(
        pair(ONE_PACKET_A_MILLISECOND, loss=0.01, congestion="bbr"), [(0, "a", "b", 6e4 * SEGMENT)]
    )
    assert 60 / 0.99 < finish < 70


def test_the_seed_fixes_the_losses(play):
    times = [play(pair(1e7, loss=0.01, seed=seed), [(0, "a", "b", 1e6)]) for seed in (0, 0, 1)]
    assert times[0] == times[1] != times[2]


def test_a_near_site_takes_more_of_a_shared_link_than_a_far_one(play):
    for patience in (1, NEVER_STEP_OVER):
        simulation = fan_in([0.005, 0.15], 1e8, patience=patience)
        near, far = play(simulation, [(0, "a0", "hub", 1e9), (0, "a1", "hub", 1e9)])
        # Alone it would take 83 s, and with an equal share 166 s.
        assert 83 < near < 125 < 166 <= far


@pytest.mark.parametrize(
    ("link", "tcp", "size"),
    [
        (Link("a", "b", 1e8, 1e8, 0.0005, 0.01), {}, 6e7),
        (Link("a", "b", 1e8, 1e8, 0.0005, 0.05), {}, 2e7),
        (Link("a", "b", 1e9, 1e9, 0.025, 0.01), {"congestion": "bbr"}, 8e9),
        (Link("a", "b", 1e8, 1e8, 0.025, 0.1), {"congestion": "bbr"}, 2e9),
        (Link("a", "b", 1e8, 1e6, 0.025), {}, 5e9),
        (Link("a", "b", 1e8, 1e8, 0.025, a_to_b_trace=RateTrace((0, 1), (1e8, 1e6), 2)), {}, 5e9),
    ],
)
def test_stepping_over_keeps_what_loss_traces_and_acknowledgements_cost(play, link, tcp, size):
    stepped, played = (
        play(Simulation([link], tcp=Tcp(patience=patience, **tcp)), [(0, "a", "b", size)])
        for patience in (1024, NEVER_STEP_OVER)
    )
    assert stepped == pytest.approx(played, rel=0.2)


def test_hystart_leaves_slow_start_before_a_deep_queue_fills(play):
    simulation = fan_in([0.025, 0.025], 2e7, buffer=Buffer(5))
    # Doubling until the send buffer stopped it would leave over a second of packets in the queue.
    _, bystander = play(simulation, [(0, "a0", "hub", 1e7), (2, "a1", "hub", 1000)])
    assert 0.075 < bystander - 2 < 0.3


def test_bbr_pauses_for_a_fifth_of_a_second_in_every_ten(play):
    def seconds(packets):
        simulation = pair(10 * ONE_PACKET_A_MILLISECOND, 0.005, congestion="bbr", patience=NEVER_STEP_OVER)
        return play(simulation, [(0, "a", "b", packets * SEGMENT)])[0]

    # The first 8 s of packets meet no pause. The next 100 s meet ten, and otherwise keep the wire full.
    assert seconds(1.08e6) - seconds(8e4) == pytest.approx(100 + 10 * 0.2, abs=0.5)


def test_a_transfer_that_is_stepped_over_gives_way_to_short_ones(play):
    simulation = fan_in([0.001, 0.001], ONE_PACKET_A_MILLISECOND)
    short = [(10 * n, "a1", "hub", 1000 * SEGMENT) for n in range(1, 51)]
    long, *others = play(simulation, [(0, "a0", "hub", 1e6 * SEGMENT), *short])
    assert long == pytest.approx(1050, rel=0.002)
    # Each has about half of the link.
    assert 1.9 < np.mean(np.subtract(others, [start for start, *_ in short])) < 3.5


def test_the_cost_of_a_vast_transfer_does_not_follow_its_size(play, monkeypatch):
    monkeypatch.setattr(Kernel, "events_to_interpret", 10**6)
    play(fan_in([0.01] * 10, 1e9), [(0, f"a{n}", "hub", 14e9) for n in range(10)])
    play(fan_in([0.01] * 3000, 1e8), [(0, f"a{n}", "hub", 1e6) for n in range(3000)])
    assert 10**6 - Kernel.events_to_interpret < 2 * 3010


@pytest.mark.parametrize("patience", [1, NEVER_STEP_OVER])
def test_a_trace_carries_what_it_offers(play, patience):
    trace = RateTrace((0, 0.3, 0.4), (2 * ONE_PACKET_A_MILLISECOND, 0, ONE_PACKET_A_MILLISECOND), 1)
    simulation = Simulation([Link("a", "b", 1, 1e9, 0.005, a_to_b_trace=trace)], tcp=Tcp(patience=patience))
    assert play(simulation, [(0, "a", "b", 50 * 1200 * SEGMENT)]) == pytest.approx([50], rel=0.01)


def test_after_an_outage_the_sender_waits_for_its_next_timeout(play):
    simulation = pair(math.inf, outages=[Outage("b", 0.15, 1)])
    # The timeout is three first round trips, and doubles: it tries at 0.45, 1.05 and 2.25 s. The last
    # two segments then go in windows of one and two.
    assert play(simulation, [(0, "a", "b", 12 * SEGMENT)]) == pytest.approx([2.25 + 0.15])


@pytest.mark.parametrize("patience", [1, NEVER_STEP_OVER])
def test_an_outage_keeps_what_has_arrived(play, patience):
    simulation = pair(ONE_PACKET_A_MILLISECOND, 0.001, outages=[Outage("b", 50, 0.1)], patience=patience)
    assert play(simulation, [(0, "a", "b", 1e5 * SEGMENT)]) == pytest.approx([100.3], abs=0.3)
    assert simulation.link_usage()["bytes"][0] == pytest.approx(1e5 * SEGMENT)


def test_a_message_cancelled_between_windows_sends_no_more():
    simulation = pair(math.inf)
    transfer = simulation.send("a", "b", 100 * SEGMENT, "update")
    simulation.env.timeout(0.15).callbacks.append(lambda _: transfer.cancel())
    simulation.run(simulation.env.timeout(5))
    assert simulation.bytes_sent == simulation.link_usage()["bytes"][0] == pytest.approx(10 * SEGMENT)


@pytest.mark.parametrize("patience", [1, NEVER_STEP_OVER])
def test_cancelling_a_message_lets_the_next_one_go(patience):
    simulation = pair(ONE_PACKET_A_MILLISECOND, latency=0.001, patience=patience)
    first, second = (simulation.send("a", "b", 10_000 * SEGMENT, "model") for _ in range(2))
    simulation.env.timeout(4).callbacks.append(lambda _: first.cancel())
    simulation.run(second)
    assert simulation.env.now == pytest.approx(14, rel=0.02)
    assert simulation.transfers()["bytes"] == pytest.approx([4000 * SEGMENT, 10_000 * SEGMENT], rel=0.03)


@pytest.mark.parametrize("congestion", ["cubic", "bbr"])
def test_compiling_at_any_moment_changes_no_digit(play, monkeypatch, congestion):
    def times(events_to_interpret):
        monkeypatch.setattr(Kernel, "events_to_interpret", events_to_interpret)
        draw, trace = random.Random(0), RateTrace((0, 0.3, 0.4), (2e7, 0, 9e6), 1)
        links = [Link(f"a{n}", "s", 3e7, 2e7, draw.uniform(0.001, 0.05), 0.002 * (n % 2)) for n in range(8)]
        links.append(Link("s", "hub", 5e7, 5e7, b_to_a_trace=trace))
        tcp = Tcp(congestion=congestion, window=2e5, patience=256)
        simulation = Simulation(links, tcp=tcp, outages=[Outage("a3", 2, 1)])
        ends = [draw.sample([f"a{draw.randrange(8)}", "hub"], 2) for _ in range(60)]
        return play(simulation, [(draw.uniform(0, 20), *pair, 10 ** draw.uniform(2, 6.8)) for pair in ends])

    assert times(10**9) == times(5000) == times(0)


@pytest.mark.parametrize("tcp", [None, Tcp()])
def test_hosts_cost_time_under_either_transport(play, tcp):
    links = [Link(site, "hub", math.inf, math.inf) for site in "abc"]
    hosts = Hosts(overhead=0.5, processing={"hub": 1e6, "c": 1e5})
    # The hub's two million bytes, one in and one out, share its rate. Later c's own is the limit.
    messages = [(0, "a", "hub", 1e6), (0, "hub", "b", 1e6), (10, "hub", "c", 1e6), (30, "a", "b", 1e6)]
    assert play(Simulation(links, tcp=tcp, hosts=hosts), messages) == pytest.approx([2.5, 2.5, 20.5, 30.5])


def test_a_message_cancelled_during_its_overhead_sends_nothing():
    simulation = Simulation([Link("a", "b", 8e6, 8e6)], hosts=Hosts(overhead=1))
    transfer = simulation.send("a", "b", 1e6, "update")
    simulation.env.timeout(0.5).callbacks.append(lambda _: transfer.cancel())
    simulation.run(simulation.env.timeout(5))
    assert simulation.bytes_sent == simulation.link_usage()["bytes"][0] == 0
