"""The keys that several protocols share."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from netsim import codecs
from netsim.errors import InputError
from netsim.federation.processes import Process
from netsim.federation.work import Work
from netsim.federation.workload import Workload
from netsim.settings import Count, Keyword, Settings, Throughput

if TYPE_CHECKING:
    from netsim.federation.federation import Federation
    from netsim.federation.setup import Setup, Stage

Rounds = Annotated[Count, Field(le=1_000_000)]


class ProtocolSettings(Settings):
    name: Any

    step_unit: ClassVar[str] = "round"
    pooled: ClassVar[bool] = False
    """Whether it moves the data to the coordinator, and so is what the formula compares the others with."""
    coordinated: ClassVar[bool] = True
    """Whether it needs a coordinator."""
    downloads: ClassVar[bool] = True
    """Whether agencies get the model from the coordinator, or else start with their own."""

    def run(self, fed: "Federation") -> Process:
        raise TypeError(f"{type(self).__name__} is not a protocol")

    def estimate_work(self, setup: "Setup", stage: "Stage") -> Workload:
        """What it will ask of the simulator, in time that does not grow with the answer."""
        raise TypeError(f"{type(self).__name__} is not a protocol")

    def check(self, setup: "Setup", stage: "Stage", timing_only: bool) -> None:
        """Raise `InputError` if this protocol cannot run as the rest of the scenario has it."""

    @property
    def needs_values(self) -> bool:
        """Whether its timing depends on the numbers in the model."""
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


class Compression(Settings):
    compression: Annotated[Literal["none", "float16", "int8", "top-k"], Keyword] = "none"
    """How the uploaded difference is shrunk. `top-k` carries what it drops over to the next upload."""
    keep: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of values that `top-k` sends. The default is 0.01."""
    compress_download: bool = False
    """Also compress each download, as the difference from the copy that the agency already has."""

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.keep is not None and self.compression != "top-k":
            raise ValueError('`keep` applies only to compression = "top-k"')
        if self.compress_download and self.compression == "none":
            raise ValueError("`compress_download` needs a `compression`")
        return self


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
        if self.encryption != "none" and self.compression != "none":
            raise ValueError(
                "`encryption` and `compression` cannot be combined: the coordinator would have to unpack "
                "each upload before adding it, and it cannot read them"
            )
        return self

    def check_encryption(self, setup: "Setup", timing_only: bool) -> None:
        if self.encryption == "none":
            return
        if setup.layout.coordinator in setup.layout.agencies:
            raise InputError(
                f"protocol.encryption: the coordinator {setup.layout.coordinator} is an agency, so it would "
                "hold the secret key and could read every model; coordinate from a node that has no data"
            )
        if not timing_only:
            codecs.scheme(self.encryption).require()
