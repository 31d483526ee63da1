"""The federation as a user's own protocol gets it: the same calls, with the usual mistakes named.

The worst is a model that is used where it never arrived, since that gives too short a time and no error.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from simpy import Event

from netsim.federation.federation import Federation
from netsim.federation.sites import Site
from netsim.federation.values import Value
from netsim.federation.work import Work


def _expect(value: object, kind: type, what: str) -> None:
    if not isinstance(value, kind):
        hint = "; is a `yield` missing?" if isinstance(value, Event) else ""
        hint = "; does each task `return` its model?" if value is None and kind is Value else hint
        raise TypeError(f"it needs {what}, not {type(value).__name__}{hint}")


class CheckedSite(Site):
    _fed: "CheckedFederation"

    def send(self, to: Site, model: Value) -> Event:
        _expect(to, Site, "a site, such as fed.site(name)")
        self._require(model)
        return super().send(to, model)

    def transmit(self, to: Site, size: float, kind: str, value: Any = None) -> Event:
        _expect(to, Site, "a site, such as fed.site(name)")
        transfer = super().transmit(to, size, kind, value)
        if isinstance(value, Value) and value.serial in self._fed.places:
            transfer.callbacks.append(lambda _: self._fed.places[value.serial].add(to))
        return transfer

    def train(self, model: Value, work: Work) -> Event:
        _expect(work, Work, "work, such as settings.local or netsim.Work(steps=5)")
        if sum(map(bool, work)) != 1 or not all(isinstance(amount, int) and amount >= 0 for amount in work):
            raise ValueError(f"{work} needs one whole number above zero")
        self._require(model)
        job: Any = super().train(model, work)
        job.callbacks.append(lambda done: self._fed.places.update({done.value.serial: {self}}))
        return job

    def _require(self, model: Value) -> None:
        _expect(model, Value, "a model")
        if self not in self._fed.places.get(model.serial, (self,)):
            raise ValueError(
                f"{self.name} does not have this model, or all of its parts; `yield` a `send` to it first"
            )


class CheckedFederation(Federation):
    site_type = CheckedSite

    @cached_property
    def places(self) -> dict[int, set[Site]]:
        """The sites that hold each model, by its serial number. The initial model is everywhere."""
        return {}

    def average(self, updates: Sequence[Value]) -> Value:
        _expect(updates, Sequence, "a list of models")
        if not updates:
            raise ValueError("there are no models to average")
        self._expect_models(updates)
        return self._made_from(super().average(updates), updates)

    def apply(self, model: Value, changes: Sequence[tuple[float, Value, Value]]) -> Value:
        parts = [model, *(handle for _, *pair in changes for handle in pair)]
        self._expect_models(parts)
        if any(part.sealed for part in parts):
            raise ValueError("encrypted models can only be averaged")
        return self._made_from(super().apply(model, changes), parts)

    def record(self, model: Value | Sequence[Value], step: float | None = None, **columns: Any) -> None:
        self._expect_models(model if isinstance(model, Sequence) and model else [model])
        super().record(model, step, **columns)

    def _expect_models(self, models: Sequence[Any]) -> None:
        for model in models:
            _expect(model, Value, "a model")

    def _made_from(self, model: Value, parts: Sequence[Value]) -> Value:
        """Any site that holds all the parts can make the model."""
        if held := [self.places[part.serial] for part in parts if part.serial in self.places]:
            self.places[model.serial] = set.intersection(*held)
        return model
