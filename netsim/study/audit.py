"""The paper's formula beside the simulation, and the gap between them explained cause by cause.

K_n and K_s are measured on the centralized twin. K_n leaves out the latency, which M_r·K_n would multiply. The
formula's federated time, K_s/A + M_r·K_n, then grows one cause at a time until it is the simulated one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netsim import data, formula
from netsim.errors import RunError
from netsim.federation import Setup
from netsim.federation.setup import seconds_per_sample
from netsim.results.outcome import Outcome, Row
from netsim.scenario.schema import Traffic
from netsim.study.simulate import Run, simulate, time_to_gather

# Latencies are scaled away and not set to zero, so that messages keep their routes.
_NEGLIGIBLE = 1e-12
_MANY_AGENCIES = 1000


class _Spent(NamedTuple):
    time_s: float
    bytes: float
    samples: float


def _spent(run: Run) -> _Spent:
    """On the final model. The step that `evaluation.until` cut short has no part in it."""
    record = run.record
    if run.setup.evaluation.until is None or record.latest is None:
        return _Spent(run.simulation.env.now, run.simulation.bytes_sent, record.samples_trained)
    row, held = record.latest.row, sum(shard.count for shard in run.setup.shards.values())
    return _Spent(row["time_s"], row["bytes_sent"], round(row.get("passes", 0) * held))


def without_twin(run: Run, traffic: Sequence[Traffic]) -> Row:
    """The formula's columns where the study has no centralized run. Only the moving of the data is simulated."""
    setup, hub, (seconds, _, samples) = run.setup, run.setup.layout.coordinator or "", _spent(run)
    if len(setup.stages) != 1 or setup.stages[0].protocol.pooled or not (samples and hub in setup.speeds):
        return {}
    # Among many agencies, moving the data would cost the simulator about as much as a short run itself.
    if not run.simulation.bytes_sent or len(setup.shards) > max(_MANY_AGENCIES, run.simulation.messages / 10):
        return {}
    sizes = {
        name: (shard if name == hub else data.release(shard, setup.policies.get(name), setup.seed)).size
        for name, shard in setup.shards.items()
    }
    sent, prompt = {name: size for name, size in sizes.items() if size}, _without_latency(setup)
    try:
        gathered_s = time_to_gather(setup, traffic, sent, hub)
        k_n = time_to_gather(prompt, traffic, sent, hub) if prompt else gathered_s
    except RunError:
        return {}
    blueprint, agencies = setup.stages[0].blueprint, sum(shard.count > 0 for shard in setup.shards.values())
    k_s = samples * seconds_per_sample(setup.speeds[hub], blueprint)
    return _formula(k_n, k_s, agencies, blueprint.size, sum(sizes.values()), (gathered_s + k_s) / seconds)


def _without_latency(setup: Setup) -> Setup | None:
    """None if there is none to take away."""
    if not any(link.latency or link.jitter for link in setup.layout.links):
        return None
    links = [link._replace(latency=link.latency * _NEGLIGIBLE, jitter=0.0) for link in setup.layout.links]
    return replace(setup, layout=replace(setup.layout, links=links))


def _formula(
    k_n: float, k_s: float, agencies: int, model_bytes: float, data_bytes: float, simulated: float
) -> Row:
    if not (k_n and k_s):
        return {}
    model_ratio = model_bytes * agencies / data_bytes
    return {
        "k_n_s": k_n,
        "k_s_s": k_s,
        "n_ratio": k_n / k_s,
        "model_ratio": model_ratio,
        "speedup": simulated,
        "speedup_formula": formula.speedup(k_n / k_s, agencies, model_ratio),
    }


def measure(run: Run, traffic: Sequence[Traffic]) -> Row:
    """What the audit needs to know of one side, including its times with some causes taken away."""
    setup, record, layout = run.setup, run.record, run.setup.layout
    stage, protocol, spent = setup.stages[0], setup.stages[0].protocol, _spent(run)
    if not setup.dataset or not run.simulation.bytes_sent:
        return {}
    prompt = run
    if undelayed := _without_latency(setup):
        prompt = _again(run, traffic, layout=undelayed.layout)
    plain = prompt
    codec = next(
        (key for key in ("compression", "encryption") if getattr(protocol, key, "none") != "none"), None
    )
    if codec:
        plain = _again(
            prompt, traffic, stages=[replace(stage, protocol=protocol.model_copy(update={codec: "none"}))]
        )
    holders = [name for name in layout.agencies if setup.shards[name].count]
    others = [name for name in holders if name != layout.coordinator or not protocol.coordinated] or holders
    own = setup.shards.get(layout.coordinator or "")
    return {
        "centralized": protocol.pooled,
        "downloads": protocol.downloads,
        "at_once": protocol.at_once(len(holders)),
        "codec": codec,
        "alike": _alike(setup, others),
        "agencies": len(holders),
        "remote": len(others),
        "own_bytes": own.size if own else 0,
        "data_bytes": sum(row["bytes"] for row in record.releases),
        "data_moved_s": record.data_moved_s,
        "samples": spent.samples,
        "time_s": spent.time_s,
        "fastest_s": min(seconds_per_sample(setup.speeds[name], stage.blueprint) for name in others),
        "prompt_time_s": _spent(prompt).time_s,
        "prompt_data_moved_s": plain.record.data_moved_s,
        "plain_time_s": _spent(plain).time_s,
        "plain_bytes": _spent(plain).bytes,
    }


