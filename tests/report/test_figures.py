import io
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

import netsim
from netsim import report
from netsim.errors import InputError
from netsim.report.comparison import Comparison
from netsim.report.figures import style
from netsim.report.gallery import plates

AWKWARD = ["<b>x</b>", "$a_1", "$a$", "_x", "=1+1", "Zürich", r"$\frac$"]


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def evaluations(*curves):
    rows = [
        {
            "run": run,
            "stage": 1,
            "step": step,
            "step_unit": "round",
            "time_s": at,
            "bytes_sent": at,
            "accuracy": value,
        }
        for run, curve in enumerate(curves)
        for step, (at, value) in enumerate(curve, 1)
    ]
    return pd.DataFrame(rows)


@pytest.fixture
def grid(made_up):
    """`flat` takes 10 s and `busy` takes agencies / Mbit/s; `never` misses the target."""
    runs = [
        {"case": case, "network.bandwidth": b * 1e6, "agencies.count": n, "target": 0.9, "accuracy": 0.9}
        | {"time_to_target_s": seconds, "status": "not-reached" if case == "never" else "reached"}
        for b in (1, 10)
        for n in (5, 20)
        for case, seconds in (("flat", 10), ("busy", n / b), ("never", np.nan))
    ]
    return made_up(runs, ["network.bandwidth", "agencies.count", "case"])


def test_other_keys_are_a_stated_slice_and_not_an_average(grid):
    ax = report.time_to_target(grid, key="network.bandwidth", where={"agencies.count": 5})
    assert list(lines(ax)["busy"].get_ydata()) == [5, 0.5]
    assert ax.get_title() == "5 agencies"
    assert ax.get_xlabel() == "Bandwidth (bit/s)"


def test_a_slice_can_be_named_as_the_table_shows_it(grid):
    ax = report.time_to_target(grid, key="agencies.count", where={"network.bandwidth": "10 Mbit/s"})
    assert list(lines(ax)["busy"].get_ydata()) == [0.5, 2]


def test_a_missed_target_is_a_cross_and_has_no_time(grid):
    ax = report.time_to_target(grid, key="network.bandwidth")
    never = lines(ax)["never"]
    (crosses,) = [line for line in ax.lines if line.get_marker() == "x"]
    assert np.isnan(never.get_ydata()).all()
    assert (list(crosses.get_xdata()), crosses.get_color()) == ([1e6, 1e7], never.get_color())
    assert "not reached" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_map_shows_each_winner_in_the_colour_of_its_line(grid):
    drawn = lines(report.time_to_target(grid, key="network.bandwidth"))
    flat, busy = (to_rgb(drawn[name].get_color()) for name in ("flat", "busy"))
    cells = report.winner_map(grid).collections[0].get_array()
    np.testing.assert_allclose(cells, [[busy, busy], [flat, busy]])


def test_a_seed_that_stopped_early_stays_in_the_mean(made_up):
    metrics = evaluations([(1, 0.5), (2, 0.9)], [(1, 0.3), (2, 0.5), (3, 0.7)])
    results = made_up([{"accuracy": 0.9}, {"seed": 1, "accuracy": 0.7}], ["seed"], metrics=metrics)
    curve = lines(report.learning_curves(results))["synchronized"]
    np.testing.assert_allclose(curve.get_xydata(), [[1, 0.4], [2, 0.7], [3, 0.8]])


def test_a_diverged_seed_is_named_and_left_out_of_the_curve(made_up):
    runs = [{"accuracy": 0.9}, {"seed": 1, "status": "diverged"}]
    results = made_up(runs, ["seed"], metrics=evaluations([(1, 0.5), (2, 0.9)], [(1, 0.1)]))
    curve = lines(report.learning_curves(results))["synchronized (1 of 2 diverged)"]
    assert list(curve.get_ydata()) == [0.5, 0.9]


def test_a_competitor_that_diverged_at_once_is_still_in_the_legend(made_up):
    runs = [{"case": "a", "accuracy": 0.9}, {"case": "b", "status": "diverged"}]
    ax = report.learning_curves(made_up(runs, ["case"], metrics=evaluations([(1, 0.5), (2, 0.9)])))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b (diverged)"]


def test_disagreement_folds_into_a_geometric_mean(made_up):
    convergence = [
        (0, 1, 0, 0, 1),
        (0, 1, 1, 2, 1e-2),
        (1, 1, 0, 0, 1),
        (1, 1, 1, 4, 1e-4),
        (1, 1, 2, 8, 1e-8),
    ]
    results = made_up([{}, {"seed": 1}], ["seed"], convergence=convergence)
    curve = lines(report.disagreement(results, x="time"))["synchronized"]
    np.testing.assert_allclose(curve.get_xydata(), [[0, 1], [3, 1e-3]])


def test_seconds_per_batch_allow_for_batches_that_were_not_evaluated(made_up):
    metrics = evaluations([(2, 0.5), (11, 0.9)]).assign(step=[1, 4], step_unit="batch", iterations=7)
    curve = lines(report.per_batch(made_up([{}], metrics=metrics), y="seconds"))["synchronized"]
    np.testing.assert_allclose(curve.get_xydata(), [[1, 2], [4, 3]])


