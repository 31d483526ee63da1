"""Which rows are samples, which are copies of others, and what their cells mean."""

import numpy as np
import pandas as pd
import pytest

from netsim.data import DataSettings, load
from netsim.errors import InputError
from netsim.tables import Reading, read_table, scan_table


def draw(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture
def held(tmp_path):
    def held(frame, seed=0):
        frame.to_csv(tmp_path / "rows.csv", index=False)
        data = load(DataSettings(path=tmp_path / "rows.csv", target="y"), seed)
        return np.isin(np.arange(len(frame)), data.test.ids)

    return held


def survey(questions, rows=2000):
    return pd.DataFrame(draw().integers(0, 2, (rows, questions))).add_prefix("q")


def measurements(rows=60):
    frame = pd.DataFrame(draw().normal(50, 9, (rows, 3)).round(2), columns=["a", "b", "y"])
    return frame.assign(g=np.repeat(["elm", "oak", "yew"], rows // 3))[["g", "a", "b", "y"]]


COARSE = {
    "noisy": survey(4).assign(y=lambda t: t.q0 ^ (draw(1).random(2000) < 0.2)),
    "exact": survey(3).assign(y=lambda t: t.q0 & t.q1),
    "correlated": pd.DataFrame({f"c{n}": survey(2)[f"q{n % 2}"] for n in range(30)}).assign(y=lambda t: t.c0),
    "amounts": survey(3).assign(y=draw(1).normal(size=2000)),
}


@pytest.mark.parametrize("frame", COARSE.values(), ids=COARSE)
def test_rows_that_are_equal_by_chance_are_split_one_by_one(held, frame):
    shares = frame.assign(held=held(frame)).groupby(list(frame.columns[:-1])).held.mean()
    # A fifth of 125 rows or more, within four deviations.
    assert shares.between(0.05, 0.35).all()


@pytest.mark.parametrize(
    "copies", [np.full(60, 5), np.arange(60) % 3 + 1, np.where(np.arange(60) < 30, 15, 1)]
)
def test_copies_of_measurements_stay_together(held, copies):
    rows = draw().permutation(np.repeat(np.arange(60), copies))
    test = held(measurements().iloc[rows])
    assert not set(rows[test]) & set(rows[~test])


def test_small_groups_of_chance_twins_are_split_too(held):
    frame = survey(9).assign(y=lambda t: t.q0)
    test, answers = held(frame), frame.groupby(list(frame)).ngroup()
    # Of the 512 sets of answers, 1,600 training rows miss a share of exp(-1600 / 512) = 4%.
    assert answers[test].isin(answers[~test]).mean() > 0.9


def test_equal_measurements_are_not_split_by_label(held):
    frame = measurements()
    test = held(pd.concat([frame.assign(y="yes"), frame.assign(y="no")]))
    assert (test[:60].tolist(), test.sum()) == (test[60:].tolist(), 24)


def test_a_coarse_table_pasted_twice_is_split_in_pairs(held):
    frame = pd.concat([COARSE["noisy"]] * 2)
    counts = frame[held(frame)].value_counts()
    assert (counts % 2 == 0).all()
    assert len(counts) > 24


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text", ["a;b\n1.025;1\n974;2\n", "a;b\n1.025;1\n2.974;2\n", "a\tb\n1.025\t1\n974\t2\n"]
)
def test_a_point_that_may_group_thousands_is_refused(saved, text):
    def scanned(decimal):
        return scan_table(saved(text), Reading(decimal=decimal, section="data"))

    assert (
        scanned(None)
        .doubts["a"]
        .endswith("1025 or 1.0250; write the column one of those ways, or set data.decimal")
    )
    assert [scanned(mark).frame["a"][0] for mark in ",."] == [1025, 1.025]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a;b\n1.565;6,91\n974;3\n", 1565),
        ("a;b\n1.565;6.91\n974;3\n", 1.565),
        ("a,b\n1.544,6\n155,3\n", 1.544),
        ("a;b\n" + "1.565;6\n" * 1000 + "0.5;3\n", 1.565),
    ],
)
def test_the_rest_of_the_file_settles_a_point(saved, text, first):
    assert read_table(saved(text))["a"][0] == first


def test_a_workbooks_number_is_never_read_as_thousands(tmp_path):
    pd.DataFrame({"a": [1.565, 974], "b": ["6,91", "3"]}).to_excel(tmp_path / "book.xlsx", index=False)
    with pytest.raises(InputError, match="could be 1565 or"):
        read_table(tmp_path / "book.xlsx")


def total(frame, label, how="sum"):
    return pd.DataFrame([{"g": label, **frame[["a", "b", "y"]].agg(how).round(2)}])


def with_subtotals(frame, label, how="sum", step=1):
    blocks = [[rows, total(rows, label.format(name), how)][::step] for name, rows in frame.groupby("g")]
    return pd.concat([part for block in blocks for part in block])


TOTALS = {
    "unlabelled": lambda t: pd.concat([t, total(t, None)]),
    "any label": lambda t: pd.concat([t, total(t, "All")]),
    "first": lambda t: pd.concat([total(t, "Total"), t]),
    "first, unlabelled": lambda t: pd.concat([total(t, None), t]),
    "subtotals": lambda t: pd.concat([with_subtotals(t, "{} Total"), total(t, "Grand Total")]),
    "one label": lambda t: with_subtotals(t, "Subtotal"),
    "means above": lambda t: with_subtotals(t, "{} Average", "mean", step=-1),
}


@pytest.mark.parametrize("add", TOTALS.values(), ids=TOTALS)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_totals_are_not_samples(tmp_path, add, kind):
    getattr(add(measurements()), f"to_{kind}")(tmp_path / "table", index=False)
    table = scan_table(tmp_path / "table")
    pd.testing.assert_frame_equal(table.frame, measurements())
    assert "skipped the totals" in table.notes[-1]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,10\n2,20\n3,30\n",
        "a,b\n" + "1,1\n-1,-1\n" * 9 + "1,1\n1,1\n",
        "a,b,rate\n" + "".join(f"n{n},hub,100\n" for n in range(10)) + "hub,core,1000\n",
        "grade,n\ngood,4\naverage,4\npoor,9\naverage,1\ngood,7\n",
        "firm,n,m\nShell,4,1\nTotal,7,2\nBP,9,8\n",
        "colour,n\nred,1\n#ff0000,2\n",
    ],
)
def test_rows_that_only_resemble_totals_or_notes_are_kept(saved, text):
    assert len(read_table(saved(text))) == text.count("\n") - 1


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    measurements().set_index(["g", "a"]).to_excel(tmp_path / "book.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "book.xlsx"), measurements())


@pytest.mark.parametrize("separator", " \t,")
def test_rs_row_names(saved, separator):
    text = '"a" "y"\n"1" 5.5 "u"\n"2" 6.5 "v"\n"3" 1.5 "u"\n'.replace(" ", separator)
    expected = {"unnamed 1": [1, 2, 3], "a": [5.5, 6.5, 1.5], "y": ["u", "v", "u"]}
    assert read_table(saved(text)).to_dict("list") == expected
