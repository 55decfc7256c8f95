"""Time one shuffled epoch over MNIST with `ToTensor` and `Normalize`, here and in torchvision, each in its own process.

python benchmarks/vision.py [ROOT]    ROOT holds MNIST/raw; without it, 60,000 images of noise stand in
"""

import importlib
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

BATCH_SIZES = (32, 64, 256)
LIBRARIES = {"tinygrad_lite": "tinygrad_lite.vision", "torch": "torchvision"}


def write_noise(root):
    (folder := Path(root, "MNIST", "raw")).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for part, count in ("train", 60_000), ("t10k", 10_000):
        for name, shape, top in ("images-idx3", (count, 28, 28), 256), ("labels-idx1", (count,), 10):
            header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            (folder / f"{part}-{name}-ubyte").write_bytes(header + rng.integers(0, top, shape, np.uint8).tobytes())


def epoch_seconds(name, root):
    library, vision = map(importlib.import_module, (name, LIBRARIES[name]))
    steps = vision.transforms.ToTensor(), vision.transforms.Normalize((0.1307,), (0.3081,))
    dataset = vision.datasets.MNIST(root, transform=vision.transforms.Compose(steps))
    for size in BATCH_SIZES:
        loader = library.utils.data.DataLoader(dataset, size, shuffle=True)
        yield min(timeit.repeat(lambda loader=loader: sum(len(labels) for _, labels in loader), number=1, repeat=2))


def compare(root):
    times = [map(float, subprocess.check_output([sys.executable, __file__, root, name]).split()) for name in LIBRARIES]
    print("| batch | tinygrad_lite | torchvision | ratio |\n| --- | --- | --- | --- |")
    for size, ours, theirs in zip(BATCH_SIZES, *times, strict=True):
        print(f"| {size} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms | {theirs / ours:.1f} |")


if __name__ == "__main__" and len(sys.argv) > 2:
    print(*epoch_seconds(sys.argv[2], sys.argv[1]))
elif __name__ == "__main__" and len(sys.argv) > 1:
    compare(sys.argv[1])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as noise:
        write_noise(noise)
        compare(noise)
