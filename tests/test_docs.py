"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import json
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import jsonschema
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


@pytest.mark.parametrize("page", ["extending.md", "papers.md", "planning.md", "sweeps.md"])
def test_examples_run(page, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    follow(page, cli)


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
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
