"""A run's row for each node."""

from typing import Any

from netsim.federation.setup import seconds_per_sample
from netsim.results.outcome import Columns
from netsim.study.shares import time_shares
from netsim.study.simulate import Run


def site_table(run: Run, transfers: Columns, jobs: Columns) -> Columns:
    setup, computing = run.setup, run.simulation.compute_seconds()
    layout, shards, speeds = setup.layout, setup.shards, setup.speeds
    roles = dict.fromkeys(layout.nodes, "router") | dict.fromkeys(layout.agencies, "agency")
    if layout.coordinator and (layout.star or any(stage.protocol.coordinated for stage in setup.stages)):
        roles[layout.coordinator] = "both" if roles[layout.coordinator] == "agency" else "coordinator"
    blueprint: Any = setup.stages[0].blueprint if setup.stages else None
    table: Columns = {
        "node": list(roles),
        "role": list(roles.values()),
        "samples": [shards[node].count if node in shards else 0 for node in roles],
        "samples_per_s": [
            1 / seconds_per_sample(speeds[node], blueprint) if node in speeds else None for node in roles
        ],
        "compute_s": [computing.get(node, 0.0) for node in roles],
    }
    table |= time_shares(run, list(roles), transfers, jobs)
    table |= {name: list(map(column.get, roles)) for name, column in run.record.by_site.items()}
    if layout.positions:
        for axis, name in enumerate(("longitude", "latitude")):
            table[name] = [layout.positions.get(node, (None, None))[axis] for node in roles]
    return table
