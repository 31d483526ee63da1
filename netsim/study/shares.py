"""The share of a run that each site spent computing, sending, receiving and waiting.

Time runs from 0 to 1, and site k's is moved on by 2k, so that one sort serves all the sites.
"""

from typing import NamedTuple

import numpy as np

from netsim.results.outcome import Columns
from netsim.study.simulate import Run


class Spans(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    source: np.ndarray
    to: np.ndarray


def time_shares(run: Run, nodes: list[str], transfers: Columns, jobs: Columns) -> Columns:
    """Each moment counts as the first of the four that applies. What an outage holds up is waiting."""
    duration, places = run.simulation.env.now, {node: 2.0 * place for place, node in enumerate(nodes)}
    if not (duration and (transfers["src"] or jobs["node"])):
        return {}

    def spans(table: Columns, *ends: str) -> Spans:
        times = (np.minimum(np.array(table[key], float) / duration, 1) for key in ("start_s", "end_s"))
        return Spans(*times, *(np.fromiter(map(places.__getitem__, table[end]), float) for end in ends))

    messages, work = spans(transfers, "src", "dst"), spans(jobs, "node", "node")
    if run.setup.stages and "traffic" in transfers["kind"]:
        messages = Spans(*(column[np.array(transfers["kind"]) != "traffic"] for column in messages))
    if run.simulation.outages:
        work = _outside(work, work.source, spans(_absences(run, links=False), "node", "node"))
        cut_off = spans(_absences(run, links=True), "node", "node")
        messages = _outside(messages, messages.source, cut_off)
        messages = _outside(messages, messages.to, cut_off)
    starts, ends, busy, shares = np.empty(0), np.empty(0), np.zeros(len(nodes)), {}
    for name, each, at in (
        ("computing", work, work.source),
        ("sending", messages, messages.source),
        ("receiving", messages, messages.to),
    ):
        starts, ends = np.sort(np.append(starts, at + each.start)), np.sort(np.append(ends, at + each.end))
        # Sorted apart, the k-th start and the k-th end cover the same ground as the spans themselves.
        covered = ends - np.maximum(starts, np.append(0, ends)[:-1])
        so_far = np.bincount((starts / 2).astype(int), covered, len(nodes)).astype(float)
        shares[name], busy = so_far - busy, so_far
    shares["waiting"] = 1 - busy
    return {f"{name}_share": np.abs(share).round(8).tolist() for name, share in shares.items()}


def _absences(run: Run, links: bool) -> Columns:
    """When nodes were out or, with `links`, had lost their only link."""
    neighbours, found = run.setup.layout.neighbours, []
    for target, start, duration in run.simulation.outages:
        ends = (
            [target]
            if isinstance(target, str)
            else [end for end in target if links and len(neighbours[end]) == 1]
        )
        found += [(node, start, start + duration) for node in ends]
    return {key: [row[at] for row in found] for at, key in enumerate(("node", "start_s", "end_s"))}


def _outside(spans: Spans, at: np.ndarray, absences: Spans) -> Spans:
    """The pieces of these spans in which the site `at` one end of each was there."""
    returned = np.append(-1, np.sort(absences.source + absences.end))
    left = np.append(np.sort(absences.source + absences.start), np.inf)
    returned, left = returned[returned < left], left[returned < left]
    first = np.searchsorted(left, at + spans.start, "right")
    pieces = np.maximum(0, np.searchsorted(returned, at + spans.end) - first)
    span = np.repeat(np.arange(len(at)), pieces)
    stay = first[span] + np.arange(len(span)) - (np.cumsum(pieces) - pieces)[span]
    start = np.maximum(spans.start[span], returned[stay] - at[span])
    return Spans(
        start, np.minimum(spans.end[span], left[stay] - at[span]), spans.source[span], spans.to[span]
    )
