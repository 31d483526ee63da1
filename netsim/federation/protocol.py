"""The keys that several protocols share."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim import codecs
from netsim.errors import InputError, suggest
from netsim.federation.processes import Process
from netsim.federation.work import Work
from netsim.network import Layout
from netsim.settings import Count, Keyword, Settings, Throughput, keyword
from netsim.usercode import UserFunction, explain, user_function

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

    @property
    def planned_epochs(self) -> int | None:
        """The passes over its data that each trainer makes, if it counts in those and not in rounds."""
        return None

    @property
    def planned_rounds(self) -> int:
        return getattr(self, "rounds", 1)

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


def _codec_names(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list | tuple):
        return [_codec_names(item if callable(item) else str(item), info) for item in value] or "none"
    if name := user_function(value, info):
        return name
    if (name := keyword(value)) not in (known := ("none", *codecs.COMPRESSORS)):
        raise ValueError(f'it needs a codec\'s name or "file.py:codec"; {suggest(str(value), known)}')
    return name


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
    """How the uploaded difference is coded: `float16`, `int8`, `top-k`, `my.py:codec`, or a list to chain them."""
    keep: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of values that `top-k` sends. The default is 0.01."""
    compress_download: bool = False
    """Also compress each download, as the difference from the copy that the agency already has."""

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.keep is not None and "top-k" not in self.codec_names:
            raise ValueError('`keep` applies only to compression = "top-k"')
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


class Encryption(Compression):
    encryption: Annotated[Literal["none", "ckks", "paillier"], Keyword] = "none"
    """Agencies encrypt their models under a key that they share, and the coordinator only adds them."""
    encrypt_rate: Throughput | None = None
    """Bytes of plain model that an agency encrypts per second. `netsim calibrate` measures it."""
    add_rate: Throughput | None = None
    """Bytes of plain model that the coordinator adds per second."""
    decrypt_rate: Throughput | None = None
    """Bytes of plain model that an agency decrypts per second."""

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.encryption != "none" and any(isinstance(name, str) for name in self.codec_names):
            raise ValueError(
                "`encryption` and `compression` cannot be combined: the coordinator would have to unpack "
                "each upload before adding it, and it cannot read them"
            )
        return self

    @property
    def scheme(self) -> codecs.Scheme | None:
        return codecs.SCHEMES.get(self.encryption)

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
