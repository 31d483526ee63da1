import itertools

import pytest

import netsim
from netsim.formula import Star, speedup


def both_sides(federated, agencies=10, bandwidth=80e6, latency=0.0, model=1e6):
    """1 GB of data that takes 50 s to train on."""
    return {
        "agencies": {"count": agencies, "compute": "24 samples/s"},
        "network": {"bandwidth": f"{bandwidth} bit/s", "latency": f"{latency} s"},
        "data": {"samples": 1200, "sample_size": f"{1e9 / 1200} B"},
        "model": {"size": f"{model} B"},
        "sweep": {"protocol": [{"name": "centralized", "epochs": federated.get("rounds", 1)}, federated]},
    }


def causes(results):
    return dict(zip(results.audit.step, results.audit.change, strict=True))


@pytest.mark.parametrize(
    ("agencies", "n", "model_ratio"), list(itertools.product([1, 3, 40], [0.01, 2, 500], [1e-4, 0.1, 3]))
)
def test_the_formula_is_exact_for_one_shot(agencies, n, model_ratio):
    scenario = both_sides({"name": "one-shot"}, agencies, 8e9 / (50 * n), model=model_ratio * 1e9 / agencies)
    centralized, one_shot = netsim.run(scenario).summary.itertuples()
    expected = (1 + n) / (1 / agencies + model_ratio * n)
    assert centralized.time_s / one_shot.time_s == pytest.approx(expected, rel=1e-9)
    assert speedup(n, agencies, model_ratio) == pytest.approx(expected)
    found = (one_shot.n_ratio, one_shot.model_ratio, one_shot.speedup, one_shot.speedup_formula)
    assert found == pytest.approx((n, model_ratio, expected, expected), rel=1e-9)


ROUNDS = {"name": "synchronized", "rounds": 5, "local_epochs": 1}
STAR = Star(data_bytes=1e9, model_bytes=2e7, training_s=250, rounds=5, download=True, latency=0.3)


def times(agencies, bandwidth):
    return list(
        netsim.run(both_sides(ROUNDS, agencies, bandwidth, STAR.latency, STAR.model_bytes)).summary.time_s
    )


def test_our_closed_form_matches_the_engine():
    assert times(6, 5e7) == pytest.approx([STAR.centralized_time(5e7), STAR.federated_time(5e7, 6)], rel=1e-9)


def test_both_sides_tie_at_the_break_even_bandwidth():
    centralized, federated = times(10, STAR.break_even_bandwidth(10))
    assert centralized == pytest.approx(federated, rel=1e-9)
    assert STAR.break_even_bandwidth(2) is None
    assert all(federated < centralized for centralized, federated in (times(2, 1e3), times(2, 1e12)))


def test_the_best_number_of_agencies_is_the_engines():
    simulated = {agencies: times(agencies, 1.1e8)[1] for agencies in range(1, 7)}
    assert STAR.best_agencies(1.1e8) == min(simulated, key=simulated.get) == 4


def test_the_waterfall_by_hand():
    # K_n = 100 s, K_s = 250 s and M_r = 0.01, so the formula's federated time is 25 + 1 s.
    # The latency adds 0.3 s to moving the data, and to each of the models' ten trips.
    results = netsim.run(both_sides(ROUNDS, latency=0.3))
    levels = dict(zip(results.audit.step, results.audit.speedup, strict=True))
    steps = ["formula", "download", "rounds", "latency", "simulated"]
    assert [levels[step] for step in steps] == pytest.approx([350 / 26, 350 / 27, 10, 350.3 / 38, 350.3 / 38])
    assert causes(results)["unequal agencies"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("federated", "tables", "cause"),
    [
        ({"name": "one-shot", "encryption": "paillier"}, {}, "encryption"),
        (
            {"name": "one-shot"},
            {"agencies": {"count": 2, "compute": ["24 samples/s", "6 samples/s"]}},
            "unequal agencies",
        ),
        (
            {"name": "one-shot"},
            {"coordinator": {"node": "a1", "compute": "96 samples/s"}},
            "coordinator's share",
        ),
    ],
)
def test_a_lone_cause_explains_the_whole_gap(federated, tables, cause):
    results = netsim.run(both_sides(federated) | tables)
    run = results.summary.iloc[1]
    assert causes(results)[cause] == pytest.approx(run.speedup - run.speedup_formula)
    assert run.speedup < 0.9 * run.speedup_formula


