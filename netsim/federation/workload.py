"""How much a run asks of the simulator, estimated before it starts so that an endless one is refused."""

from collections import Counter
from dataclasses import dataclass, fields
from math import inf
from statistics import median

from netsim.engine import RandomOutage
from netsim.errors import InputError
from netsim.federation.protocol import MOST_OPERATIONS
from netsim.federation.setup import Setup, Stage, seconds_per_sample
from netsim.federation.work import Work
from netsim.units import show


@dataclass(frozen=True)
class Workload:
    messages: float = 0
    bytes: float = 0
    jobs: float = 0
    steps: float = 0
    """Of the optimizer, on real data."""
    samples: float = 0
    idle_s: float = 0

    def __add__(self, other: "Workload") -> "Workload":
        return Workload(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def __mul__(self, times: float) -> "Workload":
        return Workload(*(getattr(self, f.name) * times for f in fields(self)))


def sending(stage: Stage, models: float) -> Workload:
    return Workload(messages=models, bytes=models * stage.blueprint.size)


def training(setup: Setup, stage: Stage, work: Work) -> Workload:
    """One job at every agency."""
    batch, total = stage.training.batch_size, Workload()
    real = setup.dataset is not None and not setup.dataset.declared
    for size, agencies in Counter(setup.trainers.values()).items():
        steps = work.steps + work.epochs * -(-size // batch) if real else 0
        total += Workload(jobs=1, steps=steps, samples=work.drawn(size, batch)) * agencies
    return total


def evaluated_training(setup: Setup, stage: Stage, epochs: int) -> Workload:
    """`epochs` at every agency, in the pieces that evaluations cut them into."""
    whole = training(setup, stage, Work(epochs=epochs))
    # A budget needs a model at hand, so it cuts even the work that is only declared.
    steps = whole.steps or (whole.samples / stage.training.batch_size if setup.evaluation.until else 0)
    return whole + Workload(jobs=steps / setup.evaluation.every_steps)


def visiting(setup: Setup, stage: Stage, work: Work) -> Workload:
    """The model's trip to an average agency and back."""
    return sending(stage, 2) + training(setup, stage, work) * (1 / max(1, len(setup.trainers)))


def refuse_endless(setup: Setup, timing_only: bool, traffic: Workload) -> None:
    """`traffic` is the scenario's own transfers, which make the run's length only if it has no protocol."""
    counts: list[tuple[float, str]] = []
    random = [outage for outage in setup.layout.outages if isinstance(outage, RandomOutage)]
    seconds = _seconds(setup, None, traffic) if random and not setup.stages else 0.0
    for stage in setup.stages:
        load, cause = _within_budget(setup, stage), _cause(setup, stage)
        counts += [(load.messages, f"messages, {cause}"), (load.jobs, f"jobs, {cause}")]
        counts.append((0 if timing_only else load.steps, f"optimizer steps, {cause}"))
        seconds += _seconds(setup, stage, load) if random else 0
    if (until := setup.evaluation.until) is not None and setup.stages:
        seconds = until if setup.stages[-1].protocol.is_uncapped else min(seconds, until)
    if random:
        # The work needs that much time in service, however long each outage lasts.
        shortest = show(min(outage.mean_up for outage in random), "s")
        cause = f"from outage.mean_up = {shortest} in a run of about {show(seconds, 's')}"
        counts.append((sum(seconds / outage.mean_up for outage in random), f"random outages, {cause}"))
    if sum(count for count, _ in counts) > MOST_OPERATIONS:
        count, what = max(counts)
        raise InputError(
            f"this run needs about {count:.2g} {what}; the limit is {MOST_OPERATIONS:,} messages, jobs, "
            "optimizer steps and outages in all"
        )


def _within_budget(setup: Setup, stage: Stage) -> Workload:
    """The stage's work, as far as `evaluation.until` lets it get."""
    protocol, until = stage.protocol, setup.evaluation.until
    if until is None or protocol.cap is None:
        return protocol.estimate_work(setup, stage)
    one, two = (protocol.capped_at(count).estimate_work(setup, stage) for count in (1, 2))
    step, agencies = two + one * -1, max(1, len(setup.layout.agencies))
    seconds = _seconds(setup, stage, step) * agencies / (1 if protocol.pooled else protocol.at_once(agencies))
    if protocol.downloads and (hub := setup.layout.coordinator) and step.bytes:
        rate = sum(max(link.a_to_b, link.b_to_a) for link in setup.layout.neighbours[hub].values())
        seconds = max(seconds, 8 * step.bytes / 2 / (rate or inf))
    steps = until / seconds if seconds else inf
    return step * min(steps, 1e30 if protocol.is_uncapped else getattr(protocol, protocol.cap))


def _seconds(setup: Setup, stage: Stage | None, load: Workload) -> float:
    """Roughly the simulated time, if typical agencies shared the work evenly."""
    links, seconds = setup.layout.links, 0.0
    if links:
        rate = median([link.a_to_b for link in links if 0 < link.a_to_b < inf] or [inf])
        seconds += 8 * load.bytes / rate + load.messages * median(link.latency for link in links)
    if stage and setup.speeds:
        seconds += load.samples * median(
            seconds_per_sample(s, stage.blueprint) for s in setup.speeds.values()
        )
    return load.idle_s + seconds / max(1, len(setup.layout.agencies))


def _cause(setup: Setup, stage: Stage) -> str:
    protocol = stage.protocol
    given = ((key, value) for key, value in protocol if key in protocol.model_fields_set)
    keys = [f"{key} = {value:,}" for key, value in given if type(value) in (int, float)]
    if setup.evaluation.until is not None:
        keys.append(f"evaluation.until = {show(setup.evaluation.until, 's')}")
    keys.append(f"{len(setup.layout.agencies):,} agencies")
    if samples := sum(setup.trainers.values()):
        keys.append(f"{samples:,} samples in batches of {stage.training.batch_size:,}")
    return f"from `{protocol.name}` with {', '.join(keys)}"
