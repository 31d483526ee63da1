"""Federated averaging in two tiers (Liu et al. 2020): groups average often, and the coordinator seldom."""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from netsim.errors import InputError, some
from netsim.federation import Federation, Process, Rounds, Setup, Site, Stage, Value, Workload
from netsim.protocols.aggregation import Aggregation
from netsim.protocols.averaging import Averaging, FederatedAveraging
from netsim.protocols.proximal import Proximal
from netsim.settings import LIST, ONE, Count, Duration, Name, by_form

_Group = Annotated[list[Name], Field(min_length=1)]


class Hierarchy(FederatedAveraging):
    """The coordinator's agencies are the leaders, and a leader's training is its group's rounds."""

    def __init__(self, fed: Federation, settings: "Hierarchical") -> None:
        super().__init__(fed, settings.tier(settings.asked(fed.setup), fraction=1, select="random"))
        self.whole, self.groups = settings, dict[Site, FederatedAveraging]()

    def start(self) -> Value:
        fed = self.fed
        for names in self.whole.named_groups(fed.setup):
            sites = list(map(fed.site, names))
            if members := [site for site in sites if site.samples]:
                settings = self.whole.in_a_group(len(members))
                self.groups[sites[0]] = FederatedAveraging(fed, settings, sites[0], members)
        self.members = list(self.groups)
        return super().start()

    def visit(self, leader: Site, model: Value) -> Process:
        yield self.server.send(leader, model, False)
        for turn in range(self.settings.group_rounds):
            model, _ = yield from self.groups[leader].round(model, f"{leader.name} {turn}")
        return model


class Hierarchical(Aggregation, Averaging, Proximal):
    """Each group averages at its leader `group_rounds` times, and then the coordinator averages the groups.

    `fraction` and `select` apply within each group. `deadline`, `quorum` and the server optimizer are the
    coordinator's, and count groups. `aggregate`, `compression` and `encryption` apply to both tiers.
    """

    name: Literal["hierarchical"]
    groups: Annotated[Annotated[Count, ONE] | Annotated[list[_Group], LIST], by_form(LIST)]
    """Lists of sites, each led by its first, which may be any node. Or how many groups to cut the agencies into."""
    group_rounds: Rounds = 1
    """A group's rounds in each of the coordinator's."""
    group_deadline: Duration | None = None
    """A group's round closes this long after it began, or when it has enough answers if that is later."""

    def named_groups(self, setup: Setup) -> list[list[str]]:
        if isinstance(self.groups, list):
            return self.groups
        agencies = setup.layout.agencies
        ends = (len(agencies) * group // self.groups for group in range(self.groups + 1))
        return [agencies[start:stop] for start, stop in pairwise(ends)]

    @property
    def waits_for_absent_s(self) -> float | None:
        patience = super().waits_for_absent_s
        return self.group_deadline if patience is None else patience

    def asked(self, setup: Setup) -> int:
        return sum(not setup.trainers.keys().isdisjoint(names) for names in self.named_groups(setup))

    def merged_at_once(self, setup: Setup) -> int:
        """At the coordinator; or, if there are too few groups for the rule, in the smallest of them."""
        if self.asked(setup) >= self.fewest_merged:
            return self.awaited(setup)
        sizes = (sum(name in setup.trainers for name in names) for names in self.named_groups(setup))
        return max(self.asked(setup), self.at_once(min(filter(None, sizes), default=0)))

    def tier(self, merged: int, **keys: Any) -> Self:
        """The settings of a tier that merges so many. If that is too few for the rule, it takes their mean."""
        return self.model_copy(update=keys | ({"aggregate": "mean"} if merged < self.fewest_merged else {}))

    def in_a_group(self, members: int) -> Self:
        group = self.tier(self.at_once(members), server_optimizer="sgd", server_learning_rate=None)
        quorum = None if self.group_deadline is None else group.fewest_merged
        return group.model_copy(update={"deadline": self.group_deadline, "quorum": quorum})

    def run(self, fed: Federation) -> Process:
        return Hierarchy(fed, self).run()

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return super().estimate_work(setup, stage) * self.group_rounds

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        layout, agencies = setup.layout, set(setup.layout.agencies)
        if isinstance(self.groups, int) and self.groups > len(agencies):
            raise InputError(
                f"protocol.groups = {self.groups:,}, but there are only {len(agencies):,} agencies"
            )
        groups = self.named_groups(setup)
        places = Counter(name for names in groups for name in names)
        layout.require_nodes(places, "protocol.groups")
        for names, problem in (
            ([name for name in layout.agencies if name not in places], "every agency needs a group"),
            ([name for name, times in places.items() if times > 1], "a site can be listed only once"),
            (
                [name for _, *rest in groups for name in rest if name not in agencies],
                "only a leader can be no agency",
            ),
        ):
            if names:
                raise InputError(f"protocol.groups: {problem}; see {some(names)}")
        layout.require_routes((names[0], str(layout.coordinator)) for names in groups)
        for names in groups:
            if members := sum(name in setup.trainers for name in names):
                self.check_masks(
                    self.at_once(members), names[0] in setup.trainers, f"the group of {names[0]}"
                )
        super().check(setup, stage, timing_only)
