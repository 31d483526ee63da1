"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from netsim.scenario.reading import bundled
from netsim.scenario.validation import validate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each fenced block's language, the file that it is to be saved as, and its text."""
    return re.findall(
        r"^```(\w*) ?(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def follow(page, cli, skip=lambda text: False):
    commands = 0
    for language, file, text in blocks(ROOT / "docs" / page):
        if skip(text):
            continue
        if file:
            Path(file).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, {})
            commands += 1
        elif language == "sh":
            for line in text.splitlines():
                result = cli(*shlex.split(line)[1:])
                assert result.exit_code == 0, f"{line}\n{result.output}"
                commands += 1
    assert commands


@pytest.mark.parametrize("page", ["algorithms.md", "extending.md", "papers.md", "planning.md", "sweeps.md"])
def test_examples_run(page, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    follow(page, cli)


@pytest.fixture
def extensions(cli, small):
    """Runs a protocol among the files of extending.md, and gives the results and the final weights."""
    import netsim

    for _, file, text in blocks(ROOT / "docs" / "extending.md"):
        if file:
            Path(file).write_text(text, encoding="utf-8")

    def run(protocol, count=3, **tables):
        training = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 440}
        results = netsim.run(small(protocol, count, training=training, **tables))
        return results, lambda agency=None: np.concatenate(
            [t.ravel() for t in results.model(0, agency).values()]
        )

    return run


def test_the_median_is_that_of_the_agencies_models(extensions):
    _, members = extensions({"name": "one-shot", "fusion": "ensemble"})
    _, median = extensions({"name": "rules.py:median", "rounds": 1, "local_epochs": 1})
    np.testing.assert_array_equal(median(), np.sort([members(f"a{n}") for n in (1, 2, 3)], axis=0)[1])


def test_the_aggregator_averages_clipped_models(extensions):
    _, members = extensions({"name": "one-shot", "fusion": "ensemble"}, 4)
    _, merged = extensions({"name": "one-shot", "aggregate": "clipped.py:aggregate"}, 4)
    # Of four values, the outer two each move three tenths of the way to their neighbours.
    ranked = np.sort([members(f"a{n}") for n in (1, 2, 3, 4)], axis=0)
    np.testing.assert_allclose(merged(), np.array([0.7, 1.3, 1.3, 0.7]) @ ranked / 4, atol=1e-6)


def test_selection_by_loss_keeps_asking_the_agency_with_noisy_labels(extensions):
    agencies = {"count": 3, "compute": "100 samples/s", "site": {"a2": {"quality": {"label_noise": 0.5}}}}
    results, _ = extensions(
        {"name": "neediest.py:neediest", "asked": 1, "rounds": 6, "local_steps": 30}, agencies=agencies
    )
    assert list(results.metrics.asked) == ["a1", "a2", "a3", "a2", "a2", "a2"]
    assert results.summary.bytes_sent[0] == 6 * 2 * 408


def test_the_sign_codec_moves_every_weight_by_the_mean_change(extensions):
    once = {"name": "synchronized", "rounds": 1}
    start = extensions({"name": "buffered", "updates": 1, "server_learning_rate": 1e-30}, 1)[1]()
    change = extensions(once, 1)[1]() - start
    results, signed = extensions(once | {"compression": "sign.py:Sign"}, 1)
    np.testing.assert_allclose(signed() - start, np.sign(change) * np.abs(change).mean(), atol=1e-7)
    assert list(results.transfers.bytes) == [408, 4 + 13]


def test_the_segmentation_example(cli):
    import netsim

    follow("tasks.md", cli, skip=lambda text: "lora" in text.lower())
    results = netsim.load("results/segment")
    assert (results.summary.status[0], results.summary.time_s[0]) == ("reached", pytest.approx(20, rel=0.01))
    assert results.sites.set_index("node").dice.idxmin() == "turin"


