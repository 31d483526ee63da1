import math
import subprocess
import sys

import pandas as pd
import pytest

from netsim import report


def reached(case, seconds, **rest):
    return {
        "case": case,
        "status": "reached",
        "target": 0.9,
        "accuracy": 0.91,
        "time_to_target_s": seconds,
        **rest,
    }


def missed(case, **rest):
    return {"case": case, "status": "not-reached", "target": 0.9, "accuracy": 0.5, **rest}


def test_the_winner_is_first_to_the_target_and_not_first_to_finish(made_up):
    runs = [reached("slow", 6, time_s=7), reached("quick", 2, time_s=50), missed("hasty", time_s=1)]
    sentences = report.answer(made_up(runs, ["case"]))
    assert sentences == [
        "quick was fastest to 90% accuracy, in 2 s; next was slow, in 6 s, or 3 times as long.",
        "hasty fell short, and ended after 1 s with 50.0% accuracy.",
    ]
    assert list(report.table(made_up(runs, ["case"]))["won"]) == ["", "yes", ""]


@pytest.mark.parametrize(
    ("metric", "quick", "slow", "winner"),
    [
        ("accuracy", 0.5, 0.98, False),
        ("accuracy", 0.98, 0.995, False),
        ("accuracy", 0.8, 0.81, True),
        ("accuracy", 0.98, 0.5, True),
        ("rmse", 4.5, 4.0, False),
        ("rmse", 4.1, 4.0, True),
    ],
)
def test_with_no_target_a_clearly_worse_model_does_not_win_by_ending_first(
    made_up, metric, quick, slow, winner
):
    runs = [{"case": "quick", "time_s": 1, metric: quick}, {"case": "slow", "time_s": 25, metric: slow}]
    results = made_up(runs, ["case"])
    opening = (
        "quick was fastest to finish" if winner else "There is no winner, since the runs end at different"
    )
    assert report.answer(results)[0].startswith(opening)
    assert ("won" in report.table(results)) == winner


def test_a_model_that_is_no_better_than_a_constant_is_called_so_and_wins_nothing(made_up):
    runs = [
        {"case": case, "time_s": seconds, "accuracy": accuracy, "constant_score": 0.9}
        for case, seconds, accuracy in (("lazy", 1, 0.9), ("keen", 5, 0.91))
    ]
    first, second = report.answer(made_up(runs, ["case"]))
    assert first.startswith("There is no winner")
    assert second == "The model of lazy is no better than a constant guess, which gets 90% accuracy."
    assert len(report.answer(made_up([{"rmse": 2.9, "constant_score": 3}]))) == 1
    assert "no better" in report.answer(made_up([{"rmse": 3.1, "constant_score": 3}]))[1]
    assert "meets that target too" in report.answer(made_up([reached("a", 1, constant_score=0.9)]))[1]


def test_in_a_budget_of_time_the_best_model_wins(made_up):
    runs = [
        {"case": case, "seed": seed, "until_s": 600, "time_s": seconds, "rmse": rmse + seed}
        for case, seconds, rmse in (("early", 20, 5), ("steady", 600, 4))
        for seed in range(3)
    ]
    assert report.answer(made_up(runs, ["case", "seed"]))[0] == (
        "Within 10 min, steady was best, with RMSE 5 (4–6); next was early, with RMSE 6 (5–7)."
    )
    untrained = made_up([{"case": case, "until_s": 600, "time_s": 600} for case in "ab"], ["case"])
    assert report.answer(untrained) == ["Nothing was trained, so there is no best model after 10 min."]


def test_a_users_metric_may_have_any_name_and_direction(made_up):
    runs = [
        {"case": case, "seed": seed, "until_s": 1, "score": value - seed}
        for case, value in (("worse", -9), ("better", -2))
        for seed in range(2)
    ]
    results = made_up(runs, ["case", "seed"])
    results.manifest["metrics"] = {"score": True, "loss": None}
    assert "better was best, with score -2.5 (-3 to -2)" in report.answer(results)[0]
    assert list(report.means(results)["score"]) == [-9.5, -2.5]


