"""What a run waited for: its critical path through the trace, and its busiest link."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .comparison import Comparison


class Bottleneck(NamedTuple):
    src: str
    dst: str
    bandwidth: float
    utilisation: float
    equals: int
    """How many other links are as busy."""

    def __str__(self) -> str:
        others = f" (and {self.equals:,} more as busy)" if self.equals else ""
        return f"{self.src} → {self.dst}{others}"


def bottleneck(links: pd.DataFrame) -> Bottleneck | None:
    """The direction of a link that used most of its capacity, if any carried anything."""
    if links.empty or not links["utilisation"].max() > 0:
        return None
    busiest = links[links["utilisation"] >= links["utilisation"].max() * (1 - 1e-6)]
    src, dst = busiest["src"].to_numpy(object), busiest["dst"].to_numpy(object)
    distinct = len(set(map(frozenset, zip(src, dst, strict=True))))
    first = busiest.iloc[0]
    return Bottleneck(src[0], dst[0], first["bandwidth_bps"], first["utilisation"], distinct - 1)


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


def straggler(events: pd.DataFrame, path: pd.DataFrame, agencies: pd.Series) -> str | None:
    """The agency that holds most of the critical path, if its jobs and messages are clearly slower than most."""

    def seconds(rows: pd.DataFrame, how: str) -> pd.Series:
        length, job = rows["end_s"] - rows["start_s"], rows["job"]
        roles = [
            length[job].groupby(rows["src"]),
            *(length[~job].groupby(rows[end]) for end in ("src", "dst")),
        ]
        return sum(role.agg(how).reindex(agencies, fill_value=0) for role in roles)

    if len(agencies) < 2 or path.empty:
        return None
    on_path, busy = seconds(path, "sum"), seconds(events, "mean")
    name = on_path.idxmax()
    most = on_path[name] > 0.5 * (path["end_s"] - path["start_s"]).sum()
    return name if most and busy[name] > 1.25 * busy.drop(name).median() else None
