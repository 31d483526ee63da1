"""A study: every point of a scenario's sweep, validated before any of them runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path
from typing import Any

from netsim.checksums import digest, file_checksum
from netsim.errors import InputError
from netsim.federation import Setup
from netsim.fingerprints import Unhashable, fingerprint
from netsim.learning import weights_checksum
from netsim.learning.settings import COST_KEYS
from netsim.metrics import Metric
from netsim.results.outcome import Row
from netsim.scenario.reading import Document, ScenarioLike, Table, read_source
from netsim.scenario.resolving import check, lacks_values, prepare
from netsim.scenario.schema import Scenario
from netsim.scenario.sweep import Choice, Key, expand, magnitude
from netsim.scenario.validation import as_typed, validate
from netsim.study.notes import notes_on
from netsim.usercode import UserFunction, UserFunctions, distinct
from netsim.version import __version__

TIMING_MODEL = 2
"""Raised whenever a release changes simulated times, so that stored points are not resumed across it."""

# Tables that seldom change what is learned. This only sorts points into groups; keys decide what is shared.
_TIMING_TABLES = ("network", "traffic", "outage", "upgrade", "costs", "output", "plan")
_LONGEST_LABEL = 200
_RATES = (
    *("compute", "processing", "encrypt_rate", "add_rate", "decrypt_rate", "price_per_hour", "price_per_gb"),
    *("bandwidth", "uplink", "downlink", "trace", "uplink_trace", "downlink_trace"),
    *("latency", "preset", "loss", "jitter"),
)


@dataclass
class Point:
    run: int
    scenario: Scenario
    timing_only: bool
    columns: Row
    """What the summary says of it before it has run."""
    group: str
    """Equal for points that are likely to share a training."""
    setting: str
    """Equal for points that differ only in how they learn, such as a run and its centralized twin."""
    audited: bool = False
    own_code: bool = False
    setup: Setup | None = None
    """Kept from validation where the study has one point, so that it is not made twice."""

    def prepared(self) -> Setup:
        return self.setup or prepare(self.scenario, self.timing_only)


@dataclass
class Study:
    source: Document
    overrides: dict[str, Any]
    timing_only: bool
    points: list[Point] = field(default_factory=list)
    axes: list[dict[str, str | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    functions: UserFunctions = field(default_factory=UserFunctions)
    contents: set[str] = field(default_factory=set)
    """Checksums of the data sets, and of the weights that users' models start with."""
    measures: dict[str, Metric] = field(default_factory=dict)
    labels: dict[Key, dict[str, list[str]]] = field(default_factory=dict)

    def identity(self) -> str:
        """Changes with anything that could change a result."""
        code = [function.fingerprint for function in self.functions.found.values()]
        inputs = [
            self.checksums,
            sorted(self.contents),
            code,
            self.tables,
            [point.columns for point in self.points],
        ]
        return _fingerprint(self, [__version__, TIMING_MODEL, self.timing_only, *inputs])


def read_study(
    scenario: ScenarioLike, overrides: Mapping[str, Any] | None = None, timing_only: bool = False
) -> Study:
    source = read_source(scenario)
    study = Study(source, dict(overrides or {}), timing_only)
    try:
        choices = expand(source.table, study.overrides)
        _add_points(study, choices)
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from error.__cause__
    return study


