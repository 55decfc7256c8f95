"""The backward pass as steps, in Python and from the command line."""

import io
import json
import shutil
import sys

import numpy as np
import pytest
from viz.reading import leaf
from viz.typing_in import check_step

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite import nn, viz
from tinygrad_lite.cli import main


def test_a_layer_in_the_users_names():
    x, W, b = tl.randn(2, 3), leaf(np.ones((4, 3))), leaf([0, 1, 2, 3])
    z = F.linear(x, W, b)
    h = z.tanh()
    loss = h.sum()
    steps = viz.steps(loss)
    assert [step.formula for step in steps] == [
        "∂L/∂h = expand(∂L/∂loss, (2, 4))",
        "∂L/∂z = ∂L/∂h * (1 - h * h)",
        "∂L/∂W = ∂L/∂zᵀ @ x",
        "∂L/∂b = sum(∂L/∂z, dim=0)",
    ]
    assert [(step.op, step.summed_axes) for step in steps[1:]] == [("tanh", ()), ("linear", ()), ("linear", (0,))]
    assert "summed over broadcast axis 0" in str(steps[3])
    loss.backward()
    np.testing.assert_array_equal(steps[2].total, W.grad)
    np.testing.assert_array_equal(steps[3].total, b.grad)


def test_a_transposed_weight_has_the_same_formula():
    x, W = tl.randn(2, 3), leaf(np.ones((4, 3)))
    z = x @ W.T
    assert [step.formula for step in viz.steps(z)] == ["∂L/∂W = ∂L/∂zᵀ @ x"]


def test_a_product_with_a_vector_has_a_vectors_gradient():
    W, x = leaf([[1, 2], [3, 4]]), leaf([1, 1])
    step = viz.steps((W @ x).relu().sum())[-1]
    assert (step.formula, step.incoming.shape, step.total.tolist()) == ("∂L/∂x = Wᵀ @ ∂L/∂t₁", (2,), [4, 6])


def test_cross_entropy_is_probabilities_minus_truth():
    z, y = leaf([[0, 1], [2, 0]]), tl.tensor([1, 0])
    assert viz.steps(F.cross_entropy(z, y))[0].rule == "(softmax(z, dim=1) - one_hot(y)) * (∂L/∂L / 2)"
    y = tl.tensor([1, -100])
    assert "y != -100" in viz.steps(F.cross_entropy(z, y))[0].rule


def test_contributions_add_up():
    x = leaf(3)
    steps = viz.steps(x * x + x)
    mine = [step for step in steps if step.target == "∂L/∂x"]
    assert [(step.index, step.count, step.contribution, step.total) for step in mine] == [
        (1, 3, 1, 1),
        (2, 3, 3, 4),
        (3, 3, 3, 7),
    ]
    assert "contribution 1 of 3" in str(steps)


def test_what_is_left_out_stays_out():
    x = leaf([0, 1])
    assert viz.steps(tl.where(x > 0, x.log(), 0).sum())[-1].total.tolist() == [0, 1]


def test_a_detached_branch_has_no_steps():
    a, b = leaf(1), leaf(2)
    assert [step.target for step in viz.steps(lambda: a.exp().detach() * b)] == ["∂L/∂b"]


@pytest.mark.parametrize("size", [3, 300])
def test_after_backward_the_formulas_stay(size):
    w = tl.ones(size, requires_grad=True)
    loss = w.exp().sum()
    loss.backward()
    steps = viz.steps(loss)
    assert steps[1].formula == "∂L/∂w = ∂L/∂t₁ * t₁"
    np.testing.assert_array_equal(steps[1].total, w.grad)
    assert ("released" in str(steps)) == (steps[1].incoming is None) == (size == 300)
    assert (
        "∂L/∂w" in json.loads(steps.html().split('application/json">')[1].split("</script>")[0])["frames"][-1]["title"]
    )


def test_a_loss_without_a_graph_is_refused():
    with pytest.raises(RuntimeError, match="explain_grad"):
        viz.steps(tl.ones(2).sum())


def test_the_gradient_of_a_matrix_is_an_outer_product():
    W, x = leaf([[1, 2], [3, 4]]), leaf([1, 1])
    assert [step.formula for step in viz.steps(W @ x)] == ["∂L/∂W = outer(∂L/∂out, x)", "∂L/∂x = Wᵀ @ ∂L/∂out"]


def test_a_formula_says_where_an_element_was_left_out():
    x = leaf([0, 1])
    step = viz.steps(tl.where(x > 0, x.log(), 0).sum())[-1]
    assert step.rule == "where(∂L/∂t₁ != 0, ∂L/∂t₁ / x, 0)"
    check_step(step)


def cnn():
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25)]
    model, x, y = nn.Sequential(*layers, nn.Linear(18, 3)), tl.randn(2, 1, 8, 8), tl.tensor([2, 0])
    return lambda: F.cross_entropy(model(x), y)


def test_a_layer_takes_one_step_for_each_input_and_depth_goes_further_in():
    loss = cnn()
    steps, deeper = viz.steps(loss), viz.steps(loss, depth=1)
    assert len(steps) == 13 < len(deeper) <= len(viz.steps(loss, depth=2))
    assert [step.target for step in steps if "conv" in step.forward] == ["∂L/∂model.0.weight", "∂L/∂model.0.bias"]
    assert {"mean", "variance", "x̂"} <= {name for step in steps for name in step.intermediates}
    for step in (*steps, *deeper):
        check_step(step)
    totals = {step.target: step.total for step in deeper}
    for step in steps:
        if "model" in step.target:
            np.testing.assert_allclose(totals[step.target], step.total, atol=1e-5)