def test_the_formula_is_a_line_and_the_simulation_is_points(made_up):
    runs = [
        {"network.bandwidth": 1e6 / n, "n_ratio": n, "model_ratio": 0.01, "agencies": 10, "speedup": 3 * n}
        for n in (1, 10)
    ]
    line, points, _ = report.speedup_curves(made_up(runs, ["network.bandwidth"])).lines
    n, predicted = line.get_xydata().T
    np.testing.assert_allclose(predicted, (1 + n) / (0.1 + 0.01 * n))
    np.testing.assert_allclose(points.get_xydata(), [[1, 3], [10, 30]])


def test_the_waterfall_steps_from_the_formula_to_the_simulation(made_up):
    audit = [(0, "formula", 8, 8), (0, "download", -3, 5), (0, "own share", 1, 6), (0, "simulated", 0, 6)]
    ax = report.audit_waterfall(made_up([{"speedup": 6}], audit=audit))
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 8), (8, -3), (5, 1), (0, 6)]


def test_a_gain_on_the_way_to_the_target_is_from_fewer_passes(made_up):
    steps = [
        (0, "formula", 0, 4),
        (0, "simulated", 0, 4),
        (0, "more passes", 1, 5),
        (0, "to the target", 0, 5),
    ]
    ax = report.audit_waterfall(made_up([{}], audit=steps))
    assert ax.get_yticklabels()[2].get_text() == "fewer passes"


def test_a_point_that_some_seeds_missed_is_drawn_hollow_and_off_the_line(made_up):
    runs = [
        {"network.bandwidth": b, "seed": seed, "target": 0.9, "accuracy": 0.9, "time_to_target_s": time}
        | {"status": "reached" if time > 0 else "not-reached"}
        for b, times in ((1e6, (4, 6, np.nan)), (1e7, (1, 2, 3)))
        for seed, time in enumerate(times)
    ]
    ax = report.time_to_target(made_up(runs, ["network.bandwidth", "seed"]), key="network.bandwidth")
    line, hollow = ax.lines
    np.testing.assert_array_equal(line.get_ydata(), [np.nan, 2])
    assert (hollow.get_xydata().tolist(), hollow.get_markerfacecolor()) == ([[1e6, 5]], "white")
    assert [segment[:, 1].tolist() for segment in ax.collections[0].get_segments()] == [[4, 6], [1, 3]]


def test_the_map_names_those_who_tie(made_up):
    runs = [
        {"case": case, "network.bandwidth": b, "agencies.count": n, "time_s": time}
        for b in (1e6, 1e7)
        for n in (2, 4)
        for case, time in (("a", 1), ("b", 1), ("c", 2))
    ]
    ax = report.winner_map(made_up(runs, ["network.bandwidth", "agencies.count", "case"]))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a and b (tied)"]


def test_a_column_that_a_protocol_records_is_not_taken_for_the_runs_metric(made_up):
    metrics = evaluations([(1, 0.5), (2, 0.9)]).assign(rmse=7.0)
    ax = report.learning_curves(made_up([{"accuracy": 0.9}], metrics=metrics))
    assert (ax.get_ylabel(), list(ax.lines[0].get_ydata())) == ("Test accuracy (%)", [0.5, 0.9])


def test_panels_share_their_scales(made_up):
    runs = [{"network.bandwidth": b, "accuracy": 0.9} for b in (1e6, 1e7, 1e8)]
    metrics = evaluations([(100, 0.2), (200, 0.9)], [(10, 0.5), (20, 0.9)], [(1, 0.5), (2, 0.9)])
    study = Comparison(made_up(runs, ["network.bandwidth"], metrics=metrics))
    (plate,) = [plate for plate in plates(study) if plate.name == "accuracy-vs-time"]
    ((scale, (low, high), _),) = {
        (ax.get_xscale(), ax.get_xlim(), ax.get_ylim()) for ax in plate.draw()[0].axes
    }
    assert (len(plate.panels), scale, low < 1, high > 200) == (3, "log", True, True)


def test_every_setting_has_a_panel_or_the_caption_says_how_many_do(made_up):
    runs = [
        {"network.bandwidth": 1e6 * b, "agencies.count": n, "time_s": n / b}
        for b in range(1, 21)
        for n in range(1, 7)
    ]
    found = {
        plate.name: plate
        for plate in plates(Comparison(made_up(runs, ["network.bandwidth", "agencies.count"])))
    }
    assert len(found["time-vs-network.bandwidth"].panels) == 6
    assert "Only 3 of 20 settings are drawn" in found["time-vs-agencies.count"].caption


def test_of_many_agencies_the_timeline_shows_those_that_worked(declared):
    results = netsim.run(declared({"name": "synchronized", "rounds": 2, "fraction": 0.1}, 100))
    hub, *rows = [label.get_text() for label in report.timeline(results).get_yticklabels()]
    assert (hub, len(rows)) == ("hub", 15)
    assert set(rows) <= set(results.compute["node"])


