"""Importing users' files afresh and apart, so that two folders can each have their own `config.py`."""

import builtins
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from netsim.checksums import digest

_PREFIX = "netsim_user_"
_OURS = (
    Path(__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


@cache
def is_library_file(file: str | None) -> bool:
    path = Path(file or "")
    return any(map(path.is_relative_to, _OURS)) or not {"site-packages", "dist-packages"}.isdisjoint(
        path.parts
    )


def is_library(module: str) -> bool:
    """Whether it is part of Python, of netsim or of an installed package, and so not a user's own."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top == "__main__":
        return top != "__main__"
    if top in sys.modules:
        found = vars(sys.modules[top])
        return is_library_file(found.get("__file__") or next(iter(found.get("__path__", ())), None))
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    return spec is not None and is_library_file(
        spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    )


def import_file(file: Path, reading: str) -> ModuleType:
    """Its folder becomes a package, which is new for each `reading` of a scenario."""
    root = _package(file.parent, reading)
    name = f"{root}.{file.stem.replace('.', '_')}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, str(file)))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_module(folder: Path, name: str, reading: str, instead: Mapping[str, Any]) -> ModuleType:
    """A module of the folder, even if a copy is installed. Its code imports what is `instead` of those names."""
    root = sys.modules[_package(folder, reading)]
    vars(root).setdefault("_own", set()).add(name.partition(".")[0])
    vars(root)["_instead"] = instead
    return _import_module(root, name)


def imported_beside(file: Path, reading: str) -> list[Path]:
    root = f"{_package(file.parent, reading)}."
    files = (
        vars(module).get("__file__") for name, module in list(sys.modules.items()) if name.startswith(root)
    )
    return list(map(Path, filter(None, files)))


def _package(folder: Path, reading: str) -> str:
    root = f"{_PREFIX}{reading}_{digest(str(folder))[:12]}"
    if root not in sys.modules:
        # What earlier readings imported may hold much memory, and is imported again if it is needed.
        ours = [name for name in sys.modules if name.startswith(_PREFIX)]
        recent = list(dict.fromkeys(name.split("_")[2] for name in ours))[-3:]
        for name in ours:
            if name.split("_")[2] not in recent:
                del sys.modules[name]
        importlib.invalidate_caches()
        spec = ModuleSpec(root, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[root] = importlib.util.module_from_spec(spec)
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        # For what imports by name, such as `pickle`.
        sys.path += {os.fspath(folder)} - {*sys.path}
    return root


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        root = sys.modules[self.name.partition(".")[0]]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(_import, root)}
        # A module that is imported again in one reading, as a ClientApp's is, must not change under the run.
        compiled = vars(root).setdefault("_compiled", {})
        if self.path not in compiled:
            # Cached bytecode is dated to the second, and would hide a quick edit.
            compiled[self.path] = compile(self.get_data(self.path), self.path, "exec")
        exec(compiled[self.path], vars(module))


def _import_module(root: ModuleType, name: str, package: str | None = None) -> ModuleType:
    return _import(root, importlib.util.resolve_name(name, package), names=["__name__"])


def _import(
    root: ModuleType, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0
) -> Any:
    """As for a script, a file may import its neighbours. They hide no library."""
    top = name.partition(".")[0]
    if name == "importlib":
        return SimpleNamespace(**vars(importlib) | {"import_module": partial(_import_module, root)})
    if not level and name in (instead := getattr(root, "_instead", {})):
        return instead[name]
    installed = top not in getattr(root, "_own", ()) and is_library(top)
    if level or installed or not PathFinder.find_spec(top, root.__path__):
        return builtins.__import__(name, scope, None, names, level)
    sys.modules.setdefault(root.__name__, root)
    module = builtins.__import__(f"{root.__name__}.{name}", None, None, names or ["__name__"])
    return module if names else sys.modules[f"{root.__name__}.{top}"]
