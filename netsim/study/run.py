"""Running a study from start to end."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from netsim.checksums import digest
from netsim.collector import rare_collections
from netsim.errors import InputError, some
from netsim.federation.cache import Answers
from netsim.metrics import Metric
from netsim.results.folder import Store, as_results, claim, read_folder
from netsim.results.outcome import Outcome, Row
from netsim.results.results import Results
from netsim.study import manifest, workers
from netsim.study.assemble import assemble
from netsim.study.points import Point, Study


class Watcher:
    """Hears how a study goes. This one shows no progress."""

    def running(self, runs: int, done: int) -> AbstractContextManager[None]:
        return nullcontext()

    def advance(self) -> None: ...
    def watch(self, point: Point, metric: Metric, row: Row) -> None: ...

    def say(self, sentence: str) -> None:
        """Why the study takes more or less time than expected."""
        print(sentence, file=sys.stderr)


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
    retime = partial(_findings, study, answers)

    def complete(saved: list[Outcome], save: Callable[[Outcome], None] = lambda _: None) -> list[Outcome]:
        done = {outcome.run: outcome for outcome in saved}
        missing = [point for point in study.points if point.run not in done]
        if cluster or (jobs > 1 and len(missing) > 1):
            outcomes = workers.run_on_workers(missing, answers, jobs, cluster, watcher.say)
        else:
            outcomes = workers.run_here(missing, answers, watcher.watch)
        with watcher.running(len(study.points), len(done)), closing(outcomes):
            for outcome in outcomes:
                save(outcome)
                done[outcome.run] = outcome
                watcher.advance()
        return list(done.values())

    if folder is None:
        outcomes = complete([])
        models = {name: content for outcome in outcomes for name, content in outcome.models.items()}
        return as_results(assemble(outcomes), described | _used(outcomes), _models=models, _retime=retime)
    described["study"] = digest(study.identity(), described["versions"])
    with claim(folder, described, or_next=or_next) as store:
        results = replace(_fill(store, study, complete, watcher.say), _retime=retime)
        if answering and "findings" not in results.manifest:
            store.manifest["findings"] = results.findings
            store.write_manifest()
        return results


def _fill(
    store: Store, study: Study, complete: Callable[..., list[Outcome]], say: Callable[[str], None]
) -> Results:
    """The results in a folder, once all that it lacks has been run."""
    damaged = store.damaged()
    if store.finished and not damaged:
        say(f"Nothing has changed since the results in {store.folder} were made, so they are reused.")
        return read_folder(store.folder, assemble)
    store.begin(manifest.runnable_anywhere(study))
    # A failure may be the host's, such as a lack of memory, so failed points get another try.
    saved = [outcome for outcome in store.saved() if outcome.summary["status"] != "failed"]
    if saved:
        say(f"Resuming: {len(saved)} of {len(study.points)} runs are already saved.")
    if damaged:
        say(f"Running again to repair {some(damaged)}.")
    outcomes = complete(saved, store.save)
    tables = assemble(outcomes)
    store.manifest |= _used(outcomes)
    store.finish(tables, keep_points=any(outcome.summary["status"] == "failed" for outcome in outcomes))
    return as_results(tables, store.manifest, folder=store.folder)


def _used(outcomes: list[Outcome]) -> Row:
    return {
        "devices": sorted({device for outcome in outcomes for device in outcome.devices}),
        "read": {file: checksum for outcome in reversed(outcomes) for file, checksum in outcome.read.items()},
    }


@rare_collections()
def _findings(study: Study, answers: Answers, results: Results) -> Row:
    from netsim.study.findings import findings

    return findings(study, answers, results)
