"""`save` and `load`."""

import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, optim
from tinygrad_lite.checkpoint import CheckpointError
from tinygrad_lite.utils.data import DataLoader, TensorDataset

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run 손실.safetensors"


def saved(obj):
    tl.save(obj, file := io.BytesIO())
    return file.getvalue()


def loaded(content):
    return tl.load(io.BytesIO(content))


def exactly(value):
    """A form that compares equal only for the same types, order, dtypes and bits."""
    if isinstance(value, tl.Tensor):
        return "tensor", value.requires_grad, exactly(value.detach().numpy())
    if isinstance(value, np.ndarray):
        return "array", value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), [exactly(entry) for entry in (value.items() if isinstance(value, dict) else value)]
    return repr(value)


DTYPES = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=3)
tensors = arrays(st.sampled_from(DTYPES), array_shapes(min_dims=0, min_side=0, max_side=3)).map(tl.tensor)
keys = st.integers(0, 2) | st.sampled_from(["0", "", "a", "a.0", "__metadata__", "tensor", "\ud800", (1, 2)])
objects = st.recursive(
    plain | tensors, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner)
)


@given(objects)
def test_everything_comes_back_exactly(obj):
    assert exactly(loaded(saved(obj))) == exactly(obj)


def every_kind():
    """What format_1.safetensors holds. Change neither: a new format gets a new file beside it."""
    return {
        "tensors": {dtype: tl.tensor(np.arange(6).reshape(2, 3).astype(dtype)) for dtype in DTYPES},
        "shapes": [tl.tensor(2.5, requires_grad=True), tl.zeros(0, 3)],
        "names": {"a.0": tl.tensor(1), "a": [tl.tensor(2)], 7: tl.tensor(3), "7": tl.tensor(4)},
        "__metadata__": np.array([1, 2**32 - 1], "u4"),
        "plain": (None, True, 2**70, 0.1, -0.0, float("-inf"), float("nan"), '손실 "\\', b"\x00\xff", [], {}, ()),
        (1, None): {"tuple": "a key, not a tag"},
    }


def test_a_file_of_format_1_opens_whole():
    assert exactly(tl.load(Path(__file__).with_name("format_1.safetensors"))) == exactly(every_kind())
    assert exactly(loaded(saved(every_kind()))) == exactly(every_kind())


def test_strided_and_expanded_arrays_keep_their_values(path):
    grid = tl.arange(6).reshape(2, 3)
    views = [grid.T, grid[:, ::2], grid.flip(1), grid[0].expand(2, 3), np.arange(6, dtype=">i4").reshape(2, 3).T]
    tl.save(views, path)
    assert [each.tolist() for each in tl.load(path, "cpu", weights_only=True)] == [each.tolist() for each in views]


def test_numpy_scalars_become_numbers_and_results_can_be_written_to():
    best, tensor, array = loaded(saved([np.float32(0.5), nn.Linear(1, 1).state_dict()["bias"], np.ones(1)]))
    tensor[0] = array[0] = 3
    assert (type(best), best, tensor.item(), array.item()) == (float, 0.5, 3, 3)


def tied():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


def test_the_result_of_numpy_is_saved_as_an_array(path):
    tl.save([tl.ones(2).numpy(), tl.eye(2).numpy().argmax(1)], path)
    assert [each.tolist() for each in tl.load(path)] == [[1, 1], [0, 1]]


def test_assign_shares_the_given_values():
    layer, weight = nn.Linear(2, 2, bias=False), tl.zeros(2, 2)
    layer.load_state_dict({"weight": weight}, assign=True)
    weight += 1
    assert (layer.weight == 1).all()


def test_ties_are_kept():
    source, model = tied(), tied()
    model.load_state_dict(loaded(saved(source.state_dict())))
    assert model[0].weight is model[1].weight
    assert tl.equal(model[1].weight, source[0].weight)
    first, second = loaded(saved([source[0].weight, source[1].weight]))
    assert first is second
    with pytest.raises(RuntimeError, match="tied"):
        model.load_state_dict(loaded(saved({"0.weight": tl.ones(2, 2), "1.weight": tl.zeros(2, 2)})))


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_a_resumed_run_equals_the_unbroken_one_bit_for_bit(kind, path):
    loader = DataLoader(TensorDataset(tl.randn(20, 3), tl.randn(20, 1)), 8, shuffle=True)

    def start():
        model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
        optimizer = getattr(optim, kind)(model.parameters(), lr=0.02, **({"momentum": 0.9} if kind == "SGD" else {}))
        return model, optimizer, optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)

    def two_epochs(model, optimizer, schedule):
        for x, y in [*loader, *loader]:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
            schedule.step()
        return [part.state_dict() for part in (model, optimizer, schedule)], tl.get_rng_state()

    parts = start()
    tl.save(two_epochs(*parts), path)
    unbroken = two_epochs(*parts)
    parts, (states, rng) = start(), tl.load(path)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    tl.set_rng_state(rng)
    assert exactly(two_epochs(*parts)) == exactly(unbroken)


def test_no_cut_or_changed_byte_loads_as_something_else():
    obj = {"w": tl.tensor([[1.0, 2.0]]), "n": tl.tensor([3], dtype=tl.int32), "epoch": 12}
    content = saved(obj)
    for at in range(len(content)):
        flipped = [content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :] for bit in (1, 2, 128)]
        for damaged in (content[:at], *flipped):
            with pytest.raises(CheckpointError):
                loaded(damaged)


