"""Ring all-reduce of each round's change. With a server optimizer, it is DiLoCo (Douillard et al. 2023)."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator
from simpy import Event

from netsim.errors import InputError
from netsim.federation import (
    Compression,
    Federation,
    Process,
    Rounds,
    Setup,
    Site,
    Stage,
    Value,
    Work,
    Workload,
    training,
)
from netsim.protocols.proximal import Proximal
from netsim.protocols.server_optimizers import ServerOptimizer


class Ring:
    """Each site sends only to the next: 2(n − 1) slices, each an n-th of the whole."""

    def __init__(self, fed: Federation, sites: Sequence[Site]) -> None:
        self._fed, self._sites = fed, sites
        self._places = {site: place for place, site in enumerate(sites)}
        self._inboxes: defaultdict[Hashable, Event] = defaultdict(fed.env.event)

    def mean(self, site: Site, difference: Value, tag: Hashable) -> Process:
        """That of all the sites' differences of this `tag`, weighted by samples. Each gets the very same numbers."""
        count, place = len(self._sites), self._places[site]
        if count == 1:
            return difference
        parts = site.split(difference, count)
        for step in range(2 * (count - 1)):
            sent, heard = (place - step) % count, (place - step - 1) % count
            if step == count - 1:
                # This slice is complete. Its owner must go on with what the others will decode.
                parts[sent] = yield site.encode(parts[sent])
            part = yield from self._pass_on(place, parts[sent], (tag, step))
            parts[heard] = self._fed.average([part, parts[heard]]) if step < count - 1 else part
        return site.join(parts, kind="difference")

    def _pass_on(self, place: int, part: Value, tag: Hashable) -> Process:
        """Send to the next site, and return what the one before has sent."""
        following = (place + 1) % len(self._sites)
        sending = self._sites[place].send(self._sites[following], part, upload=True)
        sending.callbacks.append(self._inboxes[following, tag].trigger)
        heard = yield self._inboxes[place, tag]
        del self._inboxes[place, tag]
        return heard


def all_reduce(fed: Federation, settings: "AllReduce") -> Process:
    def learn(agency: Site) -> Process:
        model = own = fed.initial_model()
        for turn in range(settings.rounds):
            if work := rest if turn else settings.local:
                own = yield settings.train(agency, own, work, model)
            agreed = fed.start(agree(agency, model, own, turn))
            if early and turn + 1 < settings.rounds:
                ahead = yield settings.train(agency, own, early, model)
                model = yield agreed
                own = fed.apply(model, [(1, own, ahead)])
            else:
                model = own = yield agreed

    def agree(agency: Site, model: Value, own: Value, turn: int) -> Process:
        mean = yield from ring.mean(agency, agency.combine([own, model], [1, -1], "difference"), turn)
        model = settings.stepped(fed, agency, model, agency.combine([mean, model], [1, 1], "model"))
        fed.report(agency, model, common=True)
        return model

    (early, rest), ring = settings.parts_of_a_round, Ring(fed, fed.agencies)
    yield fed.all(learn(agency) for agency in fed.agencies)


class AllReduce(Compression, ServerOptimizer, Proximal):
    """No coordinator. Each round: local training, and a ring of the agencies that averages their changes."""

    name: Literal["all-reduce"]
    rounds: Rounds = 10
    """The number of rounds."""
    overlap: StrictBool | Annotated[int, Field(ge=0, strict=True)] = False
    """The next round's steps that are taken while the ring runs, and so without its result. True is all of them."""

    coordinated = False
    downloads = False

    @model_validator(mode="after")
    def _fits_a_ring(self) -> Self:
        if self.overlap is not True and self.overlap > self.local.steps:
            raise ValueError(
                f"`overlap` = {self.overlap:,} needs at least as many `local_steps`; true is a whole round"
            )
        return self

    @property
    def parts_of_a_round(self) -> tuple[Work | None, Work | None]:
        """The work beside the ring of the round before, and the work after it."""
        if self.overlap is True or 0 < self.overlap == self.local.steps:
            return self.local, None
        if self.overlap:
            return Work(steps=self.overlap), Work(steps=self.local.steps - self.overlap)
        return None, self.local

    def run(self, fed: Federation) -> Process:
        return all_reduce(fed, self)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        count = len(setup.trainers)
        ring = Workload(messages=2 * count * (count - 1), bytes=2 * (count - 1) * stage.blueprint.size)
        return (training(setup, stage, self.local) + ring) * self.rounds

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        setup.layout.require_routes(pairwise(setup.trainers))
        if len(setup.trainers) > stage.blueprint.length:
            raise InputError(
                f"a ring of {len(setup.trainers):,} agencies needs a slice for each, and the model has only "
                f"{stage.blueprint.length:,} numbers"
            )
        if any(codec.feedback for codec in self.chain()):
            raise InputError(
                "protocol.compression: a ring codes each partial sum again, so a codec with feedback, such as "
                '`top-k`, would drop what the others have added for good; use "int8" or "int4"'
            )
