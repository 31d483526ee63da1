"""Reading a file once, however many points of a sweep name it."""

import hashlib
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from netsim.errors import InputError
from netsim.units import show

T = TypeVar("T")
MAX_FILE_SIZE = 200e6


def read_once(reader: Callable[..., T], path: Path, key: str, *options: Hashable) -> T:
    """`reader(path, *options)`, memoised by the file's content. Errors name the setting `key` and the file."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_SIZE:
            raise InputError(f"it is {show(size, 'B')}, and the limit is {show(MAX_FILE_SIZE, 'B')}")
        return _memoised(reader, path, hashlib.sha256(path.read_bytes()).digest(), options)
    except OSError as error:
        raise InputError(f'{key} = "{path}": {error.strerror}; it needs a file that can be read') from None
    except InputError as error:
        where = key if str(path) in str(error) else f'{key} = "{path}"'
        raise InputError(f"{where}: {error}") from None


@lru_cache(maxsize=256)
def _memoised(reader: Callable[..., Any], path: Path, checksum: bytes, options: tuple[Hashable, ...]) -> Any:
    return reader(path, *options)
