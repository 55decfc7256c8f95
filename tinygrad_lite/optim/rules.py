"""The update rules. Each is written once, on tensors, and serves eager and compiled steps alike.

So that `compile` can replay them, they count steps in a tensor and never read a tensor's value.
"""

from __future__ import annotations

from typing import Any, TypedDict, Unpack

from ..engine.dtypes import float64
from ..engine.op import Value
from ..engine.tensor import Tensor
from ..ops.create import full_like, zeros
from ..ops.functions import POW
from .formulas import formula
from .optimizer import Group, Optimizer, Params, State


class Switches(TypedDict, total=False):
    """`maximize=True` climbs instead of descending. The others only choose among PyTorch's implementations."""

    maximize: bool
    foreach: bool | None
    fused: bool | None
    capturable: bool
    differentiable: bool


class BuiltIn(Optimizer):
    """Checks the arguments that the optimizers below share."""

    def __init__(self, params: Params, options: Switches, **defaults: Any) -> None:
        for name in options.keys() - Switches.__optional_keys__:
            raise TypeError(f"{type(self).__name__} got an unexpected argument {name!r}")
        if options.get("differentiable"):
            raise ValueError("differentiable=True is not supported; write the update with func.grad instead")
        super().__init__(params, defaults | {"maximize": options.get("maximize", False)})

    def check(self, group: Group) -> None:
        for name in self.defaults:
            value = group[name]
            if name == "betas":
                valid, rule = len(value) == 2 and all(0 <= beta < 1 for beta in value), "two numbers in [0, 1)"
            elif isinstance(value, str) or value is None:  # YAML reads 1e-3 as text
                valid, rule = False, "a number"
            elif name in ("rho", "alpha"):
                valid, rule = 0 <= value <= 1, "between 0 and 1"
            else:
                valid, rule = value >= 0, "at least 0"
            if not valid:
                raise ValueError(f"{type(self).__name__}: {name} must be {rule}, not {value!r}")
        if group.get("nesterov") and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov=True needs a momentum above 0, and no dampening")


def decayed(grad: Tensor, param: Tensor, group: Group) -> Tensor:
    """Add the gradient of the penalty weight_decay * |param|² / 2."""
    return grad + param * group["weight_decay"] if group["weight_decay"] != 0 else grad


def remembered(state: State, name: str, param: Tensor, start: float = 0.0) -> Tensor:
    """The state tensor of this name, made on first use."""
    if name not in state:
        state[name] = full_like(param, start)
    tensor: Tensor = state[name]
    return tensor


@formula
def _mixed(old: Value, new: Value, keep: float) -> Value:
    return old * keep + new * (1 - keep)


@formula
def _filled(step: Value, beta: float) -> Value:
    """An average that starts at 0 is too small by this factor."""
    return 1 - POW(beta, step)


@formula
def _adam_move(mean: Value, square: Value, mean_filled: Value, square_filled: Value, lr: float, eps: float) -> Value:
    # Dividing the root mean square by `root` is the same as multiplying eps and the step size by it, which costs
    # two numbers, not a tensor.
    root = square_filled**0.5
    return mean / (square**0.5 + root * eps) * (root * lr / mean_filled)


def averaged(state: State, name: str, value: Tensor, keep: float) -> Tensor:
    """Move a running average toward `value`: average = keep * average + (1 - keep) * value."""
    average = remembered(state, name, value)
    return average.copy_(_mixed(average, value, keep))


def counted(state: State) -> Tensor:
    """The number of this step, from 1. It is a float64, because 1 - 0.999 ** step loses half of float32's digits."""
    if "step" not in state:
        state["step"] = zeros((), dtype=float64)
    step: Tensor = state["step"]
    step += 1
    return step


class SGD(BuiltIn):
    """Stochastic gradient descent, with optional momentum."""

    elementwise_state = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(
            params, options, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov
        )

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direction = grad = decayed(grad, param, group)
        momentum = group["momentum"]
        if momentum != 0:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.clone()
            else:
                push = grad * (1 - group["dampening"]) if group["dampening"] != 0 else grad
                velocity.copy_(velocity * momentum + push)
            # Nesterov's method looks one step further along the velocity.
            direction = grad + velocity * momentum if group["nesterov"] else velocity
        param -= direction * group["lr"]


