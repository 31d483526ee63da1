"""Server optimizers, which take the round's change as a gradient (Hsu et al. 2019; Reddi et al. 2021)."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from netsim.federation import Federation, ProtocolSettings, Site, Value
from netsim.settings import Keyword

RATES = {"sgd": 1.0, "momentum": 1.0, "nesterov": 0.7, "adam": 0.01, "yogi": 0.01}
MOMENTUM = 0.9
BETA_2, TAU = 0.99, 1e-3
_MOMENTS = "server optimizer"


def server_step(
    fed: Federation,
    site: Site,
    model: Value,
    target: Value,
    rule: str,
    rate: float | None = None,
    momentum: float = MOMENTUM,
) -> Value:
    """The model after one step toward `target`, whose buffers and samples it takes. The site keeps the moments."""
    rate, count = rate or RATES[rule], fed.stage.blueprint.parameters
    if rule == "sgd" and rate == 1:
        return target
    earlier = [site.state[_MOMENTS]] if _MOMENTS in site.state else []
    keys: dict = {"rule": rule, "momentum": 0 if rule == "sgd" else momentum, "count": count}
    length = count * (2 if rule in ("adam", "yogi") else 1)
    moments = site.state[_MOMENTS] = site.map(_moments, target, model, *earlier, length=length, **keys)
    return site.map(_moved, target, model, moments, kind="model", rate=rate, **keys)


def _moments(
    target: np.ndarray, model: np.ndarray, *earlier: np.ndarray, rule: str, momentum: float, count: int
) -> np.ndarray:
    change = (target - model)[:count]
    if rule not in ("adam", "yogi"):
        return change + momentum * sum(earlier)
    mean, square = np.split(earlier[0], 2) if earlier else (0, 0)
    gap = square - change**2
    square = square - (1 - BETA_2) * (gap if rule == "adam" else change**2 * np.sign(gap))
    return np.concatenate([momentum * mean + (1 - momentum) * change, square])


def _moved(
    target: np.ndarray,
    model: np.ndarray,
    moments: np.ndarray,
    rule: str,
    momentum: float,
    count: int,
    rate: float,
) -> np.ndarray:
    direction = moments[:count]
    if rule == "nesterov":
        direction = (target - model)[:count] + momentum * direction
    elif rule in ("adam", "yogi"):
        direction = direction / (np.sqrt(moments[count:]) + TAU)
    return np.concatenate([model[:count] + rate * direction, target[count:]])


class ServerOptimizer(ProtocolSettings):
    server_optimizer: Annotated[Literal["sgd", "momentum", "nesterov", "adam", "yogi"], Keyword] = "sgd"
    """How the merged change moves the model. `sgd` at a rate of 1 adds it as it is."""
    server_learning_rate: Annotated[float, Field(gt=0)] | None = None
    """By default 1 for `sgd` and `momentum`, 0.7 for `nesterov`, and 0.01 for `adam` and `yogi`."""
    server_momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """That of any server optimizer but `sgd`. The default is 0.9."""

    @model_validator(mode="after")
    def _can_step(self) -> Self:
        if self.server_momentum is not None and self.server_optimizer == "sgd":
            raise ValueError('`server_momentum` needs a `server_optimizer`, such as "momentum"')
        if self.scheme and (self.server_optimizer != "sgd" or self.server_learning_rate not in (None, 1)):
            raise ValueError(
                f"a server optimizer needs the mean in the clear, and under `{self.scheme.name}` the coordinator "
                'can only add; use encryption = "masks"'
            )
        return self

    def stepped(self, fed: Federation, site: Site, model: Value, target: Value) -> Value:
        momentum = MOMENTUM if self.server_momentum is None else self.server_momentum
        return server_step(
            fed, site, model, target, self.server_optimizer, self.server_learning_rate, momentum
        )
