import numpy as np
import pytest

from netsim import data
from netsim.data import Curation, DataSettings, Quality, ReleasePolicy
from netsim.errors import InputError

WARD = """\
age,blood type,consent,outcome
10,A,yes,well
20,B,yes,sick
30,A,no,well
?,O,yes,sick
50,O,yes,well
50,O,yes,well
"""


def shards(names, **table):
    settings = DataSettings(**table)
    return data.partition(data.load(settings, 0), settings, names, {}, 0)


@pytest.fixture
def ward(tmp_path):
    for name in ("ward.csv", "held.csv"):
        (tmp_path / name).write_text(WARD, encoding="utf-8")
    table = {"path": tmp_path / "ward.csv", "test_path": tmp_path / "held.csv", "drop": "consent"}
    return shards(["oslo"], target="outcome", **table)[0]


def released(shard, **policy):
    return data.release(shard, ReleasePolicy(**policy), 0)


def curated(shard, **curation):
    return data.curate(shard, Curation(**curation))


@pytest.mark.parametrize(
    ("policy", "leaving"),
    [
        ({}, {0, 1, 2, 3, 4, 5}),
        ({"nothing": True}, set()),
        ({"withhold_classes": ["Sick"]}, {0, 2, 4, 5}),
        ({"withhold_rows": "age < 18"}, {1, 2, 4, 5}),
        ({"withhold_rows": "not age >= 18"}, {1, 2, 4, 5}),
        ({"withhold_rows": "age < 18 and not missing(age)"}, {1, 2, 3, 4, 5}),
        ({"withhold_rows": "15 < Age <= 30 and outcome == 'well'"}, {0, 1, 3, 4, 5}),
        ({"withhold_rows": "`blood type` in ['B', 'O'] or consent != 'yes'"}, {0}),
    ],
)
def test_what_leaves(ward, policy, leaving):
    shard = released(ward, **policy)
    assert set(shard.ids) == leaving
    assert shard.size == 12 * len(leaving)


def test_caps(ward):
    assert released(ward, max_fraction=0.5).count == 3
    assert released(ward, max_samples=2, withhold_classes="sick").class_counts() == {"well": 2}
    (declared,) = shards(["oslo"], samples=100, sample_size="1 kB")
    assert released(declared, max_fraction=0.29).size == 29_000
    with pytest.raises(InputError, match="needs real data"):
        released(declared, withhold_classes=[1])


def test_a_withheld_column_neither_weighs_nor_informs(ward):
    shard = released(ward, withhold_columns=["AGE"])
    both = data.pool([shard, ward])
    assert (shard.size, both.size) == (6 * 8, 6 * 8 + 6 * 12)
    assert shard.key != ward.key
    assert len(np.unique(both.features()[:6, 0])) == 1
    np.testing.assert_array_equal(both.features()[6:], ward.features())
    assert curated(shard, drop_rows="age < 99", reject="missing").count == 6


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"withhold_classes": ["sik"]}, "did you mean `sick`"),
        ({"withhold_columns": ["agee"]}, "did you mean `age`"),
        ({"withhold_rows": "agee < 3"}, "did you mean `age`"),
        ({"withhold_rows": "consent == 'noo'"}, "did you mean `no`"),
        ({"withhold_rows": "consent > 3"}, "holds text"),
        ({"withhold_rows": "age == 'old'"}, "use a number"),
        ({"withhold_rows": "age = 3"}, "not a condition"),
        ({"withhold_rows": "len(age) > 3"}, "not a condition"),
        ({"withhold_rows": "age.size > 3"}, "not a condition"),
        ({"nothing": True, "max_samples": 3}, "no effect"),
    ],
)
def test_a_mistaken_policy_is_refused_rather_than_releasing_more(ward, policy, message):
    with pytest.raises(ValueError, match=message):
        released(ward, **policy)


