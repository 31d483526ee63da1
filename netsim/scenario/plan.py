"""The [plan] table."""

from typing import Annotated, Literal

from pydantic import Field

from netsim.scenario.upgrades import Factor
from netsim.settings import Count, Duration, Keyword, Name, Settings


class PlanSettings(Settings):
    """The question that `netsim plan` answers. With no `evaluation.target`, the goal is to finish."""

    find: Annotated[Literal["bandwidth", "coordinator", "upgrade", "protocol"], Keyword] = "bandwidth"
    """The least bandwidth, the best coordinator, the most useful upgrade, or the best protocol."""
    within: Duration | None = None
    """The deadline. `bandwidth` needs this or `utilisation`."""
    utilisation: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The least share of the run that the sites which train must spend computing, on average."""
    confidence: Annotated[float, Field(ge=0.1, le=0.999)] = 0.9
    """The share of seeds in which the goal must be met."""
    seeds: Annotated[Count, Field(le=10_000)] | None = None
    """How many seeds to try: by default what `confidence` needs, 22 for 0.9. With 1, it is the scenario's alone."""
    site: Name | None = None
    """Narrows `bandwidth` or `upgrade` to this site's links and machine."""
    factor: Factor = 2.0
    """How many times faster an upgrade makes a link or a machine."""
