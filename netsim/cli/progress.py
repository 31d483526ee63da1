"""Runs done and time left: a live bar on a terminal, and an occasional line in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich import progress
from rich.console import Console

from netsim.metrics import Metric
from netsim.results.outcome import Row
from netsim.study.points import Point
from netsim.study.run import Watcher
from netsim.units import show

_SECONDS_BETWEEN_LINES = 5


class Progress(Watcher):
    @contextmanager
    def running(self, runs: int, done: int) -> Iterator[None]:
        console = Console(stderr=True)
        self._live, self._printed = console.is_terminal or console.is_jupyter, time.monotonic()
        self._bar = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            # One run trains and the next ones only re-time it, so the last few say little of the pace.
            speed_estimate_period=math.inf,
        )
        self._bar.add_task("", total=runs, completed=done)
        (self._task,) = self._bar.tasks
        self.advance(0)  # The pace is measured from the first advance.
        with self._bar if self._live else nullcontext():
            yield

    def advance(self, runs: int = 1) -> None:
        self._bar.advance(self._task.id, runs)
        self._show("")

    def watch(self, point: Point, metric: Metric, row: Row) -> None:
        if not point.timing_only:
            score = f", {metric.show(row[metric.name], 3)}" if metric.name in row else ""
            name = point.columns["case"] or point.columns["protocol"]
            self._show(f"; {name}, {row['step_unit']} {row['step']:.4g}{score}")

    def _show(self, detail: str) -> None:
        if not self._live and time.monotonic() - self._printed < _SECONDS_BETWEEN_LINES:
            return
        left = f", about {show(seconds, 's')} left" if (seconds := self._task.time_remaining) else ""
        status = f"{self._task.completed} of {self._task.total} runs done{left}{detail}"
        self._bar.update(self._task.id, description=status)
        if not self._live:
            self._printed = time.monotonic()
            print(status, file=sys.stderr)
