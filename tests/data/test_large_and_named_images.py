import io
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

import netsim
from netsim.data import DataSettings, load, partition, shards
from netsim.data.readers import cifar, images
from netsim.errors import InputError


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", cifar.EDITIONS)
def test_cifar_is_read_from_its_archive_or_its_folder(tmp_path, name, packed):
    edition = cifar.EDITIONS[name]
    # Each image is its red plane, its green plane and its blue plane.
    table = {
        "data": np.repeat([[0, 1, 2], [9, 9, 7]], 1024, 1).astype(np.uint8),
        f"{edition.prefix}labels": [1, 0],
    }
    names = {f"{edition.prefix}label_names": ["airplane", "bird"]}
    with tarfile.open(tmp_path / edition.archive, "w:gz") as archive:
        for member in edition.members:
            content = pickle.dumps(names if "meta" in member else table, 2)
            entry = tarfile.TarInfo(f"{edition.folder}/{member}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    if not packed:
        with tarfile.open(tmp_path / edition.archive) as archive:
            archive.extractall(tmp_path, filter="data")
        (tmp_path / edition.archive).unlink()
    data = load(DataSettings(name=name.upper().replace("-", ""), path=tmp_path), 0)
    assert (data.count, data.classes, data.sample_size) == (
        2 * (len(edition.members) - 2),
        ["airplane", "bird"],
        3073,
    )
    assert data.test.labels().tolist() == [1, 0]
    assert data.source.inputs.array[0, :, 5, 5].tolist() == [0, 1, 2]


def test_cifars_addresses_and_checksums_are_torchvisions():
    from torchvision.datasets import CIFAR10, CIFAR100

    for edition, source in zip(cifar.EDITIONS.values(), (CIFAR10, CIFAR100), strict=True):
        files = [source.meta["filename"], *(file for file, _ in source.test_list + source.train_list)]
        assert (f"{cifar.URL}/{edition.archive}", edition.md5) == (source.url, source.tgz_md5)
        assert (edition.folder, edition.members) == (source.base_folder, files)
        assert f"{edition.prefix}label_names" == source.meta["key"]


def test_a_pickle_that_is_not_arrays_is_refused(tmp_path):
    for member in cifar.EDITIONS["cifar-100"].members:
        (tmp_path / member).write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match=r"damaged.*builtins\.print"):
        load(DataSettings(name="cifar-100", path=tmp_path), 0)


def test_a_folder_that_is_decoded_for_each_batch_trains_as_one_in_memory(tmp_path, monkeypatch, small):
    def weights(folder):
        random = np.random.default_rng(0)
        for index in range(40):
            (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(
                folder / str(index % 2) / f"{index}.png"
            )
        return netsim.run(small({"name": "synchronized", "rounds": 3}, data={"path": folder})).model()

    kept = weights(tmp_path / "kept")
    monkeypatch.setattr(images, "_MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(shards, "_MOST_KEPT_VALUES", 0)
    monkeypatch.setattr(images, "_decode_all", lambda *_: pytest.fail("all were decoded"))
    for name, array in weights(tmp_path / "lazy").items():
        np.testing.assert_array_equal(array, kept[name])


@pytest.mark.parametrize(("agencies", "classes"), [(100, 2), (5, 2), (7, 3), (4, 10), (13, 1)])
def test_each_agency_gets_the_stated_number_of_classes(agencies, classes):
    settings = DataSettings(name="mnist-5k", partition="by-class", classes=classes)
    data, names = load(settings, 0), [f"a{n}" for n in range(agencies)]
    parts = partition(data, settings, names, {}, 0)
    assert {len(part.class_counts()) for part in parts} == {classes}
    assert sorted(np.concatenate([part.ids for part in parts])) == sorted(data.train)
    if agencies == 100:
        assert {part.count for part in parts} == {40}
        assert len({tuple(part.class_counts()) for part in parts}) > 30  # of the 45 pairs
        with pytest.raises(InputError, match="from 3 to 10"):
            partition(data, settings, names[:4], {}, 0)
