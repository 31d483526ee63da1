"""Which figures a study calls for, and how its other swept keys become their panels."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from .comparison import Comparison, Where, has, metrics_of
from .figures import style
from .figures.batches import disagreement, per_batch
from .figures.learning import class_accuracy, learning_curves, step_units
from .figures.speedups import AGENCIES, audit_waterfall, n_key, speedup_curves
from .figures.sweeps import final_accuracy, map_keys, time_to_target, winner_map
from .figures.timelines import MOST_ROWS, legible_span, nearly_all, timeline
from .figures.utilisation import network_map
from .keys import DATA_SETS
from .plates import Panel, Plate
from .trends import main_key

_MOST_PANELS = 6


def plates(study: Comparison) -> list[Plate]:
    """The figures that apply, in the order of the page. The first is the one that answers the question."""
    found = [*_learning(study), *_sweeps(study), *_consensus(study), *_formula(study), *_runs(study)]
    found = [plate for plate in found if plate.panels]
    along, raced = main_key(study), has(study.points, "target") or study.points["budgeted"].any()
    main = [f"time-vs-{along.column}"] if along and along.timing else []
    main += [f"final-vs-{along.column}"] if along and along.numeric and not raced else []
    main += ["disagreement-vs-iterations"] * _all_tie(study)
    main += ["lag", *["accuracy-vs-time"] * int(raced), "time-to-target", "accuracy-vs-time", "timeline"]
    first = next((plate for name in main for plate in found if plate.name == name), None)
    return sorted(found, key=lambda plate: plate is not first)


def _all_tie(study: Comparison) -> bool:
    return len(study.competitors) > 1 and bool(study.points["level"].all())


def _sliced(
    study: Comparison,
    name: str,
    title: str,
    caption: str,
    panels_of: Callable[[Where], list[Panel]],
    free: Collection[str] = (),
    *,
    timing: bool = True,
    **shape: Any,
) -> Plate:
    """Panels for each setting of the keys that are not `free`, or for a few that span them, which it then says.

    Without `timing`, what it draws does not depend on the rates, so those are held at the featured values.
    """
    keys = [key for key in study.conditions if key.column not in free and (timing or not key.timing)]
    room, chosen = _MOST_PANELS, {}
    for key in sorted(keys, key=lambda key: (key.numeric, not key.timing)):
        if len(key.values) <= room or room >= 3:
            most = 3 if key.numeric and len(key.values) > room else room
            chosen[key.column] = style.spaced(key.values, most)
            room //= len(chosen[key.column])
    # The key with the most values runs along the rows of panels.
    columns = sorted(chosen, key=lambda column: len(chosen[column]))
    slices = [
        dict(zip(columns, values, strict=True)) for values in product(*map(chosen.__getitem__, columns))
    ]
    slices = [where for where in slices if _among(study.points, where)]
    drawn = [panels for where in slices if (panels := panels_of(where))]
    settings = len(study.points[[key.column for key in keys]].drop_duplicates()) if keys else 1
    if len(slices) < settings:
        caption += f" Only {len(drawn)} of {settings:,} settings are drawn; the table has them all."
    elif len(drawn) < settings:
        caption += f" In {settings - len(drawn):,} of {settings:,} settings there is nothing to draw."
    return Plate(name, title, caption, [panel for panels in drawn for panel in panels], **shape)


def _among(points: pd.DataFrame, where: Where) -> bool:
    return bool((points[list(where)] == pd.Series(where, dtype=object)).all(axis=1).any())


def _where_present(
    study: Comparison, draw: Any, table: str, column: str, **options: str
) -> Callable[[Where], list[Panel]]:
    """A panel for a slice in which some sound run has a value in that column of a table."""
    frame = getattr(study.results, table)
    runs = frame["run"][frame[column].notna()].unique() if has(frame, column) else []

    def panels(where: Where) -> list[Panel]:
        present = (
            len(runs) and style.few(*study.select(where))[0].dropna(subset="time_s")["run"].isin(runs).any()
        )
        return [partial(draw, study, where=where, **options)] if present else []

    return panels


def _learning(study: Comparison) -> Iterator[Plate]:
    def curves(x: Any, where: Where) -> list[Panel]:
        points = style.few(*study.select(where))[0]
        if not metrics_of(points) or (x == "bytes" and not points["bytes_sent"].any()):
            return []
        units: list[Any] = step_units(study, points) if x == "step" else [None]
        return [
            partial(learning_curves, study, x=x, where=where, metric=metric.name, step_unit=unit)
            for metric in metrics_of(points)
            for unit in [unit for unit in units if unit != "step"] or units
        ]

    # One evaluation each is no curve, and shows nothing at all where the times are equal too.
    if not metrics_of(study.points) or (
        _all_tie(study) and not study.results.metrics["run"].duplicated().any()
    ):
        return
    noun = " and ".join(metric.noun for metric in metrics_of(study.points))
    caption = "On the test set. Where each agency has a model of its own, the mean over agencies."
    for x, name, against in (
        ("time", "time", "simulated time"),
        ("step", "steps", "steps of learning"),
        ("bytes", "bytes", "bytes sent"),
    ):
        title = f"{noun[0].upper()}{noun[1:]} against {against}"
        yield _sliced(study, f"accuracy-vs-{name}", title, caption, partial(curves, x), timing=x == "time")
    caption = "The final model. A class that only absent agencies hold shows as a gap."
    panels = _where_present(study, class_accuracy, "classes", "accuracy")
    yield _sliced(
        study,
        "accuracy-per-class",
        "Accuracy per class",
        caption,
        panels,
        timing=False,
        wide=True,
        height=2.4,
    )


def _sweeps(study: Comparison) -> Iterator[Plate]:
    def times(key: str | None, where: Where) -> list[Panel]:
        points = study.select(where, [key] if key else [])[0]
        timed = has(points, "seconds") and not points["budgeted"].all()
        return [partial(time_to_target, study, key=key, where=where)] if timed else []

    def finals(key: str, where: Where) -> list[Panel]:
        metrics = metrics_of(study.select(where, [key])[0])
        return [
            partial(final_accuracy, study, key=key, where=where, metric=metric.name) for metric in metrics
        ]

    def winners(where: Where) -> list[Panel]:
        return [partial(winner_map, study, where=where)]

    title = "Time to target" if has(study.points, "target") else "Time to finish"
    caption = "A line joins the means of the points at which every seed got there." * (study.seeds > 1)
    keys = [key for key in study.naming + study.conditions if key.numeric]
    side_by_side = not keys and len(study.competitors) > 1
    if side_by_side:
        height = 0.9 + 0.42 * min(len(study.competitors), style.MOST_LINES)
        about = "Each marker is a mean, and its line the range over seeds." * (study.seeds > 1)
        yield _sliced(study, "time-to-target", title, about, partial(times, None), wide=True, height=height)
    if not side_by_side or len(study.verdicts) > _MOST_PANELS:
        # Data sets have panels of their own.
        keys += [
            key for key in study.conditions if not key.numeric and key.column not in ("case", *DATA_SETS)
        ]
    for key in keys:
        column = key.column
        if study.varies("seconds", key) or key.timing:
            yield _sliced(
                study,
                f"time-vs-{column}",
                f"{title} against {key.noun}",
                caption,
                partial(times, column),
                [column],
            )
        # Runs that all stopped at the target end at the same quality, but for chance.
        if (
            study.varies("quality", key)
            and (study.points["time_s"] != study.points["time_to_target_s"]).any()
        ):
            final, panels = f"The final model against {key.noun}", partial(finals, column)
            yield _sliced(
                study,
                f"final-vs-{column}",
                final,
                "On the test set.",
                panels,
                [column],
                timing=bool(study.points["budgeted"].any()),
            )
    if (
        len(pair := map_keys(study)[:2]) == 2
        and study.contenders["label"].nunique() > 1
        and not study.leaders.empty
    ):
        caption = "Each cell is a simulated setting, and any time in it is the least mean time there."
        yield _sliced(
            study, "winner-map", "Who wins where", caption, winners, [key.column for key in pair], wide=True
        )


def _consensus(study: Comparison) -> Iterator[Plate]:
    def batches(name: str, title: str, caption: str, y: str, column: str = "iterations") -> Plate:
        panels = _where_present(study, per_batch, "metrics", column, y=y)
        return _sliced(study, name, title, caption, panels, timing=y != "iterations")

    metrics = study.results.metrics
    if has(metrics, "iterations") and metrics["run"][metrics["iterations"].notna()].duplicated().any():
        if metrics["iterations"].nunique() > 1:
            yield batches(
                "iterations-per-batch", "Iterations per batch", "Until the agencies agree.", "iterations"
            )
        caption = (
            "From the end of one batch to the end of the next: training, consensus and any wait for data."
        )
        yield batches("seconds-per-batch", "Seconds per batch", caption, "seconds")
        caption = "From a batch's arrival until the agencies agree on it. A rising line is falling behind."
        yield batches("lag", "Lag behind the data", caption, "lag", "lag_s")
    caption = (
        "Squared distance from the true average, relative to the start. Seeds fold into a geometric mean."
    )
    for x, name in (("iteration", "iterations"), ("time", "time")):
        panels = _where_present(study, disagreement, "convergence", "disagreement", x=x)
        yield _sliced(
            study,
            f"disagreement-vs-{name}",
            f"Disagreement against {name}",
            caption,
            panels,
            timing=x == "time",
        )


def _formula(study: Comparison) -> Iterator[Plate]:
    twinned = study.points.dropna(subset=["speedup", "n_ratio"])
    if not twinned.empty and (along := n_key(study)):
        free = [AGENCIES, along.column]
        competitors: list[dict[str, Any]] = [{}]
        if any(key.column == AGENCIES for key in study.conditions):
            firsts = twinned.drop_duplicates("label").to_dict("records")
            competitors = [{key.column: first[key.column] for key in study.naming} for first in firsts]

        def curves(where: Where) -> list[Panel]:
            slices = [{**where, **competitor} for competitor in competitors[: style.MOST_LINES]]
            slices = [
                each
                for each in slices
                if _among(twinned, each) and has(study.select(each, free)[0], "speedup")
            ]
            return [partial(speedup_curves, study, where=each) for each in slices]

        caption = (
            "Lines are (1 + N)/(1/A + Mᵣ N), from Verma et al. Below 1×, centralizing is faster. "
            "Equal passes need not give equal quality."
        )
        yield _sliced(study, "speedup-vs-n", "Speed-up against N", caption, curves, free)
    panels: list[Panel] = [partial(audit_waterfall, study, run=run) for run in _featured_runs(study, "audit")]
    caption = (
        "The paper's prediction, the effect of each thing that it leaves out, and the simulated speed-up at "
        "equal passes, which is the table's. Reaching the target may take more passes, or fewer."
    )
    yield Plate("audit", "The formula, audited", caption, panels, wide=True, height=2.8)


def _runs(study: Comparison) -> Iterator[Plate]:
    if runs := _featured_runs(study, "transfers", "compute"):
        spans = [legible_span(study, run) for run in runs]
        caption = "Sending is the upper half of a row and receiving the lower; both include latency."
        if max(spans) <= 4 * min(spans):
            spans = [nearly_all(2 * min(spans), max(spans))] * len(spans)
        else:
            caption += " The runs differ so much in length that each has its own scale of time."
        sites = study.rows("sites", None)
        height = 1.4 + 0.17 * min(max((sites["role"] != "router").sum(), 5), MOST_ROWS)
        panels: list[Panel] = [
            partial(timeline, study, run=run, until=span) for run, span in zip(runs, spans, strict=True)
        ]
        yield Plate("timeline", "Who did what, when", caption, panels, wide=True, height=height, shared=False)
    links = study.results.links
    busy = links["run"][links["bytes"] > 0].unique()
    panels = [partial(network_map, study, run=run) for run in study.featured_runs if run in busy]
    caption = (
        "Each link in use, by its busier direction. A link can be full whenever it is needed, and still idle for "
        "most of the run. A star's sites each have one link, to a switch that delays nothing. "
        "With round-trip times, a site's colour is that of its own link."
    )
    yield Plate("network", "The network", caption, panels, wide=True, height=3.9)


def _featured_runs(study: Comparison, *tables: str) -> list[int]:
    """Those that have rows in any of the tables."""
    present = {run for table in tables for run in getattr(study.results, table)["run"].unique()}
    return [run for run in study.featured_runs if run in present]
