"""The sliders' scenario: timed afresh by the engine at each move, with accuracy from a training done once."""

from functools import cache
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from netsim import report
from netsim.formula import Star
from netsim.study.manifest import to_toml
from netsim.study.run import run_quietly
from netsim.units import show

TARGET = 0.92
AGENCY_COUNTS = (2, 4, 5, 8, 10, 20)
MOST_ROUNDS = 20
_SIDES = ("centralized", "federated")


class State(NamedTuple):
    """In base units."""

    bandwidth: float = 1e7
    latency: float = 0.02
    agencies: int = 4
    compute: float = 100.0
    model_size: float = 5e5
    rounds: int = 10


def scenario(state: State) -> dict[str, Any]:
    protocols = [
        {"name": "centralized", "epochs": state.rounds},
        {"name": "synchronized", "rounds": state.rounds, "local_epochs": 1},
    ]
    return {
        "agencies": {"count": state.agencies, "compute": show(state.compute, "samples/s")},
        "network": {"bandwidth": show(state.bandwidth, "bit/s"), "latency": show(state.latency, "s")},
        "data": {"name": "mnist-5k"},
        "model": {"size": show(state.model_size, "B")},
        "training": {"batch_size": 100, "learning_rate": 0.01},
        "evaluation": {"every_steps": 10},
        "sweep": {
            "case": [{"label": side, "protocol": p} for side, p in zip(_SIDES, protocols, strict=True)]
        },
    }


def as_file(state: State) -> str:
    note = '# Saved from the lab. It is timing only; to train, replace the model\'s size with name = "mlp".'
    return f"{note}\n\n{to_toml(scenario(state))}"


@cache
def _accuracies(agencies: int) -> pd.DataFrame:
    """One real training of each side. No slider but the number of agencies changes what is learned."""
    longest = scenario(State(agencies=agencies, rounds=MOST_ROUNDS)) | {
        "model": {"name": "mlp", "hidden": 32}
    }
    return run_quietly(longest).metrics[["run", "step", "accuracy"]]


def warm_up() -> None:
    for agencies in AGENCY_COUNTS:
        _accuracies(agencies)
    Race(State()).figure()


class Race:
    """Centralized against federated learning, for one setting of the sliders."""

    def __init__(self, state: State) -> None:
        self.state, self.results = state, run_quietly(scenario(state))
        self.curves = self.results.metrics[["run", "step", "time_s"]].merge(_accuracies(state.agencies))
        self.to_target = self.curves[self.curves["accuracy"] >= TARGET].groupby("run")["time_s"].min()

    def verdict(self) -> str:
        if self.to_target.empty:
            return f"Neither reaches {TARGET:.0%} accuracy in {self.state.rounds} passes"
        winner = int(self.to_target.idxmin())
        return (
            f"{_SIDES[winner].capitalize()} is first to {TARGET:.0%}, in {show(self.to_target[winner], 's')}"
        )

    def table(self) -> str:
        """Both sides, in Markdown."""
        summary, last = self.results.summary, self.curves.groupby("run")["accuracy"].last()
        rows = {
            f"Time to {TARGET:.0%}": [
                show(self.to_target[r], "s") if r in self.to_target else "not reached" for r in (0, 1)
            ],
            "Time for all passes": [show(time, "s") for time in summary["time_s"]],
            "Bytes sent": [show(sent, "B") for sent in summary["bytes_sent"]],
            "Final accuracy": [f"{accuracy:.1%}" for accuracy in last],
        }
        lines = [f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()]
        return "\n".join(["| | Centralized | Federated |", "|:--|--:|--:|", *lines])

    def formulas(self) -> str:
        """The speed-up at equal passes, three ways, in Markdown."""
        state, (central, federated) = self.state, self.results.summary.itertuples()
        star = Star(central.bytes_sent, state.model_size, federated.k_s_s, state.rounds, True, state.latency)
        even = star.break_even_bandwidth(state.agencies)
        inputs = f"N = {federated.n_ratio:.2g}, M<sub>r</sub> = {federated.model_ratio:.2g}"
        rows = {
            "Simulated": f"**{federated.speedup:.3g}×**",
            f"The paper's formula ({inputs})": f"{federated.speedup_formula:.3g}×",
            "With rounds, download and latency": f"{star.speedup(state.bandwidth, state.agencies):.3g}×",
            "Break-even bandwidth": show(even, "bit/s") if even else "none",
        }
        return "\n".join(
            ["| Speed-up at equal passes | |", "|:--|--:|", *(f"| {k} | {v} |" for k, v in rows.items())]
        )

    def figure(self) -> Figure:
        # Fixed margins: a layout solver would take longer than the simulation.
        figure = Figure(figsize=(12, 3.5))
        curves, timeline = figure.subplots(1, 2, width_ratios=[2, 3], gridspec_kw={"wspace": 0.14})
        figure.subplots_adjust(left=0.055, right=0.985, top=0.91, bottom=0.23)
        for (run, curve), colour in zip(self.curves.groupby("run"), ("#0072B2", "#D55E00"), strict=True):
            curves.plot(
                curve["time_s"], 100 * curve["accuracy"], ".-", markersize=4, color=colour, label=_SIDES[run]
            )
        curves.axhline(100 * TARGET, color="grey", linestyle=":")
        curves.set(xlabel="Simulated time (s)", ylabel="Test accuracy (%)", xlim=0, ylim=(60, 100))
        curves.legend(loc="lower right", frameon=False)
        curves.spines[["top", "right"]].set_visible(False)
        report.timeline(self.results, timeline, run=1)
        return figure
