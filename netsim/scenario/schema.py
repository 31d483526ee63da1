"""The tables of a scenario. Each package brings the settings that are its own; here they are put together."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from netsim.data import Curation, DataSettings, Quality, ReleasePolicy
from netsim.errors import suggest
from netsim.federation import ProtocolSettings
from netsim.federation.setup import EvaluationSettings
from netsim.learning import ModelSettings, TrainingSettings
from netsim.metrics import METRICS
from netsim.network import MAX_AGENCIES, NetworkSettings, OutageSettings, SiteLink, ThroughputLimit
from netsim.protocols import AnyProtocol
from netsim.scenario.costs import Costs, Prices
from netsim.scenario.plan import PlanSettings
from netsim.scenario.upgrades import Upgrade
from netsim.settings import Count, Duration, Keyword, Name, Settings, Size, Speed, Spread


class SiteSettings(Prices, SiteLink):
    """One agency's own settings, which replace the common ones."""

    samples: Annotated[int, Field(ge=0)] | None = None
    """How many of the training samples it holds. The other agencies share the rest."""
    compute: Speed | None = None
    """Its compute rate."""
    processing: ThroughputLimit | None = None
    """The most that it can send and receive in all."""
    release: ReleasePolicy | None = None
    """Which of its raw samples may leave it."""
    quality: Quality | None = None
    """How its data is poorer than the others'."""


class Agencies(Settings):
    """The sites that hold data."""

    count: Annotated[Count, Field(le=MAX_AGENCIES)] | None = None
    """How many there are, named `a1`, `a2` and so on."""
    names: Annotated[list[Name], Field(min_length=1, max_length=MAX_AGENCIES)] | None = None
    """Their names, in place of `count`."""
    compute: Spread[Speed] | None = None
    """Training passes of one sample per second, or FLOP/s. For a Flower app, also `s/round`."""
    processing: ThroughputLimit | None = None
    """The most that each can serialize, shared by all that it sends and receives; unlimited by default."""
    release: ReleasePolicy | None = None
    """Which raw samples may leave an agency that has no policy of its own."""
    site: dict[str, SiteSettings] = Field(default_factory=dict)
    """Settings for single agencies, by name."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.names and self.count not in (None, len(self.names)):
            raise ValueError(f"`count` is {self.count} but `names` lists {len(self.names)}; give one of them")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"`names` lists `{name}` twice")
        return self

    def listed(self) -> list[str] | None:
        return self.names or ([f"a{number}" for number in range(1, self.count + 1)] if self.count else None)


class Coordinator(Prices):
    """The site that collects data or models."""

    node: Name | None = None
    """`hub` on a star, which holds no data. Name an agency for the paper's Agency 1."""
    compute: Speed | None = None
    """By default its own rate if it is an agency, else the fastest agency's."""
    processing: ThroughputLimit | None = None
    """The most that it can send and receive in all. The default is as for `compute`."""
    curation: Curation | None = None
    """What it does to the raw samples that it receives."""


class Traffic(Settings):
    """A background transfer. With no `[protocol]`, these are the whole run."""

    src: Name
    """The sender."""
    dst: Name
    """The receiver."""
    size: Size
    """How much is sent."""
    start: Duration = 0.0
    """When it starts."""


class LaterStage(Settings):
    """A stage that follows the scenario's own protocol, on the same clock and data."""

    protocol: AnyProtocol
    """Its protocol, with the same keys as `[protocol]`."""
    model: ModelSettings | None = None
    """A new model. By default the stage goes on with the earlier one."""
    training: TrainingSettings | None = None
    """By default, as in the stage before."""
    start: Annotated[Literal["weights", "features", "scratch"], Keyword] | None = None
    """From the earlier model's `weights`, or on its frozen `features`, the default with a new `model`."""


class Output(Settings):
    """What is kept."""

    trace: bool = True
    """False leaves out the `transfers` and `compute` tables."""
    model: bool = True
    """False does not keep the trained models."""


class Scenario(Settings):
    """One run: the sites, their network, the data, the model and the way of learning."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes the graph, the split, the partition, the initial model and the batches."""
    agencies: Agencies = Field(default_factory=Agencies)
    coordinator: Coordinator = Field(default_factory=Coordinator)
    network: NetworkSettings
    data: DataSettings | None = None
    model: ModelSettings | None = None
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    protocol: AnyProtocol | None = None
    stage: list[LaterStage] = Field(default_factory=list)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    traffic: list[Traffic] = Field(default_factory=list)
    outage: list[OutageSettings] = Field(default_factory=list)
    upgrade: list[Upgrade] = Field(default_factory=list)
    costs: Costs = Field(default_factory=Costs)
    output: Output = Field(default_factory=Output)
    plan: PlanSettings | None = None

    @model_validator(mode="after")
    def _metric_is_known(self) -> Self:
        metric, of_an_app = self.evaluation.metric, any(each.brings_task for each in self.protocols)
        if isinstance(metric, str) and metric not in METRICS and not of_an_app:
            raise ValueError(
                f'evaluation.metric = "{metric}": it needs a metric\'s name or "my.py:metric"; '
                + suggest(metric, METRICS)
            )
        if self.evaluation.better and not (metric and (of_an_app or not isinstance(metric, str))):
            raise ValueError("[evaluation]: `better` applies only to a `metric` of your own")
        return self

    @property
    def protocols(self) -> list[ProtocolSettings]:
        return [*filter(None, [self.protocol]), *(stage.protocol for stage in self.stage)]
