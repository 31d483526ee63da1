"""A SuperLink and its SuperNodes on the simulated network: with no delays of their own, and with Flower's.

The figures are those of Flower 1.42's source, in the files named.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import simpy

from netsim.errors import RunError
from netsim.federation import Federation, Process, Site
from netsim.flower.steps import EXPIRED, OFFLINE, STALLED, TOO_SLOW, Letter, Outcomes
from netsim.seeds import stream

NODE_POLL_S, REPLY_POLL_S = 3.0, 0.5  # supernode/start_client_internal.py
EXECUTOR_POLL_S = 1.0  # supercore/superexec/run_superexec.py
SERVER_POLL_S = 3.0  # superlink/grid/http_grid.py
AT_ONCE, FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 2, 1.0, 10.0  # supercore/constant.py
MOST_TRIES, LONGEST_PULL_S, LONGEST_STALL_S = 500, 7200.0, 180.0  # likewise
BACKOFF_JITTER = 0.2  # supercore/inflatable/inflatable_utils.py
# supercore/heartbeat.py: 60 s after the last heartbeat, which is sent about every 20 s
OFFLINE_AFTER_S = 50.0


@dataclass(eq=False)
class Parcel:
    """A message, and what has become of it."""

    letter: Letter
    written: str
    """The key of the step that sent it."""
    settled: simpy.Event
    """Fires when the whole reply is at the SuperLink, or has failed."""
    outcome: str = ""
    """The reply's key or the failure, from when the SuperLink knows of it."""
    missing: set[int] = field(default_factory=set)
    """The reply's objects that are still to arrive."""
    progress_s: float = 0.0
    """When the SuperLink last got a part of the reply."""


Batch = tuple[Sequence[Letter], float | None]
"""Messages that are sent together, and the timeout for their replies."""
Work = Callable[[Site, Parcel], Process]
"""It runs the ClientApp and charges for it, and gives the key and the sizes of the reply."""