def test_foreign_labels_are_unusable_until_relabelled(ward):
    foreign = data.degrade(ward, Quality(label_names={"sick": "syk"}), 0)
    assert foreign.class_counts() == {"well": 4, "syk": 2}
    assert data.usable(foreign).class_counts() == {"well": 4}
    assert curated(foreign, reject="unknown-label").count == 4
    assert curated(foreign, relabel={"syk": "sick"}).labels().tolist() == ward.labels().tolist()
    assert data.usable(data.pool([ward, foreign])).count == 10
    assert data.usable(ward) is ward
    for policy in (
        {"withhold_classes": "sick"},
        {"withhold_classes": "syk"},
        {"withhold_rows": "outcome == 'sick'"},
    ):
        assert released(foreign, **policy).class_counts() == {"well": 4}


def test_label_noise_changes_exactly_its_share():
    (shard,) = shards(["a1"], name="mnist-5k")
    noisy = data.degrade(shard, Quality(label_noise=0.25), 0)
    assert np.count_nonzero(noisy.labels() != shard.labels()) == 1000
    assert noisy.key != shard.key


def test_curation_rejects_and_filters(ward):
    assert set(curated(ward, reject="missing").ids) == {0, 1, 2, 4, 5}
    assert curated(ward, reject="duplicate").count == 5
    assert set(curated(ward, drop_rows="age > 25").ids) == {0, 1, 3}
    assert set(curated(ward, drop_classes="well").ids) == {1, 3}
    with pytest.raises(InputError, match="no column `consent`"):
        curated(ward, drop_rows="consent == 'no'")


def test_curation_transforms(ward):
    changed = curated(
        ward, transform={"column": "age", "scale": 2, "high": 50, "where": "`blood type` == 'A'"}
    )
    before, after = (shard.features()[np.argsort(shard.ids), 0] for shard in (ward, changed))
    # Ages 10 and 30 become 20 and 50, which rows 1 and 4 already have.
    np.testing.assert_array_equal(after, before[[1, 1, 4, 3, 4, 5]])
    assert changed.key != ward.key


def test_exchange_with_one_class_each():
    held = shards([f"a{digit}" for digit in range(10)], name="mnist-5k", partition="by-class")
    offers, gifts = data.exchange(held, 128, 0)
    assert [offer.size for offer in offers] == [128 * 785] * 10
    for digit, gift in enumerate(gifts):
        assert gift.class_counts() == {str(other): 128 for other in range(10) if other != digit}
        assert gift.owner == f"a{digit}"


def test_exchange_draws_in_proportion_and_never_moves_a_withheld_sample():
    held = shards(["a", "b", "c"], name="mnist-5k")
    allowed = [
        released(held[0], nothing=True),
        released(held[1], withhold_classes=[7], max_samples=400),
        held[2],
    ]
    offers, gifts = data.exchange(allowed, 40, 0)
    uploaded = {row for offer in offers for row in offer.ids}
    assert uploaded <= set(allowed[1].ids) | set(held[2].ids)
    assert uploaded == {row for gift in gifts for row in gift.ids}
    assert not any(set(gift.ids) & set(own.ids) for gift, own in zip(gifts, held, strict=True))
    assert "7" not in gifts[2].class_counts()
    from_b, from_c = allowed[1].class_counts(), held[2].class_counts()
    expected = sum(40 * count / (count + from_c[label]) for label, count in from_b.items())
    # Each class is within one sample of its share.
    assert gifts[0].origins()["b"] == pytest.approx(expected, abs=9)


def test_policies_describe_themselves():
    policy = ReleasePolicy(withhold_classes=[3, 7], max_samples=1000)
    assert policy.describe() == "withholds classes 3, 7; at most 1,000 samples"
    assert (
        Curation(relabel={"syk": "sick"}, reject="missing").describe()
        == "relabels syk as sick; rejects missing"
    )


def test_a_column_may_be_called_class(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,class\n" + "".join(f"{n},{n % 2}\n" for n in range(10)), encoding="utf-8"
    )
    (shard,) = shards(["a1"], path=tmp_path / "t.csv", target="class")
    assert released(shard, withhold_rows="class == 1").class_counts() == {"0": 4}
