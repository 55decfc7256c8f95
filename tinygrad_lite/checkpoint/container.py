"""An object as the bytes of a safetensors file, and back. Other programs' safetensors files are read too."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..engine.dtypes import int64
from ..ops.create import tensor
from .structure import Arrays, Packer, unpack

FORMAT = 1
VERSION, STRUCTURE, CHECKSUM = "tinygrad_lite.version", "tinygrad_lite.structure", "tinygrad_lite.crc32"
MOST_STRUCTURE = 40_000_000  # a safetensors header holds 100 MB, and quoting can double the text
DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{bits}": f"<{kind}{bits // 8}"
    for kind in "fiu"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}


class CheckpointError(RuntimeError, ValueError):
    """A file cannot be loaded. The message says why."""


def to_bytes(obj: Any) -> bytes:
    packer = Packer()
    try:
        structure = json.dumps(packer.describe(obj), separators=(",", ":"))
    except RecursionError:
        raise ValueError("cannot save a container that contains itself, or is nested hundreds deep") from None
    if len(structure) > MOST_STRUCTURE:
        raise ValueError(f"cannot save over {MOST_STRUCTURE:,} characters of plain values; put long lists in tensors")
    metadata = {VERSION: str(FORMAT), STRUCTURE: structure, CHECKSUM: _checksum(structure, packer.arrays)}
    return safetensors.numpy.save(packer.arrays, metadata)


def _checksum(structure: str, arrays: Arrays) -> str:
    """safetensors notices a file that is cut short, but not a changed byte."""
    total = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(json.dumps([name, array.dtype.str, array.shape]).encode(), total)
        total = zlib.crc32(array.reshape(-1).data, total)
    return f"{total:08x}"


def check_start(start: bytes, source: str) -> None:
    """Refuse another kind of file by its first bytes. In safetensors, the JSON header opens at byte 8."""
    if start[8:9] == b"{":
        return
    if start.startswith((b"PK", b"\x80")):
        raise CheckpointError(
            f"{source} is a pickle or zip file, as torch.save writes; loading one can run code, so it is refused. "
            "Convert a state dict where PyTorch is installed: safetensors.torch.save_file({name: t.contiguous()"
            f".clone() for name, t in torch.load({source!r}, weights_only=True).items()}}, 'model.safetensors')"
        )
    if start.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"{source} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    raise CheckpointError(f"{source} is {'damaged, or not a safetensors file' if start else 'empty'}")


def from_bytes(content: bytes, source: str) -> Any:
    try:
        entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"{source} is truncated or damaged: {error}") from None
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    del content  # a model's worth of memory
    arrays = {name: _array(entry, f"{name!r} in {source}") for name, entry in entries}
    del entries
    if metadata.keys().isdisjoint((VERSION, STRUCTURE, CHECKSUM)):
        return {name: _foreign(arrays.pop(name), f"{name!r} in {source}") for name in sorted(arrays)}
    version, structure = metadata.get(VERSION, ""), metadata.get(STRUCTURE, "")
    if version.isdecimal() and int(version) > FORMAT:
        raise CheckpointError(f"{source} has format {version}, which is newer than {FORMAT}; upgrade tinygrad-lite")
    if version != "1" or metadata.get(CHECKSUM) != _checksum(structure, arrays):
        raise CheckpointError(f"{source} is damaged: its contents do not match its checksum")
    return unpack(json.loads(structure), arrays)


def _array(entry: dict[str, Any], what: str) -> np.ndarray[Any, Any]:
    if entry["dtype"] == "BF16":  # the upper half of a float32, so widening it is exact
        return (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    if entry["dtype"] not in DTYPES:
        raise CheckpointError(f"{what} has the dtype {entry['dtype']}, which no tensor can hold; save it as float32")
    return np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])


def _foreign(array: np.ndarray[Any, Any], what: str) -> Any:
    if array.dtype.kind != "u" or array.itemsize == 1:
        return tensor(array)
    if array.max(initial=0) > np.iinfo(int64).max:
        raise CheckpointError(f"{what} holds integers that are too large for int64")
    return tensor(array, dtype=int64)
