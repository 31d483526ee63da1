"""The two ways to send: one message with an event of its own, or a swap with all of a node's peers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any

from netsim.engine.clock import Clock
from netsim.engine.routes import Route, Router
from netsim.engine.transport import Message, Receiver, Transport
from netsim.errors import RunError


class Transfer(Receiver):
    """Succeeds with its value when the message arrives."""

    message: Message | None = None  # none from a node to itself

    def __init__(self, post: "Post", value: Any, background: bool, separate: bool) -> None:
        self.env = post.clock
        self.callbacks = [Transfer._arrive]
        self.background = background
        self.separate = separate
        self._post = post
        self._payload = value

    def cancel(self) -> None:
        """Frees the links, and the event never happens. It does nothing to a transfer that has ended."""
        if self in self._post.transfers:
            del self._post.transfers[self]
            self._payload = None
            self.revoke()
            if self.message:
                self._post.close(self.message, self.background)

    def _arrive(self) -> None:
        self._value = self._payload
        post, message = self._post, self.message
        del post.transfers[self]
        if message:
            message.receiver = None
            if self.background:
                post.uncounted[message.route.src] += message.size
            else:
                post.counted += message.size


class Swap(Receiver):
    """A node's inbox for one tag. It is scheduled once, for the last arrival, when all of them are known."""

    def __init__(self, post: "Post", node: str, tag: Hashable) -> None:
        self.env = post.clock
        self.callbacks = [Swap._arrive]
        self.node = node
        self.tag = tag
        self.peers: tuple[str, ...] | None = None  # until the node itself has got this far
        self.messages: list[Message] = []
        self.payloads: dict[str, Any] = {}
        self.missing = 0  # negative while messages are ahead of the node
        self.complete = 0.0
        self._post = post

    def expect(self, time: float) -> None:
        if time > self.complete:
            self.complete = time
        self.missing -= 1
        if not self.missing:
            self.fire_at(self.complete)

    def retract(self) -> None:
        # `complete` can stay, because sharing a lane only ever delays a message.
        self.missing += 1
        self.revoke()

    def _arrive(self) -> None:
        post, payloads = self._post, self.payloads
        self._value = received = []
        try:
            for peer in self.peers or ():
                received.append(payloads[peer])
        except KeyError:
            stranger = next(sender for sender in payloads if sender not in (self.peers or ()))
            raise RunError(f"{stranger} swaps with {self.node}, which does not list it as a peer") from None
        counted = post.counted
        for message in self.messages:
            counted += message.size
            message.receiver = None
        post.counted = counted
        inboxes = post.swaps[self.tag]
        del inboxes[self.node]
        if not inboxes:
            del post.swaps[self.tag]


