import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim.data import DataSettings, load, partition, pool
from netsim.errors import InputError


def shards(agencies, fixed=None, seed=0, **table):
    settings = DataSettings(**table)
    names = agencies if isinstance(agencies, list) else [f"a{index + 1}" for index in range(agencies)]
    return partition(load(settings, seed), settings, names, fixed or {}, seed)


@given(
    st.sampled_from(
        [{"partition": "iid"}, {"partition": "by-class"}, {"partition": "dirichlet", "alpha": 0.01}]
    ),
    st.integers(1, 200),
    st.integers(0, 5),
)
def test_shards_are_disjoint_complete_and_apart_from_the_test_set(table, agencies, seed):
    parts = shards(agencies, seed=seed, name="g50c", samples=200, **table)
    rows = np.concatenate([part.ids for part in parts])
    assert len(parts) == agencies
    assert len(rows) == len(set(rows)) == 200
    assert not set(rows) & set(parts[0].dataset.test.ids)


def test_by_class_with_any_number_of_agencies():
    def held(agencies):
        return [part.class_counts() for part in shards(agencies, name="mnist-5k", partition="by-class")]

    assert held(10) == [{str(digit): 400} for digit in range(10)]
    assert ["".join(counts) for counts in held(3)] == ["0123", "456", "789"]
    assert held(20) == [{str(agency % 10): 200} for agency in range(20)]


def test_alpha_sets_the_skew_and_empty_shards_stay():
    even = shards(4, name="mnist-5k", partition="dirichlet", alpha=1e6)
    assert all(abs(count - 100) <= 1 for part in even for count in part.class_counts().values())
    skewed = shards(50, name="mnist-5k", samples=200, partition="dirichlet", alpha=0.01)
    empty = next(part for part in skewed if not part.count)
    assert (empty.size, empty.features().shape, empty.class_counts()) == (0, (0, 1, 28, 28), {})


def test_the_partition_depends_on_the_seed():
    first, again, other = (shards(3, seed=seed, name="g50c")[0] for seed in (0, 0, 1))
    assert first.key == again.key != other.key


def test_declared_data():
    parts = shards(4, {"a2": 90}, samples=100, sample_size="1 kB")
    assert [part.size for part in parts] == [4000, 90000, 3000, 3000]
    assert pool(parts).size == 100_000
    assert pool(parts).origins() == {"a1": 4, "a2": 90, "a3": 3, "a4": 3}
    with pytest.raises(InputError, match="needs real data"):
        parts[0].draw()


def test_a_site_may_fix_its_number_of_samples():
    assert [part.count for part in shards(3, {"a1": 40}, name="g50c")] == [40, 200, 200]
    assert [part.count for part in shards(2, {"a1": 40}, name="g50c", partition="by-class")] == [40, 220]
    with pytest.raises(InputError, match=r"add up to 500.* 440"):
        shards(3, {"a1": 500}, name="g50c")
    with pytest.raises(InputError, match="only 220"):
        shards(2, {"a1": 300}, name="g50c", partition="by-class")


@pytest.mark.parametrize("table", [{"name": "g50c"}, {"samples": 440, "sample_size": "1 B"}])
def test_more_agencies_than_samples(table):
    with pytest.raises(InputError, match="441 agencies and only 440"):
        shards(441, **table)


def test_sites_go_to_the_agencies_of_their_name(tmp_path):
    rows = [f"{'Oslo' if n < 10 else 'Leeds'},{n},{n % 2}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["site,x,y", *rows]), encoding="utf-8")
    table = {"path": tmp_path / "t.csv", "target": "y", "column": "site"}
    assert [part.count for part in shards(["leeds", "oslo"], **table)] == [16, 8]
    assert [part.count for part in shards(3, partition="iid", **table)] == [8, 8, 8]
    with pytest.raises(InputError, match=r"2 sites \(Oslo, Leeds\)"):
        shards(["leeds", "paris"], **table)


def test_a_pool_is_its_parts_in_order():
    first, second = shards(2, name="g50c")
    both = pool([first, second])
    np.testing.assert_array_equal(both.features(), np.concatenate([first.features(), second.features()]))
    assert (both.owner, both.origins(), both.size) == ("a1", {"a1": 220, "a2": 220}, 440 * 51 * 4)
    assert pool([first]) is first
