"""Flavor 1, synchronized online federation (Verma et al., section 4.1): federated averaging."""

from typing import Literal, Self

from pydantic import model_validator

from netsim.federation import Federation, Process, Setup, Stage
from netsim.protocols.aggregation import Aggregation
from netsim.protocols.averaging import Averaging, FederatedAveraging
from netsim.protocols.privacy import Privacy, PrivateAveraging, check_privacy, refuse_leaks
from netsim.protocols.proximal import Proximal


class Synchronized(Aggregation, Averaging, Proximal):
    """Flavor 1. Each round: model down, local training, model up, and an average weighted by shard size."""

    name: Literal["synchronized"]
    privacy: Privacy | None = None
    """Differential privacy for each agency as a whole. It adds the column `epsilon`."""

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if self.privacy:
            refuse_leaks(self)
        return self

    @property
    def fewest_masked(self) -> int:
        # To drop the round of a lone agency would let its presence decide whether another counts.
        return 1 if self.privacy else super().fewest_masked

    def merged_at_once(self, setup: Setup) -> int:
        return self.awaited(setup)

    def run(self, fed: Federation) -> Process:
        return (PrivateAveraging if self.privacy else FederatedAveraging)(fed, self).run()

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        if self.privacy:
            check_privacy(setup, stage)
