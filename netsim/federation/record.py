"""What one run notes as it goes: evaluations, trainings and raw samples that moved."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from netsim.data import Shard
from netsim.engine import Simulation
from netsim.federation.models import Models
from netsim.federation.setup import Setup
from netsim.federation.values import Cache, Value

Row = dict[str, Any]


class Training(NamedTuple):
    serial: int
    stage: int
    site: str
    shard: Shard


class Snapshot(NamedTuple):
    """What a protocol had at one step: each holder's model, or the members of its ensemble."""

    row: Row
    models: Models
    held: dict[str, Sequence[Value]]


class Record:
    def __init__(
        self,
        setup: Setup,
        simulation: Simulation,
        cache: Cache,
        *,
        give_up: "Callable[[Record], bool] | None" = None,
        watch: Callable[[Row], None] | None = None,
    ) -> None:
        self.metrics: list[Row] = []
        self.convergence: list[Row] = []
        self.releases: list[Row] = []
        self.stages: list[Row] = []
        self.trainings: list[Training] = []
        self.iterations: list[int] = []  # of consensus, for every batch, evaluated or not
        self.samples_trained = 0
        self.snapshots = 0
        self.skipped_rounds = 0  # that nobody answered
        self.latest: Snapshot | None = None
        self.reached: Row | None = None
        self.per_class: list[float] | None = None
        self.data_moved_s = 0.0  # when the last raw sample had arrived
        self.halted = False
        self.ended = simulation.env.event()
        self._setup, self._simulation, self._cache = setup, simulation, cache
        self._samples = sum(shard.count for shard in setup.shards.values())
        self._turns: list[int] = []
        self._recorded: list[list[int]] = []  # for each turn, the serial numbers of its models
        self._give_up, self._watch = give_up, watch

    def record(self, snapshot: Snapshot, turn: int, evaluate: bool) -> None:
        self.snapshots += 1
        # A provisional pass goes on past the target to learn every count, but the run's model is the one there.
        if self.halted or (self.reached and self._setup.evaluation.stop):
            return
        self.latest, row = snapshot, snapshot.row
        row |= {"time_s": self._simulation.env.now, "bytes_sent": self._simulation.bytes_sent}
        if self._samples:
            row["passes"] = self.samples_trained / self._samples
        self.skipped_rounds += row.get("answers") == 0
        if "iterations" in row:
            self.iterations.append(row["iterations"])
        self._turns.append(turn)
        self._recorded.append([model.serial for members in snapshot.held.values() for model in members])
        if evaluate:
            self.evaluate_latest()
        if self._give_up and self._give_up(self):
            self.halt()

    def counted(self) -> Iterator[tuple[Training, int]]:
        """The trainings that the final model descends from, each with the turn in which it first counted."""
        first = self._cache.first_descendants(self._recorded)
        final = self._cache.first_descendants(self._recorded[-1:])
        for training in self.trainings:
            if final[training.serial] == 0:
                yield training, self._turns[first[training.serial]]

    def halt(self) -> None:
        if not self.halted:
            self.halted = True
            self.ended.succeed()

    def evaluate_latest(self) -> None:
        if self.latest is None or (self.metrics and self.metrics[-1] is self.latest.row):
            return
        row, models, held = self.latest
        if self._cache.keyed and self._setup.dataset:
            self._score(row, [models.score(holder, members) for holder, members in held.items()])
        self.metrics.append(row)
        if self._watch:
            self._watch(row)
        if self.reached and self._setup.evaluation.stop and not self._cache.provisional:
            self.halt()

    def _score(self, row: Row, scores: list[tuple[float, tuple | None]]) -> None:
        metric, target = self._setup.metric, self._setup.evaluation.target
        values = [value for value, _ in scores]
        row[metric] = mean = fmean(values)
        if len(values) > 1:
            row[f"worst_{metric}"] = min(values) if metric == "accuracy" else max(values)
        by_model = [per_class for _, per_class in scores if per_class is not None]
        self.per_class = [fmean(column) for column in zip(*by_model, strict=True)]
        if target is not None and self.reached is None:
            # A mean of accuracies that are each exactly on target can round to just below it.
            met = mean >= target - 1e-12 if metric == "accuracy" else mean <= target
            self.reached = row if met else None
