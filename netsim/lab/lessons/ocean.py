"""Lesson 5: why a gigabit link across an ocean does not deliver a gigabit."""

from typing import Any

from netsim.lab.lessons.parts import Chart, Lesson, Question, axis, bars, line, lines, nearest
from netsim.lab.reading import plain, run
from netsim.units import show

_ROUND_TRIPS_MS = (2, 10, 20, 30, 40, 50, 75, 100, 150, 200)
_OCEAN_MS = 100
_RATES = {"About 950 Mbit/s": 950, "About 600 Mbit/s": 600, "About 220 Mbit/s": 220, "About 25 Mbit/s": 25}
_DELIVERED = axis("Delivered rate (Mbit/s)", 0, 1000)


def _delivered(round_trip_ms: int = _OCEAN_MS, **changes: Any) -> float:
    """In Mbit/s."""
    network = {"bandwidth": "1 Gbit/s", "latency": f"{round_trip_ms / 2} ms", "transport": "tcp"}
    summary = run(
        {
            "network": {"links": [{"a": "here", "b": "there"}]} | network | changes,
            "traffic": [{"src": "here", "dst": "there", "size": "1 GB"}],
        }
    ).summary
    return 8e-6 * summary["bytes_sent"].item() / summary["time_s"].item()


def _bars(title: str, rates: dict[str, float]) -> Chart:
    return bars(title, _DELIVERED, {f"{name}\n{plain(rate)} Mbit/s": rate for name, rate in rates.items()})


def lesson() -> Lesson:
    rates = {round_trip: _delivered(round_trip) for round_trip in _ROUND_TRIPS_MS}
    city, ocean = _ROUND_TRIPS_MS[0], rates[_OCEAN_MS]
    window = show(ocean * 1e6 / 8 * _OCEAN_MS / 1000, "B")
    remedies = {
        "A 10 Gbit/s link": _delivered(bandwidth="10 Gbit/s"),
        "Four connections": _delivered(streams=4),
    }
    wide = _delivered(window="40 MB")
    # With rarer losses the file would meet only a handful, and its rate would be luck.
    lossy = {packets: _delivered(window="40 MB", loss=1 / packets) for packets in (10_000, 1_000)}
    return Lesson(
        "Across an ocean",
        "Why a gigabit link across an ocean does not deliver a gigabit",
        {
            "Bandwidth": "The bits that a link carries in a second. A byte (B) is 8 bits.",
            "Delivered rate": "A file's bits divided by the time that it took to arrive.",
            "TCP": "The rules by which a file crosses the Internet: in small <b>packets</b>, each one acknowledged.",
            "Connection": "One flow of packets under TCP. A file can be split over several.",
            "Round trip": "The time from sending a packet to hearing that it has arrived.",
            "Window": "The most that a connection may have sent and not yet had acknowledged.",
        },
        "A <b>1 GB</b> model crosses a link with <b>1 Gbit/s</b> of bandwidth, on one connection. Linux's settings "
        f"hold the window to just under <b>3 MB</b>. Within a city the round trip is {city} ms, and the delivered "
        f"rate is <b>{plain(rates[city])} Mbit/s</b>: the rest carries the packets' addresses and numbers.",
        [
            Question(
                f"Across an ocean the round trip is {_OCEAN_MS} ms. What is the delivered rate?",
                *nearest(ocean, _RATES),
                f"It is {plain(ocean)} Mbit/s. The sender sends one window and must then wait for an acknowledgement, "
                f"so it delivers {window} in the average round trip. For the rest of the time the link is empty.",
                lines(
                    "One connection on a 1 Gbit/s link",
                    axis("Round trip (ms)", 0, _ROUND_TRIPS_MS[-1]),
                    _DELIVERED,
                    line("Delivered rate", rates, rates.values()),
                    line("Across an ocean", [_OCEAN_MS], [ocean], "marks"),
                ),
            ),
            Question(
                "Which raises the delivered rate more?",
                list(remedies),
                max(remedies, key=lambda name: remedies[name]),
                f"Ten times the bandwidth delivers {plain(remedies['A 10 Gbit/s link'])} Mbit/s, because the link was "
                "never the limit. Each connection has a window of its own, so four deliver "
                f"{plain(remedies['Four connections'])} Mbit/s. One connection with a window ten times as large "
                f"delivers {plain(wide)} Mbit/s. Neither fills the link, partly because a window starts small and "
                "takes many round trips to grow.",
                _bars("Across an ocean", {"No change": ocean} | remedies | {"A large window": wide}),
            ),
            Question(
                "One connection has that large window, but one packet in 10,000 is lost. What is the delivered rate?",
                *nearest(lossy[10_000], _RATES),
                f"It is {plain(lossy[10_000])} Mbit/s. TCP takes a lost packet as a sign of a crowded link, and cuts "
                "its window by 30%. The window grows back over many round trips, and across an ocean the next "
                "loss comes long before it is large again.",
                _bars(
                    "Packets lost",
                    {"None": wide} | {f"1 in {packets:,}": rate for packets, rate in lossy.items()},
                ),
            ),
        ],
    )
