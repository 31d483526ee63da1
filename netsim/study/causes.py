"""What a run waited for: the thing whose relief, timed again, shortens it most.

Each kind of cause is first relieved everywhere. For the one that matters most, and for the network's own, the
most strained links or sites are then relieved alone. Where little of the time is explained, it looks for two kinds
that hide each other, and for sites that miss a deadline.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
from typing import Any, NamedTuple

from netsim.codecs import masks
from netsim.engine import Hosts, Link, Outage, RandomOutage
from netsim.engine.routes import Hop
from netsim.results.outcome import Row
from netsim.study.retiming import Budget, Stopwatch, Untimed, World
from netsim.study.simulate import Run

_ALIKE = 0.95
"""Suspects strained this nearly as much hide each other, so they are relieved together."""
_MOST_TRIED, _MOST_NAMED = 3, 12


class Suspect(NamedTuple):
    ends: tuple[str, ...]
    """What it goes by: one site, or two nodes."""
    links: frozenset[tuple[str, str]] = frozenset()


Suspects = Sequence[Suspect] | None
"""None is everything of its kind."""
Strains = dict[Suspect, float]


class Kind(NamedTuple):
    name: str
    relieve: Callable[[World, Suspects], World]
    """It gives an equal world if there is nothing of the kind."""
    strains: Callable[[World, Run], Strains] | None = None
    removes: float = 0.5
    """The share of its delay that the relief takes away."""
    in_network: bool = True
    least: float = 0.01
    """The share of the time that the relief must save, to matter."""
    parts: tuple["Kind", ...] = ()
    """The kinds that it relieves together."""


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
    if _NETWORK in search.times and not any(kind.in_network for kind in search.greatest()):
        found["perfect_network_s"] = search.times[_NETWORK]
    return watch.span() | found | {"causes": causes} if causes or found else {}


class _Search:
    def __init__(self, watch: Stopwatch, budget: Budget) -> None:
        self.watch, self.budget, self.world = watch, budget, watch.world
        self.times: dict[Kind, float] = {}

    def share(self, kind: Kind) -> float:
        return (1 - self.times[kind] / self.watch.seconds) / kind.removes

    def try_each_kind(self) -> None:
        for kind in _KINDS:
            if (world := kind.relieve(self.world, None)) != self.world:
                self._try(kind, world)
                if kind.in_network and self.share(kind) > 0.5:
                    return
        if not any(kind.in_network for kind in self.greatest()):
            self._try(_NETWORK, _perfect(self.world, None))
        if any(getattr(stage.protocol, "deadline", None) for stage in self.world.setup.stages):
            self._try_the_late()
        if sum(max(0, self.share(kind)) for kind in self.times if kind is not _NETWORK) < 0.5:
            self._try_pairs()

    def _try_the_late(self) -> None:
        if max(map(self.share, self.times), default=0) > 0.5:
            return
        usage = self.watch.time(self.world, self.budget)[1]
        late = [suspect for suspect, missed in _answers_missed(self.world, usage).items() if missed]
        for kind in _LATE if late else ():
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
            cause["unlimited_s"] = self.watch.time(_on_links(_unlimited)(self.world, best), self.budget)[0]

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
    return {"ends": [list(each.ends) for each in suspects], "links": sorted(map(list, _links_of(suspects)))}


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


def _links_of(suspects: Sequence[Suspect]) -> set[tuple[str, str]]:
    return {link for suspect in suspects for link in suspect.links}


def _on_links(change: Callable[[Link], Link]) -> Callable[[World, Suspects], World]:
    def relieve(world: World, suspects: Suspects) -> World:
        chosen, links = _links_of(suspects or ()), world.setup.layout.links
        return world.with_layout(
            links=[change(link) if suspects is None or link[:2] in chosen else link for link in links]
        )

    return relieve


def _at_sites(rates: dict[str, Any], suspects: Suspects, double: Callable[[Any], Any]) -> dict[str, Any]:
    chosen = rates if suspects is None else [suspect.ends[0] for suspect in suspects]
    return rates | {site: double(rates[site]) for site in chosen}


def _unlimited(link: Link) -> Link:
    return link._replace(a_to_b=math.inf, b_to_a=math.inf, a_to_b_trace=None, b_to_a_trace=None)


def _perfect(world: World, suspects: Suspects) -> World:
    world = _on_links(lambda link: Link(link.a, link.b, math.inf, math.inf))(world, suspects)
    if suspects:
        return world
    return _without_traffic(world.with_layout(tcp=None, outages=[], hosts=Hosts()), None)


def _without_traffic(world: World, _: Suspects) -> World:
    return world._replace(traffic=[]) if world.setup.stages else world


def _without_outages(world: World, suspects: Suspects) -> World:
    outages, chosen = world.setup.layout.outages, {suspect.ends for suspect in suspects or ()}
    return world.with_layout(
        outages=[each for each in outages if suspects and _target(each).ends not in chosen]
    )


def _larger_window(world: World, _: Suspects) -> World:
    tcp = world.setup.layout.tcp
    return world.with_layout(tcp=tcp and tcp._replace(window=2 * tcp.window))


def _less_overhead(world: World, _: Suspects) -> World:
    hosts = world.setup.layout.hosts
    return world.with_layout(hosts=hosts._replace(overhead=hosts.overhead / 2))


def _faster_processing(world: World, suspects: Suspects) -> World:
    hosts = world.setup.layout.hosts
    rates = _at_sites(dict(hosts.processing), suspects, lambda rate: 2 * rate)
    return world.with_layout(hosts=hosts._replace(processing=rates))


def _faster_machines(world: World, suspects: Suspects, factor: float = 2) -> World:
    speeds = _at_sites(world.setup.speeds, suspects, lambda speed: speed._replace(rate=factor * speed.rate))
    return world._replace(setup=replace(world.setup, speeds=speeds))


def _perfect_machines(world: World, suspects: Suspects) -> World:
    return _faster_machines(world, suspects, math.inf)


def _perfect_sites(world: World, suspects: Suspects) -> World:
    return _perfect_machines(_perfect(world, suspects), suspects)


def _faster_encryption(world: World, _: Suspects) -> World:
    def doubled(protocol: Any) -> Row:
        if getattr(protocol, "encryption", "none") == "none":
            return {}
        rates = protocol.rates(protocol.scheme.rates if protocol.scheme else masks.RATES)
        return {f"{work}_rate": 2 * rate for work, rate in rates._asdict().items()}

    return _with_protocols(world, doubled)


def _sooner_batches(world: World, _: Suspects) -> World:
    def halved(protocol: Any) -> Row:
        interval = getattr(protocol, "batch_interval", None)
        return {"batch_interval": interval / 2} if interval else {}

    return _with_protocols(world, halved)


def _with_protocols(world: World, changes: Callable[[Any], Row]) -> World:
    stages = [
        replace(stage, protocol=stage.protocol.model_copy(update=changes(stage.protocol)))
        for stage in world.setup.stages
    ]
    return world._replace(setup=replace(world.setup, stages=stages))


def without_runtime(world: World, _: Suspects = None) -> World:
    stages = [replace(stage, protocol=stage.protocol.without_runtime()) for stage in world.setup.stages]
    return world._replace(setup=replace(world.setup, stages=stages))


def _link(world: World, link: Link) -> Suspect:
    """A link to a star's switch, or to the gateway, is its site's own."""
    layout = world.setup.layout
    own = layout.star or link.b == layout.gateway
    return Suspect((link.a,) if own else (link.a, link.b), frozenset([(link.a, link.b)]))


def _carried(usage: Run) -> dict[Hop, float]:
    carried: dict[Hop, float] = defaultdict(float)
    for route in usage.simulation.routes:
        for hop in route.hops if route.payload else ():
            carried[hop] += route.payload
    return carried


def _of_links(strain: Callable[[Hop, float], float]) -> Callable[[World, Run], Strains]:
    """Each link's, in its worse direction, from the bytes that it carried."""

    def strains(world: World, usage: Run) -> Strains:
        worst: Strains = {}
        for hop, carried in _carried(usage).items():
            if (value := strain(hop, carried)) > worst.get(suspect := _link(world, hop.link), 0):
                worst[suspect] = value
        return worst

    return strains


