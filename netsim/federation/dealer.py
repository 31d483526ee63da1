"""Handing out the keys of an encrypted run, by whichever agency is up to do it."""

from typing import TYPE_CHECKING, Any

from simpy import Event

from netsim.federation.availability import is_up
from netsim.federation.processes import Process
from netsim.federation.sites import Site

if TYPE_CHECKING:
    from netsim.federation.federation import Federation


class KeyDealer:
    """The first agency that is up sends each user the secret key, and the coordinator the public one."""

    def __init__(self, fed: "Federation", users: list[Site], public_size: float, secret_size: float) -> None:
        self._fed, self._users = fed, users
        self._sizes = {fed.coordinator: public_size} | dict.fromkeys(users, secret_size)
        self.arrivals: dict[Site, Event] = {site: fed.env.event() for site in self._sizes}
        """For each site, the event of having its key."""
        self._transfers: list[Any] = []
        self._deal(self._first_up(fed.agencies) or fed.agencies[0])
        if fed.setup.layout.outages:
            fed.start(self._replace_when_out())

    def holder(self) -> Site:
        """An agency with the secret key: one that is up, if any is."""
        return self._first_up(self._holders()) or self._dealer

    def _deal(self, dealer: Site) -> None:
        for transfer in self._transfers:
            transfer.cancel()
        self._dealer, self._transfers = dealer, []
        for site, arrival in self.arrivals.items():
            if not arrival.triggered:
                self._transfers.append(transfer := dealer.transmit(site, self._sizes[site], "key"))
                transfer.callbacks.append(arrival.trigger)

    def _replace_when_out(self) -> Process:
        fed = self._fed
        while not all(arrival.triggered for arrival in self.arrivals.values()):
            yield fed.simulation.next_outage_change()
            if fed.journal.halted or is_up(fed, self._dealer):
                continue
            holders = self._holders()
            if successor := self._first_up(holders):
                self._deal(successor)
            elif not any(site.position for site in holders) and (successor := self._first_up(fed.agencies)):
                # Nothing has been encrypted under the lost key, so a new one can take its place.
                self.arrivals |= {
                    site: fed.env.event() for site, arrival in self.arrivals.items() if arrival.triggered
                }
                self._deal(successor)

    def _holders(self) -> list[Site]:
        return [site for site in self._users if self.arrivals[site].triggered]

    def _first_up(self, sites: list[Site]) -> Site | None:
        return next((site for site in sites if is_up(self._fed, site)), None)
