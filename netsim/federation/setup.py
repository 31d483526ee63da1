"""What a protocol is given: the resolved sites, data and model of one run."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from netsim.data import Curation, Dataset, ReleasePolicy, Shard, usable
from netsim.errors import suggest
from netsim.federation.protocol import ProtocolSettings
from netsim.learning import Blueprint, ModelSettings, TrainingSettings
from netsim.metrics import METRICS, Metric
from netsim.network import Layout
from netsim.settings import Count, Duration, Keyword, Settings, keyword
from netsim.units import Speed
from netsim.usercode import UserFunction, function_or


def _metric_name(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f'it needs a metric\'s name or "my.py:metric"; {suggest(str(value), METRICS)}')
    # Any other name has to be an app's own, which the scenario as a whole checks.
    return name if (name := keyword(value)) in METRICS else value


class EvaluationSettings(Settings):
    """When the model is tested, and how good it has to be."""

    every: Count = 1
    """Rounds, updates or batches between evaluations. The final model is always evaluated."""
    every_steps: Count = 10
    """Optimizer steps between evaluations, for `centralized`, `local` and `movement`."""
    metric: Annotated[str | UserFunction, *function_or(_metric_name, [*METRICS, "my.py:metric"])] | None = (
        None
    )
    """`accuracy`, `rmse`, `loss`, `auc`, `dice`, `perplexity`, or `my.py:metric`, from outputs and targets to one
    number. For a Flower app, one of its own. It names the results' column. The default is `accuracy`, or `rmse`
    for amounts."""
    better: Annotated[Literal["higher", "lower"], Keyword] | None = None
    """The direction of a metric of your own or of a Flower app's, where netsim cannot tell it."""
    target: float | None = None
    """The value of the metric to reach, such as an accuracy from 0 to 1, or to get down to."""
    stop: bool = False
    """End at the target, so that rounds and epochs become caps."""
    until: Duration | None = None
    """A budget of simulated time, the same for every competitor."""

    @model_validator(mode="after")
    def _something_to_stop_at(self) -> Self:
        if self.stop and self.target is None:
            raise ValueError("`stop = true` needs a `target`")
        return self


@dataclass(frozen=True)
class Stage:
    protocol: ProtocolSettings
    model: ModelSettings
    blueprint: Blueprint
    training: TrainingSettings
    start: Literal["scratch", "weights", "features"]


@dataclass(frozen=True)
class Setup:
    seed: int
    layout: Layout
    stages: list[Stage]
    evaluation: EvaluationSettings
    speeds: dict[str, Speed]
    dataset: Dataset | None = None
    shards: dict[str, Shard] = field(default_factory=dict)
    policies: dict[str, ReleasePolicy] = field(default_factory=dict)
    curation: Curation | None = None
    flipped: dict[str, float] = field(default_factory=dict)
    """The agencies that reverse their updates, and how many times they magnify them."""
    metric: Metric = METRICS["accuracy"]

    @property
    def has_task(self) -> bool:
        """Whether there is data to learn from: the scenario's, or the protocol's own."""
        return self.dataset is not None or any(stage.protocol.brings_task for stage in self.stages)

    @cached_property
    def trainers(self) -> dict[str, int]:
        """The agencies that have samples to train on, with how many, or 0 where only the protocol knows."""
        if self.has_task and not self.dataset:
            return dict.fromkeys(self.layout.agencies, 0)
        counts = {name: usable(shard).count for name, shard in self.shards.items()}
        return {name: count for name, count in counts.items() if count}

    def stopping_at_target(self, stop: bool) -> "Setup":
        return replace(self, evaluation=self.evaluation.model_copy(update={"stop": stop}))


def seconds_per_sample(speed: Speed, blueprint: Blueprint) -> float:
    """For a rate in steps, that of a sample in a full batch. One in rounds does not say."""
    if speed.unit == "rounds/s":
        return math.nan
    if speed.unit == "steps/s":
        return 1 / speed.rate / blueprint.batch_size
    amount = {"samples/s": 1, "FLOP/s": blueprint.flops, "tokens/s": blueprint.tokens}[speed.unit]
    assert amount is not None
    return amount / speed.rate
