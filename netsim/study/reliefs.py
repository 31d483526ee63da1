"""Each kind of thing that a run can wait for: how it is relieved, and which links or sites it strains most."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netsim.codecs import masks
from netsim.engine import Hosts, Link, Outage, RandomOutage
from netsim.engine.routes import Hop
from netsim.study.retiming import World
from netsim.study.simulate import Run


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


def links_of(suspects: Sequence[Suspect]) -> set[tuple[str, str]]:
    return {link for suspect in suspects for link in suspect.links}


def _on_links(change: Callable[[Link], Link]) -> Callable[[World, Suspects], World]:
    def relieve(world: World, suspects: Suspects) -> World:
        chosen, links = links_of(suspects or ()), world.setup.layout.links
        return world.with_layout(
            links=[change(link) if suspects is None or link[:2] in chosen else link for link in links]
        )

    return relieve


def _at_sites(rates: dict[str, Any], suspects: Suspects, double: Callable[[Any], Any]) -> dict[str, Any]:
    chosen = rates if suspects is None else [suspect.ends[0] for suspect in suspects]
    return rates | {site: double(rates[site]) for site in chosen}


unlimited = _on_links(
    lambda link: link._replace(a_to_b=math.inf, b_to_a=math.inf, a_to_b_trace=None, b_to_a_trace=None)
)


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
    return world.with_setup(speeds=speeds)


def _perfect_machines(world: World, suspects: Suspects) -> World:
    return _faster_machines(world, suspects, math.inf)


def _perfect_sites(world: World, suspects: Suspects) -> World:
    return _perfect_machines(_perfect(world, suspects), suspects)


def _faster_encryption(world: World, _: Suspects) -> World:
    def doubled(protocol: Any) -> Any:
        if getattr(protocol, "encryption", "none") == "none":
            return protocol
        rates = protocol.rates(protocol.scheme.rates if protocol.scheme else masks.RATES)
        return protocol.model_copy(
            update={f"{work}_rate": 2 * rate for work, rate in rates._asdict().items()}
        )

    return world.with_protocols(doubled)


def _sooner_batches(world: World, _: Suspects) -> World:
    def halved(protocol: Any) -> Any:
        interval = getattr(protocol, "batch_interval", None)
        return protocol.model_copy(update={"batch_interval": interval / 2}) if interval else protocol

    return world.with_protocols(halved)


def without_runtime(world: World, _: Suspects = None) -> World:
    return world.with_protocols(lambda protocol: protocol.without_runtime())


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


def answers_missed(world: World, usage: Run) -> Strains:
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
    return {Suspect(each.ends): missed for each, missed in answers_missed(world, usage).items()}


def _seconds_computing(world: World, usage: Run) -> Strains:
    busy = usage.simulation.compute_seconds()
    return {Suspect((site,)): busy[site] for site in world.setup.speeds if busy.get(site)}


# In the order tried. What can be removed, or is a setting, comes before the bandwidth or latency that it shows up as.
KINDS = (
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
NETWORK = Kind("network", _perfect, answers_missed, removes=1, least=0.03)
LATE = (
    Kind("late machines", _perfect_machines, _machines_missed, removes=1, in_network=False, least=0.03),
    Kind("late sites", _perfect_sites, answers_missed, removes=1, least=0.03),
)
