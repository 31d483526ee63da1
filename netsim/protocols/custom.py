"""A user's own protocol: a generator function, written with the same calls as the built-in ones."""

import inspect
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

from netsim.errors import InputError, RunError, suggest
from netsim.federation import (
    Compression,
    Encryption,
    Federation,
    LocalTraining,
    Process,
    ProtocolSettings,
    Rounds,
    Setup,
    Stage,
    Workload,
    visiting,
)
from netsim.usercode import FUNCTION_SCHEMA, user_function


class _Keys:
    """The [protocol] table as attributes, apart from all else that netsim keeps about a protocol."""

    def __init__(self, keys: dict[str, Any], read: set[str]) -> None:
        self._keys, self._read = keys, read

    def __fingerprint__(self) -> dict[str, Any]:
        return self._keys

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._keys:
            raise AttributeError(
                f"[protocol] has no key `{key}`; {suggest(key, vars(self).get('_keys', ()))}"
            )
        self._read.add(key)
        return self._keys[key]


class Custom(Encryption, Compression, LocalTraining, ProtocolSettings):
    """Your own `protocol(fed, settings)`. Any other keys of the table reach it as attributes of `settings`."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[Any, PlainValidator(user_function), PlainSerializer(str), WithJsonSchema(FUNCTION_SCHEMA)]
    """`"file.py:function"`, or from Python the function itself."""
    rounds: Rounds = 10
    """For your protocol to read."""

    coordinated = False

    @property
    def needs_values(self) -> bool:
        return not self.name.mentions.isdisjoint(("read", "loss", "observe"))

    @property
    def unread(self) -> list[str]:
        # Code that picks its keys as it runs is judged when it has.
        return self._unread(()) if self.name.mentions.isdisjoint(("getattr", "attrgetter")) else []

    def run(self, fed: Federation) -> Process:
        read: set[str] = set()
        keys = _Keys(dict(self) | {"local": self.local}, read)
        # As a process of its own, so that SimPy names the user's line when it yields something that is no event.
        yield fed.start(self.name.load()(fed, keys))
        if not self.unread and (unread := self._unread(read)):
            raise RunError(f"protocol.{unread[0]} was never read by `{self.name}`")

    def _unread(self, seen: Iterable[str]) -> list[str]:
        read = {"name", *seen, *self.name.mentions, *Encryption.model_fields, *Compression.model_fields}
        read |= {*LocalTraining.model_fields} if "local" in read else set()
        return sorted({*self.model_fields_set, *(self.model_extra or ())} - read)

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        # Only its own code knows how many agencies a round asks, so this counts the fewest.
        return visiting(setup, stage, self.local) * self.rounds

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        self.check_encryption(setup.layout, timing_only)
        if not inspect.isgeneratorfunction(self.name.load()):
            raise InputError(
                f"protocol.name = {self.name} must be a generator: it has to `yield` what it waits for"
            )
