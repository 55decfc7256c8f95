"""`tinygrad-lite course`: what it writes, what it keeps, and how it marks."""

import json

import pytest
from course.homework import solve

from tinygrad_lite.cli import main
from tinygrad_lite.course import check, load


@pytest.fixture
def course(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(*options):
        return main(["course", str(tmp_path), *options]), capsys.readouterr().out.splitlines()

    assert run()[0] == 0
    return run


def test_each_stage_has_stubs_that_fail_by_name(course, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for stage, stub in enumerate(["backward", "__add__", "matmul", "predict", "dropout"], 1):
        load(next(tmp_path.glob(f"{stage}-*")), work := {})
        assert check(stage, work).headline == f"Stage {stage} fails: `{stub}` is not written yet."
        solve(tmp_path, [stage])
    assert course("--check") == (0, [f"Stage {n} passes." for n in range(1, 6)])


def test_work_is_never_overwritten_and_a_lost_notebook_comes_back(course, tmp_path):
    first, second, *_ = sorted(tmp_path.iterdir())
    fresh = second.read_text()
    first.write_text("mine")
    second.unlink()
    assert course()[1][:2] == [f"Kept your {first}", f"Wrote {second}"]
    assert (first.read_text(), second.read_text()) == ("mine", fresh)


def test_a_broken_or_missing_notebook_fails_its_stage_with_the_cause(course, tmp_path):
    solve(tmp_path, [1], "math.tanh(self.data)", "math.tan_h(self.data)")
    (tmp_path / "2-tensors.ipynb").unlink()
    (tmp_path / "5-dropout.ipynb").write_text("")
    status, lines = course("--check")
    assert "5-dropout.ipynb is not a notebook" in lines[4]
    assert status == 1 and "`t = math.tan_h(self.data)` raised AttributeError" in lines[0]
    assert "2-tensors.ipynb" in lines[1] and len(lines) == 5 and all("fails" in line for line in lines)


def test_load_takes_a_students_own_cells_but_not_trials_or_magics(tmp_path, capsys):
    sources = [
        (["%matplotlib inline\n", "!ls\n", "π = 3\n", "print(π)"], []),
        ("π = 4", ["trial"]),
        ("oops", []),
        ("%%time\ny = π", []),
    ]
    cells = [{"cell_type": "code", "source": source, "metadata": {"tags": tags}} for source, tags in sources]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}, ensure_ascii=False), encoding="utf-8")
    load(tmp_path / "n.ipynb", work := {})
    assert work["y"] == 3
    assert capsys.readouterr() == (
        "",
        f"{tmp_path / 'n.ipynb'}, cell 3 stopped at NameError: name 'oops' is not defined\n",
    )
