"""One point run and turned into rows: its part of each results table."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import fmean

from netsim.collector import rare_collections
from netsim.engine import Outage
from netsim.errors import Diverged, InputError, RunError, some
from netsim.federation.cache import Answers
from netsim.learning import devices_used
from netsim.metrics import Metric
from netsim.report.wording import quoted
from netsim.results.outcome import Columns, Outcome, Row, columns
from netsim.study import audit
from netsim.study.costs import cost_columns
from netsim.study.points import Point
from netsim.study.simulate import Run, simulate
from netsim.study.site_table import site_table
from netsim.usercode import explain, files_read

_OF_THE_LAST_STEP = ("passes", "lag_s", "epsilon")
Watch = Callable[[Metric, Row], None]


@rare_collections()
def run_point(point: Point, answers: Answers, watch: Watch | None = None) -> Outcome:
    """Never raises for a point's own failure: that becomes its row, and the others go on."""
    read: dict[str, str] = {}
    with devices_used() as devices:
        outcome = _outcome(point, answers, watch, files_read(read) if point.own_code else nullcontext())
    return replace(outcome, devices=sorted(devices), read=read)


def _outcome(
    point: Point, answers: Answers, watch: Watch | None, listening: AbstractContextManager
) -> Outcome:
    scenario = point.scenario
    try:
        setup = point.prepared()
        with listening:
            run = simulate(
                setup,
                scenario.traffic,
                answers,
                timing_only=point.timing_only,
                watch=watch and partial(watch, setup.metric),
                trace=scenario.output.trace,
                keep_model=scenario.output.model,
            )
            metric = None if point.timing_only or not setup.has_task else setup.metric.name
            if run.error:
                tables = {"metrics": columns(run.record.metrics)}
                return replace(failure(point, run.error), tables=tables, metric=metric)
            tables = _tables(run)
            facts = audit.measure(run, scenario.traffic) if point.audited else {}
            facts |= {"setting": point.setting} if facts else {}
            summary = point.columns | _summary(run, tables) | cost_columns(run, scenario)
            summary |= {} if point.audited else audit.without_twin(run, scenario.traffic)
            run.forget()
            metric = metric if metric in summary else None
            return Outcome(point.run, summary, tables, facts, run.models, metric=metric)
    except Exception as error:
        return failure(point, error)


def failure(point: Point, error: BaseException) -> Outcome:
    status = "diverged" if isinstance(error, Diverged) else "failed"
    reason = str(error) if isinstance(error, RunError | InputError) else explain(error)
    if "Invalid yield value" in reason:
        reason += "; yield one event, or `fed.all(...)` of several events or generators"
    return Outcome(point.run, point.columns | {"status": status, "reason": reason})


def _summary(run: Run, tables: dict[str, Columns]) -> Row:
    setup, record, simulation = run.setup, run.record, run.simulation
    row: Row = {"status": "done", "agencies": len(setup.layout.agencies)}
    row |= {
        "time_s": simulation.env.now,
        "bytes_sent": simulation.bytes_sent,
        "messages": simulation.messages,
    }
    if setup.evaluation.until is not None:
        row["until_s"] = setup.evaluation.until
    if record.metrics:
        last, metric = record.metrics[-1], setup.metric.name
        row |= {key: last[key] for key in (*setup.metric.columns, *_OF_THE_LAST_STEP) if key in last}
        row |= {"model_bytes": setup.stages[last["stage"] - 1].blueprint.size, "model_file": run.model_file}
        row |= record.facts
        if record.skipped_rounds:
            row["skipped_rounds"] = record.skipped_rounds
        if record.iterations:
            row["iterations"] = fmean(record.iterations)
        if setup.evaluation.target is not None and metric in row:
            row |= {
                "status": "reached" if record.reached else "not-reached",
                "target": setup.evaluation.target,
            }
    if record.reached:
        row |= {
            "time_to_target_s": record.reached["time_s"],
            "bytes_to_target": record.reached["bytes_sent"],
        }
    if setup.has_task:
        contributed = set(tables["contributions"].get("agency", ()))
        absent = [quoted(name) for name in setup.layout.agencies if name not in contributed]
        row["absent"] = some(absent, 20) or None
    return row


def _tables(run: Run) -> dict[str, Columns]:
    record, simulation, dataset = run.record, run.simulation, run.setup.dataset
    stages = [stage | {"end_s": stage["end_s"] or simulation.env.now} for stage in record.stages]
    per_class, rank = record.per_class, {name: rank for rank, name in enumerate(run.setup.layout.agencies)}
    return {
        "metrics": columns(record.metrics),
        "transfers": (transfers := simulation.transfers()),
        "compute": (jobs := simulation.jobs()),
        "links": simulation.link_usage(),
        "sites": site_table(run, transfers, jobs),
        "classes": {"label": list(dataset.classes), "accuracy": per_class} if dataset and per_class else {},
        "convergence": columns(record.convergence),
        "contributions": _contributions(run, rank),
        "releases": columns(sorted(record.releases, key=lambda row: (row["stage"], rank[row["origin"]]))),
        "stages": columns(stages),
        "outages": columns([_outage(outage, simulation.env.now) for outage in simulation.outages]),
    }


def _outage(outage: Outage, end: float) -> Row:
    """A node, or the link between it and its `peer`."""
    node, peer = (outage.target, None) if isinstance(outage.target, str) else outage.target
    return {
        "node": node,
        "peer": peer,
        "start_s": outage.start,
        "end_s": min(outage.start + outage.duration, end),
    }


def _contributions(run: Run, rank: dict[str, int]) -> Columns:
    """Whose updates and whose samples the final model descends from."""
    record, policies = run.record, run.setup.policies
    turns: dict[tuple[int, str], list[int]] = {}
    shards = {}
    for (_, stage, site, shard), turn in record.counted():
        turns.setdefault((stage, site), []).append(turn)
        shards[stage, site] = shard
    samples = {key: 0 if record.releases else shard.count for key, shard in shards.items()}
    # Where raw samples moved, they count for the agency that they came from, whoever trained on them.
    for (stage, _), shard in shards.items() if record.releases else ():
        for origin, count in shard.origins().items():
            if count:
                samples[stage, origin] = max(count, samples.get((stage, origin), 0))
    # Training that counts in optimizer steps is one piece of work, however often it was evaluated.
    unbroken = {
        number for number, each in enumerate(run.setup.stages, 1) if each.protocol.step_unit == "step"
    }
    keys = sorted(samples, key=lambda key: (key[0], rank.get(key[1], -1)))
    return {
        "stage": [stage for stage, _ in keys],
        "agency": [name for _, name in keys],
        "rounds": ["" if key[0] in unbroken else _ranges(turns.get(key, ())) for key in keys],
        "updates": [int(key in turns) if key[0] in unbroken else len(turns.get(key, ())) for key in keys],
        "samples": [samples[key] for key in keys],
        "policy": [policies[name].describe() if name in policies else None for _, name in keys],
    }


def _ranges(numbers: Iterable[int]) -> str:
    """1, 2, 3 and 5 as `1-3,5`."""
    ordered = sorted(set(numbers))
    if len(ordered) == 1:
        return str(ordered[0])
    runs = ([n for _, n in run] for _, run in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
