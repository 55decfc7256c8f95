"""Reading a checkpoint's file, and writing it so that a failure leaves the old one whole."""

from __future__ import annotations

import errno
import io
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any, TypeAlias

from .container import CheckpointError, from_bytes, to_bytes
from .pytorch import from_pytorch

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
# What a model's folder from Hugging Face holds: one file of weights, or several and their index.
WEIGHTS = [name + ending for name in ("model.safetensors", "pytorch_model.bin") for ending in ("", ".index.json")]


def save(obj: Any, f: File, *, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True) -> None:
    """Write nested dicts, lists and tuples of tensors and plain values to a path or a binary file.

    The options change nothing.
    """
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise TypeError(f"save(obj, path) needs a path or a binary file second, not a {type(f).__name__}")
    content = to_bytes(obj)
    if not isinstance(f, str | os.PathLike):
        _write_all(f, content)
        return
    try:
        _replace(Path(f).resolve(), content)  # resolved, so that a symbolic link stays one
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(f)) from None


def _write_all(stream: IO[bytes], content: bytes) -> None:
    """An unbuffered file may take only a part at a time, and a buffered one holds back the end."""
    rest: bytes | memoryview = content
    while rest:
        taken: int | None = stream.write(rest)
        if taken is None and not isinstance(stream, io.RawIOBase):  # a writer that does not count
            break
        if not taken:
            raise OSError(errno.EIO, f"The file took only {len(content) - len(rest):,} of {len(content):,} bytes")
        rest = memoryview(rest)[taken:]
    if hasattr(stream, "flush"):
        stream.flush()


def _replace(path: Path, content: bytes) -> None:
    """Write a draft beside the file and, once it is on the disk, rename it. A rename happens whole or not at all."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(errno.EISDIR if path.is_dir() else errno.EACCES, "Not a file that can be written")
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def load(f: File, map_location: object = None, *, weights_only: bool | None = None, mmap: bool | None = None) -> Any:
    """Read what `save` or `torch.save` wrote, or any other safetensors file as a dict of tensors.

    For sharded weights, give their folder or their index. No file can run code, and the options change nothing.
    """
    if not isinstance(f, str | os.PathLike):
        return _read(f, str(getattr(f, "name", "the stream")))
    path = Path(f)
    if path.is_dir():
        if not (found := [path / name for name in WEIGHTS if (path / name).is_file()]):
            raise IsADirectoryError(errno.EISDIR, f"A folder that holds none of {', '.join(WEIGHTS)}", str(path))
        path = found[0]
    with path.open("rb") as stream:
        return _read(stream, str(path), path.parent)


def _read(stream: IO[bytes], source: str, folder: Path | None = None) -> Any:
    """Tell the kind of file by its first bytes. Only an index needs to know its `folder`."""
    start = stream.read(32)
    if not isinstance(start, bytes | bytearray):
        raise TypeError(f"{source} is open as text; open it with 'rb'")
    if start[8:9] == b"{":  # safetensors: the length of a JSON header, and the header
        return from_bytes(start + stream.read(), source)
    if start.startswith((b"PK", b"\x80")):
        if not isinstance(stream, io.BufferedReader) or not stream.seekable():
            return from_pytorch(io.BytesIO(start + stream.read()), source)
        stream.seek(-len(start), io.SEEK_CUR)
        return from_pytorch(stream, source)
    if folder is not None and source.lower().endswith(".json"):
        return _read_shards(start + stream.read(), source, folder)
    if start.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"{source} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if start.startswith(b"././@PaxHeader"):
        raise CheckpointError(f"{source} is a tar archive, as PyTorch 0.1 wrote; load and save it again in PyTorch")
    raise CheckpointError(f"{source} is {'damaged, or not a safetensors file or a PyTorch file' if start else 'empty'}")


def _read_shards(index: bytes, source: str, folder: Path) -> dict[str, Any]:
    """The index says which file, beside it, holds each tensor."""
    try:
        places: dict[str, str] = json.loads(index)["weight_map"]
        files = {file: folder / file for file in places.values()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CheckpointError(f"{source} is not an index of shards: it needs a 'weight_map' of file names") from None
    for file, path in files.items():
        if path.name != file or not path.is_file():
            raise CheckpointError(f"{source} lists the shard {file!r}, which is not a file in its folder")
    shards = {}
    for file, path in files.items():
        with path.open("rb") as stream:
            shards[file] = _read(stream, str(path))
    for name, file in places.items():
        if not isinstance(shards[file], dict) or name not in shards[file]:
            raise CheckpointError(f"{files[file]} lacks {name!r}, which {source} says that it holds")
    return {name: shards[file][name] for name, file in places.items()}
