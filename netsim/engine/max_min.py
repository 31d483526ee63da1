"""Max-min fair sharing of capacities among flows, kept up to date as flows come and go.

It knows nothing of networks or of SimPy: the caller says what time it is.

Every flow is a *member* of one channel, its bottleneck, and runs at that channel's `level`. A flow of `weight` n
counts as n flows throughout. The rates are max-min fair exactly when no channel is over capacity, every channel
with members is full, and no flow crosses such a channel faster than its level. `settle` restores that one channel
at a time, starting from those that changed. Four things keep a change cheap, however many flows there are:

- Members advance together, so a channel keeps one `progress` counter, and a flow keeps only the reading at
  which it will be done. A new level touches no flow.
- The members of one bottleneck that cross another channel are booked there together, as one `Share`.
- A channel with room to spare books more for a share than it needs. The bottleneck then tells it nothing
  until its level passes that allowance.
- A full channel ranks its shares by a bound on each one's rate, so most changes of rate leave the ranking alone.

Heaps hold `(key, ticket, item)`, and an entry counts only while the item still has that ticket. Flows and
shares are filled in where they are made, because a call of `__init__` for each would slow every message.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import count, islice
from operator import attrgetter
from typing import Any

# Fractions of a channel's capacity. Rounding must not pass flows, or news of a change, back and forth
# for ever among channels whose levels tie.
_OVERLOAD = 1 + 1e-13
_NEGLIGIBLE = 1e-12
_VOID = -1
_TICKET = attrgetter("ticket")
# Putting changed channels in order pays only where a change has spread, and has reached many.
_FEW = 16


class Flow:
    """Something that `owner` sends across `channels`, of which there is at least one."""

    __slots__ = ("bottleneck", "channels", "goal", "owner", "ticket", "weight")
    owner: Any
    channels: list["Channel"]
    weight: int
    bottleneck: "Channel"
    goal: float
    ticket: int

    def left(self, now: float) -> float:
        bottleneck = self.bottleneck
        each = self.goal - bottleneck.progress - bottleneck.level * (now - bottleneck.updated)
        return 0.0 if each < 0.0 else each * self.weight


class Channel:
    """A finite capacity, in units per second."""

    __slots__ = (
        "alarm", "allowances", "capacity", "clutter", "crossing", "due", "exact", "fastest", "flows", "goals", "level",
        "load", "loose", "members", "progress", "shares", "ticket", "updated", "visits", "when_full",
    )  # fmt: skip

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.crossing: dict[Flow, None] = {}  # members or not
        self.flows = 0  # their weight
        self.members = 0
        self.load = 0.0  # what is booked for the shares
        self.shares: dict[Channel, Share] = {}  # by bottleneck
        self.loose: dict[Share, None] = {}  # the shares that have an allowance
        self.fastest: list[tuple[float, int, Share]] = []  # the others, by falling bound
        self.clutter = 32
        self.visits = 0  # since the load was last summed
        # Set where the capacity is only a lower bound. It is called to `resize` before that limits a flow.
        self.when_full: Callable[[], None] | None = None

    def become_bottleneck(self, now: float) -> None:
        self.level = 0.0
        self.progress = 0.0  # what each member had been served by the time `updated`
        self.updated = now
        self.goals: list[tuple[float, int, Flow]] = []
        self.exact: dict[Share, None] = {}  # its members' shares elsewhere that must follow `level`
        self.allowances: list[tuple[float, int, Share]] = []  # and those that need not, by allowance
        self.due = math.inf  # when the next member will be done
        self.alarm = math.inf  # the time of its entry in `MaxMin._alarms`, never after `due`
        self.ticket = _VOID

    def recount(self) -> None:
        """Sums the load afresh, so that rounding errors do not pile up."""
        self.load = math.fsum([share.weight * share.rate for share in self.shares.values()])
        self.visits = 0

    def even_share(self) -> float:
        return self.capacity / (self.flows or 1)

    def demand(self) -> float:
        """What the shares are really using."""
        return sum([share.weight * bottleneck.level for bottleneck, share in self.shares.items()])


_NOWHERE = Channel(0.0)
"""The bottleneck of a flow that is not yet settled."""
_NOWHERE.become_bottleneck(0.0)


class Share:
    """The members of `bottleneck` that cross `channel`, which books `rate` for each."""

    __slots__ = ("bottleneck", "bound", "channel", "rate", "ticket", "weight")
    bottleneck: Channel
    channel: Channel
    weight: int
    rate: float
    bound: float  # its place in `channel.fastest`, never below `rate`; or void if it has none
    ticket: int  # for its one entry in `channel.fastest` or in `bottleneck.allowances`

    def flows(self) -> list[Flow]:
        """Found when they are needed, from the shorter list. Keeping them would tax each hop of each move."""
        bottleneck, crossing = self.bottleneck, self.channel.crossing
        if len(crossing) <= len(bottleneck.goals):
            found = [flow for flow in crossing if flow.bottleneck is bottleneck]
        else:
            found = [
                flow for _, ticket, flow in bottleneck.goals if ticket == flow.ticket and flow in crossing
            ]
        return sorted(found, key=_TICKET) if len(found) > 1 else found


class MaxMin:
    """Make all the changes of an instant, `settle` once, and call `finish` at the time that it returns."""

    def __init__(self) -> None:
        self.in_batch = False
        """While this is set, flows get their first bottleneck at the next `settle`, when more is known."""
        self._batch: dict[Flow, None] = {}
        self._changed: dict[Channel, None] = {}
        self._alarms: list[tuple[float, int, Channel]] = []
        self._tickets = count()

    def add(self, owner: Any, channels: list[Channel], amount: float, now: float, weight: int = 1) -> Flow:
        flow = Flow()
        flow.owner, flow.channels, flow.weight = owner, channels, weight
        # Any first bottleneck would do, since `settle` corrects it. A good guess saves it the work.
        least = math.inf
        for channel in channels:
            channel.crossing[flow] = None
            channel.flows = flows = channel.flows + weight
            if (even_share := channel.capacity / flows) < least:
                least, guess = even_share, channel
        if self.in_batch:
            flow.bottleneck, flow.goal = _NOWHERE, amount / weight
            self._batch[flow] = None
        else:
            self._join(flow, guess, amount / weight, now)
            self._add_to_shares(guess, channels, weight)
        return flow

    def remove(self, flow: Flow, now: float) -> float:
        """Takes out an unfinished flow, and returns the amount that it had left."""
        self._leave(flow)
        return flow.left(now)

    def resize(self, channel: Channel, capacity: float) -> None:
        channel.capacity = capacity
        self._changed[channel] = None
        if channel.shares:
            self._withdraw_allowances(channel)
            for bottleneck, share in channel.shares.items():
                if share.rate != bottleneck.level:
                    self._book(share, bottleneck.level)
            channel.recount()

    def settle(self, now: float) -> float:
        """Makes the rates fair again, and returns the time of the first alarm."""
        if self._batch:
            for flow in self._batch:
                self._join(flow, min(flow.channels, key=Channel.even_share), flow.goal, now)
                self._add_to_shares(flow.bottleneck, flow.channels, flow.weight)
            self._batch.clear()
        changed, has_spread = self._changed, False
        while changed:
            for channel in self._slowest_first() if has_spread and len(changed) > _FEW else [*changed]:
                if channel.members or channel.load > channel.capacity:
                    if channel.when_full:
                        channel.when_full()
                    if channel.shares:
                        self._capture(channel, now)
                    if channel.members:
                        self._level(channel, now)
                del changed[channel]
            has_spread = True
        return self._alarms[0][0] if self._alarms else math.inf

    def finish(self, now: float) -> list[Flow]:
        """Takes out the flows that are done. There may be none, since an alarm can be early."""
        done = []
        alarms = self._alarms
        while alarms and alarms[0][0] <= now:
            _, ticket, channel = heappop(alarms)
            if ticket != channel.ticket:
                continue
            if channel.due > now:
                channel.alarm = channel.due
                heappush(alarms, (channel.due, ticket, channel))
                continue
            # The flow that the alarm was set for is done, whatever rounding has left of it.
            goals = channel.goals
            channel.progress = reached = goals[0][0]
            channel.updated = now
            channel.alarm = math.inf
            while goals and goals[0][0] <= reached:
                _, ticket, flow = heappop(goals)
                if ticket == flow.ticket:
                    self._leave(flow)
                    done.append(flow)
        return done

    def _slowest_first(self) -> Iterator[Channel]:
        """The changed channels, until none is left. A level depends only on lower ones, so few come twice."""
        changed, tickets = self._changed, self._tickets
        waiting: list[tuple[bool, float, int, Channel]] = []
        while changed:
            for channel in islice(reversed(changed), len(changed) - len(waiting)):
                if members := channel.members:
                    level = (channel.capacity - channel.load) / members
                else:
                    level = channel.even_share()
                # A channel with no members may seem full only because a bottleneck has yet to slow down.
                heappush(waiting, (not members, level, next(tickets), channel))
            yield heappop(waiting)[-1]

    def _join(self, flow: Flow, bottleneck: Channel, each: float, now: float) -> None:
        """`each` is what the flow has left, for each unit of its weight."""
        if not bottleneck.members:
            bottleneck.become_bottleneck(now)
        bottleneck.members += flow.weight
        flow.bottleneck = bottleneck
        flow.goal = goal = bottleneck.progress + bottleneck.level * (now - bottleneck.updated) + each
        flow.ticket = ticket = next(self._tickets)
        heappush(bottleneck.goals, (goal, ticket, flow))
        self._changed[bottleneck] = None

    def _leave(self, flow: Flow) -> None:
        flow.ticket, weight = _VOID, flow.weight
        for channel in flow.channels:
            del channel.crossing[flow]
            channel.flows -= weight
        if flow.bottleneck is _NOWHERE:
            del self._batch[flow]
        else:
            self._release(flow.bottleneck, weight)
            self._take_from_shares(flow.bottleneck, flow.channels, weight)

    def _release(self, bottleneck: Channel, weight: int) -> None:
        bottleneck.members -= weight
        if bottleneck.members:
            self._changed[bottleneck] = None
        else:
            bottleneck.ticket = _VOID
            bottleneck.goals.clear()
            bottleneck.allowances.clear()

    def _add_to_shares(self, bottleneck: Channel, channels: Iterable[Channel], weight: int) -> None:
        for channel in channels:
            if channel is bottleneck:
                continue
            share = channel.shares.get(bottleneck)
            if share is None:
                share = channel.shares[bottleneck] = Share()
                share.bottleneck, share.channel, share.weight = bottleneck, channel, weight
                share.rate = 0.0
                if channel.flows == weight:
                    _allow(share, channel.capacity / weight, next(self._tickets))
                else:
                    share.ticket = share.bound = _VOID
                    bottleneck.exact[share] = None
            else:
                share.weight += weight
                channel.load += share.rate * weight
                if channel.members or channel.load > channel.capacity:
                    self._changed[channel] = None

    def _take_from_shares(self, bottleneck: Channel, channels: Iterable[Channel], weight: int) -> None:
        for channel in channels:
            if channel is bottleneck:
                continue
            share = channel.shares[bottleneck]
            share.weight -= weight
            channel.load -= share.rate * weight
            if not share.weight:
                share.ticket = _VOID
                del channel.shares[bottleneck]
                if share in channel.loose:
                    del channel.loose[share]
                else:
                    del bottleneck.exact[share]
                if not channel.shares:
                    channel.load = 0.0
                    channel.fastest.clear()
            if channel.members:
                self._changed[channel] = None

    def _move(self, share: Share, now: float) -> None:
        """Makes a share's flows members of the channel that it is booked at."""
        old, new, flows = share.bottleneck, share.channel, share.flows()
        self._release(old, share.weight)
        for flow in flows:
            self._join(flow, new, flow.left(now) / flow.weight, now)
        for weight, channels in _by_weight(flows) if len(flows) > 1 else [(share.weight, flows[0].channels)]:
            self._take_from_shares(old, channels, weight)
            self._add_to_shares(new, channels, weight)

    def _capture(self, channel: Channel, now: float) -> None:
        """Makes members of the flows that cross `channel` faster than it can let them."""
        if channel.loose:
            self._withdraw_allowances(channel)
        channel.visits += 1
        if channel.visits > 32 + len(channel.shares):
            channel.recount()
        fastest = channel.fastest
        limit = channel.capacity * _OVERLOAD
        while fastest:
            _, ticket, share = fastest[0]
            if ticket != share.ticket:
                heappop(fastest)
            elif channel.load + channel.members * share.bound <= limit or not share.bound:
                break
            elif share.bound > share.rate:
                share.bound = share.rate
                heapreplace(fastest, (-share.rate, ticket, share))
            else:
                self._move(share, now)

    def _withdraw_allowances(self, channel: Channel) -> None:
        while channel.loose:
            share, _ = channel.loose.popitem()
            share.bottleneck.exact[share] = None
            self._book(share, share.bottleneck.level)

    def _level(self, channel: Channel, now: float) -> None:
        """Divides what the shares leave among the members, and tells the channels that need to know."""
        goals, allowances = channel.goals, channel.allowances
        if len(goals) + len(allowances) > channel.clutter:
            channel.clutter = 32 + 2 * (_prune(goals) + _prune(allowances))
        channel.progress += channel.level * (now - channel.updated)
        channel.updated = now
        level = (channel.capacity - channel.load) / channel.members
        if level > 0 and channel.capacity:
            while goals[0][1] != goals[0][2].ticket:
                heappop(goals)
            due = now + (goals[0][0] - channel.progress) / level
            channel.due = due = due if due > now else now
            if due < channel.alarm:
                channel.alarm = due
                channel.ticket = ticket = next(self._tickets)
                heappush(self._alarms, (due, ticket, channel))
        else:
            level, channel.alarm, channel.ticket = 0.0, math.inf, _VOID
        channel.level = level

        while allowances and allowances[0][0] < level:
            _, ticket, share = heappop(allowances)
            if ticket == share.ticket:
                share.ticket = _VOID
                del share.channel.loose[share]
                channel.exact[share] = None
        if channel.exact:
            self._announce(channel, level)

    def _announce(self, bottleneck: Channel, level: float) -> None:
        changed, allowed = self._changed, []
        for share in bottleneck.exact:
            channel = share.channel
            more = share.weight * (level - share.rate)
            if not channel.members:
                if (room := channel.capacity - channel.load - more) >= 0:
                    # Half the room is kept back, so that a flow can join the share and leave the allowances be.
                    _allow(share, level + room / (2 * channel.flows), next(self._tickets))
                    allowed.append(share)
                    continue
                self._book(share, level)
            elif abs(more) <= _NEGLIGIBLE * channel.capacity and share.bound != _VOID:
                continue
            elif level <= share.bound:
                channel.load += more
                share.rate = level
            else:
                self._book(share, level, (level + channel.level) / 2)
            changed[channel] = None
        if allowed:
            for share in allowed:
                del bottleneck.exact[share]
            # A dict keeps its size, and walking one that was once long would take as long as ever.
            bottleneck.exact = dict(bottleneck.exact.items())

    def _book(self, share: Share, rate: float, bound: float = 0.0) -> None:
        channel = share.channel
        if rate > channel.capacity:
            # It is about to be captured, and a rate far above the capacity would swamp the digits of `load`.
            rate = bound = 2 * channel.capacity + 1
        channel.load += share.weight * (rate - share.rate)
        share.rate = rate
        share.bound = bound = bound if bound > rate else rate
        share.ticket = ticket = next(self._tickets)
        heappush(channel.fastest, (-bound, ticket, share))
        if len(channel.fastest) > 32 + 2 * len(channel.shares):
            _prune(channel.fastest)


def _allow(share: Share, allowance: float, ticket: int) -> None:
    channel = share.channel
    channel.load += share.weight * (allowance - share.rate)
    channel.loose[share] = None
    share.rate, share.bound = allowance, _VOID
    share.ticket = ticket
    heappush(share.bottleneck.allowances, (allowance, ticket, share))


def _by_weight(flows: list[Flow]) -> Iterable[tuple[int, list[Channel]]]:
    """The channels that the flows cross, grouped by the weight that crosses each."""
    weights: dict[Channel, int] = {}
    for flow in flows:
        weight = flow.weight
        for channel in flow.channels:
            weights[channel] = weights.get(channel, 0) + weight
    groups = defaultdict(list)
    for channel, weight in weights.items():
        groups[weight].append(channel)
    return groups.items()


def _prune(heap: list) -> int:
    heap[:] = [entry for entry in heap if entry[1] == entry[2].ticket]
    heapify(heap)
    return len(heap)
