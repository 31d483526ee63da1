"""One reader for each kind of data. Each returns a `Source`."""

from collections.abc import Callable
from functools import partial

from netsim.checksums import digest, file_checksum
from netsim.data.readers import arrays, images, named, tabular
from netsim.data.readers.parts import Part, parts_of, visible
from netsim.data.settings import DataSettings
from netsim.data.source import Source
from netsim.errors import InputError
from netsim.usercode import UserFunction


def find(settings: DataSettings) -> tuple[dict[str, str], Callable[[], Source]]:
    """Checksums of all that would be read, which are cheap to get again, and the call that reads it."""
    if isinstance(settings.name, UserFunction):
        from netsim.data.readers import function

        read = partial(function.read, settings.name, settings.target)
        return {str(settings.name): settings.name.fingerprint}, read
    if settings.name is not None:
        assert not isinstance(settings.path, list | dict)
        files, read_files = named.find(settings.name, settings.path)
        return {file.name: file_checksum(file) for file in files}, read_files
    parts = parts_of(settings)
    reader = _reader(parts[0])
    if other := next((part for part in parts if _reader(part) is not reader), None):
        raise InputError(f"{other.path} and {parts[0].path} are different kinds of data; give one kind")
    unique = len({part.path.name for part in parts}) == len(parts)
    checksums = {part.path.name if unique else str(part.path): _checksum(part) for part in parts}
    return checksums, partial(reader, parts, settings)


def _reader(part: Part) -> Callable[[list[Part], DataSettings], Source]:
    if part.path.is_dir():
        return images.read
    return arrays.read if part.path.suffix.lower() in (".npz", ".npy") else tabular.read


def _checksum(part: Part) -> str:
    if not part.path.is_dir():
        return file_checksum(part.path)
    files = [file for folder in visible(part.path) for file in images.under(folder)]
    return digest([(file.relative_to(part.path).as_posix(), file_checksum(file)) for file in files])
