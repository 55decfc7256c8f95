"""Running a script as `python script.py` would, with `torch` and `torchvision` meaning this library."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from ..engine.tensor import Tensor

STAND_INS = Path(__file__).with_name("stand_ins")
THEIR_NAMES = {"tinygrad_lite.vision": "torchvision", "tinygrad_lite.compat": "torch", "tinygrad_lite": "torch"}
ENDINGS = {"draw": (".html", ".svg", ".png", ".pdf", ".dot"), "watch": (".html", ".txt")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--draw FILE] [--watch FILE] [--compile] script.py [args ...]"
    parser.add_argument(
        "--draw", metavar="FILE", help="save a picture of the first training step; .html is the explorer"
    )
    parser.add_argument("--watch", metavar="FILE", help="save a report on the whole run, as .html or .txt")
    parser.add_argument("--compile", action="store_true", help="compile the modules, losses and optimizer steps")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script, and its own arguments")


def run(args: argparse.Namespace) -> int:
    """Return the script's exit status, unless it raises SystemExit."""
    argv = args.script[1:] if args.script[:1] == ["--"] else args.script
    if not argv:
        raise argparse.ArgumentError(None, "name a script to run")
    if not os.path.isfile(argv[0]):
        raise argparse.ArgumentError(None, f"there is no file {argv[0]!r}")
    source, picture, report = Path(argv[0]).read_bytes(), _target(args, "draw"), _target(args, "watch")
    with ExitStack() as tools:
        compiling = tools.enter_context(ExitStack())

        def start_compiling() -> None:
            if args.compile:
                compiling.enter_context(_compiling())

        if report:
            tools.enter_context(_watching(report))
        if picture:
            from .first_step import FirstStep

            tools.callback(FirstStep(picture, then=start_compiling).finish)  # the compiler would reject its patches
        else:
            start_compiling()
        return _execute(source, argv)


def _target(args: argparse.Namespace, option: str) -> Path | None:
    """The file that an option names. It is checked now, not after hours, and stays put if the script changes folder."""
    if getattr(args, option) is None:
        return None
    path = Path(getattr(args, option)).expanduser().absolute()
    if path.suffix.lower() not in ENDINGS[option]:
        raise argparse.ArgumentError(None, f"--{option}: the file's name must end in {', '.join(ENDINGS[option])}")
    if not path.parent.is_dir():
        raise argparse.ArgumentError(None, f"--{option}: there is no folder {str(path.parent)!r}")
    return path


@contextmanager
def _compiling() -> Iterator[None]:
    from ..compiler import in_pieces

    with in_pieces() as pieces:
        try:
            yield
        finally:
            cause = "" if importlib.util.find_spec("numba") else ": it needs an extra, pip install 'tinygrad-lite[jit]'"
            print(pieces.report() or f"tinygrad-lite: nothing was compiled{cause}", file=sys.stderr)


@contextmanager
def _watching(path: Path) -> Iterator[None]:
    from ..debug import watch

    watched = watch()
    try:
        with watched:
            yield
    finally:
        watched.save(path)
        print(f"{watched}\ntinygrad-lite: saved the report as {path}", file=sys.stderr)


def _execute(source: bytes, argv: list[str]) -> int:
    path = os.path.abspath(argv[0])
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, sys.argv = path, argv
    # The first entry was the folder of this command, or the working one.
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(path)), str(STAND_INS)]
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
        where = _asking_line(error)
        if where and (name := _missing_name(error)):
            advice = 'see "What is missing" in docs/pytorch.md'
            print(f"{where.filename}:{where.lineno}: tinygrad_lite has no {name}; {advice}", file=sys.stderr)
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _asking_line(error: BaseException) -> traceback.FrameSummary | None:
    """The line that asked for a name, unless it is the library's: that is our own fault, and needs a traceback."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith("<frozen") and frame.name not in ("__getattr__", "look_up", "home_of"):
            return None if Path(frame.filename).is_relative_to(Path(__file__).parents[1]) else frame
    return None


def _missing_name(error: BaseException) -> str | None:
    """The PyTorch name whose absence is this error, if that is what it is."""
    if isinstance(error, AttributeError) and (error.obj is Tensor or isinstance(error.obj, Tensor)):
        return f"Tensor.{error.name}"
    if isinstance(error, AttributeError) and isinstance(error.obj, np.dtype) and str(error.name).startswith("is_"):
        return f"dtype.{error.name}"
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = f"{error.obj.__name__}.{error.name}"
    elif isinstance(error, ModuleNotFoundError):
        name = error.name or ""
    elif isinstance(error, ImportError) and (words := str(error).split("'"))[0] == "cannot import name ":
        name = f"{error.name}.{words[1]}"
    else:
        return None
    for ours, theirs in THEIR_NAMES.items():
        if name.startswith((f"{ours}.", f"{theirs}.")):
            return name.replace(ours, theirs, 1)
    return None
