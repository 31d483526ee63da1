"""SCAFFOLD (Karimireddy et al. 2020), with the paper's option II for the control variates."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from netsim.errors import InputError
from netsim.federation import Answers, Federation, Process, Setup, Site, Stage, Value, Workload, sending
from netsim.protocols.averaging import Averaging, FederatedAveraging
from netsim.protocols.proximal import require_gradients


class ControlledAveraging(FederatedAveraging):
    """An agency's control estimates its own gradient. The server's is their mean, weighted by samples."""

    def start(self) -> Value:
        self.control = self.zeros(self.server)
        return super().start()

    def visit(self, agency: Site, model: Value) -> Process:
        control, training = self.control, self.fed.stage.training
        yield self.fed.all(self.server.send(agency, value, False) for value in (model, control))
        if "control" not in agency.state:
            agency.state["control"] = self.zeros(agency)
        rate = training.step_size * training.rate_share(self.turn, self.settings.rounds)
        rates = rate * self.local.step_count(agency.drawn, agency.samples, training.batch_size)
        update = yield agency.train(model, self.local, _corrected, control, agency.state["control"])
        keys: dict = {"kind": "state", "length": control.length, "rates": rates}
        return update, agency.map(_control_change, update, model, control, **keys)

    def merge(self, model: Value, answers: Answers) -> Value:
        # Only now, so that the server's control stays the mean of theirs whoever drops out.
        for agency, (_, change) in answers.items():
            agency.state["control"] = agency.combine([agency.state["control"], change], [1, 1])
        change = answers.mean(1)
        share = change.samples / sum(agency.samples for agency in self.fed.agencies)
        self.control = self.server.combine([self.control, change], [1, share])
        return answers.mean()

    def zeros(self, site: Site) -> Value:
        count = self.fed.stage.blueprint.parameters
        return site.map(np.zeros, kind="state", length=count, shape=count)


def _corrected(gradient: np.ndarray, weights: np.ndarray, common: np.ndarray, own: np.ndarray) -> np.ndarray:
    return gradient + common - own


def _control_change(update: np.ndarray, model: np.ndarray, common: np.ndarray, rates: float) -> np.ndarray:
    # A schedule can take the rate down to zero, where nothing moves.
    return (model - update)[: len(common)] / max(rates, np.finfo(model.dtype).tiny) - common


class Scaffold(Averaging):
    """`synchronized`, with each gradient corrected for its agency's drift. That doubles what is sent each way."""

    name: Literal["scaffold"]

    @model_validator(mode="after")
    def _can_keep_control(self) -> Self:
        if self.scheme:
            raise ValueError(
                f"the coordinator scales the control variate, and under `{self.encryption}` it can only add; "
                'use encryption = "masks"'
            )
        return self

    def run(self, fed: Federation) -> Process:
        return ControlledAveraging(fed, self).run()

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        controls = sending(stage, 2 * self.rounds * self.at_once(len(setup.trainers)))
        return super().estimate_work(setup, stage) + controls

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        require_gradients(stage, "`scaffold`")
        if not timing_only and (stage.training.optimizer != "sgd" or stage.training.momentum):
            raise InputError(
                "`scaffold` reads an agency's mean gradient off how far it moved, which only plain SGD allows; "
                'set training.optimizer = "sgd", with no momentum'
            )