class Immediate:
    """A message leaves at once and in one piece. Its public methods are what a ServerApp can wait for."""

    def __init__(self, fed: Federation, work: Work) -> None:
        self.written = ""
        self._fed, self._work, self._hub = fed, work, fed.coordinator
        self._inboxes = [simpy.Store(fed.env) for _ in fed.members]
        self._parcels: dict[int, Parcel] = {}  # that the server may still ask for
        self._out_since: dict[int, float] = {}
        self._offline: set[int] = set()
        for site, inbox in zip(fed.members, self._inboxes, strict=True):
            fed.start(self._node(site, inbox))
        if fed.setup.layout.outages:
            fed.start(self._watch_heartbeats())

    def sleep(self, seconds: float) -> Process:
        yield self._fed.wait(seconds)

    def nodes(self) -> Process:
        yield self._fed.wait(0)
        return tuple(node for node in range(len(self._inboxes)) if self._is_listed(node))

    def more_nodes(self, period: float) -> Process:
        fed = self._fed
        if not (absent := [site for node, site in enumerate(fed.members) if not self._is_listed(node)]):
            raise RunError(
                f"the app waits for more nodes than the {len(fed.members):,} agencies of the scenario"
            )
        # Messages, so that a wait with no end is reported with its cause.
        yield fed.env.any_of([self._hub.transmit(site, 0, "probe") for site in absent])

    def push(self, letters: Sequence[Letter]) -> Process:
        for letter in letters:
            parcel = self._parcels[letter.serial] = Parcel(letter, self.written, self._fed.env.event())
            self._inboxes[letter.node].put(parcel)
            self._fed.env.timeout(letter.ttl).callbacks.append(partial(_expire, parcel))
            if letter.node in self._offline:
                _fail(parcel, OFFLINE)
        yield self._fed.wait(0)

    def pull(self, serials: Sequence[int]) -> Process:
        known = [parcel for serial in serials if (parcel := self._parcels[serial]).outcome]
        yield from self._fetch(known)
        return tuple(
            (parcel.letter.serial, self._parcels.pop(parcel.letter.serial).outcome) for parcel in known
        )

    def exchange(self, batches: Sequence[Batch], threads: int) -> Process:
        """Each batch is one `send_and_receive`. Only a deployment runs short of `threads` for them."""
        outcomes: list[Outcomes] = [()] * len(batches)

        def send_and_receive(index: int) -> Process:
            letters, timeout = batches[index]
            yield from self.push(letters)
            serials = [letter.serial for letter in letters]
            found = yield from self._wait_for(serials, math.inf if timeout is None else timeout)
            for serial in serials:
                self._parcels.pop(serial, None)
            # In the order sent, so that only who answers changes what the app computes, and not who is first.
            outcomes[index] = tuple(sorted(found))

        yield self._pool(range(len(batches)), send_and_receive, self._threads(len(batches), threads))
        return tuple(outcomes)

    def _threads(self, wanted: int, most: int) -> int:
        return wanted

    def _pool(
        self, items: Sequence[int], task: Callable[[int], Process], workers: int = AT_ONCE
    ) -> simpy.Event:
        def worker(queue: Iterator[int]) -> Process:
            for item in queue:
                yield from task(item)

        return self._fed.all(map(worker, [iter(items)] * workers))

    def _wait_for(self, serials: list[int], timeout: float) -> Process:
        yield self._fed.all(self._parcels[serial].settled for serial in serials) | self._fed.env.timeout(
            timeout
        )
        return (yield from self.pull(serials))

    def _fetch(self, parcels: list[Parcel]) -> Process:
        yield self._fed.wait(0)

    def _is_listed(self, node: int) -> bool:
        return self._fed.is_up(self._fed.members[node])

    def _node(self, site: Site, inbox: simpy.Store) -> Process:
        while True:
            if not (parcel := (yield inbox.get())).outcome:
                yield self._hub.transmit(site, sum(parcel.letter.sizes), "model")
                key, sizes = yield from self._work(site, parcel)
                yield site.transmit(self._hub, sum(sizes), "update")
                parcel.outcome = parcel.outcome or key
                _settle(parcel)

    def _watch_heartbeats(self) -> Process:
        fed = self._fed
        while True:
            for node, site in enumerate(fed.members):
                if fed.is_up(site):
                    self._out_since.pop(node, None)
                    self._offline.discard(node)
                elif node not in self._out_since:
                    self._out_since[node] = fed.now
                    fed.wait(OFFLINE_AFTER_S).callbacks.append(partial(self._give_up, node, fed.now))
            yield fed.next_outage_change()

    def _give_up(self, node: int, since: float, _: object) -> None:
        if self._out_since.get(node) == since:
            self._offline.add(node)
            for parcel in self._parcels.values():
                if parcel.letter.node == node and not parcel.outcome:
                    _fail(parcel, OFFLINE)


