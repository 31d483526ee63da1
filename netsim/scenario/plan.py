"""The [plan] table."""

from typing import Annotated, Literal

from pydantic import Field

from netsim.settings import Duration, Keyword, Name, Settings


class PlanSettings(Settings):
    """The question that `netsim plan` answers. With no `evaluation.target`, the goal is to finish."""

    find: Annotated[Literal["bandwidth", "coordinator", "upgrade", "protocol"], Keyword] = "bandwidth"
    """The least bandwidth, the best coordinator, the most useful upgrade, or the best protocol."""
    within: Duration | None = None
    """The deadline. `bandwidth` needs one."""
    site: Name | None = None
    """Narrows `bandwidth` or `upgrade` to this site's links and machine."""
    factor: Annotated[float, Field(gt=1)] = 2.0
    """How many times faster an upgrade makes a link or a machine."""
