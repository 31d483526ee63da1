"""The sandbox: centralized against federated learning, at every stop of the sliders.

Only the number of agencies changes what is learned, so each count trains once and the other sliders re-time it.
A run of fewer rounds is the start of the longest one.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import tomli_w

from netsim import formula, units
from netsim.errors import counted
from netsim.lab.controls import Sliders, Stop
from netsim.lab.reading import Spans, break_even, drawn, plain, run, spans, unbroken

TARGET = 0.92
_SAMPLES, _BATCH = 4000, 50
_SIDES = ("centralized", "federated")
# By the time from which each is used, as in the text.
_AXIS_UNITS = {172_800: ("days", 86_400), 7200: ("hours", 3600), 600: ("minutes", 60), 0: ("seconds", 1)}


@cache
def show(value: float, unit: str) -> str:
    return unbroken(units.show(value, unit))


class Learned(NamedTuple):
    accuracy: list[float]
    """After each pass."""
    needs: int | None
    """The passes to the target."""


class Timed(NamedTuple):
    times: list[float]
    """At the end of each pass."""
    sent: list[float]
    spans: Spans
    first_arrival: float
    """Of the data at the coordinator, or of the first model at the agencies."""


Trainings = dict[tuple[str, Stop], Learned]
"""By side and number of agencies."""
Timings = dict[tuple[Stop, ...], Timed]
"""By side, agencies, compute rate, bandwidth, latency and, if federated, model size."""


def scenario(
    bandwidth: Stop, latency: Stop, agencies: Stop, compute: Stop, model: Stop, rounds: Stop
) -> dict:
    protocols = [
        {"name": "centralized", "epochs": rounds},
        {"name": "synchronized", "rounds": rounds, "local_epochs": 1},
    ]
    return {
        "agencies": {"count": agencies, "compute": compute},
        "network": {"bandwidth": bandwidth, "latency": latency},
        "data": {"name": "mnist-5k"},
        "model": {"name": "mlp", "hidden": 32, "size": model},
        "training": {"optimizer": "sgd", "learning_rate": 0.2, "batch_size": _BATCH, "device": "cpu"},
        "evaluation": {"every_steps": _SAMPLES // _BATCH, "target": TARGET},
        "sweep": {
            "case": [{"label": side, "protocol": p} for side, p in zip(_SIDES, protocols, strict=True)]
        },
    }


def _longest(sliders: Sliders, **stops: Stop) -> dict[str, Any]:
    start = {name: slider.start for name, slider in sliders.items()}
    return scenario(**start | {"rounds": sliders["rounds"].stops[-1]} | stops) | {"output": {"model": False}}


def train(sliders: Sliders) -> Trainings:
    longest = _longest(sliders)
    longest["sweep"]["agencies.count"] = list(sliders["agencies"].stops)
    results, learned = run(longest), {}
    for row in results.summary.itertuples():
        curve = results.metrics[results.metrics["run"] == row.run]
        needs = curve["time_s"].tolist().index(row.time_to_target_s) + 1 if row.status == "reached" else None
        learned[row.case, row.agencies] = Learned(curve["accuracy"].tolist(), needs)
    return learned


def time_runs(sliders: Sliders, agencies: Stop, compute: Stop) -> Timings:
    longest, timed = _longest(sliders, agencies=agencies, compute=compute), {}
    network = {f"network.{name}": list(sliders[name].stops) for name in ("bandwidth", "latency")}
    # A centralized run never sends the model.
    sweeps = network, network | {"model.size": list(sliders["model"].stops)}
    for case, sweep in zip(longest["sweep"]["case"], sweeps, strict=True):
        results = run(longest | {"protocol": case["protocol"], "sweep": sweep}, timing_only=True)
        times, sent = (
            results.metrics.groupby("run")[column].agg(list) for column in ("time_s", "bytes_sent")
        )
        doing, arrivals = spans(results), results.transfers.groupby("run")["end_s"].min().tolist()
        for number, stops in enumerate(product(*sweep.values())):
            timed[case["label"], agencies, compute, *stops] = Timed(
                times[number], sent[number], doing[number], arrivals[number]
            )
    return timed


def constants(sliders: Sliders) -> dict[str, Any]:
    """What no slider changes. The page puts each slider's stop in place of its `@name` in the scenario."""
    return {
        "sliders": list(sliders),
        "target": round(100 * TARGET),
        "samples": f"{_SAMPLES:,}",
        "scenario": "# Saved from the lab. To run it: netsim run lab.toml\n\n"
        + tomli_w.dumps(scenario(**{name: f"@{name}" for name in sliders})),
    }


class _Side(NamedTuple):
    """One side of a race of so many passes."""

    name: str
    learned: Learned
    timed: Timed
    passes: int

    @property
    def end(self) -> float:
        return self.timed.times[self.passes - 1]

    @property
    def to_target(self) -> float | None:
        needs = self.learned.needs
        return self.timed.times[needs - 1] if needs and needs <= self.passes else None


