"""Waiting for agencies to be up, and not waiting for those that stay out."""

from collections.abc import Mapping, Sequence
from itertools import islice

from simpy import Event

from netsim.federation.federation import Federation
from netsim.federation.processes import Process
from netsim.federation.sites import Site


def until_up(fed: Federation, needed: int, among: Sequence[Site] | None = None) -> Process:
    """Wait until so many agencies are up."""

    def probe(agency: Site) -> Process:
        # A message, and not a look at each change, so that a wait with no end is reported with its cause.
        # One to itself would arrive even while the coordinator is out, but a job waits.
        hub = fed.coordinator
        yield hub.compute(0, "probe") if agency is hub else hub.transmit(agency, 0, "probe")

    agencies = fed.agencies if among is None else among
    needed = min(needed, len(agencies))
    while short := needed - len(list(islice(filter(fed.is_up, agencies), needed))):
        yield fed.gather((probe(agency) for agency in agencies if not fed.is_up(agency)), quorum=short)


def all_that_are_up(fed: Federation, events: Mapping[Site, Event]) -> Event:
    """Like `fed.all`, but a protocol that can do without an agency does not wait for one that stays out.

    That agency's event is not cancelled, and happens when it is back.
    """
    patience = fed.stage.protocol.waits_for_absent_s
    if patience is None or not fed.setup.layout.outages:
        return fed.all(events.values())

    def is_out(site: Site) -> bool:
        return fed.is_up(fed.coordinator) and not fed.is_up(site)

    def watch(site: Site, event: Event) -> Process:
        while not event.processed:
            was_out = is_out(site)
            yield event | (fed.wait(patience) if was_out else fed.next_outage_change(site))
            if was_out and is_out(site):
                return

    return fed.all(watch(site, event) for site, event in events.items())
