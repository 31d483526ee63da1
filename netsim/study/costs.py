"""What a run costs in money and in energy."""

from collections.abc import Iterable

from netsim.engine import Usage
from netsim.federation import Setup
from netsim.results.outcome import Row
from netsim.scenario.costs import Prices
from netsim.scenario.schema import Scenario
from netsim.study.simulate import Run


def cost_columns(run: Run, scenario: Scenario) -> Row:
    row: Row = {}
    if _priced(scenario) or _metered(scenario):
        row |= {"energy_j": energy(used := run.simulation.usage(), scenario)}
        row |= {"cost": cost(used, run.setup, scenario)}
        if to_target := run.record.used_to_target:
            row["energy_to_target_j"] = energy(to_target, scenario)
            row["cost_to_target"] = cost(to_target, run.setup, scenario)
    return {column: value for column, value in row.items() if value is not None}


def energy(used: Usage, scenario: Scenario) -> float | None:
    if not _metered(scenario):
        return None
    sending = sum(used.bytes_sent.values()) * (scenario.costs.energy_per_byte or 0)
    return sending + sum(used.compute_s.values()) * (scenario.costs.compute_power or 0)


def cost(used: Usage, setup: Setup, scenario: Scenario) -> float | None:
    if not _priced(scenario):
        return None
    layout, sites = setup.layout, scenario.agencies.site

    def price(key: str, site: str) -> float:
        tables = (
            scenario.coordinator if site == layout.coordinator else None,
            sites.get(site),
            scenario.costs,
        )
        return next((given for table in tables if (given := getattr(table, key, None)) is not None), 0.0)

    # A router is not rented unless it has a price of its own, and nor is a hub that the protocol never uses.
    rented = [*layout.agencies, *(name for name, site in sites.items() if site.price_per_hour)]
    if layout.coordinator and any(s.protocol.coordinated or s.protocol.downloads for s in setup.stages):
        rented.append(layout.coordinator)
    rent = used.time_s / 3600 * sum(price("price_per_hour", site) for site in dict.fromkeys(rented))
    return rent + sum(size / 1e9 * price("price_per_gb", site) for site, size in used.bytes_sent.items())


def _priced(scenario: Scenario) -> bool:
    tables: Iterable[Prices] = scenario.costs, scenario.coordinator, *scenario.agencies.site.values()
    return any(table.price_per_gb is not None or table.price_per_hour is not None for table in tables)


def _metered(scenario: Scenario) -> bool:
    return scenario.costs.energy_per_byte is not None or scenario.costs.compute_power is not None
