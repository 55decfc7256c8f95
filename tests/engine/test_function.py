"""Ops of the user's own, and the checks that find their mistakes."""

import numpy as np
import pytest
from table import Case, checks

import tinygrad_lite as tl
from tinygrad_lite.autograd import Function, GradcheckError, gradcheck, gradgradcheck


def leaf(values):
    return tl.tensor(values, dtype=tl.float32, requires_grad=True)


class Scaled(Function):
    """Saves an input and its output, takes a number, and broadcasts."""

    @staticmethod
    def forward(ctx, x, power, y):
        out = x.exp() * y**power
        ctx.save_for_backward(y, out)
        ctx.power = power
        return out

    @staticmethod
    def backward(ctx, g):
        y, out = ctx.saved_tensors
        return g * out, None, g * out * ctx.power / y


class Polar(Function):
    """Has several outputs, one without a gradient, and a separate `setup_context`."""

    @staticmethod
    def forward(x):
        return x.sin(), x.sum().cos(), x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.kept = {"inputs": list(inputs)}
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, g_sin, g_cos, g_sign):
        (x,) = ctx.kept["inputs"]
        return g_sin * x.cos() - g_cos * x.sum().sin()


X, Y = np.array([[0.3, -0.8], [1.1, 0.5]]), np.array([1.5, 0.7])
CASES = {
    "scaled": Case(lambda x, y: Scaled.apply(x, 3, y), lambda x, y: np.exp(x) * y**3, X, Y),
    "polar": Case(lambda x: Polar.apply(x), lambda x: (np.sin(x), np.cos(x.sum()), np.sign(x)), X),
}


@pytest.mark.parametrize("check", [*checks.EAGER, lambda case: checks.compiled(case, native=False)])
@pytest.mark.parametrize("name", CASES)
def test_a_function_does_all_that_an_op_does(name, check):
    check(CASES[name])


class Through(Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, g):
        return g


def test_the_users_backward_is_used_under_vmap_too():
    x = leaf([[0.2, 1.7], [3.1, 0.4]])
    (tl.vmap(Through.apply)(x) * 3).sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]


class Times(Function):
    @staticmethod
    def forward(ctx, x, tensor, array):
        ctx.factors = (tensor, array)
        return x * tensor * array

    @staticmethod
    def backward(ctx, g):
        tensor, array = ctx.factors
        return g * tensor * array, None, None


def test_later_writes_do_not_reach_what_was_saved():
    x, tensor, array = leaf([1]), tl.tensor([2.0]), np.array([3.0])
    y = Times.apply(x, tensor, array)
    tensor[0] = array[0] = 100
    y += 1
    y.backward()
    assert x.grad.item() == 6


class SideValue(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


class InNumPy(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return tl.tensor(np.sin(x.numpy()))

    @staticmethod
    def backward(ctx, g):
        return g * np.cos(ctx.saved_tensors[0].detach().numpy())


@pytest.mark.parametrize("function", [SideValue, InNumPy])
def test_a_second_derivative_that_the_graph_cannot_know_is_an_error(function):
    x = leaf(0.5)
    assert gradcheck(function.apply, x)
    (first,) = tl.autograd.grad(function.apply(x) * x, x, create_graph=True)
    with pytest.raises(RuntimeError, match=f"{function.__name__} cannot be differentiated twice"):
        first.backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "one gradient .* each of 1 inputs, not 2"),
        (lambda ctx, g: g[:1], r"shape \(1,\) for input 0, of shape \(2,\)"),
        (lambda ctx, g: np.ones(2), "tensors or None, not ndarray"),
    ],
)
def test_a_backward_that_returns_the_wrong_thing(backward, message):
    wrong = type("Wrong", (Through,), {"backward": staticmethod(backward)})
    with pytest.raises((RuntimeError, TypeError), match=f"Wrong.backward.*{message}"):
        wrong.apply(leaf([1, 2])).sum().backward()


def test_a_backward_may_return_none():
    silent = type("Silent", (Through,), {"backward": staticmethod(lambda ctx, g: None)})
    x = leaf([1, 2])
    (silent.apply(x.exp())[0] + x[1]).backward()
    assert x.grad.tolist() == [0, 1]


def test_gradcheck_works_in_float64_and_puts_everything_back():
    x = leaf([1, 5])
    state = tl.get_rng_state()
    assert gradcheck(tl.exp, x) and gradgradcheck(tl.exp, x)
    assert gradcheck(lambda x: x * (tl.rand(2) < 0.5) * tl.randn(2), x)
    assert (x.tolist(), x.dtype, x.grad) == ([1, 5], tl.float32, None)
    assert tl.get_rng_state() == state


def test_gradcheck_of_dropout():
    assert gradcheck(tl.nn.functional.dropout, tl.randn(4, 5, requires_grad=True))


def test_gradcheck_of_parameters_that_the_function_reaches_by_itself():
    w = leaf([1, 2])
    assert gradcheck(lambda _: w.sin(), w)
    assert not gradcheck(lambda _: w.detach() * w, w, raise_exception=False)


def test_a_failed_gradcheck_names_the_input_the_element_and_both_numbers():
    def half_wrong(a, b):
        return a.sum() + b[0, 0] + b[1, 0] * b[1, 0].detach()

    expected = r"input 1, element \[1, 0\] \(value 3\): backward gives 3, but central differences give 6\."
    with pytest.raises(GradcheckError, match=expected):
        gradcheck(half_wrong, (leaf([1]), leaf([[1, 2], [3, 4]])))


def test_gradcheck_notices_a_missing_graph_and_a_nan():
    assert not gradcheck(lambda x: x.detach() * 2, leaf([1]), raise_exception=False)
    assert not gradcheck(tl.log, leaf([-1]), raise_exception=False)
    with pytest.raises(ValueError, match="requires_grad"):
        gradcheck(tl.exp, tl.ones(1))


def test_gradgradcheck_notices_a_wrong_second_derivative():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return g * 2 * ctx.saved_tensors[0].detach()

    assert gradcheck(Square.apply, leaf([1]))
    assert not gradgradcheck(Square.apply, leaf([1]), raise_exception=False)
