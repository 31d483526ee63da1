"""Typical access links. `docs/networks.md` gives the source of each figure."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from netsim.network.terms import Terms
from netsim.settings import keyword

# Uplink and downlink in bit/s, and the latency one way: half of the published round trip.
PRESETS = {
    "fibre": Terms(1e9, 1e9, latency=0.002),
    "lte": Terms(12e6, 12e6, latency=0.035),
    "low-orbit": Terms(14e6, 97e6, latency=0.0225),
    "geostationary": Terms(3.4e6, 18e6, latency=0.3),
}


def _spelling(text: Any) -> Any:
    name = keyword(text)
    return "fibre" if name == "fiber" else name


PresetName = Annotated[Literal["fibre", "lte", "low-orbit", "geostationary"], BeforeValidator(_spelling)]
