import math
import shlex
from pathlib import Path
from statistics import median_low

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import netsim
from netsim.planning.confidence import evidence_for
from netsim.scenario.plan import PlanSettings
from netsim.scenario.reading import parse_assignment
from netsim.scenario.validation import as_option

ROUNDS = {"name": "synchronized", "rounds": 10, "local_epochs": 1}
IDEAL = {"bandwidth": "8 Mbit/s", "transport": "ideal"}
ALONE = {"seeds": 1}


def across(scenario, plan, seeds, **more):
    overrides = plan.overrides | more | {"sweep.seed": list(seeds), "output.trace": False}
    return netsim.run(scenario, overrides=overrides, report=False).summary


def notes(plan):
    return dict(zip(plan.trials.choice, plan.trials.note, strict=True))


def time_at(scenario, plan, share, column="time_s"):
    rates = {key: f"{plan.best * share} bit/s" for key in plan.overrides if key.endswith(".bandwidth")}
    return netsim.run(scenario, overrides=plan.overrides | rates).summary[column][0]


def test_the_least_bandwidth_by_hand(declared):
    # 20 s of training leave 30 s for 20 trips of four models through the hub.
    scenario = declared(ROUNDS, 4, plan={"find": "bandwidth", "within": "50 s"})
    plan = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    assert plan.best == pytest.approx(20 * 4 * 8e6 / 30, rel=0.01)
    assert time_at(scenario, plan, 1) <= 50 < time_at(scenario, plan, 0.98)


def test_planning_one_site_upgrades_nothing_else(declared):
    agencies = {"count": 2, "compute": "300 samples/s", "site": {"a2": {"bandwidth": "1 Mbit/s"}}}
    scenario = declared(ROUNDS, 2, agencies=agencies, plan={"within": "100 s", "site": "a2"} | ALONE)
    plan = netsim.plan(scenario)
    assert plan.overrides["network.hub_bandwidth"] == "8000000 bit/s"
    assert time_at(scenario, plan, 1) <= 100 < time_at(scenario, plan, 0.98)
    assert netsim.plan(scenario, overrides={"plan.within": "45 s"}).best is None


def test_rounds_that_nobody_answers_are_no_way_to_finish(declared):
    # One of the two is drawn for each round. In the 3 s that training leaves, a2 needs 16 Mbit / 3 s.
    protocol = ROUNDS | {"fraction": 0.5, "deadline": "5 s"}
    scenario = declared(protocol, 2, plan={"within": "1 h", "site": "a2"})
    plan = netsim.plan(scenario, overrides={"network.transport": "ideal"})
    assert plan.best == pytest.approx(16e6 / 3, rel=0.01)
    slow = netsim.run(scenario, overrides={"agencies.site.a2.bandwidth": "1 Mbit/s"})
    skipped = (slow.metrics.answers == 0).sum()
    assert slow.summary.skipped_rounds[0] == skipped > 0
    assert f"{skipped} rounds" in " ".join(netsim.report.answer(slow))


def test_it_says_why_no_bandwidth_is_enough(declared):
    plan = netsim.plan(declared(ROUNDS, network=IDEAL, plan={"within": "15 s"}))
    assert plan.best is None
    assert "No bandwidth" in str(plan)
    assert "computes for 20 s" in str(plan)


def test_planning_to_a_target_trains_once_for_each_seed(small, trainings):
    scenario = small(
        {"name": "synchronized", "rounds": 8},
        2,
        evaluation={"metric": "loss", "target": 0.45},
        plan={"within": "3 s", "seeds": 4},
    )
    plan = netsim.plan(scenario)
    assert len(trainings) == len(plan.seeds) == 4
    assert "reach loss 0.45 within 3 s in 56% of seeds" in str(plan)  # 0.56 ** 4 is just under 0.1
    slower = {"network.bandwidth": f"{plan.best * 0.97} bit/s"}
    times = [across(scenario, plan, plan.seeds, **more).time_to_target_s.max() for more in ({}, slower)]
    assert times[0] <= 3 < times[1]


