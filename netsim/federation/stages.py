"""A run's stages, one after another on one clock, each starting from what the last one left."""

from netsim.engine import Simulation
from netsim.errors import RunError
from netsim.federation.availability import all_that_are_up
from netsim.federation.budget import end_at
from netsim.federation.cache import Cache
from netsim.federation.dealer import KeyDealer
from netsim.federation.federation import Federation
from netsim.federation.models import Models
from netsim.federation.preparations import Preparations
from netsim.federation.processes import Process
from netsim.federation.record import Record
from netsim.federation.runtime import Runtime
from netsim.federation.setup import Setup
from netsim.federation.values import arrive


def chain(setup: Setup, simulation: Simulation, cache: Cache, record: Record) -> Process:
    earlier: Federation | None = None
    if (until := setup.evaluation.until) is not None:
        simulation.env.process(end_at(until, simulation, cache, record))
    for number, stage in enumerate(setup.stages, start=1):
        names = {"protocol": str(stage.protocol.name), "model": stage.blueprint.name}
        row = {"stage": number, **names, "start": stage.start, "start_s": simulation.env.now, "end_s": None}
        record.stages.append(row)
        if earlier is None or stage.start == "scratch":
            models = Models(setup, stage, cache, Preparations(setup, stage, simulation, cache.keyed))
            fed = Federation(Runtime(number, simulation, cache, record, models), models.initial())
        else:
            fed = yield from _hand_over(earlier)
        if setup.dataset and not fed.agencies and not stage.protocol.pooled:
            raise RunError("no agency has samples with labels that the model knows")
        recorded = record.snapshots
        yield from _deal_keys(fed)
        yield from stage.protocol.run(fed)
        yield from fed._settling
        if record.snapshots == recorded:
            raise RunError("the protocol ended without a model; call `fed.record(model)` at least once")
        record.evaluate_latest()
        if record.halted or (cache.provisional and until is not None):
            break
        row["end_s"] = simulation.env.now
        earlier = fed
    record.halt()


def _deal_keys(fed: Federation) -> Process:
    if cipher := fed._transfers.cipher:
        hub, agencies = fed.coordinator.name, [site.name for site in fed.agencies]
        # An agency with no samples yet may get some by exchange.
        users = fed.setup.layout.agencies if getattr(fed.stage.protocol, "exchange", 0) else agencies
        dealer = fed._transfers.dealer = KeyDealer(fed._run, cipher.scheme, hub, agencies, users)
        # Where models are downloaded, each agency's waits for its own key, so an absent one holds up no other.
        yield fed.all(
            dealer.arrivals[site] for site in ([hub] if fed.stage.protocol.downloads else [hub, *users])
        )


def _hand_over(earlier: Federation) -> Process:
    """Deliver the earlier stage's model to the sites that need it, and return the next federation."""
    run, setup = earlier._run, earlier.setup
    stage = setup.stages[run.number]
    assert run.record.latest is not None
    source, (model, *_) = next(iter(run.record.latest.held.items()))
    if (cipher := earlier._transfers.cipher) and source not in earlier._transfers.dealer.users:
        reader = earlier._transfers.dealer.holder()
        yield run.transmit(source, reader, cipher.size(model), "model")
        yield run.compute(source := reader, cipher.seconds("decrypt", model), "decrypt")
    preparations = Preparations(setup, stage, run.simulation, run.cache.keyed, run.models.preparations)
    on_features = stage.start == "features"
    models = Models(setup, stage, run.cache, preparations, (run.models, model) if on_features else None)
    initial = models.initial() if on_features else models.inherited(model, source)
    fed = Federation(Runtime(run.number + 1, run.simulation, run.cache, run.record, models), initial)
    at_coordinator = (
        stage.protocol.pooled if on_features else stage.protocol.downloads and run.hub is not None
    )
    size = model.size + run.models.blueprint.frozen_size
    transfers = {}
    for site in [fed.coordinator] if at_coordinator else fed.agencies:
        transfers[site] = fed._transfers.awaited[site.name] = run.transmit(source, site.name, size, "model")
        transfers[site].callbacks.append(lambda _, name=site.name: arrive(name, initial, initial))
    yield all_that_are_up(fed, transfers)
    return fed
