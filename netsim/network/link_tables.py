"""Tables of links, and tables of round-trip times in long or square form."""

import re
from collections import defaultdict
from pathlib import Path

from netsim.errors import InputError, some, suggest
from netsim.network import headings
from netsim.network.headings import LATENCY_NAMES, RATE_NAMES, Header
from netsim.network.merging import merge
from netsim.network.settings import parse_loss
from netsim.network.terms import Pair, Repeats, Terms, Wiring, ends, label
from netsim.tables import Reading, Table, find_column, fold, scan_table
from netsim.units import BANDWIDTH, DURATION, Kind

_END_WORDS = ("a b", "1 2", "src dst", "source target", "source destination", "from to")
_END_FORMS = ("{}", "{} region", "{} node", "{} site", "node {}", "node{}", "site {}", "site{}")
_ENDS = [[form.format(word) for word in words.split()] for form in _END_FORMS for words in _END_WORDS]
_MEASURED_RATES = ("throughput", "goodput")
_TRIP = r"\b(rtts?|round\W?trips?( times?)?|(two|2)\W?way|pings?)\b"
_ONE_WAY = re.compile(rf"(one|\b1)\W?way|\bowds?\b|{_TRIP} ?/ ?2|(half( of)?( the)?|1\W2)\W?{_TRIP}")
_OTHER_QUANTITY = re.compile(
    rf"\b({'|'.join([*RATE_NAMES, *LATENCY_NAMES])}|latencies|jitter|loss|distance)s?\b"
)
_ROUND_TRIP = [
    name
    for word in ("", "avg", "mean", "median", "min")
    for name in (
        f"{word} rtt",
        f"rtt {word}",
        f"{word} round trip time",
        f"{word} round trip",
        f"{word} ping",
    )
]
_IN_MILLISECONDS = "Read the times as milliseconds, since no unit is given."
_DIRECT = "Each pair goes direct, with half of its round-trip time each way."
FORMATS = (
    "the formats that are read are GraphML, GML, networkx's node-link JSON and edge lists, and tables of "
    "links or of round-trip times; the maps of SNDlib and the Topology Zoo can be named in network.map"
)


def read_links(path: Path, repeats: Repeats | None) -> Wiring:
    table = scan_table(path, Reading(header=_has_header, is_unit=headings.is_unit, expected=FORMATS))
    if not table.headed:
        if table.title[:1] not in ("", "#", "%"):
            raise InputError(f"it starts with {table.title[:80]!r}, and has no header; {FORMATS}")
        first, second, *_ = table.frame
        return _long(table, first, second, repeats)
    # The square is tried first because it may have sites called a and b.
    if side := _side(table):
        return _square(table, side)
    if ends_at := _end_columns(list(table.frame)):
        return _long(table, *ends_at, repeats)
    raise InputError(
        "it needs columns for the two ends of a link, such as `a` and `b` or `src` and `dst`, or else a "
        "square of round-trip times with the sites along the top and down the side; "
        f"its columns are {some(table.frame)}; {FORMATS}"
    )


def _end_columns(headers: list[str]) -> tuple[str, str] | None:
    for names in _ENDS:
        first, second = (find_column(headers, name) for name in names)
        if first and second:
            return first, second
    return None


def _has_header(rows: list[list[str]]) -> bool:
    """False for an edge list, whose first row is two nodes and perhaps some numbers, as the others are."""
    first, *others = rows
    nodes, rest = first[:2], first[2:]
    if len(nodes) < 2 or not all(nodes) or not all(cell[:1].isdigit() for cell in rest):
        return True
    # A square of numbered sites has the same numbers down its side.
    if rest and 2 * len({row[0] for row in others}.intersection(first[1:])) > len(others) > 1:
        return True
    if all(map(str.isdecimal, nodes)):
        return False
    recurs = any(node in row[:2] for row in others for node in nodes)
    if rest or not _end_columns(nodes):
        return bool(others) and not recurs
    if recurs and nodes not in others and nodes[::-1] not in others:
        raise InputError(
            f"its first row could be a header or the link {label((nodes[0], nodes[1]))}; start the file "
            "with the header `source`, `target`, above that row if it is a link, and otherwise in its place"
        )
    return True


