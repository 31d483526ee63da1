"""One run: try it with empty handles, and train only if it asks for a number that nobody has yet."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from netsim.engine import Simulation
from netsim.errors import RunError
from netsim.federation import Process, Setup
from netsim.federation.cache import Answers, Cache, Miss, Mode
from netsim.federation.record import Record
from netsim.federation.stages import chain
from netsim.results.outcome import Row
from netsim.scenario.schema import Traffic
from netsim.study.final_model import save_final_model


@dataclass
class Run:
    """A finished pass. If it failed, `error` is why, and the rest is what had happened by then."""

    setup: Setup
    simulation: Simulation
    cache: Cache
    record: Record
    error: Exception | None = None
    model_file: str | None = None
    models: dict[str, bytes] = field(default_factory=dict)
    """Model files by name, where this run was the first to train them."""

    def forget(self) -> None:
        """Frees its long lists now. They hang on cycles, and the collector would walk them first."""
        self.simulation.forget()
        self.record.trainings.clear()
        self.cache.parents.clear()


def simulate(
    setup: Setup,
    traffic: Sequence[Traffic],
    answers: Answers,
    *,
    timing_only: bool,
    trace: bool = False,
    keep_model: bool = False,
    may_train: bool = True,
    give_up: Callable[[Record], bool] | None = None,
    watch: Callable[[Row], None] | None = None,
) -> Run:
    models: dict[str, bytes] = {}

    def attempt(mode: Mode) -> Run | None:
        """None if it asks for a number that only training can give."""
        simulation, cache = _simulation(setup, trace), Cache(mode, answers)
        record = Record(setup, simulation, cache, give_up=give_up, watch=watch)
        run = Run(setup, simulation, cache, record, models=models)
        try:
            with record.cleanup:
                _play(run, traffic)
                if keep_model and cache.keyed and setup.has_task:
                    save = record.save_model or partial(save_final_model, record, cache)
                    run.model_file = save(models)
        except Miss:
            if may_train:
                return None
            run.error = RunError("it would have to train again")
        except Exception as error:
            run.error = error
        return run

    run = attempt("timing" if timing_only else "replay")
    while not run or (run.cache.provisional and not run.error):
        if not run:
            # Earlier runs' models and data hang on cycles, and are too few objects to set off a collection.
            gc.collect(1)
        run = attempt("replay" if run else "real")
    return run


def time_to_gather(setup: Setup, traffic: Sequence[Traffic], sizes: Mapping[str, float], to: str) -> float:
    """How long sites take to send so many bytes each, all at once. It raises `RunError` if they never can."""
    simulation = _simulation(setup, trace=False)
    _start_traffic(simulation, traffic, background=True)
    simulation.run(
        simulation.env.all_of([simulation.send(site, to, size, "data") for site, size in sizes.items()])
    )
    simulation.forget()
    return simulation.env.now


def _simulation(setup: Setup, trace: bool) -> Simulation:
    layout = setup.layout
    return Simulation(
        layout.links,
        tcp=layout.tcp,
        outages=layout.outages,
        seed=setup.seed,
        trace=trace,
        gateway=layout.gateway,
        hosts=layout.hosts,
    )


def _start_traffic(simulation: Simulation, traffic: Sequence[Traffic], background: bool) -> list[Any]:
    def transfer(flow: Traffic) -> Process:
        yield simulation.env.timeout(flow.start)
        yield simulation.send(flow.src, flow.dst, flow.size, "traffic", background=background, separate=True)

    return [simulation.env.process(transfer(flow)) for flow in traffic]


def _play(run: Run, traffic: Sequence[Traffic]) -> None:
    simulation, env, background = run.simulation, run.simulation.env, bool(run.setup.stages)
    transfers = _start_traffic(simulation, traffic, background)
    if background:
        env.process(chain(run.setup, simulation, run.cache, run.record))
    simulation.run(run.record.ended if background else env.all_of(transfers))
