"""The federation: the few calls that a protocol is written with. Here time meets learning."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from simpy import Event

from netsim.errors import RunError, suggest
from netsim.federation.budget import Pace
from netsim.federation.cache import Miss
from netsim.federation.collecting import Answers, MaskedRound, collect
from netsim.federation.processes import Deadline, Process
from netsim.federation.record import Row, Snapshot
from netsim.federation.runtime import Runtime
from netsim.federation.sites import Site, read
from netsim.federation.transfers import Transfers
from netsim.federation.values import (
    CIPHERTEXT,
    Value,
    arrive,
    common_holders,
    expect,
    trained_count,
    versions,
)
from netsim.federation.work import Work, drawn_count, pieces
from netsim.fingerprints import fingerprint
from netsim.seeds import stream


class Federation:
    """The sites of one stage of a run, on one clock."""

    def __init__(self, run: Runtime, initial: Value) -> None:
        self.setup, self.stage, self.env = run.setup, run.stage, run.env
        self.timing_only = not run.cache.keyed
        self._run, self._initial, self._transfers = run, initial, Transfers(run, initial)
        self._sites = {name: Site(run, self._transfers, name) for name in self.setup.layout.agencies}
        self.members = list(self._sites.values())
        """Every agency, with data or without."""
        self.agencies = [site for site in self.members if site.samples or not self.setup.dataset]
        """The agencies that have samples to train on, in the scenario's order."""
        self._settling: list[Event] = []  # jobs whose results are still to be recorded
        self._reports: dict[int, dict[str, list[Value]]] = {}
        until = self.setup.evaluation.until
        self._pace = Pace(until, run.simulation) if until and self.stage.protocol.is_uncapped else None

    def __fingerprint__(self) -> None:
        raise TypeError("`fed` changes with the clock")

    @property
    def coordinator(self) -> Site:
        if self._run.hub is None:
            raise RunError("this protocol needs a coordinator; name one with coordinator.node")
        return self.site(self._run.hub)

    @property
    def now(self) -> float:
        """Simulated seconds since the run began."""
        return self.env.now

    def site(self, name: str) -> Site:
        """Any node of the network, by name."""
        if name not in self._sites:
            if name not in self.setup.layout.nodes:
                raise KeyError(f"there is no site `{name}`; {suggest(name, self.setup.layout.nodes)}")
            self._sites[name] = Site(self._run, self._transfers, name)
        return self._sites[name]

    def is_up(self, site: Site, peer: Site | None = None, direct: bool = False) -> bool:
        """Whether the site can reach its `peer`, by the link that they share if `direct`, or else the coordinator."""
        return (
            self._run.simulation.is_up(site.name, peer.name, direct) if peer else self._run.is_up(site.name)
        )

    def initial_model(self) -> Value:
        """The model that the seed gives, which any site can build for free; or the earlier stage's."""
        return self._initial

    def average(self, values: Sequence[Value]) -> Value:
        """The mean, weighted by the samples behind each. It can be averaged again, as in a hierarchy."""

        def make(site: str, given: list[Value]) -> Value:
            if self._transfers.cipher and any(value._form.kind is CIPHERTEXT for value in given):
                return self._transfers.cipher.add(site, given)
            total = sum([value._weight for value in given])
            shares = [value._weight / total if total else 1 / len(given) for value in given]
            return self._run.models.combine(site, given, shares, total)

        return self._wherever_held(values, make)

    def apply(self, model: Value, changes: Sequence[tuple[Any, Value, Value]]) -> Value:
        """`model` plus `weight * (after - before)` for each `(weight, before, after)`, with the afters' samples."""
        values = [model, *(value for _, *pair in changes for value in pair)]
        keys: Row = {
            "weights": [weight for weight, *_ in changes],
            "trained": trained_count(model._form, self.stage.blueprint),
        }

        def make(site: str, given: list[Value]) -> Value:
            here = Site(self._run, self._transfers, site)
            samples = sum(after.samples for after in given[2::2])
            return here.map(_applied, *values, kind=model._form.kind, samples=samples, **keys)

        return self._wherever_held(values, make) if changes else model

    def observe(self, function: Callable[..., Any], /, *values: Value, **parameters: Any) -> Any:
        """Like `site.read`, by an observer who sees each value as it was made. No real site could."""
        return read(self._run, function, list(map(self._transfers.in_the_clear, values)), parameters)

    def start(self, task: Process) -> Event:
        """Run a generator beside the caller. The event fires with what it returns."""
        return self._run.start(task)

    def all(self, tasks: Iterable[Process | Event]) -> Event:
        """Run the tasks side by side. The event fires with their results, in the order given."""
        return self._run.processes.all(tasks)

    def gather(self, tasks: Iterable[Process], deadline: Deadline = None, quorum: int | None = None) -> Event:
        """Like `all`, but closes at the `deadline` if `quorum` have finished, or else when they have.

        The deadline is a number of seconds, or an event. The quorum is 1 by default; with 0 the results may be empty.
        Late tasks are left out of the results. Their transfers and jobs stop, and their training is undone.
        """
        return self._run.processes.gather(tasks, deadline, quorum)

    def collect(
        self,
        tasks: Mapping[Site, Process],
        deadline: float | None = None,
        quorum: int | None = None,
        to: Site | None = None,
        fewest: int = 2,
    ) -> Event:
        """`gather` each agency's task and upload the value that it returns, or the tuple of them.

        The event fires with the `Answers` that the coordinator has, or else `to`. Under masks that site gets
        only their mean, and nothing unless there are at least the `fewest`. With no `quorum` there may be none.
        """
        expect(tasks, Mapping, "a dict from each agency to its task")
        run, collector = self._run, to or self.coordinator

        def in_the_clear() -> Process:
            arrivals = yield from collect(run, self._transfers, collector, tasks, deadline, quorum or 0)
            return Answers(arrivals, self.average)

        def under_masks(settings: Any) -> Process:
            served = partial(self._transfers.served.__getitem__, collector.name)
            masked = MaskedRound(run, settings, collector, deadline, quorum, served)
            arrivals = yield from masked.collect(tasks, fewest)
            return Answers(arrivals, partial(masked.mean, [agency for agency, *_ in arrivals]))

        return self.start(under_masks(self.stage.protocol) if self._transfers.masked else in_the_clear())

    def next_outage_change(self, site: Site | None = None) -> Event:
        """Fires when an outage next begins or ends. While `site` is up, only one that may end that counts."""
        return self._run.simulation.next_outage_change(self._run.hub, site.name if site else None)

    def wait(self, seconds: float) -> Event:
        if not 0 <= seconds < float("inf"):
            raise ValueError(f"cannot wait for {seconds} seconds")
        return self.env.timeout(seconds)

    def sample(self, fraction: float, among: list[Site] | None = None, tag: str = "") -> list[Site]:
        """A seeded share of the agencies, drawn anew after each `record` and for each `tag`. 1 gives them all.

        It has at least one. An agency that is out gives its place to one that is up, if any is.
        """
        agencies = self.agencies if among is None else among
        if fraction == 1:
            return agencies
        count, random = drawn_count(fraction, len(agencies)), self.random("sample", *filter(None, [tag]))
        usual = random.choice(len(agencies), count, replace=False).tolist()

        def others() -> Iterator[int]:
            tried = set(usual)
            yield from (index for index in random.permutation(len(agencies)).tolist() if index not in tried)

        up = list(islice((index for index in chain(usual, others()) if self.is_up(agencies[index])), count))
        return [agencies[index] for index in sorted(up or usual)]

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A seeded generator for this purpose, which is a new one after each `record`."""
        return stream(self.setup.seed, *purpose, self._run.number, self._run.models.steps_ended)

    def pieces(self, site: Site, epochs: int) -> Iterator[tuple[int, Work]]:
        """`epochs` of training, cut where evaluations fall. Yields the optimizer steps so far, and the work."""
        evaluated = self.setup.dataset is not None and not self.setup.dataset.declared
        every = self.setup.evaluation.every_steps if evaluated or self.setup.evaluation.until else None
        return pieces(epochs, site.samples, self.stage.training.batch_size, every)

    def keep_apart(self) -> None:
        """Scale each agency's samples by its own statistics, since it will hear from no other."""
        self._run.models.preparations.keep_apart()

    @property
    def target_deviation(self) -> float:
        """What turns a model's standardised output into the target's own units."""
        return self._run.models.preparations.at(None).target_scale[1] if self.setup.dataset else 1

    def recall(self, *about: Any) -> Any:
        """What a rehearsal of this stage has found out `about` something, or None."""
        return self._run.cache.answers.get(fingerprint((self._run.models.key, about)))

    def rehearse(self) -> Callable[..., None]:
        """Make this pass a rehearsal, whose times do not count. It gives `remember(finding, *about)`."""
        cache = self._run.cache
        if not cache.real:
            raise Miss
        cache.provisional = True
        return lambda finding, *about: cache.answers.update(
            {fingerprint((self._run.models.key, about)): finding}
        )

    def note_convergence(self, **columns: float) -> None:
        self._run.record.convergence.append(columns)

    def record(self, model: Value | Sequence[Value], step: float | None = None, **columns: Any) -> None:
        """End a step with this model, or this ensemble, and evaluate it if that is due.

        `columns` join the step's row of metrics. A row with its own `step` number is always evaluated.
        """
        members: Sequence[Any] = model if isinstance(model, Sequence) and model else [model]
        holders = [self._first(common_holders([member])) for member in members]
        held = [(site, versions(site, [each], False)[0]) for site, each in zip(holders, members, strict=True)]
        plain = [self._transfers.in_the_clear(version) for _, version in held]
        unfinished = next((self._run.making[each] for each in held if each in self._run.making), None)
        self._end_step(
            {holders[0] or self._run.hub or self.agencies[0].name: plain}, step, columns, unfinished
        )

    def report(
        self, agency: Site, model: Value, step: int | None = None, common: bool = False, **columns: Any
    ) -> None:
        """End one agency's step without waiting, where each has its own model.

        When the last has ended it, the step is recorded with their mean and their worst; or with the first
        agency's, if the model is `common` to them all.
        """
        reported = self._run.models.reported
        reported[agency.name] = turn = reported[agency.name] + 1
        reports = self._reports.setdefault(turn, {})
        reports[agency.name] = versions(agency.name, [model])
        if len(reports) == len(self.agencies):
            del self._reports[turn]
            kept = self.agencies[:1] if common else self.agencies
            self._end_step({site.name: reports[site.name] for site in kept}, step, columns)

    def _first(self, holders: list[str]) -> str:
        return self._run.hub if self._run.hub in holders else holders[0]

    def _wherever_held(self, values: Sequence[Value], make: Callable[[str, list[Value]], Value]) -> Value:
        """Every site that has all the parts can make the whole, from its own versions of them."""
        holders = common_holders(values)
        first = self._first(holders)
        given = versions(first, values, in_the_clear=False)
        if len({value._form.length for value in given}) > 1:
            raise ValueError("these values differ in length")
        made = make(first, given)
        for site in holders:
            if site != first:
                own = versions(site, values, in_the_clear=False)
                arrive(site, made, made if own == given else make(site, own))
        return made

    def _end_step(
        self, held: dict[str, list[Value]], step: float | None, columns: Row, after: Event | None = None
    ) -> None:
        run, turn = self._run, self._run.models.steps_ended + 1
        if any(model._form.length != run.models.form.length for own in held.values() for model in own):
            raise ValueError("only a whole model can be recorded")
        # A fractional step is a look at the model partway through one.
        run.models.steps_ended += not isinstance(step, float)
        if self._pace:
            self._pace.check(turn)
        due = step is not None or turn % self.setup.evaluation.every == 0
        row = {"stage": run.number, "step": step or turn, "step_unit": self.stage.protocol.step_unit}
        snapshot = Snapshot(row | columns, run.models, held)
        if after is None:
            run.record.add(snapshot, turn, due)
        else:
            after.callbacks.append(lambda _: run.record.add(snapshot, turn, due))
            self._settling = [after]


def _applied(current: np.ndarray, *pairs: np.ndarray, weights: list[Any], trained: int) -> np.ndarray:
    befores, afters = pairs[::2], pairs[1::2]
    moved = current + sum(w * (a - b) for w, b, a in zip(weights, befores, afters, strict=True))
    # A stale difference could push a running variance below zero, so buffers are averaged.
    moved[trained:] = np.mean([after[trained:] for after in afters], axis=0)
    return moved
