import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from netsim.data import DataSettings, load, partition, pool
from netsim.errors import InputError


def read(seed=0, **table):
    return load(DataSettings(**table), seed)


def training(data):
    return pool(partition(data, DataSettings(name="g50c"), data.sites or ["all"], {}, 0))


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": ["oslo"] * 40 + ["leeds"] * 20,
            "age": np.where(np.arange(60) % 7, random.normal(50, 9, 60).round(2), np.nan),
            "smoker": random.random(60) < 0.5,
            "blood": random.choice(["A", "B", "O"], 60),
            "outcome": ["well", "sick"] * 30,
        }
    )


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="table.csv"):
        pd.DataFrame(frame).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def test_every_format_gives_the_same_data(people, saved, tmp_path):
    people.to_excel(tmp_path / "t.xlsx", index=False)
    people.to_parquet(tmp_path / "t.parquet")
    people.to_csv(tmp_path / "t.txt", sep=";", decimal=",", na_rep="?", index=False, encoding="utf-16")
    sets = [
        read(path=path, target="Outcome ", column="SITE") for path in (saved(people), *tmp_path.glob("t.*"))
    ]
    files = [
        saved(rows.drop(columns="site"), f"{site}.csv") for site, rows in people.groupby("site", sort=False)
    ]
    sets.append(read(path=files, target="outcome"))
    assert len(sets) == 5
    for data in sets:
        assert (data.sites, data.classes) == (["oslo", "leeds"], ["sick", "well"])
        assert (data.count, data.input_shape, data.sample_size) == (48, (1 + 2 + 3,), 4 * 4)
        assert data.key == sets[0].key
        np.testing.assert_array_equal(data.test.features(), sets[0].test.features())


def test_preparation_is_fitted_on_training_rows_only(saved):
    train = saved({"x": [1, 3, None, 3, 5], "c": list("ababa"), "y": [0.5, 1.5, 2.5, 3.5, 4.5]})
    test = saved({"Y": [9.5, 9.5], "c": ["b", "new"], "x": [None, 1003]}, "other.csv")
    data = read(path=train, test_path=test, target="y")
    # Filled with the median, x is 1, 3, 3, 3, 5: mean 3 and variance 8/5.
    np.testing.assert_allclose(data.test.features(), [[0, 0, 1], [1000 / 1.6**0.5, 0, 0]], rtol=1e-6)
    bounded = replace(data.preparation, bounded=True).test
    np.testing.assert_allclose(bounded.features(), [[0, -1, 1], [1000 / 2, -1, -1]], rtol=1e-6)
    assert data.test.target_scale == pytest.approx((2.5, 2**0.5))
    assert data.test.labels().tolist() == [9.5, 9.5]


def test_the_split_is_seeded_stratified_and_keeps_copies_together(saved):
    x = np.tile(np.arange(100), 2)
    path = saved({"x": x, "y": x < 25})
    first, second = (read(seed, path=path, target="y") for seed in (0, 1))
    assert first.test.class_counts() == {"false": 30, "true": 10}
    assert not set(x[first.test.ids]) & set(x[training(first).ids])
    assert set(first.test.ids) != set(second.test.ids)
    assert read(path=path, target="y", partition="by-class").key == first.key


@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        (["a", "b"] * 20, None, "classification"),
        ([3, 4, 5, 8] * 10, None, "classification"),
        ([3, 4, 5, 8] * 10, "regression", "regression"),
        ([0.5, 1.25, 2, 3] * 10, None, "regression"),
        (range(40), None, "regression"),
    ],
)
def test_the_task_is_inferred_and_stated(saved, values, task, expected):
    data = read(path=saved({"x": range(40), "y": values}), target="y", task=task)
    assert data.task == expected
    assert any(line.startswith(f"task: {expected}") for line in data.describe())


