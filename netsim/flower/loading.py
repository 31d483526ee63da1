"""Importing an app as a deployment does: once for its server, and anew for each message to a node."""

import gc
import logging
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from netsim.modules import import_module

_FULL_COLLECTION_EVERY_S = 20


class Loader:
    _collected_s = 0.0

    def __init__(self, folder: Path, instead: Mapping[str, Any]) -> None:
        self._folder, self._instead, self._reading = folder, instead, uuid.uuid4().hex[:12]
        self._root = ""  # the package that stands for the folder

    def load(self, reference: str, kind: type) -> Any:
        name, _, attributes = reference.partition(":")
        module = import_module(self._folder, name, self._reading, self._instead)
        self._root = module.__name__.partition(".")[0]
        if not isinstance(app := attrgetter(attributes)(module), kind):
            raise TypeError(f"pyproject.toml names `{reference}`, which is no {kind.__name__}")
        return app

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """What is loaded inside shares no globals with the server or any other message.

        Its modules have the same names as theirs, so that each can read what another has pickled.
        """
        self._collect()
        root, servers = vars(sys.modules[self._root]), self._take_modules()
        children = {
            child: root.pop(child) for child in {name.split(".")[1] for name in servers} & root.keys()
        }
        try:
            with _own_log_handlers():
                yield
        finally:
            for name in self._take_modules():
                root.pop(name.split(".")[1], None)
            root.update(children)
            sys.modules.update(servers)

    @classmethod
    def _collect(cls) -> None:
        """Modules are garbage in cycles, and may hold a data set. A message's are young, and a server's old."""
        if full := time.process_time() > cls._collected_s + _FULL_COLLECTION_EVERY_S:
            cls._collected_s = time.process_time()
        gc.collect(2 if full else 1)

    def _take_modules(self) -> dict[str, ModuleType]:
        prefix = f"{self._root}."
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(prefix)}


@contextmanager
def _own_log_handlers() -> Iterator[None]:
    """Those that a module adds on import would otherwise pile up, each with its open file."""
    add = logging.Logger.addHandler

    def add_for_now(logger: logging.Logger, handler: logging.Handler) -> None:
        if handler not in logger.handlers:
            add(logger, handler)
            added.callback(handler.close)
            added.callback(logger.removeHandler, handler)

    with ExitStack() as added, patch.object(logging.Logger, "addHandler", add_for_now):
        yield
