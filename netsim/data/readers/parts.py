"""The files or folders that make up a user's data, and whose each one is."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netsim.data.settings import DataSettings
from netsim.data.table_columns import Column
from netsim.errors import InputError

_DATA_SUFFIXES = {".csv", ".tsv", ".data", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".npz"}


class Part(NamedTuple):
    path: Path
    site: str | None = None
    is_test: bool = False


def parts_of(settings: DataSettings) -> list[Part]:
    paths, tests = settings.path, _test_parts(settings.test_path)
    if isinstance(paths, Path) and paths.is_dir():
        entries = visible(paths)
        files = [entry for entry in entries if entry.suffix.lower() in _DATA_SUFFIXES]
        if files and not any(entry.is_dir() for entry in entries):
            settings.refuse(("column",), "a folder with one file per agency")
            paths = [file for file in files if file not in (test.path for test in tests)]
            if stray := [file for file in paths if file.stem.lower() in ("train", "test")]:
                raise InputError(
                    f"data.path is a folder, so {stray[0].name} would be taken for an agency's file; "
                    "name the files in data.path and data.test_path"
                )
    if isinstance(paths, list):
        paths = dict(zip(_site_names(paths), paths, strict=True))
    assert paths is not None
    parts = [Part(paths)] if isinstance(paths, Path) else [Part(path, site) for site, path in paths.items()]
    if both := {part.path for part in parts} & {test.path for test in tests}:
        raise InputError(f"{min(both)} is both training and test data; remove data.test_path")
    return parts + tests


def _test_parts(paths: Path | dict[str, Path] | None) -> list[Part]:
    by_site = paths.items() if isinstance(paths, dict) else [(None, paths)]
    return [Part(path, site, is_test=True) for site, path in by_site if path]


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order of name, less what file managers and editors leave there."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
    return sorted(entries, key=name_of)


def name_of(path: Path) -> str:
    """The same on every system: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", path.name)


def site_column(sites: Sequence[str | None], counts: Sequence[int]) -> Column | None:
    """Each sample's site, given each part's site and number of samples."""
    names = list(dict.fromkeys(site for site in sites if site is not None))
    position = {name: float(index) for index, name in enumerate(names)}
    codes = [np.nan if site is None else position[site] for site in sites]
    return Column("site", np.repeat(codes, counts), names) if names else None


def held_mask(flags: Sequence[bool], counts: Sequence[int]) -> np.ndarray | None:
    """Whether each sample is for testing, given the same of each part."""
    return np.repeat(flags, counts) if any(flags) else None


def _site_names(paths: list[Path]) -> list[str]:
    """What tells the files apart: `processed.va.data` is `va`, and `leeds/rows.csv` is `leeds`."""
    stems = [name_of(path if path.is_dir() else path.with_suffix("")) for path in paths]
    first_word = stems[0].partition(".")[0] + "."
    if all(stem.startswith(first_word) for stem in stems):
        stems = [stem.removeprefix(first_word) for stem in stems]
    for names in (stems, [name_of(path.parent) for path in paths]):
        if len(set(names)) == len(paths) and all(names):
            return names
    raise InputError(
        "data.path: the files' names do not tell the agencies apart; "
        'write path = { leeds = "...", oslo = "..." }'
    )
