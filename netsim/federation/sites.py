"""A site: a node that holds data, trains and sends. Here each operation is charged for."""

from typing import TYPE_CHECKING, Any

from simpy import Event

from netsim import data
from netsim.data import Shard
from netsim.errors import RunError
from netsim.federation.processes import Process
from netsim.federation.record import Training
from netsim.federation.setup import seconds_per_sample
from netsim.federation.values import Value
from netsim.federation.work import Work

if TYPE_CHECKING:
    from netsim.federation.federation import Federation


class Site:
    __slots__ = (
        "_features",
        "_fed",
        "awaited",
        "has_frozen",
        "held",
        "name",
        "position",
        "residual",
        "shard",
        "state",
        "step",
    )

    def __init__(self, fed: "Federation", name: str) -> None:
        self._fed, self.name = fed, name
        self.held: Any = fed.setup.shards.get(name)  # all its rows, even those with labels of its own
        self.shard: Any = self.held and data.usable(self.held)
        self.position = 0  # samples drawn so far
        self.state: Value | None = None  # the optimizer's
        self.residual: Value | None = None  # what compression has left unsent
        self.step = 0
        self.has_frozen = False
        self.awaited: Event | None = None  # the earlier stage's model, which must arrive before any other
        self._features: Shard | None = None

    def __repr__(self) -> str:
        return f"Site({self.name!r})"

    @property
    def samples(self) -> int:
        return 0 if self.shard is None else self.shard.count

    def send(self, to: "Site", model: Value) -> Event:
        """Send a model. The event fires when it has arrived, with the model as its value."""
        fed = self._fed
        for event in (model.ready, to.awaited):
            if event is not None and not event.processed:
                return fed.start(self._send_after(event, to, model))
        if to is self:
            return self.transmit(to, 0, "model", model)
        if model.author == self.name and self is not fed.hub and (to.has_frozen or not fed.frozen_size):
            return self.transmit(to, model.size, "update", model)
        return fed.wire.deliver(self, to, model)

    def _send_after(self, event: Event, to: "Site", model: Value) -> Process:
        yield event
        return (yield self.send(to, model))

    def transmit(self, to: "Site", size: float, kind: str, value: Any = None) -> Event:
        """Send so many bytes. The event fires on arrival, with `value`."""
        fed = self._fed
        if fed.journal.halted:
            return fed.env.event()
        transfer = fed.simulation.send(self.name, to.name, size, kind, value)
        if (undo := fed.tasks.undo_list()) is not None:
            undo.append(transfer.cancel)
        return transfer

    def compute(self, seconds: float, kind: str, value: Any = None) -> Event:
        """Occupy this site's machine, after any jobs that it already has."""
        fed = self._fed
        if fed.journal.halted:
            return fed.env.event()
        job = fed.simulation.compute(self.name, seconds, kind, value)
        if (undo := fed.tasks.undo_list()) is not None:
            undo.append(job.cancel)
        return job

    def train(self, model: Value, work: Work) -> Event:
        """Train on this site's shard. The event fires when that is done, with the new model as its value."""
        fed, shard = self._fed, self.shard
        if shard is None or not shard.count:
            raise RunError(f"{self.name} has no samples to train on")
        journal, models = fed.journal, fed.models
        if journal.halted:
            return fed.env.event()
        speed, samples = fed.setup.speeds[self.name], work.drawn(shard.count, fed.batch_size)
        if models.extractor and self._features is not shard:
            self._extract_features()
        before = (self.position, self.state, self.residual)
        start = fed.wire.unpack(self, model)
        trained, self.state = models.train(start, self.state, shard, self.position, work)
        trained.samples, trained.author = shard.count, self.name
        self.position += samples
        journal.trainings.append(Training(trained.serial, fed.stage_number, self.name, shard))
        update = fed.wire.pack(self, model, start, trained)
        job = self.compute(samples * seconds_per_sample(speed, models.blueprint), "train", update)

        def count(_: object) -> None:
            journal.samples_trained += samples

        job.callbacks.append(count)
        if (undo := fed.tasks.undo_list()) is not None:

            def roll_back() -> None:
                self.position, self.state, self.residual = before
                if not job.triggered:
                    fed.cache.drop(trained)

            undo.append(roll_back)
        return fed.wire.finish(self, job, update)

    def _extract_features(self) -> None:
        assert self._fed.models.extractor is not None
        earlier = self._fed.models.extractor[0].blueprint
        # A forward pass alone, which is about a third of a training pass where the count is unknown.
        share = earlier.forward_flops / earlier.flops if earlier.flops and earlier.forward_flops else 1 / 3
        per_sample = seconds_per_sample(self._fed.setup.speeds[self.name], earlier) * share
        job = self.compute(self.shard.count * per_sample, "extract")
        job.callbacks.append(lambda _: setattr(self, "_features", self.shard))
