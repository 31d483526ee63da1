"""Where a run's time went: its messages, jobs and outages, and the critical path through them."""

import numpy as np
import pandas as pd

from .comparison import Comparison


def activity(study: Comparison, run: int | None) -> pd.DataFrame:
    """A run's messages and jobs in one table. A job's `src` and `dst` are both its node."""
    columns = ["src", "dst", "kind", "bytes", "start_s", "end_s", "status", "job"]
    transfers, jobs = study.rows("transfers", run), study.rows("compute", run)
    parts = []
    if not transfers.empty:
        parts.append(transfers.assign(job=False)[columns])
    if not jobs.empty:
        parts.append(jobs.assign(src=jobs["node"], dst=jobs["node"], bytes=0.0, job=True)[columns])
    if not parts:
        return pd.DataFrame(columns=columns)
    return pd.concat(parts, ignore_index=True).astype({"src": object, "dst": object, "kind": object})


def foreground(events: pd.DataFrame) -> pd.DataFrame:
    """Without background traffic, unless that is all that there is."""
    background = events["kind"] == "traffic"
    return events if background.all() else events[~background]


def critical_path(events: pd.DataFrame, until: float) -> pd.DataFrame:
    """The chain of messages and jobs that led to the moment `until`, latest first.

    Whatever began at a node was set off by what ended there at that instant. Where nothing did, as at a
    deadline, the chain goes on from the last thing that ended anywhere, and the gap is idle time.
    """
    events = events[(events["status"] != "cancelled") & (events["end_s"] > events["start_s"])]
    events = events.sort_values("end_s", kind="stable")
    starts, ends = events["start_s"].to_numpy(float), events["end_s"].to_numpy(float)
    sources, destinations = events["src"].to_numpy(object), events["dst"].to_numpy(object)
    path, node = [], None
    while after := int(np.searchsorted(ends, until, "right")):
        first = int(np.searchsorted(ends, ends[after - 1], "left"))
        here = first + int(np.argmax(destinations[first:after] == node))
        path.append(here)
        node, until = sources[here], starts[here]
    return events.iloc[path]


def seconds_cut_off(events: pd.DataFrame, path: pd.DataFrame, until: float) -> float:
    """Of the gaps in a critical path, those that end when something is cancelled, as at a deadline."""
    starts, ends = np.r_[path["end_s"], 0], np.r_[until, path["start_s"]]
    return float((ends - starts)[np.isin(ends, events["end_s"][events["status"] == "cancelled"])].sum())


def merged(rows: pd.DataFrame) -> np.ndarray:
    """The union of the rows' intervals, as (start, length) pairs."""
    rows = rows.sort_values("start_s")
    starts, reach = rows["start_s"].to_numpy(float), rows["end_s"].cummax().to_numpy(float)
    gap = starts[1:] > reach[:-1]
    starts, ends = starts[np.r_[True, gap]], reach[np.r_[gap, True]]
    return np.column_stack([starts, ends - starts])


def outages(study: Comparison, run: int | None) -> pd.DataFrame:
    """A run's outages, each with the `node` that it stops. That of a link with a way round it goes by both ends."""
    rows = study.rows("outages", run)
    if rows["peer"].isna().all():
        return rows
    exits = study.rows("links", run)["src"].value_counts()
    stopped = [
        node if pd.isna(peer) or exits[node] == 1 else peer if exits[peer] == 1 else f"{node}–{peer}"
        for node, peer in zip(rows["node"], rows["peer"], strict=True)
    ]
    return rows.assign(node=stopped)


def seconds_out(events: pd.DataFrame, down: pd.DataFrame) -> pd.DataFrame:
    """For each event, the `node` at one of its ends that was out the longest during it, and for how many `seconds`."""
    longest = pd.DataFrame({"node": "", "seconds": 0.0}, events.index)
    for node, rows in down[down["node"].isin({*events["src"], *events["dst"]})].groupby("node"):
        starts, lengths = merged(rows).T
        total = np.cumsum(lengths)
        out_by = np.c_[starts, starts + lengths].ravel(), np.c_[total - lengths, total].ravel()
        seconds = np.interp(events["end_s"], *out_by) - np.interp(events["start_s"], *out_by)
        longer = ((events["src"] == node) | (events["dst"] == node)) & (seconds > longest["seconds"])
        longest.loc[longer, "node"], longest.loc[longer, "seconds"] = node, seconds[longer]
    return longest
