"""Collecting the agencies' results at one site, in the clear or under masks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from netsim.codecs import masks
from netsim.federation.codec_settings import Encryption
from netsim.federation.processes import Process
from netsim.federation.runtime import Runtime
from netsim.federation.sites import Site
from netsim.federation.transfers import Transfers
from netsim.federation.values import Value, holds, trained_count, versions
from netsim.seeds import derive_seed

Tasks = Mapping[Site, Process]
Arrival = tuple[Site, Any, float]
"""An agency, its value or values, and the seconds from the start until they had arrived."""


class Answers(dict[Site, Any]):
    """What each agency that answered has returned, in the order in which they were asked."""

    def __init__(self, arrivals: Sequence[Arrival], average: Callable[[list[Value]], Value]) -> None:
        super().__init__([arrival[:2] for arrival in arrivals])
        self._arrivals, self._average = arrivals, average

    @property
    def seconds(self) -> dict[Site, float]:
        """How long each took."""
        return {agency: seconds for agency, _, seconds in self._arrivals}

    def part(self, index: int = 0) -> list[Value]:
        """Each agency's value, or the one in this place where they returned several."""
        return [answer[index] if type(answer) is tuple else answer for answer in self.values()]

    def mean(self, index: int = 0) -> Value:
        """Weighted by samples. Under masks it is all that the collector has."""
        return self._average(self.part(index))


def collect(
    run: Runtime, transfers: Transfers, to: Site, tasks: Tasks, deadline: float | None, quorum: int | None
) -> Process:
    def answer(agency: Site, task: Process) -> Process:
        result = yield from task
        if type(result) is tuple:
            yield run.processes.all([send(agency.name, name, value, True) for value in result])
        else:
            yield send(agency.name, name, result, True)
        return agency, result, env.now - began

    env, began, send, name = run.env, run.env.now, transfers.send, to.name
    return (yield run.processes.gather(map(answer, tasks, tasks.values()), deadline, quorum))


