"""Weights move between PyTorch and here through files."""

import argparse
import collections
import io
import pathlib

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


def through_a_file(obj, zipped=True, protocol=2):
    torch.save(obj, file := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return tl.load(io.BytesIO(file.getvalue()))


both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@both_formats
def test_a_state_dict_from_torch_save(zipped):
    ours, theirs = model(tl), model(torch)
    ours.load_state_dict(through_a_file(theirs.state_dict(), zipped))
    assert_agree(ours, theirs)


@both_formats
@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool"]
)
def test_every_layout_and_dtype(dtype, zipped):
    x = (torch.rand(4, 5, 6) * 100 - 1).abs().to(getattr(torch, dtype))
    views = [x, x.permute(2, 0, 1), x[1:, ::2, 3], x[2, 3, 4], x[:0], x[0, :, :1].expand(3, 5, 4), x.unfold(2, 3, 2)]
    for ours, theirs in zip(through_a_file(views, zipped), views, strict=True):
        assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())
        assert ours.dtype.name == {"bfloat16": "float32", "uint16": "int64"}.get(dtype, dtype)


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_what_people_put_in_checkpoints(zipped, protocol):
    plain = [None, True, -(2**70), 0.5, 2j, "손실", b"", b"\xff", bytearray(b"a"), (), (1, (2,)), {3}, frozenset([4])]
    plain += [{(1, "a"): []}, collections.Counter([1, 1]), collections.defaultdict(list, a=[1]), np.float32(0.5)]
    plain += [argparse.Namespace(lr=0.1, out=pathlib.Path("a/b")), torch.Size([2]), torch.__version__, np.float32(2)]
    array = np.arange(6).reshape(2, 3).T
    others = [torch.nn.Parameter(torch.ones(2)), torch.nn.Buffer(torch.ones(1)), torch.ones(1)._neg_view()]
    found = through_a_file([plain, [array, array], others, torch.device("cuda:1"), torch.float16], zipped, protocol)
    assert found[0] == plain
    assert [each.tolist() for each in found[1]] == [array.tolist()] * 2
    assert [(each.tolist(), each.requires_grad) for each in found[2]] == [([1, 1], True), ([1], False), ([-1], False)]
    assert found[3:] == ["cuda:1", tl.float16]


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert through_a_file(torch.ones(2)).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@both_formats
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda: model(torch), r"torch.save\(model.state_dict\(\), path\)"),
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.eye(2).to_sparse_csr(), "to_dense"),
        (lambda: torch.quantize_per_tensor(torch.ones(1), 0.1, 0, torch.qint8), "dequantize"),
        (lambda: torch.ones(1, dtype=torch.complex64), "view_as_real"),
        (lambda: torch.ones(1).to(torch.float8_e5m2), r"\.float"),
        (lambda: np.array(["text"]), "tolist"),
    ],
)
def test_what_is_refused_comes_with_the_edit(make, edit, zipped):
    with pytest.raises(tl.checkpoint.CheckpointError, match=edit):
        through_a_file({"saved": make()}, zipped)
