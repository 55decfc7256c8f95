"""The files that `torch.save` writes, read without PyTorch.

A tensor there is an offset, sizes and strides into a storage, which is a flat run of numbers. One pickle describes
the object. The storages are further members of a zip archive or, before PyTorch 1.6, follow the pickle.
"""

from __future__ import annotations

import functools
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from ..engine.tensor import Tensor
from .container import DTYPES, CheckpointError, foreign_tensor, numbers
from .pickles import Allowance, Machine, Refused, need

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# From PyTorch's names of storages and of dtypes to the names in safetensors.
STORAGES = {"Bool": "BOOL", "Byte": "U8", "Char": "I8", "Short": "I16", "Int": "I32", "Long": "I64"}
STORAGES |= {"Half": "F16", "BFloat16": "BF16", "Float": "F32", "Double": "F64"}
TORCH_DTYPES = {np.dtype(code).name: name for name, code in DTYPES.items() if name != "BF16"} | {"bfloat16": "BF16"}
# For names that hold one of these words: what the file holds, and what to save in its place.
UNSUPPORTED = {
    "sparse": "a sparse tensor; save tensor.to_dense()",
    "qtensor": "a quantized tensor; save tensor.dequantize()",
    "complex": "a complex tensor; save torch.view_as_real(tensor)",
    "float8": "an 8-bit float tensor; save tensor.float()",
    "meta_tensor": "a tensor on the meta device, which has no values; save real weights",
}
STATE_DICT = (
    "Where it was made, save the weights alone, with torch.save(model.state_dict(), path). "
    "Here, build the model and call model.load_state_dict(load(path))"
)
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, RuntimeError, Warning)
DAMAGE_TO_ZIP = (zipfile.BadZipFile, zlib.error, struct.error, OSError)


class SavedStorage(NamedTuple):
    key: str
    dtype: str
    size: int  # in bytes


