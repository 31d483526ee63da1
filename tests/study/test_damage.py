"""Damage to a results folder is noticed, and running again repairs it."""

import json
import shutil
from pathlib import Path

import pytest

import netsim
from netsim.study import run as running


def drop_last_row(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def cut_midway(path):
    path.write_bytes(path.read_bytes()[:-3])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def sweep(small):
    axes = {"seed": [0, 1], "network.bandwidth": ["1 Mbit/s", "2 Mbit/s"]}
    return small({"name": "one-shot"}, model={"name": "rvfl", "hidden": 5}, sweep=axes)


@pytest.mark.parametrize("damage", [drop_last_row, flip_a_bit, Path.unlink])
@pytest.mark.parametrize("pattern", ["summary.csv", "compute.csv", "models/*.safetensors"])
def test_damage_is_noticed_and_repaired(sweep, tmp_path, same_tables, pattern, damage):
    whole = netsim.run(sweep, out=tmp_path, report=False)
    path = next(tmp_path.glob(pattern))
    content = path.read_bytes()
    damage(path)
    with pytest.raises(netsim.InputError, match=f"{path.name} is missing, damaged or changed"):
        netsim.load(tmp_path)
    same_tables(netsim.run(sweep, out=tmp_path, report=False), whole)
    same_tables(netsim.load(tmp_path), whole)
    assert path.read_bytes() == content


def test_an_edited_table_is_kept_beside_the_repaired_one(sweep, tmp_path, capsys):
    netsim.run(sweep, out=tmp_path, report=False)
    (tmp_path / "summary.csv").write_text("my notes", encoding="utf-8")
    netsim.run(sweep, out=tmp_path, report=False)
    assert (tmp_path / "summary.csv.changed").read_text(encoding="utf-8") == "my notes"
    assert "repair summary.csv" in capsys.readouterr().err


def test_an_interrupted_study_trains_a_damaged_model_again(sweep, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running, "assemble", interrupt)
        netsim.run(sweep, out=tmp_path, report=False)
    path = tmp_path / netsim.load(tmp_path).summary.model_file[0]
    content = path.read_bytes()
    flip_a_bit(path)
    assert list(netsim.load(tmp_path).summary.seed) == [1, 1]
    netsim.run(sweep, out=tmp_path, report=False)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("summary.csv", drop_last_row),
        ("transfers.csv", drop_last_row),
        ("metrics.csv", drop_last_row),
        ("audit.csv", cut_midway),
    ],
)
def test_a_cut_table_of_format_1_is_noticed(tmp_path, name, damage):
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    damage(folder / name)
    with pytest.raises(netsim.InputError, match=name):
        netsim.load(folder)


def test_a_cut_model_is_noticed_with_no_checksum(sweep, tmp_path):
    manifest = netsim.run(sweep, out=tmp_path, report=False).manifest | {"format": 1}
    del manifest["files"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")
    name = netsim.load(tmp_path).summary.model_file[0]
    cut_midway(tmp_path / name)
    with pytest.raises(netsim.InputError, match=Path(name).name):
        netsim.load(tmp_path)
