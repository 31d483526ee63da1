"""The protocol's process: it plays the ServerApp's steps on a deployment, and records its rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from netsim.checksums import digest
from netsim.errors import Diverged, InputError, RunError, suggest
from netsim.federation import Federation, Process, Site, Value
from netsim.federation.values import Update
from netsim.flower.deployment import Batch, Deployment, Immediate, Parcel
from netsim.flower.steps import FAILURES, Letter, Outcomes, Reply, Round, Step
from netsim.flower.tape import Tape
from netsim.results.schema import is_taken
from netsim.settings import keyword
from netsim.units import show

_BUSY_AFTER, _BUSY_POLL_S = 1000, 0.1
_MOST_IDLE_CALLS = 200_000


@dataclass
class _Examples:
    """All that is known of a node's data."""

    count: int


class Server:
    def __init__(self, fed: Federation, settings: Any) -> None:
        self._fed, self._settings, self._run, self._record = fed, settings, fed._run, fed._run.record
        inputs = settings.run_config, settings.node_configs(len(fed.members)), fed.setup.seed

        def start_session() -> Any:
            from netsim.flower.session import Session

            return Session(settings.app, *inputs, self._record.cleanup)

        self._tape = Tape(self._run.cache, digest(settings.app.fingerprint, inputs), start_session)
        self._link = (
            Deployment(fed, self._work, settings.process_start, settings.import_seconds)
            if settings.runtime == "deployment"
            else Immediate(fed, self._work)
        )
        self._replies: dict[str, Reply] = {}  # until the server has them
        self._model, self._model_key = fed.initial_model(), ""
        self._updates: list[Value] = []
        self._awaited: dict[int, Letter] = {}
        self._asked: set[int] = set()  # the nodes that were to train in this round
        self._failures: list[str] = []  # likewise
        self._metrics: dict[str, None] = {}
        self._record.by_site["samples"] = dict.fromkeys(fed.setup.layout.nodes, 0)
        self._record.facts["model_bytes"] = 0
        self._record.save_model = self._save_model

    def run(self) -> Process:
        try:
            yield from self._play()
        except (RunError, InputError) as error:
            # A ServerApp's failure, or a missing metric, often follows from its clients'.
            if (first := self._record.facts.get("client_error")) and first not in str(error):
                raise type(error)(f"{error}. Before that, the ClientApp failed at {first}") from error
            raise

    def _play(self) -> Process:
        fed, told, idle, asked = self._fed, None, 0, dict[object, float]()
        while True:
            step = self._tape.resume(told, fed.now)
            for ended in step.ended:
                self._end_round(ended)
            if self._record.halted or not step.call:
                return self._finish()
            if step.call in ("pull", "nodes"):
                # A loop that asks again without sleeping would hold the clock still.
                if asked.get(question := (step.call, step.arguments)) == fed.now and idle > _BUSY_AFTER:
                    yield fed.wait(_BUSY_POLL_S)
                asked[question] = fed.now
            self._link.written = self._tape.key
            told = yield from getattr(self._link, step.call)(*step.arguments)
            idle += 1
            if self._note(step, told):
                idle, asked = 0, {}
            if idle > _MOST_IDLE_CALLS:
                raise RunError(
                    f"the app has waited {idle:,} times over with no message; "
                    f"does it need more nodes than the {len(fed.members):,} agencies of the scenario?"
                )

    def _note(self, step: Step, told: Any) -> bool:
        """Whether the step sent or received anything."""
        batches: Sequence[Batch] = []
        outcomes: Sequence[Outcomes] = []
        if step.call == "exchange":
            batches, outcomes = step.arguments[0], told
        elif step.call == "push":
            batches = [(step.arguments[0], None)]
        elif step.call == "pull":
            outcomes = [told]
        facts = self._record.facts
        for letter in (letter for letters, _ in batches for letter in letters):
            self._awaited[letter.serial] = letter
            self._asked.update([letter.node] * (letter.category == "train"))
            facts["model_bytes"] = max(facts["model_bytes"], sum(letter.sizes))
        for serial, outcome in (pair for each in outcomes for pair in each):
            if outcome in FAILURES:
                self._lose(serial, outcome)
            else:
                self._receive(self._awaited.pop(serial), outcome)
        for letters, timeout in batches:
            for letter in letters:
                if timeout is not None and letter.serial in self._awaited:
                    self._lose(letter.serial, f"it missed the app's timeout of {show(timeout, 's')}")
        return bool(batches or any(outcomes))

    def _lose(self, serial: int, why: str) -> None:
        self._count("lost_replies", "lost_reply", self._fed.members[self._awaited.pop(serial).node], why)

    def _count(self, total: str, first: str, site: Site, what: str) -> None:
        facts = self._record.facts
        facts[total] = facts.get(total, 0) + 1
        facts.setdefault(first, f"{site.name}: {what}")

    def _receive(self, letter: Letter, key: str) -> None:
        record, site, reply = self._record, self._fed.members[letter.node], self._replies.pop(key)
        if reply.error:
            self._count("client_errors", "client_error", site, reply.error)
            self._failures += [f"{site.name}: {reply.error}"] * (letter.category == "train")
        if reply.trained:
            examples = record.by_site["samples"][site.name] = round(reply.examples or 0)
            update = self._run.cache.derive(key, [], None, site.name, self._model._form, examples, Update)
            record.trainings.append((update._serial, 1, site.name, _Examples(examples)))  # type: ignore[arg-type]
            self._updates.append(update)

    def _work(self, site: Site, parcel: Parcel) -> Process:
        key, reply = self._tape.reply(parcel.letter, parcel.written)
        self._replies[key] = reply
        speed, seconds = self._fed.setup.speeds[site.name], reply.slept
        if reply.trained and speed.unit == "rounds/s":
            seconds += 1 / speed.rate
        elif reply.trained and reply.examples is None:
            raise RunError(
                f"{site.name}'s reply has no `num-examples`, so a rate in samples/s gives it no time; "
                'state the seconds, as in agencies.compute = "30 s/round"'
            )
        elif reply.trained:
            seconds += reply.examples * self._settings.epochs / speed.rate
        if seconds:
            yield site.compute(seconds, parcel.letter.category)
        return key, reply.sizes

    def _end_round(self, ended: Round) -> None:
        fed, record, metric = self._fed, self._record, self._fed.setup.metric
        # Flower goes on when a node raises, as some apps do to stand for a dropout. None working is a bug.
        if not self._updates and len(self._failures) >= min(2 if record.trainings else 1, len(fed.members)):
            raise RunError(f"the ClientApp failed at {self._failures[0]}")
        if ended.diverged:
            raise Diverged(f"the app's model holds NaN after round {ended.number}")
        # Some strategies throw a round away if any node fails, and secure aggregation if too many do.
        if ended.unchanged and len(self._updates) < len(self._asked):
            self._updates = []
        columns = {self._column(name, ended.metrics): value for name, value in ended.metrics.items()}
        self._metrics |= dict.fromkeys(columns)
        if self._asked:
            columns["answers"] = len(self._updates)
        parents = [self._model, *self._updates]
        self._model = self._run.cache.derive(
            self._tape.key, parents, None, fed.coordinator.name, parents[0]._form
        )
        self._updates, self._failures, self._asked = [], [], set()
        fed.record(self._model, **columns)
        if record.latest and record.latest.row["step"] == ended.number:
            self._model_key = digest(self._tape.key, ended.number)
            # The app may not evaluate in its last round.
            record.facts |= {metric.name: columns[metric.name]} if metric.name in columns else {}
        # A name that the app's code does not even mention is not worth waiting for.
        if metric.name.split("_")[-1] not in self._settings.app.source and ended.metrics:
            self._require_metric()

    def _column(self, name: str, metrics: dict[str, float]) -> str:
        setup, value = self._fed.setup, metrics[name]
        name = f"app_{name}" if is_taken(name) or name in ("model", "self") else name
        spelt_otherwise = keyword(name) == keyword(setup.metric.name) and setup.metric.name not in metrics
        if name != setup.metric.name and not spelt_otherwise:
            return name
        low, high = setup.metric.bounds
        if not (value < low - 1e-6 or value > high + 1e-6):
            return setup.metric.name
        if self._is_judged:
            raise InputError(
                f"the app's `{name}` is {value:g}, and netsim's is from {low:g} to {high:g}; "
                f'to take it as it is, set evaluation.metric = "{name}" and evaluation.better'
            )
        return f"app_{name}"

    @property
    def _is_judged(self) -> bool:
        evaluation = self._fed.setup.evaluation
        return evaluation.metric is not None or evaluation.target is not None

    def _finish(self) -> None:
        self._require_metric()
        if self._metrics and self._fed.setup.metric.name not in self._metrics:
            self._record.facts["app_metrics"] = ", ".join(self._metrics)

    def _require_metric(self) -> None:
        if self._is_judged and (name := self._fed.setup.metric.name) not in self._metrics:
            advice = suggest(name, self._metrics) if self._metrics else "it reports none"
            raise InputError(f"evaluation.metric: the app has no metric `{name}`; {advice}")

    def _save_model(self, files: dict[str, bytes]) -> str | None:
        return self._run.cache.read("saved", self._model_key, [], partial(self._write_model, files))

    def _write_model(self, files: dict[str, bytes]) -> str | None:
        from safetensors.numpy import save

        assert self._tape.session and self._record.latest
        if not (arrays := self._tape.session.model(self._record.latest.row["step"])):
            return None
        # In a model's file, a slash sets off its owner.
        tensors = {
            name.replace("/", "."): np.require(array, requirements="C") for name, array in arrays.items()
        }
        files[file := f"models/{self._model_key[:32]}.safetensors"] = save(tensors)
        return file
