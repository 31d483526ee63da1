"""The one table that the command prints and the page shows, also as numbers and as LaTeX."""

import re
from typing import Any

import pandas as pd

from .comparison import MEASURES, QUALITIES, Comparison, Readable, has, metrics_of, setbacks, unequal_work
from .sentences import spread_note
from .wording import estimate

_MARKS = {"won": "yes", "tied": "tie", "close": "close", "alone": "alone"}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "`": r"\`{}", "\n": " "}
    | {"–": "--", "×": r"$\times$", "µ": r"$\mu$", "ε": r"$\varepsilon$"}
)
_ROWS_ON_A_PAGE = 40


def table(results: Readable) -> pd.DataFrame:
    """Display strings, a row for each competitor and setting. Seeds fold into a mean, with their range."""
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
            columns[header] = [
                estimate(row, column, row["metric"].unit if column in QUALITIES and row["metric"] else unit)
                for row in rows
            ]

    if any(marks := _marks(study, points)):
        columns["won"] = marks
    if has(points, "target"):
        columns["to target"] = [setbacks(row) or estimate(row, "time_to_target_s", "s") for row in rows]
    elif any(map(setbacks, rows)):
        columns["status"] = [setbacks(row) or "done" for row in rows]
    add("time", "time_s", "s")
    if any(marks) and (points["ratio_high"] > 1.005 * points["ratio_low"]).any():
        add("over the fastest", "ratio", "×")
    add("bytes", "bytes_sent", "B")
    if points["budgeted"].any() or unequal_work(study.contenders):
        add("passes", "passes")
    add(" / ".join(metric.noun for metric in metrics_of(points)), "quality")
    if points["guessing"].any():
        columns["beats a constant"] = [
            "no" if row["guessing"] else "yes" * bool(row["metric"]) for row in rows
        ]
    if ((points["worst"] - points["quality"]).abs() > 1e-3 * points["quality"].abs()).any():
        add("worst", "worst")
    add("mean site", "mean_site")
    add("worst site", "worst_site")
    add("ε", "epsilon")
    add("iterations", "iterations")
    if points["lag_s"].max() > 0:
        add("lag", "lag_s", "s")
    add("energy", "energy_j", "J")
    add("energy to target", "energy_to_target_j", "J")
    add("cost", "cost")
    add("cost to target", "cost_to_target")
    # The speed-up is at equal passes, so it means little without what centralized learned in those passes.
    add("central", "twin")
    for index, row in enumerate(rows if "central" in columns else ()):
        if abs(row["twin_passes"] - row["passes"]) > 0.1 * row["passes"]:
            columns["central"][index] += f" at {row['twin_passes'] / row['passes']:.0%} of the passes"
    add("speed-up per pass", "speedup", "×")
    add("formula", "speedup_formula", "×")
    return pd.DataFrame(columns)


def means(results: Readable) -> pd.DataFrame:
    """The table as numbers in base units: each measure's mean over seeds, and its `_low` and `_high`."""
    study = Comparison.of(results)
    points = study.points.sort_values("setting", kind="stable")
    columns: dict[str, Any] = {key.column: points[key.column] for key in study.conditions + study.naming}
    columns |= {"competitor": points["label"], "won": _marks(study, points)}
    columns |= {name: points[name] for name in ("seeds", "missed", "diverged", "failed")}
    suffixes = ("", "_low", "_high") if study.seeds > 1 else ("",)
    for measure in MEASURES:
        for metric in metrics_of(points) if measure in QUALITIES else [None]:
            own = points[[each is metric for each in points["metric"]]] if metric else points
            name = QUALITIES[measure] + metric.name if metric else measure
            if has(own, measure):
                columns |= {name + suffix: own[measure + suffix] for suffix in suffixes}
    return pd.DataFrame(columns, points.index).reset_index(drop=True)


def latex(results: Readable) -> str:
    """The table for LaTeX, with the winners in bold. It needs booktabs, and past 40 rows longtable."""
    study = Comparison.of(results)
    cells = table(study)
    long, marks = len(cells) > _ROWS_ON_A_PAGE, cells.get("won", [""] * len(cells))

    def line(row: Any, mark: str = "") -> str:
        texts = (re.sub(r"-(?=-)", "-{}", cell).translate(_LATEX) for cell in row)
        return (
            " & ".join(rf"\textbf{{{text}}}" if mark in ("yes", "tie") else text for text in texts) + r" \\"
        )

    environment = "longtable" if long else "tabular"
    lines = [
        rf"% Needs \usepackage{{booktabs{',longtable' * long}}}. {spread_note(study)}".rstrip(),
        rf"\begin{{{environment}}}{{{'l' * len(cells.columns)}}}",
        *(r"\toprule", line(cells.columns), r"\midrule" + r"\endhead" * long),
        *map(line, cells.itertuples(index=False), marks),
        *(r"\bottomrule", rf"\end{{{environment}}}", ""),
    ]
    return "\n".join(lines)


def _marks(study: Comparison, points: pd.DataFrame) -> list[str]:
    verdicts = study.verdicts.values() if study.contenders["label"].nunique() > 1 else ()
    marks = {point: _MARKS.get(verdict.kind, "") for verdict in verdicts for point in verdict.points}
    return [marks.get(point, "") for point in points.index]
