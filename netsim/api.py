"""Running a study, and opening its results, from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netsim import report as reporting
from netsim.cli.progress import Progress
from netsim.collector import rare_collections
from netsim.errors import counted
from netsim.results.folder import read_folder
from netsim.results.results import Results
from netsim.scenario.reading import ScenarioLike
from netsim.study.assemble import assemble
from netsim.study.points import read_study
from netsim.study.run import Watcher, run_study


class _Displayed(Results):
    """Results that a prompt or a notebook shows as the report's table."""

    def __repr__(self) -> str:
        table = reporting.table(self).to_string(index=False, max_rows=30)
        return f"{self.name}: {counted(len(self.summary), 'run')}\n{table}"

    def _repr_html_(self) -> str:
        return reporting.notebook_html(self)


@rare_collections()
def run(
    scenario: ScenarioLike,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    timing_only: bool = False,
    jobs: int = 1,
    cluster: str | None = None,
    report: bool = True,
    progress: bool = False,
) -> Results:
    """Run a scenario: a file, the name of a bundled one, or a dict of the same shape.

    Nothing is written unless `out` names a folder. There, the same call resumes an interrupted study,
    and `report=False` leaves out the page and its figures. `overrides` maps dotted keys to values, as `--set`
    does. `jobs` is a number of local processes, and `cluster` the address of a Dask scheduler.
    Bad input raises `InputError`. A run that fails is a row of `summary`, with its `reason`.
    """
    study = read_study(scenario, overrides, timing_only)
    results = run_study(
        study,
        None if out is None else Path(out),
        jobs=jobs,
        cluster=cluster,
        watcher=Progress() if progress else Watcher(),
        answering=report,
    )
    if results.folder and report:
        reporting.write(results, results.folder)
    return _Displayed(**vars(results))


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a folder. Of a study that was interrupted, the points that finished."""
    return _Displayed(**vars(read_folder(Path(folder), assemble)))
