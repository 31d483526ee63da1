"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), in their Python version: an archive, or the folder that it holds."""

import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from netsim.data.inputs import ArrayInputs
from netsim.data.source import Source
from netsim.data.table_columns import Column
from netsim.errors import InputError

URL = "https://www.cs.toronto.edu/~kriz"


class Edition(NamedTuple):
    archive: str
    md5: str
    folder: str
    members: list[str]
    """The names of the classes, the test set, and then the training set."""
    prefix: str


EDITIONS = {
    "cifar-10": Edition(
        "cifar-10-python.tar.gz",
        "c58f30108f718f92721af3b95e74349a",
        "cifar-10-batches-py",
        ["batches.meta", "test_batch", *(f"data_batch_{number}" for number in range(1, 6))],
        "",
    ),
    "cifar-100": Edition(
        "cifar-100-python.tar.gz",
        "eb9058c3a382ffc7106e4002c42a8d85",
        "cifar-100-python",
        ["meta", "test", "train"],
        "fine_",
    ),
}


def files_in(place: Path, name: str) -> list[Path]:
    edition = EDITIONS[name]
    for folder in (place, place / edition.folder):
        if all((folder / member).is_file() for member in edition.members):
            return [folder / member for member in edition.members]
    return [file for file in (place, place / edition.archive) if file.is_file()][:1]


def read(name: str, files: list[Path]) -> Source:
    edition = EDITIONS[name]
    try:
        names, test, *train = _tables(edition, files)
        pixels = np.concatenate([table["data"] for table in (*train, test)]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([table[f"{edition.prefix}labels"] for table in (*train, test)])
        classes = list(names[f"{edition.prefix}label_names"])
        if len(labels) != len(pixels) or labels.max() >= len(classes):
            raise ValueError("its labels do not match its images")
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        zlib.error,
        tarfile.TarError,
        pickle.PickleError,
    ) as error:
        place = files[0].parent if len(files) > 1 else files[0]
        raise InputError(f"{place} is damaged, or is not `{name}` ({error}); download it again") from None
    return Source(
        ArrayInputs((3, 32, 32), 1, lambda: pixels),
        Column("label", labels.astype(float), classes),
        is_test=np.arange(len(labels)) >= len(labels) - len(test["data"]),
        notes=[f"{name}: {len(labels):,} images"],
    )


def _tables(edition: Edition, files: list[Path]) -> list[dict[str, Any]]:
    found = {}
    if len(files) > 1:
        for file in files:
            with file.open("rb") as content:
                found[file.name] = _unpickled(content)
    else:
        with tarfile.open(files[0]) as archive:
            for member in archive:
                if (name := Path(member.name).name) in edition.members and (
                    inside := archive.extractfile(member)
                ):
                    found[name] = _unpickled(inside)
    return [found[member] for member in edition.members]


class _ArraysOnly(pickle.Unpickler):
    """Any other pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return np._core.multiarray._reconstruct if name == "_reconstruct" else getattr(np, name)  # type: ignore[attr-defined]
        if (module, name) == ("_codecs", "encode"):
            return str.encode
        raise pickle.UnpicklingError(f"it holds {module}.{name}")


def _unpickled(content: BinaryIO | Any) -> dict[str, Any]:
    return _ArraysOnly(content, encoding="latin1").load()
