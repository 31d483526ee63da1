"""Saved models: what their files hold, and predicting from raw rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from torch import nn

import netsim
from netsim import InputError, data

RVFL, MLP = {"name": "rvfl", "hidden": 20}, {"name": "mlp", "hidden": 8}
CENTRALIZED, LOCAL = {"name": "centralized", "epochs": 2}, {"name": "local", "epochs": 2}
ENSEMBLE = {"name": "one-shot", "fusion": "ensemble"}


def patients(count, seed):
    random = np.random.default_rng(seed)
    age, ward = random.normal(50, 10, count).round(1), random.choice(["east", "west", "north"], count)
    cost = 3e5 + 1e3 * age + 2e4 * (ward == "east") + random.normal(0, 5e3, count).round()
    frame = pd.DataFrame({"age": age, "ward": ward, "code": random.choice([1, 2, 7], count), "cost": cost})
    frame["outcome"] = np.where(cost + random.normal(0, 1e4, count) > 3.55e5, "ill", "well")
    frame.loc[::7, "age"], frame.loc[::11, "ward"] = np.nan, None
    return frame


@pytest.fixture
def clinic(small, tmp_path):
    """Makes a scenario on a table with gaps and categories, whose test rows are in test.csv."""
    patients(200, 0).to_csv(tmp_path / "train.csv", index=False)
    patients(150, 1).to_csv(tmp_path / "test.csv", index=False)

    def make(protocol, model=RVFL, target="cost", **tables):
        paths = {"path": tmp_path / "train.csv", "test_path": tmp_path / "test.csv"}
        table = paths | {"target": target, "categorical": "code"}
        return small(protocol, 3, data=table, model=model, training={"batch_size": 10}) | tables

    return make


def score(predictions, truth):
    if truth.dtype.kind == "f":
        return np.sqrt(np.mean((predictions - truth) ** 2))
    return np.mean(predictions == truth)


def frozen_body(input_shape, outputs):
    body = nn.Linear(input_shape[0], 500).requires_grad_(False)
    return nn.Sequential(
        body, nn.ReLU(), nn.Linear(500, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, outputs)
    )


@pytest.mark.parametrize(("target", "metric"), [("cost", "rmse"), ("outcome", "accuracy")])
@pytest.mark.parametrize(
    ("protocol", "model", "stages"),
    [
        (CENTRALIZED, RVFL, []),
        ({"name": "synchronized"}, MLP, []),
        (ENSEMBLE, RVFL, []),
        (ENSEMBLE, {"name": frozen_body}, []),
        (CENTRALIZED, MLP, [{"model": RVFL, "protocol": ENSEMBLE}]),
        (CENTRALIZED, RVFL, [{"model": {"name": frozen_body}, "protocol": CENTRALIZED}]),
    ],
)
def test_a_loaded_model_gives_the_summarys_score(clinic, tmp_path, protocol, model, stages, target, metric):
    netsim.run(clinic(protocol, model, target, stage=stages), out=tmp_path / "out", report=False)
    (tmp_path / "train.csv").unlink()
    results, test = netsim.load(tmp_path / "out"), patients(150, 1)
    own = frozen_body if "frozen_body" in str([model, stages]) else None
    for rows in (tmp_path / "test.csv", test.drop(columns=target).iloc[:, ::-1].rename(columns=str.upper)):
        assert score(results.predict(rows, model=own), test[target]) == pytest.approx(
            results.summary[metric][0], rel=1e-9
        )


@pytest.mark.parametrize("protocol", [LOCAL, {"name": "gossip", "overlay": "ring"}])
def test_each_agency_predicts_with_its_own_model(clinic, protocol):
    results, test = netsim.run(clinic(protocol, MLP)), patients(150, 1)
    scores = [score(results.predict(test, agency=name), test.cost) for name in ("a1", "a2", "a3")]
    assert (np.mean(scores), max(scores)) == pytest.approx(
        tuple(results.summary.loc[0, ["rmse", "worst_rmse"]])
    )
    assert score(results.predict(test), test.cost) == scores[0]


def test_an_ensemble_keeps_members_that_one_agency_trained(clinic):
    def snapshots(fed, settings):
        first = yield fed.agencies[0].train(fed.initial_model(), settings.local)
        fed.record([first, (yield fed.agencies[0].train(first, settings.local))])

    results, test = netsim.run(clinic({"name": snapshots})), patients(150, 1)
    first, second = (results.predict(test, agency=member) for member in "12")
    assert score((first + second) / 2, test.cost) == pytest.approx(results.summary.rmse[0])


def test_a_prediction_is_the_papers_formula_on_inputs_scaled_to_their_range(small, tmp_path):
    pd.DataFrame({"x": [10, 20, 50, 30], "y": [0.5, 0.5, 4.5, 4.5]}).to_csv(tmp_path / "a.csv", index=False)
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")
    table = {"path": tmp_path / "a.csv", "test_path": tmp_path / "b.csv", "target": "y", "task": "regression"}
    results = netsim.run(small(CENTRALIZED, 1, data=table, model=RVFL, training={}))
    model, inputs = results.model(), np.array([[-1], [2], [-0.25]])
    hidden = 1 / (1 + np.exp(-inputs @ model["hidden.weight"] - model["hidden.bias"]))
    np.testing.assert_allclose(results.predict([10, 70, np.nan]), 2.5 + 2 * hidden @ model["beta"][:, 0])


def test_rows_are_read_as_the_training_table_was(clinic):
    results = netsim.run(clinic(CENTRALIZED))
    clean = {"age": [40, np.nan, 60], "ward": ["east", None, None], "code": [7, 1, np.nan], "outcome": "ill"}
    typed = {
        "age": ["40", "?", " 60"],
        "ward": ["East.", "new", "NA"],
        "code": ["07", "1.0", "9"],
        "outcome": "ill",
    }
    np.testing.assert_array_equal(results.predict(pd.DataFrame(typed)), results.predict(pd.DataFrame(clean)))


def test_a_table_with_no_header_goes_by_position(small, tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        patients(80, seed)[["age", "code", "cost"]].to_csv(
            tmp_path / f"{name}.csv", index=False, header=False
        )
    frame, paths = (
        pd.read_csv(tmp_path / "b.csv", header=None),
        {"path": tmp_path / "a.csv", "test_path": tmp_path / "b.csv"},
    )
    for naming in ({"target": 3}, {"target": "c", "columns": ["a", "b", "c"]}):
        results = netsim.run(small(CENTRALIZED, data=paths | naming))
        for rows in (tmp_path / "b.csv", frame):
            assert score(results.predict(rows), frame[2]) == pytest.approx(results.summary.rmse[0])


def test_held_out_rows_are_corrected_as_in_the_run(small, tmp_path):
    frame = patients(200, 0).assign(site=["oslo", "turin"] * 100)
    frame.loc[frame.site == "turin", "age"] *= 12
    frame.to_csv(tmp_path / "all.csv", index=False)
    table = {"path": tmp_path / "all.csv", "target": "cost", "column": "site"}
    fixes = [
        {"column": "age", "scale": 1 / 12, "where": "site != 'oslo'"},
        {"column": "code", "offset": 1, "where": "cost > 3.5e5"},
    ]
    results = netsim.run(small(CENTRALIZED, 2, data=table, coordinator={"curation": {"transform": fixes}}))
    test = frame.iloc[data.load(data.DataSettings(**table), 0).test.ids]
    assert score(results.predict(test), test.cost) == pytest.approx(results.summary.rmse[0])
    np.testing.assert_array_equal(results.predict(test.replace("turin", "bergen")), results.predict(test))
    with pytest.raises(InputError, match="no column `site`"):
        results.predict(test.drop(columns="site"))


@pytest.mark.parametrize(
    ("shape", "model", "labels"),
    [((8, 8, 3), "cnn", [3, 10]), ((8, 8), "rvfl", [False, True]), ((5,), "linear", ["01", "1"])],
)
def test_arrays_are_taken_as_their_file_had_them(small, tmp_path, shape, model, labels):
    x = np.random.default_rng(0).integers(0, 256, (160, *shape), np.uint8)
    y = np.array(labels)[(x.reshape(160, -1)[:, 0] > 127) * 1]
    np.savez(tmp_path / "x.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    results = netsim.run(
        small(CENTRALIZED, data={"path": tmp_path / "x.npz"}, model={"name": model}, training={})
    )
    predictions = results.predict(x[60:])
    assert (predictions.dtype, score(predictions, y[60:])) == (y.dtype, results.summary.accuracy[0])
    with pytest.raises(InputError, match="has the shape"):
        results.predict(x[:, 1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.rename(columns={"age": "aged"}), "no column `age`.*did you mean `aged`"),
        (lambda rows: rows.assign(age="old"), "row 1, column `age`: `old` is not a finite number"),
        (lambda rows: rows.assign(age=np.inf), "`inf` is not a finite number"),
        (lambda rows: rows[:0], "no rows"),
        (lambda rows: None, "takes a DataFrame"),
    ],
)
def test_rows_that_do_not_fit_are_refused(clinic, change, message):
    with pytest.raises(InputError, match=message):
        netsim.run(clinic(CENTRALIZED)).predict(change(patients(5, 0)))


def test_a_module_of_ones_own_is_passed_and_takes_its_frozen_part_from_the_file(clinic):
    def blank(input_shape, outputs):
        module = frozen_body(input_shape, outputs)
        nn.init.zeros_(module[0].weight)
        return module

    results, test = netsim.run(clinic(CENTRALIZED, {"name": frozen_body})), patients(150, 1)
    assert score(results.predict(test, model=blank), test.cost) == pytest.approx(results.summary.rmse[0])
    with pytest.raises(InputError, match="model=frozen_body"):
        results.predict(test)
    with pytest.raises(InputError, match="does not fit the saved weights"):
        results.predict(test, model=lambda input_shape: nn.Linear(input_shape[0], 1))


def test_a_saved_name_is_never_run(clinic, tmp_path):
    (tmp_path / "my.py").write_text("raise SystemExit")
    results = netsim.run(clinic(CENTRALIZED, MLP), out=tmp_path / "out", report=False)
    (file,) = (tmp_path / "out" / "models").glob("*.json")
    description = json.loads(file.read_bytes())
    description["architectures"][0]["name"] = f"{tmp_path / 'my.py'}:make"
    file.write_text(json.dumps(description))
    with pytest.raises(InputError):
        results.predict(patients(5, 0))


@pytest.mark.parametrize(
    ("protocol", "model", "shared", "own"),
    [
        ({"name": "consensus", "iterations": 1}, {"name": "rvfl", "hidden": 100}, 8 * 51 * 100, 8 * 100),
        (LOCAL, {"name": "rvfl", "hidden": 100}, 8 * 51 * 100, 8 * 100),
        (ENSEMBLE, {"name": frozen_body}, 4 * 51 * 500, 4 * (501 * 4 + 4 * 4 + 5 * 2) + 8),
    ],
)
def test_what_the_models_share_is_saved_once(small, tmp_path, protocol, model, shared, own):
    results = netsim.run(small(protocol, 10, model=model, training={}), out=tmp_path / "out", report=False)
    content = (tmp_path / "out" / results.summary.model_file[0]).read_bytes()
    # The format has eight bytes for the length of its header, the header, and the tensors.
    assert len(content) - 8 - int.from_bytes(content[:8], "little") == shared + 10 * own
    assert sum(array.nbytes for array in results.model(0, "a7").values()) == shared + own


@pytest.mark.parametrize("owners", [[""], ["", "extractor/"], ["a1/", "a2/", "extractor/"]])
def test_model_files_of_format_1_load(tmp_path, owners):
    results = netsim.load(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "old"))
    results.summary["model_file"] = "model.safetensors"
    tensors = {f"{owner}w{n}": np.full(2, n) for n, owner in enumerate(owners)}
    save_file(tensors, tmp_path / "old" / "model.safetensors")
    for n, owner in enumerate(owners):
        np.testing.assert_equal(results.model(0, owner.rstrip("/") or None), {f"w{n}": [n, n]})
    with pytest.raises(InputError, match="without their models' scaling"):
        results.predict([[0]])


def test_a_model_reads_new_rows_with_its_scenarios_decimal_mark(clinic, tmp_path):
    scenario = clinic(CENTRALIZED)
    scenario["data"] |= {"decimal": ",", "drop": "outcome"}
    for name, seed in (("train", 0), ("test", 1)):
        patients(100, seed).to_csv(tmp_path / f"{name}.csv", index=False, sep=";", decimal=",")
    (tmp_path / "new.csv").write_text("age;ward;code\n41,250;east;1\n62,125;west;7\n", encoding="utf-8")
    new = pd.DataFrame({"age": [41.25, 62.125], "ward": ["east", "west"], "code": [1, 7]})
    results = netsim.run(scenario)
    np.testing.assert_array_equal(results.predict(tmp_path / "new.csv"), results.predict(new))


def test_categories_in_another_coding_are_mapped_or_refused(small, tmp_path):
    rows = patients(200, 0).dropna().assign(smoker=lambda t: t.age > 50, code=lambda t: t.code % 2)
    rows = rows[["smoker", "code", "ward", "cost"]]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    table = {"path": tmp_path / "rows.csv", "target": "cost", "categorical": "code"}
    results = netsim.run(small(CENTRALIZED, data=table, model=RVFL))
    expected = results.predict(rows)
    swapped = rows.astype({"smoker": float, "code": bool})
    for same in (swapped, swapped.to_numpy()[:, :3], rows.astype({"smoker": int})):
        np.testing.assert_array_equal(results.predict(same), expected)
    for recoded in ({"smoker": "yes"}, {"ward": 2}, {"ward": rows.ward.str[0]}):
        with pytest.raises(InputError, match="the model knows only"):
            results.predict(rows.assign(**recoded))
    unseen, gap = (results.predict(rows.assign(ward=ward)) for ward in ("south", None))
    np.testing.assert_array_equal(unseen, gap)
