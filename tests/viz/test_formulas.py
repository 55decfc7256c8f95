"""Every printed formula, typed in, gives the printed numbers."""

import operator
import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from table import cases, checks, rows
from viz.typing_in import agree, check_step

import tinygrad_lite as tl
from tinygrad_lite import viz
from tinygrad_lite.recording.subjects import trace_of
from tinygrad_lite.recording.trace import EntryRole
from tinygrad_lite.viz.diagram import Outlined
from tinygrad_lite.viz.evaluating import evaluate
from tinygrad_lite.viz.formulas import Symbol, computed
from tinygrad_lite.viz.latex import latex_of
from tinygrad_lite.viz.naming import every_name
from tinygrad_lite.viz.notation import text_of, tree_of
from tinygrad_lite.viz.statements import right_side


def check_forward(subject):
    outlined = Outlined(trace_of(subject, None))
    names = every_name(outlined.trace, outlined.statements)
    for line in outlined.statements:
        calls = [each.call for each in (line, *line.inlined) if each.call]
        random = any(not value.op and value.path[-1:] == (call,) for call in calls for value in line.operands)
        if not any(x.op.opaque or x.role is EntryRole.EVENT for x in line.ops) and (line.is_plain or not random):
            text = text_of(right_side(line, names))
            read = [*line.operands, *[value for call in calls for value in call.passed if value not in line.ops]]
            values, ops = {names[x]: x.data for x in read}, [(x.op, x.options) for x in line.ops]
            agree(evaluate(text, values, ops), np.asarray(line.head.data), text)


def check_backward(loss, depth=None):
    steps = viz.steps(loss, depth=depth)
    for step in steps:
        assert step.latex.count("{") == step.latex.count("}")
        if ".backward(" not in step.rule:
            check_step(step)
    return steps


@pytest.mark.parametrize("name", rows())
@settings(max_examples=max(2, settings().max_examples // 10), phases=[Phase.generate])
@given(data=st.data())
def test_every_ops_formulas_give_its_numbers(name, data):
    case = data.draw(cases(name))
    function, floats = checks.on_floats(case)
    inputs = checks.tensors(floats, requires_grad=True)

    def loss():
        return sum([out.sin().sum() for out in function(*inputs)], tl.zeros((), dtype=tl.float64))

    def second_order():  # which reaches the ops that only rules use
        grads = tl.autograd.grad(loss(), inputs, create_graph=True, materialize_grads=True)
        return sum(grad.sin().sum() for grad in grads)

    if case.order == 0 or not loss().requires_grad:
        check_forward(lambda: checks.run(case, checks.tensors(case.inputs)))
        return
    check_forward(loss)
    expected = tl.autograd.grad(loss(), inputs, allow_unused=True)
    thorough = settings().max_examples > 10 or zlib.crc32(name.encode()) % 4 == 0  # the sweep does every row
    for depth in (None, 1)[: 1 + thorough]:
        totals = {step.ends[1].node: step.total for step in check_backward(loss, depth)}
        for x, grad in zip(inputs, expected, strict=True):
            if grad is not None:
                checks.close(totals[x._node], grad, 1e-7)
    if thorough and case.order > 1 and second_order().requires_grad:
        check_backward(second_order)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, lambda a, b: -a]
TREES = st.recursive(
    st.sampled_from("abc"), lambda tree: st.tuples(st.sampled_from(OPERATORS), tree, tree), max_leaves=6
)


@settings(max_examples=100)
@given(TREES)
def test_brackets_keep_the_meaning(tree):
    numbers = {"a": np.float64(1.3), "b": np.float64(0.7), "c": np.float64(2)}

    def build(tree):
        if isinstance(tree, str):
            return Symbol(tree, (), tl.float64, numbers[tree])
        return tree[0](build(tree[1]), build(tree[2]))

    with np.errstate(all="ignore"):
        np.testing.assert_allclose(eval(build(tree).text, {}, numbers), computed(build(tree)), rtol=1e-12)


def test_no_bracket_is_spare():
    a, b, c = (Symbol(name, (2, 2), tl.float64) for name in "abc")
    assert str(a * b + c) == "a * b + c"
    assert str(a - (b - c)) == "a - (b - c)"
    assert str((-a) ** b) == "(-a) ** b"
    assert str((a + b).mT) == "(a + b)ᵀ"
    assert str((a.mT @ b).mT) == "bᵀ @ a"
    assert str((a > 0) & (b > 0)) == "(a > 0) & (b > 0)"


def test_latex():
    g, w, x = (Symbol(name, (2, 2), tl.float64) for name in ("∂L/∂h₁", "fc_1.weight", "x̂"))
    assert latex_of(tree_of(g @ w.mT)) == r"\frac{\partial L}{\partial h_{1}} \, {\mathrm{fc\_1.weight}}^{\top}"
    assert latex_of(tree_of((x + 1) * x / 1e-5)) == r"\frac{\left(\hat{x} + 1\right) \odot \hat{x}}{1 \cdot 10^{-5}}"
    assert latex_of(tree_of(x * (x @ x))) == r"\hat{x} \odot \left(\hat{x} \, \hat{x}\right)"
