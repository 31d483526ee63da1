"""Applying data policies to shards."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netsim.data.conditions import FALSE, TRUE, Columns, truth
from netsim.data.rules import Curation, Quality, ReleasePolicy, Transform
from netsim.data.shards import Counted, Rows, Shard, real
from netsim.data.table_columns import Column, pick
from netsim.errors import InputError
from netsim.seeds import stream
from netsim.tables import find_column


def degrade(shard: Shard, quality: Quality | None, seed: int) -> Shard:
    """The shard as an agency with poorer data holds it."""
    if quality is None or not (quality.label_noise or quality.label_names or quality.flip_labels):
        return shard
    rows = real(shard, f"the `quality` of {shard.owner}")
    if not rows.dataset.source.single:
        raise InputError(
            f"the `quality` of {rows.owner} needs one label for each sample, and these have several"
        )
    if quality.label_noise:
        random = stream(seed, "label noise", rows.owner)
        wrong = random.permutation(rows.count)[: round(quality.label_noise * rows.count)]
        targets = rows.labels()
        if classes := len(rows.dataset.classes):
            targets[wrong] = (targets[wrong] + random.integers(1, classes, len(wrong))) % classes
        else:
            targets[wrong] = rows.dataset.source.labels[random.choice(rows.dataset.train, len(wrong))]
        rows = replace(rows, targets=targets)
    if quality.flip_labels:
        if not rows.dataset.classes:
            raise InputError(f"quality.flip_labels of {rows.owner} needs classes; use `flip_update`")
        rows = replace(rows, targets=len(rows.dataset.classes) - 1 - rows.targets)
    key = f"quality.label_names of {rows.owner}"
    if aliases := {_class(rows, name, key): own for name, own in quality.label_names.items()}:
        rows = replace(rows.relabelled([aliases.get(name, name) for name in rows.names]), aliases=aliases)
    return rows


def release(shard: Shard, policy: ReleasePolicy | None, seed: int) -> Shard:
    """What may leave the agency. The same seed lets the same samples go, whatever they are for."""
    if policy is None:
        return shard
    share = math.floor(round((policy.max_fraction or 1) * shard.count, 6))
    most = 0 if policy.nothing else min(share, policy.max_samples or share)
    selects = policy.withhold_classes or policy.withhold_rows or policy.withhold_columns
    if isinstance(shard, Counted) and not selects:
        return replace(shard, counts=((shard.owner, most),))
    rows = real(shard, "withholding classes, rows or columns")
    allowed = np.ones(rows.count, bool)
    for typed in policy.withhold_classes:
        name = _class(rows, typed, f"release.withhold_classes of {rows.owner}")
        allowed &= rows.targets != rows.names.index(rows.aliases.get(name, name))
    if policy.withhold_rows:
        key = f"release.withhold_rows of {rows.owner}"
        allowed &= _truth(policy.withhold_rows, _columns(rows, at_home=True), key) == FALSE
    positions = np.flatnonzero(allowed)
    if len(positions) > most:
        positions = np.sort(stream(seed, "release", rows.owner).permutation(positions)[:most])
    key = f"release.withhold_columns of {rows.owner}"
    names = _feature_names(rows)
    columns = {names.index(_feature(name, names, key)) for name in policy.withhold_columns}
    sources = tuple(
        origin._replace(withheld=tuple(sorted({*origin.withheld, *columns}))) for origin in rows.sources
    )
    return replace(rows.take(positions), sources=sources)


def curate(shard: Shard, curation: Curation | None) -> Shard:
    """What the coordinator accepts of the samples that reached it."""
    if curation is None or not any(value for _, value in curation):
        return shard
    rows = real(shard, "coordinator.curation")
    key = "coordinator.curation.relabel"
    # A label that no agency uses is not an error: the curator cannot know what will arrive.
    renames = {old: _class(rows, new, key) for old, new in curation.relabel.items()}
    found = [name if name in renames else find_column(renames, name) for name in rows.names]
    if rows.names:
        rows = rows.relabelled(
            [renames[old] if old else name for old, name in zip(found, rows.names, strict=True)]
        )
    rows = transform(rows, curation.transform)
    accepted = np.ones(rows.count, bool)
    if "unknown-label" in curation.reject:
        accepted &= _known(rows)
    if "missing" in curation.reject:
        for index in range(len(rows.dataset.source.columns)):
            accepted &= ~np.isnan(rows.column(index).values) | rows.withheld(index)
    for name in curation.drop_classes:
        accepted &= rows.targets != rows.names.index(_class(rows, name, "coordinator.curation.drop_classes"))
    if curation.drop_rows:
        accepted &= _truth(curation.drop_rows, _columns(rows), "coordinator.curation.drop_rows") != TRUE
    positions = np.flatnonzero(accepted)
    if "duplicate" in curation.reject:
        _, firsts = np.unique(rows.dataset.source.originals[rows.ids[positions]], return_index=True)
        positions = positions[np.sort(firsts)]
    return rows.take(positions)


def transform(rows: Rows, steps: Sequence[Transform], hide_target: bool = False) -> Rows:
    """With the curator's corrections. A hidden target is missing to their conditions, so it cannot leak."""
    if not steps:
        return rows
    names = _feature_names(rows)
    changed = corrected(steps, names, _columns(rows, hide_target=hide_target))
    edited = {names.index(name): column.values for name, column in changed.items()}
    return replace(rows, edited={**rows.edited, **edited})


