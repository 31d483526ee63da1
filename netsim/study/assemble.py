"""The outcomes of all points as whole tables, each run beside its centralized twin."""

from collections.abc import Sequence

import pyarrow as pa

from netsim.results.outcome import Columns, Outcome, columns
from netsim.results.schema import TABLES, join
from netsim.study import audit


def assemble(outcomes: Sequence[Outcome]) -> dict[str, pa.Table]:
    outcomes = sorted(outcomes, key=lambda outcome: outcome.run)
    twins: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.facts.get("centralized"):
            twins.setdefault(outcome.facts["setting"], []).append(outcome)
    parts: dict[str, list[tuple[int, Columns]]] = {name: [] for name in TABLES}
    for outcome in outcomes:
        summary, tables, facts = outcome.summary, outcome.tables, outcome.facts
        if facts and not facts["centralized"] and facts["setting"] in twins:
            comparison, steps = audit.compare(outcome, twins[facts["setting"]])
            summary, tables = summary | comparison, tables | {"audit": columns(steps)}
        for name, table in (tables | {"summary": columns([summary])}).items():
            parts[name].append((outcome.run, table))
    scored = any(outcome.metric for outcome in outcomes)
    return {name: join(name, parts[name], scored) for name in TABLES}
