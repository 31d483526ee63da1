"""What a run waited for: the thing whose relief, timed again, shortens it most.

Each kind of cause is first relieved everywhere. For the one that matters most, and for the network's own, the
most strained links or sites are then relieved alone. Where little of the time is explained, it looks for two kinds
that hide each other, and for sites that miss a deadline.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, islice

from netsim.results.outcome import Row
from netsim.study.reliefs import (
    KINDS,
    LATE,
    NETWORK,
    Kind,
    Strains,
    Suspect,
    Suspects,
    answers_missed,
    links_of,
    unlimited,
)
from netsim.study.retiming import Budget, Stopwatch, Untimed, World

_ALIKE = 0.95
"""Suspects strained this nearly as much hide each other, so they are relieved together."""
_MOST_TRIED, _MOST_NAMED = 3, 12


def find_causes(watch: Stopwatch, budget: Budget) -> Row:
    """The span that was timed, and its `causes`, the greatest first. Empty if nothing could be timed."""
    search, found = _Search(watch, budget), {}
    causes: list[Row] = []
    with suppress(Untimed):
        search.try_each_kind()
    for kind in search.greatest():
        causes.append(cause := {"kind": kind.name, "share": search.share(kind), "all_s": search.times[kind]})
        with suppress(Untimed):
            (search.narrow_both if kind.parts else search.narrow)(kind, cause)
    if NETWORK in search.times and not any(kind.in_network for kind in search.greatest()):
        found["perfect_network_s"] = search.times[NETWORK]
    return watch.span() | found | {"causes": causes} if causes or found else {}


class _Search:
    def __init__(self, watch: Stopwatch, budget: Budget) -> None:
        self.watch, self.budget, self.world = watch, budget, watch.world
        self.times: dict[Kind, float] = {}

    def share(self, kind: Kind) -> float:
        return (1 - self.times[kind] / self.watch.seconds) / kind.removes

    def try_each_kind(self) -> None:
        for kind in KINDS:
            if (world := kind.relieve(self.world, None)) != self.world:
                self._try(kind, world)
                if kind.in_network and self.share(kind) > 0.5:
                    return
        if not any(kind.in_network for kind in self.greatest()):
            self._try(NETWORK, NETWORK.relieve(self.world, None))
        if any(getattr(stage.protocol, "deadline", None) for stage in self.world.setup.stages):
            self._try_the_late()
        if sum(max(0, self.share(kind)) for kind in self.times if kind is not NETWORK) < 0.5:
            self._try_pairs()

    def _try_the_late(self) -> None:
        if max(map(self.share, self.times), default=0) > 0.5:
            return
        usage = self.watch.time(self.world, self.budget)[1]
        late = [suspect for suspect, missed in answers_missed(self.world, usage).items() if missed]
        for kind in LATE if late else ():
            self._try(kind, kind.relieve(self.world, late))
            self._usage = usage
            if self.share(kind) >= kind.least:
                return

    def _try_pairs(self) -> None:
        kinds = [kind for kind in self.times if kind.name in ("bandwidth", "latency", "compute")]
        for parts in combinations(kinds, 2):
            seconds = self.watch.time(_together(self.world, dict.fromkeys(parts)), self.budget)[0]
            if seconds < 0.75 * self.watch.seconds:
                self.times[Kind("both", parts[0].relieve, parts=parts)] = seconds
                return

    def _try(self, kind: Kind, world: World) -> None:
        self.times[kind], run = self.watch.time(world, self.budget)
        # Suspects come from a run with no background traffic, which is relieved first; best on the same network.
        if len(self.times) == 1 or not (kind.in_network or world.traffic):
            self._usage = run

    def greatest(self) -> list[Kind]:
        """The kind that matters most, and then the network's own, if that is another."""
        mattering = [kind for kind in self.times if self.share(kind) * kind.removes >= kind.least]
        ranked = sorted(mattering, key=self.share, reverse=True)
        return list(dict.fromkeys([*ranked[:1], *[kind for kind in ranked if kind.in_network][:1]]))

    def narrow(self, kind: Kind, cause: Row) -> None:
        """Adds to `cause` the suspects whose relief alone saves most, and its time."""
        strains = kind.strains(self.world, self._usage) if kind.strains else {}
        own, best = self.watch.seconds, None
        for tier in islice(_tiers(strains), _MOST_TRIED):
            if len(strains) == 1:
                seconds = cause["all_s"]
            elif not self._stands_out(tier, strains):
                return
            else:
                seconds = self.watch.time(kind.relieve(self.world, tier), self.budget)[0]
            if seconds < cause.get("time_s", 0.999 * own):
                best = tier
                cause |= {"time_s": seconds} | _named(tier)
            if own - seconds >= (own - cause["all_s"]) / 2:
                break
        if best and kind.name == "bandwidth":
            cause["unlimited_s"] = self.watch.time(unlimited(self.world, best), self.budget)[0]

    def narrow_both(self, both: Kind, cause: Row) -> None:
        """Adds to `cause` its two `parts`, and the most strained of each if those give most of the saving."""
        cause["parts"] = [{"kind": kind.name} for kind in both.parts]
        tiers = {}
        for kind in both.parts:
            strains = kind.strains(self.world, self._usage) if kind.strains else {}
            tiers[kind] = next(_tiers(strains), [])
            if not self._stands_out(tiers[kind], strains):
                return
        seconds = self.watch.time(_together(self.world, tiers), self.budget)[0]
        if self.watch.seconds - seconds >= (self.watch.seconds - cause["all_s"]) / 2:
            cause |= {"time_s": seconds} | _named([each for tier in tiers.values() for each in tier])
            cause["parts"] = [{"kind": kind.name} | _named(tier) for kind, tier in tiers.items()]

    def _stands_out(self, tier: list[Suspect], strains: Strains) -> bool:
        everyone = {(name,) for name in self.world.setup.layout.agencies}
        return len(tier) <= min(_MOST_NAMED, len(strains) - 1) and {each.ends for each in tier} != everyone


def _named(suspects: Sequence[Suspect]) -> Row:
    return {"ends": [list(each.ends) for each in suspects], "links": sorted(map(list, links_of(suspects)))}


def _together(world: World, suspects: Mapping[Kind, Suspects]) -> World:
    for kind, chosen in suspects.items():
        world = kind.relieve(world, chosen)
    return world


def _tiers(strains: Strains) -> Iterator[list[Suspect]]:
    left = sorted(strains, key=strains.__getitem__, reverse=True)
    while left:
        tier = [suspect for suspect in left if strains[suspect] >= _ALIKE * strains[left[0]]]
        left = left[len(tier) :]
        yield tier
