"""A study's results: flat pandas tables, the manifest and the trained models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from netsim.metrics import Metric, measures_of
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
    outages: pd.DataFrame
    folder: Path | None = None
    _models: Mapping[str, bytes] = field(default_factory=dict)
    _retime: "Callable[[Results], dict[str, Any]] | None" = None

    @property
    def findings(self) -> dict[str, Any]:
        """What timing runs again has shown: `causes`, `break_evens` and `over_tcp`. It is done when first asked for."""
        if "findings" not in self.manifest and self._retime:
            self.manifest["findings"] = self._retime(self)
        return self.manifest.get("findings", {})

    @property
    def over_tcp(self) -> dict[str, Any]:
        """The featured `run` of an `ideal` study: its `own_s`, and its `time_s` over TCP."""
        return self.findings.get("over_tcp", {})

    @property
    def measures(self) -> dict[str, Metric]:
        """The metrics that its runs may have been scored by."""
        return measures_of(self.manifest)

    def __getstate__(self) -> dict[str, Any]:
        # The scenario may hold functions that cannot be pickled.
        return vars(self) | {"_retime": None}

    @property
    def name(self) -> str:
        return self.manifest["name"]
