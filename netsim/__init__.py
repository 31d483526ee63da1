"""Real training on a simulated network: time next to accuracy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from netsim.errors import InputError

if TYPE_CHECKING:
    from netsim import consensus, formula, report
    from netsim.api import load, run
    from netsim.codecs import Codec
    from netsim.federation import Work
    from netsim.planning import plan
    from netsim.results.results import Results

__all__ = ["Codec", "InputError", "Results", "Work", "consensus", "formula", "load", "plan", "report", "run"]
__version__ = "0.2.0"

# Imported on first use, so that `netsim --help` does not wait for NumPy and pandas.
_HOMES = {
    "Codec": "codecs",
    "Results": "results.results",
    "Work": "federation",
    "load": "api",
    "plan": "planning",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"netsim.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"netsim.{name}")
    raise AttributeError(f"module 'netsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
