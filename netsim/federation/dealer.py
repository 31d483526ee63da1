"""Handing out the keys of an encrypted run, by whichever agency is up to do it."""

from typing import Any

from netsim.codecs import Scheme
from netsim.federation.processes import Process
from netsim.federation.runtime import Runtime


class KeyDealer:
    """The first agency that is up sends each user the secret key, and the coordinator the public one."""

    def __init__(self, run: Runtime, scheme: Scheme, hub: str, agencies: list[str], users: list[str]) -> None:
        self._run, self._agencies, self.users = run, agencies, dict.fromkeys(users, scheme.secret_key_size)
        self._sizes = {hub: scheme.public_key_size} | self.users
        self.arrivals = {site: run.env.event() for site in self._sizes}
        """For each site, the event of having its key."""
        self.in_use = False
        self._transfers: list[Any] = []
        self._deal(self._first_up(agencies) or agencies[0])
        if run.setup.layout.outages:
            run.start(self._replace_when_out())

    def holder(self) -> str:
        """An agency with the secret key: one that is up, if any is."""
        return self._first_up(self._holders()) or self._dealer

    def _deal(self, dealer: str) -> None:
        for transfer in self._transfers:
            transfer.cancel()
        self._dealer, self._transfers = dealer, []
        for site, arrival in self.arrivals.items():
            if not arrival.triggered:
                self._transfers.append(transfer := self._run.transmit(dealer, site, self._sizes[site], "key"))
                transfer.callbacks.append(arrival.trigger)

    def _replace_when_out(self) -> Process:
        run = self._run
        while not all(arrival.triggered for arrival in self.arrivals.values()):
            yield run.simulation.next_outage_change()
            if run.record.halted or run.is_up(self._dealer):
                continue
            if successor := self._first_up(self._holders()):
                self._deal(successor)
            elif not self.in_use and (successor := self._first_up(self._agencies)):
                # Nothing has been encrypted under the lost key, so a new one can take its place.
                self.arrivals |= {
                    site: run.env.event() for site, key in self.arrivals.items() if key.triggered
                }
                self._deal(successor)

    def _holders(self) -> list[str]:
        return [site for site in self.users if self.arrivals[site].triggered]

    def _first_up(self, sites: list[str]) -> str | None:
        return next(filter(self._run.is_up, sites), None)