def _seconds_to_carry(hop: Hop, carried: float) -> float:
    return carried / (hop.link.a_to_b if hop.src == hop.link.a else hop.link.b_to_a)


def _latencies(world: World, usage: Run) -> Strains:
    """Off a star a latency is a whole route's, which goes by its ends, the coordinator aside."""
    layout = world.setup.layout
    if layout.star:
        return _of_links(lambda hop, _: hop.link.latency)(world, usage)
    strains = {}
    for route in usage.simulation.routes:
        if route.payload and route.latency:
            ends = tuple(sorted({route.src, route.dst} - {layout.coordinator}))
            links = frozenset((hop.link.a, hop.link.b) for hop in route.hops if hop.link.latency)
            hubbed = any(stage.protocol.coordinated for stage in world.setup.stages)
            strains[Suspect(ends if hubbed else tuple(sorted((route.src, route.dst))), links)] = route.latency
    return strains


def _target(outage: Outage | RandomOutage) -> Suspect:
    target = outage.target
    return Suspect((target,)) if isinstance(target, str) else Suspect(target, frozenset([target]))


def _seconds_out(world: World, usage: Run) -> Strains:
    seconds: Strains = defaultdict(float)
    for each in world.setup.layout.outages:
        if isinstance(each, RandomOutage):
            seconds[_target(each)] += usage.simulation.env.now * each.mean_down / each.mean_up
        else:
            seconds[_target(each)] += each.duration
    return seconds


