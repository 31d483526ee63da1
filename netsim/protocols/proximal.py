"""FedProx (Li et al. 2020): local training is pulled toward the model that it began with."""

from typing import Annotated

import numpy as np
from pydantic import Field
from simpy import Event

from netsim.errors import InputError
from netsim.federation import LocalTraining, ProtocolSettings, Setup, Site, Stage, Value, Work


def pulled(gradient: np.ndarray, weights: np.ndarray, anchor: np.ndarray, mu: float) -> np.ndarray:
    return gradient + mu * (weights - anchor)


def require_gradients(stage: Stage, what: str) -> None:
    if stage.model.name == "rvfl":
        raise InputError(f"{what} corrects each gradient, and `rvfl` is solved in closed form, with none")


class Proximal(LocalTraining, ProtocolSettings):
    proximal: Annotated[float, Field(ge=0, strict=True)] = 0.0
    """FedProx's μ. Each agency's loss gains μ/2 times its squared distance from the model that it was given."""

    def train(self, agency: Site, model: Value, work: Work, anchor: Value | None = None) -> Event:
        if self.proximal:
            return agency.train(model, work, pulled, anchor or model, mu=self.proximal)
        return agency.train(model, work)

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        if self.proximal:
            require_gradients(stage, "protocol.proximal")
