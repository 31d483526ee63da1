"""Federated averaging (McMahan et al. 2017), as the steps that its variants change."""

from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from netsim.errors import InputError, RunError
from netsim.federation import (
    Answers,
    Compression,
    Encryption,
    Exchange,
    Federation,
    LocalTraining,
    Process,
    Rounds,
    Setup,
    Site,
    Stage,
    Value,
    Workload,
    check_exchange,
    choice_or_function,
    drawn_count,
    exchange,
    until_up,
    visiting,
)
from netsim.protocols.selection import Oort, Selector
from netsim.protocols.server_optimizers import ServerOptimizer
from netsim.settings import Count, Duration
from netsim.units import show


class FederatedAveraging:
    """Between a `server` and its `members`, which by default are the coordinator and all the agencies."""

    def __init__(
        self, fed: Federation, settings: Any, server: Site | None = None, members: list[Site] | None = None
    ) -> None:
        self.fed, self.settings, self.local = fed, settings, settings.local
        self.server, self.members = server or fed.coordinator, members
        self.selector, self.turn = settings.selector(fed), 0

    def run(self) -> Process:
        fed, settings, answered = self.fed, self.settings, 0
        yield from exchange(fed, settings.exchange)
        model = self.start()
        while self.turn < settings.rounds:
            model, answers = yield from self.round(model)
            self.turn, answered = self.turn + 1, answered + answers
            fed.record(model, **self.columns(answers))
        if not answered and settings.deadline is not None:
            who = "too few agencies answered" if self.fewest > 1 else "no agency answered"
            raise RunError(
                f"{who} any round within protocol.deadline = {show(settings.deadline, 's')}; "
                "raise it, or set `quorum` to wait for answers"
            )

    def round(self, model: Value, tag: str = "") -> Process:
        """The new model, and how many answers are in it."""
        fed, settings = self.fed, self.settings
        asked = yield from self.choose(tag)
        visits, began = {agency: self.visit(agency, model) for agency in asked}, fed.now
        answers = yield fed.collect(
            visits, settings.deadline, settings.quorum, self.server, settings.fewest_masked
        )
        if self.selector:
            self.selector.learn(asked, answers, fed.now - began)
        if len(answers) < self.fewest:
            return model, 0
        return settings.stepped(fed, self.server, model, self.merge(model, answers)), len(answers)

    @cached_property
    def fewest(self) -> int:
        """The answers without which a round is skipped."""
        return (
            self.settings.fewest_masked
            if self.settings.encryption == "masks"
            else self.settings.fewest_merged
        )

    def start(self) -> Value:
        return self.fed.initial_model()

    def choose(self, tag: str) -> Process:
        fed, settings, members = self.fed, self.settings, self.members or self.fed.agencies
        waits = settings.quorum or settings.deadline is None
        if waits and (settings.fraction < 1 or self.selector):
            yield from until_up(fed, self.needed(members), members)
        if not self.selector:
            return fed.sample(settings.fraction, members, tag)
        chosen = self.selector.choose(members, settings.fraction, tag)
        if waits and len(chosen) < (needed := self.needed(chosen)):
            raise RunError(f"protocol.select chose {len(chosen):,}, and a round needs {needed:,} answers")
        return chosen

    def needed(self, asked: list[Site]) -> int:
        """The answers that a round waits for. Under masks, the server's own hides no other from it."""
        own = self.settings.encryption == "masks" and self.server in asked
        return max(self.settings.quorum or 0, self.fewest + own)

    def visit(self, agency: Site, model: Value) -> Process:
        """What the agency is to upload."""
        yield self.server.send(agency, model, False)
        return (yield self.settings.train(agency, model, self.local))

    def merge(self, model: Value, answers: Answers) -> Value:
        """Where the answers would take the model."""
        return self.settings.merged(self.server, answers)

    def columns(self, answers: int) -> dict[str, Any]:
        return {} if self.settings.deadline is None else {"answers": answers}


class Averaging(Encryption, Compression, Exchange, LocalTraining, ServerOptimizer):
    """The keys of every protocol that has rounds of a server and its agencies."""

    rounds: Rounds = 10
    """The number of rounds."""
    deadline: Duration | None = None
    """A round closes this long after it began. With too few answers and no `quorum`, it is skipped."""
    quorum: Count | None = None
    """The answers that a round waits for, even past its deadline. With no deadline it closes on them."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of agencies drawn for each round, from those that are up."""
    select: Annotated[Any, *choice_or_function("random", "oort")] = "random"
    """How they are drawn. `my.py:select` takes `(candidates, count, random)`, and returns some of the candidates."""

    @model_validator(mode="after")
    def _can_average(self) -> Self:
        if self.select == "oort" and self.fraction == 1:
            raise ValueError("`oort` chooses some of the agencies, so it needs a `fraction` below 1")
        self.require_sums()
        return self

    @property
    def fewest_merged(self) -> int:
        return 1

    def selector(self, fed: Federation) -> Selector | None:
        if self.select == "random":
            return None
        return Selector(fed, Oort() if self.select == "oort" else self.select.load(), self.needs_values)

    @property
    def needs_values(self) -> bool:
        return self.select == "oort" or (self.select != "random" and "loss" in self.select.mentions)

    @property
    def waits_for_absent_s(self) -> float | None:
        if self.deadline is None and (self.quorum or self.fraction < 1 or self.select != "random"):
            return 0
        return self.deadline

    def at_once(self, agencies: int) -> int:
        return drawn_count(self.fraction, agencies)

    def asked(self, setup: Setup) -> int:
        """How many a round of the coordinator's asks."""
        return self.at_once(len(setup.layout.agencies if self.exchange else setup.trainers))

    def awaited(self, setup: Setup) -> int:
        """How many answers it is content with."""
        return self.quorum or self.asked(setup)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        keys = Workload(messages=7, jobs=1) if self.encryption == "masks" else Workload()
        return (visiting(setup, stage, self.local) + keys) * self.rounds * self.at_once(len(setup.trainers))

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        super().check(setup, stage, timing_only)
        check_exchange(setup, self.exchange)
        self.check_encryption(setup.layout, timing_only)
        self.check_masks(self.asked(setup), setup.layout.coordinator in setup.trainers)
        if self.quorum and self.quorum > (asked := self.asked(setup)):
            raise InputError(f"protocol.quorum = {self.quorum}, but a round asks only {asked} agencies")
        if timing_only and self.needs_values:
            raise InputError(
                f"protocol.select = {self.select} chooses by the agencies' losses, and a timing-only run has none"
            )
