"""The errors that users see. Each takes one message, because SimPy rebuilds exceptions from `args`."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; the command exits with status 2."""


class RunError(RuntimeError):
    """A run that cannot finish. It becomes a `failed` row with this message as its reason."""


class Diverged(RunError):
    """Training produced numbers that are not finite."""


def suggest(typed: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else the choices."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), by_folded, n=1)
    if nearest:
        return f"did you mean `{by_folded[nearest[0]]}`?"
    return f"choose from {some(by_folded.values(), 20)}"


def counted(n: float, noun: str, plural: str = "") -> str:
    return f"{n:,.12g} {noun if n == 1 else plural or noun + ('es' if noun.endswith('ch') else 's')}"


def some(names: Iterable[object], limit: int = 8) -> str:
    """A list of names short enough for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
