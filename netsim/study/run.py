"""Running a study from start to end."""

from collections import ChainMap
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from netsim.checksums import digest
from netsim.collector import rare_collections
from netsim.errors import InputError, some
from netsim.federation.cache import Answers
from netsim.metrics import Metric
from netsim.results.folder import as_results, claim, read_folder
from netsim.results.outcome import Outcome, Row
from netsim.results.results import Results
from netsim.study import manifest, workers
from netsim.study.assemble import assemble
from netsim.study.points import Point, Study


class Watcher:
    """Hears how a study goes. This one shows nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None: ...
    def begin(self, runs: int, done: int) -> None: ...
    def advance(self) -> None: ...
    def watch(self, point: Point, metric: Metric, row: Row) -> None: ...
    def say(self, sentence: str) -> None: ...


def run_study(
    study: Study,
    folder: Path | None,
    *,
    jobs: int = 1,
    cluster: str | None = None,
    watcher: Watcher,
    answering: bool = True,
    or_next: bool = False,
) -> Results:
    """With `answering`, all that the answer needs is worked out now and saved in the folder."""
    if jobs < 1 or (cluster and jobs > 1):
        raise InputError("give either a number of `jobs`, 1 or more, or a `cluster`")
    described = manifest.describe(study)
    answers: Answers = {}

    def answerable(results: Results) -> Results:
        results = replace(results, _retime=partial(_findings, study, answers))
        if store and answering and "findings" not in results.manifest:
            store.manifest["findings"] = results.findings
            store.write_manifest()
        return results

    with ExitStack() as stack:
        stack.enter_context(rare_collections())
        store = folder and stack.enter_context(
            claim(
                folder,
                described | {"study": digest(study.identity(), described["versions"])},
                or_next=or_next,
            )
        )
        damaged = store.damaged() if store else []
        if store and store.finished and not damaged:
            watcher.say(
                f"Nothing has changed since the results in {store.folder} were made, so they are reused."
            )
            return answerable(read_folder(store.folder, assemble))
        if store:
            store.begin(manifest.runnable_anywhere(study))
        # A failure may be the host's, such as a lack of memory, so failed points get another try.
        done = {o.run: o for o in (store.saved() if store else ()) if o.summary["status"] != "failed"}
        missing = [point for point in study.points if point.run not in done]
        watcher.begin(len(study.points), len(done))
        with watcher, closing(_outcomes(missing, answers, jobs, cluster, watcher)) as outcomes:
            if done:
                watcher.say(f"Resuming: {len(done)} of {len(study.points)} runs are already saved.")
            if damaged:
                watcher.say(f"Running again to repair {some(damaged)}.")
            for outcome in outcomes:
                if store:
                    store.save(outcome)
                done[outcome.run] = outcome
                watcher.advance()
        tables = assemble(list(done.values()))
        devices = {device for outcome in done.values() for device in outcome.devices}
        (store.manifest if store else described)["devices"] = sorted(devices)
        (store.manifest if store else described)["read"] = dict(ChainMap(*(o.read for o in done.values())))
        if store:
            store.finish(tables, keep_points=any(o.summary["status"] == "failed" for o in done.values()))
            return answerable(as_results(tables, store.manifest, folder=store.folder))
        models = {name: content for outcome in done.values() for name, content in outcome.models.items()}
        return answerable(as_results(tables, described, _models=models))


def _findings(study: Study, answers: Answers, results: Results) -> Row:
    from netsim.study.findings import findings

    with rare_collections():
        return findings(study, answers, results)


def _outcomes(
    points: list[Point], answers: Answers, jobs: int, cluster: str | None, watcher: Watcher
) -> Generator[Outcome, None, None]:
    if cluster or (jobs > 1 and len(points) > 1):
        yield from workers.run_on_workers(points, answers, jobs, cluster, watcher.say)
    else:
        yield from workers.run_here(points, answers, watcher.watch)
