"""Four lessons. Each question asks for a prediction, and the engine then says which option was right."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

from netsim import consensus, report
from netsim.results.results import Results
from netsim.seeds import stream
from netsim.study.run import run_quietly
from netsim.units import show


class Finding(NamedTuple):
    option: str
    """The right one, chosen by what the simulation gave."""
    explanation: str
    figure: Figure


class Question(NamedTuple):
    prompt: str
    options: tuple[str, ...]
    find: Callable[[], Finding]


class Lesson(NamedTuple):
    title: str
    introduction: str
    questions: tuple[Question, ...]


def _draw(function: Callable[..., Any], results: Results, **options: Any) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    function(results, figure.subplots(), **options)
    return figure


def _nearest(value: float, options: dict[str, float]) -> str:
    return min(options, key=lambda option: abs(np.log(options[option] / value)))


def _race(model: str, bandwidth: str, federated: dict | None = None, changes: dict | None = None) -> Results:
    """Ten agencies with 1 GB of data between them, on which ten passes take one machine 1,000 s."""
    cases = [
        {"label": "centralized", "protocol": {"name": "centralized", "epochs": 10}},
        {
            "label": "federated",
            "protocol": federated or {"name": "synchronized", "rounds": 10, "local_epochs": 1},
        },
    ]
    scenario = {
        "agencies": {"count": 10, "compute": "100 samples/s"},
        "network": {"bandwidth": bandwidth},
        "data": {"samples": 10_000, "sample_size": "100 kB"},
        "model": {"size": model},
        "training": {"batch_size": 100},
        "sweep": {"case": cases},
    }
    return run_quietly(scenario, overrides=changes)


def _over_bandwidth(model: str) -> tuple[Results, np.ndarray, np.ndarray]:
    """The race from 1 Mbit/s to 1 Gbit/s: the results, the bandwidths, and federated minus centralized time."""
    rates = {"from": "1 Mbit/s", "to": "1 Gbit/s", "points": 13, "scale": "log"}
    results = _race(model, "1 Mbit/s", changes={"sweep.network.bandwidth": rates})
    times = results.summary.pivot(index="network.bandwidth", columns="case", values="time_s")
    return results, times.index.to_numpy(), (times["federated"] - times["centralized"]).to_numpy()


def _who_wins() -> Finding:
    results = _race("20 MB", "10 Mbit/s")
    central, federated = results.summary.itertuples()
    return Finding(
        "Centralized" if central.time_s < federated.time_s else "Federated",
        f"Centralized takes {central.time_s:,.0f} s and federated {federated.time_s:,.0f} s. The model goes down and "
        f"up for every agency in every round: {show(federated.bytes_sent, 'B')} in all, against "
        f"{show(central.bytes_sent, 'B')} of data.",
        _draw(report.timeline, results, run=1),
    )


_BREAK_EVENS = {"About 15 Mbit/s": 15e6, "About 27 Mbit/s": 27e6, "About 100 Mbit/s": 100e6}


def _break_even() -> Finding:
    results, rates, behind = _over_bandwidth("20 MB")
    # The difference is a straight line in 1/bandwidth, so interpolating there finds the crossing exactly.
    even = 1 / np.interp(0, behind[::-1], 1 / rates[::-1])
    return Finding(
        _nearest(even, _BREAK_EVENS),
        f"The lines cross at {show(even, 'bit/s')}. Federating saves nine tenths of the training time and costs the "
        "extra bytes, so it breaks even where the extra bits over the bandwidth equal the seconds saved.",
        _draw(report.time_to_target, results, key="network.bandwidth"),
    )


def _small_model() -> Finding:
    results, _, behind = _over_bandwidth("2 MB")
    return Finding(
        "There is none" if (behind < 0).all() else "Ten times lower",
        f"Federating now sends {show(results.summary['bytes_sent'].min(), 'B')}, which is less than the data. "
        "It saves on the network and on training too, so it wins at every bandwidth.",
        _draw(report.time_to_target, results, key="network.bandwidth"),
    )


_SPEED_UPS = {"About 10×": 10.0, "About 8×": 8.0, "About 5×": 5.0, "Between 2× and 3×": 2.5}


def _speed_up(results: Results, why: str, figure: Callable[..., Any] = report.audit_waterfall) -> Finding:
    run = results.summary.iloc[1]
    explanation = (
        f"It takes {run['time_s']:.0f} s: a speed-up of {run['speedup']:.2f}×, "
        f"where the formula says {run['speedup_formula']:.1f}×."
    )
    return Finding(
        _nearest(run["speedup"], _SPEED_UPS), f"{explanation} {why}", _draw(figure, results, run=1)
    )


def _rounds() -> Finding:
    return _speed_up(
        _race("2 MB", "100 Mbit/s"), "The formula charges for one trip of the models, and this is twenty."
    )


def _latency() -> Finding:
    chatty = {"name": "synchronized", "rounds": 100, "local_steps": 1}
    results = _race("2 MB", "100 Mbit/s", chatty, changes={"network.latency": "300 ms"})
    return _speed_up(results, "Each of the 200 trips pays for its bytes, and then for the latency as well.")


def _slow_site() -> Finding:
    results = _race("2 MB", "100 Mbit/s", changes={"agencies.site.a10.compute": "25 samples/s"})
    return _speed_up(
        results, "Every round waits for its slowest agency, while nine machines stand idle.", report.timeline
    )


_ACCURACIES = {"About 10%": 0.1, "About 45%": 0.45, "Above 70%": 0.85}


def _skewed(name: str, exchange: int = 0) -> Results:
    protocol = {"name": name, "exchange": exchange} | (
        {"rounds": 100} if name == "synchronized" else {"local_epochs": 3}
    )
    return run_quietly(
        {
            "agencies": {"count": 10, "compute": "1000 samples/s"},
            "network": {"bandwidth": "100 Mbit/s"},
            "data": {"name": "mnist-5k", "partition": "by-class"},
            "model": {"name": "mlp"},
            "training": {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 50},
            "protocol": protocol,
            "evaluation": {"every_steps": 1000},
        }
    )


def _accuracy(results: Results, why: str, figure: Callable[..., Any], **options: Any) -> Finding:
    accuracy = results.summary["accuracy"][0]
    return Finding(
        _nearest(accuracy, _ACCURACIES),
        f"It ends at {accuracy:.1%}. {why}",
        _draw(figure, results, **options),
    )


def _forgetting() -> Finding:
    why = "Each visit teaches the model that every image is that agency's digit, and it forgets the others."
    return _accuracy(_skewed("movement"), why, report.class_accuracy)


def _exchange() -> Finding:
    results = _skewed("movement", exchange=20)
    shared = results.releases.query("dst == 'hub'")["samples"].sum()
    why = f"Only {shared} of the 4,000 images left their agency, and they keep every digit in view at every visit."
    return _accuracy(results, why, report.learning_curves, x="step")


def _averaging() -> Finding:
    why = "The average of ten SGD steps from one model is a single step on all ten batches, so the split is unseen."
    return _accuracy(_skewed("synchronized"), why, report.learning_curves, x="step")


_GRAPH = nx.Graph([("a", "b"), ("b", "c"), ("c", "d"), ("d", "e"), ("e", "f"), ("f", "a"), ("b", "e")])
_SLOW = {"f", "a"}
STRATEGIES = ("max-degree", "metropolis", "optimal", "fastest")
_MESSAGE_BYTES = 10_000
for _a, _b, _link in _GRAPH.edges(data=True):
    _link.update(bandwidth=1e5 if {_a, _b} == _SLOW else 1e7, latency=0.005)


@cache
def _consensus() -> Results:
    links = [
        {"a": a, "b": b, "bandwidth": show(rate, "bit/s")} for a, b, rate in _GRAPH.edges(data="bandwidth")
    ]
    return run_quietly(
        {
            "network": {"links": links, "latency": "5 ms"},
            "model": {"size": f"{_MESSAGE_BYTES} B"},
            "protocol": {"name": "consensus"},
            "sweep": {"protocol.weights": STRATEGIES},
        }
    )


def _least(column: str, x: str, unit: str, why: str) -> Finding:
    results = _consensus()
    costs = results.summary.set_index("protocol.weights")[column]
    listed = ", ".join(f"{strategy} {cost:.3g}" for strategy, cost in costs.items())
    return Finding(costs.idxmin(), f"In {unit}: {listed}. {why}", _draw(report.disagreement, results, x=x))


def _fewest_iterations() -> Finding:
    why = "`optimal` solves for the weights that shrink the error most."
    return _least("iterations", "iteration", "iterations", why)


def _fewest_seconds() -> Finding:
    why = "A node cannot go on until it has heard from every neighbour, so one slow link paces them all. "
    return _least(
        "time_s", "time", "seconds", f"{why}`fastest` leaves that link unused, and accepts more iterations."
    )


def values_on_graph(strategy: str, iteration: int) -> Figure:
    """Each node's value after so many iterations of x ← Wx, on the graph and as curves."""
    weights = consensus.weights(_GRAPH, strategy, message_size=_MESSAGE_BYTES)
    history = [stream(0, "lesson").permutation([0.0, 10, 30, 60, 80, 120])]
    for _ in range(iteration):
        history.append(weights @ history[-1])
    figure = Figure(figsize=(10, 3.3))
    graph, curves = figure.subplots(1, 2, gridspec_kw={"left": 0, "right": 0.98, "bottom": 0.15, "top": 0.97})
    places, rank = nx.circular_layout(_GRAPH), {node: rank for rank, node in enumerate(_GRAPH)}
    styles = ["-" if weights[rank[a], rank[b]] else ":" for a, b in _GRAPH.edges]
    labels = {node: f"{node}\n{value:.0f}" for node, value in zip(_GRAPH, history[-1], strict=True)}
    colours = {"node_color": history[-1], "cmap": "coolwarm", "vmin": -40, "vmax": 140}
    nx.draw(_GRAPH, places, graph, labels=labels, node_size=1200, style=styles, edgecolors="grey", **colours)
    nx.draw_networkx_edge_labels(_GRAPH, places, {("f", "a"): "slow"}, rotate=False, ax=graph)
    graph.margins(0.12)
    curves.plot(history, ".-", label=list(_GRAPH))
    curves.axhline(history[0].mean(), color="grey", linestyle=":")
    curves.set(xlabel="Iteration", ylabel="Value", xlim=(-0.3, 15.3), ylim=(-15, 130))
    curves.legend(ncols=6, frameon=False, columnspacing=0.8, handlelength=1)
    curves.spines[["top", "right"]].set_visible(False)
    return figure