def test_columns_that_are_not_features_are_left_out_and_named(people, saved):
    people = people.assign(
        id=range(60), name=[f"P{n}" for n in range(60)], seen="2024-05-01", ward=[7, 9] * 30
    )
    people.loc[3, ["outcome", "site"]] = None, "Oslo"
    data = read(path=saved(people), target="outcome", column="site", drop="smoker", categorical=["ward"])
    assert (data.input_shape, data.count + data.test.count, data.sites) == ((6,), 59, ["oslo", "leeds"])
    said = "\n".join(data.describe())
    assert all(f"left out {what}" in said for what in ("`id`", "`name`", "`seen`", "1 rows"))


@pytest.mark.parametrize(
    ("ages", "message"),
    [
        ([*range(59), "sixty"], "line 61, column `age`: 'sixty' is not a number"),
        ([f"{n} yr" for n in range(60)], "line 2, column `age`: '0 yr' is not a plain number"),
        ([*range(20), *["not asked"] * 40], "line 22, column `age`: 'not asked' is not a plain number"),
        ([*range(59), "inf"], "line 61, column `age`: inf is too large"),
    ],
)
def test_a_numeric_column_never_silently_becomes_categories(people, saved, ages, message):
    path = saved(people.assign(age=ages))
    with pytest.raises(InputError, match=message):
        read(path=path, target="outcome")
    assert read(path=path, target="outcome", drop="age").input_shape == (2 + 2 + 3,)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "data.target is needed"),
        ({"target": "outcom"}, "did you mean `outcome`"),
        ({"target": "outcome", "task": "regression"}, "holds text"),
        ({"target": "age", "task": "classification"}, "too many for classes"),
        ({"target": "outcome", "partition": "by-column"}, "set data.column"),
        ({"target": "outcome", "sheet": "One"}, "not a workbook"),
        ({"target": "outcome", "samples": 49}, "only 48 training samples"),
        ({"target": "outcome", "relabel": {"sick": "well"}}, "two classes or more"),
    ],
)
def test_mistakes_are_explained(people, saved, table, message):
    with pytest.raises(InputError, match=message):
        read(path=saved(people), **table)


def test_files_must_have_the_same_columns(people, saved):
    files = [saved(people, "one.csv"), saved(people.drop(columns="age"), "two.csv")]
    for paths in (files, files[::-1]):
        with pytest.raises(InputError, match=r"two\.csv has no column `age`"):
            read(path=paths, target="outcome")


def test_loading_follows_the_content_of_a_file(people, saved):
    first = read(path=saved(people), target="outcome")
    assert read(path=saved(people), target="outcome") is first
    assert read(path=saved(people[::-1]), target="outcome").key != first.key


def test_settings_travel(people, saved):
    settings = DataSettings(path={"oslo": saved(people)}, target=3, relabel={1: "ill"}, sample_size="1 kB")
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert DataSettings(**settings.model_dump(mode="json")) == settings


def test_the_four_hospitals_joined_or_apart(shared_data):
    folder = shared_data / "tabular"
    sites = ["cleveland", "hungarian", "switzerland", "va"]
    ill = dict.fromkeys([1, 2, 3, 4], "ill")
    joined = read(path=folder / "heart_four_sites.csv", target="num", column="site", relabel=ill)
    apart = read(path=[folder / f"processed.{site}.data" for site in sites], target=14, relabel=ill)
    assert (joined.sites, joined.count, joined.classes) == (sites, 736, ["0", "ill"])
    assert apart.key == joined.key
    assert read(path=folder / "winequality-red.csv", target="quality").input_shape == (11,)
    with pytest.raises(InputError, match="has no header; give its number, from 1 to 14"):
        read(path=folder / "processed.va.data", target="num")
    assert read(path=folder / "processed.va.data", columns=list("abcdefghijklmy"), target="y").count == 160