def test_the_worst_site_stands_beside_the_mean(made_up):
    sites = pd.DataFrame({"run": 0, "node": ["x", "y"], "role": "agency", "accuracy": [0.9, 0.6]})
    results = made_up(
        [{"accuracy": 0.8, "mean_site_accuracy": 0.75, "worst_site_accuracy": 0.6}], sites=sites
    )
    assert report.answer(results)[1].endswith(
        "75.0% accuracy on average, and 60.0% accuracy at the worst, y."
    )
    assert report.table(results)[["mean site", "worst site"]].to_numpy().tolist() == [["75.0%", "60.0%"]]


def test_a_small_model_that_stands_in_for_a_large_one_is_the_second_thing_said(made_up):
    run = {"accuracy": 0.8, "constant_score": 0.8, "trained_bytes": 2e5, "model_bytes": 14e9}
    assert report.answer(made_up([run]))[1].startswith(
        "A model of 200 kB was trained and charged as one of 14 GB"
    )


def test_local_is_a_baseline_and_never_the_winner(made_up):
    runs = [reached("alone", 1, protocol="local"), reached("a", 5), reached("b", 10)]
    sentences = report.answer(made_up(runs, ["case"]))
    assert sentences[0].startswith("a was fastest")
    assert "The baseline, each agency alone (alone), reached 90% accuracy in 1 s." in sentences


def test_a_competitor_that_reaches_the_target_with_only_some_seeds_has_no_time(made_up):
    runs = [reached("lucky", 1), missed("lucky", seed=1), reached("sure", 8), reached("sure", 8, seed=1)]
    results = made_up(runs, ["case", "seed"])
    assert report.answer(results)[:2] == [
        "Only sure reached 90% accuracy with every seed, in 8 s.",
        "lucky reached 90% accuracy with 1 of 2 seeds, in 1 s.",
    ]
    assert list(report.table(results)["to target"]) == ["1 of 2 not reached", "8 s"]


@pytest.mark.parametrize(
    ("column", "values", "header", "cell"),
    [
        ("time_s", [10, 12, 14], "time", "12 s (10–14)"),
        ("time_s", [30, 60, 2610], "time", "15 min (0.5–43.5)"),
        ("time_s", [0.001, 0.002, 0.9], "time", "301 ms (1–900)"),
        ("accuracy", [0.7, 1, 1], "accuracy", "90.0% (70.0–100.0)"),
    ],
)
def test_spread_is_the_runs_own_range(made_up, column, values, header, cell):
    results = made_up([{"seed": seed, column: value} for seed, value in enumerate(values)], ["seed"])
    assert report.table(results)[header].item() == cell
    assert report.answer(results)[-1].endswith("over 3 seeds, with the lowest and the highest in brackets.")


def test_a_diverged_seed_is_shown_and_is_in_no_mean(made_up):
    runs = [
        {"accuracy": 0.9},
        {"seed": 1, "status": "diverged", "reason": "NaN", "time_s": 1, "accuracy": 0.1},
    ]
    results = made_up(runs, ["seed"])
    row = report.table(results).iloc[0]
    assert (row["status"], row["time"], row["accuracy"]) == ("1 of 2 diverged", "10 s", "90.0%")
    *_, failure, spread = report.answer(results)
    assert failure == "1 of 2 runs diverged, namely run 1 (synchronized, seed 1): NaN."
    assert "over those of the 2 seeds that ran to their end" in spread


def test_a_change_of_winner_that_was_not_timed_again_is_given_by_the_swept_values(made_up):
    # 1 + 100/b against 4 + 10/b, with b in Mbit/s: they cross at 30.
    runs = [
        {"case": case, "network.bandwidth": b * 1e6, "time_s": fixed + moved / b}
        for b in (1000, 1, 100, 10)
        for case, fixed, moved in (("central", 1, 100), ("federated", 4, 10))
    ]
    sentences = report.answer(made_up(runs, ["network.bandwidth", "case"]))
    assert "As bandwidth grows, federated wins up to 10 Mbit/s; central wins from 100 Mbit/s up." in sentences


