"""The trained models of a study's results."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from netsim.errors import InputError, suggest
from netsim.results.model_files import EXTRACTOR, UNKNOWN_MODEL, by_owner, description_file


class SavedModels:
    manifest: dict[str, Any]
    summary: pd.DataFrame
    sites: pd.DataFrame
    stages: pd.DataFrame
    folder: Path | None
    _models: Mapping[str, bytes]

    def model(self, run: int = 0, agency: str | None = None) -> dict[str, np.ndarray]:
        """A run's final model, as arrays under the names of its `state_dict`.

        Where each agency ends with its own model, `agency` picks one, and the default is the first.
        The frozen model under a chain's last stage is that of `"extractor"`.
        """
        models = by_owner(self._file(self._model_file(run)))
        return models[self._owner(run, agency, models)]

    def predict(
        self,
        rows: Any,
        run: int = 0,
        agency: str | None = None,
        *,
        model: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    ) -> np.ndarray:
        """The class, or the target in its own units, that a run's final model gives each of these raw rows.

        `rows` is a DataFrame or a table's path, whose columns are found by name, or an array of samples.
        `agency` is as for `model`, except that by default an ensemble predicts as a whole.
        For a module of your own, `model` is the function that builds it; for two, the extractor's comes first.
        """
        from netsim.results import prediction

        file = self._model_file(run)
        if self.manifest["format"] < 2:
            raise InputError("these results were saved without their models' scaling; run the scenario again")
        if self.stages.loc[self.stages["run"] == run, "model"].eq(UNKNOWN_MODEL).any():
            raise InputError(
                "only the app knows its model's inputs; load the arrays of `results.model()` into it"
            )
        description = prediction.read_description(self._file(description_file(file)), description_file(file))
        models = by_owner(self._file(file))
        extractor = models.pop(EXTRACTOR) if len(description.architectures) > 1 else None
        if description.ensemble and agency is None:
            return prediction.predict(description, rows, "", list(models.values()), extractor, model)
        owner = self._owner(run, agency, models)
        return prediction.predict(description, rows, owner, [models[owner]], extractor, model)

    def _model_file(self, run: int) -> str:
        files = self.summary.set_index("run").get("model_file")
        if files is None or not isinstance(file := files.get(run), str):
            raise InputError(
                f"run {run} kept no model: it failed, was timing only, had output.model = false, "
                "or is of a Flower app in which no strategy made one"
            )
        return file

    def _file(self, name: str) -> bytes:
        if not self.folder:
            return self._models[name]
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"{self.folder / name} cannot be read: {error.strerror}") from None

    def _owner(self, run: int, agency: str | None, owners: Collection[str]) -> str:
        if agency is None:
            nodes = self.sites.loc[self.sites["run"] == run, "node"]
            return next((node for node in nodes if node in owners), min(owners))
        if agency not in owners:
            mend = suggest(agency, owners) if any(owners) else "it has one model for all"
            raise InputError(f"run {run} has no model of `{agency}`; {mend}")
        return agency
