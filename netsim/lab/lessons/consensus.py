"""Lesson 4: agreeing on an average with no coordinator, where one link is slow."""

from functools import cache
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from netsim import consensus
from netsim.lab.controls import Control
from netsim.lab.lessons.parts import Lesson, Question, axis, line, lines, log_axis
from netsim.lab.reading import plain, run
from netsim.units import show

_STRATEGIES = ("max-degree", "metropolis", "optimal", "fastest")
_VALUES = {"a": 80.0, "b": 0.0, "c": 120.0, "d": 30.0, "e": 60.0, "f": 10.0}
_LINKS = {"ab": 1e7, "bc": 1e7, "cd": 1e7, "de": 1e7, "ef": 1e7, "fa": 1e5, "ac": 1e7, "ad": 1e7}
_LATENCY_S, _MESSAGE_BYTES, _ITERATIONS = 0.005, 10_000, 20
_AGREED_PERCENT = 0.1
CONTROLS = {
    "weights": Control("Weights", "A dotted link is unused", _STRATEGIES, "metropolis"),
    "iteration": Control("Iteration", "Move it to watch the values meet", tuple(range(_ITERATIONS + 1)), 0),
}


def lesson() -> Lesson:
    links = [{"a": pair[0], "b": pair[1], "bandwidth": show(rate, "bit/s")} for pair, rate in _LINKS.items()]
    results = run(
        {
            "network": {"links": links, "latency": show(_LATENCY_S, "s")},
            "model": {"size": f"{_MESSAGE_BYTES} B"},
            "protocol": {"name": "consensus"},
            "sweep": {"protocol.weights": _STRATEGIES},
        }
    )
    curves = {_STRATEGIES[number]: _until_agreed(rows) for number, rows in results.convergence.groupby("run")}
    errors = log_axis("Error", {percent: f"{plain(percent)}%" for percent in (_AGREED_PERCENT, 1, 10, 100)})

    def question(prompt: str, column: str, unit: str, title: str, why: str) -> Question:
        costs = {name: curve[column].iloc[-1] for name, curve in curves.items()}
        listed = ", ".join(f"{name} {plain(cost)}" for name, cost in costs.items())
        series = (line(name, [0, *curve[column]], [100, *curve["error"]]) for name, curve in curves.items())
        return Question(
            prompt,
            _STRATEGIES,
            min(costs, key=lambda name: costs[name]),
            f"In {unit}: {listed}. {why}",
            lines(f"The way to an error of {_AGREED_PERCENT}%, in {unit}", axis(title), errors, *series),
        )

    return Lesson(
        "Consensus",
        "Consensus",
        {
            "Consensus": "Sites, called <b>nodes</b>, find the average of their values with no one in charge.",
            "Iteration": "Each node swaps values with the nodes that it has links to, and takes a weighted mean.",
            "Error": "How far the nodes are from the average, as a share of how far they began.",
            "Weights": "How much each link counts in that mean. Four rules for them follow.",
            "max-degree": "Every link counts the same, set by the node with the most links.",
            "metropolis": "Each link's weight is set by whichever of its two nodes has more links.",
            "optimal": "A solver picks the weights from the pattern of links.",
            "fastest": "A solver picks them from the links' speeds as well, and may leave a link unused.",
        },
        "Six nodes swap messages of <b>10 kB</b>. Links carry 10 Mbit/s, but the <b>slow</b> one carries 100 kbit/s. "
        f"Each link also delays a message by {show(_LATENCY_S, 's')}. "
        f"The nodes have agreed once the error is down to <b>{_AGREED_PERCENT}%</b>.",
        [
            question(
                "Which weights agree in the fewest iterations?",
                "iteration",
                "iterations",
                "Iteration",
                "The optimal weights are those that shrink the error most in each iteration, in the long run.",
            ),
            question(
                "Which agree in the fewest seconds?",
                "time_s",
                "seconds",
                "Time (seconds)",
                "A node cannot go on until it has heard over every link in use, so one slow link paces them all. "
                "The fastest weights leave that link unused, and accept more iterations.",
            ),
        ],
        has_graph=True,
    )


def _until_agreed(rows: pd.DataFrame) -> pd.DataFrame:
    """Up to the first iteration with agreement, which is drawn at that error however far it overshot."""
    error = 100 * np.sqrt(rows["disagreement"].to_numpy())
    last = np.flatnonzero(error <= _AGREED_PERCENT)[0]
    return rows.assign(error=error.clip(min=_AGREED_PERCENT)).head(last + 1)


@cache
def _weights(strategy: str) -> pd.DataFrame:
    graph = nx.Graph()
    graph.add_nodes_from(_VALUES)
    graph.add_edges_from((*pair, {"bandwidth": rate, "latency": _LATENCY_S}) for pair, rate in _LINKS.items())
    matrix = consensus.weights(graph, strategy, message_size=_MESSAGE_BYTES)
    return pd.DataFrame(matrix, index=list(graph), columns=list(graph))


def drawing() -> dict[str, Any]:
    """Where the nodes and links are, in a picture of 300 by 240."""
    angles = np.radians([120, 180, 240, 300, 0, 60])
    places = zip(np.round(150 + 115 * np.cos(angles)), np.round(120 - 100 * np.sin(angles)), strict=True)
    return {"nodes": dict(zip(_VALUES, places, strict=True)), "links": list(_LINKS), "slow": "fa"}


def shown(weights: str, iteration: int) -> dict[str, Any]:
    """Each node's value after so many iterations, for the picture and as curves."""
    matrix, history = _weights(weights), [pd.Series(_VALUES)]
    for _ in range(iteration):
        history.append(matrix @ history[-1])
    curves = [line(node, range(iteration + 1), values) for node, values in pd.DataFrame(history).items()]
    average = line("Average", [0, _ITERATIONS], [history[0].mean()] * 2, "guide")
    return {
        **{f"node_{node}": str(round(value)) for node, value in history[-1].items()},
        **{f"link_{pair}": "used" if matrix.loc[pair[0], pair[1]] else "unused" for pair in _LINKS},
        "values": lines(
            "Each node's value", axis("Iteration", 0, _ITERATIONS), axis("Value", -25, 125), *curves, average
        ),
    }
