"""From a kernel's source to the address of its machine code: compiled by Numba, or loaded from the user's cache.

An entry is one object file behind its checksum. It appears under its name only when it is complete, so processes can
share the folder, and a damaged one is compiled again. Loading needs LLVM's linker but not Numba, which takes longer
to import than a whole model takes to load.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding

from ...ops import random

MOST_ENTRIES = 4096  # a few kilobytes each; the oldest go first
SILENCE = 2  # seconds of compiling before the user is told

_lock = threading.Lock()
_loaded: dict[str, tuple[int, object]] = {}  # each address, and what keeps its code in memory


def folder() -> Path | None:
    """The cache, or None if there is no private place for one: machine code from others must never be run."""
    root = os.environ.get("TINYGRAD_LITE_CACHE") or platformdirs.user_cache_dir("tinygrad_lite")
    path = Path(os.path.expanduser(root)) / "kernels"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    return path if os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077) else None


@functools.cache
def _circumstances() -> bytes:
    """Everything besides its source that a kernel's machine code depends on."""
    files = [Path(__file__).with_name(name) for name in ("prelude.py", "intrinsics.py", "maths.py", "tasks.py")] + [
        Path(random.__file__)
    ]
    versions = f"{llvmlite.__version__} {binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"
    return hashlib.sha256(versions.encode() + b"".join(file.read_bytes() for file in files)).digest()


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu, features, opt=3, jit=True
    )


@functools.cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


def load_all(sources: Iterable[str]) -> None:
    """Load or compile these kernels, and say so if that takes long: with a bar on a terminal, or else in one line."""
    missing = [source for source in dict.fromkeys(sources) if source not in _loaded]
    deadline = time.monotonic() + SILENCE
    if len(missing) > 1 and sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        missing, deadline = tqdm(missing, "compiling", unit=" kernels", delay=SILENCE, leave=False), math.inf
    for done, source in enumerate(missing):
        if time.monotonic() > deadline:
            print(f"tinygrad_lite: compiling, {done} of {len(missing)} kernels done", file=sys.stderr, flush=True)
            deadline = math.inf
        address_of_kernel(source)


def address_of_kernel(source: str) -> int:
    with _lock:
        if source not in _loaded:
            name = "kernel_" + hashlib.sha256(_circumstances() + source.encode()).hexdigest()[:40]
            cache = folder()
            _loaded[source] = (cache and _load(cache / name)) or _compile(source, cache and cache / name)
        return _loaded[source][0]


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _load(path: Path) -> tuple[int, object] | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, code = entry[:32], entry[32:]
    if checksum != _checksum(path, code):
        return None
    _linker().add_object_file(binding.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return _linker().get_function_address(path.name), code


def _compile(source: str, path: Path | None) -> tuple[int, object]:
    try:
        from . import prelude
    except Exception as error:  # a Numba that does not fit NumPy, or whose import was interrupted, raises anything
        raise ImportError(f"Numba cannot be used: {error}") from error

    binding.initialize_native_asmparser()  # Numba does not, and LLVM would abort at an intrinsic's assembly
    namespace = dict(vars(prelude))
    exec(compile(source, "<kernel>", "exec"), namespace)
    kernel = namespace["kernel"]
    if path is not None:
        with contextlib.suppress(OSError):  # a full disk costs only time
            _save(kernel, path)
    return kernel.address, kernel


def _save(kernel: Any, path: Path) -> None:
    module = binding.parse_assembly(kernel.inspect_llvm())
    for function in module.functions:
        if function.name == kernel.native_name:
            function.name = path.name
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = _machine()
    passes = binding.ModulePassManager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    if any(f.is_declaration and f.name.lower().startswith(("numba", "nrt", "py", "__svml")) for f in module.functions):
        return  # it calls into Numba, which a later process may not have loaded
    code = machine.emit_object(module)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(_checksum(path, code) + code)
    os.replace(file.name, path)
    entries = list(path.parent.iterdir())
    if len(entries) > MOST_ENTRIES:
        for entry in sorted(entries, key=os.path.getmtime)[: MOST_ENTRIES // 4]:
            entry.unlink(missing_ok=True)
