"""The `time`, `timeit` and `datetime` modules that an app's own code gets."""

import datetime
import math
import threading
import time
import timeit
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
        note = partial(setattr, self, "consulted", True)
        self._reading = _reading_type(note)
        ours: dict[str, Any] = {"sleep": self.sleep}
        for host in (time.time, time.monotonic, time.perf_counter):
            read = ours[host.__name__] = partial(self._read, host, int(host()))
            ours[f"{host.__name__}_ns"] = lambda read=read: int(read() * 1e9)
        changes = {
            time: ours,
            timeit: {"default_timer": ours["perf_counter"]},
            datetime: {"datetime": _datetime_type(ours["time"], note)},
        }
        self.modules = {each.__name__: SimpleNamespace(**vars(each) | own) for each, own in changes.items()}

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


def _datetime_type(read: Callable[[], float], note: Callable[[], None]) -> type:
    """A date that is only printed, as in a log or a folder's name, decides nothing."""
    plain = datetime.datetime

    class AnyDatetime(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, plain)

    def deciding(name: str) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            note()
            return getattr(plain, name)(*given)

        return call

    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(float.__float__(read()), tz)

    methods: dict[str, Any] = {
        "now": classmethod(now),
        "today": classmethod(now),
        "utcnow": classmethod(lambda cls: now(cls, datetime.UTC).replace(tzinfo=None)),
        "__reduce_ex__": lambda self, protocol: (plain, plain.__reduce_ex__(self, protocol)[1]),
    }
    for name in ("timestamp", "__sub__", "__rsub__", "__lt__", "__le__", "__gt__", "__ge__"):
        methods[name] = deciding(name)
    return AnyDatetime("datetime", (plain,), methods)
