"""A user's own protocol: a generator function, written with the same calls as the built-in ones."""

import inspect
from typing import Annotated, Any

from pydantic import ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

from netsim.errors import InputError, suggest
from netsim.federation import (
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
from netsim.usercode import user_function


class Custom(Encryption, LocalTraining, ProtocolSettings):
    """Your own `protocol(fed, settings)`. Any other keys of the table reach it as attributes of `settings`."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[
        Any,
        PlainValidator(user_function),
        PlainSerializer(str),
        WithJsonSchema({"type": "string", "pattern": r"\.py:"}),
    ]
    """`"file.py:function"`, or from Python the function itself."""
    rounds: Rounds = 10
    """For your protocol to read."""

    coordinated = False

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            return super().__getattr__(key)  # type: ignore[misc]
        keys = self.model_extra or {}
        if key not in keys:
            raise AttributeError(f"[protocol] has no key `{key}`; {suggest(key, [*keys, 'rounds', 'local'])}")
        return keys[key]

    def run(self, fed: Federation) -> Process:
        # As a process of its own, so that SimPy names the user's line when it yields something that is no event.
        yield fed.start(self.name.load()(fed, self))

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        # Only its own code knows how many agencies a round asks, so this counts the fewest.
        return visiting(setup, stage, self.local) * self.rounds

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        self.check_encryption(setup, timing_only)
        if not inspect.isgeneratorfunction(self.name.load()):
            raise InputError(
                f"protocol.name = {self.name} must be a generator: it has to `yield` what it waits for"
            )