class _TwoAverages(BuiltIn):
    """Adam's rule. RAdam shares it but, as in PyTorch, is no `Adam`."""

    elementwise_state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        if not group["decoupled_weight_decay"]:
            grad = decayed(grad, param, group)
        elif group["weight_decay"] != 0:
            param *= 1 - lr * group["weight_decay"]
        step = counted(state)
        mean = averaged(state, "exp_avg", grad, beta1)
        square = averaged(state, "exp_avg_sq", grad * grad, beta2)
        if group["amsgrad"]:
            largest = remembered(state, "max_exp_avg_sq", param)
            square = largest.copy_(largest.maximum(square))
        param -= self.move(mean, square, step, group)

    def move(self, mean: Tensor, square: Tensor, step: Tensor, group: Group) -> Tensor:
        """What to take from the parameter, given the averages of the gradient and of its square."""
        beta1, beta2 = group["betas"]
        return _adam_move(mean, square, _filled(step, beta1), _filled(step, beta2), group["lr"], group["eps"])


class Adam(_TwoAverages):
    """Steps along the average gradient, divided by its root mean square (Kingma and Ba, 2015)."""


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not through the gradient (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:  # the state may be Adam's
            group["decoupled_weight_decay"] = True


class Adamax(BuiltIn):
    """Adam with the largest recent gradient in place of the root mean square (Kingma and Ba, 2015)."""

    elementwise_state = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(params, options, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (beta1, beta2) = decayed(grad, param, group), group["betas"]
        largest = remembered(state, "exp_inf", param)
        largest.copy_((largest * beta2).maximum(grad.abs() + group["eps"]))
        size = group["lr"] / (1 - beta1 ** counted(state))
        param -= averaged(state, "exp_avg", grad, beta1) / largest * size


class RAdam(_TwoAverages):
    """Adam with a built-in warm-up, which lasts while few gradients are behind its averages (Liu et al., 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, decoupled_weight_decay=decoupled_weight_decay, **options)

    def move(self, mean: Tensor, square: Tensor, step: Tensor, group: Group) -> Tensor:
        (beta1, beta2), eps = group["betas"], group["eps"]
        # The average of the squares is as good as a plain mean of `count` of them, which tends to `most`.
        most = 2 / (1 - beta2) - 1
        count = most - 2 * step * beta2**step / (1 - beta2**step)
        trust = ((count - 4) * (count - 2) * most / ((most - 4) * (most - 2) * count) * (1 - beta2**step)).sqrt()
        direction = (mean * trust / (square.sqrt() + eps)).where(count > 5, mean)
        move: Tensor = direction * (group["lr"] / (1 - beta1**step))
        return move


class RMSprop(BuiltIn):
    """Divides the gradient by its running root mean square or, if `centered`, its standard deviation."""

    elementwise_state = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad = decayed(grad, param, group)
        square = averaged(state, "square_avg", grad * grad, group["alpha"])
        if group["centered"]:
            mean = averaged(state, "grad_avg", grad, group["alpha"])
            square = (square - mean * mean).clamp_min(0)  # rounding can take a variance below 0
        direction = grad / (square.sqrt() + group["eps"])
        if group["momentum"] != 0:
            velocity = remembered(state, "momentum_buffer", param)
            direction = velocity.copy_(velocity * group["momentum"] + direction)
        param -= direction * group["lr"]


class Adagrad(BuiltIn):
    """Divides the gradient by the root of the sum of all its past squares (Duchi, Hazan and Singer, 2011)."""

    elementwise_state = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(
            params,
            options,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad = decayed(grad, param, group)
        size = group["lr"] / (1 + (counted(state) - 1) * group["lr_decay"])
        total = remembered(state, "sum", param, group["initial_accumulator_value"])
        total += grad * grad
        param -= grad / (total.sqrt() + group["eps"]) * size


class Adadelta(BuiltIn):
    """Scales the gradient by the ratio of recent step sizes to recent gradient sizes (Zeiler, 2012)."""

    elementwise_state = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **options: Unpack[Switches],
    ) -> None:
        super().__init__(params, options, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, eps = decayed(grad, param, group), group["eps"]
        square = averaged(state, "square_avg", grad * grad, group["rho"])
        delta = (remembered(state, "acc_delta", param) + eps).sqrt() / (square + eps).sqrt() * grad
        averaged(state, "acc_delta", delta * delta, group["rho"])
        param -= delta * group["lr"]
