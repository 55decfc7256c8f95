"""Typing a printed formula in: only its text and the numbers of its names count."""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..engine.graph import Array
from ..engine.op import Kind, Op, Options
from ..engine.tensor import Tensor
from ..nn import functional
from ..ops.create import tensor
from ..recording.places import PACKAGE


class At:
    """`x.at[key].set(v)` and `.add(v)`: a copy of x with one part changed. `places` is where that part lies."""

    def __init__(self, ops: Mapping[str, Op], whole: Tensor, places: Tensor | None = None) -> None:
        self.ops, self.whole = ops, whole
        self.places = tensor(np.arange(whole.numel()).reshape(whole.shape)) if places is None else places

    def __getitem__(self, key: Any) -> At:
        return At(self.ops, self.whole, self.places[key])

    def __getattr__(self, view: str) -> Callable[..., At]:
        return lambda **options: At(self.ops, self.whole, self.ops[view](self.places, **options))

    def _changed(self, change: Callable[..., None], value: Tensor | float) -> Tensor:
        places, new = self.places.numpy(), np.asarray(value)
        copy = self.whole.numpy().astype(np.result_type(self.whole.dtype, getattr(value, "dtype", value))).ravel()
        new = new.reshape(new.shape[max(new.ndim - places.ndim, 0) :])
        change(copy, places.ravel(), np.broadcast_to(new, places.shape).ravel())
        return tensor(copy.reshape(self.whole.shape))

    set, add = functools.partialmethod(_changed, np.put), functools.partialmethod(_changed, np.add.at)


class _WithAt(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(ast.Name("At", ast.Load()), [node.value], []) if node.attr == "at" else node


def _first_that_fits(functions: list[Any], /, *args: Any, **options: Any) -> Any:
    """A public function, unless the formula has the options of the op of that name."""
    function, *others = functions
    if isinstance(function, Op):
        if "dim" in options and function.kind in (Kind.REDUCTION, Kind.ROWWISE):
            options["dims"] = tuple((np.atleast_1d(options.pop("dim")) - args[0].ndim).tolist())
        return tensor(function.forward(*map(np.asarray, args), **options))
    if args and isinstance(args[0], int | float) and hasattr(Tensor, function.__name__):  # as in exp(1)
        args = (tensor(float(args[0])), *args[1:])
    try:
        return function(*args, **options)
    except TypeError:
        if not others:
            raise
    return _first_that_fits(others, *args, **options)


def evaluate(text: str, values: Mapping[str, Array], applied: Iterable[tuple[Op, Options]]) -> Array:
    """Run `text` as Python, with the library's public names, the `applied` ops, and `values` as tensors."""
    ops = {op.name: op for main, options in applied for op, _ in ((main, options), *options.get("steps", ()))}
    names = {name: f"_{number}" for number, name in enumerate(sorted(values, key=len, reverse=True))}
    pattern = r"(?<![\w.])(" + "|".join(map(re.escape, names)) + r")(?![A-Za-z0-9_(=₀-₉′])"
    code = re.sub(pattern, lambda found: names.get(found[1], ""), text).replace("ᵀ", ".mT")
    tree = ast.fix_missing_locations(_WithAt().visit(ast.parse(code.strip(), mode="eval")))
    namespace: dict[str, Any] = {"At": functools.partial(At, ops), "inf": np.inf, "nan": np.nan}
    homes = sys.modules[PACKAGE], functional, Tensor
    for name in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"slice"}:
        if found := [getattr(home, name) for home in homes if hasattr(home, name)] + [ops.get(name)] * (name in ops):
            namespace[name] = functools.partial(_first_that_fits, found) if callable(found[0]) else found[0]
    namespace |= {names[name]: tensor(np.array(array)) for name, array in values.items()}
    with np.errstate(all="ignore"):
        return np.array(eval(compile(tree, "<formula>", "eval"), namespace))
