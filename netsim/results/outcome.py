"""One point's part of each results table."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]
Columns = dict[str, list[Any]]


@dataclass
class Outcome:
    run: int
    summary: Row
    tables: dict[str, Columns] = field(default_factory=dict)
    facts: Row = field(default_factory=dict)
    """Measurements for the audit of the formula."""
    models: dict[str, bytes] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    """Where it trained: nowhere, if it was only timed or another point had done its training."""
    metric: str | None = None
    """The column of its scores, if it has any."""
    read: dict[str, str] = field(default_factory=dict)
    """The checksums of the files that the user's code read as it ran."""


def columns(rows: list[Row]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
