"""Running the engine as a user would, and reading its results into the page's words and shapes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import netsim
from netsim.errors import RunError
from netsim.results.results import Results

_ACTIVITIES = {
    "data": "Sending data",
    "model": "Sending models",
    "update": "Sending models",
    "train": "Training",
}
Spans = dict[str, list[list[float]]]
"""For each activity, the times at which it starts and ends."""


def run(scenario: dict[str, Any], timing_only: bool = False) -> Results:
    results = netsim.run(scenario, timing_only=timing_only)
    for reason in results.summary.query("status in ['failed', 'diverged']")["reason"]:
        raise RunError(f"one of the lab's runs failed: {reason}")
    return results


def plain(value: float) -> str:
    """Three digits, and never an exponent: 1,600 or 0.0000314."""
    return f"{Decimal(f'{value:.3g}'):,f}"


def unbroken(text: str) -> str:
    """With no line break between a number and its unit."""
    return re.sub(r"(?<=\d) (?=([kMG]?(B|bit)|m?s|min|h|days)\b)", "\N{NO-BREAK SPACE}", text)


def drawn(value: float) -> float:
    """Finer than any screen, and short in the file."""
    return float(f"{value:.5g}")


def spans(results: Results, agency: str = "a1") -> dict[int, Spans]:
    """What one agency and the coordinator were doing in each run, with stretches that touch joined."""
    transfers, jobs = results.transfers, results.compute
    found: dict[int, Spans] = defaultdict(dict)
    for table in (
        transfers[(transfers["src"] == agency) | (transfers["dst"] == agency)],
        jobs[jobs["node"].isin([agency, "hub"])],
    ):
        ordered = table.sort_values("start_s")
        for number, kind, start, end in zip(
            *(ordered[column].tolist() for column in ("run", "kind", "start_s", "end_s")), strict=True
        ):
            stretches = found[number].setdefault(_ACTIVITIES[kind], [])
            if stretches and start <= stretches[-1][1] * (1 + 1e-9):
                stretches[-1][1] = end
            else:
                stretches.append([start, end])
    return {
        number: {
            name: [[drawn(start), drawn(end)] for start, end in each] for name, each in activities.items()
        }
        for number, activities in found.items()
    }


def break_even(bandwidths: Sequence[float], lead: Sequence[float]) -> float | None:
    """The bandwidth at which one side's `lead` over the other changes sign, if it does among these."""
    for (low, before), (high, after) in pairwise(zip(bandwidths, lead, strict=True)):
        if (before > 0) != (after > 0):
            # The engine's times are straight lines in 1/bandwidth, so this interpolation is exact.
            return 1 / (1 / low + (1 / high - 1 / low) * before / (before - after))
    return None
