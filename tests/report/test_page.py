"""The whole report, on real runs."""

import json
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest
from prov.model import ProvAgent, ProvDerivation, ProvDocument, ProvEntity

import netsim
from netsim import report
from netsim.report.comparison import Comparison
from netsim.report.gallery import plates

NAMES = ["<b>x</b>", "$a_1", "=1+1", "Zürich", "a b/c:d"]
LATE = "Zürich"
ANALYSIS = Path(__file__).parents[2] / "analysis"

LEARNING = {
    "agencies": {"names": NAMES, "compute": "500 samples/s", "site": {LATE: {"bandwidth": "10 kbit/s"}}},
    "network": {"bandwidth": "10 Mbit/s", "latency": "10 ms"},
    "data": {"name": "g50c"},
    "model": {"name": "rvfl", "hidden": 40},
    "training": {"batch_size": 30},
}
DEADLINE = {"name": "synchronized", "rounds": 3, "deadline": "0.5 s", "quorum": 2}
TIMING = {
    "agencies": {"count": 2, "compute": "100 samples/s"},
    "network": {"bandwidth": "8 Mbit/s"},
    "data": {"samples": 200, "sample_size": "10 kB"},
    "model": {"size": "1 MB"},
    "protocol": {"name": "one-shot", "local_epochs": 1},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One agency is too slow for the deadline, and another withholds all but 20 of its samples."""
    sites = LEARNING["agencies"]["site"] | {"=1+1": {"release": {"max_samples": 20}}}
    cases = [
        {"label": "<i>deadline</i>", "protocol": DEADLINE},
        {"label": "centralized", "protocol": {"name": "centralized"}},
        {"label": "consensus", "protocol": {"name": "consensus", "overlay": "ring"}},
    ]
    scenario = LEARNING | {"agencies": LEARNING["agencies"] | {"site": sites}, "sweep": {"case": cases}}
    folder = tmp_path_factory.mktemp("report") / "study"
    netsim.run(scenario, out=folder)
    return netsim.load(folder)


def drawn(folder):
    return {path.stem for path in (folder / "figures").glob("*.png")}


def read_back(document):
    return ProvDocument.deserialize(content=document.serialize(format="json"), format="json")


def labels(document, kind):
    return {str(record.label) for record in document.get_records(kind)}


def test_the_page_stands_alone_in_a_browser_and_shows_names_as_typed(study, browser, tmp_path):
    alone = tmp_path / "report.html"
    alone.write_bytes((study.folder / "report.html").read_bytes())
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(alone.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert not errors
    assert page.locator("#answer p").all_text_contents() == report.answer(study)
    assert f"Never contributed under <i>deadline</i>: {LATE}." in page.inner_text("#answer")
    assert set(NAMES) <= set(page.locator("#releases td").all_text_contents())
    assert page.locator("b, i").count() == 0
    assert set(NAMES) <= set(page.locator("#timeline svg text").all_text_contents())
    assert page.locator("figure").count() == len(drawn(study.folder))


def test_each_figure_that_applies_is_saved_in_three_formats(study):
    assert drawn(study.folder) >= {"accuracy-vs-time", "accuracy-per-class", "audit", "timeline", "network"}
    assert drawn(study.folder) >= {"iterations-per-batch", "disagreement-vs-time"}
    assert not drawn(study.folder) & {"winner-map", "speedup-vs-n", "lag"}
    for name in drawn(study.folder):
        assert (study.folder / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "</text>" in (study.folder / "figures" / f"{name}.svg").read_text(encoding="utf-8")


def test_centralized_training_is_one_update_and_has_no_rounds(study):
    rows = study.contributions.query("run == 1")
    assert (set(rows["rounds"]), rows["updates"].sum()) == ({""}, 1)


def test_a_sweep_of_two_keys_calls_for_figures_of_both():
    cases = [{"label": "one-shot"}, {"label": "centralized", "protocol": {"name": "centralized"}}]
    sweep = {"network.bandwidth": ["1 Mbit/s", "1 Gbit/s"], "agencies.count": [2, 4], "case": cases}
    names = {plate.name for plate in plates(Comparison(netsim.run(TIMING | {"sweep": sweep})))}
    assert names >= {"winner-map", "speedup-vs-n", "time-vs-agencies.count"}


def test_a_redraw_removes_only_its_own_stale_figures_and_leaves_matplotlib_alone(tmp_path):
    report.write(netsim.run(TIMING), tmp_path)
    assert drawn(tmp_path) == {"timeline", "network"}
    (tmp_path / "figures" / "time-vs-mine.png").write_bytes(b"mine")
    with matplotlib.rc_context({"font.size": 31}):
        report.write(netsim.run(TIMING | {"output": {"trace": False}}), tmp_path)
        assert matplotlib.rcParams["font.size"] == 31
    assert drawn(tmp_path) == {"network", "time-vs-mine"}
    assert not (tmp_path / "timeline.perfetto.json").exists()


def test_a_study_in_which_every_run_failed_still_has_a_page(tmp_path):
    results = netsim.run(TIMING | {"outage": [{"agency": "a2", "start": "0 s"}]})
    assert report.answer(results)[0] == "No run finished."
    assert "a2" in report.answer(results)[1]
    assert "No run finished." in report.write(results, tmp_path).read_text(encoding="utf-8")


def test_a_notebook_gets_the_table_with_names_escaped(study):
    assert "<td>&lt;i&gt;deadline&lt;/i&gt;</td>" in report.notebook_html(study)


def test_the_trace_has_each_job_and_both_ends_of_each_message():
    # Each agency trains 100 samples in 1 s. Then two 1 MB models share the hub's 1 MB/s for 2 s.
    events = json.loads(json.dumps(report.perfetto(netsim.run(TIMING), 0)))["traceEvents"]
    nodes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    jobs = [(nodes[event["pid"]], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    ends = {event["id"]: event["ts"] for event in events if event["ph"] == "e"}
    messages = [(nodes[e["pid"]], e["cat"], e["ts"], ends[e["id"]]) for e in events if e["ph"] == "b"]
    assert jobs == [("a1", 0, 1e6), ("a2", 0, 1e6)]
    sides = [("a1", "send"), ("a2", "send"), ("hub", "receive"), ("hub", "receive")]
    assert sorted(messages) == [(*side, 1e6, 3e6) for side in sides]


def test_an_agency_that_missed_every_deadline_is_absent_from_the_provenance(study):
    written = report.provenance(study, 0)
    document = read_back(written)
    assert document == written
    assert labels(document, ProvAgent) == set(NAMES) - {LATE}
    updates = [entity for entity in document.get_records(ProvEntity) if entity.label == "updates of $a_1"]
    assert [entity.get_attribute("netsim:rounds") for entity in updates] == [{"1-3"}]


def test_the_provenance_has_the_raw_samples_that_moved_and_their_policy(study):
    entities = {str(e.label): e for e in read_back(report.provenance(study, 1)).get_records(ProvEntity)}
    moved = entities["samples of =1+1, from =1+1 to hub"]
    assert moved.get_attribute("netsim:samples") == {20}
    # Four fifths of 550 rows among five agencies is 88 each.
    assert moved.get_attribute("netsim:withheld") == {88 - 20}
    assert study.releases["policy"].dropna().item() in entities


def test_the_provenance_follows_a_chain():
    second = {"start": "weights", "protocol": {"name": "one-shot", "local_epochs": 1}}
    document = read_back(report.provenance(netsim.run(TIMING | {"stage": [second]}), 0))
    names = {entity.identifier: str(entity.label) for entity in document.get_records(ProvEntity)}
    descent = {(names[link.args[0]], names[link.args[1]]) for link in document.get_records(ProvDerivation)}
    assert descent >= {("final model", "model of stage 1"), ("model of stage 1", "updates of a2")}


@pytest.mark.parametrize(
    ("script", "arguments"), [("curves", []), ("crossover", ["case"]), ("one_run", ["0"])]
)
def test_the_analysis_scripts_draw_from_a_folder(study, tmp_path, monkeypatch, script, arguments):
    out = tmp_path / "figure.pdf"
    monkeypatch.setattr(sys, "argv", [script, str(study.folder), *arguments, str(out)])
    runpy.run_path(str(ANALYSIS / f"{script}.py"))
    assert out.read_bytes().startswith(b"%PDF")


def test_the_page_says_what_was_cut_short(study, tmp_path, monkeypatch):
    monkeypatch.setattr("netsim.report.gallery.plates", lambda _: [])
    for cap in ("_MOST_EVENTS", "_MOST_RECORDS", "_MOST_LINEAGES"):
        monkeypatch.setattr(f"netsim.report.page.{cap}", 1)
    page = report.write(study, tmp_path).read_text(encoding="utf-8")
    assert "is cut short: it has the first 1 of" in page
    assert "provenance.json was not written" in page
    assert "tables have the other 2." in page
    assert not (tmp_path / "provenance.json").exists()
    trace = json.loads((tmp_path / "timeline.perfetto.json").read_text(encoding="utf-8"))
    assert trace["otherData"]["cut short"].startswith("the first 1 of")
