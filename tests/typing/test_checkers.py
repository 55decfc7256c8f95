"""Pyright and mypy, run as a user would on a script: with the package installed somewhere else."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tinygrad_lite

HERE = Path(__file__).parent
SCRIPTS = [HERE / "accepted.py", HERE / "rejected.py", *(HERE.parent.parent / "examples").glob("*.py")]
OPTIONS = {
    "pyright": ["--pythonpath", sys.executable],
    "mypy": ["--check-untyped-defs", "--ignore-missing-imports"],
}


@pytest.fixture(scope="module", params=OPTIONS)
def errors(request, tmp_path_factory):
    """What the checker reports: the file, the line's number and the message."""
    if not find_spec(request.param):
        pytest.skip(f"{request.param} is not installed")
    site, work = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("work")
    shutil.copytree(Path(tinygrad_lite.__file__).parent, site / "tinygrad_lite")
    names = [Path(shutil.copy(script, work)).name for script in SCRIPTS]
    command = [sys.executable, "-m", request.param, *OPTIONS[request.param], *names]
    run = subprocess.run(command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr
    return re.findall(r"(\w+\.py):(\d+)\S* (?:- )?error: (.*)", run.stdout)


def test_the_examples_and_ordinary_code_are_accepted(errors):
    complaints = [": ".join(error) for error in errors if error[0] != "rejected.py"]
    assert not complaints, "\n".join(complaints)


def test_slips_are_caught(errors):
    lines = dict(enumerate((HERE / "rejected.py").read_text().splitlines(), 1))
    caught = {lines[int(number)] for name, number, _ in errors if name == "rejected.py"}
    assert caught == {line for line in lines.values() if "# wrong" in line}


def test_the_accepted_code_runs():
    assert runpy.run_path(str(HERE / "accepted.py"))["x"][0].tolist() == [2] * 4
