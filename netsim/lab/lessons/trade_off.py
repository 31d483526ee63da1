"""Lessons 1 and 2: when it pays to federate, and what the paper's formula leaves out."""

from functools import partial
from typing import Any

import numpy as np

from netsim.lab.lessons.parts import Chart, Lesson, Question, line, lines, log_axis, nearest, timeline
from netsim.lab.reading import break_even, plain, run, spans
from netsim.results.results import Results
from netsim.units import show

_TERMS = {
    "Agency": "A site that holds part of the data, such as a hospital.",
    "Coordinator": "The site in the middle. All the agencies share one link to it.",
    "Bandwidth": "The bits that the link carries in a second. A byte (B) is 8 bits.",
    "Pass": "Training once on every sample of the data.",
    "Centralized": "The agencies send their data, and the coordinator trains on it.",
    "Federated": "The data stays. In each <b>round</b>, every agency downloads the model, trains it and uploads it.",
}
_TEN_ROUNDS = {"name": "synchronized", "rounds": 10, "local_epochs": 1}
_SPEED_UPS = {"About 10×": 10.0, "About 8×": 8.0, "About 5×": 5.0, "Between 2× and 3×": 2.5}
_BANDWIDTH_TICKS = {rate: show(rate, "bit/s") for rate in (1e6, 1e7, 1e8, 1e9)}


def _race(model: str, bandwidth: str, sweep: dict | None = None, **federated: Any) -> Results:
    """Ten agencies with 1 GB of data between them, on which ten passes take one machine 1,000 s."""
    cases = [
        {"label": "Centralized", "protocol": {"name": "centralized", "epochs": 10}},
        {"label": "Federated", "protocol": federated or _TEN_ROUNDS},
    ]
    return run(
        {
            "agencies": {"count": 10, "compute": "100 samples/s"},
            "network": {"bandwidth": bandwidth},
            "data": {"samples": 10_000, "sample_size": "100 kB"},
            "model": {"size": model},
            "training": {"batch_size": 100},
            "sweep": {"case": cases} | (sweep or {}),
        }
    )


def data_or_model() -> Lesson:
    results = _race("20 MB", "10 Mbit/s")
    central, federated = results.summary.itertuples()
    doing = spans(results)
    even, large_chart, _ = _over_bandwidth("20 MB")
    small_even, small_chart, small_sent = _over_bandwidth("2 MB")
    assert even
    return Lesson(
        "Data or model",
        "Move the data or move the model?",
        _TERMS | {"Break-even": "The bandwidth at which both sides take as long."},
        "Ten agencies hold <b>1 GB</b> of data between them. Ten passes take one machine <b>1,000 s</b>. "
        "Federated learning makes them in ten rounds of one pass, with a <b>20 MB</b> model.",
        [
            Question(
                "The bandwidth is 10 Mbit/s. Which side finishes first?",
                (central.case, federated.case),
                min(central, federated, key=lambda side: side.time_s).case,
                f"Centralized takes {central.time_s:,.0f} s and federated {federated.time_s:,.0f} s. The model goes "
                f"down and up for every agency in every round: {show(federated.bytes_sent, 'B')} in all, against "
                f"{show(central.bytes_sent, 'B')} of data.",
                timeline(
                    "Where the time goes", {side.case: doing[side.run] for side in (central, federated)}
                ),
            ),
            Question(
                "Where is the break-even?",
                *nearest(even, {"About 15 Mbit/s": 15e6, "About 27 Mbit/s": 27e6, "About 100 Mbit/s": 100e6}),
                f"The lines cross at {show(even, 'bit/s')}. Below that centralized wins, and above it federated wins. "
                "Federated saves nine tenths of the training time but sends more, so the break-even is where the "
                "extra bits take as long as the seconds saved.",
                large_chart,
            ),
            Question(
                "Shrink the model to 2 MB. Where is the break-even now?",
                ("Ten times lower", "Ten times higher", "There is none"),
                "Ten times lower" if small_even else "There is none",
                f"Federated now sends {show(small_sent, 'B')}, which is less than the data. It saves on sending and "
                "on training too, so it wins at every bandwidth.",
                small_chart,
            ),
        ],
    )


