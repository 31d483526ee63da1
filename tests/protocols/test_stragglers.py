"""Slow and absent agencies: selection, concurrency, staleness, and one budget of time for all."""

import gc

import numpy as np
import pytest

import netsim
from netsim.federation import Federation
from netsim.federation.values import Update, Value
from netsim.protocols import Buffered, Oort
from netsim.protocols.selection import Candidate
from netsim.study.points import read_study

EPOCH = {"local_epochs": 1}
UNLIMITED = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"}


def test_oorts_score_is_utility_and_staleness_less_a_penalty_for_slowness():
    oort, random = Oort(), np.random.default_rng(0)
    known = [
        Candidate("a", 10, 1, 1.0, 1.0),
        Candidate("b", 10, 2, 2.0, 3.0),
        Candidate("c", 20, 3, 1.0, 1.0),
    ]
    for _ in range(3):
        oort([Candidate("new", 10)], 1, random)
    chosen = oort(known, 1, random)
    bonus = np.sqrt(0.1 * np.log(4) / np.array([3, 2, 1]))
    np.testing.assert_allclose(oort.scores(known), (np.array([0, 1, 0.5]) + bonus) * [1, 1 / 4, 1])
    assert chosen == known[2:]


def test_oort_lets_slower_agencies_in_when_the_gain_falls():
    oort, random = Oort(), np.random.default_rng(0)
    oort([Candidate("new", 1)], 1, random)
    for turn in range(39):
        known = [Candidate(str(n), 1, 1, n + 1.0, 1 / (turn + 1)) for n in range(20)]
        oort(known, 1, random)
    scores = oort.scores(known)
    np.testing.assert_allclose(scores / scores[0], np.minimum(1, 7 / np.arange(1, 21)) ** 2)


def test_oort_tries_every_agency_and_then_keeps_to_the_quick(small):
    agencies = {"count": 8, "compute": ["100 samples/s"] * 4 + ["1 samples/s"] * 4}
    protocol = {"name": "synchronized", "rounds": 12, "fraction": 0.25, "select": "oort"}
    updates = netsim.run(small(protocol, agencies=agencies)).contributions.updates
    assert (list(updates[4:]), updates[:4].sum()) == ([1] * 4, 20)


def test_a_users_selection_sees_who_is_up_and_how_long_each_took(declared):
    def quickest(candidates, count, random):
        return [each for each in candidates if each.seconds is None] or [
            min(candidates, key=lambda each: each.seconds)
        ]

    agencies = {"count": 3, "compute": ["100 samples/s", "300 samples/s", "600 samples/s"]}
    protocol = {"name": "synchronized", "rounds": 3, "select": quickest} | EPOCH
    tables = {"agencies": agencies, "network": UNLIMITED, "outage": [{"agency": "a3", "start": "0 s"}]}
    assert list(netsim.run(declared(protocol, 3, **tables)).metrics.time_s) == pytest.approx([8, 12, 16])
    wrong = netsim.run(declared(protocol | {"select": lambda *_: ["a1"]}, 3))
    assert "one or more of its candidates, not a1" in wrong.summary.reason[0]


def test_concurrency_bounds_the_agencies_at_work(declared):
    protocol = {"name": "buffered", "updates": 30, "buffer": 2, "concurrency": 2} | EPOCH
    results = netsim.run(declared(protocol, 6, network=UNLIMITED))
    assert list(results.metrics.time_s) == pytest.approx(4 * np.arange(1, 31))
    assert results.compute.node.nunique() == 6


def test_an_agency_that_goes_out_gives_up_its_place(declared):
    outages = [{"agency": "*", "start": "2 s", "duration": "8 s"}, {"agency": "a1", "start": "2 s"}]
    protocol = {"name": "buffered", "updates": 3, "concurrency": 1} | EPOCH
    results = netsim.run(declared(protocol, 2, outage=outages, sweep={"seed": [0, 1, 2, 3]}))
    assert list(results.summary.time_s) == pytest.approx([10 + 3 * 4] * 4)


def test_a_place_wakes_only_for_its_own_outages_and_runs_as_if_it_saw_them_all(declared, monkeypatch):
    outages = [{"agency": name, "mean_up": "30 s", "mean_down": "2 s"} for name in ("*", "hub")]
    protocol = {"name": "buffered", "updates": 100, "concurrency": 8} | EPOCH
    wait, wakes, tables = Federation.next_outage_change, {}, {}
    for own in (True, False):

        def counted(fed, site=None, own=own):
            wakes[own] = wakes.get(own, 0) + 1
            return wait(fed, site if own else None)

        monkeypatch.setattr(Federation, "next_outage_change", counted)
        tables[own] = netsim.run(declared(protocol, 40, network=UNLIMITED, outage=outages)).transfers
    assert tables[True].equals(tables[False])
    # Some nine outages begin or end during a visit of 4 s.
    assert 4 * wakes[True] < wakes[False]


def test_places_share_their_probes_while_the_coordinator_is_out(declared):
    outages = [{"agency": "hub", "start": "2 s", "duration": "8 s"}]
    protocol = {"name": "buffered", "updates": 1, "buffer": 5, "concurrency": 5} | EPOCH
    results = netsim.run(declared(protocol, 10, network=UNLIMITED, outage=outages))
    assert (results.transfers.kind == "probe").sum() == 10
    assert results.summary.time_s[0] == pytest.approx(10 + 4)


