"""A folder of images, with a subfolder for each class."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netsim.checksums import file_checksum
from netsim.data.inputs import ArrayInputs
from netsim.data.readers.parts import Part, held_mask, name_of, site_column, visible
from netsim.data.settings import TABLE_KEYS, DataSettings
from netsim.data.source import Source
from netsim.data.table_columns import Column
from netsim.errors import InputError, some

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif"}
_TEST_FOLDERS = ("test", "val", "valid", "validation")
_GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B"}
_LARGEST_KEPT_SIDE = 256
_DEFAULT_SIDE = 64
_MOST_KEPT_BYTES = 10**9


def under(path: Path) -> list[Path]:
    """The images at or below a path, in order of name."""
    if path.is_dir():
        return [file for entry in visible(path) for file in under(entry)]
    return [path] if path.suffix.lower() in _SUFFIXES else []


def read(parts: list[Part], settings: DataSettings) -> Source:
    settings.refuse((*TABLE_KEYS, "target", "column"), "an image folder")
    parts = [split for part in parts for split in _splits(part, find_test=settings.test_path is None)]
    labelled = [_labelled(part.path) for part in parts]
    files = [file for pairs in labelled for file, _ in pairs]
    counts = list(map(len, labelled))
    shape, note = _shape(files, settings.image_size)
    fetch = partial(_decode_some, files, shape) if len(files) * math.prod(shape) > _MOST_KEPT_BYTES else None
    identities = [file_checksum(file).encode() for file in files]
    return Source(
        ArrayInputs(shape, 1, partial(_decode_all, files, shape), identities, fetch),
        Column.of("label", [label for pairs in labelled for _, label in pairs]),
        is_test=held_mask([part.is_test for part in parts], counts),
        site=site_column([part.site for part in parts], counts),
        notes=[f"{some(part.path.name for part in parts)}: {len(files):,} {note}"],
    )


def _splits(part: Part, find_test: bool) -> list[Part]:
    """A folder that holds `train` and `test` is those two, and not two classes."""
    folders = {folder.name.lower(): folder for folder in visible(part.path) if folder.is_dir()}
    if "train" not in folders or not any(entry.is_dir() for entry in visible(folders["train"])):
        return [part]
    tests = [Part(folders[name], part.site, is_test=True) for name in _TEST_FOLDERS if name in folders]
    return [part._replace(path=folders["train"]), *(tests[:1] if find_test else [])]


def _labelled(folder: Path) -> list[tuple[Path, str]]:
    entries = visible(folder)
    pairs = [(file, name_of(entry)) for entry in entries if entry.is_dir() for file in under(entry)]
    loose = [entry for entry in entries if entry.is_file() and under(entry)]
    if loose or not pairs:
        problem = f"has images with no class, such as {loose[0].name}" if loose else "has no images or tables"
        raise InputError(f"{folder} {problem}; put each class's images in a subfolder, as in cat/1.png")
    return pairs


def _shape(files: list[Path], side: int | None) -> tuple[tuple[int, int, int], str]:
    """Channels, height and width, from the files' headers."""
    sizes, grey = set(), True
    for file in files:
        with _opened(file) as image:
            sizes.add(image.size)
            grey &= image.mode in _GREY_MODES
    width, height = min(sizes)
    resized = side is not None or len(sizes) > 1 or max(width, height) > _LARGEST_KEPT_SIDE
    if resized:
        width = height = side or _DEFAULT_SIDE
    how = "resized by data.image_size to" if resized else "of"
    channels, kind = (1, "grey") if grey else (3, "colour")
    return (channels, height, width), f"{kind} images {how} {width} × {height}"


def _decode_all(files: list[Path], shape: tuple[int, int, int]) -> np.ndarray:
    pixels = np.empty((len(files), *shape), np.uint8)
    with ThreadPoolExecutor() as threads:
        for index, image in enumerate(threads.map(partial(_decode, shape=shape), files)):
            pixels[index] = image
    return pixels


def _decode_some(files: list[Path], shape: tuple[int, int, int], ids: np.ndarray) -> np.ndarray:
    return np.stack([_decode(files[index], shape) for index in ids.tolist()])


def _decode(file: Path, shape: tuple[int, int, int]) -> np.ndarray:
    from PIL import Image, ImageOps

    channels, height, width = shape
    with _opened(file) as image:
        # A large JPEG decodes several times faster at a fraction of its size.
        image.draft(None, (2 * width, 2 * height))
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            # Pillow clips 16-bit values to 255 instead of scaling them.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        resized = upright.convert("L" if channels == 1 else "RGB").resize((width, height))
    return np.moveaxis(np.atleast_3d(np.asarray(resized)), -1, 0)


@contextmanager
def _opened(file: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as an image ({error}); replace or remove it") from None