LESSONS = (
    Lesson(
        "Move the data or move the model?",
        "Ten agencies hold **1 GB** of data between them, and all traffic shares one link into a coordinator. Ten "
        "passes over the data take one machine **1,000 s**. They can send the data and train in one place, or "
        "federate: in each of ten rounds, every agency downloads a **20 MB** model, makes one pass and uploads it.",
        (
            Question(
                "The link carries 10 Mbit/s. Which finishes first?", ("Centralized", "Federated"), _who_wins
            ),
            Question("At what bandwidth do they break even?", tuple(_BREAK_EVENS), _break_even),
            Question(
                "Shrink the model to 2 MB. Where is the break-even now?",
                ("Ten times lower", "Ten times higher", "There is none"),
                _small_model,
            ),
        ),
    ),
    Lesson(
        "Why the formula is too kind",
        "The same ten agencies, with a **2 MB** model and **100 Mbit/s**. Moving the data takes K<sub>n</sub> = 80 s "
        "and training takes K<sub>s</sub> = 1,000 s, so N = 0.08 and M<sub>r</sub> = 0.02. The paper's formula, "
        "(1 + N)/(1/A + M<sub>r</sub>N), promises a speed-up of **10.6×**. It assumes one upload and nothing else.",
        (
            Question(
                "They federate in ten rounds of one pass. What is the speed-up?", tuple(_SPEED_UPS), _rounds
            ),
            Question(
                "Now 100 short rounds, over a satellite with 300 ms of latency?", tuple(_SPEED_UPS), _latency
            ),
            Question(
                "Ten rounds and no latency, but one machine is four times slower?",
                tuple(_SPEED_UPS),
                _slow_site,
            ),
        ),
    ),
    Lesson(
        "One class per agency",
        "Ten agencies share 4,000 handwritten digits, but each has **only one digit**. A small network really trains "
        "here, by plain SGD. On a random split it would get about nine test images in ten right.",
        (
            Question(
                "The model visits each agency in turn (flavor 2). How accurate is it?",
                tuple(_ACCURACIES),
                _forgetting,
            ),
            Question(
                "First give each agency 20 images of every other digit (flavor 3). And now?",
                tuple(_ACCURACIES),
                _exchange,
            ),
            Question(
                "Share nothing, but average after every step (flavor 1). And now?",
                tuple(_ACCURACIES),
                _averaging,
            ),
        ),
    ),
    Lesson(
        "Consensus",
        "Six nodes want the average of their values, with no coordinator. In each iteration, every node swaps a 10 kB "
        "message with its neighbours and takes a weighted mean. Links carry 10 Mbit/s, but the **slow** one carries "
        "100 kbit/s. Move the slider to watch the values meet; a dotted link is unused.",
        (
            Question("Which weights need the fewest iterations?", STRATEGIES, _fewest_iterations),
            Question("Which need the fewest seconds?", STRATEGIES, _fewest_seconds),
        ),
    ),
)
