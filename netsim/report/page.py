"""The report as one page, with its figures and exports beside it."""

import base64
import hashlib
import json
import re
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
import pyarrow as pa

from netsim.collector import rare_collections
from netsim.results import spreadsheet
from netsim.units import show

from .causes import time_shares, waited_for
from .comparison import BROKEN, Comparison, Readable
from .provenance_report import provenance
from .sentences import answer, spread_note
from .tables import latex, means, table
from .tracing import perfetto
from .wording import ABSENT

TRACE, PROVENANCE = "timeline.perfetto.json", "provenance.json"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("netsim.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_MOST_ROWS, _MOST_RESULTS = 200, 10_000
_NOTEBOOK_ROWS = 30
_HEADLINE_LETTERS = 420
"""As much of the answer as leaves room for a figure on a phone's first screen."""
_MOST_EVENTS = 20_000
_MOST_RECORDS = 2_000
_MOST_LINEAGES = 12
_HEADERS = {
    "agency": "site",
    "src": "from",
    "dst": "to",
    "origin": "whose",
    "start_s": "began",
    "end_s": "ended",
}


class Sheet(NamedTuple):
    """The first rows of a table, as text."""

    headers: list[str]
    rows: list[list[str]]
    more: int

    @classmethod
    def of(cls, frame: pd.DataFrame, most: int = _MOST_ROWS) -> "Sheet":
        rows = [list(map(_cell, frame.columns, row)) for row in frame.head(most).itertuples(index=False)]
        return cls(list(frame.columns), rows, len(frame) - len(rows))


@rare_collections()
def write(results: Readable, folder: str | Path) -> Path:
    """Writes `report.html`, `figures/`, the table and the featured run's exports. Returns the page's path."""
    study, folder = Comparison.of(results), Path(folder)
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    (folder / "table.tex").write_text(latex(study), encoding="utf-8")
    with (folder / "means.csv").open("wb") as file:
        spreadsheet.write(
            pa.table(
                {name: pa.array(cells.tolist(), from_pandas=True) for name, cells in means(study).items()}
            ),
            file,
        )
    lineages, more_lineages = _lineages(study)
    sentences = [sentence for sentence in answer(study) if sentence != spread_note(study)]
    ends = accumulate(map(len, sentences))
    script = _TEMPLATES.get_template("filter.js").render()
    page = _TEMPLATES.get_template("report.html").render(
        name=study.results.name,
        manifest=study.results.manifest,
        runs=len(study.runs),
        spread=spread_note(study),
        answer=sentences,
        # A caveat on the verdict is the second sentence, and must be seen with it.
        headline=max(2, sum(end <= _HEADLINE_LETTERS for end in ends)),
        table=Sheet.of(table(study), _MOST_RESULTS),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        waits=_waits(study),
        figures=_write_figures(study, folder / "figures"),
        featured=f"run {study.featured['run']} ({study.title(None)})",
        exports=_write_exports(study, folder),
        troubles=_troubles(study),
        lineages=lineages,
        more_lineages=more_lineages,
    )
    path = folder / "report.html"
    path.write_text(page, encoding="utf-8")
    return path


def notebook_html(results: Readable) -> str:
    """The answer and the table, as a fragment for a notebook."""
    study = Comparison.of(results)
    sheet = Sheet.of(table(study), _NOTEBOOK_ROWS)
    template = _TEMPLATES.get_template("notebook.html")
    return template.render(name=study.results.name, answer=answer(study), table=sheet)


def _write_figures(study: Comparison, folder: Path) -> list[dict[str, Any]]:
    from .gallery import plates

    # The index says which files are the report's own, so that a user's figures in the folder are left alone.
    index = folder / "index.json"
    if index.exists():
        stale = json.loads(index.read_text(encoding="utf-8"))
        for path in list(folder.iterdir()):
            if path.stem in stale and path.suffix in (".png", ".pdf", ".svg"):
                path.unlink()
    named = {re.sub(r"[^A-Za-z0-9._-]+", "-", plate.name): plate for plate in plates(study)}
    index.write_text(
        json.dumps({name: plate.title for name, plate in named.items()}, indent=1), encoding="utf-8"
    )

    return [
        {"name": name, "plate": plate, "drawn": plate.save(folder, name)} for name, plate in named.items()
    ]


def _waits(study: Comparison) -> dict[str, list[str]]:
    """For each competitor in the featured setting, what it waited for and where its time went."""
    waits = {}
    for run in study.featured_runs if len(study.featured_runs) > 1 else ():
        shares = time_shares(study, run)
        causes = waited_for(study, run, "It") or ["No cause was found by timing it again."]
        waits[study.title(run)] = causes + [f"Its time went on {shares}."] * bool(shares)
    return waits


def _write_exports(study: Comparison, folder: Path) -> list[str]:
    """Writes the featured run's trace and provenance, and says what became of each."""
    for name in (TRACE, PROVENANCE):
        (folder / name).unlink(missing_ok=True)
    notes = []
    if events := len(study.rows("transfers", None)) + len(study.rows("compute", None)):
        (folder / TRACE).write_text(json.dumps(perfetto(study, limit=_MOST_EVENTS)), encoding="utf-8")
        notes.append(
            f"{TRACE} has all messages and jobs, for the Perfetto trace viewer."
            if events <= _MOST_EVENTS
            else f"{TRACE}, for the Perfetto trace viewer, is cut short: it has the first {_MOST_EVENTS:,} "
            f"of {events:,} messages and jobs. netsim.report.perfetto(results) gives them all."
        )
    records = len(study.rows("contributions", None)) + len(study.rows("releases", None))
    if records > _MOST_RECORDS:
        notes.append(
            f"{PROVENANCE} was not written: it would have {records:,} contributions and releases, and the "
            f"limit is {_MOST_RECORDS:,}. netsim.report.provenance(results) gives them all."
        )
    elif records:
        (folder / PROVENANCE).write_text(provenance(study).serialize(format="json") or "", encoding="utf-8")
        notes.append(f"{PROVENANCE} has the final model's provenance, as W3C PROV-JSON.")
    return notes


def _troubles(study: Comparison) -> Sheet:
    runs = study.runs.reindex(columns=["run", "status", "reason", "absent"])
    runs = runs[runs["status"].isin(BROKEN) | runs["absent"].notna()]
    runs = runs.rename(columns={"absent": "never contributed"}).dropna(axis=1, how="all")
    if not runs.empty:
        runs.insert(1, "setting", runs["run"].head(_MOST_ROWS).map(study.title))
    return Sheet.of(runs)


def _lineages(study: Comparison) -> tuple[dict[str, dict[str, Sheet]], int]:
    """For the featured setting's competitors, each model's ancestry and the raw samples that it moved.

    Also how many competitors there was no room for.
    """

    def sheet(name: str, run: int) -> Sheet:
        rows = study.rows(name, run)
        chained = len(study.rows("stages", run)) > 1
        rows = rows.drop(columns=["run"] if chained else ["run", "stage"]).dropna(axis=1, how="all")
        return Sheet.of(rows.rename(columns=_HEADERS))

    points = study.select(None)[0].dropna(subset="time_s").sort_values("rank", kind="stable")
    tables = ("stages", "contributions", "releases")
    runs = points["run"].head(_MOST_LINEAGES)
    lineages = {study.title(run): {name: sheet(name, run) for name in tables} for run in runs}
    shown = {title: sheets for title, sheets in lineages.items() if sheets["contributions"].rows}
    return shown, len(points) - len(runs)


def _cell(header: str, value: Any) -> str:
    if isinstance(value, str):
        return value or ABSENT
    if pd.isna(value):
        return ABSENT
    unit = {"bytes": "B", "began": "s", "ended": "s"}.get(header)
    return show(value, unit) if unit else f"{value:,.12g}"
