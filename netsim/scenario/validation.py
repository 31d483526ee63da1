"""From a raw table to a `Scenario`, or to one message that names the key, the value and the mend."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from netsim.errors import InputError
from netsim.scenario.reading import Table, parse_assignment
from netsim.scenario.schema import Scenario
from netsim.usercode import UserFunctions


def validate(
    table: Table, folder: Path, files: set[Path], functions: UserFunctions | None = None
) -> Scenario:
    """Paths are taken from `folder`, and each one that the scenario names is added to `files`."""
    try:
        return Scenario.model_validate(
            table, context={"folder": folder, "files": files, "functions": functions}
        )
    except ValidationError as error:
        raise InputError(describe(error)) from None


def describe(failure: ValidationError) -> str:
    error = failure.errors(include_url=False)[0]
    parts = [part for part in error["loc"] if not (isinstance(part, str) and _is_branch(part))]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    limits, value = error.get("ctx", {}), error["input"]
    if error["type"] == "missing":
        return f"{key} is missing" if len(parts) > 1 else f"the [{key}] table is missing"
    if error["type"] == "less_than_equal" and limits["le"] > 1:
        problem = f"the limit is {limits['le']:,}"
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"it must be a table, such as [{key}] with keys below it"
    elif error["type"] == "path_type":
        problem = "it needs a path, in quotes"
    elif error["type"] == "list_type" and isinstance(value, dict):
        problem = f"it must be a list of tables; write [[{key}]] with double brackets"
    else:
        problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        return problem
    return f"[{key}]: {problem}" if isinstance(value, dict) else f"{key} = {as_typed(value)}: {problem}"


def _is_branch(part: str) -> bool:
    """Pydantic names the branch of a union in an error's location; users never typed that."""
    return part.startswith("<") or "[" in part or part in ("str", "int", "float", "bool", "callable")


def as_typed(value: Any, limit: int = 80) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def as_option(key: str, value: Any) -> str:
    """KEY=VALUE as `--set` reads it."""
    plain = value is None or (isinstance(value, str) and parse_assignment(f"key={value}")[1] == value)
    return f"{key}={value or '' if plain else _inline(value)}"


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _inline(name)


def _inline(value: Any) -> str:
    """TOML on one line, which tomli-w does not write."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_key(name)} = {_inline(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)
