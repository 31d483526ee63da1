"""The page of a sweep with 30 rows and awkward names: on a desk, on a phone and on paper, in two browsers."""

import csv
import shutil
import subprocess
import warnings
from collections import Counter

import pytest
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

import netsim
from netsim import report
from netsim.report.figures.lettering import verbatim

NAMES = [
    "東京大学病院",
    "São Paulo, Hospital das Clínicas",
    "<b>R&D</b> $5 to $10",
    "Universitätsklinikum " * 4 + "Lübeck",
]
LONG = "a federation whose label is far longer than any column would like it to be"
SCENARIO = {
    "agencies": {"names": NAMES, "compute": "500 samples/s"},
    "network": {"latency": {"low": "10 ms", "high": "20 ms"}},
    "data": {"samples": 2000, "sample_size": "1 kB"},
    "model": {"size": "100 kB"},
    "costs": {"price_per_gb": 0.09, "compute_power": "400 W"},
    "sweep": {
        "network.bandwidth": {"from": "100 kbit/s", "to": "1 Gbit/s", "points": 15, "scale": "log"},
        "seed": [0, 1],
        "case": [
            {"label": "=central <i>", "protocol": {"name": "centralized", "epochs": 5}},
            {"label": LONG, "protocol": {"name": "synchronized", "rounds": 5, "local_epochs": 1}},
        ],
    },
}
LABELS = """Array.from(document.querySelectorAll("svg text"), (text) => {
    const box = text.getBoundingClientRect(), frame = text.closest("svg").getBoundingClientRect();
    const matrix = text.getScreenCTM();
    return {
        text: text.textContent,
        px: parseFloat(getComputedStyle(text).fontSize) * Math.hypot(matrix.a, matrix.b),
        outside: Math.max(
            frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom),
    };
})"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return netsim.run(SCENARIO, out=tmp_path_factory.mktemp("page") / "study")


def boxes(tab, selector):
    return tab.evaluate(
        f"Array.from(document.querySelectorAll('{selector}'), (each) => each.getBoundingClientRect())"
    )


def test_the_page(results, tab, tmp_path):
    tab.goto((results.folder / "report.html").as_uri())
    table = report.table(results)
    assert table.shape[0] == 30 and table.shape[1] >= 9

    for width, height in ((1280, 720), (390, 844)):
        tab.set_viewport_size({"width": width, "height": height})
        assert boxes(tab, "#answer .panels svg")[0]["bottom"] <= height
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert len({panel["left"] for panel in boxes(tab, "#timeline .panels svg")}) == (
            2 if width > 1000 else 1
        )
    labels = tab.evaluate(LABELS)
    assert {NAMES[0], NAMES[2]} <= {label["text"] for label in labels}
    assert [label for label in labels if label["px"] < 10 or label["outside"] > 2] == []
    assert not boxes(tab, "b, i")
    assert tab.evaluate("performance.getEntriesByType('resource').length") == 0

    tab.evaluate(
        "Object.assign(document.querySelector('input'), {value: '10 Mbit/s, federation'})"
        ".dispatchEvent(new Event('input'))"
    )
    assert sum(row["height"] > 0 for row in boxes(tab, "#results tbody tr")) == 1

    if not shutil.which("pdftotext"):
        pytest.skip("no pdftotext on PATH")
    (tmp_path / "page.pdf").write_bytes(tab.pdf(format="A4"))
    printed = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], encoding="utf-8")
    cells = Counter("".join(cell.split()) for cell in table.to_numpy().ravel())
    printed = "".join(printed.split())
    assert [cell for cell, times in cells.items() if printed.count(cell) < times] == []
    assert (
        printed.count("HospitaldasClínicas") >= 4
    )  # in two tables of contributions, the releases and the scenario


def test_the_means_open_in_a_spreadsheet_with_labels_as_text(results):
    with (results.folder / "means.csv").open(encoding="utf-8-sig") as file:
        first, *rest = csv.DictReader(file)
    assert (first["competitor"], len(rest)) == ("'=central <i>", 29)
    assert float(first["time_s"]) == pytest.approx(results.summary["time_s"][:2].mean())


def test_a_name_with_a_comma_reads_as_one(declared):
    agencies = {"names": NAMES, "compute": ["1 samples/s"] * 2 + ["1000 samples/s"] * 2}
    absent = netsim.run(declared({"name": "synchronized", "deadline": "20 s"}, agencies=agencies)).summary[
        "absent"
    ]
    assert absent[0] == "東京大学病院, “São Paulo, Hospital das Clínicas”"


def test_a_name_is_drawn_in_a_font_that_has_its_letters():
    if not any(
        FT2Font(path).get_char_index(ord("東")) for path in font_manager.findSystemFonts() if "CJK" in path
    ):
        pytest.skip("no Noto CJK font is installed")
    family = verbatim(NAMES[0])["fontfamily"][-1]
    font = font_manager.get_font(font_manager.findfont(family, fallback_to_default=False))
    assert all(font.get_char_index(ord(letter)) for letter in NAMES[0])
