"""Which figures a study calls for, and how its other swept keys become their panels."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netsim.metrics import METRICS

from .comparison import Comparison, Where, has, metrics_of
from .critical_path import bottleneck
from .figures import style
from .figures.batches import disagreement, per_batch
from .figures.learning import class_accuracy, learning_curves, step_units
from .figures.speedups import AGENCIES, audit_waterfall, n_key, speedup_curves
from .figures.sweeps import final_accuracy, map_keys, time_to_target, winner_map
from .figures.timelines import timeline
from .figures.utilisation import network_map
from .keys import DATA_SETS

_MOST_PANELS = 6
_MOST_RUNS = 4

Panel = Callable[[Axes], Axes]


@dataclass(frozen=True)
class Plate:
    """A figure of the report, not yet drawn."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    height: float = 3.5
    across: int = 3
    """The most panels that fit side by side."""

    def draw(self) -> Figure:
        count = len(self.panels)
        columns = min(2 if count == 4 else count, self.across)
        rows = -(-count // columns)
        width = 8.4 if self.across == 1 else (6.4, 9.2, 10.8)[columns - 1]
        figure = Figure(figsize=(width, rows * self.height + 0.5), layout="constrained")
        for index, panel in enumerate(self.panels):
            panel(figure.add_subplot(rows, columns, index + 1))
        if count > 1:
            _share_legend(figure)
            _share_accuracy_scale(figure)
        return figure


def plates(study: Comparison) -> list[Plate]:
    """The figures that apply, in the order of the page."""
    found = [*_learning(study), *_sweeps(study), *_consensus(study), *_formula(study), *_runs(study)]
    return [plate for plate in found if plate.panels]


def _slices(study: Comparison, free: Collection[str] = (), *, timing: bool = True) -> list[dict[str, Any]]:
    """A panel for each of a few settings. Keys that get no panels are pinned, and the titles say where."""
    keys = [key for key in study.conditions if key.column not in free and (timing or not key.timing)]
    slices: list[dict[str, Any]] = [{}]
    for key in sorted(keys, key=lambda key: (key.numeric, not key.timing)):
        room = _MOST_PANELS // len(slices)
        values = style.spaced(key.values, min(room, 3) if key.numeric and len(key.values) > 4 else room)
        if len(values) > 1:
            slices = [{**where, key.column: value} for where in slices for value in values]
        if key.numeric:
            break
    return [where for where in slices if _among(study.points, where)]


def _among(points: pd.DataFrame, where: Where) -> bool:
    return bool((points[list(where)] == pd.Series(where, dtype=object)).all(axis=1).any())


def _having(study: Comparison, table: str, column: str, *, timing: bool) -> list[dict[str, Any]]:
    """The slices in which some sound run has a value in that column of a table."""
    frame = getattr(study.results, table)
    if not has(frame, column):
        return []
    runs = frame["run"][frame[column].notna()].unique()
    return [
        where
        for where in _slices(study, timing=timing)
        if style.few(*study.select(where))[0].dropna(subset="time_s")["run"].isin(runs).any()
    ]


def _learning(study: Comparison) -> Iterator[Plate]:
    noun = " and ".join(METRICS[name].noun for name in metrics_of(study.points))
    noun = noun[:1].upper() + noun[1:]
    for x, name, against in (
        ("time", "time", "simulated time"),
        ("step", "steps", "rounds"),
        ("bytes", "bytes", "bytes sent"),
    ):
        panels: list[Panel] = []
        for where in _slices(study, timing=x == "time"):
            points = style.few(*study.select(where))[0]
            units: list[Any] = step_units(study, points) if x == "step" and metrics_of(points) else [None]
            if len(units) > 1:
                units = [unit for unit in units if unit != "step"]
            for metric in metrics_of(points) if x != "bytes" or points["bytes_sent"].any() else []:
                draw = partial(learning_curves, study, x=x, where=where, metric=metric)  # type: ignore[arg-type]
                panels += [partial(draw, step_unit=unit) for unit in units]
        caption = "On the test set. Where each agency has a model of its own, the mean over agencies."
        yield Plate(f"accuracy-vs-{name}", f"{noun} against {against}", caption, panels[: 2 * _MOST_PANELS])
    panels = [
        partial(class_accuracy, study, where=w) for w in _having(study, "classes", "accuracy", timing=False)
    ]
    caption = "The final model. A class that only absent agencies hold shows as a gap."
    yield Plate("accuracy-per-class", "Accuracy per class", caption, panels[:3], height=2.3, across=1)


def _sweeps(study: Comparison) -> Iterator[Plate]:
    if study.points["time_s"].isna().all():
        return
    title = "Time to target" if has(study.points, "target") else "Time to finish"
    caption = "A competitor has a time only where every seed got there."
    keys = [key for key in study.naming + study.conditions if key.numeric]
    as_bars = not keys and len(study.competitors) > 1
    if as_bars:
        panels: list[Panel] = [partial(time_to_target, study, where=where) for where in _slices(study)]
        height = 0.9 + 0.32 * min(len(study.competitors), style.MOST_LINES)
        yield Plate("time-to-target", title, caption, panels, height, across=1)
    if not as_bars or study.points["setting"].nunique() > _MOST_PANELS:
        # Data sets have panels of their own, and no common scale.
        keys += [
            key for key in study.conditions if not key.numeric and key.column not in ("case", *DATA_SETS)
        ]
    for key in keys:
        slices = _slices(study, [key.column])
        panels = [partial(time_to_target, study, key=key.column, where=where) for where in slices]
        scales = " Each panel has its own scale of time." if len(panels) > 1 else ""
        yield Plate(f"time-vs-{key.column}", f"{title} against {key.noun}", caption + scales, panels)
        panels = [
            partial(final_accuracy, study, key=key.column, where=where, metric=metric)
            for where in _slices(study, [key.column], timing=False)
            for metric in metrics_of(study.select(where, [key.column])[0])
            if study.varies(metric, key)
        ]
        yield Plate(
            f"final-vs-{key.column}", f"The final model against {key.noun}", "On the test set.", panels
        )
    if len(pair := map_keys(study)[:2]) == 2 and study.contenders["label"].nunique() > 1:
        slices = _slices(study, [key.column for key in pair])
        panels = [partial(winner_map, study, where=where) for where in slices]
        yield Plate("winner-map", "Who wins where", "Each cell is a simulated setting.", panels, across=1)


def _consensus(study: Comparison) -> Iterator[Plate]:
    def each(draw: Any, table: str, column: str, *, timing: bool, **options: str) -> list[Panel]:
        return [
            partial(draw, study, where=w, **options) for w in _having(study, table, column, timing=timing)
        ]

    metrics = study.results.metrics
    if has(metrics, "iterations") and metrics["step"][metrics["iterations"].notna()].nunique() > 1:
        if metrics["iterations"].nunique() > 1:
            panels = each(per_batch, "metrics", "iterations", timing=False, y="iterations")
            yield Plate("iterations-per-batch", "Iterations per batch", "Until the agencies agree.", panels)
        panels = each(per_batch, "metrics", "iterations", timing=True, y="seconds")
        caption = (
            "From the end of one batch to the end of the next: training, consensus and any wait for data."
        )
        yield Plate("seconds-per-batch", "Seconds per batch", caption, panels)
        caption = "From a batch's arrival until the agencies agree on it. A rising line is falling behind."
        yield Plate(
            "lag", "Lag behind the data", caption, each(per_batch, "metrics", "lag_s", timing=True, y="lag")
        )
    caption = (
        "Squared distance from the true average, relative to the start. Seeds fold into a geometric mean."
    )
    for x, name in (("iteration", "iterations"), ("time", "time")):
        panels = each(disagreement, "convergence", "disagreement", timing=x == "time", x=x)
        yield Plate(f"disagreement-vs-{name}", f"Disagreement against {name}", caption, panels)


def _formula(study: Comparison) -> Iterator[Plate]:
    twinned = study.points.dropna(subset=["speedup", "n_ratio"])
    if not twinned.empty and (along := n_key(study)):
        free = [AGENCIES, along.column]
        competitors: list[dict[str, Any]] = [{}]
        if any(key.column == AGENCIES for key in study.conditions):
            firsts = twinned.drop_duplicates("label").to_dict("records")
            competitors = [{key.column: first[key.column] for key in study.naming} for first in firsts]
        slices = [{**where, **competitor} for where in _slices(study, free) for competitor in competitors]
        slices = [
            where
            for where in slices
            if _among(twinned, where) and has(study.select(where, free)[0], "speedup")
        ]
        caption = (
            "Lines are (1 + N)/(1/A + Mᵣ N), from Verma et al. Below 1×, centralizing is faster. "
            "Equal passes need not give equal accuracy: the table has both."
        )
        panels: list[Panel] = [partial(speedup_curves, study, where=where) for where in slices[:_MOST_PANELS]]
        yield Plate("speedup-vs-n", "Speed-up against N", caption, panels)
    panels = [partial(audit_waterfall, study, run=run) for run in _featured_runs(study, "audit")]
    caption = (
        "The paper's prediction, the effect of each thing that it leaves out, and the simulation. "
        "“More passes” leads from the speed-up at equal passes to the speed-up to the target."
    )
    yield Plate("audit", "The formula, audited", caption, panels, height=3.0, across=2)


def _runs(study: Comparison) -> Iterator[Plate]:
    runs = _featured_runs(study, "transfers", "compute")
    if not any(key.column in ("case", "protocol") for key in study.naming):
        runs = runs[:1]  # Variants of one protocol look alike.
    sites = min(len(study.rows("sites", None)), 24)
    caption = "Sending is the upper half of a row and receiving the lower; both include latency."
    panels: list[Panel] = [partial(timeline, study, run=run) for run in runs]
    yield Plate(
        "timeline", "Who did what, when", caption, panels, height=1.1 + 0.13 * max(sites, 5), across=1
    )
    panels = [
        partial(network_map, study, run=run)
        for run in _featured_runs(study, "links")[:1]
        if bottleneck(study.rows("links", run))
    ]
    caption = "The share of each link's capacity that the whole run used, in the link's busier direction."
    yield Plate("network", "The network", caption, panels, height=4.8, across=1)


def _featured_runs(study: Comparison, *tables: str) -> list[int]:
    """The featured run and its rivals in that setting, if they have rows in any of the tables."""
    points = study.select(None)[0].sort_values("score", kind="stable")
    frames = [frame for table in tables if not (frame := getattr(study.results, table)).empty]
    present = {run for frame in frames for run in frame["run"].unique()}
    ranked = dict.fromkeys([study.featured["run"], *points["run"]])
    return [run for run in ranked if run in present][:_MOST_RUNS]


def _share_accuracy_scale(figure: Figure) -> None:
    panels = [ax for ax in figure.axes if ax.get_ylabel().endswith("accuracy (%)")]
    limits = [limit for ax in panels for limit in ax.get_ylim()]
    for ax in panels:
        ax.set_ylim(min(limits), max(limits))


def _share_legend(figure: Figure) -> None:
    """Moves the panels' legends into one, unless a name carries a note that only some panels have."""
    boxes = [box for ax in figure.axes if (box := ax.get_legend())]
    entries = {
        text.get_text(): handle
        for box in boxes
        for text, handle in zip(box.get_texts(), box.legend_handles, strict=True)
        if handle is not None
    }
    noted = any(word in label for label in entries for word in ("reached)", "diverged)", "failed)"))
    if entries and not (noted and any(len(box.get_texts()) != len(entries) for box in boxes)):
        for box in boxes:
            box.remove()
        columns = style.legend_columns(list(entries), figure.get_figwidth())
        blanks = ["x"] * len(entries)
        shared = figure.legend(
            entries.values(), blanks, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
        style.spell(shared.get_texts(), list(entries))