class MaskedRound:
    """The four exchanges of Bonawitz et al., of which the third has the agencies' own tasks.

    Each has the `deadline` to itself, and needs a threshold of answers: the `quorum`, or else a majority.
    """

    def __init__(
        self,
        run: Runtime,
        settings: Encryption,
        to: Site,
        deadline: float | None,
        quorum: int | None,
        served: Callable[[], Value],
    ) -> None:
        self._run, self._to, self._deadline, self._quorum, self._served = run, to, deadline, quorum, served
        self._rates, self._began = settings.rates(masks.RATES), run.env.now
        self._threshold, self._cohort = 0, list[Site]()

    def collect(self, tasks: Tasks, fewest: int) -> Process:
        """The arrivals; none if too few were left to remove the masks."""
        # A collector that is a member can take its own part out of the sum.
        self._threshold = max(
            self._quorum or len(tasks) // 2 + 1, fewest + (fewest > 1 and self._to in tasks)
        )
        if len(tasks) < self._threshold:
            yield self._run.env.timeout(self._deadline or 0)
            return []
        pair = 2 * masks.SECRET_BYTES
        advertised = yield from self._exchange(list(tasks), 0, pair)
        others = pair * (len(advertised) - 1)
        self._cohort = cohort = yield from self._exchange(advertised, others, others)
        uploads = (self._upload(agency, tasks[agency]) for agency in cohort)
        arrivals = yield self._run.processes.gather(
            uploads, self._deadline, self._threshold if self._quorum else 0
        )
        if len(arrivals) < self._threshold:
            return []
        survivors = [agency for agency, *_ in arrivals]
        if not (yield from self._exchange(survivors, 0, masks.SECRET_BYTES * len(cohort), self._threshold)):
            return []
        removed = len(survivors) * (1 + len(cohort) - len(survivors))
        plain = self._plain_size(arrivals[0][1])
        yield self._run.compute(self._to.name, len(survivors) * plain / self._rates.add, "add")
        yield self._run.compute(self._to.name, removed * plain / self._rates.decrypt, "decrypt")
        return arrivals

    def mean(self, survivors: Sequence[Site], values: list[Value]) -> Value:
        """What the collector finds when it has removed the masks."""
        run, to, members = self._run, self._to.name, len(self._cohort)
        given = [versions(site.name, [value])[0] for site, value in zip(survivors, values, strict=True)]
        form, total = given[0]._form, sum(value.samples for value in given)
        if any(value.length != form.length for value in given):
            raise ValueError("these values differ in length")
        shares = [value.samples / total if total else 1 / len(given) for value in given]
        # A change is far smaller than a model, so the same bits resolve it more finely.
        start = self._served()
        changes = form == start._form and all(holds(site.name, start) for site in survivors)
        places = {agency: place for place, agency in enumerate(self._cohort)}
        weights = dict(zip(map(places.__getitem__, survivors), shares, strict=True))
        trained = trained_count(form, run.models.blueprint)
        seed = derive_seed(run.setup.seed, "masks", *(value._key for value in given))

        def compute(*vectors: np.ndarray) -> np.ndarray:
            base = (vectors[-1] if changes else np.zeros(form.length)).astype(float)
            sums = [
                masks.Cohort(members, bits, seed).sum(
                    {at: w * (vector[part] - base[part]) for (at, w), vector in zip(weights.items(), vectors)}  # noqa: B905
                )
                for part, bits in (
                    (slice(trained), masks.PARAMETER_BITS),
                    (slice(trained, None), masks.BUFFER_BITS),
                )
            ]
            return run.models.learner.from_numpy(base + np.concatenate(sums))

        operation = ("masked mean", seed, members, weights)
        return run.cache.derive(operation, given + [start] * changes, compute, to, form, total)

    def _exchange(self, agencies: list[Site], down: float, up: float, enough: int | None = None) -> Process:
        """Those that answered, once `enough` have or all that are up; none if they are below the threshold."""
        run, hub, silent = self._run, self._to.name, dict.fromkeys(agencies)
        closed, processes = run.env.event(), run.processes

        def close(_: object = None) -> None:
            if not closed.triggered:
                closed.succeed()

        def review() -> None:
            answered = len(agencies) - len(silent)
            can_do_without = self._deadline is not None or self._quorum
            absent = can_do_without and not any(run.can_reach(hub, agency.name) for agency in silent)
            if answered >= self._threshold and (absent or answered == enough):
                close()

        def ask(agency: Site) -> Process:
            yield run.transmit(hub, agency.name, down, "key")
            yield run.transmit(agency.name, hub, up, "key")
            del silent[agency]
            review()
            return agency

        def watch() -> Process:
            while not closed.triggered:
                yield run.simulation.next_outage_change() | closed
                review()

        if run.setup.layout.outages:
            run.start(watch())
        if self._deadline is not None and not self._quorum:
            run.env.timeout(self._deadline).callbacks.append(close)
        answered = yield processes.gather(map(ask, agencies), closed, 0)
        close()
        return answered if len(answered) >= self._threshold else []

    def _upload(self, agency: Site, task: Process) -> Process:
        run, hub, members = self._run, self._to.name, len(self._cohort)
        yield run.transmit(hub, agency.name, 2 * masks.SECRET_BYTES * (members - 1), "key")
        result = yield from task
        size = sum(map(partial(self._masked_size, members), versions(agency.name, _parts(result))))
        yield run.compute(agency.name, members * self._plain_size(result) / self._rates.encrypt, "encrypt")
        yield run.transmit(agency.name, hub, size, "update")
        return agency, result, run.env.now - self._began

    def _masked_size(self, members: int, value: Value) -> int:
        blueprint = self._run.models.blueprint
        trained = trained_count(value._form, blueprint)
        bits = blueprint.charged(trained) * masks.sum_bits(masks.PARAMETER_BITS, members)
        bits += blueprint.charged(value.length - trained) * masks.sum_bits(masks.BUFFER_BITS, members)
        return ceil(bits / 8)

    def _plain_size(self, result: Any) -> float:
        return 4 * self._run.models.blueprint.charged(sum(value.length for value in _parts(result)))


def _parts(result: Any) -> tuple[Value, ...]:
    return result if type(result) is tuple else (result,)
