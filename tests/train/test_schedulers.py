"""The learning-rate schedules."""

import pytest

import tinygrad_lite as tl
from tinygrad_lite import optim
from tinygrad_lite.optim import lr_scheduler as S

SCHEDULES = {
    "step": (lambda o: S.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    "multistep": (lambda o: S.MultiStepLR(o, [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125, 0.125]),
    "exponential": (lambda o: S.ExponentialLR(o, 0.5), [1, 0.5, 0.25, 0.125, 0.0625]),
    "linear": (lambda o: S.LinearLR(o, 0.25, total_iters=3), [0.25, 0.5, 0.75, 1, 1]),
    "constant": (lambda o: S.ConstantLR(o, 0.5, 2), [0.5, 0.5, 1, 1, 1]),
    "polynomial": (lambda o: S.PolynomialLR(o, 2, 2), [1, 0.25, 0, 0, 0]),
    "multiplicative": (lambda o: S.MultiplicativeLR(o, lambda epoch: epoch), [1, 1, 2, 6, 24]),
    "chained": (lambda o: S.ChainedScheduler([S.ConstantLR(o, 0.5, 2), S.StepLR(o, 3)]), [0.5, 0.5, 1, 0.1, 0.1]),
    "after one cycle": (
        lambda o: S.SequentialLR(o, [S.OneCycleLR(o, 8, 4, pct_start=0.5, div_factor=2), S.ExponentialLR(o, 0.5)], [2]),
        [4, 8, 4, 2, 1],
    ),
    "cosine": (lambda o: S.CosineAnnealingLR(o, 2, 0.2), [1, 0.6, 0.2, 0.6, 1]),
    "restarts": (lambda o: S.CosineAnnealingWarmRestarts(o, 1, 2), [1, 1, 0.5, 1, 0.5 + 0.5**1.5]),
    "lambda": (lambda o: S.LambdaLR(o, lambda epoch: 1 / (epoch + 2)), [1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6]),
    "one cycle": (
        lambda o: S.OneCycleLR(o, 4, 5, pct_start=0.6, anneal_strategy="linear", div_factor=2, final_div_factor=2),
        [2, 3, 4, 2.5, 1],
    ),
    "sequential": (
        lambda o: S.SequentialLR(o, [S.LinearLR(o, 0.5, total_iters=2), S.ExponentialLR(o, 0.5)], [2]),
        [0.5, 0.75, 1, 0.5, 0.25],
    ),
}


def sgd():
    return optim.SGD([tl.ones(1, requires_grad=True)], lr=1.0)


def rates(schedule, count):
    found = []
    for _ in range(count):
        found += schedule.get_last_lr()
        schedule.step()
    return found


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_by_hand(name):
    make, expected = SCHEDULES[name]
    assert rates(make(sgd()), 5) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["step", "multistep", "exponential", "linear", "cosine", "restarts", "lambda"])
def test_going_to_an_epoch(name):
    make, expected = SCHEDULES[name]
    schedule = make(sgd())
    for epoch in (3, 1, 2, 0, 4):
        schedule.step(epoch)
        assert schedule.get_last_lr() == pytest.approx([expected[epoch]])


def test_edits_to_base_lrs_count():
    schedule = S.CosineAnnealingWarmRestarts(sgd(), 2)
    schedule.base_lrs = [4.0]
    assert rates(schedule, 3) == pytest.approx([1, 2, 4])


def test_a_users_scheduler_can_count_steps():
    class WarmUp(S.LRScheduler):
        def get_lr(self):
            return [lr * self._step_count for lr in self.base_lrs]

    assert rates(WarmUp(sgd()), 3) == [1, 2, 3]


def test_two_schedulers_multiply():
    optimizer = sgd()
    both = S.ExponentialLR(optimizer, 0.5), S.StepLR(optimizer, 2, 0.1)
    for schedule in both * 2:
        schedule.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.025)


@pytest.mark.parametrize("metric", [1.0, -1.0, float("nan")])
def test_a_flat_metric_is_a_plateau(metric):
    schedule, found = S.ReduceLROnPlateau(sgd(), factor=0.5, patience=1, cooldown=1, min_lr=0.3), []
    for value in [-1.0 if metric < 0 else 1.0, *[metric] * 6]:
        schedule.step(tl.tensor(value))
        found += schedule.get_last_lr()
    assert found == [1, 1, 0.5, 0.5, 0.5, 0.3, 0.3]


def test_a_users_scheduler():
    class Halving(S.LRScheduler):
        def get_lr(self):
            return [lr / 2**self.last_epoch for lr in self.base_lrs]

    assert rates(Halving(sgd()), 3) == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda o: S.StepLR([o], 1), "takes an optimizer"),
        (lambda o: S.StepLR(o, 0), "step_size"),
        (lambda o: S.StepLR(o, 1, last_epoch=3), "initial_lr"),
        (lambda o: S.CosineAnnealingLR(o, 0), "T_max"),
        (lambda o: S.StepLR(o, 1).step(0.37), "whole epochs"),
        (lambda o: S.LambdaLR(o, [abs, abs]), "2 entries for 1"),
        (lambda o: S.ReduceLROnPlateau(o, "lowest"), "mode"),
        (lambda o: rates(S.OneCycleLR(o, 1, 4), 5), "all of its 4 steps"),
        (lambda o: S.StepLR(o, 1).load_state_dict(S.ExponentialLR(o, 1).state_dict()), "lacks step_size"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        misuse(sgd())
