"""Each example, briefly. Its compiled step must really replay, and the watcher must find nothing wrong."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tinygrad_lite import debug

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, compiled_steps):
    """Runs an example as a script. Returns the number that it prints after `label`, and all that it prints."""

    def run(name, options, label, picture=None):
        monkeypatch.setattr(sys, "argv", [name, *options.split()])
        with debug.watch() as watched:
            runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert watched.findings == []
        assert picture is None or (tmp_path / f"{name}.{picture}").stat().st_size > 1000
        assert all(step.replays for step in compiled_steps)
        printed = capsys.readouterr().out
        return float(re.search(rf"{label}\s+([\d.e+-]+)", printed)[1]), printed

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield run
    plt.close("all")


def test_moons(run):
    assert run("moons", "--steps 200", "new points:", "png")[0] > 97


def test_custom_op(run):
    frequency, printed = run("custom_op", "", "frequency:", "svg")
    assert frequency == pytest.approx(1.5, abs=0.01)
    assert printed.count("right: True") == 2


def test_pinn(run):
    assert run("pinn", "--steps 600", "largest error:", "png")[0] < 0.3


def test_dropout_masks(run):
    error, printed = run("dropout_masks", "--seeds 1 --steps 30", "no dropout +test error", "png")
    assert (error < 60, printed.count("test error")) == (True, 6)


def test_mc_dropout(run):
    one_mask, printed = run("mc_dropout", "--steps 100 --samples 5", "test error:", "png")
    assert float(re.search(r"([\d.]+)% with 5", printed)[1]) < one_mask < 40


def test_cnn(run, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    folder.rename("mnist")
    assert run("cnn", "--data mnist --epochs 8", "test accuracy:", "png")[0] > 70


def test_char_gpt(run, tmp_path):
    (tmp_path / "text.txt").write_text("déjà vu, " * 100, encoding="utf-8")
    loss, printed = run("char_gpt", "--text text.txt --steps 20 --length 20", "validation loss:")
    sample = printed.split("\n\n")[1].removesuffix("\n")
    assert loss < 2  # guessing among the 8 characters gives 2.08
    assert len(sample) == 20
    assert set(sample) <= set("déjà vu, ")