def test_seeds_that_never_reach_the_target_are_counted(small):
    scenario = small(ROUNDS | {"rounds": 2}, 2, evaluation={"target": 0.95}, plan={"within": "1 h"})
    scenario["network"]["transport"] = "ideal"
    plan = netsim.plan(scenario)
    missed = (across(scenario, plan, range(22)).status == "not-reached").sum()
    assert plan.best is None
    assert f"{missed} of 22 seeds miss the goal" in str(plan)
    allowed = float(str(plan).split("plan.confidence = ")[1][:4].rstrip(".,"))
    assert netsim.plan(scenario, overrides={"plan.confidence": allowed}).best


def test_the_best_coordinator_on_a_path_is_the_middle(declared):
    network = IDEAL | {"topology": "path"}
    plan = netsim.plan(declared(ROUNDS, 5, network=network, plan={"find": "coordinator"}))
    assert (plan.best, len(plan.trials)) == ("a3", 5)


@pytest.mark.parametrize(
    ("site", "best"),
    [
        ({"compute": "30 samples/s"}, "the machine at a2"),
        ({"bandwidth": "1 Mbit/s"}, "the link between a2 and switch"),
        ({}, None),
    ],
)
def test_the_upgrade_that_helps_most(declared, site, best):
    agencies = {"count": 3, "compute": "300 samples/s", "site": {"a2": site}}
    network = IDEAL | {"hub_bandwidth": "unlimited"}
    assert (
        netsim.plan(declared(ROUNDS, 3, agencies=agencies, network=network, plan={"find": "upgrade"})).best
        == best
    )


def test_the_best_protocol_is_no_slower_than_any_when_run(small):
    scenario = small(
        {"name": "synchronized", "rounds": 40},
        evaluation={"target": 0.8},
        plan={"find": "protocol", "seeds": 3},
    )
    plan = netsim.plan(scenario)
    planned = median_low(across(scenario, plan, plan.seeds, **{"evaluation.stop": True}).time_to_target_s)
    assert planned == plan.trials.time_s.min() < netsim.run(scenario).summary.time_to_target_s[0]


def test_a_plan_leaves_the_sweep_aside(declared):
    scenario = declared(ROUNDS, 4, network=IDEAL, plan={"within": "50 s"})
    assert netsim.plan(scenario | {"sweep": {"agencies.count": [2, 8]}}).best == netsim.plan(scenario).best


def test_a_case_and_the_users_own_options_are_part_of_the_answer(declared):
    cases = [{"label": "long", "protocol.rounds": 20}, {"label": "short", "protocol.rounds": 5}]
    scenario = declared(ROUNDS, 2, network=IDEAL, sweep={"seed": [0, 1], "case": cases})
    asked = {"case": "short", "protocol.local_epochs": 2, "plan.find": "protocol"}
    plan = netsim.plan(scenario, overrides=asked)
    # Ten passes take 20 s, and then two models cross the hub's link.
    assert plan.best == "one-shot"
    assert netsim.run(scenario, overrides=plan.overrides).summary.time_s.tolist() == pytest.approx([22])


@pytest.mark.parametrize(("confidence", "count", "spare"), [(0.9, 22, 0), (0.95, 45, 0), (0.5, 22, 7)])
def test_the_seeds_that_a_confidence_needs(confidence, count, spare):
    def chance(most):
        return sum(
            math.comb(count, k) * (1 - confidence) ** k * confidence ** (count - k) for k in range(most + 1)
        )

    evidence = evidence_for(PlanSettings(confidence=confidence), 5)
    assert (evidence.seeds, evidence.spare) == (list(range(5, 5 + count)), spare)
    assert chance(spare) <= 0.1 < chance(spare + 1)


def test_too_few_seeds_for_a_stated_confidence_are_refused(declared):
    with pytest.raises(netsim.InputError, match="needs 22 seeds"):
        netsim.plan(declared(ROUNDS, plan={"within": "1 h", "seeds": 5, "confidence": 0.9}))


@pytest.mark.parametrize("confidence", [0.9, 0.5])
def test_the_confidence_holds_over_all_seeds(declared, confidence):
    # The rate of computing is uniform, so the share of all seeds that meet the deadline is known.
    agencies = {"count": 1, "compute": {"low": "100 samples/s", "high": "300 samples/s"}}
    question = {"within": "8 s", "confidence": confidence}
    scenario = declared(ROUNDS | {"rounds": 1}, agencies=agencies, network=IDEAL, plan=question)
    plans = [netsim.plan(scenario | {"seed": 100 * index}) for index in range(10)]
    shares = [(300 - 600 / (8 - 16e6 / plan.best)) / 200 for plan in plans]
    assert sum(share >= confidence for share in shares) >= 8
    assert median_low(shares) < confidence + 0.25


