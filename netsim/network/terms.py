"""What one source says about a link, before the gaps are filled from the next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from netsim.engine import RateTrace
from netsim.errors import InputError, some


class Trace(NamedTuple):
    """Rates over time, with the two figures that stand for them where one number is needed."""

    steps: RateTrace
    mean: float
    peak: float
    notes: tuple[str, ...] = ()
    """What was skipped or assumed in its file."""


Capacity = float | Trace
Pair = tuple[str, str]
Repeats = Literal["parallel", "measurements"]


class Terms(NamedTuple):
    """`forward` is from the first end to the second, or a site's uplink. `None` is a gap."""

    forward: Capacity | None = None
    backward: Capacity | None = None
    latency: float | None = None
    loss: float | None = None
    jitter: float | None = None

    def reversed(self) -> "Terms":
        return self._replace(forward=self.backward, backward=self.forward)


@dataclass(frozen=True)
class Wiring:
    """A network as its list, file or map describes it. Memoised, so never changed."""

    source: str
    nodes: list[str]
    links: dict[Pair, Terms]
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    forwarding: bool = True
    needs_latency: bool = True
    """False where leaving a latency out means zero."""
    unused: list[str] = field(default_factory=list)
    """Columns or attributes that were not understood, and so might hold what seems to be missing."""

    @contextmanager
    def minding_unused(self) -> Iterator[None]:
        """Keeps an error about a gap from advising a default in place of the file's own figures."""
        try:
            yield
        except InputError as error:
            if not self.unused:
                raise
            raise InputError(
                f"{self.source} has {some(self.unused, 12)}, which could not be used. If one of them holds the "
                "links' rate or time, name it for that with the unit that it is in, as in bandwidth_mbps, "
                f"latency_ms (one way) or, in a table's header, rtt_ms. If none does: {error}"
            ) from None


def ends(pairs: Iterable[Pair]) -> list[str]:
    """The nodes, in the order in which they first appear."""
    return list(dict.fromkeys(node for pair in pairs for node in pair))


def label(pair: Pair) -> str:
    return f"{pair[0]}–{pair[1]}"
