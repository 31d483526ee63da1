"""One run of an app's own code: its ServerApp as a coroutine, and its ClientApp for each message."""

import logging
import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, SType
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS
from flwr.server import History, Server, SimpleClientManager
from flwr.server import server as legacy
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import Result, strategy_utils
from flwr.supercore import logger, telemetry
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from greenlet import greenlet

from netsim.errors import RunError
from netsim.flower.clock import Clock
from netsim.flower.grid import SimulatedGrid, message_id, pack
from netsim.flower.loading import Loader
from netsim.flower.project import Project
from netsim.flower.rounds import Rounds, metrics_in
from netsim.flower.steps import Letter, Reply, Step
from netsim.seeds import derive_seed, global_generators
from netsim.usercode import explain

_MOST_THREADS = 32  # of Python's thread pool by default, which has four more than the cores up to this


class Session:
    """Flower is patched, and the global generators are the app's, until `cleanup` is closed."""

    def __init__(
        self,
        project: Project,
        config: dict[str, Any],
        node_configs: list[dict[str, Any]],
        seed: int,
        cleanup: ExitStack,
    ) -> None:
        self._project, self._seed = project, seed
        # Flower's ids are random, and nearly all take nine bytes or more in a message.
        run_id, *node_ids = (derive_seed(seed, "flower", n) | 1 << 62 for n in range(len(node_configs) + 1))
        self._context, *self._nodes = (
            Context(run_id, node_id, dict(own), RecordDict(), dict(config))
            for node_id, own in zip([SUPERLINK_NODE_ID, *node_ids], [{}, *node_configs], strict=True)
        )
        self._handled = [0] * len(node_ids)
        self._rounds = Rounds(self._context)
        self._grid = SimulatedGrid(Run.create_empty(run_id), node_ids, self._rounds)
        self.clock = Clock(self._grid.sleep)
        self._loader = Loader(project.folder, self.clock.modules)
        self._server, self._models = greenlet(self._serve), dict[int, ArrayRecord | None]()
        cleanup.enter_context(global_generators(derive_seed(seed, "flower", "server")))
        for change in self._patches():
            cleanup.enter_context(change)
        cleanup.callback(self._close)

    def resume(self, told: object, now: float) -> Step:
        self.clock.now, self.clock.consulted = now, False
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        with _failing_the_run():
            call, arguments = self._server.switch(told)
        ended, self._rounds.ended = self._rounds.ended, []
        self._models = {each.number: model for each, model in ended} or self._models
        return Step([each for each, _ in ended], call, arguments)

    def answer(self, letter: Letter) -> Reply:
        message = self._grid.instructions.pop(letter.serial).unpack(message_id(letter.serial))
        context, failure = self._nodes[letter.node], ""
        self._handled[letter.node] += 1
        TaskIdentity.node_id, self.clock.slept = context.node_id, 0.0
        seed = derive_seed(self._seed, "flower", letter.node, self._handled[letter.node])
        # The ServerApp shares this thread, and may be waiting with gradients turned off.
        with global_generators(seed), torch.inference_mode(False), torch.enable_grad(), self._loader.afresh():
            with _failing_the_run():
                client = self._loader.load(self._project.clientapp, ClientApp)
            try:
                if not isinstance(reply := client(message, context), Message):
                    raise TypeError(f"the ClientApp returned {type(reply).__name__}, and not a Message")
            except (Exception, SystemExit) as error:
                reason, failure = f"{type(error)}:<'{error}'>", explain(error)
                reply = Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
        slept, self.clock.slept = self.clock.slept, None
        (packed,) = pack([reply])
        if letter.serial in self._grid.awaited:
            self._grid.replies[letter.serial] = packed
        examples = metrics_in(reply)[0] if reply.has_content() else None
        # Three of secure aggregation's four `train` messages only pass keys.
        trained = reply.has_content() and (examples is not None or RECORD_KEY_CONFIGS not in reply.content)
        return Reply(packed.sizes, trained and letter.category == "train", examples, slept, failure)

    def model(self, number: int) -> dict[str, np.ndarray]:
        """As the round of this number, which has just ended, left it. Empty where the app keeps it to itself."""
        return {
            name: array.numpy() if array.stype == SType.NUMPY else np.frombuffer(array.data, np.uint8)
            for name, array in (self._models[number] or {}).items()
        }

    def _serve(self, _: object) -> tuple[None, tuple]:
        server = self._loader.load(self._project.serverapp, ServerApp)
        try:
            server(self._grid, self._context)
        except SystemExit as exit:
            if exit.code:
                raise
        self._rounds.finish(abandoned=bool(self._grid.awaited))
        return None, ()

    def _close(self) -> None:
        self._grid.closed = True
        # The run has its result. What the app's `finally` makes of being stopped changes nothing.
        with suppress(BaseException):
            self._server.throw()

    def _patches(self) -> Iterator[Any]:
        grid, rounds = self._grid, self._rounds
        yield patch.dict(os.environ, FLWR_TELEMETRY_ENABLED="0")
        yield patch.object(telemetry, "FLWR_TELEMETRY_ENABLED", "0")
        yield patch.multiple(TaskIdentity, _task_id=1, _run_id=self._context.run_id, _node_id=None)
        # Where NumPy's generators get their entropy when they are given no seed.
        yield patch("numpy.random.bit_generator.randbits", random.getrandbits)
        # Flower collects garbage after emptying each record, which frees nothing and takes longer than a small round.
        yield patch("flwr.app.message.arrayrecord.gc", SimpleNamespace(collect=lambda: 0))
        yield _listening(rounds)
        for kind in (Result, History, Server):
            yield _after_init(kind, rounds.created)
        yield patch.object(strategy_utils, "sleep", lambda period: grid.ask("more_nodes", period))
        yield patch.object(SimpleClientManager, "wait_for", partialmethod(_wait_for, grid=grid))
        for work in ("fit", "evaluate"):
            yield patch.object(legacy, f"{work}_clients", partial(_ask_clients, grid, work))


