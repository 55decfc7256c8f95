"""Notebooks: made from Markdown, and read back for the code in them."""

from __future__ import annotations

import contextlib
import io
import json
import linecache
import os
import re
import sys
from pathlib import Path
from typing import Any

CODE = re.compile(r"^```python( trial)?\n(.*?)\n```$", re.MULTILINE | re.DOTALL)
MAGIC = re.compile(r"^(%%?|!)[a-z].*", re.MULTILINE)
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def write_notebook(markdown: str, path: Path) -> bool:
    """Write a notebook, unless the file exists. A block that opens with "```python trial" gets the tag `trial`."""
    cells: list[dict[str, Any]] = []
    pieces = CODE.split(markdown) + [None, None]
    for words, trial, code in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if words.strip():
            cells.append({"cell_type": "markdown", "metadata": {}, "source": words.strip()})
        if code:
            metadata = {"tags": ["trial"]} if trial else {}
            cells.append(
                {"cell_type": "code", "metadata": metadata, "source": code, "outputs": [], "execution_count": None}
            )
    cells = [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)]
    notebook = {"cells": cells, "metadata": {"kernelspec": KERNEL}, "nbformat": 4, "nbformat_minor": 5}
    try:
        with path.open("x", encoding="utf-8") as file:
            json.dump(notebook, file, indent=1)
    except FileExistsError:
        return False
    return True


def load(path: str | os.PathLike[str], work: dict[str, Any]) -> None:
    """Run the code of a saved notebook in `work`, silently, without the cells tagged `trial` and IPython's magics."""
    try:
        cells = json.loads(Path(path).read_bytes())["cells"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a notebook as Jupyter saves it ({error})") from None
    for number, cell in enumerate(cells, 1):
        if cell["cell_type"] == "code" and "trial" not in cell["metadata"].get("tags", []):
            code, name = MAGIC.sub("", "".join(cell["source"])), f"{path}, cell {number}"
            linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)  # for tracebacks
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    exec(compile(code, name, "exec", dont_inherit=True), work)
            except Exception as error:  # most likely a scratch cell, and Jupyter too lets its user go on
                print(f"{name} stopped at {type(error).__name__}: {error}", file=sys.stderr)
