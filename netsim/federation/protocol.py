"""The keys that several protocols share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim import codecs
from netsim.codecs import masks
from netsim.errors import InputError, suggest
from netsim.federation.processes import Process
from netsim.federation.work import Work
from netsim.network import Layout
from netsim.settings import Count, Keyword, Settings, Throughput, keyword
from netsim.usercode import UserFunction, explain, user_function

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


def _choice(choices: Sequence[str], value: Any, info: ValidationInfo) -> Any:
    if function := user_function(value, info):
        return function
    if (name := keyword(value)) not in choices:
        raise ValueError(f'it needs a known name or "file.py:function"; {suggest(str(value), choices)}')
    return name


def choice_or_function(*choices: str) -> Any:
    """The type of a key that takes one of these names, or a user's function."""
    return Annotated[
        Any,
        PlainValidator(partial(_choice, choices)),
        PlainSerializer(str, when_used="json"),
        WithJsonSchema({"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": r"\.py:"}]}),
    ]


def _codec_names(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list | tuple):
        return [_codec_names(item if callable(item) else str(item), info) for item in value] or "none"
    return _choice(("none", *codecs.COMPRESSORS), value, info)


_CodecNames = Annotated[
    Any,
    PlainValidator(_codec_names),
    PlainSerializer(
        lambda names: list(map(str, names)) if isinstance(names, list) else str(names), when_used="json"
    ),
    WithJsonSchema({"type": ["string", "array"], "examples": ["none", *codecs.COMPRESSORS, "my.py:codec"]}),
]


class Compression(Settings):
    compression: _CodecNames = "none"
    """How the uploaded difference is coded: `float16`, `int8`, `int4`, `top-k`, `my.py:codec`, or a list of them."""
    keep: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of values that `top-k` sends. The default is 0.01."""
    compress_download: bool = False
    """Also compress each download, as the difference from the copy that the agency already has."""

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.keep is not None and "top-k" not in self.codec_names:
            raise ValueError('`keep` applies only to compression = "top-k"')
        if self.compress_download and isinstance(self, ProtocolSettings) and not self.downloads:
            raise ValueError(f"{self.name} downloads nothing, so `compress_download` does not apply")
        if self.compress_download and self.compression == "none":
            raise ValueError("`compress_download` needs a `compression`")
        return self

    @property
    def codec_names(self) -> list[str | UserFunction]:
        names = self.compression if isinstance(self.compression, list) else [self.compression]
        return [name for name in names if name != "none"]

    def chain(self) -> list[codecs.Codec]:
        keep = {"top-k": self.keep or 0.01}
        return [
            codecs.compressor(name, keep.get(name)) if isinstance(name, str) else _own_codec(name)
            for name in self.codec_names
        ]


def _own_codec(name: UserFunction) -> codecs.Codec:
    try:
        codec = name.load()()
    except Exception as error:
        raise InputError(f"protocol.compression: `{name}` failed: {explain(error)}") from error
    if not isinstance(codec, codecs.Codec):
        raise InputError(
            f"protocol.compression: `{name}` must be a subclass of netsim.Codec, or return an instance"
        )
    return codec


class Encryption(Settings):
    encryption: Annotated[Literal["none", "masks", "ckks", "paillier", "aes"], Keyword] = "none"
    """Hides each agency's model from the coordinator. Under `masks` it sees only their mean; under `ckks` and
    `paillier` it adds what it cannot read; under `aes` it can only pass a model on."""
    encrypt_rate: Throughput | None = None
    """Bytes of plain model that an agency encrypts, or adds one mask to, per second."""
    add_rate: Throughput | None = None
    """Bytes of plain model that the coordinator adds per second."""
    decrypt_rate: Throughput | None = None
    """Bytes of plain model that are decrypted, or rid of one mask, per second."""

    @model_validator(mode="after")
    def _can_be_added(self) -> Self:
        names: list = self.codec_names if isinstance(self, Compression) else []
        if self.encryption == "masks" and names:
            raise ValueError(
                "`masks` and `compression` cannot be combined: masks cancel only if every agency sends every "
                "value on one scale, and they already round each to 16 bits"
            )
        if self.scheme and any(isinstance(name, str) for name in names):
            raise ValueError(
                "`encryption` and `compression` cannot be combined: the coordinator would have to unpack "
                "each upload before adding it, and it cannot read them"
            )
        return self

    @property
    def scheme(self) -> codecs.Scheme | None:
        return codecs.SCHEMES.get(self.encryption)

    def rates(self, usual: codecs.Rates) -> codecs.Rates:
        given = (self.encrypt_rate, self.add_rate, self.decrypt_rate)
        return codecs.Rates(*(rate or default for rate, default in zip(given, usual, strict=True)))

    def require_sums(self) -> None:
        if self.scheme and not self.scheme.additive:
            raise ValueError(
                f'the coordinator has to add the models, and `{self.encryption}` has no sum; use "masks"'
            )

    def measure_rates(self) -> codecs.Rates:
        """Those of one core of this machine."""
        return self.scheme.measure() if self.scheme else masks.measure()

    @property
    def fewest_masked(self) -> int:
        """The models that must be in a masked sum."""
        return 2

    def check_masks(self, asked: int, is_member: bool, who: str = "a round") -> None:
        """`is_member` says whether the site that collects has data too."""
        if self.encryption == "masks" and self.fewest_masked > 1 and asked < 2 + is_member:
            raise InputError(
                f"protocol.encryption: masks hide a model only in a sum with another that the collector does not "
                f"know, so they need {2 + is_member} agencies, and {who} asks {asked}"
            )

    def check_encryption(self, layout: Layout, timing_only: bool) -> None:
        if self.scheme is None:
            return
        if layout.coordinator in layout.agencies:
            raise InputError(
                f"protocol.encryption: the coordinator {layout.coordinator} is an agency, so it would "
                "hold the secret key and could read every model; coordinate from a node that has no data"
            )
        if not timing_only:
            self.scheme.require()