@pytest.mark.parametrize("protocol", [{"name": "movement"}, ROUNDS | {"fraction": 0.2}])
def test_agencies_that_do_not_all_work_at_once_pay_for_taking_turns(protocol):
    found = causes(netsim.run(both_sides(protocol)))
    assert found["taking turns"] < -10
    assert found["unequal agencies"] == pytest.approx(0, abs=1e-9)


def test_the_steps_sum_to_the_gap_in_a_real_race(small):
    protocols = [{"name": "centralized", "epochs": 3}, {"name": "synchronized", "rounds": 30, "exchange": 5}]
    results = netsim.run(
        small(None, sweep={"protocol": protocols}, evaluation={"target": 0.85, "every_steps": 1})
    )
    centralized, federated = results.summary.itertuples()
    steps = causes(results)
    gap = centralized.time_to_target_s / federated.time_to_target_s - federated.speedup_formula
    assert sum(steps.values()) - steps["formula"] == pytest.approx(gap)
    assert steps["exchange"] < 0
    assert federated.twin_accuracy > 0.85
    levels = dict(zip(results.audit.step, results.audit.speedup, strict=True))
    assert (levels["simulated"], levels["to the target"]) == (federated.speedup, federated.speedup_to_target)


@pytest.mark.parametrize("transport", ["ideal", "tcp"])
@pytest.mark.parametrize("twin", [True, False])
def test_latency_does_not_move_the_formula(transport, twin):
    def predicted(latency):
        # M_r is 16, so a latency in K_n would count sixteen times.
        scenario = both_sides({"name": "one-shot"}, bandwidth=1e10, latency=latency, model=1.6e9)
        scenario["network"]["transport"] = transport
        alone = {} if twin else {"sweep": {}, "protocol": {"name": "one-shot"}}
        return netsim.run(scenario | alone).summary.speedup_formula.iloc[-1]

    # TCP's headers take 4% of the link.
    assert predicted(0.3) == pytest.approx(50.8 / (5 + 16 * 0.8), rel=1e-6 if transport == "ideal" else 0.1)


def test_the_formulas_columns_need_no_centralized_case():
    scenario = both_sides(ROUNDS, latency=0.3)
    (alone,) = netsim.run(scenario | {"sweep": {}, "protocol": ROUNDS}).summary.itertuples()
    assert (alone.k_n_s, alone.k_s_s, alone.model_ratio) == pytest.approx((100, 250, 0.01))
    assert (alone.speedup_formula, alone.speedup) == pytest.approx((350 / 26, 350.3 / 38))


@pytest.mark.parametrize("twins", [[], [{"name": "centralized", "epochs": 1}]])
def test_a_round_that_the_budget_cut_short_is_not_audited(declared, twins):
    def run(rounds, **evaluation):
        sweep = {"protocol": [{"name": "synchronized", "local_epochs": 1} | rounds, *twins]}
        network = {"bandwidth": "8 Mbit/s", "latency": "10 ms"}
        return netsim.run(declared({"name": "local"}, 2, network=network, sweep=sweep, evaluation=evaluation))

    # A round takes 6.02 s, so the budget ends after the third round's training.
    cut, whole = run({}, until="17 s"), run({"rounds": 2})
    assert cut.summary.speedup[0] == pytest.approx(whole.summary.speedup[0])
    assert list(cut.audit.speedup) == pytest.approx(list(whole.audit.speedup))
