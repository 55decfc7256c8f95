"""The notebooks in a real kernel: they run, dropout cures the overfitting, and nothing shows twice."""

import re

import pytest
from course.homework import solve

from tinygrad_lite.course.command import STAGES
from tinygrad_lite.course.notebooks import write_notebook

nbclient, nbformat, _ = [pytest.importorskip(name) for name in ("nbclient", "nbformat", "ipykernel")]
pytestmark = pytest.mark.filterwarnings("default")  # Jupyter's own


@pytest.mark.parametrize("stage", [1, 5])
def test_a_solved_notebook_runs(stage, tmp_path):
    for each in STAGES:
        write_notebook(each.read_text(encoding="utf-8"), tmp_path / f"{each.stem}.ipynb")
    solve(tmp_path)
    notebook = nbformat.read(tmp_path / f"{STAGES[stage - 1].stem}.ipynb", as_version=4)
    nbformat.validate(notebook)
    notebook.cells[-2].source = notebook.cells[-2].source.replace("plot(", "plot(runs := ")
    if stage == 5:
        last = "plain, cured = (run['test'] for run in runs.values())\nassert cured[-1] < min(plain) < plain[-1] - 0.03"
        notebook.cells.append(nbformat.v4.new_code_cell(last))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    assert shown[0]["text/plain"] == f"Stage {stage} passes."
    assert ["image/png" in each for each in shown[1:]] == [True] * (stage == 5)
    assert re.search(r"answer =  0\.(499|500)|9\d\.\d% of", "".join(output.get("text", "") for output in outputs))
