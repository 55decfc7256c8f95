"""An object as the bytes of a safetensors file, and back. Other programs' safetensors files are read too."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..engine.dtypes import int64
from ..engine.tensor import Tensor
from ..ops.create import tensor
from .structure import Arrays, Packer, unpack

FORMAT = 1
VERSION, STRUCTURE, CHECKSUM = "tinygrad_lite.version", "tinygrad_lite.structure", "tinygrad_lite.crc32"
MOST_HEADER = 100_000_000  # bytes that safetensors reads
MOST_STRUCTURE = 40_000_000  # it goes in the header, and quoting can double the text
DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{bits}": f"<{kind}{bits // 8}"
    for kind in "fiu"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}


class CheckpointError(RuntimeError, ValueError):
    """A file cannot be loaded. The message says why."""


def to_bytes(obj: Any) -> bytes:
    packer = Packer()
    structure = json.dumps(packer.describe(obj), separators=(",", ":"))
    if len(structure) > MOST_STRUCTURE:
        raise ValueError(f"cannot save over {MOST_STRUCTURE:,} characters of plain values; put long lists in tensors")
    metadata = {VERSION: str(FORMAT), STRUCTURE: structure, CHECKSUM: _checksum(structure, packer.arrays)}
    if len(json.dumps([metadata, list(packer.arrays)])) + 100 * len(packer.arrays) > MOST_HEADER:
        raise ValueError(f"cannot save {len(packer.arrays):,} tensors with such names in one file; stack small ones")
    return safetensors.numpy.save(packer.arrays, metadata)


def _checksum(structure: str, arrays: Arrays) -> str:
    """safetensors notices a file that is cut short, but not a changed byte."""
    total = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(json.dumps([name, array.dtype.str, array.shape]).encode(), total)
        total = zlib.crc32(array.reshape(-1).data, total)
    return f"{total:08x}"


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
        return {name: foreign_tensor(arrays.pop(name), f"{name!r} in {source}") for name in sorted(arrays)}
    version, structure = metadata.get(VERSION, ""), metadata.get(STRUCTURE, "")
    if version.isdecimal() and int(version) > FORMAT:
        raise CheckpointError(f"{source} has format {version}, which is newer than {FORMAT}; upgrade tinygrad-lite")
    if version != "1" or metadata.get(CHECKSUM) != _checksum(structure, arrays):
        raise CheckpointError(f"{source} is damaged: its contents do not match its checksum")
    try:
        return unpack(structure, arrays)
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise CheckpointError(f"{source} has a structure that cannot be read: {error}") from None


def _array(entry: dict[str, Any], what: str) -> np.ndarray[Any, Any]:
    if entry["dtype"] not in DTYPES:
        raise CheckpointError(f"{what} has the dtype {entry['dtype']}, which no tensor can hold; save it as float32")
    return numbers(np.frombuffer(entry["data"], DTYPES[entry["dtype"]]), entry["dtype"]).reshape(entry["shape"])


def numbers(stored: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any]:
    """The values of an array that was read as `DTYPES[dtype]`, in this machine's byte order."""
    if dtype == "BF16":  # the upper half of a float32, so widening it is exact
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(stored.dtype.newbyteorder("="), copy=False)


def foreign_tensor(array: np.ndarray[Any, Any], what: str) -> Tensor:
    """A copy as a tensor. Unsigned integers wider than a byte become int64."""
    if array.dtype.kind != "u" or array.itemsize == 1:
        return tensor(array)
    if array.max(initial=0) > np.iinfo(int64).max:
        raise CheckpointError(f"{what} holds integers that are too large for int64")
    return tensor(array, dtype=int64)
