"""The time that ONNX Runtime takes for our export of a model, and for PyTorch's export of the same model.

    python benchmarks/onnx_export.py            # milliseconds for a batch, on one thread
    python benchmarks/onnx_export.py --nodes    # no timing: the nodes that are left after the runtime's optimiser

Both files have the same weights and a free batch size, and their results must agree.
"""

import argparse
import io
import tempfile
import timeit
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import tinygrad_lite as tl


def cnn(nn):
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10)), (64, 1, 28, 28)


def lstm(nn):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(32, 64, 2, batch_first=True), nn.Linear(64, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    return Classifier(), (32, 50, 32)


def transformer(nn):
    layer = nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 4), (12, 64, 128)


def files(theirs, ours, x):
    """The two exports of one model, with PyTorch's weights."""
    ours.load_state_dict({name: tl.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    tl.onnx.export(ours, x[:2], our_file := io.BytesIO())
    names = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(theirs.eval(), (torch.tensor(x[:2]),), their_file := io.BytesIO(), dynamo=False, **names)
    return their_file.getvalue(), our_file.getvalue()


def loaded(file):
    """A session, and a count of its nodes by kind."""
    with tempfile.TemporaryDirectory() as folder:
        options, path = onnxruntime.SessionOptions(), Path(folder, "optimised.onnx")
        options.intra_op_num_threads, options.log_severity_level, options.optimized_model_filepath = 1, 3, str(path)
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return session, Counter(node.op_type for node in onnx.load(path).graph.node)


def compare(name, theirs, ours, x, nodes_only):
    sessions, nodes = zip(*map(loaded, files(theirs, ours, x)), strict=True)
    runs = [lambda session=session: session.run(None, {"input": x})[0] for session in sessions]
    expected = runs[0]()
    np.testing.assert_allclose(runs[1](), expected, atol=1e-4 * np.abs(expected).max())
    if nodes_only:
        for label, counts in zip(("PyTorch", "tinygrad_lite"), nodes, strict=True):
            print(f"{name}, {label}:", ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())))
        return
    their_time, our_time = np.min([[timeit.timeit(run, number=10) * 100 for run in runs] for _ in range(20)], 0)
    print(f"{name:12} PyTorch {their_time:7.2f} ms   tinygrad_lite {our_time:7.2f} ms   {our_time / their_time:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", action="store_true")
    nodes_only = parser.parse_args().nodes
    for build in cnn, lstm, transformer:
        (theirs, shape), (ours, _) = build(torch.nn), build(tl.nn)
        compare(build.__name__, theirs, ours, np.random.default_rng(0).random(shape, np.float32), nodes_only)
