"""Time one shuffled epoch of a TensorDataset the size of MNIST, here and in PyTorch, each in its own process.

python benchmarks/loader.py
"""

import importlib
import subprocess
import sys
import timeit

import numpy as np

BATCH_SIZES = (32, 100, 256)


def epoch_seconds(name):
    library, rng = importlib.import_module(name), np.random.default_rng(0)
    arrays = rng.random((60_000, 784), np.float32), rng.integers(10, size=60_000)
    dataset = library.utils.data.TensorDataset(*map(library.tensor, arrays))
    for size in BATCH_SIZES:
        loader = library.utils.data.DataLoader(dataset, size, shuffle=True)
        yield min(timeit.repeat(lambda loader=loader: sum(len(labels) for _, labels in loader), number=1, repeat=5))


def in_own_process(name):
    return map(float, subprocess.check_output([sys.executable, __file__, name]).split())


if __name__ == "__main__" and len(sys.argv) > 1:
    print(*epoch_seconds(sys.argv[1]))
elif __name__ == "__main__":
    print("| batch | tinygrad_lite | PyTorch | ratio |\n| --- | --- | --- | --- |")
    for size, ours, theirs in zip(BATCH_SIZES, in_own_process("tinygrad_lite"), in_own_process("torch"), strict=True):
        print(f"| {size} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms | {theirs / ours:.1f} |")