def test_the_lora_example(cli, trainings, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub, _ = pytest.importorskip("huggingface_hub"), pytest.importorskip("peft")
    if not isinstance(hub.try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"), str):
        pytest.skip("distilbert/distilgpt2 is not in the cache; run the example once to download it")
    import torch

    import netsim

    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    for _, file, text in blocks(ROOT / "docs" / "tasks.md"):
        if file.startswith("lora"):
            Path(file).write_text(text, encoding="utf-8")
    results = netsim.run("lora.toml", overrides={"protocol.rounds": 1})
    example = runpy.run_path("lora.py")
    ids = torch.tensor([line["labels"] for lines in example["texts"]()[1].values() for line in lines])
    with torch.no_grad():
        before = example["adapted"]().eval()(input_ids=ids, labels=ids).loss.exp().item()
    assert 0.8 * before < results.summary.perplexity[0] < 0.99 * before and len(trainings) == 1
    adapter = 4 * 6 * 8 * (768 + 3 * 768)
    assert set(results.transfers.bytes) == {adapter}
    assert sum(array.nbytes for array in results.model().values()) == adapter
    # The hub's link is as fast as one site's, so the four downloads share it, and then the uploads.
    expected = [2 * (4 * 8 * adapter / rate + 0.02) + 4 * 32 / 4000 for rate in (1e6, 1e7, 1e8)]
    assert results.summary.time_s.tolist() == pytest.approx(expected)


def test_the_tutorial(cli):
    import netsim

    follow("tutorial.md", cli, skip=lambda text: "hospitals.toml" in text)
    assert netsim.load("results/first").summary.time_s[0] == pytest.approx(101)
    race = netsim.load("results/race").summary
    assert (len(race), race.model_file.nunique(), set(race.status)) == (48, 9, {"reached"})


def test_the_tutorials_hospitals(cli, shared_data):
    import netsim

    shutil.copy(shared_data / "tabular" / "heart_four_sites.csv", ".")
    follow("tutorial.md", cli, skip=lambda text: "heart" not in text and "hospitals" not in text)
    local, centralized, federated = netsim.load("results/hospitals").summary.accuracy
    assert min(centralized, federated) > local > 0.55  # the commoner class is 55% of the rows


@pytest.fixture
def script(monkeypatch):
    """Runs a script of analysis/, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "analysis" / name))

    return run


def test_the_script_for_the_formula(script, tmp_path):
    summary = script("cost_formula.py", tmp_path / "out.pdf")["results"].summary
    once = summary[summary.case == "one upload"]
    k_n, agencies = 8 * 120e6 / once["network.bandwidth"], once["agencies.count"]
    expected = list((k_n + 480) / (480 / agencies + k_n * 3 * agencies / 120))
    assert list(once.speedup) == pytest.approx(expected) and list(once.speedup_formula) == pytest.approx(
        expected
    )
    assert len(once) == 9 and (tmp_path / "out.pdf").exists()


def test_the_script_for_an_aggregator(script, tmp_path):
    summary = script("own_aggregator.py", tmp_path / "out.pdf")["results"].summary
    accuracy = summary.groupby("protocol.aggregate").accuracy.mean()
    assert accuracy["geometric_median"] > 0.85 and accuracy["mean"] < 0.5


def test_the_script_for_a_flower_plan(script, tmp_path):
    import netsim

    pytest.importorskip("flwr")
    app = shutil.copytree(ROOT / "tests" / "flower" / "legacy", tmp_path / "app")
    project = app / "pyproject.toml"
    project.write_text(project.read_text("utf-8").replace("rounds = 4", "rounds = 1"), "utf-8")
    found = script("flower_plan.py", app, "90 s")
    assert 30 < netsim.run(found["scenario"], overrides=found["plan"].overrides).summary.time_s[0] <= 90


def test_generated_files_are_current():
    def keys(schema):
        # Not the whole text, whose form changes from one pydantic release to the next.
        tables = [schema, *schema["$defs"].values()]
        fields = [item for table in tables for item in table.get("properties", {}).items()]
        return {(key, field.get("description"), json.dumps(field.get("default"))) for key, field in fields}

    generate = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    shipped = json.loads((ROOT / "netsim" / "scenario.schema.json").read_bytes())
    assert keys(shipped) == keys(generate["schema"]()), "run: python docs/generate.py"
    assert (ROOT / "docs" / "scenario.md").read_text(encoding="utf-8") == generate["reference"](shipped)


def test_the_schema_accepts_bundled_scenarios_and_catches_a_misspelling():
    schema = json.loads((ROOT / "netsim" / "scenario.schema.json").read_bytes())
    validator = jsonschema.Draft202012Validator(schema)
    for path in [*bundled().values(), *(ROOT / "tests" / "cases").glob("*.toml")]:
        validator.validate(tomllib.loads(path.read_text(encoding="utf-8")))
    assert not validator.is_valid({"network": {"bandwith": "1 Mbit/s"}})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_toml_fragments_are_valid_settings(page, tmp_path):
    fragments = [
        tomllib.loads(text) for language, file, text in blocks(page) if language == "toml" and not file
    ]
    for fragment in fragments:
        for name in re.findall(r'"([\w.-]+\.(?:csv|graphml|up|down))"', json.dumps(fragment)):
            (tmp_path / name).touch()
        validate(
            {"network": {}} | {key: fragment[key] for key in fragment if key != "sweep"}, tmp_path, set()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], file


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Docs")[2]
    assert set(re.findall(r"\(docs/(\w+\.md)\)", table)) == {page.name for page in PAGES[1:]}
