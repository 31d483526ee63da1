"""A results folder: claimed for one study, filled one point at a time, and read back without running code."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import pyarrow as pa
from pydantic_core import from_json, to_json

from netsim.checksums import file_checksum
from netsim.errors import InputError, some
from netsim.results import integrity, spreadsheet
from netsim.results.migrations import FORMAT, migrated
from netsim.results.outcome import Outcome
from netsim.results.results import Results
from netsim.results.schema import TABLES, join

_MANIFEST, _LOCK, _POINTS = "manifest.json", ".lock", "points"


class Store:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest

    @property
    def finished(self) -> bool:
        """Whether the tables were written and no failed point is waiting for another try."""
        return "tables" in self.manifest and not (self.folder / _POINTS).exists()

    def damaged(self) -> list[str]:
        """The tables and models that are missing, or differ from what was written."""
        return integrity.changed_files(self.folder, self.manifest.get("files", {}))

    def saved(self) -> list[Outcome]:
        """The points that have finished, and whose models are whole."""
        outcomes, whole_models = [], {None}
        for path in (self.folder / _POINTS).glob("*.json"):
            try:
                point = from_json(path.read_bytes(), allow_inf_nan=True)
                files, outcome = point.pop("files", None), Outcome(**point)
            except (ValueError, TypeError):
                # A power cut can leave a renamed file empty. That point counts as missing.
                continue
            if integrity.changed_files(Path(), outcome.read):
                continue
            outcomes.append(outcome)
            model = outcome.summary.get("model_file")
            if files is None:  # format 1
                whole = model and integrity.is_whole_model(self.folder / model)
            else:
                # Points that share a model rely on the one that wrote it.
                whole = files and not integrity.changed_files(self.folder, files)
            if whole:
                whole_models.add(model)
        return [outcome for outcome in outcomes if outcome.summary.get("model_file") in whole_models]

    def save(self, outcome: Outcome) -> None:
        for name, content in outcome.models.items():
            with _atomic(self.folder / name) as file:
                file.write(content)
        files, outcome.models = self._checksums(outcome.models), {}
        with _atomic(self.folder / _POINTS / f"{outcome.run}.json") as file:
            file.write(to_json(vars(outcome) | {"files": files}, inf_nan_mode="constants", fallback=_plain))

    def finish(self, tables: dict[str, pa.Table], keep_points: bool) -> None:
        for path in (self.folder / name for name in self.damaged() if name.endswith(".csv")):
            if path.is_file():
                # The change may be someone's own work.
                path.replace(path.with_suffix(".csv.changed"))
        for name, table in tables.items():
            with _atomic(self.folder / f"{name}.csv", durable=True) as file:
                spreadsheet.write(table, file)
        self.manifest["tables"] = {
            name: {f.name: str(f.type) for f in table.schema} for name, table in tables.items()
        }
        self.manifest["files"] = self._checksums(
            [*(f"{name}.csv" for name in tables), *self._model_files(tables["summary"])]
        )
        self.write_manifest()
        if not keep_points:
            shutil.rmtree(self.folder / _POINTS, ignore_errors=True)

    def _model_files(self, summary: pa.Table) -> list[str]:
        """The files of the runs' models. Those of one model differ only in their suffix."""
        named = summary["model_file"].drop_null().to_pylist() if "model_file" in summary.column_names else []
        stems = {Path(name).stem for name in named}
        return sorted(f"models/{path.name}" for path in self.folder.glob("models/*") if path.stem in stems)

    def _checksums(self, names: Iterable[str]) -> dict[str, str]:
        return {name: file_checksum(self.folder / name) for name in names}

    def begin(self, scenario: str) -> None:
        self.write_manifest()
        if not (self.folder / "scenario.toml").exists():
            with _atomic(self.folder / "scenario.toml") as file:
                file.write(scenario.encode())

    def write_manifest(self) -> None:
        with _atomic(self.folder / _MANIFEST, durable=True) as file:
            file.write(json.dumps(self.manifest, indent=1, ensure_ascii=False).encode())


