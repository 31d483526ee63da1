"""A user's own protocol and model, from a file or from Python."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w

import netsim


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("    yield fed.wait(1)\n    1 / 0\n", ["mine.py, line 3", "1 / 0", "ZeroDivisionError"]),
        ("    yield fed.wait(1)\n    settings.colour\n", ["line 3", "colour"]),
        (
            "    a = fed.agencies[0]\n    yield a.send(a, a.train(fed.initial_model(), settings.local))\n",
            ["line 3", "`yield` missing"],
        ),
        ("    yield fed.wait(1)\n", ["fed.record"]),
        ("    yield fed.env.event()\n", ["wait"]),
        (
            "    a, b = fed.agencies\n    m = yield a.train(fed.initial_model(), settings.local)\n    a.send(b, m)\n"
            "    yield b.train(m, settings.local)\n",
            ["line 5", "a2 does not have this model"],
        ),
        ("    yield fed.coordinator.send('a1', fed.initial_model())\n", ["line 2", "fed.site(name)"]),
        ("    yield [fed.wait(1)]\n", ["line 2", "fed.all"]),
        ("    yield 5\n", ["mine.py", "line 2"]),
    ],
)
def test_a_mistake_shows_the_users_line(cli, declared, body, words):
    Path("mine.py").write_text(f"def protocol(fed, settings):\n{body}", encoding="utf-8")
    Path("s.toml").write_text(tomli_w.dumps(declared({"name": "mine.py:protocol"}, 2)), encoding="utf-8")
    result = cli("run", "s.toml", "--no-report")
    assert result.exit_code == 1
    assert all(word in result.stderr for word in words), result.stderr


def test_opening_results_runs_no_code(cli, declared):
    code = "open('ran', 'w').close()\n"
    code += "def protocol(fed, settings):\n    yield fed.wait(1)\n    fed.record(fed.initial_model())\n"
    Path("mine.py").write_text(code, encoding="utf-8")
    netsim.run(declared({"name": "mine.py:protocol"}), out="out", report=False)
    Path("ran").unlink()
    Path("mine.py").write_text(f"{code}\n", encoding="utf-8")
    assert netsim.load("out").summary.time_s[0] == 1
    assert not Path("ran").exists()


def test_frozen_parameters_are_sent_once_and_the_model_loads_back(small):
    import torch
    from torch import nn

    def make():
        return nn.Sequential(nn.Linear(50, 6).requires_grad_(False), nn.BatchNorm1d(6), nn.Linear(6, 2))

    results = netsim.run(small({"name": "synchronized", "rounds": 2}, count=1, model={"name": make}))
    frozen, moving = 4 * (300 + 6), 4 * (4 * 6 + 14) + 8
    assert list(results.transfers.bytes) == [frozen + moving, moving, moving, moving]
    module = make()
    module.load_state_dict({name: torch.tensor(array) for name, array in results.model().items()})
    assert results.model()["1.num_batches_tracked"].dtype == np.int64
    assert module[1].num_batches_tracked == 2


def test_resnet_trains_federated_on_an_image_folder(tmp_path):
    from PIL import Image

    random = np.random.default_rng(0)
    for label, brightness in (("dark", 0), ("light", 150)):
        (tmp_path / label).mkdir()
        for number in range(10):
            pixels = random.integers(brightness, brightness + 100, (32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / label / f"{number}.png")
    results = netsim.run(
        {
            "agencies": {"count": 2, "compute": "10 GFLOP/s"},
            "network": {"bandwidth": "1 Gbit/s"},
            "data": {"path": tmp_path},
            "model": {"name": "resnet18"},
            "protocol": {"name": "synchronized", "rounds": 2},
        }
    )
    assert results.summary.status[0] == "done"
    # 11,177,538 parameters with two outputs, 9,600 running statistics and 20 counters.
    assert set(results.transfers.bytes) == {4 * (11_177_538 + 9_600) + 8 * 20}
    assert results.model()["bn1.num_batches_tracked"] == 2


def test_an_edited_helper_module_never_reuses_results(cli, declared):
    Path("parts_of_mine").mkdir()
    helper = Path("parts_of_mine/wait.py")
    helper.write_text("SECONDS = 1\n", encoding="utf-8")
    code = "from parts_of_mine.wait import SECONDS\ndef protocol(fed, settings):\n"
    Path("mine.py").write_text(
        f"{code}    yield fed.wait(SECONDS)\n    fed.record(fed.initial_model())\n", encoding="utf-8"
    )
    assert "parts_of_mine/wait.py" in netsim.run(declared({"name": "mine.py:protocol"})).manifest["checksums"]
    helper.write_text("SECONDS = 99\n", encoding="utf-8")
    assert netsim.run(declared({"name": "mine.py:protocol"})).summary.time_s[0] == 99
