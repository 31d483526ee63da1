"""MNIST and Fashion-MNIST, in their IDX files."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from netsim.data.inputs import ArrayInputs
from netsim.data.source import Source
from netsim.data.table_columns import Column
from netsim.errors import InputError

DIGITS = [str(digit) for digit in range(10)]
_CLOTHES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"]
_CLOTHES += ["Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
# The addresses and checksums that torchvision uses, in the order of those files.
URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist",
    "fashion-mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
}
MD5 = {
    "mnist": [
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ],
    "fashion-mnist": [
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ],
}


def raw_folder(place: Path, name: str) -> Path:
    """Where torchvision keeps the files."""
    return place / _TORCHVISION[name] / "raw"


def files_in(place: Path, name: str) -> list[Path]:
    for folder in (place, raw_folder(place, name)):
        for suffix in (".gz", ""):  # Browsers unpack the archives.
            files = [folder / f"{file}{suffix}" for file in FILES]
            if all(file.is_file() for file in files):
                return files
    return []


def read(name: str, files: list[Path]) -> Source:
    labels = []
    for images, file in zip(files[0::2], files[1::2], strict=True):
        with _opened(file, 1) as (shape, content):
            labels.append(np.frombuffer(content.read(), np.uint8).reshape(shape))
        with _opened(images, 3) as (shape, _):
            matches = shape == [len(labels[-1]), 28, 28] and labels[-1].max(initial=0) <= 9
        if not matches:
            raise InputError(f"{images} does not match the labels beside it; download `{name}` again")
    counts = list(map(len, labels))
    return Source(
        ArrayInputs((1, 28, 28), 1, partial(_pixels, files[0::2], counts)),
        Column("label", np.concatenate(labels).astype(float), DIGITS if name == "mnist" else _CLOTHES),
        is_test=np.repeat([False, True], counts),
        notes=[f"{name}: {sum(counts):,} images"],
    )


def _pixels(files: list[Path], counts: list[int]) -> np.ndarray:
    """Read straight into their place, since to copy them costs as much as to unpack them."""
    pixels = np.empty((sum(counts), 28 * 28), np.uint8)
    for file, own in zip(files, np.split(pixels, counts[:1]), strict=True):
        with _opened(file, 3) as (_, content):
            if sum(
                map(content.readinto, np.array_split(own, len(own) // 128 + 1))
            ) < own.size or content.read(1):
                raise ValueError("its length is not the one that it states")
    return pixels


@contextmanager
def _opened(file: Path, dimensions: int) -> Iterator[tuple[list[int], Any]]:
    """The shape that an IDX file states, and the file, open at its values."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as content:
            magic, *shape = np.frombuffer(content.read(4 + 4 * dimensions), ">u4").tolist()
            if magic != 0x800 + dimensions:
                raise ValueError("it is not an IDX file of this kind")
            yield shape, content
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{file} is damaged ({error}); download it again") from None
