"""A run's stages, one after another on one clock, each starting from what the last one left."""

from netsim.engine import Simulation
from netsim.errors import RunError
from netsim.federation.availability import all_that_are_up
from netsim.federation.checked import CheckedFederation
from netsim.federation.federation import Federation
from netsim.federation.models import Models
from netsim.federation.preparations import Preparations
from netsim.federation.processes import Process
from netsim.federation.record import Record
from netsim.federation.setup import Setup, Stage
from netsim.federation.sites import Site
from netsim.federation.values import Cache


def chain(setup: Setup, simulation: Simulation, cache: Cache, journal: Record) -> Process:
    earlier: Federation | None = None
    for number, stage in enumerate(setup.stages, start=1):
        names = {"protocol": str(stage.protocol.name), "model": stage.blueprint.name}
        row = {"stage": number, **names, "start": stage.start, "start_s": simulation.env.now, "end_s": None}
        journal.stages.append(row)
        if earlier is None or stage.start == "scratch":
            models = Models(setup, stage, cache, Preparations(setup, stage, simulation, cache.keyed))
            fed = _federation(stage)(setup, number, simulation, cache, journal, models)
        else:
            fed = yield from _hand_over(earlier, number)
        if setup.dataset and not fed.agencies and not stage.protocol.pooled:
            raise RunError("no agency has samples with labels that the model knows")
        recorded = journal.snapshots
        yield from fed.wire.open()
        yield from stage.protocol.run(fed)
        yield from fed.settling
        if journal.snapshots == recorded:
            raise RunError("the protocol ended without a model; call `fed.record(model)` at least once")
        journal.evaluate_latest()
        if journal.halted:
            return
        row["end_s"] = simulation.env.now
        earlier = fed
    journal.halt()


def _hand_over(earlier: Federation, number: int) -> Process:
    """Deliver the earlier stage's model to the sites that need it, and return the next federation."""
    setup, cache, journal = earlier.setup, earlier.cache, earlier.journal
    stage = setup.stages[number - 1]
    assert journal.latest is not None
    holder, (model, *_) = next(iter(journal.latest.held.items()))
    source = yield from earlier.wire.close(earlier.site(holder))
    preparations = Preparations(setup, stage, earlier.simulation, cache.keyed, earlier.models.preparations)
    if stage.start == "features":
        models = Models(setup, stage, cache, preparations, extractor=(earlier.models, model))
        fed = _federation(stage)(setup, number, earlier.simulation, cache, journal, models)
        at_coordinator = stage.protocol.pooled
    else:
        models = Models(setup, stage, cache, preparations)
        fed = _federation(stage)(
            setup, number, earlier.simulation, cache, journal, models, models.inherited(model)
        )
        at_coordinator = stage.protocol.downloads and fed.hub is not None
    receivers: list[Site] = [fed.coordinator] if at_coordinator else fed.agencies
    size = earlier.models.size + earlier.frozen_size
    transfers = {site: source.transmit(site, size, "model") for site in receivers}
    for site, transfer in transfers.items():
        site.awaited = transfer
    yield all_that_are_up(fed, transfers)
    return fed


def _federation(stage: Stage) -> type[Federation]:
    return CheckedFederation if not isinstance(stage.protocol.name, str) else Federation
