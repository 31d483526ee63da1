"""A run's timeline in the Trace Event format, which Perfetto opens."""

from typing import Any

from .comparison import Comparison, Readable
from .critical_path import activity


def perfetto(results: Readable, run: int | None = None, *, limit: int | None = None) -> dict[str, Any]:
    """One process for each node, with its jobs and its messages. `limit` keeps only the earliest so many."""
    study = Comparison.of(results)
    every = activity(study, run)
    rows = every.sort_values("start_s", kind="stable").iloc[:limit]
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}

    def track(node: str) -> dict[str, int]:
        if node not in processes:
            pid = processes[node] = len(processes) + 1
            events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": node}})
            events.append(
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": pid, "args": {"name": "compute"}}
            )
        return {"pid": processes[node], "tid": processes[node]}

    for index, row in enumerate(rows.itertuples(index=False)):
        # Whole microseconds, so that rounding cannot make one job overlap the next.
        start, end = round(row.start_s * 1e6), round(row.end_s * 1e6)
        if row.job:
            job = {"ph": "X", "cat": "compute", "name": row.kind, "ts": start, "dur": end - start}
            events.append({**job, **track(row.src), "args": {"status": row.status}})
            continue
        details = {"from": row.src, "to": row.dst, "bytes": float(row.bytes), "status": row.status}
        # Messages overlap freely, which only asynchronous slices may do.
        for side, (verb, node) in enumerate([("send", row.src), ("receive", row.dst)]):
            message = {"cat": verb, "name": f"{verb} {row.kind}", "id": hex(2 * index + side), **track(node)}
            events.append({"ph": "b", "ts": start, **message, "args": details})
            events.append({"ph": "e", "ts": end, **message})
    about = {"run": study.title(run)}
    if len(rows) < len(every):
        about["cut short"] = f"the first {len(rows):,} of {len(every):,} messages and jobs"
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}
