"""Where an app's rounds end, and its metrics and its model there. Flower has no hook for any of these."""

from collections import defaultdict
from numbers import Real
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, Metadata
from flwr.common.constant import SType
from flwr.compat.common.recorddict_compat import parameters_to_arrayrecord
from flwr.server import History, Server
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp.strategy import Result

from netsim.flower.steps import Round

_WEIGHTS = ("num-examples", "num_examples")
_SOURCES = {"train": "train", "evaluate": "client"}
Metrics = dict[str, float]
Series = tuple[str, str]
"""The source of a metric, and its name."""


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
    """Flower's loops announce each round in their log. In an app's own loop, a round is a training and the
    evaluation after it. The stages of one group, such as those of secure aggregation, are one training.
    """

    def __init__(self, context: Context) -> None:
        self.ended: list[tuple[Round, ArrayRecord | None]] = []
        self.count = 0
        self._context = context
        self._server: Server | None = None
        self._results: Result | History | None = None
        self._reported: dict[Series, int] = {}  # the last round of each that was taken
        self._owners: dict[str, Series] = {}  # of each column
        self._begin()

    def _begin(self) -> None:
        self._announced = self._answered = self._heard = False
        self._before: dict[str, bytes] | None = None  # the model, where a strategy keeps it
        self._groups: dict[str, str] = {}  # of each type of training in this round
        self._evaluations: set[tuple[str, int]] = set()  # their types and nodes
        self._replies: dict[Series, list[tuple[float, float]]] = defaultdict(list)

    def created(self, thing: Server | Result | History) -> None:
        self.end()
        if isinstance(thing, Server):
            self._server = thing
        else:
            self._results, self._reported = thing, {}

    def announce(self) -> None:
        self.end()
        self._announced, self._before = True, _contents(self._model())

    def sent(self, about: Metadata) -> None:
        kind, category = about.message_type, about.message_type.partition(".")[0]
        if category not in _SOURCES:
            return
        if self._answered and not self._announced:
            if category == "evaluate":
                anew = (kind, about.dst_node_id) in self._evaluations
            else:
                again = kind in self._groups and self._groups[kind] != (about.group_id or None)
                anew = again or bool(self._evaluations)
            if anew and category == "train" and not (self.count or self._groups):
                self._begin()  # The untrained model's score is in no round, as under Flower's strategies.
            elif anew:
                self.end()
        if category == "train":
            self._groups[kind] = about.group_id
        else:
            self._evaluations.add((kind, about.dst_node_id))
        self._answered = False

    def received(self, replies: list[Message]) -> None:
        self._answered, self._heard = True, self._heard or bool(replies)
        for reply in filter(Message.has_content, replies):
            if source := _SOURCES.get(reply.metadata.message_type.partition(".")[0]):
                weight, metrics = metrics_in(reply)
                for name, value in metrics.items():
                    self._replies[source, name].append((1 if weight is None else weight, value))

    def rest(self) -> None:
        """The app sleeps, with no reply to wait for. A score that it has is no later for that."""
        if self._groups and self._evaluations and not self._announced:
            self.end()

    def finish(self, abandoned: bool) -> None:
        """A run has at least one round. Work that is `abandoned` with no reply at all is none."""
        if not self.count:
            self._close()
        elif self._heard or not abandoned:
            self.end()

    def end(self) -> None:
        """Of the round, if one is under way."""
        if self._announced or self._groups or self._evaluations:
            self._close()

    def _close(self) -> None:
        # What the app has aggregated replaces the replies' weighted mean.
        found = {
            key: sum(weight * value for weight, value in pairs) / total
            for key, pairs in self._replies.items()
            if (total := sum(weight for weight, _ in pairs))
        }
        for key, (number, value) in self._latest().items():
            if key[0] == "server":
                self._owners.setdefault(key[1], key)
            if number > self._reported.get(key, 0):
                self._reported[key], found[key] = number, value
        self.count += 1
        metrics = {self._column(*key): value for key, value in _numbers(found.items()).items()}
        model = self._model()
        unchanged = self._before is not None and self._before == _contents(model)
        self.ended.append((Round(self.count, metrics, unchanged, _has_nan(model)), model))
        self._begin()

    def _column(self, source: str, name: str) -> str:
        """The first to report a name keeps it, and the server in a tie."""
        column = f"train_{name}" if source == "train" and not name.startswith("train") else name
        while self._owners.setdefault(column, (source, name)) != (source, name):
            column = f"{source}_{column}"
        return column

    def _latest(self) -> dict[Series, tuple[int, Any]]:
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


def _contents(model: ArrayRecord | None) -> dict[str, bytes] | None:
    return None if model is None else {name: array.data for name, array in model.items()}


def _has_nan(model: ArrayRecord | None) -> bool:
    """Infinities are no sign of divergence, since masks and quantizers hold them."""
    arrays = (each for each in (model or {}).values() if each.stype == SType.NUMPY)
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in map(Array.numpy, arrays))


def _numbers(items: Any) -> dict[Any, float]:
    return {name: float(value) for name, value in items if isinstance(value, Real)}