@pytest.mark.parametrize(("most", "absent"), [(2, 0), (1, 1)])
def test_an_arrival_that_is_too_stale_is_thrown_away(declared, most, absent):
    # a1 answers at 4, 8 and 12 s, and a2 at 10 s.
    agencies = {"count": 2, "compute": ["300 samples/s", "75 samples/s"]}
    protocol = {"name": "buffered", "updates": 3, "max_staleness": most} | EPOCH
    results = netsim.run(declared(protocol, 2, agencies=agencies, network=UNLIMITED))
    assert list(results.metrics.too_stale) == [0, 0, absent]
    assert results.summary.time_s[0] == pytest.approx(10 + 2 * absent)


def test_one_outage_rule_gives_each_agency_its_own_outages(declared, same_tables):
    def run(*names):
        outages = [{"agency": name, "mean_up": "3 s", "mean_down": "1 s"} for name in names]
        return netsim.run(declared({"name": "synchronized"} | EPOCH, 3, outage=outages))

    same_tables(run("*"), run("a1", "a2", "a3"), ["transfers", "compute"])


def own_rounds(fed, settings):
    for _ in range(settings.rounds):
        yield fed.wait(0.1)
        fed.record(fed.initial_model())


@pytest.mark.parametrize(
    ("protocol", "step", "last_s"),
    [
        ({"name": "synchronized"} | EPOCH, 25, 100),
        ({"name": "buffered"} | EPOCH, 25, 100),
        ({"name": "movement"}, 25, 100),
        ({"name": "hierarchical", "groups": 1} | EPOCH, 25, 100),
        ({"name": "all-reduce"} | EPOCH, 50, 100),
        ({"name": "gossip"} | EPOCH, 50, 100),
        ({"name": "local"}, 250, 100),
        ({"name": "centralized"}, 250, 100.6),
        ({"name": own_rounds}, 1008, 100.8),
    ],
)
def test_every_protocol_goes_on_to_the_budget(declared, protocol, step, last_s):
    results = netsim.run(declared(protocol, evaluation={"until": "100.8 s", "every": 11}))
    last = results.metrics.iloc[-1]
    assert (last.step, last.time_s, results.summary.time_s[0]) == pytest.approx((step, last_s, 100.8))


def test_stated_rounds_stay_a_cap_and_only_the_last_stage_is_uncapped(declared):
    rounds, budget = {"name": "synchronized"} | EPOCH, {"until": "60 s"}
    assert netsim.run(declared(rounds | {"rounds": 3}, evaluation=budget)).summary.time_s[0] == pytest.approx(
        12
    )
    chained = netsim.run(declared(rounds, evaluation=budget, stage=[{"protocol": rounds}]))
    assert list(chained.metrics.groupby("stage").size()) == [10, 5]


def test_the_model_at_the_budget_is_the_last_that_was_complete(tiny):
    # A round takes 1 s of compute and 0.23 s on the wire, or 0.03 s at the higher rate.
    tables = {"agencies": {"compute": "1 s/step"}, "evaluation": {"until": "4.5 s"}}
    results = tiny.run(
        {"name": "synchronized"}, **tables, sweep={"network.bandwidth": ["100 kbit/s", "10 kbit/s"]}
    )
    third = tiny.round(tiny.round(tiny.round(tiny.start)))
    np.testing.assert_allclose(
        [tiny.weights(results, run) for run in (0, 1)], [tiny.round(third), third], atol=1e-6
    )


def test_a_budget_cuts_consensus_at_the_same_times(small):
    def times(**evaluation):
        scenario = small({"name": "consensus", "overlay": "ring"}, model={"name": "rvfl", "hidden": 5})
        scenario["agencies"]["compute"] = [f"{rate} samples/s" for rate in (100, 20, 50, 70)]
        return list(netsim.run(scenario | {"evaluation": evaluation}).metrics.time_s)

    whole = times()
    assert times(until=f"{whole[3] + 1e-6} s") == whole[:4]


@pytest.mark.parametrize("keys", [{"name": "one-shot"}, {"name": "synchronized", "deadline": "0.5 s"}])
def test_a_run_with_no_model_by_the_budget_says_so(declared, keys):
    results = netsim.run(declared(keys, evaluation={"until": "2 s"}))
    assert "no model yet at evaluation.until = 2 s" in results.summary.reason[0]


def test_an_endless_budget_is_refused(declared):
    def timeless(fed, settings):
        while True:
            yield fed.wait(0)
            fed.record(fed.initial_model())

    for name in ("synchronized", "centralized", "buffered"):
        with pytest.raises(netsim.InputError, match=r"evaluation\.until.*limit"):
            read_study(declared({"name": name}, 100, evaluation={"until": "100000 days"}))
    for protocol in ({"name": timeless}, {"name": "synchronized", "deadline": "1e-9 s"}):
        assert (
            "past the limit" in netsim.run(declared(protocol, evaluation={"until": "1 h"})).summary.reason[0]
        )
    # A thousand agencies share the hub's link, so a month has few rounds.
    assert read_study(declared({"name": "synchronized"}, 1000, evaluation={"until": "30 days"})).points


@pytest.mark.parametrize("keys", [{}, {"concurrency": 2}])
def test_a_long_asynchronous_run_frees_its_old_models(declared, keys):
    def count():
        alive.append(sum(type(each) in (Value, Update) for each in gc.get_objects()))

    def watched(fed, settings):
        def look():
            yield fed.wait(300)
            count()

        count()
        fed.start(look())
        yield from Buffered(name="buffered", updates=400, **keys).run(fed)

    alive = []
    netsim.run(declared({"name": watched}, 3))
    assert alive[1] - alive[0] < 30
