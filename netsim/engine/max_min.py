"""Max-min fair sharing of capacities among flows, kept up to date as flows come and go.

It knows nothing of networks or of SimPy: the caller says what time it is.

Every flow is a *member* of one channel, its bottleneck, and runs at that channel's `level`. A flow of `weight` n
counts as n flows throughout. The rates are max-min fair exactly when no channel is over capacity, every channel
with members is full, and no flow crosses such a channel faster than its level. `settle` restores that one channel
at a time, starting from those that changed. Three things keep a change cheap, however many flows there are:

- Members advance together, so a channel keeps one `progress` counter, and a flow keeps only the reading at
  which it will be done. A new level touches no flow.
- The members of one bottleneck that cross another channel are booked there together, as one `Share`.
- A channel with room to spare books more for a share than it needs. The bottleneck then tells it nothing
  until its level passes that allowance.

Heaps hold `(key, ticket, item)`, and an entry counts only while the item still has that ticket. Flows and
shares are filled in where they are made, because a call of `__init__` for each would slow every message.
"""

import math
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

# Fractions of a channel's capacity. Rounding must not pass flows, or news of a change, back and forth
# for ever among channels whose levels tie.
_OVERLOAD = 1 + 1e-13
_NEGLIGIBLE = 1e-12
_VOID = -1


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
        "alarm", "allowances", "capacity", "clutter", "due", "exact", "fastest", "flows", "goals", "level",
        "load", "loose", "members", "progress", "shares", "ticket", "updated",
    )  # fmt: skip

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.flows = 0  # all that cross it, members or not
        self.members = 0
        self.load = 0.0  # what is booked for the shares
        self.shares: dict[Channel, Share] = {}  # by bottleneck
        self.loose: dict[Share, None] = {}  # the shares that have an allowance
        self.fastest: list[tuple[float, int, Share]] = []  # the others, by falling rate
        self.clutter = 32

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
        self.load = math.fsum(share.weight * share.rate for share in self.shares.values())


class Share:
    """The members of `bottleneck` that cross `channel`, which books `rate` for each."""

    __slots__ = ("bottleneck", "channel", "flows", "rate", "ticket", "weight")
    bottleneck: Channel
    channel: Channel
    flows: dict[Flow, None]
    weight: int
    rate: float
    ticket: int  # for its one entry in `channel.fastest` or in `bottleneck.allowances`


