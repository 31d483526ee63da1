import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from netsim.errors import InputError
from netsim.tables import Reading, find_column, read_table, scan_table

CLEAN = "site,age,weight\nZürich,41,70.5\nSão Paulo,,1200.25\nLeeds,29,-0.5\nLeeds,63,81\n"
EXPECTED = pd.DataFrame(
    {
        "site": ["Zürich", "São Paulo", "Leeds", "Leeds"],
        "age": [41, np.nan, 29, 63],
        "weight": [70.5, 1200.25, -0.5, 81],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200,25", "1.200,25"),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n") + ",,\n,,\n",
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ",#DIV/0!,"),
        CLEAN.replace("-0.5", "−5e-1"),
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("Leeds,29", "site,age,weight\nLeeds,29"),
        CLEAN + "Total,133,1351.25\n",
        CLEAN + "Source: the registry\n",
        "Patients of 2024\n\n" + CLEAN,
        "Patients,,\nExported,2024,\n,,\n" + CLEAN,
        "Patients, all sites\n" + GERMAN,
        "sep=;\n" + GERMAN,
        ",1,2\n" + CLEAN,
        "1,2,3\n" + CLEAN,
        "Place,Measures,Measures\n" + CLEAN,
    ],
)
def test_tables_as_people_save_them(saved, text):
    pd.testing.assert_frame_equal(read_table(saved(text)), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(saved, encoding):
    pd.testing.assert_frame_equal(read_table(saved(GERMAN, encoding)), EXPECTED)


@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp932", ["東京", "大阪"]),
        ("gbk", ["北京", "上海"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_a_code_page_is_found_and_shown(saved, encoding, places):
    table = scan_table(saved("site;n\n" + "".join(f"{place};1\n" for place in places), encoding))
    assert table.frame["site"].tolist() == places
    assert f"with words such as {', '.join(places)};" in table.notes[0]


def test_the_whole_file_decides_its_encoding(saved):
    text = "site,n\n" + "Leeds,1\n" * 40_000 + "Zürich,2\n"
    table = scan_table(saved(text))
    assert (table.frame["site"].iloc[-1], table.notes) == ("Zürich", [])
    with pytest.raises(InputError, match="is not all in ascii"):
        scan_table(saved(text), Reading(encoding="ascii"))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("tags,y\na;b;c,1\nd;e;f,0\ng;h;i,1\n", ["a;b;c", 1]),
        ("text,y\nit is good,1\nit is bad,0\n", ["it is good", 1]),
        ("2031-03-01 08:00:00,4\n2031-03-01 08:00:01,8\n", ["2031-03-01 08:00:00", 4]),
        ("ok;seen\n" + "yes;Mar 1 2031 08:00:00\n" * 9, ["yes", "Mar 1 2031 08:00:00"]),
        ("zone,pixels\n" + "eu:1,0 255 17 4\n" * 9, ["eu:1", "0 255 17 4"]),
        ("7,Mar 1 2031 08:00:00 AM\n" * 9, [7, "Mar 1 2031 08:00:00 AM"]),
        ("0 ,4\n1 ,3\n", [0, 4]),
        ('"a" "b"\n"x, y" 1\n"p, q" 2\n', ["x, y", 1]),
    ],
)
def test_other_marks_in_a_cell_do_not_split_it(saved, text, first):
    assert read_table(saved(text)).iloc[0].tolist() == first


@pytest.mark.parametrize(
    "rows",
    [
        ["red,big,toss", "red,big,toss", "red,small,keep", "blue,big,toss"],
        ["x,o,won", "o,o,lost", "x,x,won"],
        ["ash,tall,yes", "elm,tall,no", "oak,low,yes"],
    ],
)
def test_a_table_of_words_has_a_header_only_if_it_is_not_among_them(saved, rows):
    body, header = "\n".join(rows) + "\n", "one,two,three\n"
    assert read_table(saved(body)).shape == (len(rows), 3)
    joined = read_table(saved(2 * (header + body)))
    assert (list(joined), len(joined)) == (["one", "two", "three"], 2 * len(rows))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: json.dumps([{"x": n, "y": "a b"} for n in range(50_000)]), "is JSON"),
        (lambda: json.dumps({f"k{n}": n for n in range(70_000)}), "is JSON"),
        (lambda: json.dumps(list(range(150_000))), "is JSON"),
        (lambda: "<!DOCTYPE html>\n<p>Not found, sorry</p>", "is XML or HTML"),
        (lambda: "1," * 500_000, "500,000 cells, and the limit is 100,000"),
        (lambda: "x" * 10**6, "a cell has over"),
    ],
)
def test_what_is_not_a_table_is_named(saved, make, message):
    with pytest.raises(InputError, match=f"{message}.*a table is a workbook, Parquet, or text"):
        read_table(saved(make()))


