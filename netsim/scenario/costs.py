"""The [costs] table, and the prices that one site can have of its own."""

from typing import Annotated

from pydantic import Field

from netsim.settings import EnergyPerByte, Power, Settings

Price = Annotated[float, Field(ge=0, le=1e15)]


class Prices(Settings):
    price_per_gb: Price | None = None
    """For each GB that a site sends, in any currency."""
    price_per_hour: Price | None = None
    """For a site, from the start of the run, whether it works or waits."""


class Costs(Prices):
    """Prices that add `cost` and `energy_j` to the summary, and `cost_to_target` and `energy_to_target_j`."""

    energy_per_byte: EnergyPerByte | None = None
    """For each byte sent, from end to end."""
    compute_power: Power | None = None
    """What a site draws while it computes."""
