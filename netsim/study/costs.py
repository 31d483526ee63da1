"""What a run costs in money and in energy."""

from netsim.results.outcome import Row
from netsim.scenario.schema import Scenario
from netsim.study.simulate import Run


def cost_columns(run: Run, scenario: Scenario) -> Row:
    row: Row = {}
    costs, used = scenario.costs, run.simulation.usage()
    if costs.energy_per_byte is not None or costs.compute_power is not None:
        computing = sum(used.compute_s.values()) * (costs.compute_power or 0)
        row["energy_j"] = used.bytes_sent * (costs.energy_per_byte or 0) + computing
    if costs.price_per_gb is not None:
        row["cost"] = used.bytes_sent / 1e9 * costs.price_per_gb
    return row