def test_workbooks_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        EXPECTED.to_excel(book, sheet_name="First", index=False, startrow=2, startcol=1)
        EXPECTED[:2].to_excel(book, sheet_name="Second", index=False)
    EXPECTED.to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "book.xlsx"), EXPECTED)
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet"), EXPECTED)
    assert len(read_table(tmp_path / "book.xlsx", Reading(sheet="second"))) == 2
    with pytest.raises(InputError, match="no sheet `Secnd`; did you mean `Second`"):
        read_table(tmp_path / "book.xlsx", Reading(sheet="Secnd"))


@pytest.mark.parametrize(
    "text",
    [
        "0,4.5\n1.5,3\n",
        "  0    4.5\n  1.5  3\n",
        "# seconds and rate\n0\t4.5\n1.5\t3\n",
        "0;4,5\n1,5;3\n",
        "0 4,5\n1,5 3\n",
    ],
)
def test_headerless_columns_are_numbered(saved, text):
    assert read_table(saved(text)).to_dict("list") == {"1": [0, 1.5], "2": [4.5, 3]}


def test_a_sparse_first_row_is_not_a_title(saved):
    assert len(read_table(saved(",,5,1\n1,2,3,0\n4,5,6,1\n7,8,9,0\n"))) == 4


def test_the_header_can_be_stated(saved):
    assert list(read_table(saved("7,9\n1,2\n"), Reading(header=True))) == ["7", "9"]
    assert len(read_table(saved("a,b\nc,d\n"), Reading(header=False))) == 2


def test_another_column_settles_an_ambiguous_comma(saved):
    assert read_table(saved("a;b\n1,234;0,5\n2,345;1\n"))["a"].tolist() == [1.234, 2.345]
    assert read_table(saved("a;b\n1,234;0.5\n2,345;1\n"))["a"].tolist() == [1234, 2345]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;2\n2,345;3\n", r"line 2, column `a`: '1,234' could be 1234 or 1\.234"),
        ("Title\n\na,b\n1,2\n\nabout 3,4\n5,6\n", "line 6, column `a`: 'about 3' is not a number"),
        ("a;b\n1,5;2\n2,5;2\n2.5;3\n", "line 4, column `a`: '2.5' has another decimal mark"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3: 3 cells where 2 are expected"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4: 2 cells where 3 are expected"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2: 4 cells where 2 are expected"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "line 3.*never closed"),
        ("a,a\n1,2\n", "2 columns called `a`"),
        ("a,b\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_doubt_is_refused_with_its_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))


def test_a_caller_may_accept_a_mixed_column_as_text(saved):
    path = saved("node,rate\n1,5\n2,5\nhub,9\n")
    assert scan_table(path).frame["node"].tolist() == ["1", "2", "hub"]
    assert list(scan_table(path).doubts) == ["node"]


def test_find_column():
    frame = pd.DataFrame(columns=["Avg RTT ", "src"])
    assert find_column(frame, "latency", "avg_rtt") == "Avg RTT "
    assert find_column(frame, "dst") is None


def test_importing_and_declared_data_need_no_heavy_library():
    code = (
        "import sys; from netsim.data import *; load(DataSettings(samples=9, sample_size='1 B'), 0);"
        "load(DataSettings(name='mnist-5k'), 0).test.labels();"
        "assert not {'pandas', 'pyarrow', 'torch', 'sklearn', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
