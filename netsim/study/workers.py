"""Running a study's points here, in local processes or on a Dask cluster, so that each training happens once.

Points that are likely to share a training form a group, and a group is only ever on one worker. It goes there
in short turns, with the scalars read so far, so that results are saved as they come and a lost worker loses little.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from netsim import learning
from netsim.errors import InputError, RunError
from netsim.federation.cache import Answers
from netsim.results.outcome import Outcome
from netsim.study.points import Point
from netsim.study.rows import failure, run_point

_TURN_SECONDS = 2.0
_POINTS_IN_A_TURN = 50
# On Windows, Ctrl-C cannot interrupt a wait, and is noticed only when it ends.
_LONGEST_WAIT_S = 0.5


class _Turn(NamedTuple):
    outcomes: list[Outcome]
    answers: Answers
    worker: str | None
    retrained: bool
    """Whether a point after the first had to train too."""


class _Group(NamedTuple):
    points: list[Point]
    answers: Answers
    worker: str | None = None
    suspect: bool = False
    """Its last turn was lost with a worker, so its first point now runs with nothing beside it."""


class _Workers(NamedTuple):
    submit: Callable[[list[Point], Answers, str | None], futures.Future[_Turn]]
    exist: Callable[[], bool] = lambda: True


def run_here(
    points: list[Point], answers: Answers, watch: Callable[..., None]
) -> Generator[Outcome, None, None]:
    for group in _groups(points):
        for point in group:
            yield run_point(point, answers, partial(watch, point))


def run_on_workers(
    points: list[Point], answers: Answers, jobs: int, cluster: str | None, say: Callable[[str], None]
) -> Generator[Outcome, None, None]:
    waiting = deque(_Group(group, {}) for group in _groups([replace(point, setup=None) for point in points]))
    running: dict[futures.Future[_Turn], _Group] = {}
    had_workers = True
    with _dask(cluster) if cluster else _processes(jobs) as workers:
        while waiting or running:
            while waiting and (cluster or len(running) < jobs):
                if running and (waiting[0].suspect or next(iter(running.values())).suspect):
                    break
                group = waiting.popleft()
                turn = group.points[: 1 if group.suspect else _POINTS_IN_A_TURN]
                running[workers.submit(turn, group.answers, group.worker)] = group
            done = futures.wait(running, _LONGEST_WAIT_S, futures.FIRST_COMPLETED).done
            has_workers = bool(done) or workers.exist()
            if had_workers and not has_workers:
                say(f"Waiting for workers: the Dask scheduler at {cluster} has none. Ctrl-C stops the wait.")
            had_workers = has_workers
            for future in done:
                if future.cancelled():
                    raise RunError(f"the cluster at {cluster} went away; run the same command to go on")
                outcomes, rest = _after_turn(running.pop(future), future)
                answers.update(rest[0].answers)
                yield from outcomes
                waiting.extendleft(group for group in rest if group.points)


def _after_turn(group: _Group, future: futures.Future[_Turn]) -> tuple[list[Outcome], list[_Group]]:
    """The points that a turn has settled, and the groups that are left of it."""
    if error := future.exception():
        # A dying worker takes innocent points with it. Only one that fails alone is to blame.
        if group.suspect:
            return [failure(group.points[0], error)], [_Group(group.points[1:], group.answers)]
        return [], [_Group(group.points, group.answers, suspect=True)]
    turn = future.result()
    rest = group.points[len(turn.outcomes) :]
    if turn.retrained:
        # Timing changes what these points learn, so nothing is gained by keeping them on one worker.
        return turn.outcomes, [_Group(rest[::2], turn.answers), _Group(rest[1::2], turn.answers)]
    return turn.outcomes, [_Group(rest, turn.answers, turn.worker)]


def _groups(points: list[Point]) -> list[list[Point]]:
    groups: dict[tuple[int, str | int], list[Point]] = {}
    # Timing-only points share nothing. They go in batches, small enough to keep many workers busy.
    batch = min(_POINTS_IN_A_TURN, 1 + len(points) // 64)
    for rank, point in enumerate(points):
        key = (point.scenario.seed, point.group) if point.group else (-1, rank // batch)
        groups.setdefault(key, []).append(point)
    # In order of seed, so that each data set is split once.
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _take_turn(points: list[Point], answers: Answers, threads: int | None) -> _Turn:
    worker = None
    if threads is None:
        from distributed import get_worker

        # Dask may run as many turns at once as the worker has threads.
        threads, worker = 1, get_worker().address
    learning.set_threads(threads)
    outcomes = [run_point(points[0], answers)]
    deadline, known = time.monotonic() + _TURN_SECONDS, len(answers)
    for point in points[1:]:
        if time.monotonic() > deadline:
            break
        outcomes.append(run_point(point, answers))
    return _Turn(outcomes, answers, worker, retrained=len(answers) > known)


@contextmanager
def _processes(jobs: int) -> Iterator[_Workers]:
    import loky

    threads = max(1, loky.cpu_count() // jobs)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))

    def pool() -> Any:
        # This hands back the running pool, or a new one if a worker has died.
        return loky.get_reusable_executor(jobs, env=limits, initializer=_end_with, initargs=(os.getpid(),))

    try:
        yield _Workers(lambda points, answers, _: pool().submit(_take_turn, points, answers, threads))
    finally:
        pool().shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    import signal
    import threading

    import psutil

    def wait() -> None:
        process = psutil.Process(parent)
        while process.is_running():
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _dask(address: str) -> Iterator[_Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--cluster needs Dask; in the netsim folder, run: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster {address}: no Dask scheduler answers there ({error})") from None

    def submit(points: list[Point], answers: Answers, worker: str | None) -> futures.Future[_Turn]:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        # Bound into the function, the arguments are not searched for Dask's own collections.
        return client.get_executor(pure=False, **place).submit(partial(_take_turn, points, answers, None))

    with client:
        yield _Workers(submit, exist=lambda: bool(client.scheduler_info().get("workers")))
