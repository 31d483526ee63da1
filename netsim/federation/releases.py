"""Raw samples on the move, under the agencies' release policies and the coordinator's curation."""

from typing import cast

import numpy as np

from netsim import data
from netsim.data import Shard
from netsim.data.shards import Rows
from netsim.errors import InputError, RunError
from netsim.federation.availability import all_that_are_up
from netsim.federation.federation import Federation
from netsim.federation.processes import Process
from netsim.federation.setup import Setup
from netsim.federation.sites import Site


def released(fed: Federation, agency: Site) -> Shard:
    return data.release(agency._rows, fed.setup.policies.get(agency.name), fed.setup.seed)


def curated(fed: Federation, shard: Shard) -> Shard:
    return data.usable(data.curate(shard, fed.setup.curation))


def pool_data(fed: Federation) -> Process:
    """Move all that the agencies release to the coordinator, which then trains on it alone."""
    shards = yield fed.all(_collect(fed, agency) for agency in fed.members)
    fed._run.record.data_moved_s = fed.now
    if not any(shard.count for shard in shards):
        raise RunError("the release and curation policies leave the coordinator no samples to train on")
    fed.coordinator._shard = pooled = data.pool(shards)
    fed._run.models.preparations.pool(pooled)


def _collect(fed: Federation, agency: Site) -> Process:
    """Move what `agency` releases to the coordinator, and return what the coordinator accepts of it."""
    if agency is fed.coordinator:
        return curated(fed, agency._rows)
    shard = released(fed, agency)
    accepted = curated(fed, shard)
    yield from _upload(fed, agency, shard, "centralized", shard.count, accepted.count)
    return accepted


def exchange(fed: Federation, per_class: int) -> Process:
    """Flavor 3: every agency gets `per_class` samples of each class, through the coordinator."""
    if not per_class:
        return
    allowed = [released(fed, agency) for agency in fed.members]
    offers, gifts = data.exchange(allowed, per_class, fed.setup.seed)
    uploads = {
        agency: fed.start(_upload(fed, agency, offer, "exchange", shard.count, curated(fed, offer).count))
        for agency, shard, offer in zip(fed.members, allowed, offers, strict=True)
    }
    yield all_that_are_up(fed, uploads)
    if not all(upload.triggered for upload in uploads.values()):
        # The coordinator can pass on only what has reached it.
        arrived = [
            offer if upload.triggered else cast(Rows, offer).take(np.arange(0))
            for offer, upload in zip(offers, uploads.values(), strict=True)
        ]
        _, gifts = data.exchange(arrived, per_class, fed.setup.seed)
    downloads = {
        agency: fed.start(_give(fed, agency, curated(fed, gift)))
        for agency, gift in zip(fed.members, gifts, strict=True)
    }
    yield all_that_are_up(fed, {site: gift for site, gift in downloads.items() if uploads[site].triggered})
    fed.agencies = [agency for agency in fed.members if agency.samples]
    fed._run.record.data_moved_s = fed.now


def check_exchange(setup: Setup, per_class: int) -> None:
    if per_class and (
        setup.dataset is None or setup.dataset.declared or setup.dataset.task != "classification"
    ):
        raise InputError(
            f"protocol.exchange = {per_class} counts samples per class, so it needs data with classes"
        )


def _upload(
    fed: Federation, agency: Site, shard: Shard, purpose: str, allowed: int, accepted: int
) -> Process:
    if agency is fed.coordinator:
        return
    if shard.count:
        yield agency.transmit(fed.coordinator, shard.size, "data" if purpose == "centralized" else purpose)
    counts = {"withheld": agency._rows.count - allowed, "rejected": shard.count - accepted}
    _note(fed, agency.name, agency, fed.coordinator, purpose, samples=shard.count, bytes=shard.size, **counts)


def _give(fed: Federation, agency: Site, gift: Shard) -> Process:
    if not gift.count:
        return
    yield fed.coordinator.transmit(agency, gift.size, "exchange")
    agency._shard = data.pool([agency._shard, gift])
    if agency is not fed.coordinator:
        for origin, count in gift.origins().items():
            counts = {"samples": count, "bytes": gift.size * count / gift.count, "withheld": 0, "rejected": 0}
            _note(fed, origin, fed.coordinator, agency, "exchange", **counts)


def _note(fed: Federation, origin: str, source: Site, to: Site, purpose: str, **counts: float) -> None:
    policy, curation = fed.setup.policies.get(origin), fed.setup.curation
    route = {
        "stage": fed._run.number,
        "origin": origin,
        "src": source.name,
        "dst": to.name,
        "purpose": purpose,
    }
    rules = {"policy": policy and policy.describe(), "curation": curation and curation.describe()}
    fed._run.record.releases.append(route | counts | rules)
