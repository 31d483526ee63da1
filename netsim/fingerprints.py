"""Identity by content: a hash of anything, which for a function covers its code and all that the code can see.

A library's code counts by its name and version. The same thing may get two fingerprints, which costs only a
second computation; two different things never get one.
"""

import copyreg
import dis
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from netsim.checksums import digest
from netsim.errors import InputError
from netsim.modules import is_library, is_library_file

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}
_WRAPPERS: Any = (staticmethod, classmethod, type(lru_cache(print)))
# What Python adds to a module or a class, and what it caches there.
_BOOKKEEPING = {
    *("__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__"),
    *("__module__", "__name__", "__package__", "__path__", "__slotnames__", "__spec__", "__weakref__"),
    *("__dataclass_fields__", "__warningregistry__", "_abc_impl"),
}


class Unhashable(InputError): ...


def fingerprint(thing: object) -> str:
    return Walk().of(thing)


class Walk:
    def __init__(self) -> None:
        self.names: set[str] = set()
        """The attributes and the texts that the users' code among these things mentions."""
        self.libraries: set[str] = set()
        self._seen: dict[int, tuple[object, str]] = {}

    def of(self, thing: Any) -> str:
        if type(thing) in _PLAIN:
            return repr(thing)
        if id(thing) not in self._seen:
            # What refers back to it meanwhile gets its place in the walk. Keeping it keeps its id its own.
            self._seen[id(thing)] = thing, f"#{len(self._seen)}"
            try:
                parts = [part if type(part) is _Final else self.of(part) for part in self._parts(thing)]
            except Unhashable:
                raise
            except Exception as error:
                raise Unhashable(
                    f"the function uses a {type(thing).__name__}, which cannot be hashed ({error}); "
                    "pass it what it needs as numbers or arrays"
                ) from None
            self._seen[id(thing)] = thing, digest((type(thing).__name__, parts))
        return self._seen[id(thing)][1]

    def _parts(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in (tuple, list):
            return thing
        if kind is dict:
            return (part for item in thing.items() for part in item)
        if kind in (set, frozenset):
            return map(_Final, sorted(map(fingerprint, thing)))
        if hasattr(kind, "__fingerprint__"):
            return [thing.__fingerprint__()]
        if isinstance(thing, np.ndarray | np.generic) and kind.__module__ == "numpy":
            return [thing.tolist() if thing.dtype.hasobject else digest(np.asarray(thing))]
        if hasattr(kind, "untyped_storage"):  # a tensor, whose pickle has its address
            return [str(thing.dtype), thing.requires_grad, thing.detach().cpu().double().numpy()]
        if isinstance(thing, PurePath):
            return [str(thing)]
        if isinstance(thing, ModuleType):
            return self._named(thing.__name__) if is_library(thing.__name__) else [_members(thing)]
        if isinstance(thing, type):
            own = not is_library(thing.__module__)
            return (
                [thing.__name__, thing.__bases__, _members(thing)]
                if own
                else self._named(thing.__module__, thing)
            )
        if kind is FunctionType:
            # A `singledispatch` is its registry. The rest is a cache.
            return (
                [dict(thing.registry)]
                if hasattr(thing, "dispatch") and hasattr(thing, "registry")
                else self._function(thing)
            )
        if kind is CodeType:
            self.names.update(thing.co_names, (text for text in thing.co_consts if type(text) is str))
            shape = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags, thing.co_exceptiontable
            return [thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, shape]
        if isinstance(thing, GetSetDescriptorType):  # of a compiled class
            return [thing.__qualname__]
        if isinstance(thing, property):
            return [thing.fget, thing.fset]
        if isinstance(thing, cached_property):
            return [thing.func]
        if isinstance(thing, _WRAPPERS):
            return [thing.__wrapped__]
        if isinstance(thing, MethodType | BuiltinFunctionType):
            self._named(thing.__module__ or "builtins")
            return [thing.__self__, thing.__module__, getattr(thing, "__func__", thing.__qualname__)]
        reduced = copyreg.dispatch_table.get(kind, lambda _: thing.__reduce_ex__(4))(thing)
        if isinstance(reduced, str):
            return [kind, getattr(thing, "__module__", None), reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _function(self, function: Any) -> Iterator[object]:
        code, scope = function.__code__, function.__globals__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
        yield from (function.__defaults__, function.__kwdefaults__)
        if is_library_file(scope.get("__file__")):
            yield from (*self._named(scope["__name__"], function), code.co_firstlineno)
            return
        yield from (code, vars(function))
        for operation, name in _references(code):
            if operation == "IMPORT_NAME":
                level, names, module = name
                if not level and is_library(module):
                    yield self._named(module)[0]
                else:
                    with suppress(ImportError):
                        yield function.__builtins__["__import__"](
                            module, scope, None, names or ["__name__"], level
                        )
            elif operation == "LOAD_CONST":
                yield os.environ.get(name) if name.isidentifier() else None
            elif name in scope:
                yield name, scope[name]

    def _named(self, module: str, member: Any = None) -> list[object]:
        self.libraries.add(library := module.partition(".")[0])
        return [
            module,
            member and member.__qualname__,
            str(vars(sys.modules.get(library, sys)).get("__version__")),
        ]


class _Final(str):
    """A fingerprint that is already made."""


def _members(namespace: object) -> dict[str, object]:
    return {name: member for name, member in vars(namespace).items() if name not in _BOOKKEEPING}


@lru_cache(maxsize=1024)
def _references(code: CodeType) -> list[tuple[str, Any]]:
    """The globals, the imports and the texts of some code, and of the functions inside it."""
    found = []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if isinstance(step.argval, CodeType):
            found += _references(step.argval)
        elif step.opname == "IMPORT_NAME":  # after its level and its names
            found.append((step.opname, tuple(each.argval for each in steps[index - 2 : index + 1])))
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_CONST") and isinstance(step.argval, str):
            found.append((step.opname, step.argval))
    return list(dict.fromkeys(found))
