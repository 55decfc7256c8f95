"""The same code on PyTorch and here: values, dtypes, gradients, and which calls raise."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from ops.test_programs import MASK, programs
from table import sweeping

import tinygrad_lite as tl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
RAISES = "raises"


def described(result):
    """A result from either library, as plain values."""
    if isinstance(result, tuple | list):
        return [described(part) for part in result]
    if not hasattr(result, "requires_grad"):
        return result
    return str(result.dtype).removeprefix("torch."), tuple(result.shape), result.detach().numpy().astype(float)


def attempt(function, library):
    try:
        return described(function(library))
    except (RuntimeError, TypeError, ValueError, IndexError, ZeroDivisionError):
        return RAISES


def same(found, expected):
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(same, found, expected))
    if isinstance(expected, tuple) and isinstance(found, tuple):
        tolerance = 5e-3 if found[0] == "float16" else 1e-5
        return found[:2] == expected[:2] and np.allclose(found[2], expected[2], tolerance, tolerance, equal_nan=True)
    return found == expected


def operands():
    """Makers of a vector and a 0-d tensor of each dtype, and of each kind of number."""
    for dtype, values in itertools.product(DTYPES, ([1, 3], 2)):
        yield f"{dtype} {values}", lambda m, dtype=dtype, values=values: m.tensor(values).to(getattr(m, dtype))
    for number in True, 2, 2.5:
        yield repr(number), lambda m, number=number: number


OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq", "and_", "iadd", "imul", "itruediv"]
BINARY = {name: lambda m, a, b, name=name: getattr(operator, name)(a, b) for name in OPERATORS} | {
    "maximum": lambda m, a, b: m.maximum(a, b),
    "atan2": lambda m, a, b: m.atan2(a, b),
    "clamp": lambda m, a, b: m.clamp(a, min=b),
    "where": lambda m, a, b: m.where(m.tensor([True, False]), a, b),
    "cat": lambda m, a, b: m.cat([a, b]),
    "assignment": lambda m, a, b: (a.__setitem__(..., b), a)[1],
}


@pytest.mark.parametrize("name", BINARY)
def test_every_pair_of_dtypes(name):
    """What PyTorch computes, we compute. We also allow a few things that it refuses, such as `2 - mask`."""
    differences = []
    for (left, a), (right, b) in itertools.product(operands(), repeat=2):
        if " " in left or (" " in right and name != "assignment"):
            found, expected = (attempt(lambda m: BINARY[name](m, a(m), b(m)), m) for m in (tl, torch))  # noqa: B023
            if expected is not RAISES and not same(found, expected):
                differences.append((left, right, found, expected))
    assert differences == []


SHAPES = [(), (0,), (1,), (3,), (0, 2), (2, 0), (2, 3)]
WITH_A_DIM = (
    *("sum", "mean", "prod", "var", "std", "amax", "amin", "max", "min", "argmax", "argmin", "all", "any", "size"),
    *("logsumexp", "softmax", "log_softmax", "cumsum", "cumprod", "sort", "argsort", "squeeze", "unsqueeze"),
    *("unbind", "flatten", "count_nonzero"),
)
CALLS = (
    [f"x.{name}({dim})" for name in WITH_A_DIM for dim in (0, -1, 1, 2, -3)]
    + """
x.sum() | x.mean() | x.prod() | x.var() | x.max() | x.argmax() | x.norm() | x.norm(1) | x.all() | x.any() | x.nonzero()
x.view(-1) | x.view(-1, 2) | x.view(-1, -1) | x.reshape(0, -1) | x.reshape(()) | x.t() | x.permute(1, 0)
x.expand(2, 3) | x.expand(-1) | x.expand(2, -1, -1) | x.repeat(2) | x.repeat(2, 0) | x.repeat_interleave(2)
x.flip(0) | x.roll(1) | x.roll(1, 0) | x.split(2) | x.split(0) | x.split([1, 2]) | x.chunk(2) | x.chunk(5, -1)
x.topk(0) | x.topk(1) | x.topk(4) | x.tril() | x.diag() | x.diagonal() | x.trace() | x.narrow(0, 1, 2) | x.item()
x @ x | x @ x.t() | x.dot(x) | x.outer(x) | x.mm(x.t()) | len(x) | bool(x) | x.tolist() | x.transpose(0, 1)
m.cat([x, x]) | m.cat([x, x], 1) | m.stack([x, x], -1) | m.stack([x, x], 3) | m.cat([x, m.ones(2, 3)])
x[0] | x[-3] | x[3] | x[1:] | x[5:] | x[None] | x[...] | x[()] | x[:, 0] | x[0, 0, 0] | x[[]] | x[[0, 0]]
x.flatten()[[7]]
x[True] | x[False] | x[x > 0] | x[m.tensor(0)] | x[m.tensor([True, False])] | x[..., [0]] | x[[0], [1]] | x[0, [1]]
x[1.0] | x[::2] | x[::0] | x[None, [0], None] | x.gather(0, (x * 0).long()) | x.index_select(0, m.tensor([0]))
x.masked_fill(x > 0, 2) | x.clamp(1, 0) | x.clamp() | x.clone().add_(m.ones(2, 3)) | x.clone().copy_(m.ones(3))
""".replace("\n", "|").split("|")
)


@pytest.mark.parametrize("call", [call.strip() for call in CALLS if call.strip()])
def test_small_shapes_and_which_calls_raise(call):
    def with_gradient(m, shape):
        x = m.tensor(np.cos(np.arange(np.prod(shape))).reshape(shape), requires_grad=True)
        result = eval(call, {"x": x, "m": m})
        first = result[0] if isinstance(result, tuple) and result else result
        if getattr(first, "requires_grad", False):
            first.sin().sum().backward()
        return result, x.grad if x.numel() else None

    outcomes = {shape: [attempt(lambda m: with_gradient(m, shape), m) for m in (tl, torch)] for shape in SHAPES}  # noqa: B023
    assert {shape: pair for shape, pair in outcomes.items() if not same(*pair)} == {}


@settings(max_examples=3000 if sweeping() else 300)
@given(programs())
def test_random_programs(program):
    source, *arrays = program
    source = source.replace("[::-1]", "[:]").replace("[:, ::-1]", "[..., :]")  # PyTorch has no negative steps

    def run(m):
        namespace, inputs = {"m": m, "mask": m.tensor(MASK)}, [m.tensor(x, requires_grad=True) for x in arrays]
        exec(source, namespace)
        return namespace["program"](*inputs), inputs

    def gradients(m):
        results, inputs = run(m)
        sum(x.sin().sum() for x in (*results, *inputs)).backward()
        return [x.grad for x in inputs]

    # PyTorch refuses a write over a saved value or between overlapping views; there is then nothing to compare.
    if (expected := attempt(lambda m: run(m)[0], torch)) is not RAISES:
        assert same(attempt(lambda m: run(m)[0], tl), expected)
    # It also gets NaN from an unchosen branch, and counts both of two writes to one place.
    comparable = "sqrt" not in source and not any("[[" in line.split("= ")[0] for line in source.splitlines())
    if comparable and (expected := attempt(gradients, torch)) is not RAISES:
        assert same(attempt(gradients, tl), expected)
