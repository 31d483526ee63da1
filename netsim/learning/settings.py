"""The [model] and [training] tables."""

import math
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from netsim.settings import LIST, ONE, Count, Keyword, Settings, Size, by_form
from netsim.usercode import UserFunction, function_or

BATCH_SIZE = 128
COST_KEYS = ("size", "parameters", "dtype", "flops", "preinstalled")
MOST_RVFL_UNITS = 10_000
MOST_MLP_UNITS = 100_000


def _model_name(value: Any) -> str:
    if not isinstance(value, str) or value.strip().endswith(".py"):
        raise ValueError('it needs a name such as "cnn", or a file and its function: "my.py:make_model"')
    return value.strip().casefold()


def _no_name(value: Any) -> NoReturn:
    raise ValueError('it needs a file and its function, such as "my.py:loss"')


def _no_module(value: Any) -> Any:
    if hasattr(value, "state_dict") and not isinstance(value, type):
        raise ValueError("it needs a function that builds the module, such as `lambda: Net()`, not a module")
    return value


_ModelName = Annotated[
    str | UserFunction,
    *function_or(_model_name, ["cnn", "resnet18", "my.py:make_model"]),
    BeforeValidator(_no_module),
]
_Widths = Annotated[Count, ONE] | Annotated[list[Count], Field(min_length=1, max_length=100), LIST]
_Schedule = Annotated[
    Annotated[Literal["constant", "cosine"], Keyword, Tag("<name>")]
    | Annotated[float, Field(gt=0, le=1, strict=True), Tag("<decay>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<decay>"),
]


class ModelSettings(Settings):
    """The model to train, or only its size for a timing-only run."""

    name: _ModelName | None = None
    """`cnn` (the default for images), `mlp` (otherwise), `linear`, `rvfl`, a torchvision classifier such as
    `resnet18`, or `my.py:make_model`, which may take `input_shape` and `outputs`."""
    hidden: Annotated[_Widths, by_form(LIST)] | None = None
    """Hidden units of `mlp` (default 128), or a list with those of each layer; or of `rvfl` (default 500)."""
    ridge: Annotated[float, Field(gt=0, strict=True)] | None = None
    """The ridge penalty λ of `rvfl` (default 1)."""
    size: Size | None = None
    """The bytes of a model that is only declared. Beside a `name`, that model trains and this one is charged for."""
    parameters: Annotated[float, Field(ge=1, le=1e15, strict=True)] | None = None
    """The same by its count of parameters, such as 7e9, in place of `size`."""
    dtype: Annotated[Literal["float64", "float32", "bfloat16", "float16", "int8"], Keyword] | None = None
    """The type of a declared model's parameters (default `float32`)."""
    flops: Annotated[float, Field(gt=0, strict=True)] | None = None
    """Operations for one training sample, forward plus backward. By default a real model's are counted, and a
    declared one's are 6 × its parameters × `data.tokens`."""
    preinstalled: bool = False
    """Whether the sites already have the frozen part, so that it is neither sent nor saved."""

    @property
    def declared(self) -> bool:
        return self.name is None and self.stated_count > 0

    @property
    def itemsize(self) -> int:
        return {"float64": 8, "bfloat16": 2, "float16": 2, "int8": 1}.get(self.dtype or "", 4)

    @property
    def stated_count(self) -> int:
        """The parameters that are charged for, or 0 if they are the real model's."""
        return math.ceil(self.parameters or (self.size or 0) / self.itemsize)

    @property
    def trained(self) -> Self:
        """Without what only changes its cost."""
        return self.model_copy(update=dict.fromkeys(COST_KEYS) | {"preinstalled": False})

    @property
    def widths(self) -> list[int]:
        return self.hidden if isinstance(self.hidden, list) else [self.hidden] if self.hidden else []

    @property
    def needs_bounded_inputs(self) -> bool:
        """Random sigmoid units would saturate outside [−1, 1]."""
        return self.name == "rvfl"

    @model_validator(mode="after")
    def _every_key_applies(self) -> Self:
        if self.size and self.parameters:
            raise ValueError("give `size` or `parameters`, not both")
        if self.dtype and not self.stated_count:
            raise ValueError("`dtype` goes with `parameters` or `size`; a real model has its own")
        if self.preinstalled and not isinstance(self.name, UserFunction):
            raise ValueError("`preinstalled` applies to the frozen part of a model of your own; remove it")
        if self.ridge is not None and self.name != "rvfl":
            raise ValueError('`ridge` applies only to name = "rvfl"; remove it')
        if self.hidden is not None:
            if self.name not in ("mlp", "rvfl"):
                raise ValueError('`hidden` applies only to name = "mlp" or "rvfl"; remove it')
            most = MOST_RVFL_UNITS if self.name == "rvfl" else MOST_MLP_UNITS
            if max(self.widths) > most:
                raise ValueError(
                    f"`hidden` is {max(self.widths):,}, and `{self.name}` takes at most {most:,}"
                )
            if self.name == "rvfl" and len(self.widths) > 1:
                raise ValueError("`rvfl` has one hidden layer")
        return self


class TrainingSettings(Settings):
    """How each agency trains."""

    optimizer: Annotated[Literal["adam", "adamw", "sgd", "adadelta"], Keyword] = "adam"
    """The optimizer, whose state stays with each agency."""
    learning_rate: Annotated[float, Field(gt=0, le=1e30, strict=True)] | None = None
    """The step size: by default 0.002 for `adam` and `adamw`, 0.1 × (1 − momentum) for `sgd` and 1 for `adadelta`."""
    momentum: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.0
    """The momentum of `sgd`."""
    weight_decay: Annotated[float, Field(ge=0, le=1e6, strict=True)] | None = None
    """As in torch: by default 0.01 for `adamw`, which decouples it from the gradient, and else 0."""
    schedule: _Schedule = "constant"
    """`cosine`, or a number that multiplies the learning rate after each round; or epoch, where there are no rounds."""
    loss: Annotated[UserFunction, *function_or(_no_name, [])] | None = None
    """`my.py:loss`, from outputs and targets to one number. By default it is cross-entropy, or the squared error."""
    batch_size: Count = BATCH_SIZE
    """Samples in one step at one agency, capped at its shard."""
    precision: Annotated[Literal["float32", "bfloat16"], Keyword] = "float32"
    """`bfloat16` computes faster on hardware that has it; weights and messages keep their type."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Keyword] = "auto"
    """Where this machine really trains (`auto`: a GPU if the model runs on one); simulated time ignores it."""

    @property
    def step_size(self) -> float:
        defaults = {"adam": 0.002, "adamw": 0.002, "sgd": 0.1 * (1 - self.momentum), "adadelta": 1.0}
        return self.learning_rate or defaults[self.optimizer]

    @property
    def decay(self) -> float:
        return 0.01 * (self.optimizer == "adamw") if self.weight_decay is None else self.weight_decay

    def rate_share(self, done: int, planned: int) -> float:
        """What the schedule leaves of the learning rate after so many rounds."""
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * min(done / planned, 1))) / 2
        return 1.0 if self.schedule == "constant" else self.schedule**done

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
