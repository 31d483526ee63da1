"""A run's stages, one after another on one clock, each starting from what the last one left."""

from netsim.engine import Simulation
from netsim.errors import RunError
from netsim.protocols.availability import all_that_are_up
from netsim.protocols.centralized import Centralized
from netsim.protocols.checked import CheckedFederation
from netsim.protocols.custom import Custom
from netsim.protocols.federation import Federation
from netsim.protocols.handles import Ledger
from netsim.protocols.journal import Journal
from netsim.protocols.models import Models
from netsim.protocols.preparations import Preparations
from netsim.protocols.setup import Setup, Stage
from netsim.protocols.sites import Site
from netsim.protocols.tasks import Process


def chain(setup: Setup, simulation: Simulation, ledger: Ledger, journal: Journal) -> Process:
    earlier: Federation | None = None
    for number, stage in enumerate(setup.stages, start=1):
        names = {"protocol": str(stage.protocol.name), "model": stage.blueprint.name}
        row = {"stage": number, **names, "start": stage.start, "start_s": simulation.env.now, "end_s": None}
        journal.stages.append(row)
        if earlier is None or stage.start == "scratch":
            models = Models(setup, stage, ledger, Preparations(setup, stage, simulation, ledger.keyed))
            fed = _federation(stage)(setup, number, simulation, ledger, journal, models)
        else:
            fed = yield from _hand_over(earlier, number)
        if setup.dataset and not fed.agencies and not isinstance(stage.protocol, Centralized):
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
    setup, ledger, journal = earlier.setup, earlier.ledger, earlier.journal
    stage = setup.stages[number - 1]
    assert journal.latest is not None
    holder, (model, *_) = next(iter(journal.latest.held.items()))
    source = yield from earlier.wire.close(earlier.site(holder))
    preparations = Preparations(setup, stage, earlier.simulation, ledger.keyed, earlier.models.preparations)
    if stage.start == "features":
        models = Models(setup, stage, ledger, preparations, extractor=(earlier.models, model))
        fed = _federation(stage)(setup, number, earlier.simulation, ledger, journal, models)
        at_coordinator = isinstance(stage.protocol, Centralized)
    else:
        models = Models(setup, stage, ledger, preparations)
        fed = _federation(stage)(
            setup, number, earlier.simulation, ledger, journal, models, models.inherited(model)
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
    return CheckedFederation if isinstance(stage.protocol, Custom) else Federation
