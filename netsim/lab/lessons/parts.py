"""What a lesson is made of, and the charts that the page can draw."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netsim.lab.reading import Spans, drawn, unbroken

Chart = dict[str, Any]


@dataclass
class Question:
    prompt: str
    options: Sequence[str]
    answer: str
    """One of the options, chosen by what the simulation gave."""
    explanation: str
    chart: Chart

    def __post_init__(self) -> None:
        self.prompt, self.answer, self.explanation = map(
            unbroken, (self.prompt, self.answer, self.explanation)
        )
        self.options = [unbroken(option) for option in self.options]


@dataclass
class Lesson:
    tab: str
    title: str
    terms: dict[str, str]
    """They come first, and a lesson explains all of its own, since a link may lead straight to it."""
    setting: str
    """HTML, as the terms are."""
    questions: list[Question]
    has_graph: bool = False

    def __post_init__(self) -> None:
        self.setting = unbroken(self.setting)


def nearest(value: float, options: Mapping[str, float]) -> tuple[list[str], str]:
    """The options, and the one that is nearest by ratio."""
    return list(options), min(options, key=lambda option: abs(math.log(options[option] / value)))


def axis(title: str, least: float = 0, most: float | None = None) -> dict[str, Any]:
    return {"title": title, "min": least, "max": most}


def log_axis(title: str, ticks: Mapping[float, str]) -> dict[str, Any]:
    return axis(title, min(ticks), max(ticks)) | {"ticks": list(ticks.items())}


def line(name: str, x: Iterable[float], y: Iterable[float], style: str = "line") -> dict[str, Any]:
    """`style` is `line`; `guide`, for a level; or `marks`, for the points alone."""
    return {"name": name, "style": style, "points": [[drawn(a), drawn(b)] for a, b in zip(x, y, strict=True)]}


def lines(title: str, x: dict[str, Any], y: dict[str, Any], *series: dict[str, Any]) -> Chart:
    return {"title": title, "x": x, "y": y, "series": series}


def timeline(title: str, rows: Mapping[str, Spans]) -> Chart:
    return {"title": title, "x": axis("Time (seconds)"), "rows": list(rows.items())}


def bars(title: str, x: dict[str, Any], values: Mapping[str, float]) -> Chart:
    """A line break in a name is kept."""
    return {
        "title": title,
        "x": x,
        "rows": [(name, {"": [[0, drawn(value)]]}) for name, value in values.items()],
    }