def _seconds_processing(world: World, usage: Run) -> Strains:
    rates, seconds = world.setup.layout.hosts.processing, defaultdict[Suspect, float](float)
    for route in usage.simulation.routes:
        for site in {route.src, route.dst} & rates.keys():
            seconds[Suspect((site,))] += route.payload / rates[site]
    return seconds


def _answers_missed(world: World, usage: Run) -> Strains:
    """The agencies that got clearly less through than the one that sent most, as when they miss a deadline."""
    layout = world.setup.layout
    sent = dict.fromkeys(layout.agencies, 0.0)
    for route in usage.simulation.routes:
        if route.src in sent:
            sent[route.src] += route.payload
    most = max(sent.values())
    return {
        Suspect((site,), frozenset(link[:2] for link in layout.neighbours[site].values())): own < 0.9 * most
        for site, own in sent.items()
    }


def _machines_missed(world: World, usage: Run) -> Strains:
    return {Suspect(each.ends): missed for each, missed in _answers_missed(world, usage).items()}


def _seconds_computing(world: World, usage: Run) -> Strains:
    busy = usage.simulation.compute_seconds()
    return {Suspect((site,)): busy[site] for site in world.setup.speeds if busy.get(site)}


# In the order tried. What can be removed, or is a setting, comes before the bandwidth or latency that it shows up as.
_KINDS = (
    Kind("traffic", _without_traffic, removes=1),
    Kind("outage", _without_outages, _seconds_out, removes=1),
    Kind("bandwidth", _on_links(lambda link: link.faster(2)), _of_links(_seconds_to_carry)),
    Kind("processing", _faster_processing, _seconds_processing),
    Kind("window", _larger_window),
    Kind("loss", _on_links(lambda link: link._replace(loss=0.0)), _of_links(lambda hop, _: hop.link.loss), 1),
    Kind("latency", _on_links(lambda link: link._replace(latency=link.latency / 2)), _latencies),
    Kind(
        "jitter",
        _on_links(lambda link: link._replace(jitter=0.0)),
        _of_links(lambda hop, _: hop.link.jitter),
        1,
    ),
    Kind("overhead", _less_overhead),
    Kind("runtime", without_runtime, removes=1, in_network=False),
    Kind("encryption", _faster_encryption, in_network=False),
    Kind("batches", _sooner_batches, in_network=False),
    Kind("compute", _faster_machines, _seconds_computing, in_network=False),
)
# Twice as fast may still be too slow for a deadline, so this is tried before the network is acquitted.
_NETWORK = Kind("network", _perfect, _answers_missed, removes=1, least=0.03)
_LATE = (
    Kind("late machines", _perfect_machines, _machines_missed, removes=1, in_network=False, least=0.03),
    Kind("late sites", _perfect_sites, _answers_missed, removes=1, least=0.03),
)
