"""Where a scenario comes from: a file, a bundled name or a dict."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netsim.errors import InputError, suggest

Table = dict[str, Any]
ScenarioLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Document:
    name: str
    label: str
    """What error messages call it."""
    folder: Path
    table: Table


def bundled() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The wheel has the scenarios inside the package; a checkout has them beside it.
    folder = package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.toml"), key=_natural_order)}


def _natural_order(path: Path) -> tuple[bool, str, int, str]:
    return path.stem != "quickstart", path.stem.rstrip("0123456789"), len(path.stem), path.stem


def read_source(scenario: ScenarioLike) -> Document:
    if isinstance(scenario, Mapping):
        return Document("study", "the scenario", Path.cwd(), dict(scenario))
    path = Path(scenario)
    if not path.is_file():
        known = bundled()
        if str(scenario).casefold() not in known:
            nearby = [*known, *(file.name for file in Path.cwd().glob("*.toml"))]
            raise InputError(
                f"`{scenario}` is neither a file nor a bundled scenario; {suggest(str(scenario), nearby)}"
            )
        path = known[str(scenario).casefold()]
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{scenario}: a TOML file must be UTF-8, and this is not; save it as UTF-8"
        ) from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{scenario}: not valid TOML: {error}{_line(path, error)}") from error
    except OSError as error:
        raise InputError(f"{scenario}: {error.strerror}") from error
    return Document(path.stem, str(scenario), path.resolve().parent, table)


def _line(path: Path, error: tomllib.TOMLDecodeError) -> str:
    number = str(error).rpartition("at line ")[2].partition(",")[0]
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    if not number.isdigit():
        return ""
    line = lines[int(number) - 1].strip(" \t")
    hints = {
        "\xa0": "it has a non-breaking space; type a plain one",
        "\\": "write / between folders",
        "=": 'text and quantities need straight quotes, as in "10 Mbit/s", and a key is set only once',
    }
    return f": `{line}`" + next((f"; {hint}" for mark, hint in hints.items() if mark in line), "")


def parse_assignment(text: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line. The value is TOML, plain text such as `10 Mbit/s`, or nothing."""
    parts = re.fullmatch(r'((?:"(?:\\.|[^"\\])*"|[^="])+)=(.*)', text, re.DOTALL)
    if not parts or not parts[1].strip():
        raise InputError(f'--set {text}: write KEY=VALUE, such as --set "network.bandwidth=1 Mbit/s"')
    key, value = parts.groups()
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip() or None
