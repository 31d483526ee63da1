"""The featured run of a study on the ideal transport, timed again over TCP."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from netsim.engine import Tcp
from netsim.federation.cache import Answers
from netsim.results.results import Results
from netsim.study.points import Point
from netsim.study.simulate import simulate

MOST_MESSAGES = 20_000
"""Beyond this, one sentence of the answer would take longer than the study."""


def time_over_tcp(
    points: Sequence[Point], messages: Mapping[int, int], answers: Answers, results: Results
) -> dict[str, float]:
    """The `run` and its `time_s`, to the target if it reached one. Empty if only training again could tell."""
    from netsim.report.comparison import BROKEN, Comparison

    featured = Comparison.of(results).run(None)
    point = points[featured["run"]]
    small = 0 < messages.get(point.run, 0) <= MOST_MESSAGES
    if point.scenario.network.transport == "tcp" or featured["status"] in BROKEN or not small:
        return {}
    setup, raced = point.prepared(), featured["status"] == "reached"
    layout = replace(setup.layout, tcp=Tcp(server=setup.layout.coordinator))
    setup = replace(setup.stopping_at_target(raced), layout=layout)
    run = simulate(setup, point.scenario.traffic, answers, timing_only=point.timing_only, may_train=False)
    if run.error or raced != bool(run.record.reached):
        return {}
    return {
        "run": point.run,
        "time_s": run.record.reached["time_s"] if run.record.reached else run.simulation.env.now,
    }
