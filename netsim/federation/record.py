"""What one run notes as it goes: evaluations, trainings and raw samples that moved."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from netsim.data import Shard, site_owners
from netsim.engine import Simulation, Usage
from netsim.errors import RunError
from netsim.federation.cache import Cache
from netsim.federation.models import Models
from netsim.federation.setup import Setup
from netsim.federation.values import Value
from netsim.learning import Score
from netsim.metrics import METRICS
from netsim.results.outcome import Row

Training = tuple[int, int, str, Shard]
"""The serial number of the update, the stage, the site, and what it trained on."""


class Snapshot(NamedTuple):
    """What a protocol had at one step: each holder's model, or the members of its ensemble."""

    row: Row
    models: Models
    held: dict[str, list[Value]]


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
        self.skipped_rounds = 0  # that asked some, and had too few answers
        self.latest: Snapshot | None = None
        self.reached: Row | None = None
        self.used_to_target: Usage | None = None
        self.facts: Row = {}  # for the summary
        self.by_site: dict[str, dict[str, float]] = {}  # columns of the table of sites
        self.per_class: list[float] | None = None
        self.data_moved_s = 0.0  # when the last raw sample had arrived
        self.save_model: Callable[[dict[str, bytes]], str | None] | None = None  # where the protocol keeps it
        self.cleanup = ExitStack()  # closed when the pass ends, however it does
        self.halted = False
        self.ended = simulation.env.event()
        self._setup, self._simulation, self._cache = setup, simulation, cache
        self._samples = sum(shard.count for shard in setup.shards.values())
        self._turns: list[int] = []
        self._recorded: list[list[int]] = []  # for each turn, the serial numbers of its models
        self._give_up, self._watch = give_up, watch

    def add(self, snapshot: Snapshot, turn: int, evaluate: bool) -> None:
        self.snapshots += 1
        # A provisional pass goes on past the target to learn every count, but the run's model is the one there.
        if self.halted or (self.reached and self._setup.evaluation.stop):
            return
        self.latest, row = snapshot, snapshot.row
        row |= {"time_s": self._simulation.env.now, "bytes_sent": self._simulation.bytes_sent}
        if self._samples:
            row["passes"] = self.samples_trained / self._samples
        self.skipped_rounds += row.get("answers") == 0 and row.get("asked") != 0
        if "iterations" in row:
            self.iterations.append(row["iterations"])
        self._turns.append(turn)
        self._recorded.append([model._serial for members in snapshot.held.values() for model in members])
        if evaluate:
            self.evaluate_latest()
        if self._give_up and self._give_up(self):
            self.halt()

    def count_trained(self, samples: int, _job: object) -> None:
        self.samples_trained += samples

    def counted(self) -> Iterator[tuple[Training, int]]:
        """The trainings that the final model descends from, each with the turn in which it first counted."""
        first = _first_descendants(self._cache.parents, self._recorded)
        final = _first_descendants(self._cache.parents, self._recorded[-1:])
        for training in self.trainings:
            if final[serial := training[0]] == 0:
                yield training, self._turns[first[serial]]

    def halt(self) -> None:
        if not self.halted:
            self.halted = True
            self.ended.succeed()

    def evaluate_latest(self) -> None:
        if self.latest is None or (self.metrics and self.metrics[-1] is self.latest.row):
            return
        row, models, held = self.latest
        if models.blueprint.trained_size:
            self.facts["trained_bytes"] = models.blueprint.trained_size
        if self._cache.keyed and self._setup.dataset:
            self._score(row, {holder: models.score(holder, members) for holder, members in held.items()})
        metric, target = self._setup.metric, self._setup.evaluation.target
        if target is not None and not self.reached and metric.meets(row.get(metric.name, math.nan), target):
            self.reached, self.used_to_target = row, self._simulation.usage()
        self.metrics.append(row)
        if self._watch:
            self._watch(row)
        if self.reached and self._setup.evaluation.stop and not self._cache.provisional:
            self.halt()

    def _score(self, row: Row, scores: dict[str, Score]) -> None:
        metric = self._setup.metric
        values = [score.value for score in scores.values()]
        if any(map(math.isnan, values)):
            raise RunError(
                f"the {metric.noun} is not defined on this test set, which may lack a class or a label"
            )
        row[metric.name] = fmean(values)
        if len(values) > 1:
            row[f"worst_{metric.name}"] = metric.worst(values)
        self._score_sites(row, scores)
        if not self.metrics and (guess := self._constant_score()) is not None:
            self.facts["constant_score"] = guess
        by_model = [score.per_class for score in scores.values() if score.per_class is not None]
        self.per_class = [fmean(column) for column in zip(*by_model, strict=True)]

    def _score_sites(self, row: Row, scores: dict[str, Score]) -> None:
        """Each site's own model, or the one for all, on that site's test set."""
        metric, by_site = self._setup.metric, {}
        for code, (name, _) in self._tested_sites.items():
            own = scores.get(name) if len(scores) > 1 else next(iter(scores.values()))
            if own and not math.isnan(own.by_site[code]):
                by_site[name] = own.by_site[code]
        if by_site:
            self.by_site |= {"test_samples": dict(self._tested_sites.values()), metric.name: by_site}
            row[f"mean_site_{metric.name}"] = fmean(by_site.values())
            row[f"worst_site_{metric.name}"] = metric.worst(by_site.values())

    @cached_property
    def _tested_sites(self) -> dict[int, tuple[str, int]]:
        """For each of the data's sites that has a test set, its agency and the number of samples."""
        dataset, names = self._setup.dataset, self._setup.layout.agencies
        if dataset is None or dataset.test_sites is None or dataset.sites is None:
            return {}
        owners, counts = site_owners(dataset.sites, names), Counter(dataset.test_sites.tolist())
        return {code: (names[owners[code]], count) for code, count in counts.items() if code >= 0}

    def _constant_score(self) -> float | None:
        dataset, metric = self._setup.dataset, self._setup.metric
        return dataset.constant_score(metric.name) if dataset and metric == METRICS.get(metric.name) else None


def _first_descendants(parents: list[Sequence[int]], groups: Sequence[Sequence[int]]) -> list[int]:
    """For each serial number, the first of these groups that descends from it; past the last if none does."""
    first = [len(groups)] * len(parents)
    for rank in reversed(range(len(groups))):
        for serial in groups[rank]:
            first[serial] = rank
    # Parents are older than their children, so one backward sweep reaches them all.
    for serial in reversed(range(len(first))):
        rank = first[serial]
        for parent in parents[serial]:
            if rank < first[parent]:
                first[parent] = rank
    return first
