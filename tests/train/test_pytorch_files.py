"""Reading what `torch.save` wrote, without PyTorch. The two files hold one object, saved by PyTorch 2.13.

`python tests/train/test_pytorch_files.py 200000` is a longer run of the fuzzer.
"""

import argparse
import io
import pickle
import pickletools
import random
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import pytest

import tinygrad_lite as tl
from tinygrad_lite.checkpoint import CheckpointError

ZIP, LEGACY = (Path(__file__).with_name(f"pytorch_{name}.pt") for name in ("zip", "legacy"))
with zipfile.ZipFile(ZIP) as archive:
    MEMBERS = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in (MEMBERS | changes).items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), content, compression)
    return file.getvalue()


def loaded(content):
    return tl.load(io.BytesIO(content))


@pytest.mark.parametrize("source", [ZIP, LEGACY, io.BytesIO(zipped({}, zipfile.ZIP_DEFLATED))], ids=range(3))
def test_the_whole_object_is_read(source):
    found = tl.load(source)
    model, grid = found["model"], tl.arange(12.0).reshape(3, 4)
    assert model["tied"] is model["weight"]
    expected = [grid, grid, grid[1:, 2], grid.t(), grid[0].expand(2, 4)]
    assert [each.tolist() for each in model.values()] == [each.tolist() for each in expected]
    assert (found["half"].dtype, found["half"].tolist(), found["count"].item()) == (tl.float32, [1, -2.5], 7)
    assert (found["parameter"].requires_grad, found["array"].tolist()) == (True, [0, 1, 2])
    assert found["plain"] == [None, True, 0.5, "text", b"\xff", (1, 2), {3}, 0.25, argparse.Namespace(lr=0.1)]
    model["rows"][0, 0] = 5
    assert model["rows"][:, 0].tolist() == [5, 0]


def literal(value):
    """The instructions that make a plain value."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def window(offset, shape, strides, count=12):
    """The instructions for a tensor in the first storage, which has 12 floats."""
    storage = b"(" + literal("storage") + b"ctorch\nFloatStorage\n" + literal("0") + literal("cpu") + literal(count)
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + b"tQ"
        + b"".join(map(literal, (offset, shape, strides)))
        + b"tR"
    )


def test_a_big_endian_file():
    swapped = tl.arange(12.0).numpy().astype(">f4").tobytes()
    content = zipped({"byteorder": b"big", "data/0": swapped, "data.pkl": window(1, (3,), (2,)) + b"."})
    assert loaded(content).tolist() == [1, 3, 5]


def test_no_code_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for protocol in range(6):
        for content in (zipped({"data.pkl": pickle.dumps(Touch(), protocol)}), pickle.dumps(Touch(), protocol)):
            with pytest.raises(CheckpointError):
                loaded(content)
    assert not (tmp_path / "touched").exists()


BAD = {
    "past the end": (window(1, (12,), (1,)), "reaches element 12"),
    "long strides": (window(0, (2,), (2**62,)), "reaches element"),
    "backward": (window(0, (2,), (-1,)), "not a count"),
    "before the start": (window(-1, (1,), (1,)), "not a count"),
    "a larger storage": (window(0, (2**40,), (1,), count=2**40), "has 48 bytes"),
    "expanded": (window(0, (2**20, 2**20), (0, 0)), "would unpack"),
    "a long text": (b"\x8d" + (2**40).to_bytes(8, "little"), "damaged"),
    "many zeros": (b"cbuiltins\nbytearray\n" + literal((2**40,)) + b"R", "damaged"),
    "a key of shared tuples": (b"})" + b"q\0h\0\x86" * 80 + b"Ns", "key is too large"),
    "an attribute on a known name": (
        b"ccollections\nOrderedDict\n" + literal({"__defaults__": ()}) + b"b",
        "attributes",
    ),
    "a whole model": (b"c__main__\nNet\n)\x81", r"'__main__.Net'.*state_dict"),
    "a sparse tensor": (b"ctorch._utils\n_rebuild_sparse_tensor\n", "to_dense"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_before_anything_is_allocated(name):
    content = zipped({"data.pkl": BAD[name][0] + b"."})
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match=BAD[name][1]):
            loaded(content)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_changed_number_or_a_cut_is_noticed():
    with pytest.raises(CheckpointError, match="CRC"):
        loaded(ZIP.read_bytes().replace(MEMBERS["data/0"], bytes(48)))
    for content in (ZIP.read_bytes(), LEGACY.read_bytes()):
        for length in range(0, len(content), 23):
            with pytest.raises(CheckpointError):
                loaded(content[:length])


def mutated(content, pieces, rng):
    """A few changes to bytes or, more often, to whole instructions, which gets further into the reader."""
    if not pieces or rng.random() < 0.3:
        pieces, spare = [bytes([byte]) for byte in content], [b"", b"\0", b"\xff", b"\xff" * 4, rng.randbytes(1)]
    else:
        numbers = [literal(n) for n in (-1, 0, 1, 2, 13, 2**20, 2**31, 2**63, 2**200, 0.5)]
        pieces, spare = list(pieces), [b"", *numbers, *rng.sample(pieces, 12)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        pieces[at : at + rng.choice([0, 1, 1, 1, 3])] = [rng.choice(spare)]
    return b"".join(pieces)


def instructions(content, pickles):
    stream = io.BytesIO(content)
    starts = [at for _ in range(pickles) for _, _, at in pickletools.genops(stream)]
    return [content[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def fuzz(count):
    """Each file loads or gets a CheckpointError, under a cap on memory and on processor time. Returns how many load."""
    import resource

    rng, read = random.Random(0), 0
    archive, legacy, inner = ZIP.read_bytes(), LEGACY.read_bytes(), MEMBERS["data.pkl"]
    legacy_pieces, inner_pieces = instructions(legacy, 5), instructions(inner, 1)
    loaded(archive)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20 + count // 100,) * 2)
    makers = [
        lambda: mutated(archive, None, rng),
        lambda: mutated(legacy, legacy_pieces, rng),
        lambda: zipped({"data.pkl": mutated(inner, inner_pieces, rng)}),
    ]
    for number in range(count):
        try:
            loaded(makers[number % 3]())
            read += 1
        except CheckpointError:
            pass
    return read


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_fuzzing():
    result = subprocess.run([sys.executable, __file__, "2000"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 100 < int(result.stdout) < 1900  # both outcomes occur


if __name__ == "__main__":
    print(fuzz(int(sys.argv[1])))
