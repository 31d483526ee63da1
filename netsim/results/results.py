"""A study's results: flat pandas tables, the manifest and the trained models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from netsim.results.saved_models import SavedModels


@dataclass(repr=False, eq=False)
class Results(SavedModels):
    """Every table has a `run` column, which is the row of `summary` that it belongs to."""

    manifest: dict[str, Any]
    summary: pd.DataFrame
    metrics: pd.DataFrame
    transfers: pd.DataFrame
    compute: pd.DataFrame
    links: pd.DataFrame
    sites: pd.DataFrame
    classes: pd.DataFrame
    convergence: pd.DataFrame
    contributions: pd.DataFrame
    releases: pd.DataFrame
    stages: pd.DataFrame
    audit: pd.DataFrame
    folder: Path | None = None
    _models: Mapping[str, bytes] = field(default_factory=dict)
    _time_over_tcp: "Callable[[Results], dict[str, float]] | None" = None

    @property
    def over_tcp(self) -> dict[str, float]:
        """The featured `run` of an `ideal` study, and its `time_s` over TCP. It is timed when first asked for."""
        if "over_tcp" not in self.manifest and self._time_over_tcp:
            self.manifest["over_tcp"] = self._time_over_tcp(self)
        return self.manifest.get("over_tcp", {})

    def __getstate__(self) -> dict[str, Any]:
        # The scenario may hold functions that cannot be pickled.
        return vars(self) | {"_time_over_tcp": None}

    @property
    def name(self) -> str:
        return self.manifest["name"]
