"""Differential privacy for each agency as a whole: DP-FedAvg (McMahan et al. 2018)."""

import logging
import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from netsim.errors import InputError
from netsim.federation import Answers, Federation, Process, Setup, Site, Stage, Value, until_up
from netsim.protocols.averaging import FederatedAveraging
from netsim.settings import Settings


class Privacy(Settings):
    """Each agency's change is clipped, and their sum gets Gaussian noise."""

    clip: Annotated[float, Field(gt=0, le=1e12, strict=True)]
    """The greatest length of one agency's change."""
    noise: Annotated[float, Field(ge=0, le=1e6, strict=True)]
    """The deviation of the noise on the sum, as a multiple of `clip`."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    """The δ at which ε is given."""


class PrivateAveraging(FederatedAveraging):
    fewest = 0  # a round with no answer gets its noise too

    def __init__(self, fed: Federation, settings: Any) -> None:
        super().__init__(fed, settings)
        self.privacy, self.masked = settings.privacy, settings.encryption == "masks"
        self.deviation, self.asked = self.privacy.noise * self.privacy.clip, 0
        self.earlier = [
            (each.fraction, each.privacy.noise, each.rounds) for each in _before(fed.setup, fed.stage)
        ]

    def choose(self, tag: str) -> Process:
        """Each by a chance of its own. No other takes the place of one that is out, as that would raise it."""
        fed, fraction = self.fed, self.settings.fraction
        if fraction < 1 and self.settings.deadline is None:
            yield from until_up(fed, 1)
        chances = fed.random("poisson").random(len(fed.agencies))
        asked = [agency for agency, chance in zip(fed.agencies, chances, strict=True) if chance < fraction]
        if fraction < 1:
            asked = list(filter(fed.is_up, asked)) or (asked if self.settings.deadline is not None else [])
        self.asked = len(asked)
        return asked

    def visit(self, agency: Site, model: Value) -> Process:
        update = yield from super().visit(agency, model)
        return self.clipped(agency, update, model, 1 / self.asked) if self.masked else update

    def merge(self, model: Value, answers: Answers) -> Value:
        server, means, noise_left = self.server, [], 1.0
        if answers and self.masked:
            means, noise_left = [answers.mean()], 1 - len(answers) / self.asked
        elif answers:
            # After any codec, which could make a change longer.
            means = [self.fed.average([self.clipped(server, update, model, 0) for update in answers.part()])]
        # By the expected count, since the real one would tell who took part.
        expected = self.settings.fraction * len(self.fed.agencies)
        keys = self.noise(server, noise_left) | {"count": len(answers), "expected": expected}
        return server.map(_moved, model, *means, kind="model", **keys)

    def columns(self, answers: int) -> dict[str, Any]:
        rounds = [*self.earlier, (self.settings.fraction, self.privacy.noise, self.turn)]
        return {"asked": self.asked, "answers": answers, "epsilon": epsilon(rounds, self.privacy.delta)}

    def clipped(self, site: Site, update: Value, model: Value, noise_share: float) -> Value:
        keys = self.noise(site, noise_share, "share") | {"clip": self.privacy.clip}
        return site.map(_clipped, update, model, kind="difference", samples=1, **keys)

    def noise(self, site: Site, share: float, purpose: str = "rest") -> dict[str, Any]:
        """The parameters of noise with this share of the variance."""
        seed = int(self.fed.random("noise", purpose, site.name).integers(2**63))
        return {"deviation": self.deviation * math.sqrt(share), "seed": seed}


def _noise(deviation: float, seed: int, length: int) -> np.ndarray | float:
    return deviation and np.random.default_rng(seed).normal(0, deviation, length)


def _clipped(update: np.ndarray, model: np.ndarray, clip: float, deviation: float, seed: int) -> np.ndarray:
    change = update.astype(float) - model
    return change * (clip / max(clip, math.sqrt(np.square(change).sum()))) + _noise(
        deviation, seed, len(model)
    )


def _moved(
    model: np.ndarray, *mean: np.ndarray, count: int, expected: float, deviation: float, seed: int
) -> np.ndarray:
    return model + (count * sum(mean) + _noise(deviation, seed, len(model))) / expected


def epsilon(rounds: Iterable[tuple[float, float, int]], delta: float) -> float:
    """By Rényi accounting, of so many rounds at each `(chance of being drawn, noise, count)`."""
    from dp_accounting import rdp

    spent = [(*_renyi(chance, noise), count) for chance, noise, count in rounds]
    return float(rdp.compute_epsilon(spent[0][0], sum(each * count for _, each, count in spent), delta)[0])


@lru_cache
def _renyi(chance: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The orders, and one round's divergence at each."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, rdp

    # It warns of each order that it leaves out, which can only raise ε.
    logging.getLogger("absl").addFilter(_is_not_about_an_order)
    accountant = rdp.RdpAccountant()
    accountant.compose(PoissonSampledDpEvent(chance, GaussianDpEvent(noise)))
    return accountant.orders, accountant.rdp


def _is_not_about_an_order(record: logging.LogRecord) -> bool:
    return "Excluding this order" not in record.getMessage()


def refuse_leaks(settings: Any) -> None:
    """What ε would not cover."""
    reasons = {
        "`quorum`: a draw may have fewer agencies, and one answer could shut out another": settings.quorum,
        "`select`: ε counts on each agency being drawn by chance alone": settings.select != "random",
        "`aggregate`: the noise is sized for a sum": settings.aggregate != "mean",
        "`exchange`: raw samples would leave with no noise": settings.exchange,
        f'`{settings.encryption}`: the coordinator could not scale the sum or add noise; use "masks"': settings.scheme,
    }
    if reason := next((reason for reason, applies in reasons.items() if applies), None):
        raise ValueError(f"`privacy` cannot be combined with {reason}")


def check_privacy(setup: Setup, stage: Stage) -> None:
    if stage.blueprint.length > stage.blueprint.parameters:
        raise InputError(
            f"protocol.privacy: `{stage.blueprint.name}` has buffers, such as BatchNorm's statistics, which would "
            "give the data away if exact and break the model if noisy; use GroupNorm or LayerNorm"
        )
    if public := next((each for each in _before(setup, stage) if not getattr(each, "privacy", None)), None):
        raise InputError(
            f"protocol.privacy: the earlier stage `{public.name}` learns from the same data with none, so no ε holds"
        )


def _before(setup: Setup, stage: Stage) -> list[Any]:
    return [each.protocol for each in takewhile(lambda other: other is not stage, setup.stages)]
