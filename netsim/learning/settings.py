"""The [model] and [training] tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim.settings import Count, Keyword, Settings, Size
from netsim.usercode import UserFunction, user_function

BATCH_SIZE = 128
MOST_RVFL_UNITS = 10_000
MOST_MLP_UNITS = 100_000


def _model_name(value: Any, info: ValidationInfo) -> str | UserFunction:
    if hasattr(value, "state_dict") and not isinstance(value, type):
        raise ValueError("it needs a function that builds the module, such as `lambda: Net()`, not a module")
    if function := user_function(value, info):
        return function
    if not isinstance(value, str) or value.strip().endswith(".py"):
        raise ValueError('it needs a name such as "cnn", or a file and its function: "my.py:make_model"')
    return value.strip().casefold()


ModelName = Annotated[
    str | UserFunction,
    PlainValidator(_model_name),
    PlainSerializer(lambda name: name if isinstance(name, str) else name.written(), when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["cnn", "resnet18", "my.py:make_model"]}),
]


class ModelSettings(Settings):
    """The model to train, or only its size for a timing-only run."""

    name: ModelName | None = None
    """`cnn` (the default for images), `mlp` (otherwise), `linear`, `rvfl`, a torchvision classifier such as
    `resnet18`, or `my.py:make_model`, which may take `input_shape` and `outputs`."""
    hidden: Count | None = None
    """Hidden units of `mlp` (default 128) or `rvfl` (default 500)."""
    ridge: Annotated[float, Field(gt=0, strict=True)] | None = None
    """The ridge penalty λ of `rvfl` (default 1)."""
    size: Size | None = None
    """The bytes of a model that is only declared, in place of `name`."""
    flops: Annotated[float, Field(gt=0, strict=True)] | None = None
    """A declared model's operations for one training sample, forward plus backward."""

    @property
    def declared(self) -> bool:
        return self.size is not None

    @property
    def needs_bounded_inputs(self) -> bool:
        """Random sigmoid units would saturate outside [−1, 1]."""
        return self.name == "rvfl"

    @model_validator(mode="after")
    def _every_key_applies(self) -> Self:
        if self.declared and self.name is not None:
            raise ValueError(f"`size` declares a model, and `{self.name}` has its own size; remove one")
        if self.flops is not None and not self.declared:
            raise ValueError("`flops` goes with a declared `size`; a named model's operations are counted")
        if self.ridge is not None and self.name != "rvfl":
            raise ValueError('`ridge` applies only to name = "rvfl"; remove it')
        if self.hidden is not None:
            if self.name not in ("mlp", "rvfl"):
                raise ValueError('`hidden` applies only to name = "mlp" or "rvfl"; remove it')
            most = MOST_RVFL_UNITS if self.name == "rvfl" else MOST_MLP_UNITS
            if self.hidden > most:
                raise ValueError(f"`hidden` is {self.hidden:,}, and `{self.name}` takes at most {most:,}")
        return self


class TrainingSettings(Settings):
    """How each agency trains."""

    optimizer: Annotated[Literal["adam", "sgd", "adadelta"], Keyword] = "adam"
    """The optimizer, whose state stays with each agency."""
    learning_rate: Annotated[float, Field(gt=0, le=1e30, strict=True)] | None = None
    """The step size: by default 0.002 for `adam`, 0.1 × (1 − momentum) for `sgd` and 1 for `adadelta`."""
    momentum: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.0
    """The momentum of `sgd`."""
    batch_size: Count = BATCH_SIZE
    """Samples in one step at one agency, capped at its shard."""
    precision: Annotated[Literal["float32", "bfloat16"], Keyword] = "float32"
    """`bfloat16` computes faster on hardware that has it; weights and messages stay float32."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Keyword] = "auto"
    """Where this machine really trains (`auto`: a GPU if the model runs on one); simulated time ignores it."""

    @property
    def step_size(self) -> float:
        defaults = {"adam": 0.002, "sgd": 0.1 * (1 - self.momentum), "adadelta": 1.0}
        return self.learning_rate or defaults[self.optimizer]

    def unused_by(self, model: ModelSettings) -> list[str]:
        """The keys, set to other than their defaults, that have no effect on this model."""
        if model.name != "rvfl":
            return []
        return [key for key in self.model_dump(exclude_defaults=True) if key != "batch_size"]

    @model_validator(mode="after")
    def _momentum_applies(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f'`momentum` does not apply to {self.optimizer}; remove it, or choose "sgd"')
        return self
