"""[[upgrade]]: one link or machine made faster, after every rate is drawn and every default is derived."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from netsim.errors import InputError, suggest
from netsim.federation import Setup
from netsim.settings import Name, Settings

Factor = Annotated[float, Field(gt=1, le=1e6)]


class Upgrade(Settings):
    """One link or machine made faster, whatever set its rate. Nothing else follows it."""

    link: Annotated[list[Name], Field(min_length=2, max_length=2)] | None = None
    """The two ends of the link. On a star, one of them is `switch`."""
    machine: Name | None = None
    """The site whose `compute` and `processing` rates rise."""
    factor: Factor = 2.0
    """How many times as fast it is."""

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if (self.link is None) == (self.machine is None):
            raise ValueError('it needs either link = ["a", "b"] or machine = "a3", and not both')
        return self


def upgraded(setup: Setup, upgrades: Sequence[Upgrade]) -> Setup:
    for upgrade in upgrades:
        if upgrade.link:
            setup = _faster_link(setup, upgrade.link, upgrade.factor)
        else:
            setup = _faster_machine(setup, str(upgrade.machine), upgrade.factor)
    return setup


def _faster_link(setup: Setup, ends: list[str], factor: float) -> Setup:
    layout, (a, b) = setup.layout, ends
    links = [link.faster(factor) if {link.a, link.b} == {a, b} else link for link in layout.links]
    if all(new is old for new, old in zip(links, layout.links, strict=True)):
        layout.require_nodes([a], "upgrade.link")
        others = [link.b if link.a == a else link.a for link in links if a in (link.a, link.b)]
        raise InputError(f"upgrade.link: {a} has no link to `{b}`; {suggest(b, others)}")
    return replace(setup, layout=replace(layout, links=links))


def _faster_machine(setup: Setup, site: str, factor: float) -> Setup:
    if site not in setup.speeds:
        advice = suggest(site, setup.speeds) if setup.speeds else "nothing computes without [data]"
        raise InputError(f"upgrade.machine: `{site}` has no machine; {advice}")
    speed, hosts = setup.speeds[site], setup.layout.hosts
    processing = {name: rate * factor if name == site else rate for name, rate in hosts.processing.items()}
    return replace(
        setup,
        speeds=setup.speeds | {site: speed._replace(rate=speed.rate * factor)},
        layout=replace(setup.layout, hosts=hosts._replace(processing=processing)),
    )
