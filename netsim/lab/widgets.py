"""The pieces of the lab's page."""

import base64
import io
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import marimo as mo
from matplotlib.figure import Figure

from netsim.lab import sandbox
from netsim.lab.lessons import Finding, Lesson, Question
from netsim.units import show

# Each visitor has a thread, and neither matplotlib nor the cached figures may be used by two at once.
_ONE_AT_A_TIME = threading.RLock()


def _one_two_five(least: float, most: float) -> list[float]:
    return [
        step
        for power in range(-3, 11)
        for digit in (1, 2, 5)
        if least <= (step := float(f"{digit}e{power}")) <= most
    ]


_SLIDERS: dict[str, tuple[str, Sequence[float], str | None]] = {
    "bandwidth": ("Bandwidth", _one_two_five(1e5, 1e10), "bit/s"),
    "latency": ("Latency", [0.0, *_one_two_five(1e-3, 2)], "s"),
    "agencies": ("Agencies", sandbox.AGENCY_COUNTS, None),
    "compute": ("Compute rate", _one_two_five(10, 1e5), "samples/s"),
    "model_size": ("Model size", _one_two_five(1e4, 1e9), "B"),
    "rounds": ("Rounds", range(1, sandbox.MOST_ROUNDS + 1), None),
}


def sliders() -> Any:
    start = sandbox.State()._asdict()
    return mo.ui.dictionary(
        {
            name: mo.ui.slider(steps=list(steps), value=start[name], full_width=True, debounce=True)
            for name, (_, steps, _) in _SLIDERS.items()
        }
    )


def controls(chosen: Any) -> mo.Html:
    def labelled(name: str) -> mo.Html:
        label, _, unit = _SLIDERS[name]
        value = chosen.value[name]
        shown = f"{label}<br><b>{show(value, unit) if unit else value}</b>"
        return mo.Html(f'<div id="{name}">{shown}{chosen[name]}</div>')

    return mo.hstack([labelled(name) for name in _SLIDERS], widths="equal", gap=1.5)


def race(chosen: Any) -> mo.Html:
    values = chosen.value
    state = sandbox.State(**values | {name: int(values[name]) for name in ("agencies", "rounds")})
    with _ONE_AT_A_TIME:
        result = sandbox.Race(state)
    save = mo.download(sandbox.as_file(state).encode(), "lab.toml", "text/plain", label="Save as a scenario")
    note = (
        "Accuracy is from one real training of a small network on 4,000 digits, re-timed as if it had this size. "
        "A round is one pass over the data, and centralized training makes as many."
    )
    side = mo.vstack(
        [mo.md(f'<h3 id="verdict" style="margin:0">{result.verdict()}</h3>'), mo.md(note), save],
        align="start",
    )
    numbers = mo.hstack(
        [side, mo.md(result.table()), mo.md(result.formulas())], widths="equal", gap=1.5, align="start"
    )
    return mo.vstack(
        [picture(result.figure, "Accuracy against time, and the federated timeline"), numbers], gap=0
    )


def picture(draw: Callable[[], Figure], description: str, width: str = "100%") -> mo.Html:
    image = io.BytesIO()
    with _ONE_AT_A_TIME:
        draw().savefig(image, format="png", dpi=130, pil_kwargs={"compress_level": 1})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return mo.Html(f'<img src="{source}" alt="{description}" style="width:100%;max-width:{width}">')


def predictions(lessons: Sequence[Lesson]) -> Any:
    return mo.ui.array(
        [mo.ui.array([mo.ui.radio(q.options, inline=True) for q in lesson.questions]) for lesson in lessons]
    )


def questions(lesson: Lesson, guesses: Any) -> mo.Html:
    """Each question, and its answer once there is a prediction. The next question waits for that."""
    parts = []
    for number, (question, guess) in enumerate(zip(lesson.questions, guesses, strict=True), start=1):
        parts += [mo.md(f"### {number}. {question.prompt}"), guess]
        if guess.value is None:
            parts.append(mo.md("*Make your prediction to see the answer.*"))
            break
        with _ONE_AT_A_TIME:
            parts.append(_answer(_finding(question), guess.value))
    return mo.vstack(parts)


@cache
def _finding(question: Question) -> Finding:
    return question.find()


def _answer(finding: Finding, guess: str) -> mo.Html:
    right = guess == finding.option
    text = mo.md(f"**{'Yes' if right else 'No'}: {finding.option}.** {finding.explanation}")
    figure = picture(lambda: finding.figure, "The simulation behind the answer")
    return mo.hstack([text.callout("success" if right else "warn"), figure], widths=[2, 3], align="center")