def test_the_typical_and_the_bad_case_in_time_and_money(declared):
    outage = [{"agency": "a1", "mean_up": "20 s", "mean_down": "3 s"}]
    costs = {"price_per_hour": 1800, "price_per_gb": 100}
    scenario = declared(ROUNDS, network=IDEAL, outage=outage, costs=costs, plan={"within": "80 s"})
    plan = netsim.plan(scenario)
    times = across(scenario, plan, plan.seeds).time_s
    row = plan.trials[plan.trials.met == 22].iloc[0]
    assert (row.time_s, row.bad_time_s) == pytest.approx((median_low(times), times.max()))
    assert (row.cost, row.bad_cost) == pytest.approx((median_low(times) + 2, times.max() + 2))
    assert f"costs {row.cost:.2f}" in str(plan) and f"costs {row.bad_cost:.2f}" in str(plan)
    assert "22 seeds" in str(plan)


@pytest.mark.parametrize(
    ("change", "seeds"),
    [
        ({}, 1),
        ({"network.topology": "ring", "agencies.compute": ["1 steps/s", "2 s/step", "9 steps/s"]}, 1),
        ({"network.jitter": "1 ms"}, 22),
        ({"network.latency": {"low": "1 ms", "high": "2 ms"}}, 22),
        ({"protocol.fraction": 0.5}, 22),
    ],
)
def test_seeds_are_spent_only_where_something_is_random(declared, change, seeds):
    scenario, simulated = declared(ROUNDS | {"rounds": 2}, 3, network=IDEAL, plan={"find": "upgrade"}), []
    plan = netsim.plan(scenario, overrides=change, watch=simulated.append)
    assert len(plan.seeds) == sum("as it is" in each for each in simulated) == seeds


def test_a_choice_that_wins_by_chance_is_not_advised(declared):
    # Every site of a ring is as good as any other.
    network = IDEAL | {"topology": "ring", "jitter": "1 s"}
    scenario = declared(ROUNDS | {"rounds": 1}, 4, network=network, plan={"find": "coordinator"})
    plans = [netsim.plan(scenario | {"seed": seed}) for seed in (0, 100, 200)]
    assert [plan.best for plan in plans] == ["a1"] * 3
    assert any("Too close to call" in str(plan) for plan in plans)


@pytest.mark.parametrize("find", ["coordinator", "upgrade"])
def test_a_choice_that_is_level_only_in_most_seeds_is_not_called_as_good(declared, find):
    network = IDEAL | {"bandwidth": {"low": "1 Mbit/s", "high": "20 Mbit/s"}}
    plan = netsim.plan(declared(ROUNDS | {"rounds": 1}, 4, network=network, plan={"find": find}))
    times = plan.trials.set_index("choice").time_s
    level = "".join(sentence for sentence in plan.sentences if sentence.startswith("Within 1%"))
    far = times.index[times > 1.02 * times[plan.best or "as it is"]]
    assert len(far) and not any(choice in level for choice in far)


def test_equal_choices_are_called_as_good(declared):
    plan = netsim.plan(
        declared(ROUNDS, 3, network=IDEAL | {"topology": "ring"}, plan={"find": "coordinator"})
    )
    assert "Within 1% of that: a2, a3." in plan.sentences


def test_a_rate_that_replaces_another_says_so(declared):
    plan = netsim.plan(declared(ROUNDS, network=IDEAL | {"uplink": "1 Mbit/s"}, plan={"within": "40 s"}))
    assert plan.best == 8e6
    assert "That rate is for both directions, in place of network.uplink." in plan.sentences


def test_utilisation_as_a_goal(declared):
    # Two seconds of training in a round leave half a second for the model's two trips.
    plan = netsim.plan(declared(ROUNDS, network=IDEAL, plan={"utilisation": 0.8}))
    assert plan.best == pytest.approx(32e6, rel=0.005)
    slow = IDEAL | {"latency": "1 s"}
    assert "compute for 50.0%" in str(netsim.plan(declared(ROUNDS, network=slow, plan={"utilisation": 0.8})))


