"""The [costs] table."""

from typing import Annotated

from pydantic import Field

from netsim.settings import EnergyPerByte, Power, Settings


class Costs(Settings):
    """Prices that add the columns `energy_j` and `cost` to the summary."""

    energy_per_byte: EnergyPerByte | None = None
    """For each byte sent, from end to end."""
    compute_power: Power | None = None
    """What a site draws while it computes."""
    price_per_gb: Annotated[float, Field(ge=0)] | None = None
    """For each GB sent, in any currency."""
