"""The page's sliders, and their stops."""

from collections.abc import Mapping
from dataclasses import dataclass

Stop = str | int


@dataclass(frozen=True)
class Control:
    label: str
    hint: str
    stops: tuple[Stop, ...]
    """Each as the page shows it, and as a scenario takes it."""
    start: Stop


Sliders = Mapping[str, Control]
_BANDWIDTHS = (
    *(f"{n} kbit/s" for n in (100, 200, 500)),
    *(f"{n} Mbit/s" for n in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
)

# The first export runs the engine once for each combination of all but the rounds, so a stop is not free.
SLIDERS: Sliders = {
    "bandwidth": Control(
        "Bandwidth", "What the shared link carries", (*_BANDWIDTHS, "1 Gbit/s"), "10 Mbit/s"
    ),
    "latency": Control(
        "Latency", "The delay added to each message", ("0 ms", "20 ms", "300 ms", "2 s"), "20 ms"
    ),
    "agencies": Control("Agencies", "They split the same data evenly", (2, 4, 10, 20), 4),
    "compute": Control(
        "Compute",
        "How fast each machine trains",
        tuple(f"{n} samples/s" for n in (10, 100, 1000, 10000)),
        "100 samples/s",
    ),
    "model": Control(
        "Model size", "Its size on the link", ("5 kB", "50 kB", "500 kB", "5 MB", "50 MB", "500 MB"), "500 kB"
    ),
    "rounds": Control("Rounds", "Centralized makes as many passes", (1, 2, 4, 6, 10), 10),
}
