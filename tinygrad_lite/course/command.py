"""`tinygrad-lite course DIR`: write the notebooks, or check those that a student hands in."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path
from typing import Any

from .checker import Verdict, check, explained
from .notebooks import load, write_notebook

STAGES = sorted((Path(__file__).parent / "stages").glob("*.md"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the notebooks go; those that exist are kept")
    parser.add_argument(
        "--check", action="store_true", help="run the code of the notebooks in DIR, and check each stage"
    )


def run(args: argparse.Namespace) -> int:
    """Returns the exit status: with --check, 1 unless every stage passes."""
    if args.check:
        os.environ.setdefault("MPLBACKEND", "agg")  # a student's plot must not wait for its window to be closed
        with contextlib.chdir(args.folder):
            passed = [_mark(number, f"{stage.stem}.ipynb") for number, stage in enumerate(STAGES, 1)]
        return int(not all(passed))
    args.folder.mkdir(parents=True, exist_ok=True)
    for stage in STAGES:
        path = args.folder / f"{stage.stem}.ipynb"
        print("Wrote" if write_notebook(stage.read_text(encoding="utf-8"), path) else "Kept your", path)
    print("Open the first in Jupyter: `pip install jupyterlab`, then `jupyter lab`.")
    return 0


def _mark(stage: int, notebook: str) -> bool:
    work: dict[str, Any] = {"__name__": "__main__"}
    try:
        load(notebook, work)
        verdict = check(stage, work)
    except Exception as error:
        verdict = Verdict(stage, explained(error))
    print(verdict.headline)
    return bool(verdict)
