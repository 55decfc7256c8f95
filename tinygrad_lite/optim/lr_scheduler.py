"""Schedules for the learning rate. Call a scheduler's `step()` after the optimizer's, outside a compiled function.

As in PyTorch, most of them scale the rate that they find in the optimizer, so several can act on one optimizer.
"""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat, TypeAlias

from .optimizer import Group, Optimizer

Factor: TypeAlias = Callable[[int], float]


class LRScheduler:
    """The base class. A subclass defines `next_lr` for one group or, as in PyTorch, `get_lr` for all.

    With `last_epoch=n`, the schedule starts at epoch n + 1.
    """

    # Attributes that the constructor makes again, and that a checkpoint could not hold.
    not_saved: tuple[str, ...] = ("optimizer",)
    # Settings that a state from PyTorch, or from an earlier version, lacks. They stay as the constructor set them.
    may_be_absent: tuple[str, ...] = ()
    _step_count = 0  # calls of `step`, the constructor's too. It is private in PyTorch, but subclasses read it

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = _checked(optimizer)
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise KeyError("to start at a last_epoch, load the optimizer's state first: it holds 'initial_lr'")
        self.base_lrs: list[float] = list(map(_first_rate, optimizer.param_groups))
        self._enter_after(last_epoch)

    def _enter_after(self, last_epoch: int = -1) -> None:
        """Enter the epoch after `last_epoch`."""
        self.last_epoch, self._step_count = last_epoch, 0
        self.step()

    def _take_over(self) -> None:
        """Start from the beginning, after another schedule."""
        self._enter_after()

    def next_lr(self, lr: float, base_lr: float) -> float:
        """One group's rate for epoch `self.last_epoch`, from its rate so far and its first."""
        raise NotImplementedError(f"{type(self).__name__} must define next_lr() or get_lr()")

    def get_lr(self) -> list[float]:
        """Every group's rate for epoch `self.last_epoch`."""
        self.base_lrs += map(_first_rate, self.optimizer.param_groups[len(self.base_lrs) :])  # of groups added since
        return list(map(self.next_lr, self.get_last_lr(), self.base_lrs))

    def get_last_lr(self) -> list[float]:
        """The rate that each group has now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or whatever unit the schedule counts in; or go to the given one."""
        _need(epoch is None or epoch >= 0, "an epoch cannot be negative")
        self._step_count += 1
        if epoch is None or epoch == self.last_epoch + 1:
            self.last_epoch += 1
            self._set(self.get_lr())
        else:
            self._go_to(epoch)

    def _go_to(self, epoch: Any) -> None:
        self.last_epoch = epoch  # it may be a fraction, as warm restarts are often given
        self._set(self.get_lr())
        self.last_epoch = math.floor(epoch)

    def _set(self, rates: Sequence[float]) -> None:
        _need(len(rates) == len(self.optimizer.param_groups), f"{len(rates)} rates do not match the parameter groups")
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = lr
        self._last_lr = list(rates)

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands."""
        own = {name: value for name, value in vars(self).items() if name not in self.not_saved}
        return copy.deepcopy(own | {"_last_lr": self.get_last_lr()})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carry on from a `state_dict()`. This sets the optimizer's rates too, so either may be loaded first."""
        self._check_saved(state_dict)
        vars(self).update({name: copy.deepcopy(v) for name, v in state_dict.items() if name not in self.not_saved})
        self._step_count = state_dict.get("_step_count", self.last_epoch + 1)
        self._set(self._last_lr)

    def _check_saved(self, state: dict[str, Any]) -> None:
        missing = sorted(self.state_dict().keys() - state.keys() - {"_step_count", *self.may_be_absent})
        _need(not missing, f"the saved state is not from {type(self).__name__}: it lacks {', '.join(missing)}")
        groups = len(self.optimizer.param_groups)
        _need(len(state["_last_lr"]) == groups, f"the saved schedule is not for {groups} parameter groups")


_LRScheduler = LRScheduler  # the name that many scripts subclass


class _Scaling(LRScheduler):
    """A schedule that scales the rate that it finds, and so must not take any step twice."""

    def _enter_after(self, last_epoch: int = -1) -> None:
        if last_epoch == -1:
            return super()._enter_after()
        # The rate in a loaded optimizer is kept, since other schedules may have had their part in it. But it is
        # behind if no schedule has touched it, or if it was saved just before this one lowered it.
        found, self._step_count = self.get_last_lr(), 1
        self._go_to(last_epoch)
        self.last_epoch += 1
        rates = zip(found, self.base_lrs, self.get_last_lr(), self.get_lr(), strict=True)
        return self._set([due if lr == first or lr == before > due else lr for lr, first, before, due in rates])

    def _take_over(self) -> None:
        self._set(self.base_lrs)
        self._enter_after()

    def _go_to(self, epoch: Any) -> None:
        _need(epoch == int(epoch), f"{type(self).__name__} counts whole epochs, not {epoch}; call step() with nothing")
        self._set(self.base_lrs)
        for self.last_epoch in range(int(epoch) + 1):  # noqa: B020
            self._set(self.get_lr())


