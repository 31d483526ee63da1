"""Running a study from start to end."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from netsim.collector import rare_collections
from netsim.errors import InputError, some
from netsim.protocols import Answers
from netsim.study import manifest, schedule
from netsim.study.assemble import assemble
from netsim.study.outcome import Outcome
from netsim.study.over_tcp import time_over_tcp
from netsim.study.progress import Progress
from netsim.study.results import Results
from netsim.study.source import ScenarioLike
from netsim.study.store import as_results, claim, load
from netsim.study.study import Point, Study, read_study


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
    with rare_collections():
        study = read_study(scenario, overrides, timing_only)
    results = run_study(
        study,
        None if out is None else Path(out),
        jobs=jobs,
        cluster=cluster,
        progress=progress,
        answering=report,
    )
    if results.folder and report:
        from netsim.report import write

        write(results, results.folder)
    return results


def run_study(
    study: Study,
    folder: Path | None,
    *,
    jobs: int,
    cluster: str | None,
    progress: bool,
    answering: bool = True,
    or_next: bool = False,
) -> Results:
    """With `answering`, all that the answer needs is worked out now and saved in the folder."""
    if jobs < 1 or (cluster and jobs > 1):
        raise InputError("give either a number of `jobs`, 1 or more, or a `cluster`")
    described = manifest.describe(study)
    with ExitStack() as stack:
        stack.enter_context(rare_collections())
        store = folder and stack.enter_context(
            claim(folder, described | {"study": study.identity()}, or_next=or_next)
        )
        damaged = store.damaged() if store else []
        if store and store.finished and not damaged:
            return load(store.folder)
        if store:
            store.begin(manifest.runnable_anywhere(study))
        # A failure may be the host's, such as a lack of memory, so failed points get another try.
        done = {o.run: o for o in (store.saved() if store else ()) if o.summary["status"] != "failed"}
        missing = [point for point in study.points if point.run not in done]
        answers: Answers = {}
        with (
            Progress(study, len(done), progress) as shown,
            closing(_outcomes(missing, answers, jobs, cluster, shown)) as outcomes,
        ):
            if damaged:
                shown.say(f"Running again to repair {some(damaged)}.")
            for outcome in outcomes:
                if store:
                    store.save(outcome)
                done[outcome.run] = outcome
                shown.advance()
        tables = assemble(list(done.values()))
        devices = {device for outcome in done.values() for device in outcome.devices}
        (store.manifest if store else described)["devices"] = sorted(devices)
        messages = {run: outcome.messages for run, outcome in done.items()}
        over_tcp = partial(time_over_tcp, study.points, messages, answers)
        if store:
            store.finish(tables, keep_points=any(o.summary["status"] == "failed" for o in done.values()))
            results = as_results(tables, store.manifest, folder=store.folder, _time_over_tcp=over_tcp)
            if answering and results.over_tcp:
                store.write_manifest()
            return results
        models = {name: content for outcome in done.values() for name, content in outcome.models.items()}
        return as_results(tables, described, _models=models, _time_over_tcp=over_tcp)


def _outcomes(
    points: list[Point], answers: Answers, jobs: int, cluster: str | None, shown: Progress
) -> Generator[Outcome, None, None]:
    if cluster or (jobs > 1 and len(points) > 1):
        yield from schedule.run_on_workers(points, answers, jobs, cluster, shown.say)
    else:
        yield from schedule.run_here(points, answers, shown.watch)
