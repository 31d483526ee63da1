"""All that the page shows, worked out step by step and packed into tables for it to look up."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from itertools import count, product
from typing import Any

import numpy as np

from netsim.lab import sandbox
from netsim.lab.controls import Sliders
from netsim.lab.lessons import LESSONS, consensus


def work_out(sliders: Sliders, say: Callable[[str], None]) -> dict[str, Any]:
    batches = list(product(sliders["agencies"].stops, sliders["compute"].stops))
    steps, total = count(1), 2 + len(batches) + len(LESSONS)

    def step(doing: str) -> None:
        say(f"[{next(steps)}/{total}] {doing}")

    step("Training the sandbox's models")
    learned = sandbox.train(sliders)
    timed: sandbox.Timings = {}
    for agencies, compute in batches:
        step(f"Timing {agencies} agencies at {compute}")
        timed |= sandbox.time_runs(sliders, agencies, compute)
    lessons = []
    for number, lesson in enumerate(LESSONS, start=1):
        step(f"Lesson {number}")
        lessons.append(asdict(lesson()))
    step("Writing the page")
    races = sandbox.Races(sliders, learned, timed)
    return {
        "controls": {name: asdict(control) for name, control in {**sliders, **consensus.CONTROLS}.items()},
        "tables": _tables(sliders, races.shown) | _tables(consensus.CONTROLS, consensus.shown),
        "sandbox": sandbox.constants(sliders),
        "graph": consensus.drawing(),
        "lessons": lessons,
    }


def _tables(controls: Sliders, shown: Callable[..., Mapping[str, Any]]) -> dict[str, Any]:
    """A table for each thing that `shown` gives, over every combination of the stops."""
    stops = [control.stops for control in controls.values()]
    states = [shown(**dict(zip(controls, state, strict=True))) for state in product(*stops)]
    return {name: _table(controls, (state[name] for state in states)) for name in states[0]}


def _table(controls: Sliders, values: Iterable[Any]) -> dict[str, Any]:
    """Each distinct value once, and an index into them `by` only the controls that make a difference."""
    places: dict[Any, tuple[int, Any]] = {}
    keyed = ((value if isinstance(value, str | float | int) else repr(value), value) for value in values)
    index = np.array([places.setdefault(key, (len(places), value))[0] for key, value in keyed])
    index = index.reshape([len(control.stops) for control in controls.values()])
    for axis in range(index.ndim):
        if (index == (first := index.take([0], axis))).all():
            index = first
    return {
        "by": [name for name, length in zip(controls, index.shape, strict=True) if length > 1],
        "index": index.ravel().tolist(),
        "values": [value for _, value in places.values()],
    }
