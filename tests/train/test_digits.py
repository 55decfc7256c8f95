"""The digits in the package, MNIST on disk, and the download."""

import functools
import gzip
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite import cli, datasets
from tinygrad_lite.datasets import DataError, read_mnist
from tinygrad_lite.datasets.files import IDX_NAMES, NPZ_NAMES

TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS = (f"{name}.gz" for name in IDX_NAMES)


def assert_holds(splits, arrays):
    for (images, labels), pixels, classes in zip(splits, arrays[::2], arrays[1::2], strict=True):
        assert (images.dtype, labels.dtype) == (tl.float32, tl.int64)
        np.testing.assert_array_equal(images, pixels.reshape(-1, 784) / np.float32(255))
        np.testing.assert_array_equal(labels, classes)


def test_the_package_holds_5000_shuffled_digits_in_under_a_megabyte():
    train, test = datasets.mnist()
    assert (train.images.shape, test.images.shape) == ((1000, 784), (4000, 784))
    assert np.bincount(tl.cat([train.labels, test.labels])).tolist() == [500] * 10
    assert len(set(train.labels[:100].tolist())) == 10
    assert (train.images.min(), train.images.max()) == (0, 1)
    assert Path(datasets.__file__).with_name("digits.npz").stat().st_size < 1_000_000


def test_holding_out_never_uses_the_test_set():
    whole = datasets.mnist()
    train, held_out = whole.holding_out(200)
    assert tl.equal(tl.cat([train.images, held_out.images]), whole.train.images)
    assert len(held_out.labels) == 200


@pytest.mark.parametrize(
    ("layout", "unpacked"),
    [
        ("{dashed}.gz", False),
        ("{dashed}", True),
        ("{dotted}", True),
        ("{dotted}.gz", False),
        ("{dashed}.gz", True),  # a browser unpacked it
        ("MNIST/raw/{dashed}", True),
        ("{dashed}/{dotted}", True),
        ("FashionMNIST/raw/{dashed}.gz", False),
        ("RAW/{upper}.GZ", False),
    ],
)
def test_every_usual_layout_reads_the_same(layout, unpacked, folder, arrays):
    for name in IDX_NAMES:
        content = (folder / f"{name}.gz").read_bytes()
        file = folder / "other" / layout.format(dashed=name, upper=name.upper(), dotted=name.replace("-idx", ".idx"))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(gzip.decompress(content) if unpacked else content)
    assert_holds(read_mnist(folder / "other"), arrays)


def test_keras_file(tmp_path, arrays):
    np.savez(tmp_path / "mnist.npz", **dict(zip(NPZ_NAMES, arrays, strict=True)))
    assert_holds(read_mnist(str(tmp_path / "mnist.npz")), arrays)
    assert_holds(read_mnist(tmp_path), arrays)


@pytest.mark.parametrize(
    "names",
    ["X_train Y_train X_test Y_test", "train_images train_labels test_images test_labels", "trainX trainY testX testY"],
)
@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (lambda x: x / np.float32(255), lambda y: y.astype(float)),
        (lambda x: x[:, None].astype(float), lambda y: y[:, None]),
        (lambda x: x, lambda y: np.eye(10)[y]),
    ],
)
def test_an_npz_as_people_save_it(names, pixels, labels, tmp_path, arrays):
    changed = [change(array) for change, array in zip([pixels, labels] * 2, arrays, strict=True)]
    np.savez(tmp_path / "digits.npz", **dict(zip(names.split(), changed, strict=True)))
    assert_holds(read_mnist(tmp_path), arrays)


@pytest.mark.parametrize("change", [lambda x: x > 127, lambda x: (x > 127).astype("u1"), lambda x: (x - 33.0) / 78])
def test_pixels_that_are_scaled_already_stay_as_they_are(change, tmp_path, arrays):
    np.savez(
        tmp_path / "a.npz", x_train=change(arrays[0]), y_train=arrays[1], x_test=change(arrays[2]), y_test=arrays[3]
    )
    np.testing.assert_array_equal(read_mnist(tmp_path).test.images, change(arrays[2]).reshape(-1, 784).astype("f4"))


def swap(folder, first, second):
    one, other = (folder / first).read_bytes(), (folder / second).read_bytes()
    (folder / first).write_bytes(other)
    (folder / second).write_bytes(one)


def edit(file, change):
    file.write_bytes(change(file.read_bytes()))


