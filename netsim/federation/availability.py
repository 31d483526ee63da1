"""Working with the agencies that are up: drawing them for a round, and not waiting for the others."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from simpy import Event

from netsim.federation.processes import Process
from netsim.federation.sites import Site
from netsim.seeds import stream

if TYPE_CHECKING:
    from netsim.federation.federation import Federation


def drawn_count(fraction: float, agencies: int) -> int:
    """How many agencies a round asks."""
    return max(1, round(fraction * agencies))


def is_up(fed: "Federation", site: Site) -> bool:
    """Whether the site runs, and the coordinator, if there is one, can reach it."""
    return not fed.setup.layout.outages or fed.simulation.is_up((fed.hub or site).name, site.name)


def draw(fed: "Federation", fraction: float) -> list[Site]:
    """A seeded share of the agencies, in which one that is out gives its place to one that is up.

    If none is up there is nothing better than the usual draw.
    """
    agencies = fed.agencies
    count = drawn_count(fraction, len(agencies))
    random = stream(fed.setup.seed, "sample", fed.stage_number, fed.step)
    usual = random.choice(len(agencies), count, replace=False).tolist()

    def candidates() -> Iterator[int]:
        yield from usual
        tried = set(usual)
        yield from (index for index in random.permutation(len(agencies)).tolist() if index not in tried)

    up = list(islice((index for index in candidates() if is_up(fed, agencies[index])), count))
    return [agencies[index] for index in sorted(up or usual)]


def until_up(fed: "Federation", needed: int) -> Process:
    """Wait until so many agencies are up."""

    def probe(agency: Site) -> Process:
        # A message, and not a look at each change, so that a wait with no end is reported with its cause.
        yield fed.coordinator.transmit(agency, 0, "probe")

    needed = min(needed, len(fed.agencies))
    while short := needed - len(list(islice((a for a in fed.agencies if is_up(fed, a)), needed))):
        yield fed.gather((probe(agency) for agency in fed.agencies if not is_up(fed, agency)), quorum=short)


def all_that_are_up(fed: "Federation", events: Mapping[Site, Event]) -> Event:
    """Like `fed.all`, but a protocol that can do without an agency does not wait for one that stays out.

    That agency's event is not cancelled, and happens when it is back.
    """
    patience = fed.stage.protocol.waits_for_absent_s
    if patience is None or not fed.setup.layout.outages:
        return fed.all(events.values())

    def is_out(site: Site) -> bool:
        return is_up(fed, fed.coordinator) and not is_up(fed, site)

    def watch(site: Site, event: Event) -> Process:
        while not event.processed:
            was_out = is_out(site)
            yield event | (fed.wait(patience) if was_out else fed.simulation.next_outage_change())
            if was_out and is_out(site):
                return

    return fed.all(watch(site, event) for site, event in events.items())
