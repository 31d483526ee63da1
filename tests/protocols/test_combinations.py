"""The algorithms together: what combines runs and is re-timed, and what does not is refused with the reason."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netsim
from netsim.study.points import read_study

PRIVATE = {"privacy": {"clip": 1.0, "noise": 1.0}}
MASKS = {"encryption": "masks"}
NESTEROV = {"server_optimizer": "nesterov", "proximal": 0.1}
COMBINED = [
    {"name": "synchronized", "aggregate": "median", "compression": "int4", "fraction": 0.7} | NESTEROV,
    {"name": "synchronized", "fraction": 0.7} | PRIVATE | MASKS | NESTEROV,
    {"name": "synchronized", "compression": "top-k", "compress_download": True} | PRIVATE,
    {"name": "scaffold", "server_optimizer": "yogi"} | MASKS,
    {"name": "hierarchical", "groups": 2, "group_rounds": 2} | MASKS | NESTEROV,
    {"name": "hierarchical", "groups": 3, "aggregate": "krum", "compression": "int8"},
    {"name": "all-reduce", "overlap": True, "compression": "int4"} | NESTEROV,
    {"name": "one-shot"} | MASKS,
]
PATIENT = [
    {"name": "synchronized", "quorum": 3} | MASKS,
    {"name": "synchronized", "deadline": "9 s", "quorum": 2, "fraction": 0.7} | MASKS,
    {"name": "synchronized", "deadline": "20 s", "fraction": 0.7} | MASKS | PRIVATE,
    {"name": "scaffold", "deadline": "9 s", "quorum": 1},
    {"name": "hierarchical", "groups": 2, "group_deadline": "2 s", "quorum": 1, "encryption": "ckks"},
    {"name": "hierarchical", "groups": 2, "group_deadline": "2 s", "fraction": 0.9} | MASKS,
    {"name": "buffered", "concurrency": 3, "max_staleness": 1, "buffer": 2} | NESTEROV,
    {"name": "movement", "encryption": "aes"},
]


@pytest.mark.parametrize("protocol", COMBINED)
def test_a_combination_trains_once_and_is_timed_alike_without_numbers(
    small, trainings, same_tables, protocol
):
    agencies = {"count": 6, "compute": {"low": "50 samples/s", "high": "500 samples/s"}}
    cases = [{"label": "twin", "protocol": {"name": "centralized"}}, {"label": "ours"}]
    scenario = small(
        protocol | ({} if protocol["name"] == "one-shot" else {"rounds": 3}),
        agencies=agencies,
        training={"optimizer": "sgd", "schedule": 0.9},
        sweep={"case": cases, "network.bandwidth": ["1 kbit/s", "1 Mbit/s"]},
    )
    results = netsim.run(scenario)
    ours = results.summary.query("case == 'ours'")
    assert (set(ours.status), ours.accuracy.nunique(), len(trainings)) == ({"done"}, 1, 2)
    assert ours.speedup.notna().all()
    same_tables(results, netsim.run(scenario, timing_only=True), ["transfers", "compute"])


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    protocol=st.sampled_from(COMBINED + PATIENT),
    up=st.integers(3, 40),
    later=st.sampled_from([None, *COMBINED[3:]]),
)
def test_any_of_them_outlasts_random_outages_and_hands_its_model_on(seed, protocol, up, later):
    results = netsim.run(
        {
            "seed": seed,
            "agencies": {"count": 6, "compute": {"low": "100 samples/s", "high": "900 samples/s"}},
            "network": {"bandwidth": {"low": "5 Mbit/s", "high": "20 Mbit/s"}, "latency": "20 ms"},
            "data": {"samples": 1200, "sample_size": "1 kB"},
            "model": {"size": "200 kB"},
            "protocol": protocol,
            "stage": [{"protocol": later}] if later else [],
            "outage": [{"agency": "*", "mean_up": f"{up} s", "mean_down": "1 s"}],
        }
    )
    run, shares = results.summary.iloc[0], results.sites.filter(like="_share")
    assert run.status == "done", run.reason
    assert results.transfers.bytes.sum() == pytest.approx(run.bytes_sent)
    assert list(shares.sum(axis=1)) == pytest.approx([1] * len(shares), abs=1e-6)
    assert list(shares.computing_share * run.time_s) == pytest.approx(list(results.sites.compute_s), abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (MASKS | {"aggregate": "median"}, "compares the agencies' models"),
        (MASKS | {"compression": "int8"}, "masks cancel only if"),
        (MASKS | {"fraction": 0.2}, "need 2 agencies, and a round asks 1"),
        (MASKS | {"name": "movement"}, 'use encryption = "aes"'),
        (MASKS | {"name": "buffered"}, "no fixed cohort"),
        (MASKS | {"name": "hierarchical", "groups": 2}, "the group of a1 asks 2"),
        ({"encryption": "aes"}, "has no sum"),
        ({"encryption": "ckks", "server_optimizer": "adam"}, "can only add"),
        ({"encryption": "ckks", "name": "scaffold"}, "can only add"),
        (PRIVATE | {"encryption": "ckks"}, "could not scale the sum"),
        (PRIVATE | {"quorum": 2}, "shut out another"),
        (PRIVATE | {"select": "oort", "fraction": 0.5}, "by chance alone"),
        (PRIVATE | {"aggregate": "krum"}, "sized for a sum"),
        (PRIVATE | {"exchange": 3}, "raw samples"),
        (PRIVATE | {"name": "scaffold"}, "give each agency's gradient away"),
        ({"aggregate": "krum", "attackers": 1}, "at least 5 models"),
        ({"aggregate": "median", "name": "buffered"}, "at least 3 models"),
        ({"aggregate": "median", "name": "hierarchical", "groups": 2}, "waits for only 2"),
        ({"aggregate": "krum", "name": "hierarchical", "groups": 3, "quorum": 2}, "waits for only 2"),
        ({"aggregate": "krum", "quorum": 2}, "waits for only 2"),
        ({"aggregate": "krum", "name": "hierarchical", "groups": [["a1", "a2", "a3"], ["a4"]]}, "only 2"),
        ({"aggregate": "medain"}, "did you mean `median`"),
        ({"trim": 0.1}, "applies only to"),
        ({"server_momentum": 0.5}, "needs a `server_optimizer`"),
        ({"select": "oort"}, "`fraction` below 1"),
        ({"select": "oort", "fraction": 0.5}, "timing-only run has none"),
        ({"name": "all-reduce", "deadline": "1 s"}, "every slice passes through every agency"),
        ({"name": "all-reduce", "compression": "top-k"}, "codes each partial sum again"),
        *(
            ({"name": name, "compression": "int8", "compress_download": True}, f"{name} downloads nothing")
            for name in ("all-reduce", "gossip", "one-shot")
        ),
        ({"name": "all-reduce", "overlap": 2}, "as many `local_steps`"),
        ({"name": "hierarchical", "groups": 5}, "only 4 agencies"),
        ({"name": "hierarchical", "groups": [["a1", "a2"]]}, "needs a group; see a3, a4"),
        ({"name": "hierarchical", "groups": [["a1", "a2", "a3", "a4"], ["a2"]]}, "only once; see a2"),
        ({"name": "hierarchical", "groups": [["a1", "b2"]]}, "no node `b2`"),
    ],
)
def test_what_makes_no_sense_is_refused(declared, keys, words):
    with pytest.raises(netsim.InputError, match=words):
        read_study(declared({"name": "synchronized"} | keys, 4))


def test_privacy_that_is_set_for_all_cases_passes_over_no_rival(declared):
    def study(name, privacy):
        cases = [{"label": "ours"}, {"label": "other", "protocol": {"name": name}}]
        scenario = declared({"name": "synchronized"}, sweep={"case": cases})
        return netsim.run(scenario, overrides={"protocol.privacy": privacy}).summary

    with pytest.raises(netsim.InputError, match="`buffered` cannot use `privacy`"):
        study("buffered", PRIVATE["privacy"])
    assert list(study("centralized", PRIVATE["privacy"]).epsilon.notna()) == [True, False]
    assert set(study("buffered", None).status) == {"done"}


@pytest.mark.parametrize(
    ("name", "key", "code"),
    [
        ("synchronized", "aggregate", "def own(vectors, weights): return vectors[0]"),
        ("synchronized", "select", "def own(candidates, count, random): return candidates"),
        ("gossip", "weights", "def own(graph): return [[0.5, 0.5], [0.5, 0.5]]"),
    ],
)
def test_the_file_of_an_own_rule_is_among_the_inputs(declared, tmp_path, name, key, code):
    (file := tmp_path / "rule.py").write_text(code, encoding="utf-8")
    study = read_study(declared({"name": name, key: f"{file}:own"}, 2))
    assert any(path.endswith("rule.py") for path in study.checksums)


def test_what_the_model_or_its_training_rules_out_is_refused(small, batch_norm):
    rounds = {"name": "synchronized"}
    for scenario, words in [
        (small({"name": "scaffold"}), "plain SGD"),
        (small(rounds | {"proximal": 1}, model={"name": "rvfl"}), "closed form"),
        (small(rounds | PRIVATE, model=batch_norm), "GroupNorm"),
        (small(rounds, stage=[{"protocol": rounds | PRIVATE}]), "no ε holds"),
        (
            small(rounds, training={"schedule": "cosine"}, evaluation={"until": "1 s"}),
            "state protocol.rounds",
        ),
    ]:
        with pytest.raises(netsim.InputError, match=words):
            read_study(scenario)
