"""Sites that are out. A model takes 1 s to cross a link and an epoch takes 2 s, so a visit takes 4 s."""

import pytest

import netsim

FAST = {"bandwidth": "8 Mbit/s", "hub_bandwidth": "unlimited"}
ROUNDS = {"name": "synchronized", "rounds": 12, "local_epochs": 1}


def out(agency, start=0, duration=None):
    return {"agency": agency, "start": f"{start} s"} | ({"duration": f"{duration} s"} if duration else {})


@pytest.fixture
def rounds(declared):
    def run(outages, count=4, **protocol):
        return netsim.run(declared(ROUNDS | protocol, count, network=FAST, outage=outages))

    return run


def trained(results):
    jobs = results.compute
    return list(jobs[(jobs.kind == "train") & (jobs.status != "cancelled")].node)


@pytest.mark.parametrize("closing", [{"deadline": "10 s"}, {}, {"quorum": 1}])
def test_rounds_draw_from_the_sites_that_are_up(rounds, closing):
    results = rounds([out("a1")], fraction=0.25, **closing)
    assert results.summary.time_s[0] == pytest.approx(12 * 4)
    assert sorted(set(trained(results))) == ["a2", "a3", "a4"]


def test_a_site_that_is_cut_off_is_not_drawn_and_the_round_keeps_its_size(rounds):
    cut = [{"link": [name, "hub"], "start": "0 s"} for name in ("a2", "a5")]
    names = trained(rounds(cut, 6, fraction=0.5))
    assert (len(names), set(names)) == (12 * 3, {"a1", "a3", "a4", "a6"})


def test_an_outage_changes_only_the_draws_that_it_must(rounds):
    usual, changed = (trained(rounds(outages, fraction=0.25)) for outages in ([], [out("a1")]))
    assert "a1" in usual
    assert all(ours == theirs for ours, theirs in zip(changed, usual, strict=True) if theirs != "a1")


def test_a_round_with_no_answer_is_skipped(rounds):
    # The second and third rounds, from 4 s to 24 s, find nobody.
    results = rounds([out("a1", 4, 20)], 1, rounds=4, deadline="10 s")
    assert list(results.metrics.time_s) == pytest.approx([4, 14, 24, 28])
    assert list(results.metrics.answers) == [1, 0, 0, 1]
    assert results.contributions.rounds[0] == "1,4"


@pytest.mark.parametrize(("outages", "deadline"), [([], "3 s"), ([out("hub")], "10 s")])
def test_a_run_in_which_no_round_was_answered_fails(rounds, outages, deadline):
    run = rounds(outages, deadline=deadline, fraction=0.5).summary.iloc[0]
    assert run.status == "failed"
    assert f"no agency answered any round within protocol.deadline = {deadline}" in run.reason


def test_a_quorum_waits_for_enough_sites_or_says_why_they_never_come(rounds):
    closing = {"rounds": 1, "fraction": 0.75, "quorum": 3, "deadline": "10 s"}
    results = rounds([out("a1"), out("a2", 0, 100)], **closing)
    assert (results.summary.time_s[0], results.metrics.answers[0]) == (pytest.approx(104), 3)
    assert "is out for good" in rounds([out("a1"), out("a2")], **closing).summary.reason[0]


def test_a_quorum_counts_only_the_sites_with_samples(declared):
    agencies = {"count": 3, "compute": "300 samples/s", "site": {"a2": {"samples": 0}}}
    with pytest.raises(netsim.InputError, match="quorum = 3, but a round asks only 2"):
        netsim.run(declared(ROUNDS | {"quorum": 3}, agencies=agencies))


def test_a_users_quorum_is_not_lowered_in_silence(declared):
    def protocol(fed, settings):
        def visit(agency):
            yield fed.wait(1)

        yield fed.gather(map(visit, fed.agencies), quorum=3)
        fed.record(fed.initial_model())

    assert "quorum of 3 can never be met" in netsim.run(declared({"name": protocol}, 2)).summary.reason[0]


@pytest.mark.parametrize("death", [0, 1e-4])
@pytest.mark.parametrize("closing", [{"deadline": "200 s"}, {"quorum": 2}])
def test_another_site_deals_the_keys_when_the_first_is_dead(rounds, death, closing):
    results = rounds([out("a1", death)], 3, rounds=2, encryption="ckks", **closing)
    assert (results.summary.status[0], results.summary.absent[0]) == ("done", "a1")
    keys = results.transfers.query("kind == 'key' and status == 'delivered'")
    assert set(zip(keys.src, keys.dst, strict=True)) == {("a2", "hub"), ("a2", "a3")}


def test_a_site_that_returns_after_the_dealer_died_gets_the_key_from_another(rounds):
    results = rounds([out("a3", 0, 150), out("a1", 100)], 3, rounds=4, encryption="ckks", deadline="100 s")
    keys = results.transfers.query("kind == 'key' and status == 'delivered' and dst == 'a3'")
    assert list(keys.src) == ["a2"]
    assert "a3" in trained(results)


@pytest.mark.parametrize("death", [0, 0.01])
def test_an_exchange_goes_on_without_a_dead_site_and_its_samples(small, death):
    protocol = {"name": "synchronized", "rounds": 2, "exchange": 8, "deadline": "5 s"}
    results = netsim.run(small(protocol, outage=[out("a1", death)]), timing_only=True)
    assert (results.summary.status[0], results.summary.absent[0]) == ("done", "a1")
    assert set(results.releases.origin) == {"a2", "a3", "a4"}
    # One deadline for the dead site, and a moment for the others' downloads.
    assert 5 < results.transfers.query("kind == 'model'").start_s.min() < 7


def test_an_exchange_waits_out_an_outage_shorter_than_the_deadline(small):
    protocol = {"name": "synchronized", "rounds": 1, "exchange": 8, "deadline": "5 s"}
    releases = netsim.run(small(protocol, outage=[out("a1", 0, 4)]), timing_only=True).releases
    assert list(releases[releases.src == "hub"].groupby("dst").samples.sum()) == [2 * 8] * 4


def test_a_later_stage_starts_without_a_site_which_joins_once_it_has_the_features(declared):
    later = {"model": {"size": "0.5 MB"}, "protocol": {"name": "buffered", "updates": 20, "local_epochs": 1}}
    first = ROUNDS | {"rounds": 1, "quorum": 1}
    results = netsim.run(declared(first, 2, network=FAST, stage=[later], outage=[out("a2", 0, 30)]))
    starts = results.compute.query("kind == 'extract'").set_index("node").start_s
    # Each needs a second for the frozen model, and then half a second for the model to train.
    assert dict(starts) == pytest.approx({"a1": 4 + 1.5, "a2": 30 + 1.5})


def test_a_round_waits_for_a_coordinator_that_is_an_agency(declared):
    # After the outage, the one that is drawn trains for 2 s, and the other one's model also makes two trips.
    protocol = {"name": "synchronized", "rounds": 1, "local_epochs": 1, "fraction": 0.5}
    outage = [{"agency": "a1", "start": "0 s", "duration": "7 s"}]
    results = netsim.run(declared(protocol, 2, coordinator={"node": "a1"}, outage=outage))
    assert results.summary.time_s[0] == pytest.approx(9 if results.contributions.agency[0] == "a1" else 11)