@contextmanager
def _failing_the_run() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise RunError(f"the app failed: {explain(error)}") from error


def _ask_clients(
    grid: SimulatedGrid,
    work: str,
    client_instructions: list,
    max_workers: int | None,
    timeout: Any,
    group_id: int,
) -> tuple[list, list]:
    ask, results, failures = getattr(legacy, f"{work}_client"), list[Any](), list[Any]()
    calls = (partial(ask, *each, timeout, group_id) for each in client_instructions)
    for future in grid.side_by_side(calls, max_workers or _MOST_THREADS):
        getattr(legacy, f"_handle_finished_future_after_{work}")(future, results, failures)
    return results, failures


def _wait_for(
    manager: SimpleClientManager, num_clients: int, timeout: int = 0, *, grid: SimulatedGrid
) -> bool:
    while manager.num_available() < num_clients:
        grid.ask("more_nodes", 5)
    return True


def _after_init(kind: Any, notify: Callable[[Any], None]) -> Any:
    original = kind.__init__

    def initialise(self: object, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        notify(self)

    return patch.object(kind, "__init__", initialise)


@contextmanager
def _listening(rounds: Rounds) -> Iterator[None]:
    """Flower's log gives the rounds. Only its errors are shown, unless FLWR_LOG_LEVEL asks for more."""

    def hear(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("[ROUND "):
            rounds.announce()
        elif str(record.msg).startswith(("Strategy execution finished", "[SUMMARY]")):
            rounds.end()
        return record.levelno >= logging.ERROR or "FLWR_LOG_LEVEL" in os.environ

    logger.FLOWER_LOGGER.addFilter(hear)
    try:
        yield
    finally:
        logger.FLOWER_LOGGER.removeFilter(hear)