def _need(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _first_rate(group: Group) -> Any:
    return group.setdefault("initial_lr", group["lr"])


def _checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler takes an optimizer, not {type(optimizer).__name__}")
    return optimizer


def _per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    count = len(_checked(optimizer).param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    _need(len(values) == count, f"{name} has {len(values)} entries for {count} parameter groups")
    return values


def _cosine(share: float) -> float:
    """Half a wave, from 1 at 0 down to 0 at 1."""
    return (1 + math.cos(math.pi * share)) / 2


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        _need(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        return lr * self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else lr


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        return lr * self.gamma ** Counter(self.milestones)[self.last_epoch]  # PyTorch saves them as counts


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        return lr * self.gamma if self.last_epoch else lr


class MultiplicativeLR(_Scaling):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch."""

    not_saved = ("optimizer", "lr_lambdas")

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = _per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _take_over(self) -> None:
        self._enter_after()  # as in PyTorch: from the rate so far, times lr_lambda(0)
        self._set([lr * float(factor(0)) for lr, factor in zip(self._last_lr, self.lr_lambdas, strict=True)])

    def get_lr(self) -> list[float]:
        pairs = zip(self.get_last_lr(), self.lr_lambdas, strict=True)
        return [lr * float(factor(self.last_epoch)) if self.last_epoch else lr for lr, factor in pairs]


class ConstantLR(_Scaling):
    """Holds the rate down by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        _need(0 <= factor <= 1, f"factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        if self.last_epoch == 0:
            return lr * self.factor if self.total_iters else lr
        if self.last_epoch != self.total_iters:
            return lr
        return lr / self.factor if self.factor else base_lr


class PolynomialLR(_Scaling):
    """Lowers the rate to 0, as `(1 - epoch / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        left = self.total_iters - self.last_epoch
        return lr * math.pow(left / (left + 1), self.power) if self.last_epoch and left >= 0 else lr


class LinearLR(_Scaling):
    """Moves a factor on the rate in a straight line over `total_iters` epochs: the usual warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _need(0 < start_factor <= 1 and 0 <= end_factor <= 1, "start_factor must be in (0, 1], end_factor in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        if self.last_epoch == 0:
            return lr * self.start_factor
        if self.last_epoch > self.total_iters:
            return lr
        slope = (self.end_factor - self.start_factor) / self.total_iters
        before = self.start_factor + slope * (self.last_epoch - 1)
        return max(lr * (before + slope) / before, 0.0)


class CosineAnnealingLR(_Scaling):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        _need(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        if self.last_epoch == 0:
            return lr
        before, now = _cosine((self.last_epoch - 1) / self.T_max), _cosine(self.last_epoch / self.T_max)
        if before == 0:  # at the bottom of the wave there is nothing left to scale
            return lr + (base_lr - self.eta_min) * now
        return self.eta_min + (lr - self.eta_min) * now / before


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing that starts again after `T_0` epochs, each time for `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        _need(T_0 > 0 and T_mult >= 1, f"T_0 must be positive and T_mult at least 1, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def next_lr(self, lr: float, base_lr: float) -> float:
        epoch, length = self.last_epoch, self.T_0
        while self.T_mult > 1 and epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        return self.eta_min + (base_lr - self.eta_min) * _cosine(epoch % length / length)


class LambdaLR(LRScheduler):
    """Sets the rate to its first value times `lr_lambda(epoch)`."""

    not_saved = ("optimizer", "lr_lambdas")

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = _per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base_lr * float(factor(self.last_epoch)) for base_lr, factor in pairs]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it again, batch by batch, while the momentum does the opposite."""

    may_be_absent = (
        "max_lrs",
        "pct_start",
        "anneal_strategy",
        "momenta",
        "div_factor",
        "final_div_factor",
        "three_phase",
    )

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.max_lrs = _per_group("max_lr", max_lr, optimizer)
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        _need(self.total_steps > 0, "give a positive total_steps, or both epochs and steps_per_epoch")
        _need(0 <= pct_start <= 1, f"pct_start must be between 0 and 1, not {pct_start}")
        _need(anneal_strategy in ("cos", "linear"), f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        has_momentum = "momentum" in optimizer.defaults or "betas" in optimizer.defaults
        _need(has_momentum or not cycle_momentum, "this optimizer has no momentum; pass cycle_momentum=False")
        self.pct_start, self.anneal_strategy, self.three_phase = pct_start, anneal_strategy, three_phase
        self.momenta = (max_momentum, base_momentum) if cycle_momentum else None
        self.div_factor, self.final_div_factor = div_factor, final_div_factor
        for group, peak in zip(optimizer.param_groups, self.max_lrs, strict=True):
            group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def _between(self, first: float, at_peak: float, last: float) -> float:
        peak, end = self.pct_start * self.total_steps - 1, self.total_steps - 1.0
        step = min(self.last_epoch, end)
        if self.three_phase and step > 2 * peak:  # down again as it went up; what is left leads from `first` to `last`
            peak, at_peak = 2 * peak, first
        elif self.three_phase:
            end, last = 2 * peak, first
        far, span = (first, -peak) if step < peak else (last, end - peak)
        away = (step - peak) / span if span else 0.0
        return far + (at_peak - far) * (_cosine(away) if self.anneal_strategy == "cos" else 1 - away)

    def get_lr(self) -> list[float]:
        _need(self.last_epoch <= self.total_steps, f"OneCycleLR has taken all of its {self.total_steps} steps")
        low, lowest = 1 / self.div_factor, 1 / self.div_factor / self.final_div_factor
        return [max_lr * self._between(low, 1, lowest) for max_lr in self.max_lrs]

    def _set(self, rates: Sequence[float]) -> None:
        super()._set(rates)
        if self.momenta is not None:
            momentum = self._between(*self.momenta, self.momenta[0])
            for group in self.optimizer.param_groups:
                group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})


class _Combination(LRScheduler):
    """A schedule that is made of others."""

    not_saved = ("optimizer", "_schedulers")
    may_be_absent = ("base_lrs", "last_epoch")

    def _hold(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        _need(all(each.optimizer is optimizer for each in schedulers), "the schedulers must share the optimizer")
        _need(not any(isinstance(each, ReduceLROnPlateau) for each in schedulers), "a plateau has no fixed schedule")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def _check_saved(self, state: dict[str, Any]) -> None:
        super()._check_saved(state)
        _need(len(state["_schedulers"]) == len(self._schedulers), "the saved schedule has another number of parts")
        for each, part in zip(self._schedulers, state["_schedulers"], strict=True):
            each._check_saved(part)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_saved(state_dict)
        for each, part in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            each.load_state_dict(part)
        super().load_state_dict(state_dict)
        self._part_in_force()._set(self._last_lr)

    def _part_in_force(self) -> LRScheduler:
        """The part that had the last word."""
        return self._schedulers[-1]


class SequentialLR(_Combination):
    """Follows one scheduler after another, changing at the `milestones`. Each starts from the first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        _need(len(milestones) == len(schedulers) - 1, "there must be one milestone fewer than schedulers")
        _need(all(a < b for a, b in itertools.pairwise(milestones)), "the milestones must increase")
        self._hold(optimizer, schedulers)
        self._milestones = list(milestones)
        super().__init__(optimizer, last_epoch)

    def _part_in_force(self) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]

    def _enter_after(self, last_epoch: int = -1) -> None:
        self._set(self.base_lrs)  # each of the parts has taken its first step on the optimizer
        self.last_epoch = 0
        self._part_in_force()._enter_after()
        for _ in range(last_epoch + 1):
            self.step()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._part_in_force()._take_over()
        else:
            self._part_in_force().step()
        self._last_lr = self.get_last_lr()


class ChainedScheduler(_Combination):
    """Steps several schedulers at once, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        _need(len(schedulers) > 0, "ChainedScheduler needs at least one scheduler")
        self.optimizer = optimizer or schedulers[0].optimizer
        self._hold(self.optimizer, schedulers)
        self.base_lrs, self.last_epoch = list(schedulers[0].base_lrs), schedulers[0].last_epoch

    def _enter_after(self, last_epoch: int = -1) -> None:
        self._set(self.base_lrs)
        self.last_epoch = 0
        for each in self._schedulers:
            each._enter_after()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        for each in self._schedulers:
            each.step()
        self._last_lr = self.get_last_lr()


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience` epochs."""

    may_be_absent = ("min_lr",)

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        _need(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        _need(threshold_mode in ("rel", "abs"), f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        _need(0 <= factor < 1, f"factor must be in [0, 1), not {factor}")
        _per_group("min_lr", min_lr, optimizer)
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lr, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self.get_last_lr()

    def _improves(self, value: float) -> bool:
        # The margin comes from |best|, so that a negative metric must also get better to count as better.
        relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * abs(self.best) if relative else self.threshold
        return value < self.best - margin if self.mode == "min" else value > self.best + margin

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """End an epoch whose metric, a number or a one-element tensor, was `metrics`."""
        value = float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = _per_group("min_lr", self.min_lr, self.optimizer)
            for group, floor in zip(self.optimizer.param_groups, floors, strict=True):
                lowered = max(group["lr"] * self.factor, floor)
                if group["lr"] - lowered > self.eps:
                    group["lr"] = lowered
        self._last_lr = self.get_last_lr()