def _add_points(study: Study, choices: list[Choice]) -> None:
    notes: dict[str, None] = {}
    choice = choices[0]
    try:
        for run, choice in enumerate(choices):
            scenario = validate(choice.table, study.source.folder, study.files, study.functions)
            study.points.append(_point(study, run, choice, scenario))
        protocols = (protocol for point in study.points for protocol in point.scenario.protocols)
        read = {key for each in protocols for key in each.model_fields_set.difference(each.unread)}
        for point, choice in zip(study.points, choices, strict=True):
            _refuse_unread(study, point, choice, read)
        # In order of seed, so that each data set is split once.
        for point in sorted(study.points, key=lambda point: (point.scenario.seed, point.group)):
            choice = choices[point.run]
            setup = prepare(point.scenario, point.timing_only)
            check(setup, point.timing_only, point.scenario.traffic)
            if point.scenario.seed == study.points[0].scenario.seed:
                notes |= dict.fromkeys(notes_on(setup))
            _add_inputs(study, setup, point.timing_only)
    except InputError as error:
        raise InputError(f"at {choice}: {error}" if str(choice) else str(error)) from error.__cause__
    if len(choices) == 1:
        study.points[0].setup = setup
    study.notes, study.tables = list(notes), [choice.table for choice in choices]
    _note_unseen(study)
    study.checksums |= _checksums(study.files | study.functions.files(), study.source.folder)
    study.axes = _axes(choices, study.points)
    _mark_twins(study.points)


def _add_inputs(study: Study, setup: Setup, timing_only: bool) -> None:
    if setup.dataset:
        study.checksums |= setup.dataset.checksums
        study.contents.add(setup.dataset.key)
    if setup.has_task and study.measures.setdefault(setup.metric.name, setup.metric) != setup.metric:
        raise InputError(f"two different metrics are called `{setup.metric.name}`; rename yours")
    study.contents.update(filter(None, (stage.protocol.contents for stage in setup.stages)))
    for stage in setup.stages:
        if isinstance(stage.model.name, UserFunction) and setup.dataset and not timing_only:
            on_features = stage.start == "features"
            study.contents.add(weights_checksum(stage.model, setup.dataset, stage.blueprint, on_features))


def _note_unseen(study: Study) -> None:
    """Data and models are checked by what they hold, and a protocol or a codec only by what it is seen to use."""
    protocols = (protocol for point in study.points for protocol in point.scenario.protocols)
    if own := next((own for each in protocols for own in each.own_functions if own.unseen), None):
        study.contents.add(study.functions.reading)
        study.notes.append(
            f"`{own}` uses {own.unseen}, which netsim cannot check, so stored results are not reused"
        )


def _mark_twins(points: list[Point]) -> None:
    """A setting is audited where it has both a centralized run and another."""
    sides = {(point.setting, any(each.pooled for each in point.scenario.protocols[:1])) for point in points}
    for point in points:
        point.audited = {(point.setting, True), (point.setting, False)} <= sides and not point.scenario.stage


def _refuse_unread(study: Study, point: Point, choice: Choice, read_by_any: set[str]) -> None:
    for protocol in point.scenario.protocols:
        for key in protocol.unread:
            # As with the built-in protocols, a key for all the cases passes over those that have no use for it.
            for_all = ("protocol", key) in choice.axes or f"protocol.{key}" in study.overrides
            if not (for_all and key in read_by_any):
                known = {*protocol.name.mentions, *type(protocol).model_fields} - {key}
                raise InputError(
                    f"protocol.{key} is never read by `{protocol.name}`; remove it{_nearest(key, known)}"
                )


def _nearest(key: str, known: set[str]) -> str:
    return "".join(f", or write `{name}`" for name in get_close_matches(key, known, 1, 0.8))


def _point(study: Study, run: int, choice: Choice, scenario: Scenario) -> Point:
    columns: Row = {"run": run}
    for key, value in (choice.axes | choice.case).items():
        columns |= _cells(study, key, value, scenario)
    labels = [choice.label, columns.get("protocol") if ("protocol",) in choice.axes else None]
    columns["case"] = ", ".join(filter(None, labels)) or None
    columns |= {
        "protocol": " then ".join(str(p.name) for p in scenario.protocols) or None,
        "seed": scenario.seed,
    }
    timing_only = study.timing_only or lacks_values(scenario)
    learning = {
        key: _without(value, COST_KEYS if key == "model" else _RATES)
        for key, value in choice.table.items()
        if key not in _TIMING_TABLES
    }
    setting = _without(choice.table, ("protocol", "training", "evaluation", "output", "curation"))
    setting["coordinator"] = scenario.coordinator.node
    return Point(
        run,
        scenario,
        timing_only,
        columns,
        "" if timing_only else _fingerprint(study, learning),
        _fingerprint(study, setting),
        own_code=bool(study.functions.found) or any(each.brings_task for each in scenario.protocols),
    )


