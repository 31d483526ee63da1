"""The order in which a link takes its values: from its sites, from itself, then from the network."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from netsim.engine import Link
from netsim.errors import InputError, counted, some
from netsim.network.files import read_once
from netsim.network.presets import PRESETS
from netsim.network.settings import LinkKeys, LinkSettings, NetworkSettings
from netsim.network.terms import Capacity, Pair, Terms, Trace, Wiring, ends, label
from netsim.network.traces import read_trace
from netsim.seeds import stream
from netsim.settings import Distribution, spread
from netsim.units import show

_NO_TERMS = Terms()


def stated(table: LinkKeys, where: str) -> list[tuple[str, Any]]:
    """For each of the terms, the key that decides it in this table and its value, which may be `None`."""
    forward, backward = table.directions
    candidates = (
        (forward, f"{forward}_trace", "bandwidth", "trace"),
        (backward, f"{backward}_trace", "bandwidth", "trace"),
        ("latency",),
        ("loss",),
        ("jitter",),
    )
    from_preset = PRESETS[table.preset] if table.preset else _NO_TERMS
    chosen = []
    for keys, value in zip(candidates, from_preset, strict=True):
        given = table.given(*keys)
        key = f"{where}.{given[0] if given else 'preset'}"
        own = getattr(table, given[0]) if given else value
        chosen.append((key, read_once(read_trace, own, key) if isinstance(own, Path) else own))
    return chosen


def own_terms(table: LinkKeys, where: str, network: NetworkSettings) -> Terms:
    """What a site, or one of `network.links`, says for itself."""
    terms = Terms._make(value for _, value in stated(table, where))
    if network.transport != "tcp" and (unused := table.given("loss", "buffer")):
        raise InputError(
            f'{where}.{unused[0]} applies only to TCP; set network.transport = "tcp", or remove it'
        )
    return terms


def listed(links: list[LinkSettings], network: NetworkSettings) -> Wiring:
    found: dict[Pair, Terms] = {}
    for index, link in enumerate(links, 1):
        pair = link.a, link.b
        if pair in found or pair[::-1] in found:
            raise InputError(
                f"network.links has {label(pair)} twice; a link carries both directions, so list it once, "
                "with `a_to_b` and `b_to_a` if they differ"
            )
        found[pair] = own_terms(link, f"network.links[{index}]", network)
    return Wiring("network.links", ends(found), found, needs_latency=False)


class Draft:
    """Links whose values are being decided, held by column so that a large network costs no call per link."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        network: NetworkSettings,
        seed: int,
        of: str = "links",
        terms: Collection[str] = Terms._fields,
    ) -> None:
        """Of the network's keys, only those for `terms` apply."""
        self.pairs = pairs
        self._network = [
            (key, value if term in terms else None)
            for term, (key, value) in zip(Terms._fields, stated(network, "network"), strict=True)
        ]
        self._columns = [_expand(key, value, len(pairs), seed, of) for key, value in self._network]
        self._overridden: list[set[int]] = [set() for _ in Terms._fields]
        self._traces = [value for _, value in self._network if isinstance(value, Trace)]

    def reverse(self) -> None:
        """Makes the network's uplink run from the second end to the first."""
        self._columns[:2] = self._columns[1::-1]

    def override(self, index: int, terms: Terms) -> None:
        for column, overridden, value in zip(self._columns, self._overridden, terms, strict=True):
            if value is not None:
                column[index] = value
                overridden.add(index)
                if isinstance(value, Trace):
                    self._traces.append(value)

    def raise_rates(self, index: int, least: Terms) -> None:
        for column, rate in zip(self._columns, least[:2], strict=False):
            if rate is not None and (column[index] is None or _mean(column[index]) < _mean(rate)):
                column[index] = rate

    def apply_sites(self, sites: Mapping[str, Terms]) -> None:
        """A site's terms hold on every link that it touches; between two sites, the worse of each does."""
        if not sites:
            return
        for index, (a, b) in enumerate(self.pairs):
            if a in sites or b in sites:
                self.override(index, _worse(sites.get(a, _NO_TERMS), sites.get(b, _NO_TERMS).reversed()))

    def trace_notes(self) -> list[str]:
        """What was skipped in the traces' files."""
        return list(dict.fromkeys(note for trace in self._traces for note in trace.notes))

    def fill_notes(self) -> list[str]:
        """Which links took their rate or latency from the network's keys."""
        filled: dict[tuple[str, str], set[int]] = {}
        terms = zip(("bandwidth", "bandwidth", "latency"), self._network, self._overridden, strict=False)
        for noun, (key, value), overridden in terms:
            if value is not None:
                shown = (
                    f" ({show(value, 's' if noun == 'latency' else 'bit/s')})" if type(value) is float else ""
                )
                filled.setdefault((key + shown, noun), set()).update(set(range(len(self.pairs))) - overridden)
        return [
            f"{key} filled in the {noun} of {self._named(sorted(gaps))}."
            if gaps
            else f"{key} has no effect on {noun}: every link has its own."
            for (key, noun), gaps in filled.items()
        ]

    def require_latency(self, source: str) -> None:
        if gaps := [index for index, latency in enumerate(self._columns[2]) if latency is None]:
            raise InputError(
                f"{source} gives no latency, or positions to derive it from, for {self._named(gaps)}; "
                'set network.latency, such as "5 ms", to fill them'
            )

    def links(self) -> list[Link]:
        forward, backward = self._columns[:2]
        if None in forward or None in backward:
            gaps = [index for index, rates in enumerate(zip(forward, backward, strict=True)) if None in rates]
            one_way = all(forward[index] or backward[index] for index in gaps)
            raise InputError(
                f"there is no bandwidth for {'one direction of ' if one_way else ''}{self._named(gaps)}; "
                'set network.bandwidth, such as "10 Mbit/s", or network.preset'
            )
        rows = zip(self.pairs, *self._columns, strict=True)
        return [
            Link(a, b, out, back, latency or 0.0, loss or 0.0, jitter or 0.0)
            if type(out) is not Trace and type(back) is not Trace
            else _traced(a, b, out, back, latency or 0.0, loss or 0.0, jitter or 0.0)
            for (a, b), out, back, latency, loss, jitter in rows
        ]

    def fastest(self) -> float:
        """The highest rate that any link ever has, in either direction."""
        forward, backward = self._columns[:2]
        return max(rate.peak if isinstance(rate, Trace) else rate for rate in forward + backward)

    def _named(self, indices: list[int]) -> str:
        return f"{counted(len(indices), 'link')} ({some((label(self.pairs[index]) for index in indices), 4)})"


def _expand(key: str, value: Any, count: int, seed: int, of: str) -> list[Any]:
    if not isinstance(value, list | Distribution):
        return [value] * count
    # The stream belongs to the key, so one `bandwidth` gives both directions the same draw.
    return list(spread(value, count, stream(seed, key), key, of))


def _mean(rate: Capacity) -> float:
    return rate.mean if isinstance(rate, Trace) else rate


def _worse(one: Terms, other: Terms) -> Terms:
    known: list[list[Any]] = [[v for v in values if v is not None] for values in zip(one, other, strict=True)]
    rates = [min(values, key=_mean, default=None) for values in known[:2]]
    return Terms._make(rates + [max(values, default=None) for values in known[2:]])


def _traced(
    a: str, b: str, out: Capacity, back: Capacity, latency: float, loss: float, jitter: float
) -> Link:
    out_steps, back_steps = (rate.steps if isinstance(rate, Trace) else None for rate in (out, back))
    return Link(a, b, _mean(out), _mean(back), latency, loss, jitter, out_steps, back_steps)
