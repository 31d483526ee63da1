"""Two different things never share a key, a label or a folder."""

import functools
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import netsim
from netsim.fingerprints import fingerprint

ROUND = {"name": "synchronized", "rounds": 1}


def family(width):
    from torch import nn

    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(50, width), nn.ReLU(), nn.Linear(width, 2))

    return Net


def size_of(width):
    return 4 * (51 * width + 2 * width + 2)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


class Scaler:
    def __init__(self, by):
        self.func, self.by = abs, by

    def scale(self, value):
        return value * self.by


def nested(number):
    return lambda: (lambda: number)()


def with_middle(number):
    return np.r_[np.zeros(2000), number, np.zeros(2000)]


@pytest.mark.parametrize(
    "make",
    [
        nested,
        with_middle,
        family,
        Scaler,
        lambda n: Scaler(n).scale,
        lambda n: lambda x=n: x,
        lambda n: functools.partial(round, ndigits=n),
        lambda n: functools.cache(nested(n)),
        lambda n: {"deep": [{frozenset({n, "x"})}]},
        lambda n: [np.trace, np.linalg.trace][n - 1],
        lambda n: [1, 1.0][n - 1],
        lambda n: [lambda v: v + 1, lambda v: v + 2][n - 1],
        lambda n: __import__("torch").tensor(with_middle(n)),
        lambda n: __import__("pandas").DataFrame({"x": with_middle(n)}),
    ],
)
def test_a_fingerprint_follows_the_content(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def test_classes_of_one_name_stay_apart(small):
    summary = netsim.run(small(ROUND, sweep={"model.name": [family(1), family(8)]})).summary
    assert list(summary.model_bytes) == [size_of(1), size_of(8)]
    assert list(summary["model.name"]) == ["Net", "Net #2"]
    alone = netsim.run(small(ROUND, model={"name": family(8)})).summary
    assert summary.model_file[0] != summary.model_file[1] == alone.model_file[0]


def test_arrays_that_print_alike_stay_apart(small):
    def masked(fed, settings):
        model = fed.initial_model()
        update = yield fed.agencies[0].train(model, netsim.Work(steps=20))
        fed.record(fed.apply(model, [(settings.mask, model, update)]))

    masks = [np.r_[np.ones(3), np.full(6780, middle), np.ones(3)] for middle in (0, 1)]
    run = functools.partial(small, count=1, model={"name": "mlp"})
    summary = netsim.run(run({"name": masked}, sweep={"protocol.mask": masks})).summary
    assert list(summary.accuracy) == [
        netsim.run(run({"name": masked, "mask": m})).summary.accuracy[0] for m in masks
    ]
    assert summary.accuracy.nunique() == summary["protocol.mask"].nunique() == 2


def test_two_folders_each_have_their_own_helper(cli, small):
    code = "from torch import nn\ndef make():\n    import config\n"
    code += "    return nn.Sequential(nn.Linear(50, config.WIDTH), nn.Linear(config.WIDTH, 2))\n"
    for folder, width in (("small", 1), ("big", 8)):
        write(f"{folder}/model.py", code)
        write(f"{folder}/config.py", f"WIDTH = {width}\n")
    names = ["small/model.py:make", "big/model.py:make"]
    summary = netsim.run(small(ROUND, sweep={"model.name": names})).summary
    assert (list(summary["model.name"]), list(summary.model_bytes)) == (names, [size_of(1), size_of(8)])


def test_two_folders_each_have_their_own_helper_on_workers(cli, declared):
    code = "def p(fed, s):\n    import config\n    yield fed.wait(config.T)\n    fed.record(fed.initial_model())\n"
    for seconds in (1, 2, 3):
        write(f"in{seconds}/own.py", code)
        write(f"in{seconds}/config.py", f"T = {seconds}\n")
    # With three folders, one of the two workers meets two.
    names = [f"in{seconds}/own.py:p" for seconds in (1, 2, 3)]
    results = netsim.run(declared({"name": names[0]}, sweep={"protocol.name": names}), jobs=2)
    assert list(results.summary.time_s) == [1, 2, 3]


@pytest.mark.parametrize(
    ("seconds", "file", "form"),
    [
        ("import helper; t = helper.T", "helper.py", "T = {}"),
        ("from parts import helper; t = helper.T", "parts/helper.py", "T = {}"),
        ("t = float(open('t' + '.txt').read())", "t.txt", "{}"),
    ],
)
def test_results_are_reused_until_anything_changes(cli, declared, seconds, file, form):
    write(
        "own.py",
        f"def p(fed, s):\n    {seconds}\n    yield fed.wait(t)\n    fed.record(fed.initial_model())\n",
    )
    write("s.toml", tomli_w.dumps(declared({"name": "own.py:p"})))
    for number, folder, reused in ((1, "s", False), (1, "s", True), (5, "s-2", False), (1, "s", True)):
        write(file, form.format(number))
        assert ("reused" in cli("run", "s.toml", "--no-report").stderr) == reused
        assert netsim.load(f"results/{folder}").summary.time_s[0] == number


@pytest.mark.parametrize(
    "seconds",
    ["import glob; t = len(glob.glob('t*.py'))", "import importlib; t = importlib.import_module('t1').T"],
)
def test_what_could_read_unseen_is_always_run_again(cli, declared, seconds):
    write(
        "own.py",
        f"def p(fed, s):\n    {seconds}\n    yield fed.wait(t)\n    fed.record(fed.initial_model())\n",
    )
    write("s.toml", tomli_w.dumps(declared({"name": "own.py:p"})))
    for number, folder in ((1, "s"), (2, "s-2")):
        for index in range(number):
            write(f"t{index + 1}.py", f"T = {number}")
        assert "cannot check" in cli("run", "s.toml", "--no-report").stdout
        assert netsim.load(f"results/{folder}").summary.time_s[0] == number


def test_a_function_has_one_fingerprint_in_every_process(cli, declared):
    write(
        "lib.py",
        "NAMES = {'a', 'b', 'c'}\ndef p(fed, s):\n    yield fed.wait(len(NAMES))\n    fed.record(fed.initial_model())",
    )
    scenario = json.dumps(declared({"name": "P"})).replace('"P"', "lib.p")
    script = f"import lib, netsim; netsim.run({scenario}, out='o', report=False)"

    def run():
        return subprocess.run(
            [sys.executable, "-Bc", script], capture_output=True, text=True, check=False
        ).stderr

    assert run() == ""
    assert "reused" in run()
    write("lib.py", Path("lib.py").read_text(encoding="utf-8").replace("'c'", "'c', 'd'"))
    assert "holds another study" in run()


def test_a_data_function_is_called_again(small, tmp_path):
    import torch

    def make_data():
        arrays = np.load(tmp_path / "d.npz")
        return torch.utils.data.TensorDataset(torch.tensor(arrays["x"]), torch.tensor(arrays["y"]))

    x = np.random.default_rng(0).normal(size=(600, 5)).astype("f")
    scenario, scores = small({"name": "centralized"}, data={"name": make_data}, model={"name": "rvfl"}), []
    for labels in (np.arange(600) % 2, (x[:, 0] > 0).astype(int)):
        np.savez(tmp_path / "d.npz", x=x, y=labels)
        scores.append(netsim.run(scenario).summary.accuracy[0])
    assert scores[0] < 0.7 < 0.9 < scores[1]


def test_edited_weights_make_another_study(small, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    def pretrained():
        module = torch.nn.Linear(50, 2)
        module.load_state_dict(load_file(tmp_path / "w"))
        return module

    def run():
        return netsim.run(small(ROUND, model={"name": pretrained}), out=tmp_path / "out", report=False)

    save_file({"weight": torch.zeros(2, 50), "bias": torch.zeros(2)}, tmp_path / "w")
    assert run().summary.status[0] == run().summary.status[0] == "done"
    save_file({"weight": torch.zeros(2, 50), "bias": torch.ones(2)}, tmp_path / "w")
    with pytest.raises(netsim.InputError, match="another study"):
        run()


def test_what_cannot_be_hashed_runs_but_is_never_reused(declared, tmp_path):
    lock = threading.Lock()

    def locked(fed, settings):
        with lock:
            yield fed.wait(1)
        fed.record(fed.initial_model())

    assert netsim.run(declared({"name": locked}), out=tmp_path, report=False).summary.time_s[0] == 1
    with pytest.raises(netsim.InputError, match="another study"):
        netsim.run(declared({"name": locked}), out=tmp_path, report=False)


def waits(fed, settings):
    yield fed.agencies[0].train(fed.initial_model(), settings.local)
    yield fed.wait(settings.baseline)
    fed.record(fed.initial_model())


def waits_by_name(fed, settings):
    yield fed.wait(getattr(settings, "".join(["base", "line"])))
    fed.record(fed.initial_model())


@pytest.mark.parametrize("key", ["local_epoch", "fraction", "rounds"])
def test_a_key_that_nothing_reads_is_an_error(declared, key):
    with pytest.raises(netsim.InputError, match=f"protocol.{key} is never read by `waits`"):
        netsim.run(declared({"name": waits, "baseline": 3, key: 1}))
    reason = netsim.run(declared({"name": waits_by_name, "baseline": 3, key: 1})).summary.reason[0]
    assert f"protocol.{key} was never read" in reason


def test_a_swept_key_passes_over_a_protocol_with_no_use_for_it(declared):
    own = {"name": waits, "baseline": 3, "local_epochs": 1}
    sweep = {"protocol": [own, {"name": "synchronized", "local_epochs": 1}], "protocol.rounds": [1, 2]}
    assert list(netsim.run(declared(ROUND, sweep=sweep)).summary.time_s) == [5, 5, 4, 8]
