"""Averaging a model's weights over the steps of training, which often predicts better than the last weights do."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

from ..engine.state import no_grad
from ..engine.tensor import Tensor
from ..nn.module import Module
from ..ops.arguments import Device, check_device
from ..ops.create import tensor

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn"]

Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
AverageAll: TypeAlias = Callable[[list[Tensor], list[Tensor], Tensor], None]


def _mean(average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    return average + (new - average) / (count + 1)


def _in_place(avg_fn: Average) -> AverageAll:
    def update(averages: list[Tensor], news: list[Tensor], count: Tensor) -> None:
        for average, new in zip(averages, news, strict=True):
            average.copy_(avg_fn(average, new, count))

    return update


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for an exponential moving average, which keeps the share `decay` of the old one."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay is the share of the average to keep, from 0 to 1, not {decay}")
    return lambda average, new, count: decay * average + (1 - decay) * new


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageAll:
    """The same as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` whose weights are the mean of all that `update_parameters` has been shown.

    `avg_fn(average, new, count)` gives another kind of average; `multi_avg_fn` does so for lists, in place.
    Buffers are averaged too if `use_buffers`, and otherwise copied.
    """

    def __init__(
        self,
        model: Module,
        device: Device = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        check_device(device)
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel takes avg_fn or multi_avg_fn, not both")
        self.register_buffer("n_averaged", tensor(0))
        self.module, self.use_buffers = copy.deepcopy(model), use_buffers
        self.multi_avg_fn = multi_avg_fn or _in_place(avg_fn or _mean)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's weights, as they are now, into the average."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [x.shape for x in ours] != [x.shape for x in theirs]:
            raise ValueError("update_parameters takes the model that was copied, or one with the same weights' shapes")
        averaged = 0 if self.n_averaged == 0 else len(ours if self.use_buffers else list(model.parameters()))
        self.multi_avg_fn(ours[:averaged], theirs[:averaged], self.n_averaged)
        for old, new in zip(ours[averaged:], theirs[averaged:], strict=True):
            old.copy_(new)
        self.n_averaged.add_(1)
