"""Weights move between PyTorch and here through safetensors."""

import re

import numpy as np
import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")


def model(library):
    nn = library.nn
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)).eval()


def assert_agree(ours, theirs):
    x = np.random.default_rng(0).random((2, 1, 4, 4), "f4")
    np.testing.assert_allclose(ours(tl.tensor(x)).tolist(), theirs(torch.tensor(x)).tolist(), atol=1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "int8", "int64", "uint8", "bool"])
def test_pytorchs_tensors_load_exactly(dtype, tmp_path):
    theirs = (torch.rand(3, 5) * 100).to(getattr(torch, dtype))
    safetensors_torch.save_file({"w": theirs}, tmp_path / "w.safetensors", {"format": "pt"})
    ours = tl.load(tmp_path / "w.safetensors")["w"]
    assert (ours.dtype.name, ours.tolist()) == (dtype.replace("bfloat16", "float32"), theirs.tolist())


def test_pytorch_loads_our_weights(tmp_path):
    ours, theirs = model(tl), model(torch)
    tl.save(ours.state_dict(), tmp_path / "ours.safetensors")
    theirs.load_state_dict(safetensors_torch.load_file(tmp_path / "ours.safetensors"))
    assert_agree(ours, theirs)


@pytest.mark.parametrize("zipped", [True, False])
def test_the_advice_for_a_pickle_works(zipped, tmp_path, monkeypatch):
    import safetensors

    monkeypatch.chdir(tmp_path)
    ours, theirs = model(tl), model(torch)
    torch.save(theirs.state_dict(), "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match="pickle") as error:
        tl.load("model.pt")
    exec(re.search(r"safetensors\.torch.*", str(error.value))[0], {"torch": torch, "safetensors": safetensors})
    ours.load_state_dict(tl.load("model.safetensors"))
    assert_agree(ours, theirs)