@contextmanager
def claim(folder: Path, manifest: dict[str, Any], *, or_next: bool) -> Iterator[Store]:
    """The folder, locked for this study. If it holds anything else, `or_next` moves on to NAME-2 and so on."""
    for number in itertools.count(1):
        candidate = folder if number == 1 else folder.with_name(f"{folder.name}-{number}")
        if _occupant(candidate, manifest["study"]) is None:
            with _lock(candidate):
                # Another study may have come and gone between the look and the lock.
                if _occupant(candidate, manifest["study"]) is None:
                    stored = _read_manifest(candidate) if (candidate / _MANIFEST).exists() else manifest
                    yield Store(candidate, stored)
                    return
        if not or_next:
            raise InputError(
                f"{folder} {_occupant(folder, manifest['study'])}; nothing was changed. Choose another folder"
            )


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder} holds a run in progress; wait for it, or choose another folder") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def _occupant(folder: Path, study: str) -> str | None:
    """Why this study may not use the folder, if it may not."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        return "is a file"
    if not (folder / _MANIFEST).exists():
        return (
            "holds other files"
            if {path.name for path in folder.iterdir()} - {_LOCK, f".{_MANIFEST}.part", ".DS_Store"}
            else None
        )
    try:
        stored = _read_manifest(folder)
    except InputError:
        return f"holds other files, or a damaged {_MANIFEST}"
    if stored["format"] != FORMAT:
        return "holds the results of an earlier netsim"
    if stored["study"] != study or integrity.changed_files(Path(), stored.get("read", {})):
        return "holds another study: the scenario, its code, its files or its options differ"
    return None


def read_folder(folder: Path, assemble: Callable[[list[Outcome]], dict[str, pa.Table]]) -> Results:
    """The results in a folder. Of a study that was interrupted, the points that finished."""
    manifest = migrated(_read_manifest(folder))
    if "tables" not in manifest:
        outcomes = Store(folder, manifest).saved()
        note = f"Incomplete: {len(outcomes)} of {manifest['runs']} runs have finished."
        return as_results(assemble(outcomes), manifest | {"notes": [note, *manifest["notes"]]}, folder=folder)
    _refuse_damaged(folder, Store(folder, manifest).damaged())
    # An earlier format may lack a table.
    tables = {name: join(name, []) for name in TABLES}
    for name in tables.keys() & manifest["tables"]:
        try:
            tables[name] = spreadsheet.read(folder / f"{name}.csv", manifest["tables"][name])
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{folder / name}.csv is missing or was changed: {error}") from None
    results = as_results(tables, manifest, folder=folder)
    if "files" not in manifest:
        _refuse_damaged(folder, list(dict.fromkeys(integrity.cut_short(results, folder))))
    return results


def _refuse_damaged(folder: Path, names: list[str]) -> None:
    if names:
        raise InputError(
            f"{some(folder / name for name in names)} {'is' if len(names) == 1 else 'are'} missing, damaged "
            "or changed; run the scenario again to get whole results"
        )


def as_results(tables: dict[str, pa.Table], manifest: dict[str, Any], **rest: Any) -> Results:
    return Results(manifest, **{name: table.to_pandas() for name, table in tables.items()}, **rest)


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        version, _ = int(manifest["format"]), manifest["study"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not a netsim results folder: it has no readable {_MANIFEST}") from None
    if version > FORMAT:
        raise InputError(
            f"{folder} has results format {version}, and this netsim reads up to {FORMAT}; upgrade it"
        )
    return manifest


def _plain(value: Any) -> Any:
    """NumPy's scalars, which a user's protocol may record."""
    return value.item() if hasattr(value, "item") else str(value)


@contextmanager
def _atomic(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    path.parent.mkdir(exist_ok=True)
    part = path.with_name(f".{path.name}.part")
    try:
        with part.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
