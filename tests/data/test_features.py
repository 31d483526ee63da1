"""Which columns become features: identifiers, bands, and names that differ only in case."""

import numpy as np
import pandas as pd
import pytest

from netsim.data import DataSettings, load
from netsim.errors import InputError

ROWS = 200


def draw(seed=0):
    return np.random.default_rng(seed)


def sorted_by_class(rows=ROWS, **columns):
    kinds = np.repeat(["early", "late"], rows // 2)
    return pd.DataFrame({**columns, "noise": draw(rows).random(rows).round(3), "kind": kinds})


def features(data):
    return [column.name for column in data.source.columns]


@pytest.fixture
def read(tmp_path):
    def read(*frames, header=True, target="kind", **table):
        paths = [tmp_path / f"{name}.csv" for name, _ in zip("abc", frames, strict=False)]
        for path, frame in zip(paths, frames, strict=True):
            frame.to_csv(path, index=False, header=header)
        return load(DataSettings(path=paths if paths[1:] else paths[0], target=target, **table), 0)

    return read


IDENTIFIERS = {
    "from one": np.arange(ROWS) + 1,
    "offset and step": 5000 + 10 * np.arange(ROWS),
    "falling": -np.arange(ROWS),
    "shuffled": draw().permutation(ROWS),
    "rows removed": np.sort(draw().choice(4 * ROWS, ROWS, replace=False)),
    "removed, stepped and shuffled": 7 + 5 * draw().choice(2 * ROWS, ROWS, replace=False),
    "in blocks": np.r_[1000:1100, 900_000:900_100],
    "a row twice": np.r_[0:100, 99:199],
    "an empty cell": np.where(np.arange(ROWS) == 5, np.nan, np.arange(ROWS)),
    "serial numbers": draw().integers(10**8, 10**9, ROWS),
    "some with a prefix": [f"ZX/7 {n}" if n % 4 == 0 else n for n in draw().integers(10**4, 10**5, ROWS)],
    "cancelled invoices": [f"C{n}" if n % 20 == 0 else n for n in range(536_000, 536_000 + ROWS)],
    "in lower case": [f"tmp-{n}" if n % 3 == 0 else n for n in range(ROWS)],
}


@pytest.mark.parametrize("values", IDENTIFIERS.values(), ids=IDENTIFIERS)
def test_an_identifier_is_left_out_whatever_its_name(read, values):
    data = read(sorted_by_class(Probe=values))
    assert features(data) == ["noise"]
    assert any(line.startswith("left out `Probe`") for line in data.describe())


def test_a_counter_with_no_header(read):
    assert features(read(sorted_by_class(n=range(ROWS)), header=False, target=3)) == ["2"]


def test_each_file_or_site_may_count_afresh(read):
    one, other = sorted_by_class(n=range(ROWS)), sorted_by_class(60, n=range(60))
    assert features(read(one, other)) == ["noise"]
    assert features(read(pd.concat([one.assign(at="x"), other.assign(at="y")]), column="at")) == ["noise"]


def test_only_some_files_need_have_a_counter(read):
    frames = [sorted_by_class(n=range(ROWS)), sorted_by_class(60)]
    assert features(read(*frames)) == features(read(*frames[::-1])) == ["noise"]


def test_a_counter_in_a_matrix(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(
        path, x=np.c_[draw().random(ROWS), np.arange(ROWS), draw(1).random(ROWS)], y=np.arange(ROWS) // 100
    )
    assert features(load(DataSettings(path=path), 0)) == ["1", "3"]
    assert features(load(DataSettings(path=path, keep=2, drop=3), 0)) == ["1", "2"]


@pytest.mark.parametrize("rows", [12, 30, 200, 2000])
def test_measures_in_whole_numbers_are_features_whatever_their_names(read, rows):
    random = draw(rows)
    measures = {f"m{top}": random.integers(0, top, rows) for top in (10, 100, 1000, 10**4, 10**5, 10**6)}
    measures |= {"id": random.lognormal(10, 1, rows).round(), "hour": np.arange(rows) % 6}
    measures["price"] = 100 * random.integers(10**4, 10**5, rows)
    assert features(read(sorted_by_class(rows, **measures))) == [*measures, "noise"]


def test_a_feature_that_never_repeats_is_mentioned(read):
    data = read(sorted_by_class(40, income=draw().choice(10**6, 40, replace=False)))
    assert any("in each row: income" in line for line in data.describe())


@pytest.mark.parametrize("direction", [1, -1])
def test_a_sparse_sorted_column_is_asked_about(read, direction):
    frame = sorted_by_class(income=np.sort(draw().choice(10**6, ROWS, replace=False))[::direction])
    with pytest.raises(
        InputError, match=r"`income`.*data\.drop if it is an identifier, or else in data\.keep"
    ):
        read(frame)
    assert features(read(frame, drop="income")) == ["noise"]
    assert features(read(frame, keep="income")) == ["income", "noise"]


def test_a_kept_counter_stays_a_number(read):
    frame = sorted_by_class(year=range(1800, 2000))
    assert read(frame, keep="Year").input_shape == (2,)
    with pytest.raises(InputError, match=r"`year` is in data\.drop"):
        read(frame, keep="year", drop="year")
    with pytest.raises(InputError, match="no column left to learn from; left out `year`"):
        read(frame, drop="noise")


@pytest.mark.parametrize("bands", [["<=30K", ">30K"], ["3G", "4G"], ["36 months", "60 months"]])
def test_bands_are_categories(read, bands):
    frame = sorted_by_class(band=bands * (ROWS // 2))
    assert read(frame).input_shape == (3,)
    assert set(read(frame, target="band").classes) == set(bands)


def test_slips_among_amounts_are_not_codes(read):
    weights = [f"ERR{n}" if n < 5 else n + 0.5 for n in range(ROWS)]
    with pytest.raises(InputError, match="'ERR0' is not a number"):
        read(sorted_by_class(weight=weights))


def test_columns_that_only_case_tells_apart(read):
    frame = sorted_by_class(d=0.5, D=1.5, Mw=2.5, MW=3.5)
    data = read(frame, frame[frame.columns[::-1]], drop="D")
    assert {c.name: set(c.values) for c in data.source.columns[:3]} == {"d": {0.5}, "Mw": {2.5}, "MW": {3.5}}
    with pytest.raises(InputError, match="`mw` could be any of Mw, MW"):
        read(frame, drop="mw")
    with pytest.raises(InputError, match="has no column `D`"):
        read(frame, frame.drop(columns="D"))


def test_a_first_row_of_words_that_never_recur_can_be_declared_data(read):
    frame = pd.DataFrame([["mauve", "vast", "keep"]] + [["red", "big", "toss"], ["blue", "wee", "keep"]] * 9)
    with pytest.raises(InputError, match=r"mauve, vast, keep.*data\.header = false"):
        read(frame, header=False, target=3)


def test_the_settings_for_a_files_form_reach_it(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(
        (
            "w:kind\n" + "1,250:Győr\n2,500:Pécs\n" + "".join(f"{n * n},125:Pécs\n" for n in range(1, 21))
        ).encode("cp1250")
    )
    table = {"path": path, "target": "kind", "encoding": "cp1250", "separator": ":"}
    with pytest.raises(InputError, match=r"could be 1250 or 1\.250.*or set data\.decimal$"):
        load(DataSettings(**table), 0)
    for decimal, first in ((",", 1.25), (".", 1250)):
        data = load(DataSettings(**table, decimal=decimal), 0)
        assert (data.classes, data.source.columns[0].values[0]) == (["Győr", "Pécs"], first)
    with pytest.raises(ValueError, match="name of an encoding"):
        DataSettings(path=path, encoding="hungarian")
