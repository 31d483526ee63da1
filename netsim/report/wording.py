"""Numbers and names as people read them."""

import math
import re
from collections.abc import Iterable
from typing import Any

from netsim.metrics import Metric
from netsim.units import show

ABSENT = "–"
_SEPARATOR = re.compile(r"[,;]| and ")
_SCALES = (60, 3600, 86400, *(1000.0**power for power in range(-2, 6)))
"""What a unit that `show` chooses can be worth."""


def number(value: float) -> str:
    """Three digits, with no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.12g}"


def share(fraction: float) -> str:
    """A whole percentage that never rounds to none or all."""
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def quoted(name: str) -> str:
    """In quotes, if it could be read as several names."""
    return f"“{name}”" if _SEPARATOR.search(name) else name


def listed(parts: Iterable[str], most: int = 8, word: str = "and") -> str:
    parts = list(parts)
    if len(parts) > most:
        parts = [*parts[: most - 1], f"{len(parts) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def named(names: Iterable[str], most: int = 8) -> str:
    return listed(map(quoted, names), most)


def estimate(point: Any, column: str, unit: str = "") -> str:
    """A point's mean, with its seeds' range where they differ: `12.5 s (12–13.1)`, `97.1% (96.8–97.3)`, `4.2×`."""
    return "".join(_mean_and_range(point, column, unit))


def quality(point: Any, column: str = "quality") -> str:
    """`97.1% accuracy` or `RMSE 4.27`, by the point's own metric; empty if it has none."""
    if math.isnan(point[column]):
        return ""
    metric: Metric = point["metric"]
    mean, spread = _mean_and_range(point, column, metric.unit)
    return metric.phrase(mean) + spread


def _mean_and_range(point: Any, column: str, unit: str) -> tuple[str, str]:
    mean, ends = point[column], (point[f"{column}_low"], point[f"{column}_high"])
    if math.isnan(mean):
        return ABSENT, ""
    if unit == "%":
        text, (low, high) = f"{100 * mean:.1f}%", (f"{100 * end:.1f}" for end in ends)
    elif unit in ("s", "B", "J") and mean:
        text = show(mean, unit)
        digits = float(text.split(" ")[0])
        scale = min(_SCALES, key=lambda scale: abs(mean / scale - digits))
        low, high = (number(end / scale) for end in ends)
    else:
        text, (low, high) = number(mean) + (unit if unit in ("", "×") else f" {unit}"), map(number, ends)
    return text, f" ({low}{' to ' if ends[0] < 0 else '–'}{high})" if low != high else ""