def _again(run: Run, traffic: Sequence[Traffic], **changes: Any) -> Run:
    """The same number of steps, timed with something changed."""
    unbounded = run.setup.evaluation.model_copy(update={"stop": False, "until": None})
    setup = replace(run.setup, evaluation=unbounded, **changes)
    again = simulate(
        setup,
        traffic,
        run.cache.answers,
        timing_only=not (run.cache.keyed and setup.stages[0].protocol.needs_values),
        give_up=lambda so_far: so_far.snapshots == run.record.snapshots,
    )
    return run if again.error else again


def _alike(setup: Setup, agencies: list[str]) -> bool:
    links = (setup.layout.describe(name) for name in agencies)
    rates = {(link.get("uplink_bps"), link.get("downlink_bps")) for link in links}
    return len(rates) == len({(setup.speeds[name], setup.shards[name].count) for name in agencies}) == 1


def compare(side: Outcome, twins: Sequence[Outcome]) -> tuple[Row, list[Row]]:
    """The summary's columns for a run that has centralized twins, and the steps of its waterfall."""
    twin = min(twins, key=lambda twin: abs(twin.facts["samples"] - side.facts["samples"]))
    ours, theirs, time = side.facts, twin.facts, side.facts["time_s"]
    agencies, k_n, gathered_s = ours["agencies"], theirs["prompt_data_moved_s"], theirs["data_moved_s"]
    # Training time is proportional to samples, so this is the twin's time for our number of passes.
    k_s = (theirs["time_s"] - gathered_s) * ours["samples"] / theirs["samples"]
    data_bytes = theirs["data_bytes"] + theirs["own_bytes"]
    simulated = (gathered_s + k_s) / time
    if not (row := _formula(k_n, k_s, agencies, side.summary["model_bytes"], data_bytes, simulated)):
        return {}, []
    row = {"twin": twin.run} | row | _quality_at(twin, side.summary["passes"])
    model_ratio, predicted = row["model_ratio"], row["speedup_formula"]

    steps = [{"step": "formula", "change": predicted, "speedup": predicted}]
    centralized_s, seconds = k_n + k_s, k_s / agencies + model_ratio * k_n
    causes = _causes(side, twin, k_s, model_ratio * k_n)
    # The rest is the slowest agency setting the pace. Among equals it is links used side by side, and waiting.
    rest = time - seconds - sum(causes.values())
    causes["overlap and waiting" if ours["alike"] and abs(rest) > 1e-9 * time else "unequal agencies"] = rest
    # A credit may exceed the time so far, so the running total takes costs first and stays above zero.
    for cause, extra in sorted(causes.items(), key=lambda item: item[1] < -1e-9 * time):
        seconds += extra
        if cause == "latency":
            centralized_s = gathered_s + k_s
        _add(steps, cause, centralized_s / seconds)
    steps.append({"step": "simulated", "change": 0.0, "speedup": row["speedup"]})
    to_target, twin_to_target = side.summary.get("time_to_target_s"), twin.summary.get("time_to_target_s")
    if to_target and twin_to_target:
        row["speedup_to_target"] = twin_to_target / to_target
        _add(steps, "more passes", row["speedup_to_target"])
        steps.append({"step": "to the target", "change": 0.0, "speedup": row["speedup_to_target"]})
    return row, steps


def _causes(side: Outcome, twin: Outcome, k_s: float, trip_s: float) -> dict[str, float]:
    """Seconds that each cause adds to the formula's federated time."""
    ours, theirs = side.facts, twin.facts
    agencies, model_bytes = ours["agencies"], side.summary["model_bytes"]
    moved = ours["plain_bytes"] - ours["data_bytes"]
    trips = moved / (model_bytes * ours["remote"])
    wire_s = moved * theirs["prompt_data_moved_s"] / theirs["data_bytes"]
    even_compute_s = ours["samples"] * ours["fastest_s"] / agencies
    causes = {
        "download": trip_s * ours["downloads"],
        "rounds": trip_s * (trips - 1 - ours["downloads"]),
        "latency": ours["time_s"] - ours["prompt_time_s"],
        "unequal agencies": 0.0,
        "coordinator's share": (wire_s - trip_s * trips) + (even_compute_s - k_s / agencies),
    }
    if ours["data_bytes"]:
        causes["exchange"] = ours["prompt_data_moved_s"]
    if ours["at_once"] < agencies:
        causes["taking turns"] = even_compute_s * (agencies / ours["at_once"] - 1)
    if ours["codec"]:
        causes[ours["codec"]] = ours["prompt_time_s"] - ours["plain_time_s"]
    return causes


def _add(steps: list[Row], cause: str, speedup: float) -> None:
    steps.append({"step": cause, "change": speedup - steps[-1]["speedup"], "speedup": speedup})


def _quality_at(twin: Outcome, passes: float) -> Row:
    """The twin's score at its evaluation nearest to so many passes, and the passes there."""
    metrics = twin.tables["metrics"]
    nearest = min(range(len(metrics["passes"])), key=lambda i: abs(metrics["passes"][i] - passes))
    return {f"twin_{name}": metrics[name][nearest] for name in (twin.metric, "passes") if name in metrics}
