"""The federation: the few calls that a protocol is written with. Here time meets learning."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from simpy import Event

from netsim.engine import Simulation
from netsim.errors import RunError, suggest
from netsim.federation.availability import draw
from netsim.federation.models import Models
from netsim.federation.processes import Process, Processes
from netsim.federation.record import Record, Row, Snapshot
from netsim.federation.setup import Setup
from netsim.federation.sites import Site
from netsim.federation.transfers import wire_for
from netsim.federation.values import Cache, Value
from netsim.federation.work import Work, pieces


class Federation:
    """The sites of one stage of a run, on one clock."""

    site_type: type[Site] = Site

    def __init__(
        self,
        setup: Setup,
        stage_number: int,
        simulation: Simulation,
        cache: Cache,
        journal: Record,
        models: Models,
        inherited: Value | None = None,
    ) -> None:
        self.setup, self.stage_number, self.stage = setup, stage_number, setup.stages[stage_number - 1]
        self.simulation, self.env, self.tasks = simulation, simulation.env, Processes(simulation.env)
        self.cache, self.journal, self.models = cache, journal, models
        self.batch_size, self.frozen_size = self.stage.training.batch_size, models.blueprint.frozen_size
        self.step = 0
        self.settling: list[Event] = []  # jobs whose results are still to be recorded
        self._initial = inherited
        self._sites = {name: self.site_type(self, name) for name in setup.layout.agencies}
        self.members = list(self._sites.values())
        """Every agency, with data or without."""
        self.hub = self.site(setup.layout.coordinator) if setup.layout.coordinator else None
        if self.hub:
            self.hub.has_frozen = True
        self.agencies = [site for site in self.members if site.samples or not setup.dataset]
        """The agencies that have samples to train on, in the scenario's order."""
        self.wire = wire_for(self, self.stage.protocol)
        self._reports: dict[int, dict[Site, Value]] = {}

    @property
    def coordinator(self) -> Site:
        if self.hub is None:
            raise RunError("this protocol needs a coordinator; name one with coordinator.node")
        return self.hub

    @property
    def now(self) -> float:
        """Simulated seconds since the run began."""
        return self.env.now

    def site(self, name: str) -> Site:
        """Any node of the network, by name."""
        if name not in self._sites:
            if name not in self.setup.layout.nodes:
                raise KeyError(f"there is no site `{name}`; {suggest(name, self.setup.layout.nodes)}")
            self._sites[name] = self.site_type(self, name)
        return self._sites[name]

    def initial_model(self) -> Value:
        """The model that the seed gives, or the earlier stage's. Any site can build it for free."""
        if self._initial is None:
            self._initial = self.models.initial()
        return self._initial

    def average(self, updates: Sequence[Value]) -> Value:
        """The mean, weighted by the samples behind each. It can be averaged again, as in a hierarchy."""
        model = self.wire.average(updates)
        model.samples = sum([update.samples for update in updates])
        return model

    def apply(self, model: Value, changes: Sequence[tuple[float, Value, Value]]) -> Value:
        """`model` plus `weight * (after - before)` for each `(weight, before, after)`."""
        return self.models.apply(model, changes)

    def start(self, task: Process) -> Event:
        """Run a generator beside the caller. The event fires with what it returns."""
        return self.tasks.start(task, self.tasks.undo_list())

    def all(self, tasks: Iterable[Process | Event]) -> Event:
        """Run the tasks side by side. The event fires with their results, in the order given."""
        return self.tasks.all(tasks)

    def gather(
        self, tasks: Iterable[Process], deadline: float | None = None, quorum: int | None = None
    ) -> Event:
        """Like `all`, but closes at the `deadline` if `quorum` have finished, or else when they have.

        The quorum is 1 by default; with 0 the results may be empty.
        Late tasks are left out of the results. Their transfers and jobs stop, and their training is undone.
        """
        return self.tasks.gather(tasks, deadline, quorum)

    def wait(self, seconds: float) -> Event:
        if not 0 <= seconds < float("inf"):
            raise ValueError(f"cannot wait for {seconds} seconds")
        return self.env.timeout(seconds)

    def sample(self, fraction: float) -> list[Site]:
        """A seeded share of the agencies, from those that are up, drawn anew after each `record`.

        It has at least one. A fraction of 1 draws nothing, and gives every agency, up or not.
        """
        return self.agencies if fraction == 1 else draw(self, fraction)

    def pieces(self, site: Site, epochs: int) -> Iterator[tuple[int, Work]]:
        """`epochs` of training, cut where evaluations fall. Yields the optimizer steps so far, and the work."""
        evaluated = self.setup.dataset is not None and not self.setup.dataset.declared
        return pieces(
            epochs, site.samples, self.batch_size, self.setup.evaluation.every_steps if evaluated else None
        )

    def record(self, model: Value | Sequence[Value], step: float | None = None, **columns: Any) -> None:
        """End a step with this model, or this ensemble, and evaluate it if that is due.

        `columns` join the step's row of metrics. A row with its own `step` number is always evaluated.
        """
        members = [model] if isinstance(model, Value) else list(model)
        plain = [self.wire.reveal(member) for member in members]
        unfinished = next((m.ready for m in members if m.ready is not None and not m.ready.processed), None)
        self._end_step({(self.hub or self.agencies[0]).name: plain}, step, columns, unfinished)

    def report(self, agency: Site, model: Value, step: int | None = None, **columns: Any) -> None:
        """End one agency's step without waiting, where each has its own model.

        When the last has ended it, the step is recorded with their mean and their worst.
        """
        agency.step += 1
        reports = self._reports.setdefault(agency.step, {})
        reports[agency] = model
        if len(reports) == len(self.agencies):
            del self._reports[agency.step]
            self._end_step({site.name: [reports[site]] for site in self.agencies}, step, columns)

    def _end_step(
        self, held: dict[str, Sequence[Value]], step: float | None, columns: Row, after: Event | None = None
    ) -> None:
        turn = self.step + 1
        # A fractional step is a look at the model partway through one.
        self.step += not isinstance(step, float)
        due = step is not None or turn % self.setup.evaluation.every == 0
        row = {"stage": self.stage_number, "step": step or turn, "step_unit": self.stage.protocol.step_unit}
        snapshot = Snapshot(row | columns, self.models, held)
        if after is None:
            self.journal.record(snapshot, turn, due)
        else:
            after.callbacks.append(lambda _: self.journal.record(snapshot, turn, due))
            self.settling = [after]
