"""The one table that the command prints and the page shows."""

import math
from typing import Any

import pandas as pd

from netsim.metrics import METRICS

from .comparison import Comparison, Readable, has, metrics_of, setbacks
from .wording import ABSENT, estimate, metric_of, number


def table(results: Readable) -> pd.DataFrame:
    """Display strings, a row for each competitor and setting. Seeds fold into a mean ± its 95% interval."""
    study = Comparison.of(results)
    points = study.points.sort_values("setting", kind="stable")
    rows = points.to_dict("records")
    columns = {key.noun: [key.text(row[key.column]) for row in rows] for key in study.conditions}
    named = [key.column for key in study.naming]
    if len(named) == 1:
        columns[study.naming[0].noun] = [study.naming[0].text(row[named[0]]) for row in rows]
    else:
        columns["protocol" if named[:1] in ([], ["protocol"]) else "case"] = list(points["label"])

    def add(header: str, column: str, unit: str = "") -> None:
        if has(points, column):
            header = header if header not in columns else f"mean {header}"
            columns[header] = [estimate(row, column, unit) for row in rows]

    def add_quality(header: str, prefix: str) -> None:
        if any(has(points, prefix + metric) for metric in METRICS):
            columns[header] = [_quality(row, prefix) for row in rows]

    if has(points, "target"):
        columns["to target"] = [setbacks(row) or estimate(row, "time_to_target_s", "s") for row in rows]
    elif any(map(setbacks, rows)):
        columns["status"] = [setbacks(row) or "done" for row in rows]
    add("time", "time_s", "s")
    add("bytes", "bytes_sent", "B")
    add_quality(" / ".join(METRICS[name].noun for name in metrics_of(points)), "")
    if any(_quality(row, "worst_") not in (ABSENT, _quality(row, "")) for row in rows):
        add_quality("worst", "worst_")
    add("iterations", "iterations")
    if points["lag_s"].max() > 0:
        add("lag", "lag_s", "s")
    add("energy", "energy_j", "J")
    add("cost", "cost")
    # The speed-up is at equal passes, so it means little without what centralized learned in those passes.
    add_quality("central", "twin_")
    for index, row in enumerate(rows if "central" in columns else ()):
        if abs(row["twin_passes"] - row["passes"]) > 0.1 * row["passes"]:
            columns["central"][index] += f" at {row['twin_passes'] / row['passes']:.0%} of the passes"
    add("speed-up per pass", "speedup", "×")
    if has(points, "speedup_formula"):
        columns["formula"] = [ABSENT if math.isnan(x) else f"{number(x)}×" for x in points["speedup_formula"]]
    return pd.DataFrame(columns)


def _quality(row: Any, prefix: str) -> str:
    metric = metric_of(row, prefix)
    return estimate(row, prefix + metric.name, metric.unit) if metric else ABSENT
