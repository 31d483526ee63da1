"""Results of earlier formats, as today's."""

from typing import Any

FORMAT = 2

# Format 1 knew its protocols by name alone.
_TRAITS = {"local": ["baseline"], "centralized": ["pooled", "roundless"], "one-shot": ["roundless"]}


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    return {"traits": _TRAITS} | manifest
