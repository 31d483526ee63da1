"""The keys by which a protocol compresses or encrypts what it sends."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim import codecs
from netsim.codecs import masks
from netsim.errors import InputError
from netsim.federation.protocol import ProtocolSettings, choice
from netsim.network import Layout
from netsim.settings import Keyword, Settings, Throughput
from netsim.usercode import UserFunction, explain


def _codec_names(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list | tuple):
        return [_codec_names(item if callable(item) else str(item), info) for item in value] or "none"
    return choice(("none", *codecs.compressors()), value, info)


_CodecNames = Annotated[
    Any,
    PlainValidator(_codec_names),
    PlainSerializer(
        lambda names: list(map(str, names)) if isinstance(names, list) else str(names), when_used="json"
    ),
    WithJsonSchema({"type": ["string", "array"], "examples": ["none", *codecs.compressors(), "my.py:codec"]}),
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
        known = codecs.compressors(self.keep or codecs.USUAL_KEEP)
        return [known[name] if isinstance(name, str) else _own_codec(name) for name in self.codec_names]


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
