"""Flower's `Grid`, whose every call hands control back to the simulation."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.common.constant import ErrorCode
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_res_message
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, no_object_id_recompute
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.run import Run, RunNotRunningException
from greenlet import getcurrent, greenlet

from netsim.flower.rounds import Rounds
from netsim.flower.steps import FAILURES, OFFLINE, Letter, Outcomes


class Packed(NamedTuple):
    """A message as it travels: its deflated objects by their hashes, with its own last."""

    objects: dict[str, bytes]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.objects.values()))

    def unpack(self, message_id: str) -> Message:
        message: Any = inflate_object_from_contents(next(reversed(self.objects)), dict(self.objects))
        vars(message.metadata)["_message_id"] = message_id
        return message


def pack(messages: Sequence[Message]) -> list[Packed]:
    """What several of them hold is deflated once."""
    with no_object_id_recompute():
        nested = [get_all_nested_objects(message) for message in messages]
        distinct = {key: each for objects in nested for key, each in objects.items()}
        deflated = {key: each.deflate() for key, each in distinct.items()}
    return [Packed({key: deflated[key] for key in objects}) for objects in nested]


def message_id(serial: int, reply: bool = False) -> str:
    """Flower's own hashes the host's time. This is as long, and the same in every run."""
    return f"{reply:d}{serial:063x}"


class SimulatedGrid(Grid):
    def __init__(self, run: Run, node_ids: list[int], rounds: Rounds) -> None:
        self.instructions: dict[int, Packed] = {}  # until a node takes them
        self.replies: dict[int, Packed] = {}
        self.awaited: dict[int, Metadata] = {}
        self.closed = False
        self._run, self._node_ids, self._rounds = run, node_ids, rounds
        self._places = {node_id: place for place, node_id in enumerate(node_ids)}
        self._thread, self._sent = threading.current_thread(), 0
        self._listed: list[int] = []

    def ask(self, call: str, *arguments: Any) -> Any:
        if self.closed:
            raise RunNotRunningException
        if threading.current_thread() is not self._thread:
            raise RuntimeError("netsim cannot time a grid that is called from threads of the app's own")
        caller: Any = getcurrent().parent
        return caller.switch((call, arguments))

    def sleep(self, seconds: float) -> None:
        if not self.awaited:
            self._rounds.rest()
        self.ask("sleep", seconds)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return Run(**vars(self._run))

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        # The legacy server also asks from a thread, by the host's clock. That one learns nothing new.
        if threading.current_thread() is self._thread or self.closed:
            self._listed = [self._node_ids[place] for place in self.ask("nodes")]
        return list(self._listed)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self.ask("push", letters := self._letters(list(messages)))
        return [message_id(letter.serial) for letter in letters]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        serials = sorted({int(each, 16) for each in message_ids} & self.awaited.keys())
        return self._received(self.ask("pull", tuple(serials)))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        if not (letters := self._letters(list(messages))):
            return []
        batch = letters, None if timeout is None else max(0.0, float(timeout))
        (outcomes,) = self.ask("exchange", [batch], 1)
        received = self._received(outcomes)
        for letter in letters:
            self.awaited.pop(letter.serial, None)
            self.replies.pop(letter.serial, None)
        return received

    def side_by_side(self, calls: Iterable[Callable[[], Any]], threads: int) -> list[Future]:
        """Stands for the legacy server's threads, each of which makes one exchange."""

        def settle(call: Callable[[], Any], future: Future) -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        futures: list[Future] = []
        waiting, exchanges = [], []
        for call in calls:
            futures.append(Future())
            if asked := (task := greenlet(settle)).switch(call, futures[-1]):
                waiting.append(task)
                exchanges += asked[1][0]
        for task, outcomes in zip(waiting, self.ask("exchange", exchanges, threads), strict=True):
            task.switch((outcomes,))
        return futures

    def _letters(self, messages: list[Message]) -> list[Letter]:
        letters = []
        for message, packed in zip(messages, pack(messages), strict=True):
            about, self._sent = message.metadata, self._sent + 1
            if about.dst_node_id not in self._places:
                raise ValueError(f"there is no node {about.dst_node_id}; `grid.get_node_ids()` lists them")
            vars(about)["_message_id"] = message_id(self._sent)
            self.instructions[self._sent], self.awaited[self._sent] = packed, about
            node, category = self._places[about.dst_node_id], about.message_type.partition(".")[0]
            letters.append(Letter(self._sent, node, category, packed.sizes, float(about.ttl)))
            self._rounds.sent(about)
        return letters

    def _received(self, outcomes: Outcomes) -> list[Message]:
        messages = []
        for serial, outcome in outcomes:
            about, packed = self.awaited.pop(serial), self.replies.pop(serial, None)
            if packed and outcome not in FAILURES:
                messages.append(packed.unpack(message_id(serial, reply=True)))
                continue
            messages.append(failure := create_message_error_unavailable_res_message(about, "node_unavail"))
            if outcome != OFFLINE:
                failure.error = Error(
                    ErrorCode.MESSAGE_UNAVAILABLE, f"Error: Message Unavailable - {outcome}"
                )
        self._rounds.received(messages)
        return messages
