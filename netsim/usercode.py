"""Functions that a scenario names as `file.py:function`, or passes from Python."""

import os
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from netsim.checksums import digest, file_checksum
from netsim.errors import InputError, suggest
from netsim.fingerprints import Unhashable, Walk
from netsim.modules import import_file, imported_beside, is_library_file
from netsim.settings import locate

_SYSTEM = tuple(f"{os.sep}{name}{os.sep}" for name in ("dev", "etc", "proc", "sys", "usr"))
# What these read, they read through Python's `open`, where it is noted.
_TRANSPARENT = sys.stdlib_module_names | {"netsim", "networkx", "numpy", "scipy", "simpy", "sklearn", "torch"}
_OPAQUE = {"ctypes", "glob", "importlib", "subprocess"}
_OPAQUE |= {"dbm", "shelve", "sqlite3", "_sqlite3", "http", "socket", "urllib"}
_LOOKS = {"exists", "is_file", "isfile", "stat", "getsize", "import_module"}
_LOOKS |= {"glob", "rglob", "iterdir", "listdir", "scandir", "walk"}
FUNCTION_SCHEMA = {"type": "string", "pattern": r"\.py:"}
_listeners: list[set[str]] = []


@dataclass(frozen=True)
class UserFunction:
    """A user's function. One from a file travels to workers as a path."""

    label: str = field(repr=False)
    reading: str = field(repr=False)
    """New each time that a scenario is read, so that what the function built or read before is not reused."""
    fingerprint: str = ""
    name: str = field(default="", repr=False)
    file: Path | None = field(default=None, repr=False)
    given: Callable[..., Any] | None = field(default=None, repr=False, compare=False)
    mentions: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The attributes and the texts in its code, and in all the user's code that it can reach."""

    unseen: str = field(default="", repr=False, compare=False)
    """Something that it uses, through which it could depend on what netsim cannot check."""

    def __str__(self) -> str:
        return self.label

    def __fingerprint__(self) -> str:
        return self.fingerprint

    def written(self) -> str:
        return f"{self.file}:{self.name}" if self.file else self.label

    def load(self) -> Callable[..., Any]:
        if self.file is None:
            assert self.given is not None
            return self.given
        try:
            module = import_file(self.file, self.reading)
        except Exception as error:
            raise InputError(f"{self.file} could not be loaded: {explain(error)}") from error
        if not callable(getattr(module, self.name, None)):
            names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
            raise InputError(f"{self.file} has no function `{self.name}`; {suggest(self.name, names)}")
        return getattr(module, self.name)


class UserFunctions:
    """Those of one reading of a scenario, each hashed once and given a label of its own."""

    def __init__(self) -> None:
        self.reading = uuid.uuid4().hex[:12]
        self.found: dict[object, UserFunction] = {}
        self._labels: dict[str, list[str]] = {}

    def add(self, key: object, function: UserFunction) -> UserFunction:
        if key not in self.found:
            walk, loaded = Walk(), function.load()
            try:
                content = walk.of(loaded)
            except Unhashable:
                # Then it is taken for no other, and its stored results are never reused.
                content, walk.names, walk.libraries = uuid.uuid4().hex, {"getattr"}, {"what cannot be hashed"}
            unseen = (walk.libraries - (_TRANSPARENT - _OPAQUE)) | (walk.names & _LOOKS)
            label = distinct(self._labels, function.label, digest(content, function.file))
            self.found[key] = replace(
                function,
                label=label,
                fingerprint=content,
                mentions=frozenset(walk.names),
                unseen=min(unseen, default=""),
            )
        return self.found[key]

    def files(self) -> set[Path]:
        """Their files, and the modules that those import from their own folders."""
        files = filter(None, (function.file for function in self.found.values()))
        return {module for file in files for module in imported_beside(file, self.reading)}


def distinct(labels: dict[str, list[str]], label: str, content: str) -> str:
    """The label, numbered if `labels` has it for other content."""
    contents = labels.setdefault(label, [])
    if content not in contents:
        contents.append(content)
    return f"{label} #{contents.index(content) + 1}" if content != contents[0] else label


def user_function(value: Any, info: ValidationInfo) -> UserFunction | None:
    """The function that a setting names, or None where it is a plain name such as `cnn`."""
    if isinstance(value, UserFunction):
        return value
    if not (callable(value) or (isinstance(value, str) and ".py:" in value)):
        return None
    context = info.context or {}
    functions = context.get("functions") or UserFunctions()
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        return functions.add(id(value), UserFunction(name, functions.reading, given=value))
    typed, _, name = value.strip().rpartition(":")
    file, folder = locate(Path(typed), info), Path(context.get("folder", ".")).resolve()
    short = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name
    return functions.add(
        (file, name), UserFunction(f"{short}:{name}", functions.reading, name=name, file=file)
    )


def function_or(named: Callable[[Any], Any], examples: list[str]) -> tuple:
    """The annotations of a key that takes a user's function, or else what `named` makes of its value."""
    return (
        PlainValidator(lambda value, info: user_function(value, info) or named(value)),
        PlainSerializer(lambda name: name if isinstance(name, str) else name.written(), when_used="json"),
        WithJsonSchema({"type": "string", "examples": examples} if examples else FUNCTION_SCHEMA),
    )


@contextmanager
def files_read(checksums: dict[str, str]) -> Iterator[None]:
    """Adds the files that Python opens to read meanwhile, other than those of libraries and the system."""
    _listen()
    _listeners.append(opened := set[str]())
    try:
        yield
    finally:
        _listeners[:] = [other for other in _listeners if other is not opened]
    for path in map(Path, sorted(opened)):
        if not (is_library_file(str(path)) or str(path).startswith(_SYSTEM)) and path.is_file():
            checksums[str(path)] = file_checksum(path)


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if (
            event == "open"
            and not isinstance(arguments[0], int)
            and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            for opened in _listeners:
                path = Path(os.fsdecode(arguments[0])).absolute()
                # Bytecode stands for its source, which is what a user edits.
                cached = path.parent.name == "__pycache__" and path.suffix == ".pyc"
                opened.add(str(path.parents[1] / f"{path.name.partition('.')[0]}.py" if cached else path))

    sys.addaudithook(hear)


def explain(error: BaseException) -> str:
    """The error in one message, with the user's own line where their code is in the traceback."""
    message = f"{type(error).__name__}: {' '.join(str(error).split())}"
    cause: BaseException | None = error
    while cause is not None:
        for frame in reversed(traceback.extract_tb(cause.__traceback__)):
            if frame.line and not is_library_file(frame.filename):
                return f"{frame.filename}, line {frame.lineno}: `{frame.line}`: {message}"
        cause = cause.__cause__
    return message