def test_a_large_star_keeps_its_hub_and_the_machine_that_was_waited_for(declared):
    # Theirs are the least busy of 61 links.
    network = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "1 Tbit/s"}
    slow = {"agencies.site.a60.compute": "1 samples/s", "agencies.site.a60.bandwidth": "1 Gbit/s"}
    results = netsim.run(declared({"name": "one-shot"}, 60, network=network), overrides=slow)
    assert {"hub", "a60"} <= {text.get_text() for text in report.network_map(results).texts}


def test_a_curve_shows_round_the_edges_of_its_double(made_up):
    runs = [
        {"case": case, "network.bandwidth": rate, "time_s": seconds / rate}
        for case, seconds in (("under", 8), ("over", 8), ("apart", 9))
        for rate in (1, 2)
    ]
    ax = report.time_to_target(made_up(runs, ["case", "network.bandwidth"]), key="network.bandwidth")
    under, over, apart = (line.get_linewidth() for line in ax.lines)
    assert under > over == apart


def test_computing_shows_through_the_messages_that_overlap_it(made_up):
    results = made_up(
        [{}],
        transfers=[(0, *ends, "model", 1, 0, 10, "delivered") for ends in ("ab", "ba")],
        compute=[(0, "a", "train", 0, 10, "done")],
        sites=[(0, name, "agency", 1, 1, 10) for name in "ab"],
    )
    top = max(report.timeline(results).collections, key=lambda bars: bars.get_zorder())
    assert to_hex(top.get_facecolor()[0]) == style.GREEN.lower()


def test_a_timeline_is_not_cut_short_by_a_sliver(declared):
    ax = report.timeline(netsim.run(declared({"name": "synchronized", "rounds": 21, "local_epochs": 1})))
    assert ax.get_xlim() == (0, 21 * 4)


def test_a_timeline_includes_a_wait_after_the_last_job(made_up):
    jobs, sites = [(0, "a", "train", 0, 9, "done")], [(0, "a", "agency", 1, 1, 9)]
    results = made_up([{"time_s": 12.0}], compute=jobs, sites=sites)
    assert report.timeline(results).get_xlim() == (0, 12)
    assert "the first 5 s of 12 s" in report.timeline(results, until=5).get_title()


def test_the_map_of_measured_paths_has_only_the_sites_and_routes_in_use(declared, tmp_path):
    rows = [f"r{a},r{b},{10 + a + b}" for a in range(30) for b in range(a)]
    (tmp_path / "rtt.csv").write_text("\n".join(["src,dst,rtt_ms", *rows]), encoding="utf-8")
    scenario = declared(
        {"name": "one-shot"},
        agencies={"names": ["r1", "r7", "r20"], "compute": "300 samples/s"},
        network={"file": str(tmp_path / "rtt.csv"), "bandwidth": "8 Mbit/s"},
        coordinator={"node": "r0"},
    )
    ax = report.network_map(netsim.run(scenario))
    assert len(ax.collections[0].get_segments()) == 3
    assert {text.get_text() for text in ax.texts} == {"r0", "r1", "r7", "r20"}


def test_a_thousand_agencies_become_a_stated_sample_that_keeps_the_slowest(made_up):
    names = [f"a{i}" for i in range(1000)]
    jobs = [(0, name, "train", 0, 9 if name == "a617" else 1, "done") for name in names]
    ax = report.timeline(made_up([{}], compute=jobs, sites=[(0, name, "agency", 1, 1, 1) for name in names]))
    rows = [label.get_text() for label in ax.get_yticklabels()]
    assert rows[0] == "a617"
    assert f"{len(rows)} of 1,000 sites" in ax.get_title()


def test_names_are_drawn_as_typed(made_up):
    results = made_up(
        [{"case": name, "accuracy": 0.5} for name in AWKWARD],
        ["case"],
        metrics=evaluations(*[[(1, 0.5)]] * len(AWKWARD)),
        classes=[(run, name, 0.5) for run in range(len(AWKWARD)) for name in AWKWARD],
        compute=[(0, name, "train", 0, 1, "done") for name in AWKWARD],
        sites=[(0, name, "agency", 1, 1, 1) for name in [*AWKWARD, "hub"]],
        links=[(0, "hub", name, 8, 0, 1, 0.5) for name in AWKWARD],
    )
    figures = [report.learning_curves, report.time_to_target, report.class_accuracy, report.timeline]
    for draw in [*figures, report.network_map]:
        figure, svg = Figure(), io.StringIO()
        assert draw(results, figure.subplots()).figure is figure
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg, format="svg")
        for name in AWKWARD:
            assert f">{escape(name)}</text>" in svg.getvalue(), (draw.__name__, name)


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        ("time_to_target", {"key": "network.bandwith"}, "did you mean `network.bandwidth`"),
        ("time_to_target", {"where": {"agencies.count": 7}}, "choose from 5, 20"),
        ("learning_curves", {"x": "byte"}, "did you mean `bytes`"),
        ("timeline", {}, "output.trace"),
        ("speedup_curves", {}, "compare with centralized"),
        ("per_batch", {}, "iterations per batch"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(grid, draw, options, message):
    with pytest.raises(InputError, match=message):
        getattr(report, draw)(grid, **options)