def test_a_long_recurrent_layer_has_a_few_steps_that_stay_short():
    model, x = nn.LSTM(2, 3), tl.randn(60, 1, 2)
    steps = viz.steps(lambda: model(x)[0][-1].sum())
    (step,) = [step for step in steps if step.target == "∂L/∂weight_hh_l0"]
    assert len(steps) < 10 and "h₅₉" in step.intermediates and "earlier lines" in str(step)
    assert len(str(step)) < 10_000 and len(steps.html()) < 500_000


def test_the_dropout_step_says_what_it_is():
    (step,) = [step for step in viz.steps(cnn()) if step.note]
    assert step.rule.endswith(" * mask")
    assert "dropout with p = 0.25" in step.note and "1/(1−p) = 1.33" in step.note and step.note in str(step)


def test_formulas_as_latex(tmp_path):
    x = leaf(1)
    steps = viz.steps(x.sin())
    rule = r"\frac{\partial L}{\partial x} &= \frac{\partial L}{\partial L} \odot \mathrm{cos}\left(x\right)"
    assert steps[0]._repr_latex_() == r"$$\begin{aligned}" + rule + r"\end{aligned}$$"
    assert rule in steps.latex and rule in steps.save(tmp_path / "a.tex").read_text()


def test_two_losses_are_followed_together():
    x = leaf(3)
    steps = viz.steps(lambda: {"a": x * 2, "b": x * x, "accuracy": tl.tensor(0.5)})
    assert "L is a plus b" in str(steps) and steps[-1].total == 8


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp932"])
def test_everything_prints_on_a_narrow_console(monkeypatch, encoding):
    console, loss = io.TextIOWrapper(io.BytesIO(), encoding), cnn()
    monkeypatch.setattr(sys, "stdout", console)
    steps, mlp = viz.steps(loss), nn.Sequential(nn.Dropout(), nn.Linear(2, 2))
    print(steps, viz.draw(loss), viz.summary(mlp, tl.ones(2)), viz.draw_network(mlp, tl.ones(2)))
    for step in steps:
        print(step, step.formula, step.forward, step.note, *step.definitions, f"{step.target:20} {step.rule}")
    assert main(["explain", "손실 * x", "손실=1", "x=2"]) == 0
    console.seek(0)
    assert ("∂L/∂t1" if encoding == "cp932" else "dL/dt1") in console.read()
    assert steps[0].formula.startswith("∂L/∂t₇")


def explain(capsys, *arguments):
    status = main(["explain", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_explain_prints_the_steps(capsys):
    status, out, _ = explain(capsys, "tanh(w*x + b)", "w=2", "x=-1", "b=0.5")
    assert status == 0
    assert "∂L/∂t₂ = ∂L/∂L * (1 - L * L)" in out
    assert out.splitlines()[-1].split() == ["∂L/∂x", "=", "0.361"]


@pytest.mark.parametrize(
    ("arguments", "last"),
    [
        (["2*x^3 + 1", "x=2"], "24"),
        (["sum(relu(W @ x))", "W=[[1,2],[-3,-4]]", "x=[1,1]"], "[1, 2]"),
        (["e**x * pi / max(1, 2)", "x=0"], "1.57"),
        (["손실 * 3", "손실=1"], "3"),
        (["x² − 2x", "x=−3"], "-8"),
        (["3x⁻¹ × 2(x + 1)(2)", "x=2"], "-3"),
        (["2e-1x₁ + 1.5 √x₁", "x₁=9"], "0.45"),
        (["2πx ÷ log2(4)", "x=1"], "3.14"),
    ],
)
def test_explain_reads_ordinary_maths(capsys, arguments, last):
    assert explain(capsys, *arguments)[1].strip().endswith(f"= {last}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["w*x", "w=2"], "x has no value"),
        (["x y", "x=1", "y=1"], "cannot read"),
        (["1/2x", "x=1"], "two ways"),
        (["x(x+1)", "x=1"], "write x*(x + 1)"),
        (["x", "x=1,5"], "with a point"),
        (["x", "x=2²"], "write x=2"),
        (["open(x)", "x=1"], "unknown function open"),
        (["x.shape", "x=1"], "cannot use x.shape"),
        (["tanh(x, x)", "x=1"], "takes 1 argument"),
        (["x", "x=one"], "write x=2"),
        (["x", "x=[[1],[2,3]]"], "write x=2"),
        (["x", "x=1", "x=2"], "given twice"),
        (["1 + 1"], "no variable"),
        (["x + y", "x=[1,2]", "y=[1,2,3]"], "do not broadcast"),
        (["x+" * 5000 + "x", "x=1"], "the limit is"),
    ],
)
def test_explain_refuses_in_one_line(capsys, arguments, message):
    status, out, error = explain(capsys, *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error


def test_explain_saves_a_page_or_a_picture_or_else_dot(capsys, tmp_path, monkeypatch):
    for name in ("a.html", "b.svg"):
        assert explain(capsys, "x*x", "x=3", "--out", tmp_path / name)[0] == 0
        assert "<svg" in (tmp_path / name).read_text("utf-8")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    status, out, _ = explain(capsys, "x*x", "x=3", "--out", tmp_path / "c.png")
    assert status == 0 and "pip install pygraphviz" in out and (tmp_path / "c.dot").exists()