class Deployment(Immediate):
    """Everyone polls, each message starts a process, and each of its objects is a request of its own."""

    def __init__(self, fed: Federation, work: Work, process_start: float, app_import: float) -> None:
        super().__init__(fed, work)
        self._process_start, self._app_import = process_start, app_import
        self._jitter = stream(fed.setup.seed, "flower", "backoff")

    def more_nodes(self, period: float) -> Process:
        since = self._fed.now
        yield from super().more_nodes(period)
        yield self._next_tick(since, period)

    def _is_listed(self, node: int) -> bool:
        return node not in self._offline

    def _threads(self, wanted: int, most: int) -> int:
        return min(wanted, most)

    def _wait_for(self, serials: list[int], timeout: float) -> Process:
        end, outcomes = self._fed.now + timeout, dict[int, str]()
        while self._fed.now < end:
            found: Outcomes = yield from self.pull([serial for serial in serials if serial not in outcomes])
            outcomes |= found
            if len(outcomes) == len(serials):
                break
            yield self._fed.wait(SERVER_POLL_S)
        return outcomes.items()

    def _fetch(self, parcels: list[Parcel]) -> Process:
        """The server hears of a reply before its objects have come, and then waits for them, reply by reply."""
        for parcel in parcels:
            if parcel.missing and not (
                yield from self._await(sorted(parcel.missing), parcel.missing.__contains__)
            ):
                _fail(parcel, TOO_SLOW)

    def _node(self, site: Site, inbox: simpy.Store) -> Process:
        fed, phases = self._fed, stream(self._fed.setup.seed, "flower", "phases", site.name)
        polled, period, has_app = fed.now - phases.uniform(0, NODE_POLL_S), NODE_POLL_S, False
        while True:
            parcel = yield inbox.get()
            # Polls that find nothing are counted, and not sent.
            yield self._next_tick(polled, period)
            if parcel.outcome:
                continue
            polled = fed.now
            yield from self._call(site)
            period = NODE_POLL_S + min(fed.now - polled, NODE_POLL_S)
            for _ in () if has_app else ("the run", "the app"):
                yield from self._call(site)
            has_app = True
            if reply := (yield from self._handle(site, parcel, phases.uniform(0, EXECUTOR_POLL_S))):
                yield from self._upload(site, parcel, *reply)
            polled = fed.now

    def _handle(self, site: Site, parcel: Parcel, executor_s: float) -> Process:
        """The ClientApp's process starts while the message is still on its way."""
        fed, download = self._fed, self._pool(parcel.letter.sizes, partial(self._call, site))

        def client() -> Process:
            yield fed.wait(executor_s + self._process_start)
            if not (yield from self._await(range(AT_ONCE), lambda _: not download.triggered)):
                _fail(parcel, TOO_SLOW)
                return None
            yield fed.wait(self._app_import)
            return (yield from self._work(site, parcel))

        process = fed.start(client())
        yield download
        yield from self._call(site)  # to confirm
        since = fed.now
        reply = yield process
        yield self._next_tick(since, REPLY_POLL_S)
        return reply

    def _upload(self, site: Site, parcel: Parcel, key: str, sizes: Sequence[int]) -> Process:
        def push(index: int) -> Process:
            if index in parcel.missing:
                yield self._send(site, self._hub, sizes[index], "update")
                parcel.missing.discard(index)
                parcel.progress_s = self._fed.now
                yield self._send(self._hub, site)

        yield self._send(site, self._hub)
        if not parcel.outcome:
            parcel.outcome, parcel.missing, parcel.progress_s = key, set(range(len(sizes))), self._fed.now
            self._fed.start(self._drop_if_stalled(parcel))
        yield self._send(self._hub, site)
        yield self._pool(sorted(parcel.missing), push)
        _settle(parcel)

    def _drop_if_stalled(self, parcel: Parcel) -> Process:
        while parcel.missing:
            since = parcel.progress_s
            yield self._fed.wait(max(0, since + LONGEST_STALL_S - self._fed.now))
            if parcel.missing and parcel.progress_s == since:
                _fail(parcel, STALLED)

    def _call(self, site: Site, size: int = 0) -> Process:
        yield self._send(site, self._hub)
        yield self._send(self._hub, site, size, "model" if size else "request")

    def _send(self, source: Site, to: Site, size: int = 0, kind: str = "request") -> simpy.Event:
        return self._fed._run.simulation.send(source.name, to.name, size, kind, separate=True)

    def _await(self, objects: Sequence[int], is_missing: Callable[[int], bool]) -> Process:
        """Asks for each object until it is there. False if Flower gives up first."""
        end, patient = self._fed.now + LONGEST_PULL_S, True

        def back_off(index: int) -> Process:
            nonlocal patient
            delay, tries = FIRST_BACKOFF_S, 0
            while patient and is_missing(index):
                tries += 1
                if patient := tries < MOST_TRIES and self._fed.now < end:
                    yield self._fed.wait(delay * (1 + self._jitter.uniform(-BACKOFF_JITTER, BACKOFF_JITTER)))
                    delay = min(2 * delay, LONGEST_BACKOFF_S)

        yield self._pool(objects, back_off)
        return patient

    def _next_tick(self, since: float, period: float) -> simpy.Event:
        return self._fed.wait((since - self._fed.now) % period)


def _settle(parcel: Parcel) -> None:
    if not parcel.settled.triggered:
        parcel.settled.succeed()


def _fail(parcel: Parcel, failure: str) -> None:
    parcel.outcome = failure
    parcel.missing.clear()
    _settle(parcel)


def _expire(parcel: Parcel, _: Any) -> None:
    if not parcel.outcome:
        _fail(parcel, EXPIRED)