@pytest.mark.parametrize("outage", [[], [{"agency": "a3", "mean_up": "30 s", "mean_down": "4 s"}]])
def test_a_site_is_not_left_out_to_save_bandwidth(declared, outage):
    # In the 3 s that training leaves of a round, a1 needs 16 Mbit / 3 s.
    network, question = IDEAL | {"hub_bandwidth": "unlimited"}, {"within": "100 s", "site": "a1"}
    plan = netsim.plan(
        declared(ROUNDS | {"deadline": "5 s"}, 3, network=network, outage=outage, plan=question)
    )
    assert plan.best == pytest.approx(16e6 / 3, rel=0.01)
    assert "leaves out updates of a1" in str(plan)


def test_over_tcp_too_it_says_what_a_lower_rate_loses(declared):
    protocol = ROUNDS | {"rounds": 3, "deadline": "3 s"}
    scenario = declared(
        protocol, 3, model={"size": "100 kB"}, plan={"within": "1 h", "site": "a1", "seeds": 8}
    )
    plan = netsim.plan(scenario)
    assert 1.6e6 < plan.best < 2 * 1.6e6  # two trips in the second that is left, and TCP's share
    assert "leaves out updates of a1" in str(plan)


def test_a_traced_site_can_be_planned(declared, tmp_path):
    (tmp_path / "trace.csv").write_text("time_s,mbps\n0,1\n5,8\n10,8\n")
    agencies = {
        "count": 1,
        "compute": "300 samples/s",
        "site": {"a1": {"trace": str(tmp_path / "trace.csv")}},
    }
    scenario = declared(ROUNDS, agencies=agencies, network=IDEAL, plan={"within": "60 s", "site": "a1"})
    plan = netsim.plan(scenario)
    assert plan.best == 4e6
    assert netsim.run(scenario, overrides=plan.overrides).summary.time_s[0] == pytest.approx(60)


@pytest.mark.parametrize("network", [{"hub_bandwidth": "8 Mbit/s"}, {"topology": "ring"}])
def test_a_new_coordinator_keeps_its_own_machine(declared, cli, network):
    agencies = {"count": 3, "compute": ["6 samples/s", "3 samples/s", "300 samples/s"]}
    tables = {"agencies": agencies, "coordinator": {"compute": "1e6 samples/s"}, "network": IDEAL | network}
    scenario = declared(ROUNDS | {"rounds": 1}, 3, **tables, plan={"find": "coordinator"})
    Path("s.toml").write_text(tomli_w.dumps(scenario), encoding="utf-8")
    printed, _, options = cli("plan", "s.toml").stdout.partition("add:")
    # The slowest agency's 200 s, and no trip for its model.
    assert "is a2.\nIt takes 200 s." in printed
    assert cli("run", "s.toml", "--no-report", *shlex.split(options)).exit_code == 0
    run = netsim.load("results/s")
    assert run.summary.time_s[0] == pytest.approx(200)
    assert run.sites.samples_per_s[0] == pytest.approx(1e6 if "topology" in network else 6)


def rivals(declared, protocol=(), **tables):
    scenario = declared(
        ROUNDS | dict(protocol), 4, network=IDEAL, plan={"find": "protocol"} | ALONE, **tables
    )
    return netsim.plan(scenario)


def test_rivals_keep_the_release_policy(declared):
    fast = {"coordinator": {"compute": "1e6 samples/s"}}
    assert rivals(declared, **fast).best == "centralized"
    assert "moves raw samples" in str(rivals(declared, **fast))
    agencies = {"count": 4, "compute": "300 samples/s", "release": {"max_fraction": 0.01}}
    plan = rivals(declared, agencies=agencies, **fast)
    assert plan.trials.time_s[0] > 20  # ten passes over an agency's own samples
    assert "data policies" in notes(plan)["centralized"]


def test_rivals_keep_the_encryption(declared):
    plan = rivals(declared, {"encryption": "ckks"})
    assert (plan.best, plan.overrides["protocol"]["encryption"]) == ("one-shot", "ckks")
    assert all("keep `encryption`" in notes(plan)[name] for name in ("centralized", "buffered"))


def test_rivals_spend_no_more_privacy(declared):
    # An epoch is under five steps, so two in each round take more rounds, and each round adds to ε.
    privacy = {"clip": 1.0, "noise": 1.1, "delta": 1e-5}
    plan = rivals(declared, {"privacy": privacy})
    assert plan.overrides["protocol"]["privacy"] == privacy
    assert "spends ε" in notes(plan)["synchronized, 2 local steps"]
    assert notes(plan)["synchronized, 5 local steps"] == ""