def refusal(path):
    with pytest.raises(DataError) as error:
        read_mnist(path)
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / TEST_LABELS).unlink(), "t10k-labels-idx1-ubyte is missing"),
        (lambda f: edit(f / TEST_IMAGES, lambda b: b[:-50]), f"{TEST_IMAGES} is truncated"),
        (lambda f: edit(f / TEST_IMAGES, lambda b: b[:99] + bytes(9) + b[108:]), f"{TEST_IMAGES} is truncated or dam"),
        (lambda f: edit(f / TEST_IMAGES, lambda b: gzip.decompress(b)[:-784]), f"{TEST_IMAGES} is truncated"),
        (lambda f: edit(f / TEST_IMAGES, lambda b: gzip.decompress(b)[:6]), f"{TEST_IMAGES} is truncated"),
        (lambda f: edit(f / TEST_LABELS, lambda b: gzip.decompress(b)[:-1] + b"\x0a"), "integers from 0 to 9"),
        (lambda f: edit(f / TRAIN_LABELS, lambda b: b""), f"{TRAIN_LABELS} is empty"),
        (lambda f: edit(f / TRAIN_LABELS, lambda b: b"<html>403</html>"), f"{TRAIN_LABELS} is not an IDX file"),
        (lambda f: swap(f, TRAIN_IMAGES, TRAIN_LABELS), f"{TRAIN_IMAGES} should hold images"),
        (lambda f: swap(f, TRAIN_LABELS, TEST_IMAGES), f"{TRAIN_LABELS} should hold labels"),
        (lambda f: swap(f, TRAIN_LABELS, TEST_LABELS), f"{TRAIN_LABELS} has 100 labels"),
    ],
)
def test_a_bad_idx_file_gets_one_line_that_names_it(spoil, message, folder):
    spoil(folder)
    assert message in refusal(folder)


def test_training_and_test_files_that_changed_places(folder, monkeypatch):
    monkeypatch.setattr(datasets.files, "FULL_SIZES", (300, 100))
    swap(folder, TRAIN_IMAGES, TEST_IMAGES)
    swap(folder, TRAIN_LABELS, TEST_LABELS)
    assert "training and test are swapped" in refusal(folder)


def test_a_bad_path_or_npz_gets_one_line_that_names_it(folder, arrays):
    file, named = folder / "mnist.npz", dict(zip(NPZ_NAMES, arrays, strict=True))
    assert "mnist.npz: No such file" in refusal(file)
    assert "give mnist.npz, or the folder" in refusal(folder / TRAIN_IMAGES)
    np.savez(file, **named | {"x_test": arrays[2] * np.nan})
    assert f"x_test in {file} should hold pixels" in refusal(file)
    edit(file, lambda content: content[:-500])
    assert "mnist.npz is truncated" in refusal(file)
    np.savez(file, x_train=arrays[0])
    assert "lacks y_train, x_test, y_test" in refusal(file)


@pytest.fixture
def requests(folder, monkeypatch):
    """Serve the folder on loopback as the second of two mirrors, the first being empty. Lists what is asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            asked.append(self.path)
            super().do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.sources, "MIRRORS", (f"{address}gone/", address))
        monkeypatch.setattr(datasets.sources, "CHECKSUMS", checksums)
        yield asked
        server.shutdown()


def test_download_fetches_once_and_mends_a_damaged_cache(requests, arrays, tmp_path):
    assert_holds(datasets.mnist(download=True), arrays)
    assert len(requests) == 8
    edit(tmp_path / "cache" / "mnist" / TEST_LABELS, lambda content: content[:-1])
    assert_holds(datasets.mnist(download=True), arrays)
    assert requests[8:] == [f"/gone/{TEST_LABELS}", f"/{TEST_LABELS}"]


@pytest.mark.parametrize(("spoil", "cause"), [(Path.unlink, "404"), (lambda f: f.write_text("?"), "checksum")])
def test_a_failed_download_is_one_line_and_leaves_no_file(spoil, cause, requests, folder, tmp_path, capsys):
    spoil(folder / TEST_IMAGES)
    assert cli.main(["dropout", "--download", "--out", str(tmp_path / "out")]) == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert f"error: cannot download {TEST_IMAGES}" in last_line
    assert cause in last_line
    assert not (tmp_path / "cache" / "mnist" / TEST_IMAGES).exists()


def test_pixels_on_another_scale_get_a_message(tmp_path):
    images, labels = np.full((3, 28, 28), 16, np.uint8), np.arange(3)
    np.savez(tmp_path / "digits.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    with pytest.raises(DataError, match="end at 16"):
        read_mnist(tmp_path / "digits.npz")
