"""From a validated scenario to the `Setup` of its run, with the checks that span several tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from netsim import data, learning, network
from netsim.errors import InputError, some, suggest
from netsim.federation import Setup, Stage, Workload
from netsim.federation.budget import within_budget
from netsim.federation.setup import seconds_per_sample
from netsim.federation.workload import refuse_endless
from netsim.results.model_files import UNKNOWN_MODEL
from netsim.scenario import judging
from netsim.scenario.schema import Scenario, Traffic
from netsim.scenario.upgrades import upgraded
from netsim.seeds import stream
from netsim.settings import spread
from netsim.units import Speed


def prepare(scenario: Scenario, timing_only: bool = False) -> Setup:
    return upgraded(_resolve(scenario, timing_only), scenario.upgrade)


def _resolve(scenario: Scenario, timing_only: bool) -> Setup:
    _require_tables(scenario)
    dataset = data.load(scenario.data, scenario.seed) if scenario.data else None
    layout = network.layout(
        scenario.network,
        agencies=_agency_names(scenario, dataset),
        coordinator=scenario.coordinator.node,
        sites=scenario.agencies.site,
        outages=scenario.outage,
        seed=scenario.seed,
    )
    layout = _with_processing(layout, scenario)
    layout.require_routes((transfer.src, transfer.dst) for transfer in scenario.traffic)
    stages = within_budget(list(_stages(scenario, dataset)), scenario.evaluation.until)
    if any(stage.protocol.coordinated for stage in stages):
        if layout.coordinator is None:
            raise InputError(
                f"this protocol needs a coordinator; set coordinator.node to one of {some(layout.nodes)}"
            )
        layout.require_routes((layout.coordinator, agency) for agency in layout.agencies)
    if stages and stages[0].protocol.brings_task:
        speeds, metric = _speeds(scenario, layout), judging.metric_of_app(scenario.evaluation)
        return Setup(scenario.seed, layout, stages, scenario.evaluation, speeds, metric=metric)
    if dataset is None or not stages:
        return Setup(scenario.seed, layout, stages, scenario.evaluation, speeds={})
    sites, common = scenario.agencies.site, scenario.agencies.release
    policies = dict.fromkeys(layout.agencies, common) if common else {}
    policies |= {name: site.release for name, site in sites.items() if site.release}
    speeds = _fit_for(stages, _speeds(scenario, layout), layout)
    shards = _shards(scenario, dataset, layout.agencies)
    return Setup(
        scenario.seed,
        layout,
        stages,
        scenario.evaluation,
        speeds,
        dataset,
        shards,
        policies,
        scenario.coordinator.curation,
        {
            name: site.quality.flip_update
            for name, site in sites.items()
            if site.quality and site.quality.flip_update
        },
        judging.metric_of(scenario.evaluation, stages, dataset, timing_only or lacks_values(scenario)),
    )


def lacks_values(scenario: Scenario) -> bool:
    """Whether the scenario declares sizes in place of real things, so that it can only be timed."""
    if scenario.protocol is None:
        return True
    if scenario.data is None:
        return not scenario.protocol.needs_values
    models = [scenario.model, *(stage.model for stage in scenario.stage)]
    return scenario.data.declared or any(model and model.declared for model in models)


def check(setup: Setup, timing_only: bool, traffic: Sequence[Traffic] = ()) -> None:
    """Refuse now what would otherwise fail, or mislead, once the run is under way."""
    for stage in setup.stages:
        stage.protocol.check(setup, stage, timing_only)
    last_start = max((flow.start for flow in traffic), default=0)
    refuse_endless(
        setup, timing_only, Workload(len(traffic), sum(flow.size for flow in traffic), idle_s=last_start)
    )
    target = setup.evaluation.target
    if timing_only and setup.evaluation.stop:
        raise InputError(
            "evaluation.stop = true ends a run by its accuracy, which a timing-only run lacks; "
            "set it to false to time every round"
        )
    metric, (low, high) = setup.metric, setup.metric.bounds
    if target is not None and setup.has_task and not timing_only and not low < target <= high:
        mend = f"; write {target / 100:g}" if high == 1 and 1 < target <= 100 else ""
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"above {low:g}"
        raise InputError(f"evaluation.target = {target:g}: {metric.noun} is {bounds}{mend}")
    for stage in setup.stages if setup.dataset and not timing_only else ():
        judging.rehearse(stage, setup.evaluation, setup.dataset)
    for name, policy in setup.policies.items():
        data.release(setup.shards[name], policy, setup.seed)
    if setup.curation:
        data.curate(next(iter(setup.shards.values())), setup.curation)


def _require_tables(scenario: Scenario) -> None:
    if scenario.protocol is None:
        if scenario.stage or scenario.data or scenario.model or not scenario.traffic:
            raise InputError(
                'the [protocol] table is missing; add one, such as name = "synchronized". '
                "A plain network run has only [network] and [[traffic]]"
            )
        return
    if own := next((each for each in scenario.protocols if each.brings_task), None):
        _refuse_task(scenario, own.name)
    elif scenario.model is None:
        raise InputError(
            'the [model] table is missing; give a name, such as "cnn", or a size, such as "1 MB"'
        )
    elif scenario.data is None and (scenario.stage or scenario.protocol.needs_data):
        raise InputError(
            'the [data] table is missing; give a name, such as "mnist-5k", or samples and sample_size'
        )


def _refuse_task(scenario: Scenario, protocol: str) -> None:
    tables: dict[str, Any] = {
        "": scenario,
        "agencies.": scenario.agencies,
        "coordinator.": scenario.coordinator,
    }
    tables |= {f"agencies.site.{name}.": site for name, site in scenario.agencies.site.items()}
    for prefix, table in tables.items():
        for key in ("data", "model", "training", "stage", "samples", "release", "quality", "curation"):
            if key in table.model_fields_set and getattr(table, key):
                raise InputError(
                    f"`{protocol}` runs an app with its own data, model and training; remove `{prefix}{key}`"
                )


def _with_processing(layout: network.Layout, scenario: Scenario) -> network.Layout:
    agencies, hub = scenario.agencies, layout.coordinator
    rates = dict.fromkeys(layout.agencies, agencies.processing) if agencies.processing else {}
    rates |= {name: site.processing for name, site in agencies.site.items() if site.processing}
    if hub and scenario.coordinator.processing:
        rates[hub] = scenario.coordinator.processing
    elif hub and rates and hub not in rates and hub not in layout.agencies:
        rates[hub] = max(rates.get(name, math.inf) for name in layout.agencies)
    limited = {name: rate for name, rate in rates.items() if rate < math.inf}
    return replace(layout, hosts=layout.hosts._replace(processing=limited)) if limited else layout


def _agency_names(scenario: Scenario, dataset: data.Dataset | None) -> list[str] | None:
    agencies, own = scenario.agencies, dataset.sites if dataset else None
    if own and agencies.names is None:
        if agencies.count not in (None, len(own)):
            raise InputError(
                f"agencies.count = {agencies.count}, but the data has {len(own)} sites: {some(own)}"
            )
        return list(own)
    return agencies.listed()


def _stages(scenario: Scenario, dataset: data.Dataset | None) -> Iterator[Stage]:
    if scenario.protocol and scenario.protocol.brings_task:
        unknown = learning.Blueprint(UNKNOWN_MODEL, 0, 0, 0, None, None)
        yield Stage(scenario.protocol, learning.ModelSettings(), unknown, scenario.training, "scratch")
    if scenario.protocol is None or scenario.model is None:
        return
    stage = Stage(
        scenario.protocol,
        scenario.model,
        learning.blueprint(scenario.model, dataset, scenario.training),
        scenario.training,
        "scratch",
    )
    yield stage
    for number, later in enumerate(scenario.stage, start=1):
        model, start = later.model or stage.model, later.start or ("features" if later.model else "weights")
        shape: dict[str, Any] = {}
        if start != "scratch" and not stage.protocol.leaves_one_model:
            raise InputError(
                f"stage[{number}] needs one model to start from, and `{stage.protocol.name}` leaves several"
            )
        if start != "scratch" and stage.start == "features":
            raise InputError(f"stage[{number}] cannot build on a stage that is itself on frozen features")
        if start == "weights" and later.protocol.downloads and later.protocol.scheme:
            raise InputError(
                f"stage[{number}] is encrypted, but its coordinator would have to hand out the earlier weights in "
                'the clear; start it from "features", or add its rounds to the stage before'
            )
        if start == "weights" and model != stage.model:
            raise InputError(
                f'stage[{number}]: start = "weights" goes on with the same model; drop its `model`'
            )
        if start == "features" and not stage.model.declared:
            if not stage.blueprint.feature_size:
                raise InputError(
                    f"stage[{number}]: `{stage.blueprint.name}` has no hidden layer to take features from"
                )
            shape = {"input_shape": (stage.blueprint.feature_size,)}
        training = later.training or stage.training
        blueprint = learning.blueprint(model, dataset, training, **shape)
        stage = Stage(later.protocol, model, blueprint, training, start)
        yield stage


def _shards(scenario: Scenario, dataset: data.Dataset, names: list[str]) -> dict[str, data.Shard]:
    assert scenario.data is not None
    sites = scenario.agencies.site
    samples = {name: site.samples for name, site in sites.items() if site.samples is not None}
    shards = dict(
        zip(names, data.partition(dataset, scenario.data, names, samples, scenario.seed), strict=True)
    )
    for name, site in sites.items():
        if site.quality:
            shards[name] = data.degrade(shards[name], site.quality, scenario.seed)
    return shards


def _speeds(scenario: Scenario, layout: network.Layout) -> dict[str, Speed]:
    names, agencies = layout.agencies, scenario.agencies
    for name, site in agencies.site.items():
        if name not in names and (site.samples is not None or site.compute or site.release or site.quality):
            raise InputError(f"agencies.site.{name} is not an agency; {suggest(name, names)}")
    speeds: dict[str, Speed] = {}
    if agencies.compute is not None:
        drawn = spread(
            agencies.compute, len(names), stream(scenario.seed, "compute"), "agencies.compute", "agencies"
        )
        speeds = dict(zip(names, drawn, strict=True))
    speeds |= {name: site.compute for name, site in agencies.site.items() if site.compute}
    if layout.coordinator and scenario.coordinator.compute:
        speeds[layout.coordinator] = scenario.coordinator.compute
    if missing := [name for name in names if name not in speeds]:
        raise InputError(
            f'agencies.compute is missing for {some(missing, 3)}; give a rate such as "2000 samples/s"'
        )
    return speeds


def _fit_for(stages: list[Stage], speeds: dict[str, Speed], layout: network.Layout) -> dict[str, Speed]:
    """The rates, checked against the models, with the coordinator's."""
    if any(speed.unit == "rounds/s" for speed in speeds.values()):
        raise InputError('a compute time in s/round is for a Flower app; give a rate, or "0.5 s/step"')
    if any(speed.unit == "FLOP/s" for speed in speeds.values()):
        for stage in stages:
            stage.blueprint.require_flops()
    if stages[0].blueprint.tokens is None and any(speed.unit == "tokens/s" for speed in speeds.values()):
        raise InputError("a compute rate in tokens/s needs the tokens in a sample; set data.tokens")
    if layout.coordinator and layout.coordinator not in speeds:
        speeds[layout.coordinator] = min(
            speeds.values(), key=lambda s: seconds_per_sample(s, stages[0].blueprint)
        )
    return speeds