def test_each_rival_has_its_own_break_even_against_centralized(made_up):
    # 10 s against 1 + 45/b and 1 + 450/b, with b in Mbit/s: even at 5 and at 50.
    runs = [
        {"case": case, "protocol": protocol, "network.bandwidth": b * 1e6, "time_s": fixed + moved / b}
        for b in (1, 10, 100)
        for case, protocol, fixed, moved in (
            ("central", "centralized", 10, 0),
            ("plain", "synchronized", 1, 45),
            ("encrypted", "synchronized", 1, 450),
        )
    ]
    assert report.answer(made_up(runs, ["network.bandwidth", "case"]))[-1] == (
        "Against central, as bandwidth grows, plain pulls ahead between 1 Mbit/s and 10 Mbit/s; "
        "encrypted pulls ahead between 10 Mbit/s and 100 Mbit/s."
    )


def test_the_bandwidth_that_is_enough_is_named(made_up):
    # 10 + 50/b is within a tenth of its 10.005 s from 50 Mbit/s on.
    runs = [{"network.bandwidth": 10.0**power, "time_s": 10 + 5e7 / 10**power} for power in range(6, 11)]
    assert report.answer(made_up(runs, ["network.bandwidth"]))[-1].endswith("is 100 Mbit/s for synchronized.")


def test_what_privacy_costs_is_set_beside_what_it_buys(made_up):
    runs = [reached("plain", 1), reached("noisy", 2, accuracy=0.9, epsilon=4.85)]
    assert report.answer(made_up(runs, ["case"]))[1].endswith(
        "ε = 4.85 for noisy, with 90.0% accuracy; with no noise, plain has 91.0% accuracy."
    )


def test_a_tie_is_called_a_tie(made_up):
    runs = [{"case": case, "agencies.count": n} for case in ("Adam", "SGD") for n in (2, 4)]
    first, last = report.answer(made_up(runs, ["case", "agencies.count"]))
    assert first == "With 4 agencies, Adam and SGD tied, in 10 s."
    assert last == "In both settings, Adam and SGD tie."


def race(made_up, **times):
    runs = [
        {"case": case, "seed": seed, "time_s": time}
        for case in times
        for seed, time in enumerate(times[case])
    ]
    return made_up(runs, ["case", "seed"])


def test_a_lead_that_one_seed_of_three_reverses_is_too_close_to_call(made_up):
    results = race(made_up, central=(13, 14, 15.6), federated=(12, 16, 20.3), slow=(130, 140, 150))
    assert report.answer(results)[0] == (
        "It is too close to call which was fastest to finish: central in 14.2 s (13–15.6) and "
        "federated in 16.1 s (12–20.3); federated was ahead with 1 of 3 seeds."
    )
    assert list(report.table(results)["won"]) == ["close", "close", ""]


def test_seeds_that_differ_more_than_the_competitors_do_still_show_a_winner(made_up):
    results = race(made_up, plain=(1, 10, 100), optimal=(0.51, 6.2, 55), fastest=(0.51, 6.2, 55))
    first, second, _ = report.answer(results)
    assert first.startswith("optimal and fastest tied for fastest to finish")
    assert second == "Seed by seed, optimal took 0.51 to 0.62 of the time of plain."
    assert report.table(results)["over the fastest"][0] == "1.8× (1.61–1.96)"


@pytest.mark.parametrize(("third", "mark"), [(3.9, "yes"), (4.1, "close")])
def test_a_lead_counts_by_students_paired_test(made_up, third, mark):
    # The logarithms of the ratios are 1, 1 and x, so t = (2 + x) / (x - 1). It passes 2.92 below x = 2.56.
    logs = (1, 1, 2.56 * third / 4)
    assert report.table(race(made_up, a=(1, 1, 1), b=[math.exp(x) for x in logs]))["won"][0] == mark


def test_a_rival_that_was_faster_with_some_seeds_is_not_said_to_have_lost_outright(made_up):
    runs = [reached(case, time, seed=seed) for case, time in (("a", 5), ("b", 9)) for seed in (0, 1)]
    results = made_up([*runs, reached("c", 1), missed("c", seed=1)], ["case", "seed"])
    assert (
        "a was fastest to 90% accuracy, of those that got there with every seed," in report.answer(results)[0]
    )