class MaxMin:
    """Make all the changes of an instant, `settle` once, and call `finish` at the time that it returns."""

    def __init__(self) -> None:
        self._changed: dict[Channel, None] = {}
        self._alarms: list[tuple[float, int, Channel]] = []
        self._tickets = count()

    def add(self, owner: Any, channels: list[Channel], amount: float, now: float, weight: int = 1) -> Flow:
        flow = Flow()
        flow.owner, flow.channels, flow.weight = owner, channels, weight
        # Any first bottleneck would do, since `settle` corrects it. A good guess saves it the work.
        least = math.inf
        for channel in channels:
            if (even_share := channel.capacity / (channel.flows + 1)) < least:
                least, guess = even_share, channel
        self._join(flow, guess, amount, now)
        return flow

    def remove(self, flow: Flow, now: float) -> float:
        """Takes out an unfinished flow, and returns the amount that it had left."""
        self._leave(flow)
        return flow.left(now)

    def resize(self, channel: Channel, capacity: float) -> None:
        channel.capacity = capacity
        self._changed[channel] = None
        self._withdraw_allowances(channel)
        for bottleneck, share in channel.shares.items():
            self._book(share, bottleneck.level)
        channel.recount()

    def settle(self, now: float) -> float:
        """Makes the rates fair again, and returns the time of the first alarm."""
        changed = self._changed
        while changed:
            for channel in [*changed]:
                if channel.members or channel.load > channel.capacity:
                    if channel.shares:
                        self._capture(channel, now)
                    if channel.members:
                        self._level(channel, now)
                del changed[channel]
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

    def _join(self, flow: Flow, bottleneck: Channel, amount: float, now: float) -> None:
        if not bottleneck.members:
            bottleneck.become_bottleneck(now)
        weight = flow.weight
        bottleneck.members += weight
        flow.bottleneck = bottleneck
        flow.goal = goal = (
            bottleneck.progress + bottleneck.level * (now - bottleneck.updated) + amount / weight
        )
        flow.ticket = ticket = next(self._tickets)
        heappush(bottleneck.goals, (goal, ticket, flow))
        self._changed[bottleneck] = None
        for channel in flow.channels:
            channel.flows += weight
            if channel is bottleneck:
                continue
            share = channel.shares.get(bottleneck)
            if share is None:
                share = channel.shares[bottleneck] = Share()
                share.bottleneck, share.channel, share.flows = bottleneck, channel, {flow: None}
                share.weight, share.rate, share.ticket = weight, 0.0, _VOID
                if channel.flows == weight:
                    _allow(share, channel.capacity / weight, next(self._tickets))
                else:
                    bottleneck.exact[share] = None
            else:
                share.flows[flow] = None
                share.weight += weight
                channel.load += share.rate * weight
                self._changed[channel] = None

    def _leave(self, flow: Flow) -> None:
        bottleneck, weight = flow.bottleneck, flow.weight
        flow.ticket = _VOID
        bottleneck.members -= weight
        if bottleneck.members:
            self._changed[bottleneck] = None
        else:
            bottleneck.ticket = _VOID
        for channel in flow.channels:
            channel.flows -= weight
            if channel is bottleneck:
                continue
            share = channel.shares[bottleneck]
            del share.flows[flow]
            share.weight -= weight
            if not share.flows:
                share.ticket = _VOID
                del channel.shares[bottleneck]
                if share in channel.loose:
                    del channel.loose[share]
                else:
                    del bottleneck.exact[share]
            channel.load = channel.load - share.rate * weight if channel.shares else 0.0
            if channel.members:
                self._changed[channel] = None

    def _capture(self, channel: Channel, now: float) -> None:
        """Makes members of the flows that cross `channel` faster than it can let them."""
        if channel.loose:
            self._withdraw_allowances(channel)
        fastest = channel.fastest
        limit = channel.capacity * _OVERLOAD
        while fastest:
            _, ticket, share = fastest[0]
            if ticket != share.ticket:
                heappop(fastest)
            elif channel.load + channel.members * share.rate > limit and share.rate:
                for flow in list(share.flows):
                    self._leave(flow)
                    self._join(flow, channel, flow.left(now), now)
            else:
                break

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
        exact: dict[Share, None] = {}
        for share in bottleneck.exact:
            channel = share.channel
            more = share.weight * (level - share.rate)
            if not channel.members and (room := channel.capacity - channel.load - more) >= 0:
                _allow(share, level + room / channel.flows, next(self._tickets))
                continue
            exact[share] = None
            if abs(more) > _NEGLIGIBLE * channel.capacity or share.ticket == _VOID or not channel.members:
                self._book(share, level)
                self._changed[channel] = None
        bottleneck.exact = exact

    def _book(self, share: Share, rate: float) -> None:
        channel = share.channel
        if rate > channel.capacity:
            # It is about to be captured, and a rate far above the capacity would swamp the digits of `load`.
            rate = 2 * channel.capacity + 1
        channel.load += share.weight * (rate - share.rate)
        share.rate = rate
        share.ticket = ticket = next(self._tickets)
        heappush(channel.fastest, (-rate, ticket, share))
        if len(channel.fastest) > 32 + 2 * len(channel.shares):
            _prune(channel.fastest)
            channel.recount()


def _allow(share: Share, allowance: float, ticket: int) -> None:
    channel = share.channel
    channel.load += share.weight * (allowance - share.rate)
    channel.loose[share] = None
    share.rate = allowance
    share.ticket = ticket
    heappush(share.bottleneck.allowances, (allowance, ticket, share))


def _prune(heap: list) -> int:
    heap[:] = [entry for entry in heap if entry[1] == entry[2].ticket]
    heapify(heap)
    return len(heap)