def foreign(dtype, payload, metadata=None, padding=0):
    header = {"w": {"dtype": dtype, "shape": [2], "data_offsets": [0, len(payload)]}, "__metadata__": metadata or {}}
    text = json.dumps(header).ljust(padding).encode()
    return len(text).to_bytes(8, "little") + text + payload


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (pickle.dumps({"w": 1}), "not one that torch.save wrote"),
        (b"././@PaxHeader", "tar archive"),
        (foreign("F32", bytes(8))[:-1], "truncated"),
        (foreign("F8_E4M3", bytes(2)), "F8_E4M3"),
        (foreign("U64", b"\xff" * 16), "too large"),
        (foreign("F32", bytes(8), {"tinygrad_lite.version": "2"}), "upgrade"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_loaded_is_named_with_the_cause(content, message, path):
    path.write_bytes(content)
    with pytest.raises(CheckpointError, match=message) as error:
        tl.load(path)
    assert path.name in str(error.value)


def test_other_programs_files_load_and_they_can_read_ours():
    halves = loaded(foreign("BF16", bytes.fromhex("803f 20c0"), {"format": "pt"}))["w"]
    assert (halves.dtype, halves.tolist()) == (tl.float32, [1, -2.5])
    assert loaded(foreign("U16", b"\xff\xff\1\0", padding=0x280))["w"].tolist() == [65535, 1]  # starts like a pickle
    assert sorted(safetensors.numpy.load(saved(tied().state_dict()))) == ["0.weight", "1.weight"]


def nested(depth, wrap):
    obj = 1
    for _ in range(depth):
        obj = wrap(obj)
    return obj


@pytest.mark.parametrize("wrap", [lambda inner: {"a": inner}, lambda inner: (inner,), lambda inner: [inner]])
def test_what_is_saved_can_be_loaded_however_deep(wrap):
    assert loaded(saved(nested(200, wrap))) == nested(200, wrap)
    with pytest.raises(ValueError, match="over 200 deep"):
        saved(nested(201, wrap))


def test_a_key_that_could_not_be_loaded_is_refused():
    class Frozen(dict):
        __hash__ = object.__hash__

    with pytest.raises(TypeError, match="key"):
        saved({(1, Frozen()): 2})


def test_an_open_file_is_flushed(path):
    with path.open("wb") as stream:
        tl.save([1, 2], stream)
        assert tl.load(path) == [1, 2]


def test_short_writes_are_finished_or_reported():
    class Trickle(io.RawIOBase):
        def __init__(self, room):
            self.room, self.content = room, b""

        def write(self, data):
            taken = bytes(data[: min(50, self.room - len(self.content))])
            self.content += taken
            return len(taken)

    tl.save(tl.arange(99), roomy := Trickle(10_000))
    assert loaded(roomy.content).tolist() == list(range(99))
    with pytest.raises(OSError, match="only 120 of"):
        tl.save(tl.arange(99), Trickle(120))


def test_shards_load_by_their_index_or_their_folder(tmp_path):
    def index(**places):
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
        return tmp_path / "model.safetensors.index.json"

    safetensors.numpy.save_file({"a": np.ones(1), "c": np.zeros(1)}, tmp_path / "one")
    safetensors.numpy.save_file({"b": np.arange(2)}, tmp_path / "two")
    for place in (index(a="one", b="two", c="one"), tmp_path):
        assert {name: each.tolist() for name, each in tl.load(place).items()} == {"a": [1], "b": [0, 1], "c": [0]}
    with pytest.raises(CheckpointError, match="two lacks 'a'"):
        tl.load(index(a="two"))
    for file in ("three", f"../{tmp_path.name}/one", str(tmp_path / "one")):
        with pytest.raises(CheckpointError, match="not a file in its folder"):
            tl.load(index(a=file))
    with pytest.raises(CheckpointError, match="not an index"):
        tl.load(index(a=1))


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    tl.save("old", path)
    with pytest.raises(TypeError, match=r"obj\['model'\]\[0\], a Linear.*state_dict"):
        tl.save({"model": [nn.Linear(1, 1)]}, path)
    with pytest.raises(TypeError, match="path"):
        tl.save(path, {"swapped": 1})
    (loop := []).append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        tl.save(loop, path)
    with pytest.raises(ValueError, match="put long lists in tensors"):
        tl.save("x" * 40_000_000, path)
    with pytest.raises(FileNotFoundError, match="run.bin"):
        tl.save(1, path.parent / "nowhere" / "run.bin")
    with pytest.raises(IsADirectoryError):
        tl.save(1, path.parent)
    assert (tl.load(path), list(path.parent.iterdir())) == ("old", [path])


@posix_only
@pytest.mark.parametrize("reaction", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_save_that_stops_halfway_leaves_the_old_file_whole(reaction, path):
    """Past a limit on file sizes, a write fails or, by the signal's default, ends the process on the spot."""
    tl.save("old", path)
    script = f"""if True:
        import resource, signal, sys
        from tinygrad_lite import ones, save
        signal.signal(signal.SIGXFSZ, signal.{reaction})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        save(ones(10_000), sys.argv[1])"""
    result = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert tl.load(path) == "old"
    if reaction == "SIG_IGN":
        assert ("File too large" in result.stderr, list(path.parent.iterdir())) == (True, [path])
    else:
        assert result.returncode < 0


@posix_only
def test_saving_again_keeps_links_and_permissions(path):
    tl.save(1, path)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    tl.save(2, link)
    assert (link.is_symlink(), tl.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o600)
