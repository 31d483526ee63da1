"""Raw samples on the move: policies, curation and exchange."""

import numpy as np
import pytest

import netsim
from netsim import data
from netsim.federation.models import Models

BY_CLASS = {"name": "g50c", "partition": "by-class"}
ROW = 204  # bytes: 50 features and a label


def agencies(**sites):
    return {"count": 2, "compute": "100 samples/s", "site": sites}


def test_exchanged_samples_cross_the_network_before_training(small):
    results = netsim.run(small({"name": "movement", "exchange": 20}, 2, data=BY_CLASS), timing_only=True)
    moved = results.transfers[results.transfers.kind == "exchange"]
    assert list(moved.bytes) == [20 * ROW] * 4
    # Two shards share the hub's 100 kbit/s on the way up, and again on the way down.
    assert moved.end_s.max() == pytest.approx(2 * (2 * 20 * ROW * 8 / 1e5 + 0.01))
    assert list(
        results.compute.groupby("node").apply(lambda j: (j.end_s - j.start_s).sum())
    ) == pytest.approx([2.4, 2.4])


@pytest.mark.parametrize("protocol", [{"name": "centralized"}, {"name": "synchronized", "exchange": 500}])
def test_a_withheld_sample_appears_in_no_message(small, monkeypatch, protocol):
    held, train = {}, Models.train

    def spy(self, site, model, state, shard, *rest):
        held[shard.key] = shard
        return train(self, site, model, state, shard, *rest)

    monkeypatch.setattr(Models, "train", spy)
    scenario = small(protocol, agencies=agencies(a1={"release": {"withhold_classes": ["1"]}}))
    results = netsim.run(scenario, timing_only=True)
    settings = data.DataSettings(name="g50c")
    dataset = data.load(settings, 0)
    own, _ = data.partition(dataset, settings, ["a1", "a2"], {}, 0)
    secret = own.ids[own.labels() == dataset.classes.index("1")]
    elsewhere = [shard for shard in held.values() if protocol["name"] == "centralized" or shard.owner != "a1"]
    assert [np.intersect1d(shard.ids, secret).size for shard in elsewhere] == [0]
    raw = results.transfers[
        (results.transfers.src == "a1") & results.transfers.kind.isin(["data", "exchange"])
    ]
    assert raw.bytes.sum() == (220 - len(secret)) * ROW
    assert results.releases.withheld[results.releases.src == "a1"].sum() == len(secret) > 0


def test_foreign_labels_are_rejected_until_the_coordinator_relabels_them(small):
    poor = agencies(a2={"quality": {"label_names": {"1": "ja", "-1": "nein"}}})

    def run(**coordinator):
        return netsim.run(
            small({"name": "centralized"}, agencies=poor, coordinator=coordinator), timing_only=True
        )

    raw, curated = run(), run(curation={"relabel": {"ja": "1", "nein": "-1"}})
    assert list(raw.releases.rejected) == [0, 220]
    assert raw.summary.absent[0] == "a2"
    assert list(curated.releases.rejected) == [0, 0]
    assert curated.summary.time_s[0] - raw.summary.time_s[0] == pytest.approx(2.2)


def test_with_nothing_released_centralizing_fails_and_says_why(small):
    closed = {"count": 2, "compute": "100 samples/s", "release": {"nothing": True}}
    summary = netsim.run(
        small(None, agencies=closed, sweep={"protocol.name": ["centralized", "one-shot"]}) | {"protocol": {}}
    ).summary
    assert list(summary.status) == ["failed", "done"]
    assert "no samples" in summary.reason[0]


def test_samples_count_for_the_agency_that_they_came_from(small):
    results = netsim.run(small({"name": "centralized"}, coordinator={"node": "a1"}), timing_only=True)
    assert list(results.contributions.samples) == [110] * 4