def test_the_table_comes_as_numbers_and_as_latex(made_up):
    results = race(made_up, **{"R&D_1 $x$ 5% [a] <\\>": (1, 3), "slow": (10, 30)})
    means = report.means(results)
    assert means[["time_s", "time_s_low", "time_s_high", "won"]].to_numpy().tolist() == [
        [2, 1, 3, "yes"],
        [20, 10, 30, ""],
    ]
    *_, winner, loser, _, _ = report.latex(results).splitlines()
    assert winner.startswith(
        r"\textbf{R\&D\_1 \$x\$ 5\% {[}a{]} \textless{}\textbackslash{}\textgreater{}} & "
    )
    assert loser == r"slow &  & 20 s (10--30) & 1 MB \\"


def test_a_swept_table_names_its_competitors_by_what_tells_them_apart(made_up):
    runs = [
        {"protocol": "centralized", "protocol.epochs": 3},
        {"protocol.local_steps": 1},
        {"protocol.local_steps": 5},
    ]
    rows = report.table(made_up(runs, ["protocol", "protocol.epochs", "protocol.local_steps"]))
    assert list(rows["protocol"]) == [
        "centralized",
        "synchronized, local steps 1",
        "synchronized, local steps 5",
    ]


def test_data_sets_with_different_metrics_keep_their_own(made_up):
    runs = [{"data.name": "g50c", "accuracy": 0.94}, {"data.name": "ccpp", "rmse": 4.27}]
    rows = report.table(made_up(runs, ["data.name"]))
    assert list(rows["accuracy / RMSE"]) == ["94.0%", "4.27"]


def test_cases_that_are_data_sets_do_not_race_each_other(made_up):
    runs = [
        {"case": name.upper(), "data.name": name, "protocol.weights": weights, "time_s": size * cost}
        for name, size in (("g50c", 1), ("ccpp", 10))
        for weights, cost in (("metropolis", 3), ("optimal", 2))
    ]
    sentences = report.answer(made_up(runs, ["case", "protocol.weights"]))
    assert sentences[0].startswith("With G50C, optimal was fastest")
    assert sentences[-1] == "In both settings, optimal wins."


@pytest.fixture
def one_round(made_up):
    """The far agency receives for 3 s, trains for 2 s and sends for 3 s. The near one is done by 4 s."""

    def build(end):
        legs = {"near": (1, 3, 4), "far": (3, 5, 8)}
        return made_up(
            [{"time_s": end}],
            transfers=[
                (0, "hub", name, "model", 1, 0, got, "delivered") for name, (got, _, _) in legs.items()
            ]
            + [
                (0, name, "hub", "update", 1, done, back, "delivered")
                for name, (_, done, back) in legs.items()
            ]
            + [(0, "x", "y", "traffic", 1, 0, 8, "delivered")],
            compute=[(0, name, "train", got, done, "done") for name, (got, done, _) in legs.items()],
            sites=[
                (0, "hub", "coordinator", 0, 1, 0),
                (0, "near", "agency", 1, 1, 2),
                (0, "far", "agency", 1, 1, 2),
            ],
            links=[(0, "hub", "near", 8, 0, 1, 0.125), (0, "hub", "far", 8, 0, 1, 0.375)],
        )

    return build


def test_where_a_runs_time_went_is_its_critical_path(one_round):
    assert report.answer(one_round(8))[1] == "It spent its time on moving models (75%) and training (25%)."


def test_time_in_which_nothing_happens_is_counted_as_such(one_round):
    assert "standing idle (20%)" in report.answer(one_round(10))[1]


def test_those_who_never_contributed_are_named(made_up):
    runs = [{"case": "wait"}, {"case": "drop", "absent": "a3, a7"}]
    assert "Never contributed under drop: a3, a7." in report.answer(made_up(runs, ["case"]))


def test_the_words_of_a_small_run_need_neither_matplotlib_nor_numba(declared):
    scenario = declared({"name": "synchronized", "rounds": 100}, 4)
    code = (
        "import sys, netsim; from netsim.report import answer, notebook_html, perfetto, table;"
        f"assert 'TCP' in notebook_html(netsim.run({scenario}));"
        "sys.exit(bool({'matplotlib', 'numba'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_reason_that_asks_a_question_gets_no_full_stop(made_up):
    results = made_up([{"status": "failed", "reason": "did you mean `a1`?", "time_s": float("nan")}])
    assert report.answer(results)[-1].endswith("did you mean `a1`?")
