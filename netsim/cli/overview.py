"""What `netsim check` shows: each site's resolved settings in a study's first run."""

from netsim.study.notes import classes_held
from netsim.study.points import Study
from netsim.units import show


def site_rows(study: Study, most: int) -> tuple[list[dict[str, str]], int]:
    """Rows of text for the coordinator and up to `most` agencies, and how many were left out."""
    point = study.points[0]
    setup = point.prepared()
    layout = setup.layout
    coordinator = layout.coordinator if any(stage.protocol.coordinated for stage in setup.stages) else None
    # Agencies with settings of their own are the ones to check, so they are never left out.
    shown = {*layout.agencies[:most], *point.scenario.agencies.site}
    agencies = [name for name in layout.agencies if name in shown]
    rows = []
    for name in dict.fromkeys([*filter(None, [coordinator]), *agencies]):
        link, shard, policy = layout.describe(name), setup.shards.get(name), setup.policies.get(name)
        row = {
            "site": f"{name} (coordinator)" if name == coordinator else name,
            "samples": f"{shard.count:,}" if shard else "",
            "compute": str(setup.speeds.get(name, "")),
        }
        for column, unit in (("uplink", "bit/s"), ("downlink", "bit/s"), ("latency", "s")):
            value = link.get(f"{column}_{'s' if unit == 's' else 'bps'}")
            row[column] = "" if value is None else show(value, unit)
        row["classes"] = classes_held(setup, name)
        row["releases"] = policy.describe() if policy else ""
        rows.append(row)
    used = [column for column in rows[0] if any(row[column] for row in rows)] if rows else []
    return [{column: row[column] for column in used} for row in rows], len(layout.agencies) - len(agencies)
