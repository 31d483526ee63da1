"""A Flower app as the protocol. `netsim.flower` runs it."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from netsim.errors import InputError, suggest
from netsim.federation import Federation, Process, ProtocolSettings, Setup, Stage, Workload
from netsim.flower.project import Project, flat, measure_start, read_project
from netsim.settings import Duration, Keyword, locate
from netsim.units import show

_SCALARS = (bool, int, float, str)
_TORCH_IMPORT_S = 2.1


def _project(value: Any, info: ValidationInfo) -> Project:
    if not isinstance(value, str | Path):
        raise ValueError("it needs the path of the app's folder, in quotes")
    path, functions = locate(Path(value), info), (info.context or {}).get("functions")
    folder = path.parent if path.name == "pyproject.toml" else path
    return read_project(folder, functions.reading if functions else uuid.uuid4().hex)


class Flower(ProtocolSettings):
    """An unmodified Flower app, with a node at each agency. It brings its own data, model and metrics."""

    name: Literal["flower"]
    app: Annotated[
        Project, PlainValidator(_project), PlainSerializer(str), WithJsonSchema({"type": "string"})
    ]
    """The folder whose `pyproject.toml` names the ServerApp and the ClientApp."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Changes to the app's run config, as with `flwr run --run-config`."""
    node_config: dict[str, Any] = Field(default_factory=dict)
    """Added to each node's `partition-id` and `num-partitions`. A list has a value for each agency."""
    local_epochs: Annotated[float, Field(gt=0, le=1e6)] | str | None = None
    """The passes that a node makes over its `num-examples` in a round, or the key of `config` that has them. A
    compute rate in samples/s needs it."""
    runtime: Annotated[Literal["deployment", "none"], Keyword] = "deployment"
    """`none` leaves out Flower's own time: its polling, its process for each message, and its chunks."""
    process_start: Duration = 1.5
    """What a node takes to start Python and Flower, as it does for each message. `netsim calibrate` measures it."""
    app_import: Duration | None = None
    """What that process then takes to import the ClientApp. The default is 2.1 s if it uses PyTorch, or else 0."""

    brings_task = True
    needs_data = False
    cap = None

    @model_validator(mode="after")
    def _known_to_the_app(self) -> Self:
        for key, value in flat(self.config).items():
            if key not in self.app.config:
                advice = suggest(key, self.app.config) if self.app.config else "it has none"
                raise ValueError(f"`config` has `{key}`, which the app's pyproject.toml lacks; {advice}")
            if not isinstance(value, _SCALARS):
                raise ValueError(f"config.{key} needs a number, a text, true or false")
        for key, value in flat(self.node_config).items():
            if not all(
                isinstance(each, _SCALARS) for each in (value if isinstance(value, list) else [value])
            ):
                raise ValueError(
                    f"node_config.{key} needs a number, a text, true or false, or a list of them"
                )
        if isinstance(key := self.local_epochs, str):  # type: ignore[assignment]
            numbers = [name for name, value in self.run_config.items() if type(value) in (int, float)]
            if key not in numbers or self.run_config[key] < 0:
                advice = f"; {suggest(key, numbers)}" if numbers else ""
                raise ValueError(
                    f"`local_epochs` needs a number, or the key of one in the app's config{advice}"
                )
        return self

    @property
    def run_config(self) -> dict[str, Any]:
        return self.app.config | flat(self.config)

    @property
    def epochs(self) -> float | None:
        return self.run_config[self.local_epochs] if isinstance(self.local_epochs, str) else self.local_epochs

    @property
    def import_seconds(self) -> float:
        return _TORCH_IMPORT_S * self.app.imports_torch if self.app_import is None else self.app_import

    @property
    def needs_values(self) -> bool:
        return True

    @property
    def contents(self) -> str:
        return self.app.fingerprint

    def node_configs(self, count: int) -> list[dict[str, Any]]:
        given = flat(self.node_config)
        return [
            {"partition-id": node, "num-partitions": count}
            | {key: value[node] if isinstance(value, list) else value for key, value in given.items()}
            for node in range(count)
        ]

    def without_runtime(self) -> Self:
        return self.model_copy(update={"runtime": "none"})

    def run(self, fed: Federation) -> Process:
        from netsim.flower.serving import Server

        return Server(fed, self).run()

    def estimate_work(self, setup: Setup, stage: Stage) -> Workload:
        return Workload()  # Only the app knows.

    def check(self, setup: Setup, stage: Stage, timing_only: bool) -> None:
        if timing_only:
            raise InputError("only running a Flower app shows its messages, so it cannot be timing-only")
        units, count = {speed.unit for speed in setup.speeds.values()}, len(setup.layout.agencies)
        if other := units - {"samples/s", "rounds/s"}:
            raise InputError(
                f"a Flower app reports only its examples, so it has no use for a rate in {min(other)}; "
                'give one such as "500 samples/s" or "30 s/round"'
            )
        if "samples/s" in units and self.local_epochs is None:
            raise InputError(
                "protocol.local_epochs is missing; Flower does not report how many passes a node makes over its "
                'examples, so state them, or give agencies.compute as in "30 s/round"'
            )
        for key, value in flat(self.node_config).items():
            if isinstance(value, list) and len(value) != count:
                raise InputError(f"protocol.node_config.{key} lists {len(value)} values for {count} agencies")

    def calibration(self) -> Iterator[str]:
        yield "[protocol]"
        for key, seconds in zip(("process_start", "app_import"), measure_start(self.app), strict=True):
            yield f'{key} = "{show(seconds, "s")}"'
