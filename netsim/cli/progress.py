"""Points done and time left: a live bar on a terminal, and an occasional line in a log."""

import sys
import time
from typing import Any, Self

from netsim.metrics import Metric
from netsim.results.outcome import Row
from netsim.study.points import Point
from netsim.study.run import Watcher
from netsim.units import show

_SECONDS_BETWEEN_LINES = 5


class Progress(Watcher):
    def __init__(self, visible: bool) -> None:
        self._visible = visible
        self._bar: Any = None

    def begin(self, runs: int, done: int) -> None:
        self._total, self._resumed, self._done = runs, done, done
        self._began = self._printed = time.monotonic()
        if self._visible:
            from rich import progress
            from rich.console import Console

            text = progress.TextColumn("{task.description}", markup=False)
            console = Console(stderr=True, markup=False, highlight=False)
            self._bar = progress.Progress(
                progress.SpinnerColumn("line"),
                progress.BarColumn(20),
                text,
                console=console,
                transient=True,
                disable=not (console.is_terminal or console.is_jupyter),
            )
            self._task = self._bar.add_task(self._status(), total=self._total, completed=done)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar and not self._bar.disable:
            self._bar.stop()

    def say(self, sentence: str) -> None:
        """Why the study takes more or less time than expected. It is said even where progress is not shown."""
        if self._bar:
            self._bar.console.print(sentence, soft_wrap=True)
        else:
            print(sentence, file=sys.stderr)

    def advance(self) -> None:
        self._done += 1
        self._show("")

    def watch(self, point: Point, metric: Metric, row: Row) -> None:
        if self._bar and not point.timing_only:
            score = f", {metric.show(row[metric.name], 3)}" if metric.name in row else ""
            name = point.columns["case"] or point.columns["protocol"]
            self._show(f"; {name}, {row['step_unit']} {row['step']:.4g}{score}")

    def _status(self) -> str:
        status, fresh = f"{self._done} of {self._total} runs done", self._done - self._resumed
        if fresh > 0 and self._done < self._total:
            left = (time.monotonic() - self._began) / fresh * (self._total - self._done)
            status += f", about {show(max(1, round(left)), 's')} left"
        return status

    def _show(self, detail: str) -> None:
        if not self._bar:
            return
        if not self._bar.disable:
            self._bar.update(self._task, completed=self._done, description=self._status() + detail)
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            self._bar.console.print(self._status() + detail, soft_wrap=True)
