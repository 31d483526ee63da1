"""A protocol's traits, and the keys of training that several protocols share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim import codecs
from netsim.errors import suggest
from netsim.federation.processes import Process
from netsim.federation.work import Work
from netsim.settings import Count, Settings, keyword
from netsim.usercode import FUNCTION_SCHEMA, UserFunction, user_function

MOST_OPERATIONS = 10**9
"""Of messages, jobs, optimizer steps and outages in one run. No run has as many rounds, so it stands for no cap."""
Rounds = Annotated[Count, Field(le=1_000_000)]


class ProtocolSettings(Settings):
    """A protocol's keys and traits. Its methods take a `Federation`, a `Setup` and a `Stage`, which build on it."""

    name: Any

    step_unit: ClassVar[str] = "round"
    baseline: ClassVar[bool] = False
    """Whether it is only there to be beaten, and wins no race."""
    pooled: ClassVar[bool] = False
    """Whether it moves the data to the coordinator, and so is what the formula compares the others with."""
    roundless: ClassVar[bool] = False
    """Whether a figure of rounds shows its final score as a level."""
    coordinated: ClassVar[bool] = True
    """Whether it needs a coordinator."""
    downloads: ClassVar[bool] = True
    """Whether agencies get the model from the coordinator, or else start with their own."""
    needs_data: ClassVar[bool] = True
    cap: ClassVar[str | None] = "rounds"
    """The key that says how long it goes on, which `evaluation.until` lifts unless it is stated."""
    brings_task: ClassVar[bool] = False
    """Whether its own code holds the data, the model and the metrics, so that the scenario has none."""

    @abstractmethod
    def run(self, fed: Any) -> Process: ...

    @abstractmethod
    def estimate_work(self, setup: Any, stage: Any) -> Any:
        """The `Workload` that it will ask of the simulator, found in time that does not grow with it."""

    def check(self, setup: Any, stage: Any, timing_only: bool) -> None:
        """Raise `InputError` if this protocol cannot run as the rest of the scenario has it."""

    def at_once(self, agencies: int) -> int:
        """How many of the agencies train side by side."""
        return agencies

    def capped_at(self, count: int) -> Self:
        copy = self.model_copy(update={str(self.cap): count})
        copy.model_fields_set.intersection_update(self.model_fields_set)
        return copy

    def without_default_cap(self) -> Self:
        return self.capped_at(MOST_OPERATIONS) if self.cap and self.cap not in self.model_fields_set else self

    @property
    def is_uncapped(self) -> bool:
        """Whether only `evaluation.until` ends it. Its planned rounds and epochs then mean nothing."""
        return self.cap is not None and getattr(self, self.cap) == MOST_OPERATIONS

    def without_runtime(self) -> Self:
        """Without the delays of the framework that it runs on, if it has one."""
        return self

    def calibration(self) -> Iterable[str]:
        """Lines of TOML, with those delays as measured on this machine."""
        return ()

    @property
    def contents(self) -> str | None:
        """A checksum of the code and the files that it brings."""
        return None

    @property
    def planned_epochs(self) -> int | None:
        """The passes over its data that each trainer makes, if it counts in those and not in rounds."""
        return None

    @property
    def planned_rounds(self) -> int:
        return getattr(self, "rounds", 1)

    @property
    def own_functions(self) -> list[UserFunction]:
        """Those of the user's that its keys name."""
        values = (each for _, value in self for each in (value if isinstance(value, list) else [value]))
        return [value for value in values if isinstance(value, UserFunction)]

    @property
    def unread(self) -> list[str]:
        """The keys that were given, and that nothing in it reads."""
        return []

    @property
    def scheme(self) -> codecs.Scheme | None:
        """That of its encryption."""
        return None

    @property
    def needs_values(self) -> bool:
        """Whether its timing depends on the numbers in the model."""
        return False

    @property
    def observed(self) -> bool:
        """Whether it relies on an observer who sees every node for free."""
        return False

    @property
    def waits_for_absent_s(self) -> float | None:
        """How long the transfers before training wait for an agency that is out. None if it needs them all."""
        return None

    @property
    def leaves_one_model(self) -> bool:
        return True


class LocalTraining(Settings):
    local_steps: Count | None = None
    """Optimizer steps that an agency takes in each turn. The default is 1."""
    local_epochs: Rounds | None = None
    """Passes over its shard in each turn, in place of `local_steps`."""

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        if self.local_steps and self.local_epochs:
            raise ValueError("give `local_steps` or `local_epochs`, not both")
        return self

    @property
    def local(self) -> Work:
        return Work(epochs=self.local_epochs) if self.local_epochs else Work(steps=self.local_steps or 1)


class Exchange(Settings):
    exchange: Annotated[int, Field(ge=0)] = 0
    """Flavor 3: samples of each class that every agency gets, through the coordinator, before training."""


def choice(choices: Sequence[str], value: Any, info: ValidationInfo) -> Any:
    if function := user_function(value, info):
        return function
    if (name := keyword(value)) not in choices:
        raise ValueError(f'it needs a known name or "file.py:function"; {suggest(str(value), choices)}')
    return name


def choice_or_function(*choices: str) -> tuple:
    """The annotations of a key that takes one of these names, or a user's function."""
    return (
        PlainValidator(partial(choice, choices)),
        PlainSerializer(str, when_used="json"),
        WithJsonSchema({"anyOf": [{"enum": list(choices)}, FUNCTION_SCHEMA]}),
    )
