"""`tinygrad-lite dropout`."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import tinygrad_lite as tl
from tinygrad_lite import cli, datasets
from tinygrad_lite.experiments import PRESETS, train


@pytest.fixture
def job(tmp_path, folder, capsys):
    """Runs a few steps on a little data. Returns the results, and what was printed."""

    def run(*options):
        assert cli.main(["dropout", "--steps", "8", "--data", str(folder), "--out", str(tmp_path), *options]) == 0
        return json.loads((tmp_path / "results.json").read_text()), capsys.readouterr().out

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.experiments.report.save_curves", lambda runs, path: None)
    monkeypatch.setattr("tinygrad_lite.experiments.report.save_graph", lambda model, batch, path, are_images: path)


def test_with_no_options_dropout_clearly_helps(tmp_path):
    command = [sys.executable, "-m", "tinygrad_lite", "dropout"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    out = tmp_path / "dropout-results"
    results = json.loads((out / "results.json").read_text())
    assert list(results) == ["without", "with"]
    assert results["without"]["train_accuracy"] == 1
    assert 0.86 < results["without"]["test_accuracy"] < results["with"]["test_accuracy"] - 0.015
    assert results["with"]["test_loss"] < results["without"]["test_loss"]
    assert f"{results['with']['test_accuracy']:.2%}" in finished.stdout
    assert [line.split(":")[0] for line in finished.stderr.splitlines()] == ["without dropout", "with dropout"]
    assert "noise" not in finished.stdout
    assert (results["with"]["settings"]["p"], results["with"]["curves"]["steps"][-1]) == (0.5, 2000)
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "images * mask" in "".join(ElementTree.parse(out / "graph.svg").getroot().itertext())


def test_the_runs_differ_by_dropout_alone(job, no_pictures):
    results, _ = job("--preset", "small", "--p", "0", "--eager")
    assert results["with"] == results["without"] == results["mistake"]
    assert job("--preset", "small", "--eager")[0]["without"] == results["without"]


def test_the_rate_0_drops_no_inputs_unless_asked(job, no_pictures):
    results, said = job("--p", "0", "--eager")
    assert results["with"] == results["without"]
    assert "within the noise" in said
    assert job("--p", "0", "--p-input", "0.2", "--eager")[0]["with"]["test_loss"] != results["with"]["test_loss"]


def test_a_study_of_digits(job, tmp_path):
    results, said = job("--p", "0.5,0,0.1", "--seeds", "2", "--hidden", "16", "--eager")
    assert "Network 784-16-10, 240 training, 60 validation and 100 test images" in said
    best = max(results["study"]["rates"], key=lambda each: (each["validation_accuracy"], -each["validation_loss"]))
    assert [each["p"] for each in results["study"]["rates"]] == [0.1, 0.5]
    assert results["with"]["settings"]["p"] == results["study"]["rate"] == best["p"]
    assert results["with"]["test_accuracy"] == pytest.approx(sum(best["test_accuracies"]) / 2)
    assert results["study"]["verdict"] in said
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")


def test_masks_do_not_move_the_batches(monkeypatch):
    seen, loss = [], tl.nn.functional.cross_entropy
    monkeypatch.setattr(tl.nn.functional, "cross_entropy", lambda x, y, **kw: seen.append(y) or loss(x, y, **kw))
    setup = replace(PRESETS["quick"], hidden=(8,), steps=25, measurements=1)
    for variant in ("without", "with"):
        train(setup, datasets.sample_digits(), variant)
    assert tl.equal(*tl.cat(seen).chunk(2))


def test_each_option_changes_the_result_and_a_seed_repeats_it(job, no_pictures):
    options = [[], ["--seed", "1"], ["--p", "0.2"], ["--mask", "exact"], ["--mask", "gaussian"], ["--scale", "eval"]]
    options += [["--p-input", "0.1"], ["--hidden", "9,9"], ["--lr", "0.01"]]
    losses = [job("--eager", *each)[0]["with"]["test_loss"] for each in [*options, ["--train-size", "150"], []]]
    assert losses[0] == losses[-1]
    assert len(set(losses)) == len(losses) - 1


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_replays_and_agrees_with_eager(preset, job, no_pictures, compiled_steps, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["paper"], hidden=(32, 32, 32)))
    eager, said_eager = job("--preset", preset, "--eager")
    compiled, said = job("--preset", preset)
    assert ("Running eagerly." in said_eager, "Running compiled" in said) == (True, True)
    assert [step.replays > 0 for step in compiled_steps] == [True] * len(eager)
    for variant in eager:
        assert compiled[variant]["test_loss"] == pytest.approx(eager[variant]["test_loss"], rel=1e-4)


def test_without_numba_or_a_renderer_it_says_what_to_install(job, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    _, said = job()
    assert "Running eagerly" in said
    assert "jit" in said
    assert "install" in said.split("Test error")[1].lower()
    assert "mask" in (tmp_path / "graph.dot").read_text(encoding="utf-8")


def test_the_mistake_narrows_the_gap_by_making_both_worse():
    setup, data = replace(PRESETS["small"], measurements=1), datasets.sample_digits()
    right, wrong = (train(setup, data, variant) for variant in ("without", "mistake"))
    assert wrong.train[-1].accuracy < 0.95 < right.train[-1].accuracy
    assert wrong.test[-1].accuracy < right.test[-1].accuracy - 0.03


def test_a_run_that_diverges_says_so_in_valid_json(job, monkeypatch):
    monkeypatch.setitem(PRESETS, "quick", replace(PRESETS["quick"], lr=1e30))
    results, said = job("--eager")
    assert (results["with"]["test_loss"], "diverged" in said) == (None, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--p 1", "below 1"),
        ("--p nan", "below 1"),
        ("--p 0,5", "--p"),
        ("--lr 0", "above 0"),
        ("--hidden 99999,99999", "weights"),
        ("--seeds 2 --train-size 3", "at least 5"),
        ("--data table.csv", "--target"),
        ("--target label", "--data"),
        ("--data table.csv --target label", "table.csv"),
        ("--steps 0", "positive"),
        ("--mask none", "--mask"),
        ("--mask gaussian --scale eval", "nothing to rescale"),
        ("--preset paper", "--download"),
        ("--train-size 2000", "the data has 1,000"),
        ("--data nowhere", "nowhere"),
        ("--data . --download", "not allowed with"),
        ("--out taken", "taken"),
    ],
)
def test_bad_options_get_one_line_before_any_work(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("a file")
    with pytest.raises(SystemExit) as stopped:
        sys.exit(cli.main(["dropout", *options.split()]))
    [line] = capsys.readouterr().err.splitlines()
    assert stopped.value.code != 0
    assert message in line
    assert [file.name for file in tmp_path.iterdir()] == ["taken"]


def test_no_command_prints_the_help(capsys):
    assert cli.main([]) == 0
    assert "dropout" in capsys.readouterr().out
