"""Monte-Carlo dropout: masks are drawn in a model that is otherwise in evaluation mode."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import sys
import textwrap
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CodeType

from .module import Module

# For each open block, its modules. They are known by their attributes, which a compiled twin shares.
_blocks: list[frozenset[int]] = []
_opening = threading.Lock()
_NAMES_DROPOUT = re.compile("drop|stochastic_?depth", re.IGNORECASE)


@contextmanager
def mc_dropout(model: Module) -> Iterator[None]:
    """Monte-Carlo dropout: in this block every dropout in `model` draws masks, and all else stays in its mode.

    That includes `functional.dropout`, the dropout inside attention and recurrent layers, and tests in the model's own
    code such as `dropout_p=self.p if self.training else 0`.
    """
    if not isinstance(model, Module):
        raise TypeError(f"mc_dropout takes the model, not a {type(model).__name__}")
    modules = list(model.modules())  # kept, so that their ids stay their own
    block = frozenset(id(vars(module)) for module in modules)
    with _opening:
        _blocks.append(block)
        Module.training = _TRAINING  # type: ignore[assignment]
    try:
        yield
    finally:
        with _opening:
            _blocks.remove(block)
            if not _blocks:
                Module.training = True  # a plain attribute is quicker


def in_mc_dropout(module: Module) -> bool:
    """Whether an open `mc_dropout` block covers this module."""
    return bool(_blocks) and any(id(vars(module)) in block for block in tuple(_blocks))


def called_in_mc_dropout() -> bool:
    """Whether the nearest method of a module on the stack is covered. It need not be `forward`: think of `encode`."""
    frame = inspect.currentframe() if _blocks else None
    while frame is not None and not isinstance(frame.f_locals.get("self"), Module):
        frame = frame.f_back
    return frame is not None and in_mc_dropout(frame.f_locals["self"])


def mc_dropout_mode() -> Hashable:
    """All that a call can learn from `mc_dropout`. A compiled function keeps a recording for each value."""
    return (tuple(_blocks), called_in_mc_dropout()) if _blocks else None


def _is_training(module: Module) -> bool:
    """`module.training` while a block is open: true as well for a line that asks only in order to drop."""
    asker = sys._getframe(1)
    mode: bool = vars(module).get("training", True)
    if mode or not in_mc_dropout(module):
        return mode
    return asker.f_lineno in _dropout_tests(asker.f_code, has_layers=any(True for _ in module.children()))


_TRAINING = property(_is_training, lambda module, mode: vars(module).update(training=mode))


@functools.lru_cache(maxsize=1024)
def _dropout_tests(code: CodeType, has_layers: bool) -> set[int]:
    """The lines of a function on which `self.training` decides about dropout, and about nothing else."""
    try:
        lines, first = inspect.getsourcelines(code)
        function = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, SyntaxError):
        return set()
    reads = {x for x in ast.walk(function) if isinstance(x, ast.Attribute) and ast.unparse(x) == "self.training"}
    # A DropPath does nothing but drop. A DropoutVAE, which has layers, may ask in order to sample.
    in_dropout_class = not has_layers and _NAMES_DROPOUT.search(code.co_qualname.rpartition(".")[0].rpartition(".")[2])
    questions = [function] if in_dropout_class else _questions_about_dropout(function)
    theirs = reads & {node for question in questions for node in ast.walk(question)}
    return {node.lineno for node in theirs} - {node.lineno for node in reads - theirs}


def _questions_about_dropout(function: ast.AST) -> Iterator[ast.AST]:
    def names_it(node: ast.AST) -> bool:
        return bool(_NAMES_DROPOUT.search(ast.unparse(node)))

    def gives_a_rate(node: ast.AST) -> bool:
        return isinstance(node, ast.IfExp) and not {"0", "0.0"}.isdisjoint(map(ast.unparse, (node.body, node.orelse)))

    for node in ast.walk(function):
        if isinstance(node, ast.Assign | ast.keyword) and gives_a_rate(node.value) and names_it(node):
            yield node  # dropout_p=self.p if self.training else 0
        elif isinstance(node, ast.IfExp) and gives_a_rate(node) and names_it(node):
            yield node  # self.dropout if self.training else 0
        elif isinstance(node, ast.Call) and names_it(node.func):  # drop_path(x, self.p, self.training)
            given = [*node.args, *[keyword.value for keyword in node.keywords]]
            yield from (each for each in given if isinstance(each, ast.Attribute) or gives_a_rate(each))
        elif isinstance(node, ast.If | ast.IfExp):  # if self.training and self.dropout > 0
            arm = node.body if isinstance(node, ast.IfExp) else getattr(node.body[0], "value", None)
            only_drops = isinstance(arm, ast.Call) and names_it(arm.func)  # if self.training: x = dropout(x)
            if names_it(node.test) or (
                only_drops and (isinstance(node, ast.IfExp) or len(node.body + node.orelse) == 1)
            ):
                yield node.test
