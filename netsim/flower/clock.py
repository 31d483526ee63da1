"""The `time` module that an app's own code gets."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

_ARITHMETIC = "add radd sub rsub mul rmul truediv rtruediv neg abs"
_DECISIONS = "lt le gt ge eq ne bool int float floor ceil trunc round mod floordiv divmod pow"


class Clock:
    """The ServerApp sleeps on the simulated clock, and reads it. What a ClientApp sleeps is added up.

    Most apps read the time only to print it. So a reading is a float that notes when anything is decided by it,
    and only then does the app have to run again on another network.
    """

    def __init__(self, sleep: Callable[[float], object]) -> None:
        self.now, self.consulted = 0.0, False
        self.slept: float | None = None  # while a ClientApp runs
        self._sleep, self._thread = sleep, threading.current_thread()
        self._reading = _reading_type(lambda: setattr(self, "consulted", True))
        clocks = (time.time, time.monotonic, time.perf_counter)
        ours = {host.__name__: partial(self._read, host, int(host())) for host in clocks}
        self.module = SimpleNamespace(**vars(time) | ours | {"sleep": self.sleep})

    def sleep(self, seconds: float) -> None:
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot sleep for {seconds} seconds")
        if threading.current_thread() is not self._thread:
            time.sleep(seconds)
        elif self.slept is None:
            self._sleep(float(seconds))
        else:
            self.slept += seconds

    def _read(self, host: Callable[[], float], start: int) -> float:
        if threading.current_thread() is self._thread and self.slept is None:
            return self._reading(start + self.now)
        return host() + (self.slept or 0)


def _reading_type(note: Callable[[], None]) -> type[float]:
    def method(name: str, decides: bool) -> Callable[..., Any]:
        def call(self: float, *others: Any) -> Any:
            result = getattr(float, name)(self, *others)
            if decides:
                note()
            return result if decides or result is NotImplemented else type(self)(result)

        return call

    methods: dict[str, Any] = {"__hash__": float.__hash__, "__reduce__": lambda self: (float, (float(self),))}
    for names in (_ARITHMETIC, _DECISIONS):
        methods |= {f"__{name}__": method(f"__{name}__", names is _DECISIONS) for name in names.split()}
    return type("Seconds", (float,), methods)
