"""L-BFGS: Newton's method, with the curvature estimated from how the gradient changed over the last few moves."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..engine.dtypes import float16
from ..engine.state import enable_grad, no_grad
from ..engine.tensor import Tensor
from ..ops.shape import cat
from .optimizer import Group, Optimizer, Params, State

ENOUGH_DESCENT, FLAT_ENOUGH, TRIALS = 1e-4, 0.9, 25  # the two Wolfe constants, and the length of a search


class Point(NamedTuple):
    """All parameters as one vector, and the loss and its gradient there."""

    x: Tensor
    loss: float
    grad: Tensor


class LBFGS(Optimizer):
    """A quasi-Newton method for small, smooth, full-batch problems. One `step(closure)` makes many moves."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        method = {"lr": lr, "history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, limits | tolerances | method)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS moves all parameters as one vector, so it takes only one group")
        super().add_param_group(param_group)

    def check(self, group: Group) -> None:
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}")
        if not (group["lr"] >= 0 and group["history_size"] >= 1):
            raise ValueError("LBFGS: lr must be at least 0, and history_size at least 1")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make up to `max_iter` moves, and return the loss before them."""
        if closure is None:
            raise TypeError("LBFGS.step needs a function that calls zero_grad() and backward(), and returns the loss")
        (group,), run, calls = self.param_groups, enable_grad()(closure), 1
        state = self.state[group["params"][0]]

        def visit(x: Tensor) -> Point:
            nonlocal calls
            calls += 1
            self._move_to(x)
            return self._point(run())

        first_loss = run()
        with no_grad():
            here = self._point(first_loss)
            for _ in range(group["max_iter"]):
                if here.grad.abs().max() <= group["tolerance_grad"]:
                    break
                direction = _direction(here.grad, state)
                if not here.grad.dot(direction) < -group["tolerance_change"]:
                    break
                # With no curvature known, the gradient's length means nothing, so the move is kept short.
                length = group["lr"] * (1 if state else min(1, 1 / float(here.grad.abs().sum())))
                if group["line_search_fn"]:
                    there = _wolfe_search(visit, here, direction, length)
                    self._move_to(there.x)
                else:
                    there = visit(here.x + length * direction)
                _remember(state, there.x - here.x, there.grad - here.grad, group["history_size"])
                change = min(abs(there.loss - here.loss), float((there.x - here.x).abs().max()))
                if calls >= group["max_eval"] or change <= group["tolerance_change"]:
                    break
                here = there
        return first_loss

    def _point(self, loss: Any) -> Point:
        params = self._parameters()
        grads = [(p.new_zeros(p.shape) if p.grad is None else p.grad).flatten() for p in params]
        x, grad = cat([p.flatten() for p in params]), cat(grads)
        if x.dtype == float16:  # too narrow for the dot products
            x, grad = x.float(), grad.float()
        return Point(x, float(loss), grad)

    def _move_to(self, x: Tensor) -> None:
        params = self._parameters()
        for param, values in zip(params, x.split([p.numel() for p in params]), strict=True):
            param.copy_(values.reshape(param.shape))


def _remember(state: State, move: Tensor, grad_change: Tensor, size: int) -> None:
    history = state.setdefault("history", [])
    if move.dot(grad_change) > 1e-10:  # only upward curvature keeps the next direction downhill
        history.append([move, grad_change])
        del history[:-size]


def _direction(grad: Tensor, state: State) -> Tensor:
    """-(inverse Hessian) @ grad, by the two-loop recursion over the moves s and the gradient's changes y."""
    history, direction, shares = state.get("history", []), -grad, []
    for s, y in reversed(history):
        shares.append(s.dot(direction) / s.dot(y))
        direction = direction - shares[-1] * y
    if history:
        s, y = history[-1]
        direction = direction * (s.dot(y) / y.dot(y))
    for s, y in history:
        direction = direction + (shares.pop() - y.dot(direction) / s.dot(y)) * s
    return direction


def _wolfe_search(visit: Callable[[Tensor], Point], start: Point, direction: Tensor, length: float) -> Point:
    """A point on the line that is lower and flatter than the start, or failing that the lowest one seen."""
    slope, best, short, long = float(start.grad.dot(direction)), start, 0.0, math.inf
    for _ in range(TRIALS):
        point = visit(start.x + length * direction)
        new_slope = float(point.grad.dot(direction))
        lower = point.loss <= start.loss + ENOUGH_DESCENT * length * slope  # False for NaN
        if lower and abs(new_slope) <= -FLAT_ENOUGH * slope:
            return point
        best = point if point.loss < best.loss else best
        short, long = (length, long) if lower and new_slope < 0 else (short, length)
        length = min(2 * length, (short + long) / 2)
    return best
