"""Work side by side. How work is divided never depends on the number of threads, so results do not either."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_A_THREAD = 2e7
"""Below this many operations in one call, threads lose more to the interpreter's lock than they gain."""

# On Windows, Ctrl-C is not noticed until a wait ends.
_LONGEST_WAIT_S = 0.2

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """How many threads learning may use. None means every usable core."""
    global _chosen
    if count is not None and count < 1:
        raise ValueError(f"learning needs at least one thread, not {count}")
    _chosen = count


def thread_count() -> int:
    if _chosen is None:
        # loky knows of affinity masks and container quotas.
        from loky import cpu_count

        set_threads(cpu_count())
    assert _chosen is not None
    return _chosen


class Workers:
    """Lasting threads, each set up once, so that a library's per-thread settings never touch the caller's."""

    def __init__(self, set_up: Callable[[], object] | None = None) -> None:
        self._set_up = set_up
        self._pool: ThreadPoolExecutor | None = None
        self._made_for: tuple[int, int] | None = None
        self._local = threading.local()

    def run(self, task: Callable[[], Result]) -> Result:
        return self.map(lambda _: task(), [None], parallel=False)[0]

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], parallel: bool) -> list[Result]:
        """`task` of each item, in order, on the workers. A task may itself call this."""
        abandoned = getattr(self._local, "abandoned", None)
        if abandoned is not None:
            return self._share(task, items, parallel, abandoned)
        abandoned = threading.Event()
        groups = [[item] for item in items] if parallel else [items]
        futures = [self._threads().submit(self._work, task, group, abandoned) for group in groups]
        try:
            results: list[Result] = []
            for future in futures:
                while not future.done():
                    # Waiting for all wakes the caller once, where waiting for each would wake it for each.
                    wait([each for each in futures if not each.done()], _LONGEST_WAIT_S, "FIRST_EXCEPTION")
                results += future.result()
            return results
        finally:
            abandoned.set()

    def stop_if_abandoned(self) -> None:
        """Long tasks call this between steps, and so end once the caller has met an error or Ctrl-C."""
        if self._local.abandoned.is_set():
            raise CancelledError

    def _share(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        parallel: bool,
        abandoned: threading.Event,
    ) -> list[Result]:
        """Offer items to idle workers. Taking back those that none has begun rules out a deadlock."""
        if not parallel:
            return [task(item) for item in items]
        offers = [self._threads().submit(self._work, task, [item], abandoned) for item in items[1:]]
        results = {0: task(items[0])}
        for index in range(len(offers), 0, -1):
            offer = offers[index - 1]
            results[index] = task(items[index]) if offer.cancel() else offer.result()[0]
        return [results[index] for index in range(len(items))]

    def _work(
        self, task: Callable[[Item], Result], items: Sequence[Item], abandoned: threading.Event
    ) -> list[Result]:
        self._local.abandoned = abandoned
        results = []
        for item in items:
            self.stop_if_abandoned()
            results.append(task(item))
        return results

    def _threads(self) -> ThreadPoolExecutor:
        # A forked process inherits the pool without its threads. A pool that is dropped ends its own.
        wanted = (os.getpid(), thread_count())
        if self._pool is None or self._made_for != wanted:
            self._pool = ThreadPoolExecutor(thread_count(), "netsim-learning", self._set_up)
            self._made_for = wanted
        return self._pool
