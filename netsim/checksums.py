"""Checksums of files and values."""

import hashlib
import time
from functools import lru_cache
from pathlib import Path

import numpy as np

from netsim.errors import InputError

# The coarsest clock of a common file system. A file this fresh could change again under the same date.
_SETTLED_AFTER_S = 2.0
_name_of = lru_cache(str)  # NumPy takes longer to spell a type than a small array takes to hash.


def digest(*parts: object) -> str:
    """A SHA-256 of arrays, and of values whose `repr` is the same in every process."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{_name_of(part.dtype)}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(f"{part!r}\0".encode())
    return total.hexdigest()


def file_checksum(path: Path) -> str:
    """The file's SHA-256, not read again while the file system shows no sign of a change."""
    try:
        status = path.stat()
        if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_AFTER_S:
            return _read_checksum(path)
        return _settled_checksum(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


@lru_cache(maxsize=1 << 18)
def _settled_checksum(path: Path, *status: int) -> str:
    return _read_checksum(path)


def _read_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
