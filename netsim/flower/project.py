"""A Flower app's folder: what its pyproject.toml says, and what identifies its contents."""

import os
import re
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from netsim.checksums import digest, file_checksum
from netsim.errors import InputError

SUPPORTED = "1.42"
_MOST_FILES = 200_000
# An app writes these as it runs. Python's `open` reads them, and there netsim notes the ones that are inputs.
_OUTPUTS = (".ckpt", ".log", ".npy", ".npz", ".pkl", ".pt", ".pth", ".pyc")
_NOT_THE_APPS = {
    "pyvenv.cfg",
    "conda-meta",
    ".lock",
}  # in an environment, and in a folder of netsim's results


@dataclass(frozen=True)
class Project:
    folder: Path
    fingerprint: str
    serverapp: str
    clientapp: str
    config: dict[str, Any]
    source: str = field(repr=False)
    """All its Python, in one text."""

    def __str__(self) -> str:
        return str(self.folder)

    @property
    def imports_torch(self) -> bool:
        return bool(re.search(r"^\s*(import|from) (torch|transformers|lightning)", self.source, re.MULTILINE))


def flower_version() -> str:
    mend = 'in the netsim folder, run: pip install ".[flower]"'
    try:
        version = metadata.version("flwr")
    except metadata.PackageNotFoundError:
        raise InputError(f"a Flower app needs Flower; {mend}") from None
    if not f"{version}.".startswith(f"{SUPPORTED}."):
        raise InputError(f"Flower {version} is installed, and netsim works with Flower {SUPPORTED}; {mend}")
    return version


@lru_cache(maxsize=16)
def read_project(folder: Path, reading: str) -> Project:
    """Once for each `reading` of a scenario."""
    app = flower_table(folder).get("app", {})
    components = [app.get("components", {}).get(name) for name in ("serverapp", "clientapp")]
    for name, reference in zip(("serverapp", "clientapp"), components, strict=True):
        if not (isinstance(reference, str) and re.fullmatch(r"[\w.-]+:[\w.]+", reference)):
            raise InputError(f'its pyproject.toml needs {name} = "module:app" in [tool.flwr.app.components]')
        module = folder.joinpath(*reference.partition(":")[0].split("."))
        if not (module.is_dir() or module.with_suffix(".py").is_file()):
            raise InputError(f'its pyproject.toml has {name} = "{reference}", and there is no {module}.py')
    files = list(_files(folder))
    source = "\n".join(file.read_text("utf-8", "replace") for file in files if file.suffix == ".py")
    variables = {name: os.environ.get(name) for name in re.findall(r"""["']([A-Z][A-Z\d_]+)["']""", source)}
    contents = [(file.relative_to(folder).as_posix(), file_checksum(file)) for file in files]
    fingerprint = digest(flower_version(), contents, variables)
    return Project(folder, fingerprint, components[0], components[1], flat(app.get("config", {})), source)


def measure_start(project: Project) -> tuple[float, float]:
    """The seconds that a ClientApp's process takes to start here, and then to import the app."""
    module = project.clientapp.partition(":")[0]
    program = f"""
import flwr.supernode.cli, importlib, time
started = time.time()
importlib.import_module({module!r})
print("", started, time.time() - started)
"""
    quiet, times = os.environ | {"FLWR_TELEMETRY_ENABLED": "0"}, []
    for _ in range(3):
        launched = time.time()
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=project.folder, env=quiet, capture_output=True
        )
        if done.returncode:
            raise InputError(f"the ClientApp cannot be imported:\n{done.stderr.decode(errors='replace')}")
        started, importing = map(float, done.stdout.split()[-2:])
        times.append((started - launched, importing))
    return sorted(times, key=sum)[1]


def flower_table(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    if not file.is_file():
        raise InputError(f"a Flower app is a folder with a pyproject.toml, and there is no {file}")
    try:
        return tomllib.loads(file.read_text("utf-8")).get("tool", {}).get("flwr", {})
    except ValueError as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dots for nested tables, as an app sees its run config."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return found


def _files(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        if parent != str(folder) and _NOT_THE_APPS.intersection([*names, *folders]):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if (count := count + len(names)) > _MOST_FILES:
            raise InputError(f"the folder has over {_MOST_FILES:,} files; keep the data outside the app")
        files = (Path(parent, name) for name in sorted(names) if not name.endswith(_OUTPUTS))
        yield from (file for file in files if file.is_file())