def _over_bandwidth(model: str) -> tuple[float | None, Chart, float]:
    """The break-even, its chart, and the bytes that the federated side sends."""
    rates = {"from": "1 Mbit/s", "to": "1 Gbit/s", "points": 13, "scale": "log"}
    summary = _race(model, "1 Mbit/s", {"network.bandwidth": rates}).summary
    times = summary.pivot(index="network.bandwidth", columns="case", values="time_s")
    series = [line(side, times.index, times[side]) for side in times]
    if even := break_even(times.index, times["Federated"] - times["Centralized"]):
        there = np.interp(-1 / even, -1 / times.index, times["Centralized"])
        series.append(line("Break-even", [even], [float(there)], "marks"))
    seconds = log_axis("Time (seconds)", {time: plain(time) for time in (1e2, 1e3, 1e4, 1e5)})
    chart = lines(
        f"Ten passes with a {model} model", log_axis("Bandwidth", _BANDWIDTH_TICKS), seconds, *series
    )
    return even, chart, summary.query("case == 'Federated'")["bytes_sent"].max()


def kind_formula() -> Lesson:
    small = partial(_race, "2 MB", "100 Mbit/s")
    once, rounds = small(name="one-shot", local_epochs=10), small()
    short: dict[str, Any] = {"name": "synchronized", "rounds": 100, "local_steps": 1}
    satellite = small({"network.latency": ["0 ms", "300 ms"]}, **short)
    slow = small({"agencies.site.a10.compute": ["25 samples/s"]})
    promised, assumed = once.summary.iloc[1], {"Formula": spans(once)[1]}
    prompt, delayed = satellite.summary.query("case == 'Federated'").sort_values("time_s").itertuples()
    training = satellite.sites.query(f"run == {delayed.run} and node == 'a1'")["compute_s"].item()
    totals = {
        "Training": [[0, training]],
        "Sending models": [[training, prompt.time_s]],
        "Latency": [[prompt.time_s, delayed.time_s]],
    }

    def question(prompt: str, results: Results, why: str, chart: Chart) -> Question:
        row = results.summary.query("case == 'Federated'").nlargest(1, "time_s").iloc[0]
        return Question(
            prompt,
            *nearest(row["speedup"], _SPEED_UPS),
            f"Federated takes {row['time_s']:.0f} s: a speed-up of {row['speedup']:.2f}×, where the formula says "
            f"{promised['speedup_formula']:.1f}×. {why}",
            chart,
        )

    return Lesson(
        "The formula",
        "Why the formula is too kind",
        _TERMS
        | {
            "Latency": "A delay that is added to each message, however small it is.",
            "Speed-up": "Centralized time divided by federated time.",
        },
        "There are <i>A</i> = 10 agencies, a <b>2 MB</b> model and <b>100 Mbit/s</b> of bandwidth. Sending the data "
        f"takes {plain(promised['k_n_s'])} s and ten passes take one machine {plain(promised['k_s_s'])} s, a ratio of "
        f"<i>N</i> = {plain(promised['n_ratio'])}. The model's size over one agency's data is <i>M<sub>r</sub></i> = "
        f"{plain(promised['model_ratio'])}. The formula of Verma et al., "
        '<span class="whole">(1 + <i>N</i>) / (1/<i>A</i> + <i>M<sub>r</sub></i> <i>N</i>),</span> promises a '
        f"speed-up of <b>{promised['speedup_formula']:.1f}×</b>. It assumes that each agency trains, uploads its "
        "model once, and does nothing else.",
        [
            question(
                "They make ten rounds of one pass. What is the speed-up?",
                rounds,
                "The formula has the models cross the link once, and here they cross it twenty times.",
                timeline("Where the time goes", assumed | {"Ten rounds": spans(rounds)[1]}),
            ),
            question(
                "Now the same training in 100 short rounds, over a satellite with 300 ms of latency?",
                satellite,
                "The models cross the link 200 times. Each time they pay for their bytes, and for the latency too.",
                timeline("The time of all rounds, added up", assumed | {"100 rounds": totals}),
            ),
            question(
                "Ten rounds and no latency, but one agency's machine is four times slower?",
                slow,
                "Every round waits for the slow agency, while nine machines stand idle.",
                timeline(
                    "Where the time goes",
                    assumed | {"Slow\nagency": spans(slow, "a10")[1], "Each other\nagency": spans(slow)[1]},
                ),
            ),
        ],
    )