def _without(table: Any, keys: tuple[str, ...]) -> Any:
    if not isinstance(table, dict):
        return table
    return {key: _without(value, keys) for key, value in table.items() if key not in keys}


def _cells(study: Study, key: Key, raw: Any, scenario: Scenario) -> Row:
    """The summary's columns for one swept key: quantities as numbers, and tables flattened."""
    if isinstance(raw, dict):
        cells: Row = {".".join(key): _distinct(study, key, _label(raw), raw)}
        for name, item in raw.items():
            cells |= _cells(study, (*key, name), item, scenario)
        return cells
    value = _validated(scenario, key)
    if isinstance(raw, list | tuple):
        value = _distinct(study, key, _list_label(raw), raw)
    elif isinstance(value, UserFunction):
        value = str(value)
    elif not isinstance(value, bool | int | float | str):
        number, _ = magnitude(raw)
        text = str(getattr(raw, "__name__", raw))
        value = (
            raw if isinstance(raw, bool) else _distinct(study, key, text, raw) if number is None else number
        )
    return {".".join(key): value}


def _list_label(items: Sequence[Any]) -> str:
    """As typed if it fits. Otherwise its repeats are counted, which keeps the odd one out in sight."""
    if len(typed := as_typed(items, limit=_LONGEST_LABEL + 1)) <= _LONGEST_LABEL:
        return typed
    runs = ((text, len(list(alike))) for text, alike in groupby(map(as_typed, items)))
    counted = ", ".join(f"{count} × " * (count > 1) + text for text, count in runs)
    return f"[{counted}]" if len(counted) < _LONGEST_LABEL else typed


def _distinct(study: Study, key: Key, label: str, raw: Any) -> str:
    """Long lists and arrays are written short, and functions by their names, so two may look alike."""
    return distinct(study.labels.setdefault(key, {}), label, _fingerprint(study, raw))


def _validated(value: Any, key: Key) -> Any:
    for part in key:
        if isinstance(value, list):
            value = value[int(part) - 1]
        else:
            value = value.get(part) if isinstance(value, dict) else getattr(value, part, None)
    return value


def _label(table: Table) -> str:
    name = table.get("name")
    named = [str(getattr(name, "__name__", name))] if name else []
    return ", ".join([*named, *(f"{key} = {value}" for key, value in table.items() if key != "name")])


def _axes(choices: list[Choice], points: list[Point]) -> list[dict[str, str | None]]:
    axes: dict[str, str | None] = {"case": None} if choices[0].label else {}
    for key in choices[0].axes:
        column = {("protocol",): "case", ("protocol", "name"): "protocol"}.get(key, ".".join(key))
        typed = {
            (choice.axes[key], point.columns.get(column))
            for choice, point in zip(choices, points, strict=True)
            if isinstance(choice.axes[key], str)
        }
        units = {unit for text, held in typed if (unit := magnitude(text, held)[1])}
        if len(units) > 1:
            raise InputError(
                f'sweep."{column}" mixes {" and ".join(sorted(units))}; use one unit, or labelled cases'
            )
        axes[column] = next(iter(units), None)
    return [{"column": column, "unit": unit} for column, unit in axes.items()]


def _checksums(files: set[Path], folder: Path) -> dict[str, str]:
    checksums = {}
    for file in sorted(files):
        if file.is_file():
            name = file.relative_to(folder) if file.is_relative_to(folder) else file
            checksums[name.as_posix()] = file_checksum(file)
    return checksums


def _fingerprint(study: Study, facts: Any) -> str:
    def plain(thing: Any) -> str:
        if function := study.functions.found.get(id(thing)):
            return function.fingerprint
        try:
            return fingerprint(thing)
        except Unhashable:
            # It is taken for nothing else, in this study or a stored one.
            return f"{study.functions.reading} {id(thing)}"

    return digest(json.dumps(facts, sort_keys=True, default=plain))
