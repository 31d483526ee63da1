"""One run: a network, its machines and a clock, and the tables of what happened."""

from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from simpy.core import EmptySchedule
from simpy.events import Event

from netsim.collector import rare_collections
from netsim.engine.clock import Clock
from netsim.engine.ideal import IdealTransport
from netsim.engine.machines import Machines
from netsim.engine.outages import Outages
from netsim.engine.post import Post
from netsim.engine.routes import Route, Router
from netsim.engine.specs import Hosts, Link, Outage, RandomOutage, Tcp
from netsim.engine.transport import Transport
from netsim.engine.watchdog import Watchdog
from netsim.errors import RunError


class Usage(NamedTuple):
    """What a run has used so far, by node."""

    time_s: float
    bytes_sent: dict[str, float]
    compute_s: dict[str, float]


class Simulation:
    """Start processes on `env` that yield the events of `send`, `swap` and `compute`, and then `run`."""

    def __init__(
        self,
        links: Iterable[Link],
        *,
        tcp: Tcp | None = None,
        outages: Iterable[Outage | RandomOutage] = (),
        seed: int = 0,
        trace: bool = True,
        gateway: str | None = None,
        hosts: Hosts | None = None,
    ) -> None:
        self.env = clock = Clock()
        hosts = hosts or Hosts()
        with rare_collections():
            self._router = router = Router(links, gateway)
            if tcp:
                from netsim.engine.tcp.sockets import TcpTransport

                transport: Transport = TcpTransport(clock, router, seed, hosts, tcp)
            else:
                transport = IdealTransport(clock, router, seed, hosts)
        self._post = Post(clock, router, transport, trace)
        self._machines = Machines(clock, trace)
        surroundings = Outages(clock, router, transport, self._machines)
        surroundings.plan(outages, seed)
        self._watchdog = Watchdog(clock, router, self._post, self._machines, surroundings)
        clock.is_stuck = self._watchdog.is_stuck
        self.send = self._post.send
        self.swap = self._post.swap
        self.compute = self._machines.compute
        self._next_change = surroundings.next_change
        self.outages, self.routes = surroundings.log, router.routes.values()

    @property
    def bytes_sent(self) -> float:
        """The foreground payload delivered so far, and the part that was sent of cancelled transfers."""
        return self._post.bytes_sent()

    @property
    def messages(self) -> int:
        return self._post.messages

    def is_up(self, a: str, b: str | None = None, direct: bool = False) -> bool:
        """Whether node `a` is up now, or whether it can reach `b`: by the link they share, if `direct`."""
        if b is None or a == b:
            return not self._router.nodes_out[a]
        if direct:
            hop = self._router.exits.get(a, {}).get(b)
            return hop is not None and not hop.faults
        return self._open_route(a, b) is not None

    def next_outage_change(self, a: str | None = None, b: str | None = None) -> Event:
        """Fires when an outage next begins or ends. While `a` can reach `b`, only one that may end that counts."""
        return self._next_change(self._open_route(a, b) if a and b and a != b else None)

    def _open_route(self, a: str, b: str) -> Route | None:
        try:
            return self._router.open_route(self._router.route(a, b))
        except RunError:
            return None

    def run(self, until: Event) -> None:
        """Runs until the event has happened, then cancels whatever is still under way."""
        reason = None
        try:
            with rare_collections():
                if not until.processed:
                    self.env.step(until)
        except EmptySchedule:
            reason = self._watchdog.explain()
        # Not in a `finally`: Ctrl-C can land halfway through a change of rates, which must then be left alone.
        self._post.cancel_all()
        self._machines.cancel_all()
        if reason:
            raise RunError(reason)

    def transfers(self) -> dict[str, list]:
        """Every message in the order of starting. `bytes` is what was really sent."""
        log, cancelled = self._post.log, self._post.cancelled
        return {
            "src": [message.route.src for message in log],
            "dst": [message.route.dst for message in log],
            "kind": [message.kind for message in log],
            "bytes": [message.size for message in log],
            "start_s": [message.start for message in log],
            "end_s": [message.end for message in log],
            "status": ["cancelled" if message in cancelled else "delivered" for message in log]
            if cancelled
            else ["delivered"] * len(log),
        }

    def jobs(self) -> dict[str, list]:
        """Every job that began to run, in that order."""
        columns = ("node", "kind", "start_s", "end_s", "status")
        return {name: list(map(itemgetter(index), self._machines.log)) for index, name in enumerate(columns)}

    def forget(self) -> None:
        """Frees the tables and the network, after which it is of no use. The collector would take far longer."""
        self._post.forget()
        self._machines.log.clear()
        self._machines.clear()
        self._router.forget()

    def link_usage(self) -> dict[str, list]:
        """Each direction of each link. `bytes` is payload, while `utilisation` counts TCP's overhead too."""
        hops, duration = self._router.hops, self.env.now
        payload, overhead = dict.fromkeys(hops, 0.0), dict.fromkeys(hops, 0.0)
        for route in self._router.routes.values():
            for tally, sent in (payload, route.payload), (overhead, route.overhead):
                for hop in route.hops if sent else ():
                    tally[hop] += sent
        share = self._post.transport.acknowledgements
        wire = [
            payload[hop] + overhead[hop] + share * (payload[hop.reverse] + overhead[hop.reverse])
            for hop in hops
        ]
        traces = {id(hop.trace): hop.trace for hop in hops if hop.trace}
        means = {key: trace.mean(duration) for key, trace in traces.items()}
        rates = [means[id(hop.trace)] if hop.trace else 8 * hop.capacity for hop in hops]
        return {
            "src": [hop.src for hop in hops],
            "dst": [hop.dst for hop in hops],
            "bandwidth_bps": rates,
            "latency_s": [hop.link.latency for hop in hops],
            "bytes": list(payload.values()),
            # What was still in a queue when the run ended has been sent, but not carried.
            "utilisation": [
                min(8 * sent / (rate * duration), 1 + 1e-9) if rate and duration else 0.0
                for sent, rate in zip(wire, rates, strict=True)
            ],
        }

    def usage(self) -> Usage:
        return Usage(self.env.now, self._post.bytes_by_sender(), self.compute_seconds())

    def compute_seconds(self) -> dict[str, float]:
        """How long each node worked, with cancelled and unfinished jobs, and without pauses."""
        return {name: machine.worked() for name, machine in self._machines.items()}
