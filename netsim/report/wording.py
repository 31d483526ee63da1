"""Numbers as people read them."""

import math
from typing import Any

from netsim.metrics import METRICS, Metric
from netsim.units import show

ABSENT = "–"


def number(value: float) -> str:
    """Three digits, with no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.12g}"


def share(fraction: float) -> str:
    """A whole percentage that never rounds to none or all."""
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def estimate(point: Any, column: str, unit: str = "") -> str:
    """A point's mean, with its interval where the seeds differ: `12.5 ± 0.3 s`, `97.1 ± 0.2%`, `4.2×`."""
    mean, half = point[column], point[f"{column}_ci"]
    if math.isnan(mean):
        return ABSENT
    spread = half > 1e-9 * abs(mean)
    if unit == "%":
        return f"{100 * mean:.1f}" + (f" ± {100 * half:.1f}%" if spread else "%")
    if unit in ("", "×"):
        return number(mean) + (f" ± {_two_digits(half)}" if spread else "") + unit
    if not spread:
        return show(mean, unit)
    digits, scaled_unit = show(mean, unit).split(" ")
    return f"{digits} ± {_two_digits(half * float(digits) / mean)} {scaled_unit}"


def quality(point: Any, prefix: str = "") -> str:
    """`97.1% accuracy` or `RMSE 4.27`, whichever the point has; empty with neither."""
    metric = metric_of(point, prefix)
    return metric.phrase(estimate(point, prefix + metric.name, metric.unit)) if metric else ""


def metric_of(point: Any, prefix: str = "") -> Metric | None:
    return next((metric for name, metric in METRICS.items() if not math.isnan(point[prefix + name])), None)


def _two_digits(value: float) -> str:
    return number(float(f"{value:.2g}"))