def corrected(steps: Sequence[Transform], features: list[str], columns: Columns) -> dict[str, Column]:
    """The feature columns that these steps change, by name."""
    key = "coordinator.curation.transform"
    changed: dict[str, Column] = {}

    def current(typed: str) -> Column:
        column = columns(typed)
        return changed.get(column.name, column)

    for step in steps:
        column = current(_feature(step.column, features, key))
        if column.categories is not None:
            raise InputError(
                f"{key}: `{column.name}` holds categories; only a numeric column can be transformed"
            )
        low, high = -np.inf if step.low is None else step.low, np.inf if step.high is None else step.high
        values = np.clip(column.values * step.scale + step.offset, low, high)
        if step.where:
            values = np.where(_truth(step.where, current, key) == TRUE, values, column.values)
        changed[column.name] = replace(column, values=values)
    return changed


def usable(shard: Shard) -> Shard:
    """The samples that a model can learn from: those whose label is one of the data set's classes."""
    if not isinstance(shard, Rows) or len(shard.names) == len(shard.dataset.classes):
        return shard
    known = _known(shard)
    return shard if known.all() else shard.take(np.flatnonzero(known))


def _known(rows: Rows) -> np.ndarray:
    return rows.targets < len(rows.dataset.classes) if rows.names else np.ones(rows.count, bool)


def _class(rows: Rows, typed: str, key: str) -> str:
    if not rows.names:
        raise InputError(f"{key} needs classes, and the task is regression; use a condition on the target")
    return pick(typed, rows.names, key, "class")


def _feature_names(rows: Rows) -> list[str]:
    return [column.name for column in rows.dataset.source.columns]


def _feature(typed: str, names: list[str], key: str) -> str:
    if not names:
        raise InputError(f"{key} needs a table, and these samples have no columns; remove it")
    return pick(typed, names, key, "feature column")


def _columns(rows: Rows, at_home: bool = False, hide_target: bool = False) -> Columns:
    """What a condition can see. Unused columns never travel, so only their agency sees them."""
    source = rows.dataset.source
    features = {column.name: index for index, column in enumerate(source.columns)}
    others = [*([source.site] if source.site else []), *(source.unused if at_home else ())]
    by_name = {column.name: column for column in others}

    def column(typed: str) -> Column:
        names = [*features, *by_name, source.target.name]
        name = pick(typed, names, "with text values in quotes", "column")
        if name in features:
            return rows.column(features[name])
        if name in by_name:
            return by_name[name].take(rows.ids)
        if hide_target:
            return Column(name, np.full(rows.count, np.nan), rows.names or None)
        if not rows.names:
            # Targets that came as float32 go through their shortest spelling, to equal the number typed.
            narrow = (source.labels.astype(np.float32) == source.labels).all()
            return Column(
                name, rows.targets.astype(np.float32).astype(str).astype(float) if narrow else rows.targets
            )
        # A class goes by the data set's name here, whatever the agency calls it.
        shared = {own: rows.names.index(common) for common, own in rows.aliases.items()}
        codes = np.array([shared.get(label, index) for index, label in enumerate(rows.names)], float)
        return Column(name, codes[rows.targets], rows.names)

    return column


def _truth(condition: str, columns: Columns, key: str) -> np.ndarray:
    try:
        return truth(condition, columns)
    except InputError as error:
        raise InputError(f"{key}, {condition!r}: {error}") from None
