"""Write the JSON Schema and the scenario reference from the settings classes: python docs/generate.py"""

import json
from pathlib import Path

from netsim import units
from netsim.protocols import PROTOCOLS, Custom
from netsim.scenario.schema import Scenario
from netsim.scenario.sweep import Range

COMPUTE_RANGES = "; ".join(kind.allowed for kind in units.COMPUTE_RATES)
ROOT = Path(__file__).parents[1]
INTRODUCTION = f"""\
# Scenario reference

A scenario is a TOML file, or a dict of the same shape. An unknown key is an error, keywords match in any letter case,
and paths are relative to the file. [Sweeps](sweeps.md) describes `[sweep]`. `python docs/generate.py` writes this page.

| Quantity | Written as | Range |
|---|---|---|
| A rate | `"10 Mbit/s"`, `"10 Mbps"`, `"1.25 MB/s"` | {units.BANDWIDTH.allowed} (B/s for encryption) |
| A size | `"785 B"`, `"1 MB"`, `"4 MiB"` | {units.SIZE.allowed} |
| A time | `"20 ms"`, `"0.5 s"`, `"10 min"`, `"24 h"`, `"2 days"` | {units.DURATION.allowed} |
| A compute rate | `"2000 samples/s"`, `"0.5 s/step"`, `"4000 tokens/s"`, `"50 GFLOP/s"` | {COMPUTE_RANGES} |
| A power | `"250 W"`, `"1.5 kW"` | {units.POWER.allowed} |
| An energy per byte | `"20 nJ/B"`, `"5 kJ/GB"` | {units.ENERGY_PER_BYTE.allowed} |
| A distribution | `{{ low = "5 Mbit/s", high = "100 Mbit/s" }}`, uniform unless `distribution = "log-uniform"` | |

The prefixes k, M and G are powers of 1,000, and Ki, Mi and Gi of 1,024. Units may be plural and in any letter case, as
in `"5 Mins"`, except where case tells bits from bytes or milli from mega. A spelling that could mean either, such as
`"10 MBPS"` or a size of `"14 Gb"`, is refused.

Editors that know JSON Schema, such as VS Code with Even Better TOML, complete these keys. `netsim new` starts a file
with the `#:schema` line that points them to `netsim/scenario.schema.json`.
"""
PLAIN = {
    "integer": "whole number",
    "number": "number",
    "string": "text",
    "boolean": "true or false",
    "object": "table",
}


def schema() -> dict:
    document = Scenario.model_json_schema()
    axis = {"anyOf": [{"type": "array"}, Range.model_json_schema(), {"type": "object"}]}
    document["properties"]["sweep"] = {
        "type": "object",
        "description": "Every combination of these keys' values, and of the labelled cases.",
        "properties": {"case": {"type": "array", "items": {"type": "object", "required": ["label"]}}},
        "additionalProperties": axis,
    }
    # A sweep may supply any table.
    del document["required"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document}


def branches(field: dict) -> list[dict]:
    choices = field.get("anyOf") or field.get("oneOf")
    if isinstance(field.get("type"), list):
        choices = [{"type": name} for name in field["type"]]
    return [leaf for choice in choices for leaf in branches(choice)] if choices else [field]


def kind(field: dict) -> str:
    if "$ref" in field:
        return "a distribution" if "Distribution" in field["$ref"] else "table"
    if "enum" in field or "const" in field:
        return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if field.get("type") == "array":
        return "a list"
    if field.get("title", "").startswith(("a ", "an ")):
        return field["title"]
    return "path" if field.get("format") == "path" else PLAIN.get(field.get("type"), "")


def default(field: dict) -> str:
    return "" if field.get("default") in (None, [], {}) else f"`{json.dumps(field['default'])}`"


def sections(heading: str, path: str, table: dict, definitions: dict, seen: dict) -> list[str]:
    """A table's section, then those of the tables inside it. Each kind of table is described once."""
    rows, inner = [], []
    for key, field in table["properties"].items():
        if key in ("protocol", "sweep") or (key == "name" and "const" in field):
            continue
        kinds = ", ".join(dict.fromkeys(filter(None, map(kind, branches(field)))))
        meaning = " ".join(field.get("description", "").split())
        for branch in branches(field):
            for holder, form in (
                (branch, "[{}]"),
                (branch.get("items"), "[[{}]]"),
                (branch.get("additionalProperties"), "[{}.NAME]"),
            ):
                name = holder.get("$ref", "").rpartition("/")[2] if isinstance(holder, dict) else ""
                if "properties" in definitions.get(name, {}) and "Distribution" not in name:
                    if name not in seen:
                        seen[name] = form.format(f"{path}{key}")
                        inner += sections(
                            f"`{seen[name]}`",
                            f"{seen[name].strip('[]')}.",
                            definitions[name],
                            definitions,
                            seen,
                        )
                    kinds = f"`{seen[name]}`"
        if meaning:
            shown = "required" if key in table.get("required", ()) else default(field)
            rows.append(f"| `{key}` | {kinds} | {shown} | {meaning} |")
    about = " ".join(table.get("description", "").split())
    return [
        "\n".join(
            [
                f"## {heading}",
                "",
                about,
                "",
                "| Key | Value | Default | Meaning |",
                "|---|---|---|---|",
                *rows,
                "",
            ]
        ),
        *inner,
    ]


def reference(document: dict) -> str:
    definitions, seen = document["$defs"], {}
    parts = [INTRODUCTION, *sections("Top level", "", document, definitions, seen)]
    for name, settings in (PROTOCOLS | {"file.py:function": Custom}).items():
        parts += sections(
            f'`[protocol]`, `name = "{name}"`', "protocol.", definitions[settings.__name__], definitions, seen
        )
    return "\n".join(parts)


def files() -> dict[Path, str]:
    return {
        ROOT / "netsim" / "scenario.schema.json": json.dumps(schema(), indent=1, ensure_ascii=False) + "\n",
        ROOT / "docs" / "scenario.md": reference(schema()),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
