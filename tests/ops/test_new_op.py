"""docs/architecture.md says that an elementwise op takes one definition. This adds one to a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tinygrad_lite

DEFINITION = """
SECH = function("sech", lambda x: 1 / COSH(x), lambda g, out, x: -g * out * TANH(x))
sech = public(unary(SECH))
"""

USE = """
import io
import numpy as np, onnxruntime
import tinygrad_lite as tl

x = tl.linspace(-2, 2, 8).requires_grad_()
values, slopes = 1 / np.cosh(x.tolist()), -np.tanh(x.tolist()) / np.cosh(x.tolist())
for found in tl.sech(x), x.sech(), x.detach().clone().sech_():
    assert np.allclose(found.tolist(), values)

step = tl.compile(lambda x: tl.func.grad(lambda x: x.sech().sum())(x), fullgraph=True)
for _ in range(4):
    assert np.allclose(step(x.detach()).tolist(), slopes)
assert step.replays and "cosh" in step.source and "# NumPy" not in step.source

tl.onnx.export(tl.sech, (x.detach(),), file := io.BytesIO(), input_names=["x"])
assert np.allclose(onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.detach().numpy()})[0], values)
"""


def test_one_definition_gives_a_function_a_method_a_kernel_and_an_export(tmp_path):
    pytest.importorskip("numba")
    pytest.importorskip("onnxruntime")
    package = shutil.copytree(Path(tinygrad_lite.__file__).parent, tmp_path / "tinygrad_lite")
    with open(package / "ops" / "functions.py", "a", encoding="utf-8") as file:
        file.write(DEFINITION)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TINYGRAD_LITE_CACHE": str(tmp_path / "cache")}
    run = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