def test_a_key_is_never_dropped_in_silence(declared):
    def own(fed, settings):
        yield fed.wait(settings.secrecy)
        fed.record(fed.initial_model())

    scenario = declared({"name": own, "secrecy": 1e4}, network=IDEAL, plan={"find": "protocol"})
    plan = netsim.plan(scenario)
    assert "as it is" in plan.best
    assert set(plan.trials.note[1:]) == {"left out: it cannot keep `secrecy`"}
    assert "has no `deadline`" in str(rivals(declared, {"deadline": "1 h"}))


def test_rivals_keep_the_sites_and_the_passes(declared):
    agencies = {"count": 4, "compute": ["0.1 samples/s", *["300 samples/s"] * 3]}
    assert "leaves out a1" in " ".join(rivals(declared, agencies=agencies).trials.note)
    # Half of the agencies in each of ten rounds make five passes.
    scenario = declared(ROUNDS | {"fraction": 0.5}, 4, network=IDEAL, plan={"find": "protocol"} | ALONE)
    plan = netsim.plan(
        scenario | {"training": {"batch_size": 60}, "data": {"samples": 2400, "sample_size": "1 GB"}}
    )
    assert plan.overrides["protocol"] == {"name": "one-shot", "local_epochs": 5}
    # Twenty steps at two agencies are one pass, which takes 4 s and four trips through the hub.
    assert plan.trials.set_index("choice").time_s["synchronized, 20 local steps"] == pytest.approx(5 * 8)


@pytest.mark.parametrize(
    "value", [None, "", "10 Mbit/s", "7", [{"link": ['a"b', "Zürich"]}], {"a b": {"c": True}}]
)
def test_a_printed_option_reads_back(value):
    key = 'agencies.site."a=b".bandwidth'
    assert parse_assignment(as_option(key, value)) == (key, value)


NETWORKS = [
    {"bandwidth": "4 Mbit/s"},
    {"bandwidth": {"low": "1 Mbit/s", "high": "9 Mbit/s"}, "hub_bandwidth": "5 Mbit/s"},
    {"topology": "ring", "uplink": "2 Mbit/s", "downlink": "6 Mbit/s", "jitter": "30 ms"},
    {"topology": "path", "preset": "lte"},
]
PROTOCOLS = [
    {"name": "synchronized", "rounds": 2, "local_epochs": 1},
    {"name": "synchronized", "rounds": 3, "deadline": "3 s", "fraction": 0.7, "compression": "int8"},
    {"name": "buffered", "updates": 5},
    {"name": "centralized"},
    {"name": "movement"},
]


@pytest.mark.parametrize("find", ["bandwidth", "coordinator", "upgrade", "protocol"])
@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    network=st.sampled_from(NETWORKS),
    protocol=st.sampled_from(PROTOCOLS),
    transport=st.sampled_from([{}, {"transport": "ideal"}]),
    compute=st.sampled_from(["0.1 s/step", {"low": "100 samples/s", "high": "900 samples/s"}]),
    site=st.sampled_from([{}, {"site": "St. Paul's"}]),
    outage=st.sampled_from([[], [{"agency": "c", "mean_up": "9 s", "mean_down": "0.3 s"}]]),
    within=st.integers(4, 30),
)
def test_running_the_printed_options_meets_the_goal(
    find, seed, network, protocol, transport, compute, site, outage, within
):
    scenario = {
        "seed": seed,
        "agencies": {"names": ["a", "St. Paul's", "c"], "compute": compute},
        "network": network | transport | {"latency": "10 ms"},
        "data": {"samples": 300, "sample_size": "300 B"},
        "model": {"size": "20 kB"},
        "protocol": protocol,
        "outage": outage,
        "plan": {"find": find, "within": f"{within} s", "seeds": 4} | site,
    }
    plan = netsim.plan(scenario)
    assert dict(parse_assignment(as_option(*each)) for each in plan.overrides.items()) == plan.overrides
    if plan.best is not None:
        times = across(scenario, plan, plan.seeds).time_s
        assert (times.max() <= within) == ("is not enough" not in str(plan))
        row = plan.trials[plan.trials.bad_time_s == times.max()]
        assert median_low(times) in row.time_s.tolist()
