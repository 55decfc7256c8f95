"""Typing a printed formula into Python, as a reader would: only its text and its names' numbers count."""

import ast
import functools
import gc
import math
import re

import numpy as np

import tinygrad_lite as tl
import tinygrad_lite.nn.functional as F
from tinygrad_lite.engine.op import Kind, Op


class At:
    """`x.at[key].set(v)` and `.add(v)`: a copy of x with one part changed."""

    def __init__(self, whole, places=None):
        self.whole = whole
        self.places = tl.arange(whole.numel()).reshape(whole.shape) if places is None else places

    def __getitem__(self, key):
        return At(self.whole, self.places[key])

    def __getattr__(self, view):
        return lambda **options: At(self.whole, tl.tensor(ops()[view].forward(self.places.numpy(), **options)))

    def _changed(self, change, value):
        copy, places = self.whole.numpy().flatten(), self.places.numpy()
        value = np.asarray(value)
        value = value.reshape(value.shape[max(value.ndim - places.ndim, 0) :])
        change(copy, places.flatten(), np.broadcast_to(value, places.shape).flatten())
        return tl.tensor(copy.reshape(self.whole.shape))

    def set(self, value):
        return self._changed(np.put, value)

    def add(self, value):
        return self._changed(np.add.at, value)


@functools.cache
def ops():
    return {op.name: op for op in gc.get_objects() if isinstance(op, Op)}


def function(name):
    """The library's public function or method of that name. Only what users cannot call is the op itself."""

    def call(*args, **options):
        public = getattr(tl, name, None) or getattr(F, name, None) or getattr(tl.Tensor, name, None)
        numbers = (
            name not in ("zeros", "ones", "full", "arange", "tensor") and args and isinstance(args[0], int | float)
        )
        args = (tl.tensor(float(args[0]) if numbers else args[0]), *args[1:]) if numbers else args
        if public is not None:
            try:
                return public(*args, **options)
            except TypeError:
                if name not in ops():
                    raise
        if "dim" in options and ops()[name].kind in (Kind.REDUCTION, Kind.ROWWISE):
            options["dims"] = tuple((np.atleast_1d(options.pop("dim")) - args[0].ndim).tolist())
        return tl.tensor(ops()[name].forward(*map(np.asarray, args), **options))

    return call


class Namespace(dict):
    """Finds functions and constants by name."""

    def __missing__(self, name):
        if name.startswith("__"):
            raise KeyError(name)
        constant = {"inf": math.inf, "nan": math.nan, "slice": slice}.get(name) or getattr(tl, name, None)
        return constant if isinstance(constant, float | np.dtype) or constant is slice else function(name)


class WithAt(ast.NodeTransformer):
    def visit_Attribute(self, node):
        self.generic_visit(node)
        return ast.Call(ast.Name("At", ast.Load()), [node.value], []) if node.attr == "at" else node


def typed_in(text, values):
    """The value of a right side. `values` has an array for each name in it."""
    names = sorted(values, key=len, reverse=True)
    pattern = r"(?<![\w.])(" + "|".join(map(re.escape, names)) + r")(?![A-Za-z0-9_(=₀-₉′])"
    code = re.sub(pattern, lambda found: f"_{names.index(found[1])}", text) if names else text
    tree = ast.fix_missing_locations(WithAt().visit(ast.parse(code.replace("ᵀ", ".mT"), mode="eval")))
    namespace = Namespace({f"_{number}": tl.tensor(np.array(values[name])) for number, name in enumerate(names)})
    namespace |= {"At": At, "linalg": tl.linalg}
    before = tl.get_default_dtype()
    tl.set_default_dtype(tl.float64 if any(x.dtype == np.float64 for x in values.values()) else before)
    try:
        with np.errstate(all="ignore"):
            result = eval(compile(tree, "<typed>", "eval"), {}, namespace)
    except Exception as error:
        raise AssertionError(f"cannot type in {text}: {error!r}") from error
    finally:
        tl.set_default_dtype(before)
    return np.asarray(result)


def agree(found, expected, text):
    """A formula has its constants to seven digits."""
    assert found.shape == expected.shape, text
    finite = np.abs(expected[np.isfinite(expected)].astype(float))
    noise = 1e-5 if expected.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(found, expected, rtol=noise, atol=noise * max(finite.max(initial=0), 0.1), err_msg=text)


def check_step(step):
    values = {step.source: step.incoming, **step.operands}
    for definition, (name, expected) in zip(step.definitions, step.intermediates.items(), strict=True):
        values[name] = typed_in(definition.removeprefix(f"{name} = "), values)
        agree(values[name], expected, definition)
    agree(typed_in(step.rule, values), step.contribution, step.text())
