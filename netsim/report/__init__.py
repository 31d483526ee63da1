"""What a study found, as sentences, a table, figures, a page and exports. It only reads results."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .figures.consensus import disagreement, per_batch
    from .figures.formula import audit_waterfall, speedup_curves
    from .figures.learning import class_accuracy, learning_curves
    from .figures.network import network_map
    from .figures.sweeps import final_accuracy, time_to_target, winner_map
    from .figures.timelines import timeline
    from .page import notebook_html, write
    from .provenance_report import provenance
    from .sentences import answer
    from .tables import table
    from .tracing import perfetto

__all__ = [
    "answer",
    "audit_waterfall",
    "class_accuracy",
    "disagreement",
    "final_accuracy",
    "learning_curves",
    "network_map",
    "notebook_html",
    "per_batch",
    "perfetto",
    "provenance",
    "speedup_curves",
    "table",
    "time_to_target",
    "timeline",
    "winner_map",
    "write",
]

# Imported on first use, so that printing the answer never pays for matplotlib.
_MODULES = {
    "figures.consensus": ["disagreement", "per_batch"],
    "figures.formula": ["audit_waterfall", "speedup_curves"],
    "figures.learning": ["class_accuracy", "learning_curves"],
    "figures.network": ["network_map"],
    "figures.sweeps": ["final_accuracy", "time_to_target", "winner_map"],
    "figures.timelines": ["timeline"],
    "provenance_report": ["provenance"],
    "page": ["notebook_html", "write"],
    "sentences": ["answer"],
    "tables": ["table"],
    "tracing": ["perfetto"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
