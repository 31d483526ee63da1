"""Where an app's rounds end, and its metrics and its model there. Flower has no hook for any of these."""

from collections import defaultdict
from numbers import Real
from typing import Any

from flwr.app import ArrayRecord, Context, Message, Metadata
from flwr.compat.common.recorddict_compat import parameters_to_arrayrecord
from flwr.server import History, Server
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp.strategy import Result

from netsim.flower.steps import Round

_WEIGHTS = ("num-examples", "num_examples")
_SOURCES = {"train": "train", "evaluate": "client"}
Metrics = dict[str, float]


def metrics_in(reply: Message) -> tuple[float | None, Metrics]:
    """A reply's number of examples, and its other numbers."""
    legacy: list[Any] = [
        each for name, each in reply.content.config_records.items() if name.endswith("res.metrics")
    ]
    found = _numbers(
        item for each in legacy + list(reply.content.metric_records.values()) for item in each.items()
    )
    weights = [found.pop(name) for name in _WEIGHTS if name in found]
    return next(iter(weights), None), found


class Rounds:
    """Flower's loops announce each round in their log. In an app's own loop, a round ends when it trains or
    evaluates anew, but for the stages of one group, such as those of secure aggregation.
    """

    def __init__(self, context: Context) -> None:
        self.ended: list[tuple[Round, ArrayRecord | None]] = []
        self.count = 0
        self._context = context
        self._server: Server | None = None
        self._results: Result | History | None = None
        self._reported: dict[tuple[str, str], int] = {}  # the last round of each of its series that was taken
        self._owners: dict[str, str] = {}
        self._announced = self._answered = False
        self._groups: dict[str, str] = {}  # of each type of message in this round
        self._replies: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)

    def created(self, thing: Server | Result | History) -> None:
        self.end()
        if isinstance(thing, Server):
            self._server = thing
        else:
            self._results, self._reported = thing, {}

    def announce(self) -> None:
        self.end()
        self._announced = True

    def sent(self, about: Metadata) -> None:
        if about.message_type.partition(".")[0] in _SOURCES:
            group = self._groups.get(about.message_type)
            if (
                self._answered
                and not self._announced
                and group is not None
                and group != (about.group_id or None)
            ):
                self.end()
            self._groups[about.message_type], self._answered = about.group_id, False

    def received(self, replies: list[Message]) -> None:
        self._answered = True
        for reply in filter(Message.has_content, replies):
            if source := _SOURCES.get(reply.metadata.message_type.partition(".")[0]):
                weight, metrics = metrics_in(reply)
                for name, value in metrics.items():
                    self._replies[source, name].append((1 if weight is None else weight, value))

    def end(self, run: bool = False) -> None:
        """Of the round, if one is under way. A whole `run` has at least one."""
        if not (self._announced or self._groups or (run and not self.count)):
            return
        # What the app has aggregated replaces the replies' weighted mean.
        found = {
            key: sum(weight * value for weight, value in pairs) / total
            for key, pairs in self._replies.items()
            if (total := sum(weight for weight, _ in pairs))
        }
        for key, (number, value) in self._latest().items():
            if key[0] == "server":
                self._owners.setdefault(key[1], "server")
            if number > self._reported.get(key, 0):
                self._reported[key], found[key] = number, value
        self.count += 1
        metrics = {self._column(*key): value for key, value in _numbers(found.items()).items()}
        self.ended.append((Round(self.count, metrics), self._model()))
        self._announced, self._groups = False, {}
        self._replies.clear()

    def _column(self, source: str, name: str) -> str:
        """Of the two evaluations, the first to report a name keeps it, and the server's in a tie."""
        plain = (
            name.startswith("train") if source == "train" else self._owners.setdefault(name, source) == source
        )
        return name if plain else f"{source}_{name}"

    def _latest(self) -> dict[tuple[str, str], tuple[int, Any]]:
        """The last round and value of each metric that the strategy has kept."""
        kept = self._results
        if isinstance(kept, Result):
            records = {
                "server": kept.evaluate_metrics_serverapp,
                "client": kept.evaluate_metrics_clientapp,
                "train": kept.train_metrics_clientapp,
            }
            last = {source: next(reversed(each.items())) for source, each in records.items() if each}
            return {
                (source, name): (number, value)
                for source, (number, record) in last.items()
                for name, value in record.items()
            }
        if kept is None:
            return {}
        series: dict[str, dict[str, Any]] = {
            "server": {**kept.metrics_centralized, "loss": kept.losses_centralized},
            "client": {**kept.metrics_distributed, "loss": kept.losses_distributed},
            "train": kept.metrics_distributed_fit,
        }
        return {
            (source, name): values[-1]
            for source, each in series.items()
            for name, values in each.items()
            if values
        }

    def _model(self) -> ArrayRecord | None:
        if isinstance(self._results, Result):
            return self._results.arrays.copy()
        if self._server:
            return parameters_to_arrayrecord(self._server.parameters, keep_input=True)
        return self._context.state.array_records.get(MAIN_PARAMS_RECORD)


def _numbers(items: Any) -> dict[Any, float]:
    return {name: float(value) for name, value in items if isinstance(value, Real)}
