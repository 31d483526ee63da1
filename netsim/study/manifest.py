"""What a results folder says about itself: its format, its inputs and what the simulation assumed."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from netsim.metrics import described
from netsim.results.migrations import FORMAT
from netsim.scenario.reading import Table
from netsim.scenario.sweep import resolved
from netsim.study.points import TIMING_MODEL, Study

_NAMES_A_FILE = re.compile(r"(path|file|trace|app)(\.|$)")
_LIBRARIES = (
    *("netsim-fl", "simpy", "numpy", "scipy", "networkx", "pandas", "torch", "torchvision", "cvxpy"),
    *("dp-accounting", "tenseal", "phe", "cryptography"),
)


def describe(study: Study) -> dict[str, Any]:
    first = study.points[0].scenario
    return {
        "format": FORMAT,
        "timing_model": TIMING_MODEL,
        "name": study.source.name,
        "runs": len(study.points),
        "timing_only": all(point.timing_only for point in study.points),
        "axes": study.axes,
        "metrics": described(study.measures.values()),
        "traits": {
            str(protocol.name): [
                trait for trait in ("baseline", "pooled", "roundless") if getattr(protocol, trait)
            ]
            for point in study.points
            for protocol in point.scenario.protocols
        },
        "notes": study.notes,
        "assumptions": _assumptions(study),
        "checksums": study.checksums,
        "versions": _versions(),
        "scenario": to_toml(resolved(study.source.table, study.overrides)),
        "first_run": first.model_dump(mode="json", exclude_none=True, fallback=str),
    }


def runnable_anywhere(study: Study) -> str:
    """The study as a scenario file whose paths do not depend on where that file is."""

    def anchored(key: str, text: str) -> str:
        name, *function = text.rsplit(":", 1) if ".py:" in text else [text]
        if not (function or _NAMES_A_FILE.search(key)):
            return text
        path = (study.source.folder / Path(name).expanduser()).resolve()
        return ":".join([path.as_posix(), *function]) if path in study.files else text

    return to_toml(resolved(study.source.table, study.overrides), anchored)


def to_toml(table: Table, rewrite: Callable[[str, str], str] = lambda key, text: text) -> str:
    def plain(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(f"{key}.{name}", item) for name, item in value.items() if item is not None}
        if isinstance(value, list | tuple | range):
            return [plain(key, item) for item in value]
        if hasattr(value, "tolist"):
            return value.tolist()
        return (
            value if isinstance(value, int | float) else rewrite(key, str(getattr(value, "__name__", value)))
        )

    return tomli_w.dumps(plain("", table))


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def _assumptions(study: Study) -> list[str]:
    scenarios = [point.scenario for point in study.points]
    protocols = [protocol for scenario in scenarios for protocol in scenario.protocols]
    transports = {scenario.network.transport for scenario in scenarios}
    encrypted = any(getattr(p, "encryption", "none") != "none" for p in protocols)
    observed = any(p.observed for p in protocols)
    statements = {
        "Links are full duplex, and a message takes the route of least latency.": True,
        "Messages share each link max-min fairly, and arrive one path latency after their last byte is sent.": "ideal"
        in transports,
        "The ideal transport has no headers, handshake, slow start or queues, so real TCP is usually slower.": "ideal"
        in transports,
        "TCP is Linux's, over drop-tail queues. Messages between a pair of sites go one after another.": "tcp"
        in transports,
        "A site runs one job at a time, at its stated rate. The speed of the host never enters.": protocols,
        "Free of charge: evaluation, averaging plain models, compressing, and computing consensus weights.": protocols,
        "A Flower app is charged for its training and its sleep. Its evaluation, mods and server are free.": any(
            protocol.brings_task for protocol in protocols
        ),
        "Free of charge: the test of whether every node has converged, which no real node could make.": observed,
        "Encrypting, adding and decrypting are charged at the stated rates; making the keys is free.": encrypted,
        "The time to a target is that of the first evaluation that meets it, with no interpolation.": any(
            scenario.evaluation.target for scenario in scenarios
        ),
        "Timing only: nothing was trained, so nothing here says how good the model would be.": protocols
        and any(point.timing_only for point in study.points),
    }
    return [statement for statement, applies in statements.items() if applies]