class Post:
    """Hands messages to the transport, and keeps the books of those under way and those that have ended."""

    def __init__(self, clock: Clock, router: Router, transport: Transport, trace: bool) -> None:
        self.clock = clock
        self.transfers: dict[Transfer, None] = {}
        self.swaps: defaultdict[Hashable, dict[str, Swap]] = defaultdict(dict)
        self.counted = 0.0  # foreground bytes, but for those in the inboxes of unfinished swaps
        self.uncounted: defaultdict[str, float] = defaultdict(float)  # background bytes, by sender
        self.messages = 0
        self.log: list[Message] = []
        self.cancelled: set[Message] = set()  # of those
        self._router = router
        self.transport = transport
        self._trace = trace
        self._fans: dict[str, tuple[tuple[str, ...], bool, list[Route]]] = {}

    def send(
        self,
        src: str,
        dst: str,
        size: float,
        kind: str,
        value: Any = None,
        background: bool = False,
        separate: bool = False,
    ) -> Transfer:
        """Starts a message. A node's message to itself arrives at once, free and untraced.

        Background messages take their share of the links, but count neither in `bytes_sent` nor as a sign
        that the run can still finish. Over TCP a pair's messages go one after another, but for `separate` ones.
        """
        if not 0 <= size < math.inf:
            raise _bad_size(src, size)
        transfer = Transfer(self, value, background, separate)
        if src == dst:
            transfer.expect(self.clock.now)
        else:
            transfer.message = message = Message()
            message.route, message.size, message.kind = self._router.route(src, dst), size, kind
            message.start, message.end, message.receiver = self.clock._now, math.inf, transfer
            self.messages += 1
            if self._trace:
                self.log.append(message)
            self.transport.start(message)
        self.transfers[transfer] = None
        return transfer

    def swap(
        self,
        src: str,
        peers: tuple[str, ...],
        size: float,
        kind: str,
        tag: Hashable,
        payload: Any,
        direct: bool,
    ) -> Swap:
        """Sends `payload` to each peer, and succeeds with theirs of the same `tag`, in the order of `peers`.

        Peers must list each other, and use a tag once. `direct` sends over the link that they share.
        """
        if not 0 <= size < math.inf:
            raise _bad_size(src, size)
        fan = self._fans.get(src)
        if fan is None or fan[0] != peers or fan[1] != direct:
            fan = self._fans[src] = peers, direct, [self._router.route(src, peer, direct) for peer in peers]
        now, never, messages = self.clock._now, math.inf, []
        self.messages += len(peers)
        inboxes = self.swaps[tag]
        for route in fan[2]:
            inbox = inboxes.get(route.dst)
            if inbox is None:
                inbox = inboxes[route.dst] = Swap(self, route.dst, tag)
            message = Message()
            message.route, message.size, message.kind = route, size, kind
            message.start, message.end, message.receiver = now, never, inbox
            inbox.messages.append(message)
            inbox.payloads[src] = payload
            messages.append(message)
        if self._trace:
            self.log += messages
        self.transport.start_all(messages)

        own = inboxes.get(src)
        if own is None:
            own = inboxes[src] = Swap(self, src, tag)
        elif own.peers is not None:
            raise RunError(f"{src} swaps twice with the tag {tag!r}; give each step its own")
        own.peers = peers
        own.missing += len(peers)
        if not own.missing:
            own.fire_at(own.complete if own.complete > now else now)
        return own

    def inboxes(self) -> Iterator[Swap]:
        return (inbox for inboxes in self.swaps.values() for inbox in inboxes.values())

    def unsent(self) -> Iterator[Message]:
        """The foreground messages whose time of arrival is not yet known."""
        single = (each.message for each in self.transfers if each.message and not each.background)
        swapped = (message for inbox in self.inboxes() for message in inbox.messages)
        return (message for message in chain(single, swapped) if message.end == math.inf)

    def bytes_sent(self) -> float:
        now = self.clock.now
        arrived = (each.size for inbox in self.inboxes() for each in inbox.messages if each.end <= now)
        return self.counted + sum(arrived)

    def bytes_by_sender(self) -> dict[str, float]:
        """`bytes_sent`, worked back from what the routes have carried, so that no message pays for a tally."""
        sent = defaultdict(float, {sender: -size for sender, size in self.uncounted.items()})
        for route in self._router.routes.values():
            sent[route.src] += route.payload
        single = (each.message for each in self.transfers if each.message)
        swapped = (each for inbox in self.inboxes() for each in inbox.messages if each.end > self.clock.now)
        for message in chain(single, swapped):
            sent[message.route.src] -= message.size - (message.unsent if message.end == math.inf else 0)
        return {sender: max(0.0, size) for sender, size in sent.items()}

    def close(self, message: Message, background: bool) -> None:
        if message.end > self.clock.now:
            message.size = self.transport.stop(message)
            message.end = self.clock.now
            if self._trace:
                self.cancelled.add(message)
        message.receiver = None
        if background:
            self.uncounted[message.route.src] += message.size
        else:
            self.counted += message.size

    def forget(self) -> None:
        self.log.clear()
        self._fans.clear()
        self.transport.forget()

    def cancel_all(self) -> None:
        for transfer in list(self.transfers):
            transfer.cancel()
        for inbox in self.inboxes():
            inbox.retract()
            for message in inbox.messages:
                self.close(message, background=False)
        self.swaps.clear()


def _bad_size(src: str, size: float) -> RunError:
    return RunError(f"{src} cannot send {size} bytes; a size must be finite, and zero or more")