def test_npz_arrays(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 5, 6, 3), np.uint8)
    labels = np.arange(30) % 3
    np.savez(
        tmp_path / "a.npz",
        x_train=images,
        y_train=np.eye(3)[labels],
        x_test=images[:4],
        y_test=np.eye(3)[labels[:4]],
    )
    data = read(path=tmp_path / "a.npz")
    assert (data.count, data.test.count, data.input_shape, data.sample_size) == (30, 4, (3, 5, 6), 91)
    features = training(data).features()
    np.testing.assert_allclose(
        [features.mean((0, 2, 3)), features.std((0, 2, 3))], [[0] * 3, [1] * 3], atol=1e-5
    )

    np.savez(tmp_path / "b.npz", X=images[:, 0, 0], kind=np.array(["p", "q", "r"])[labels], ward=[5, 7] * 15)
    data = read(path=tmp_path / "b.npz", target="kind", column="ward")
    assert (data.classes, data.sites, data.input_shape) == (["p", "q", "r"], ["5", "7"], (3,))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": [1], "b": [1]}, "holds the arrays a, b"),
        ({"x": np.zeros((4, 2)), "y": [0, 1]}, "one label for each"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "not of Python objects"),
        ({"x": np.full((2, 3, 3), np.nan), "y": [0, 1]}, "sample 0 .* not finite"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(path=tmp_path / "a.npz")


def write_images(folder, size=(6, 4), mode="RGB"):
    for label, level in {"cat": 0, "dog": 100}.items():
        (folder / label).mkdir(parents=True)
        (folder / label / ".DS_Store").write_bytes(b"")
        for index in range(5):
            Image.new("L", size, level + index).convert(mode).save(folder / label / f"{index}.PNG")


def test_an_image_folder(tmp_path):
    write_images(tmp_path)
    data = read(path=tmp_path)
    assert (data.classes, data.count, data.input_shape, data.sample_size) == (
        ["cat", "dog"],
        8,
        (3, 4, 6),
        73,
    )
    assert (data.test.features().mean((1, 2, 3)) > 0).tolist() == [False, True]
    (tmp_path / "cat" / "broken.jpg").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"broken\.jpg cannot be read"):
        read(path=tmp_path)


def test_image_folders_with_a_test_set_and_unequal_sizes(tmp_path):
    write_images(tmp_path / "train", mode="L")
    write_images(tmp_path / "test", size=(9, 9), mode="L")
    data = read(path=tmp_path, image_size=8)
    assert (data.count, data.test.features().shape) == (10, (10, 1, 8, 8))


def test_a_function_that_returns_torch_datasets(tmp_path):
    (tmp_path / "my.py").write_text(
        "import torch\n"
        "from torch.utils.data import Subset, TensorDataset\n"
        "def make():\n"
        "    rows = TensorDataset(torch.randn(30, 2, 4, 4), torch.arange(30) % 3)\n"
        "    return {'oslo': Subset(rows, range(20)), 'leeds': Subset(rows, range(20, 30))}, rows\n"
        "def broken():\n"
        "    return 1 / 0\n",
        encoding="utf-8",
    )
    data = read(name=f"{tmp_path / 'my.py'}:make")
    assert (data.sites, data.count, data.input_shape, data.outputs) == (["oslo", "leeds"], 30, (2, 4, 4), 3)
    assert data.sample_size == 32 * 4 + 1
    with pytest.raises(InputError, match="line 7: `return 1 / 0`"):
        read(name=f"{tmp_path / 'my.py'}:broken")
    with pytest.raises(InputError, match=r"no \(features, label\) pairs"):
        read(name=lambda: 3)


@pytest.mark.parametrize(
    ("sites", "names"),
    [
        (["NA", "01", "1", "2"], ["NA", "01", "1", "2"]),
        (["01", "02", "1.1", "1.10"], ["01", "02", "1.1", "1.10"]),
        ([1.0, 2.0, 3.0, 10.0], ["1", "2", "3", "10"]),
    ],
)
def test_sites_are_named_as_written(people, saved, tmp_path, sites, names):
    people["site"] = sites * 15
    people.to_excel(tmp_path / "t.xlsx", index=False)
    people.to_parquet(tmp_path / "t.parquet")
    for path in (saved(people), tmp_path / "t.xlsx", tmp_path / "t.parquet"):
        assert list(read(path=path, target="outcome", column="site").sites) == names


@pytest.mark.parametrize("gap", ["", "?", "N/A"])
def test_a_row_with_no_site_is_refused(people, saved, gap):
    people.loc[3, "site"] = gap
    with pytest.raises(InputError, match=r"line 5.*the site is missing"):
        read(path=saved(people), target="outcome", column="site")
