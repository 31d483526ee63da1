import gzip
import hashlib
import io
import struct
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from netsim.checksums import digest
from netsim.data import DataSettings, load
from netsim.data.readers import mnist, named
from netsim.data.scalers import ArrayScaler
from netsim.errors import InputError

ERROR_PAGE = b"<html><body>Down for maintenance</body></html>"
PLANT = np.arange(50.0).reshape(10, 5)
TRAINING_ROWS = {"mnist": 4, "fashion-mnist": 4, "ccpp": 8}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A machine with no data and an empty cache, whose every download goes to this server on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            site.answering.wait()
            content = site.files.get(self.path[1:])
            with suppress(ConnectionError):
                self.send_response(404 if content is None else 200)
                self.end_headers()
                self.wfile.write(content or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.files, site.asked, site.answering = {}, [], threading.Event()
        site.answering.set()
        address = f"http://127.0.0.1:{site.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NETSIM_DATA", raising=False)
        monkeypatch.setattr(named, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setattr(mnist, "URLS", dict.fromkeys(mnist.URLS, address))
        monkeypatch.setattr(named, "_CCPP_URL", f"{address}/ccpp.zip")
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.answering.set()
        site.shutdown()


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Small files by name, which netsim takes for the real ones."""
    write_idx(tmp_path / "published")
    files = {f"{file}.gz": (tmp_path / "published" / f"{file}.gz").read_bytes() for file in mnist.FILES}
    sums = [hashlib.md5(content).hexdigest() for content in files.values()]
    monkeypatch.setattr(mnist, "MD5", dict.fromkeys(mnist.MD5, sums))
    monkeypatch.setattr(named, "_CCPP_CONTENT", digest(PLANT))
    return files | {"ccpp.zip": archive_of(PLANT)}


def archive_of(rows):
    workbook, archive = io.BytesIO(), io.BytesIO()
    pd.DataFrame(rows, columns=["AT", "V", "AP", "RH", "PE"]).to_excel(workbook, index=False)
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("CCPP/Folds5x2_pp.xlsx", workbook.getvalue())
    return archive.getvalue()


def write_idx(folder):
    """Four training images of brightness 0, 0, 200, 200, and two test images of 50."""
    folder.mkdir(parents=True)
    for part, levels in {"train": [0, 0, 200, 200], "t10k": [50, 50]}.items():
        images = struct.pack(">4I", 0x803, len(levels), 28, 28) + np.repeat(np.uint8(levels), 784).tobytes()
        labels = struct.pack(">2I", 0x801, len(levels)) + bytes(range(len(levels)))
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images, mtime=0))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels, mtime=0))


def test_mnist_5k_gives_up_a_stratified_fifth():
    data = load(DataSettings(name="MNIST_5k"), 0)
    assert (data.count, data.sample_size, data.input_shape, data.outputs) == (4000, 785, (1, 28, 28), 10)
    assert data.test.class_counts() == {str(digit): 100 for digit in range(10)}


def test_g50c_has_a_bayes_error_near_five_percent():
    data = load(DataSettings(name="g50c", test_fraction=0.9), 0)
    wrong = (data.test.features().sum(axis=1) > 0) != data.test.labels()
    # Three standard errors of 495 draws.
    assert wrong.mean() == pytest.approx(0.05, abs=0.03)
    assert (data.count + data.test.count, data.input_shape) == (550, (50,))


def test_idx_files_are_read_in_place_and_standardised_by_the_training_set(tmp_path):
    write_idx(tmp_path / "clothes")
    data = load(DataSettings(name="fashion-mnist", path=tmp_path / "clothes"), 0)
    assert data.test.class_counts() == {"T-shirt/top": 1, "Trouser": 1}
    assert np.unique(data.test.features()).tolist() == [(50 - 100) / 100]
    assert data.preparation.scaler == ArrayScaler([100], [1 / 100])
    assert len(list((tmp_path / "clothes").iterdir())) == 4
    with pytest.raises(InputError, match=r"test_fraction does not apply"):
        load(DataSettings(name="fashion-mnist", path=tmp_path / "clothes", test_fraction=0.1), 0)


def test_a_damaged_or_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"does not hold `mnist`; put train-images-idx3-ubyte\.gz"):
        load(DataSettings(name="mnist", path=tmp_path), 0)
    write_idx(tmp_path / "mnist")
    (tmp_path / "mnist" / "t10k-labels-idx1-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"t10k-labels-idx1-ubyte\.gz is damaged"):
        load(DataSettings(name="mnist", path=tmp_path), 0)


@pytest.mark.parametrize("change", [lambda content: content[:-1], lambda content: content + b"0"])
def test_images_of_the_wrong_length_are_refused(tmp_path, change):
    write_idx(tmp_path / "mnist")
    file = tmp_path / "mnist" / "train-images-idx3-ubyte.gz"
    file.write_bytes(gzip.compress(change(gzip.decompress(file.read_bytes()))))
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte\.gz is damaged"):
        load(DataSettings(name="mnist", path=tmp_path), 0).test.features()


def test_a_failed_download_says_what_to_put_where(server, monkeypatch, tmp_path):
    with pytest.raises(InputError, match=r"404.*t10k-labels-idx1-ubyte\.gz.*NETSIM_DATA"):
        load(DataSettings(name="mnist"), 0)
    monkeypatch.setenv("NETSIM_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"Folds5x2_pp\.xlsx") as refusal:
        load(DataSettings(name="ccpp"), 0)
    assert str(tmp_path / "ccpp") in str(refusal.value)


@pytest.mark.parametrize("name", TRAINING_ROWS)
def test_data_is_downloaded_once(server, published, name):
    server.files = dict(published)
    for seed in (0, 1):
        assert load(DataSettings(name=name), seed).count == TRAINING_ROWS[name]
    assert len(server.asked) == (1 if name == "ccpp" else 4)


@pytest.mark.parametrize("name", TRAINING_ROWS)
@pytest.mark.parametrize(
    "spoil",
    [lambda _: ERROR_PAGE, lambda content: content[:-20], lambda _: archive_of(PLANT[1:])],
    ids=["an error page", "cut short", "other data"],
)
def test_a_bad_download_is_not_kept(server, published, name, spoil):
    server.files = {file: spoil(content) for file, content in published.items()}
    with pytest.raises(InputError, match=r"could not be downloaded.*try again"):
        load(DataSettings(name=name), 0)
    server.files = published
    assert load(DataSettings(name=name), 0).count == TRAINING_ROWS[name]


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("ccpp", ["ccpp.zip"]),
        ("ccpp", ["ccpp.zip", "CCPP/Folds5x2_pp.xlsx", "complete"]),
        ("mnist", [*(f"MNIST/raw/{file}.gz" for file in mnist.FILES), "complete"]),
    ],
)
def test_an_error_page_in_the_cache_is_replaced(server, published, name, left):
    for file in left:
        (named.cache_folder() / name / file).parent.mkdir(parents=True, exist_ok=True)
        (named.cache_folder() / name / file).write_bytes(ERROR_PAGE)
    server.files = published
    assert load(DataSettings(name=name), 0).count == TRAINING_ROWS[name]


def test_a_sound_cache_needs_no_network(server, published):
    write_idx(named.cache_folder() / "mnist" / "MNIST" / "raw")
    zipfile.ZipFile(io.BytesIO(published["ccpp.zip"])).extractall(named.cache_folder() / "ccpp")
    assert [load(DataSettings(name=name), 0).count for name in ("mnist", "ccpp")] == [4, 8]
    assert not server.asked


@pytest.mark.parametrize("name", TRAINING_ROWS)
def test_a_silent_server_is_given_up(server, monkeypatch, name):
    monkeypatch.setattr(named, "_MOST_SILENCE_S", 0.05)
    server.answering.clear()
    with pytest.raises(InputError, match=r"timed out. \(read timeout=0.05"):
        load(DataSettings(name=name), 0)


def test_the_checksums_are_torchvisions():
    from torchvision import datasets

    for name, source in {"mnist": datasets.MNIST, "fashion-mnist": datasets.FashionMNIST}.items():
        files = [f"{file}.gz" for file in mnist.FILES]
        assert list(zip(files, mnist.MD5[name], strict=True)) == source.resources
        assert f"{mnist.URLS[name]}/" in source.mirrors


def test_ccpp_is_unpacked_from_its_archive(shared_data, server):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.write(shared_data / "ccpp" / "Folds5x2_pp.xlsx", "CCPP/Folds5x2_pp.xlsx")
    server.files = {"ccpp.zip": archive.getvalue()}
    assert load(DataSettings(name="ccpp"), 0).count == 7654


def test_ccpp_is_known_by_its_content(shared_data, tmp_path):
    frame = pd.read_csv(shared_data / "ccpp" / "ccpp.csv")
    frame[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    frame[1:].to_csv(tmp_path / "short.csv", index=False)
    copies = [*(shared_data / "ccpp").iterdir(), tmp_path / "reversed.csv"]
    sets = [load(DataSettings(name="ccpp", path=path), 0) for path in copies]
    assert len({data.key for data in sets}) == 1
    assert (sets[0].task, sets[0].sample_size, sets[0].input_shape) == ("regression", 20, (4,))
    with pytest.raises(InputError, match="is not the Combined Cycle Power Plant data"):
        load(DataSettings(name="ccpp", path=tmp_path / "short.csv"), 0)


def test_real_mnist(shared_data):
    data = load(DataSettings(name="mnist"), 0)
    assert (data.count, data.test.count) == (60000, 10000)
    # The well-known mean and deviation of its pixels.
    pixels = data.test.features()
    assert (pixels.min(), pixels.max()) == pytest.approx((-0.1307 / 0.3081, (1 - 0.1307) / 0.3081), abs=1e-3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "it needs `name`"),
        ({"samples": 5}, "both `samples` and `sample_size`"),
        ({"name": "minst"}, "did you mean `mnist`"),
        ({"name": "mnist", "target": "y"}, "target does not apply"),
        ({"name": "mnist", "alpha": 0.1}, "alpha does not apply"),
        ({"samples": 5, "sample_size": "1 B", "partition": "by-class"}, "needs real data"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        DataSettings(**table)