def _long(table: Table, first: str, second: str, repeats: Repeats | None) -> Wiring:
    used = {first, second}
    headers = [header for header in table.frame if header not in used]

    def read(kind: Kind, *names: str) -> list[float | None] | None:
        if column := headings.find(headers, kind, *names):
            used.add(column.header)
            return headings.quantities(table, column, kind)
        return None

    names, notes = _names(table, first, second)
    pairs: list[Pair] = list(zip(*names, strict=True))
    gaps: list[float | None] = [None] * len(pairs)
    # The empty name finds a header that is only a unit, such as "Mbps".
    both = read(BANDWIDTH, *RATE_NAMES, "") or gaps
    forward, backward = (
        [own or shared for own, shared in zip(read(BANDWIDTH, name) or gaps, both, strict=True)]
        for name in ("a to b", "b to a")
    )
    rate_headers = used - {first, second}
    latencies = read(DURATION, *LATENCY_NAMES)
    if latencies and 2 in _legs(table.remarks) and not _legs(" ".join(used)):
        raise InputError(
            f"it says `{table.remarks[:80]}`, and latency is one way; call the column `rtt (ms)` or "
            "`one-way latency (ms)`, with the unit that it is in"
        )
    round_trip = None if latencies else headings.find(headers, DURATION, *_ROUND_TRIP, ranked=True)
    if round_trip:
        used.add(round_trip.header)
        latencies, assumed = _latencies(table, round_trip, legs=2)
        notes += [_DIRECT, _IN_MILLISECONDS] if assumed else [_DIRECT]
    losses = gaps
    if header := find_column(headers, "loss", "loss (%)", "loss %", "loss percent"):
        used.add(header)
        sign = "" if header.casefold() == "loss" else "%"
        losses = headings.cells(
            table, header, lambda cell: parse_loss(f"{str(cell).removesuffix(sign)}{sign}")
        )
    terms = map(Terms, forward, backward, latencies or gaps, losses, read(DURATION, "jitter") or gaps)
    unused = [header for header in headers if header not in used]
    if repeats is None:
        repeats = "measurements" if round_trip else _judge_repeats(table, pairs, rate_headers, unused)
    links, merged = merge(zip(pairs, terms, strict=True), measured=repeats == "measurements")
    return Wiring(
        table.path.name,
        ends(pairs),
        links,
        notes=notes + headings.unused_note(unused) + merged,
        forwarding=not round_trip,
        # A column that was not understood may be the latency, so zero is only assumed when there is none.
        needs_latency=bool(latencies or unused),
        unused=unused,
    )


def _judge_repeats(table: Table, pairs: list[Pair], rates: set[str], others: list[str]) -> Repeats:
    """Whether the rows of one pair are links side by side, or one link measured again."""
    rows = defaultdict(list)
    for row, pair in enumerate(pairs):
        rows[pair].append(row)
    repeated = {pair: group for pair, group in rows.items() if len(group) > 1 and pair[0] != pair[1]}

    def varies(header: str, least_rows: int = 2) -> bool:
        codes, _ = table.frame[header].factorize()
        return any(len(group) >= least_rows and len(set(codes[group])) > 1 for group in repeated.values())

    if not repeated or not rates or headings.find(rates, BANDWIDTH, *_MEASURED_RATES):
        return "measurements"
    telling = [header for header in others if varies(header)]
    dated = any(map(table.holds_dates, telling))
    # A capacity is a link's own, so its date may as well be when that link was laid.
    if headings.find(rates, BANDWIDTH, "capacity"):
        if not dated:
            return "parallel"
    elif dated:
        return "measurements"
    elif not telling and not any(varies(header, least_rows=3) for header in rates):
        return "parallel"
    pair, group = max(repeated.items(), key=lambda item: len(item[1]))
    raise InputError(
        f'it lists {label(pair)} {len(group)} times; set network.repeats = "parallel" if those are separate '
        'links, whose rates add, or "measurements" if they measure one link, whose median counts'
    )


def _side(table: Table) -> str | None:
    """In a square table, the column that lists the sites: most of the other headers are among its values."""
    headers = set(map(fold, table.frame))
    for header in table.frame:
        sites = headers.intersection(map(fold, table.names(header).dropna().unique())) - {fold(header)}
        if len(sites) > 1 and 2 * len(sites) >= len(headers) - 1 and _has_numbers(table, sites):
            return header
    return None


def _has_numbers(table: Table, sites: set[str]) -> bool:
    """False for a list of links between nodes that are called a and b, like its own columns."""
    firsts = (table.frame[header].dropna().iloc[:20] for header in table.frame if fold(header) in sites)
    numeric = [str(cell)[0] in "0123456789-–—." for cells in firsts for cell in cells]
    return 2 * sum(numeric) > len(numeric)


