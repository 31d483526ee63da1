"""Files may list a pair of nodes several times, and the engine takes one link for each pair."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

from netsim.errors import InputError, counted, some
from netsim.network.terms import Pair, Terms, label

# One rule for each of the terms, in their order.
_Rules = Sequence[Callable[[list[Any]], float]]
_PARALLEL: _Rules = (sum, sum, min, max, max)
_MEASURED: _Rules = (median,) * len(Terms._fields)
_BOTH_WAYS: _Rules = (min, min, fmean, fmean, fmean)


def merge(rows: Iterable[tuple[Pair, Terms]], measured: bool = False) -> tuple[dict[Pair, Terms], list[str]]:
    """One link for each pair, and notes on what was merged.

    Repeats are parallel links, or if `measured`, further measurements of one path.
    """
    listed = defaultdict(list)
    for pair, terms in rows:
        listed[pair].append(terms)
    loops = [a for a, b in listed if a == b]
    repeated = [pair for pair, group in listed.items() if len(group) > 1 and pair[0] != pair[1]]
    links: dict[Pair, Terms] = {}
    both_ways = 0
    for (a, b), group in listed.items():
        terms = _combine(group, _MEASURED if measured else _PARALLEL)
        if (b, a) in links:
            links[b, a] = _join_directions((b, a), links[b, a], terms)
            both_ways += 1
        elif a != b:
            links[a, b] = terms

    notes = []
    if loops:
        notes.append(f"Left out what joins a node to itself, at {some(loops, 4)}.")
    if repeated and measured:
        notes.append(f"Took the median for {counted(len(repeated), 'pair')} measured more than once.")
    elif repeated:
        notes.append(
            f"Merged the parallel links of {counted(len(repeated), 'pair')} "
            f"({some(map(label, repeated), 4)}): their known speeds add, and the least latency counts."
        )
    if both_ways:
        notes.append(
            f"Read {counted(both_ways, 'pair')} listed in both orders as the two directions of one link, "
            "with the mean of their latencies."
        )
    return links, notes


def _join_directions(pair: Pair, out: Terms, back: Terms) -> Terms:
    if out.forward == out.backward and back.forward == back.backward:
        out, back = out._replace(backward=None), back._replace(backward=None)
    back = back.reversed()
    if any(one and other and one != other for one, other in zip(out[:2], back[:2], strict=True)):
        raise InputError(f"{label(pair)} is listed in both orders with rates that disagree; list it once")
    return _combine([out, back], _BOTH_WAYS)


def _combine(group: list[Terms], rules: _Rules) -> Terms:
    if len(group) == 1:
        return group[0]
    known = ([value for value in values if value is not None] for values in zip(*group, strict=True))
    return Terms._make(rule(values) if values else None for rule, values in zip(rules, known, strict=True))
