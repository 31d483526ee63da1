"""The lab's page, as a marimo app: a cell runs again when a value that it takes has changed."""

import marimo

app = marimo.App(width="full", app_title="netsim lab")

with app.setup:
    from typing import Any

    import marimo as mo

    from netsim.lab import lessons, widgets


@app.cell
def _() -> Any:
    names = [
        "Sandbox",
        *(f"{number}: {lesson.title}" for number, lesson in enumerate(lessons.LESSONS, start=1)),
    ]
    tabs = mo.ui.tabs(dict.fromkeys(names, ""))
    sliders, guesses = widgets.sliders(), widgets.predictions(lessons.LESSONS)
    strategy = mo.ui.radio(lessons.STRATEGIES, value="metropolis", inline=True, label="Weights")
    iteration = mo.ui.slider(0, 15, label="Iteration", show_value=True)
    mo.output.replace(mo.hstack([mo.md("**netsim lab**"), tabs], justify="start", align="center", gap=2))
    return guesses, iteration, names, sliders, strategy, tabs


@app.cell
def _(names: Any, tabs: Any) -> Any:
    number = names.index(tabs.value)
    lesson = lessons.LESSONS[number - 1] if number else None
    mo.output.replace(lesson and mo.md(f"## {lesson.title}\n\n{lesson.introduction}"))
    return lesson, number


@app.cell
def _(lesson: Any, sliders: Any) -> None:
    mo.output.replace(None if lesson else widgets.controls(sliders))


@app.cell
def _(lesson: Any, sliders: Any) -> None:
    mo.output.replace(None if lesson else widgets.race(sliders))


@app.cell
def _(iteration: Any, lesson: Any, strategy: Any) -> None:
    if lesson is lessons.LESSONS[-1]:
        mo.output.append(mo.hstack([strategy, iteration], justify="start", gap=3))


@app.cell
def _(iteration: Any, lesson: Any, strategy: Any) -> None:
    if lesson is lessons.LESSONS[-1]:
        mo.output.append(
            widgets.picture(
                lambda: lessons.values_on_graph(strategy.value, iteration.value),
                "Each node's value",
                "1000px",
            )
        )


@app.cell
def _(guesses: Any, lesson: Any, number: Any) -> None:
    mo.output.replace(lesson and widgets.questions(lesson, guesses[number - 1]))
