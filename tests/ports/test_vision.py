"""Datasets, transforms and grids. tests/peers/test_vision_against_torchvision.py compares the pixels."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

import tinygrad_lite as tl
from tinygrad_lite.datasets import DataError
from tinygrad_lite.utils.data import DataLoader, Subset, default_collate
from tinygrad_lite.vision import datasets, models, utils
from tinygrad_lite.vision import transforms as T

DIGITS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
PHOTOS = np.random.default_rng(1).integers(0, 256, (2, 3, 32, 32), np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_mnist(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, _ in datasets.MNIST.resources:
        (folder / name).write_bytes(gzip.compress(idx(DIGITS if "images" in name else np.arange(6, dtype=np.uint8))))


def write_cifar(root):
    (folder := root / "cifar-10-batches-py").mkdir()
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["cat", "dog"]}))
    for name in ["test_batch", *[f"data_batch_{n}" for n in range(1, 6)]]:
        (folder / name).write_bytes(pickle.dumps({"data": PHOTOS.reshape(2, -1), "labels": [1, 0]}, 3))
    return folder


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder, and its address on this machine."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_mnist_is_downloaded_once_and_checked(server, tmp_path, monkeypatch):
    folder, address = server
    write_mnist(folder)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [address + "gone/", address])
    with pytest.raises(RuntimeError, match="download=True"):
        datasets.MNIST(tmp_path)
    with pytest.raises(DataError, match="MD5"):
        datasets.MNIST(tmp_path, download=True)
    assert not list((tmp_path / "MNIST" / "raw").iterdir())
    monkeypatch.setattr(datasets.MNIST, "resources", [(n, md5(folder / n)) for n, _ in datasets.MNIST.resources])
    image, label = datasets.MNIST(tmp_path, download=True)[4]
    assert np.array_equal(image, DIGITS[4]) and label == 4
    monkeypatch.setattr(datasets.MNIST, "mirrors", [address + "gone/"])
    assert len(datasets.MNIST(tmp_path, train=False, download=True)) == 6


def test_cifar_is_downloaded_and_unpacked(server, tmp_path, monkeypatch):
    folder, address = server
    with tarfile.open(folder / "cifar.tar.gz", "w:gz") as archive:
        archive.add(write_cifar(folder), "cifar-10-batches-py")
    monkeypatch.setattr(datasets.CIFAR10, "url", address + "cifar.tar.gz")
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(folder / "cifar.tar.gz"))
    for _ in range(2):  # the second time, the archive is there but a file is not
        data = datasets.CIFAR10(tmp_path / "data", transform=T.PILToTensor(), download=True)
        assert len(data) == 10 and data.class_to_idx == {"cat": 0, "dog": 1}
        assert np.array_equal(data[3][0], PHOTOS[1]) and data[3][1] == 0
        (tmp_path / "data" / "cifar-10-batches-py" / "data_batch_2").unlink()


def test_cifars_pickles_run_no_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    batch = write_cifar(tmp_path) / "test_batch"
    for content in (pickle.dumps({"data": Call(), "labels": [0]}), batch.read_bytes()[:999], b""):
        batch.write_bytes(content)
        with pytest.raises(DataError, match="test_batch is damaged"):
            datasets.CIFAR10(tmp_path, train=False)
    assert not (tmp_path / "made").exists()


def test_cifar_as_python_2_wrote_it(tmp_path):
    def text(content):  # Python 2's `str`
        return b"T" + len(content).to_bytes(4, "little") + content

    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1K\2M\0\x0c\x86"
    array += b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89"
    content = b"\x80\2}(" + text(b"data") + array + text(PHOTOS.tobytes()) + b"tb" + text(b"labels") + b"](K\1K\0eu."
    (write_cifar(tmp_path) / "test_batch").write_bytes(content)
    assert np.array_equal(datasets.CIFAR10(tmp_path, train=False).data, PHOTOS.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    "steps",
    [
        [T.ToTensor()],
        [T.ToTensor(), T.Normalize((0.1,), (0.3,))],
        [T.Compose([T.RandomCrop(20, 2), T.RandomHorizontalFlip(), T.ToImage()]), T.ToDtype(tl.float64, True)],
        [T.ToTensor(), T.Lambda(tl.flatten)],
        [T.ToTensor(), T.RandomErasing(), T.Normalize(0.5, 2)],
    ],
)
def test_a_batch_is_its_samples_stacked(tmp_path, steps):
    write_mnist(tmp_path / "MNIST" / "raw"), write_cifar(tmp_path)
    for kind in (datasets.MNIST, datasets.CIFAR10):
        data = Subset(kind(tmp_path, transform=T.Compose(steps)), [4, 1, 2])
        tl.manual_seed(0)
        expected = default_collate(list(data))
        tl.manual_seed(0)
        for got, wanted in zip(next(iter(DataLoader(data, 3))), expected, strict=True):
            assert got.dtype == wanted.dtype and tl.equal(got, wanted)


def test_batches_follow_a_subclass_and_replaced_data(tmp_path):
    class MNIST(datasets.MNIST):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    write_mnist(tmp_path / "MNIST" / "raw")
    assert next(iter(DataLoader(MNIST(tmp_path, transform=T.ToTensor()), 2)))[2].tolist() == [0, 1]
    data = datasets.MNIST(tmp_path, transform=T.ToTensor())
    data.data, data.targets = data.data[data.targets > 3], data.targets[data.targets > 3]
    assert [labels.tolist() for _, labels in DataLoader(data, 5)] == [[4, 5]]
    with pytest.raises(TypeError, match="ToTensor"):
        next(iter(DataLoader(datasets.MNIST(tmp_path))))


def test_a_folder_as_people_keep_it(tmp_path):
    for name, mode in (("dog/a.JPG", "CMYK"), ("dog/more/é.png", "RGBA"), ("cat/b.bmp", "1"), ("cat/c.png", "P")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new(mode, (4, 3)).save(tmp_path / name)
    for litter in ("cat/._b.bmp", "cat/Thumbs.db", ".DS_Store", ".ipynb_checkpoints/x.png", "__MACOSX/._cat"):
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_text("no image")
    data = datasets.ImageFolder(tmp_path, T.ToTensor())
    assert data.classes == ["cat", "dog"] and [(x.shape, y) for x, y in data] == [((3, 3, 4), y) for y in (0, 0, 1, 1)]
    (tmp_path / "cat" / "b.bmp").write_text("")
    with pytest.raises(OSError, match="b.bmp"):
        data[0]
    with pytest.raises(FileNotFoundError, match="folder of its own"):
        datasets.ImageFolder(tmp_path / "cat")


def test_random_crops_reach_every_place_and_follow_the_seed():
    image, crop = tl.arange(12).view(1, 3, 4), T.RandomCrop(2)
    tl.manual_seed(0)
    corners = [crop(image)[0, 0, 0].item() for _ in range(60)]
    tl.manual_seed(0)
    assert set(corners) == {0, 1, 2, 4, 5, 6} and corners[:9] == [crop(image)[0, 0, 0] for _ in range(9)]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (T.Normalize(0.5, 0.5), "after ToTensor"),
        (T.Compose([T.ToTensor(), T.Normalize((0.5,) * 3, (0.5,) * 3)]), "3 means"),
        (T.Compose([T.ToTensor(), T.Normalize(0, 0)]), "cannot be 0"),
        (T.RandomCrop(40), "does not fit"),
    ],
)
def test_mistakes_in_a_pipeline(step, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        step(Image.fromarray(DIGITS[0]))


def test_a_saved_grid_holds_each_image(tmp_path):
    utils.save_image(tl.tensor(DIGITS[:5, None]) / 255, tmp_path / "grid.png", nrow=3, pad_value=1)
    with Image.open(tmp_path / "grid.png") as image:
        grid = np.array(image)
    assert (
        grid.shape == (62, 92, 3) and np.array_equal(grid[32:60, 32:60, 1], DIGITS[4]) and grid[32:, 60:].min() == 255
    )


def test_resnet18():
    model = models.resnet18()
    assert sum(p.numel() for p in model.parameters()) == 11_689_512 and model(tl.ones(2, 3, 8, 8)).shape == (2, 1000)
    with pytest.raises(NotImplementedError, match="load_state_dict"):
        models.resnet18(weights="DEFAULT")


def test_sixteen_bit_greys_are_scaled_and_read_image_keeps_them(tmp_path):
    (tmp_path / "class").mkdir()
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(tmp_path / "class/a.png")
    image, _ = tl.vision.datasets.ImageFolder(tmp_path, tl.vision.transforms.PILToTensor())[0]
    assert image.tolist() == [[[0, 100, 255]]] * 3
    assert tl.vision.io.read_image(tmp_path / "class/a.png").tolist() == [[[0, 25700, 65535]]]
