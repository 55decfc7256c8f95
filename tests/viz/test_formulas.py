"""One rule serves raw arrays, Tensors and formulas."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table import cases, checks, rows

import tinygrad_lite as tl
from tinygrad_lite import viz
from tinygrad_lite.engine.primitives import sum_to
from tinygrad_lite.engine.tensor import wrap
from tinygrad_lite.recording.subjects import trace_of
from tinygrad_lite.viz.diagram import Diagram
from tinygrad_lite.viz.drawing import picture_of
from tinygrad_lite.viz.formulas import Symbol, derivative


def computed(symbol, arrays):
    """What a formula says, worked out."""
    if symbol.made is None:
        return arrays[symbol.text] if symbol.known is None else symbol.known
    op, operands, options = symbol.made
    return op.forward(*[computed(operand, arrays) for operand in operands], **options)


def check_rule(value, position):
    op, options = value.op, value.options
    arrays = {"g": value.grad, "out": value.data, **{f"x{i}": arg for i, arg in enumerate(value.args)}}
    g, out, *args = [Symbol(name, array.shape, array.dtype) for name, array in arrays.items()]
    formula = derivative(op, position, g, out, args, options)

    def rule(operands):
        return (
            op.joint_rule(*operands, **options)[position] if op.joint_rule else op.rules[position](*operands, **options)
        )

    with np.errstate(all="ignore"):
        raw = rule(arrays.values())
        assert formula.shape == raw.shape
        checks.close(sum_to(computed(formula, arrays), raw.shape), raw)
    checks.close(rule([wrap(array) for array in arrays.values()]), raw)


@pytest.mark.parametrize("name", rows())
@settings(max_examples=max(2, settings().max_examples // 10))
@given(data=st.data())
def test_every_op_can_be_told_and_drawn(name, data):
    case = data.draw(cases(name))
    function, floats = checks.on_floats(case)
    inputs = checks.tensors(floats, requires_grad=True)

    def loss():
        return sum([out.sin().sum() for out in function(*inputs)], tl.zeros((), dtype=tl.float64))

    def second_order():  # which reaches the ops that only rules use
        grads = tl.autograd.grad(loss(), inputs, create_graph=True, materialize_grads=True)
        return sum(grad.sin().sum() for grad in grads)

    differentiable = case.order > 0 and loss().requires_grad
    if not differentiable:
        assert str(picture_of(Diagram(trace_of(lambda: checks.run(case, checks.tensors(case.inputs))[0], None))))
        return
    for subject in (loss, second_order)[: case.order]:
        trace = trace_of(subject, None, parts=True)
        for value, position in trace.parts:
            if "backward" not in value.options:
                check_rule(value, position)
        assert picture_of(Diagram(trace)).source
    steps = viz.steps(loss)
    expected = tl.autograd.grad(loss(), inputs, allow_unused=True)
    totals = {step.ends[1].node: step.total for step in steps}
    for x, grad in zip(inputs, expected, strict=True):
        if grad is not None:
            checks.close(totals[x._node], grad)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, lambda a, b: -a]
TREES = st.recursive(
    st.sampled_from("abc"), lambda tree: st.tuples(st.sampled_from(OPERATORS), tree, tree), max_leaves=6
)


@settings(max_examples=200)
@given(TREES)
def test_brackets_keep_the_meaning(tree):
    def build(tree):
        return Symbol(tree, (), tl.float64) if isinstance(tree, str) else tree[0](build(tree[1]), build(tree[2]))

    symbol, numbers = build(tree), {"a": np.float64(1.3), "b": np.float64(0.7), "c": np.float64(2)}
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(eval(symbol.text, {}, numbers), computed(symbol, numbers), rtol=1e-12)


def test_no_bracket_is_spare():
    a, b, c = (Symbol(name, (2, 2), tl.float64) for name in "abc")
    assert str(a * b + c) == "a * b + c"
    assert str(a - (b - c)) == "a - (b - c)"
    assert str((-a) ** b) == "(-a) ** b"
    assert str((a + b).mT) == "(a + b)ᵀ"
    assert str((a.mT @ b).mT) == "bᵀ @ a"
    assert str((a > 0) & (b > 0)) == "(a > 0) & (b > 0)"