class Races:
    def __init__(self, sliders: Sliders, learned: Trainings, timed: Timings) -> None:
        self._bandwidths = {stop: units.parse(stop, units.BANDWIDTH) for stop in sliders["bandwidth"].stops}
        self._sizes = {stop: units.parse(stop, units.SIZE) for stop in sliders["model"].stops}
        self._latencies = {stop: units.parse(stop, units.DURATION) for stop in sliders["latency"].stops}
        self._learned, self._timed = learned, timed
        self._break_even = cache(self._say_break_even)

    def shown(
        self, bandwidth: Stop, latency: Stop, agencies: int, compute: Stop, model: Stop, rounds: int
    ) -> dict[str, Any]:
        """All that the page says and draws at these stops."""
        others = latency, agencies, compute, model, rounds
        central, federated = sides = self._sides(bandwidth, *others)
        longer = max(central.end, federated.end)
        data_bytes, gathered, delay = (
            central.timed.sent[0],
            central.timed.first_arrival,
            self._latencies[latency],
        )
        # The paper's formula scales K_n by the model's size, which would multiply a latency left in it.
        k_n, k_s = gathered - delay, central.end - gathered
        m_r = self._sizes[model] * agencies / data_bytes
        star = formula.Star(data_bytes, self._sizes[model], k_s, rounds, True, delay)
        return {
            **_verdict(sides),
            **_column(central),
            **_column(federated),
            "break_even": self._break_even(*others),
            "unit": next(unit for least, unit in _AXIS_UNITS.items() if longer >= least),
            "floor": 10 * int(10 * min(central.learned.accuracy + federated.learned.accuracy)),
            "data": show(data_bytes, "B"),
            "A": str(agencies),
            "R": str(rounds),
            "L": plain(delay),
            "K_n": plain(k_n),
            "K_s": plain(k_s),
            "N": plain(k_n / k_s),
            "M_r": plain(m_r),
            "T": plain(federated.timed.first_arrival),
            "simple_formula": plain(formula.speedup(k_n / k_s, agencies, m_r)),
            "full_formula": plain(star.speedup(self._bandwidths[bandwidth], agencies)),
            "speedup": plain(central.end / federated.end),
        }

    def _sides(
        self, bandwidth: Stop, latency: Stop, agencies: int, compute: Stop, model: Stop, rounds: int
    ) -> list[_Side]:
        shared = agencies, compute, bandwidth, latency
        return [
            _Side(side, self._learned[side, agencies], self._timed[side, *stops], rounds)
            for side, stops in zip(_SIDES, (shared, (*shared, model)), strict=True)
        ]

    def _say_break_even(self, *others: Any) -> str:
        races = [self._sides(bandwidth, *others) for bandwidth in self._bandwidths]
        below, above = _verdict(races[0])["winner"], _verdict(races[-1])["winner"]
        leads = [c.to_target - f.to_target for c, f in races if c.to_target and f.to_target]
        if not leads:
            who = "neither side" if below == "neither" else f"only {below}"
            cut_short = any(side.learned.needs and not side.to_target for side in races[0])
            remedy = "more rounds" if cut_short else "fewer agencies"
            return f"There is none, since {who} reaches {TARGET:.0%}. Try {remedy}."
        if even := break_even(list(self._bandwidths.values()), leads):
            return f"It is at {show(even, 'bit/s')}. Below it {below} wins, and above it {above} wins."
        return f"There is none in the slider's range: {below} wins all along it."


def _verdict(sides: list[_Side]) -> dict[str, str]:
    first, second = sorted(sides, key=lambda side: side.to_target or float("inf"))
    goal, passes = f"{TARGET:.0%} accuracy", counted(first.passes, "pass", "passes")
    if not first.to_target:
        return {"winner": "neither", "verdict": f"Neither reaches {goal} in {passes}."}
    time, rival = show(first.to_target, "s"), second.name.capitalize()
    if not second.to_target:
        rest = f"{rival} does not get there in {passes}."
    else:
        # The two times may be in different units, and then only their ratio compares at a glance.
        theirs, ratio = show(second.to_target, "s"), plain(second.to_target / first.to_target)
        close = theirs == time or ratio == "1"
        rest = f"{rival} is only just behind." if close else f"{rival} needs {theirs}, or {ratio}× as long."
    return {"winner": first.name, "verdict": f"{first.name.capitalize()} wins: {goal} in {time}. {rest}"}


def _column(side: _Side) -> dict[str, Any]:
    reached = side.to_target
    shown = {
        "to_target": show(reached, "s") if reached else "not reached",
        "needs": str(side.learned.needs) if reached else "not reached",
        "time": show(side.end, "s"),
        "seconds": plain(side.end),
        "sent": show(side.timed.sent[side.passes - 1], "B"),
        "accuracy": f"{side.learned.accuracy[side.passes - 1]:.1%}",
        "curve": [drawn(100 * accuracy) for accuracy in side.learned.accuracy[: side.passes]],
        "target_point": side.learned.needs - 1 if reached and side.learned.needs else None,
        "times": [drawn(time) for time in side.timed.times],
        "spans": side.timed.spans,
    }
    return {f"{side.name}_{name}": value for name, value in shown.items()}