class Reader:
    """Makes the tensors. `contents` gives a storage's bytes; without it, the storages are only listed."""

    def __init__(self, allowance: Allowance, contents: Callable[[SavedStorage], Any] | None, order: str = "<") -> None:
        self.allowance, self.contents, self.order = allowance, contents and functools.cache(contents), order
        self.storages: dict[str, SavedStorage] = {}
        self.tensors: dict[tuple[Any, ...], Tensor] = {}  # tied weights are one tensor
        self.names: dict[str, Any] = {
            "torch._utils._rebuild_tensor": self.tensor,
            "torch._utils._rebuild_tensor_v2": self.tensor,
            "torch._utils._rebuild_tensor_v3": lambda *given: self.tensor(*given[:6], *given[7:], dtype=given[6]),
            "torch._utils._rebuild_parameter": self.parameter,
            "torch._utils._rebuild_parameter_with_state": self.parameter,
            "torch._tensor._rebuild_from_type_v2": self.with_attributes,
            "torch.Tensor": "Tensor",
            "torch.Size": lambda sizes: tuple(_counts(sizes)),
            "torch.device": lambda kind, index=None: str.__str__(kind) + ("" if index is None else f":{index:d}"),
            "torch.torch_version.TorchVersion": lambda text: str.__str__(text),
            "torch.storage.UntypedStorage": "U8",
            **{f"torch.{place}{name}Storage": code for name, code in STORAGES.items() for place in ("", "cuda.")},
            **{f"torch.{name}": name if name == "bfloat16" else np.dtype(name) for name in TORCH_DTYPES},
        }

    def read(self, stream: IO[bytes]) -> Any:
        return Machine(self.look_up, self.storage, self.allowance).run(stream)

    def look_up(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        for word, what in UNSUPPORTED.items():
            if name.startswith("torch.") and word in name.lower() and not name.startswith("torch.nn."):
                raise Refused(f"holds {what} from PyTorch instead")
        raise Refused(
            f"holds a pickled {name!r}, such as a whole model. Loading that would run code, so only tensors and "
            f"plain values are read. {STATE_DICT}"
        )

    def storage(self, reference: Any) -> SavedStorage:
        _, dtype, key, _, count, *part = reference
        need(isinstance(key, str) and isinstance(dtype, str) and part in ([], [None]), "a storage is ill described")
        storage = SavedStorage(key, dtype, _counts([count])[0] * np.dtype(DTYPES[dtype]).itemsize)
        need(self.storages.setdefault(key, storage).size == storage.size, "a storage has two sizes")
        return storage

    def tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any = False,
        hooks: Any = None,
        flags: Any = None,
        *,
        dtype: Any = None,
    ) -> Tensor | None:
        need(isinstance(storage, SavedStorage) and isinstance(dtype, str | np.dtype | None), "a tensor has no storage")
        if self.contents is None:
            return None
        name = storage.dtype if dtype is None else TORCH_DTYPES[str(dtype)]
        shape, strides, negated = _counts(shape), _counts(strides), bool(flags and flags.get("neg") is True)
        identity = (storage.key, name, *_counts([offset]), shape, strides, negated, requires_grad is True)
        if identity not in self.tensors:
            flat = np.frombuffer(self.contents(storage), DTYPES[name].replace("<", self.order))
            values = numbers(self.window(flat, offset, shape, strides), name)
            made = foreign_tensor(-values if negated else values, "a tensor")
            self.tensors[identity] = made.requires_grad_(requires_grad is True)
        return self.tensors[identity]

    def window(self, flat: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """The tensor's elements, once it is clear that they all lie in the storage. Nothing is copied yet."""
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if 0 in shape:
            return flat[:0].reshape(shape)
        need(last < len(flat), f"a tensor reaches element {last:,} of a storage that has {len(flat):,}")
        self.allowance.spend(math.prod(shape) * flat.itemsize)
        steps = [stride * flat.itemsize if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
        return np.lib.stride_tricks.as_strided(flat[offset:], shape, steps, writeable=False)

    def parameter(self, data: Any, requires_grad: Any, *_: object) -> Tensor | None:
        if self.contents is None:
            return None
        need(isinstance(data, Tensor), "a parameter has no tensor")
        copy: Tensor = data.detach().clone()
        return copy.requires_grad_(requires_grad is True)

    def with_attributes(self, function: Any, kind: Any, arguments: Any, attributes: Any) -> Any:
        """A tensor on which attributes were set, as on an `nn.Buffer`. They are left out."""
        need(function in (self.tensor, self.names["torch._utils._rebuild_tensor_v3"]), "a tensor is ill described")
        return function(*arguments[:8])


def _counts(values: Any) -> tuple[int, ...]:
    fits = isinstance(values, tuple | list) and len(values) <= 64
    need(fits and all(type(n) is int and 0 <= n < 2**63 for n in values), "a size, stride or offset is not a count")
    return tuple(values)


def _read_zip(stream: IO[bytes], allowance: Allowance) -> Any:
    with zipfile.ZipFile(stream) as archive:
        # All members are in one folder, which is named after the file.
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "constants.pkl" in members:
            raise Refused(f"is a TorchScript program, which is code. {STATE_DICT}")
        if "data.pkl" not in members:
            raise Refused("is a zip archive, but not one that torch.save wrote; unpack it, or use numpy.load for .npz")

        def member(name: str, size: int | None = None) -> bytes:
            info = members[name]
            need(info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "its compression is unknown")
            need(size in (None, info.file_size), f"{name} has {info.file_size:,} bytes, not {size}")
            allowance.spend(info.file_size)
            if getattr(info, "CRC", None) == 0:  # PyTorch can be told to leave the checksums out
                del info.CRC
            with archive.open(info) as opened:
                content = opened.read(info.file_size)
            need(len(content) == info.file_size, f"{name} is cut short")
            return content

        order = {b"little": "<", b"big": ">"}[member("byteorder")] if "byteorder" in members else "<"
        reader = Reader(allowance, lambda storage: member(f"data/{storage.key}", storage.size), order)
        return reader.read(io.BytesIO(member("data.pkl")))


def _read_legacy(content: bytes, allowance: Allowance) -> Any:
    """Five pickles: a magic number, a version, facts on the machine, the object and the order of its storages."""
    stream, survey, places = io.BytesIO(content), Reader(allowance, None), {}
    magic = survey.read(stream)
    if type(magic) is not int or magic != LEGACY_MAGIC:
        raise Refused("is a pickle, but not one that torch.save wrote; if you trust it, use pickle.load")
    survey.read(stream), survey.read(stream)
    start = stream.tell()
    survey.read(stream)
    keys = survey.read(stream)
    at = stream.tell()
    need(isinstance(keys, list) and all(isinstance(key, str) for key in keys), "the list of storages is missing")
    for key in keys:  # each is its number of elements, in 8 bytes, and the elements
        storage = survey.storages[key]
        stated = int.from_bytes(content[at : at + 8], "little") * np.dtype(DTYPES[storage.dtype]).itemsize
        places[key], at = at + 8, at + 8 + storage.size
        need(stated == storage.size and at <= len(content), "a storage does not have its stated size")
    stream.seek(start)
    return Reader(allowance, lambda each: memoryview(content)[places[each.key] :][: each.size]).read(stream)


def from_pytorch(stream: IO[bytes], source: str) -> Any:
    """The object in a seekable stream, from its present position on."""
    start, is_zip = stream.tell(), stream.read(2) == b"PK"
    allowance = Allowance(stream.seek(0, io.SEEK_END) - start)
    stream.seek(start)
    try:
        return _read_zip(stream, allowance) if is_zip else _read_legacy(stream.read(), allowance)
    except Refused as error:
        raise CheckpointError(f"{source} {error}") from None
    except (*DAMAGE, *DAMAGE_TO_ZIP) as error:
        raise CheckpointError(f"{source} is truncated or damaged: {type(error).__name__}: {error!s:.200}") from None