def _square(table: Table, side: str) -> Wiring:
    (sites,), notes = _names(table, side)
    top = {fold(header): header for header in table.frame if header != side}
    if len(top) < table.frame.shape[1] - 1:
        twice = next(header for header in table.frame if header not in (side, *top.values()))
        raise InputError(f"`{twice}` and `{top[fold(twice)]}` are one site; give it one column")
    for row, site in enumerate(sites):
        if fold(site) not in top:
            raise InputError(
                f"{table.cell(row, side)}: no column is called `{site}`; {suggest(site, top.values())}"
            )
    targets, last = list(sites), table.frame.columns[-1]
    # In an upper triangle the last site's row is empty, so it is often left out.
    if fold(last) not in map(fold, [side, *sites]) and table.frame[top[fold(sites[0])]][1:].isna().all():
        targets.append(last)
    legs, unit = _corner(side, table.remarks)
    times = {site: _latencies(table, Header(top[fold(site)], unit), legs) for site in targets}
    rows = (
        ((source, target), Terms(latency=latencies[row]))
        for row, source in enumerate(sites)
        for target, (latencies, _) in times.items()
        # Half-filled squares have zeros as often as empty cells.
        if latencies[row] and source != target
    )
    links, merged = merge(rows, measured=True)
    notes.append(_DIRECT if legs == 2 else "Each pair goes direct, with its one-way latency.")
    if any(assumed for _, assumed in times.values()):
        notes.append(_IN_MILLISECONDS)
    used = {side, *(top[fold(site)] for site in targets)}
    notes += headings.unused_note(header for header in table.frame if header not in used)
    return Wiring(table.path.name, list(times), links, notes=notes + merged, forwarding=False)


def _legs(text: str) -> set[int]:
    """The legs of the trips that a text speaks of: 1 for `OWD` or `RTT/2`, and 2 for `RTT`."""
    rest, one_way = _ONE_WAY.subn("", fold(text))
    return {legs for legs, said in ((1, one_way), (2, re.search(_TRIP, rest))) if said}


def _corner(header: str, remarks: str) -> tuple[int, str | None]:
    """How many legs of a trip a square's times cover, and their unit, by what its corner or remarks say."""
    unit = headings.stated_unit(header, DURATION)
    legs, puzzle = 2, None
    if unit is None and (re.search(r"[(\[%]", header) or headings.stated_unit(header, BANDWIDTH)):
        puzzle = header
    for text in (header, remarks):
        if len(said := _legs(text)) == 1:
            legs = said.pop()
            break
        if said or _OTHER_QUANTITY.search(fold(text)):
            puzzle = text
            break
    else:
        # A word before a unit names some other time, as in `lag (ms)`. `from/to (ms)` names none.
        if unit and re.match(r"(?!in )[\w -]+[ (\[]\w", fold(header)):
            puzzle = header
    if puzzle:
        raise InputError(
            f"it says `{puzzle[:80]}`, and a square is read only as times that are known to be round trips or "
            "one way. If these are, write `rtt (ms)` or `one-way latency (ms)` in the corner, with the unit "
            "that they are in; anything else goes in a table of links, with a row for each pair"
        )
    return legs, unit


def _latencies(table: Table, column: Header, legs: int) -> tuple[list[float | None], bool]:
    """One-way latencies from the times of trips of so many legs, and whether their unit had to be assumed."""
    column, assumed = headings.assuming(table, column, DURATION, "ms")
    return [time and time / legs for time in headings.quantities(table, column, DURATION)], assumed


def _names(table: Table, *headers: str) -> tuple[list[list[str]], list[str]]:
    """Columns of node names, and the notes so far. `LEEDS.` is the node first written as `Leeds`."""
    typed = []
    for header in headers:
        cells = table.names(header)
        table.refuse(cells.isna(), header, "it needs the name of a node")
        typed.append(cells.tolist())
    first: dict[str, str] = {}
    spellings = dict.fromkeys(name for row in zip(*typed, strict=True) for name in row)
    node = {name: first.setdefault(fold(name).rstrip("."), name) for name in spellings}
    respelt = [f"{name} as {node[name]}" for name in node if node[name] != name]
    notes = [*table.notes, f"Read {some(respelt, 4)}."] if respelt else list(table.notes)
    return [[node[name] for name in names] for names in typed], notes
