"""Checks the scenario's names against its network, and puts the layout together."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from netsim.engine import Hosts, Link, Outage, RandomOutage, Tcp
from netsim.errors import InputError, some, suggest
from netsim.network import link_tables, maps
from netsim.network.files import read_once
from netsim.network.links import Draft, listed, own_terms
from netsim.network.measured import measured_drafts
from netsim.network.resolved import Layout
from netsim.network.settings import NetworkSettings, OutageSettings, SiteLink
from netsim.network.terms import Pair, Repeats, Terms, Wiring, label
from netsim.network.topologies import MAX_LINKS, generate

MAX_AGENCIES = 1_000_000


def layout(
    network: NetworkSettings,
    *,
    agencies: list[str] | None,
    coordinator: str | None,
    sites: Mapping[str, SiteLink],
    outages: Sequence[OutageSettings],
    seed: int,
) -> Layout:
    """The network of one run. `agencies` and `coordinator` are `None` where the scenario names none."""
    if agencies is not None:
        _check_agencies(agencies)
    own = {name: own_terms(site, f"agencies.site.{name}", network) for name, site in sites.items()}
    if not network.generated:
        built = _described(network, agencies, coordinator, own, seed)
    elif agencies is None:
        raise InputError("a generated network needs agencies; set agencies.count or agencies.names")
    else:
        _check_sites(own, agencies)
        built = (_star if network.star else _generated)(network, agencies, coordinator, own, seed)
    if network.transport == "tcp":
        built = replace(
            built, links=_with_buffers(built, network, sites), tcp=_tcp(network, built.coordinator)
        )
    return replace(built, hosts=Hosts(network.overhead), outages=list(_outages(outages, built)))


def _tcp(network: NetworkSettings, coordinator: str | None) -> Tcp:
    given = {key: getattr(network, key) for key in network.given("window", "congestion", "buffer", "streams")}
    return Tcp(keep_connections=network.connections != "per-message", server=coordinator, **given)


def _with_buffers(built: Layout, network: NetworkSettings, sites: Mapping[str, SiteLink]) -> list[Link]:
    """A site's buffer comes before its link's, as its other keys do."""
    of_sites = {name: site.buffer for name, site in sites.items() if site.buffer}
    of_links = {(link.a, link.b): link.buffer for link in network.links or () if link.buffer}
    if not of_sites and not of_links:
        return built.links
    return [
        link._replace(buffer=of_sites.get(link.a) or of_sites.get(link.b) or of_links.get((link.a, link.b)))
        for link in built.links
    ]


def _check_agencies(agencies: list[str]) -> None:
    if not 1 <= len(agencies) <= MAX_AGENCIES:
        raise InputError(f"there are {len(agencies):,} agencies; there must be from 1 to {MAX_AGENCIES:,}")
    if len(set(agencies)) < len(agencies):
        repeated = [name for name, count in Counter(agencies).items() if count > 1]
        raise InputError(f"agencies.names repeats {some(repeated)}; give each agency its own name")


def _check_sites(sites: Collection[str], names: list[str]) -> None:
    known = set(names) if sites else ()
    for name in sites:
        if name not in known:
            raise InputError(f"agencies.site.{name}: there is no site `{name}`; {suggest(name, names)}")


def _star(
    network: NetworkSettings, agencies: list[str], coordinator: str | None, sites: dict[str, Terms], seed: int
) -> Layout:
    taken = set(agencies)
    switch, hub = _unused("switch", taken), _unused("hub", taken)
    draft = Draft([(agency, switch) for agency in agencies], network, seed, of="agencies")
    draft.apply_sites(sites)
    links = draft.links()
    notes = draft.trace_notes()
    if switch != "switch":
        notes.append(f"The switch is named {switch}, since an agency is named switch.")
    if coordinator in taken:
        if network.hub_bandwidth is not None:
            raise InputError(
                f"network.hub_bandwidth has no effect when an agency coordinates, as {coordinator} does: "
                f"there is no hub. Remove it, and set agencies.site.{coordinator}.bandwidth instead"
            )
        return Layout(links, agencies, coordinator, [*agencies, switch], star=True, notes=notes)
    if coordinator not in (None, hub):
        raise InputError(
            f'coordinator.node = "{coordinator}" is neither the hub nor an agency; '
            f"{suggest(str(coordinator), [hub, *agencies])}"
        )
    if hub != "hub":
        notes.append(
            f"The coordinator is named {hub}, since an agency is named hub. "
            'Set coordinator.node = "hub" for that agency to coordinate.'
        )
    rate = network.hub_bandwidth or draft.fastest()
    links.append(Link(hub, switch, rate, rate))
    return Layout(links, agencies, hub, [*agencies, hub, switch], star=True, notes=notes)


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def _generated(
    network: NetworkSettings, agencies: list[str], coordinator: str | None, sites: dict[str, Terms], seed: int
) -> Layout:
    if coordinator is not None and coordinator not in agencies:
        raise InputError(
            f'coordinator.node = "{coordinator}" is not an agency, and only a star has a hub; '
            f"{suggest(coordinator, agencies)}"
        )
    try:
        pairs = generate(str(network.topology), len(agencies), network.degree, network.p, seed)
    except InputError as error:
        raise InputError(f"network.topology: {error}") from None
    draft = Draft([(agencies[a], agencies[b]) for a, b in pairs], network, seed)
    # Uplinks lead toward the first agency, which is the default coordinator.
    draft.reverse()
    draft.apply_sites(sites)
    return Layout(
        draft.links(), agencies, coordinator or agencies[0], list(agencies), notes=draft.trace_notes()
    )


def _described(
    network: NetworkSettings,
    agencies: list[str] | None,
    coordinator: str | None,
    sites: dict[str, Terms],
    seed: int,
) -> Layout:
    wiring = _wiring(network)
    nodes = list(wiring.nodes)
    known = set(nodes)
    named = [("agencies.names", name) for name in agencies or ()]
    for key, name in named + ([("coordinator.node", coordinator)] if coordinator is not None else []):
        if name not in known:
            raise InputError(f"{key}: {wiring.source} has no node `{name}`; {suggest(name, nodes)}")
    _check_sites(sites, nodes)
    if agencies is None:
        agencies = [node for node in nodes if node != coordinator]
        _check_agencies(agencies)

    gateway = None if wiring.forwarding else _unused("internet", known)
    if gateway:
        drafts = measured_drafts(wiring, gateway, network, sites, seed)
    else:
        drafts = [_draft(wiring, network, sites, seed)]
    draft = drafts[0]
    with wiring.minding_unused():
        links = [link for each in drafts for link in each.links()]
        if wiring.needs_latency:
            draft.require_latency(wiring.source)
    notes = (
        [f"{wiring.source}: {note}" for note in wiring.notes] + drafts[-1].trace_notes() + draft.fill_notes()
    )
    if gateway:
        notes.append(f"Each site's rate is that of its link to `{gateway}`, which all its transfers share.")
    if network.transport != "tcp" and any(link.loss for link in links):
        notes.append(f'{wiring.source}: Its loss rates have no effect without transport = "tcp".')
    positions = dict(wiring.positions)
    return Layout(links, agencies, coordinator, nodes, gateway=gateway, positions=positions, notes=notes)


def _draft(wiring: Wiring, network: NetworkSettings, sites: dict[str, Terms], seed: int) -> Draft:
    draft = Draft(list(wiring.links), network, seed)
    for index, terms in enumerate(wiring.links.values()):
        draft.override(index, terms)
    draft.apply_sites(sites)
    return draft


def _wiring(network: NetworkSettings) -> Wiring:
    if network.file is not None:
        return read_once(_read_file, network.file, "network.file", network.repeats)
    if network.map is not None:
        return maps.named_map(network.map)
    return listed(network.links or [], network)


def _read_file(path: Path, repeats: Repeats | None) -> Wiring:
    form = maps.map_format(path)
    wiring = maps.read_map(path, form, repeats) if form else link_tables.read_links(path, repeats)
    if not 1 <= len(wiring.links) <= MAX_LINKS:
        raise InputError(f"it has {len(wiring.links):,} links; there must be from 1 to {MAX_LINKS:,}")
    return wiring


def _outages(rules: Sequence[OutageSettings], built: Layout) -> Iterator[Outage | RandomOutage]:
    for rule in rules:
        targets: Sequence[str | Pair] = built.agencies
        if rule.link is not None:
            targets = [_link_between(*rule.link, built=built)]
        elif rule.agency != "*":
            targets = [str(rule.agency)]
            if rule.agency == "all" and "all" not in built.nodes:
                raise InputError('outage.agency = "all": write "*" for every agency')
            built.require_nodes(map(str, targets), "outage.agency")
        for target in targets:
            if rule.start is not None:
                yield Outage(target, rule.start, rule.duration or math.inf)
            else:
                assert rule.mean_up is not None and rule.mean_down is not None
                yield RandomOutage(target, rule.mean_up, rule.mean_down)


def _link_between(*pair: str, built: Layout) -> Pair:
    built.require_nodes(pair, "outage.link")
    a, b = pair
    if link := built.neighbours[a].get(b):
        return link.a, link.b
    if built.star and a != b and built.coordinator in pair:
        # Users think of a star without its switch: the link from an agency to the coordinator is its own.
        (link,) = built.neighbours[b if a == built.coordinator else a].values()
        return link.a, link.b
    others = some(built.neighbours[a]) or "nothing"
    raise InputError(f"outage.link: there is no link {label((a, b))}; {a} is linked to {others}")
