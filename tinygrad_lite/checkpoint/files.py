"""Reading a checkpoint's file, and writing it so that a failure leaves the old one whole."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any, TypeAlias

from .container import check_start, from_bytes, to_bytes

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File) -> None:
    """Write nested dicts, lists and tuples of tensors and plain values to a path or a binary file."""
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise TypeError(f"save(obj, path) needs a path or a binary file second, not a {type(f).__name__}")
    content = to_bytes(obj)
    if not isinstance(f, str | os.PathLike):
        f.write(content)
        return
    try:
        _replace(Path(f).resolve(), content)  # resolved, so that a symbolic link stays one
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(f)) from None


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
    """Read what `save` wrote, or any other safetensors file as a dict of tensors. The options change nothing."""
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as stream:
            return load(stream)
    source, start = str(getattr(f, "name", "the stream")), f.read(32)
    check_start(start, source)
    return from_bytes(start + f.read(), source)
