"""Each optimizer and schedule, resumed at every epoch in every documented way, against the unbroken run."""

import io
from pathlib import Path

import pytest

import tinygrad_lite as tl
from tinygrad_lite import optim
from tinygrad_lite.optim import lr_scheduler as S

EPOCHS = 7
# Each takes the optimizer and `last_epoch`, and gives the schedulers to step.
SCHEDULES = {
    "StepLR": lambda o, **at: [S.StepLR(o, 2, 0.5, **at)],
    "MultiStepLR": lambda o, **at: [S.MultiStepLR(o, [1, 3, 3], 0.5, **at)],
    "ExponentialLR": lambda o, **at: [S.ExponentialLR(o, 0.5, **at)],
    "MultiplicativeLR": lambda o, **at: [S.MultiplicativeLR(o, lambda epoch: 1 / (1 + epoch), **at)],
    "ConstantLR": lambda o, **at: [S.ConstantLR(o, 0.5, 3, **at)],
    "PolynomialLR": lambda o, **at: [S.PolynomialLR(o, 5, 2, **at)],
    "LinearLR": lambda o, **at: [S.LinearLR(o, 0.25, total_iters=3, **at)],
    "CosineAnnealingLR": lambda o, **at: [S.CosineAnnealingLR(o, 3, 0.01, **at)],
    "CosineAnnealingWarmRestarts": lambda o, **at: [S.CosineAnnealingWarmRestarts(o, 1, 2, **at)],
    "LambdaLR": lambda o, **at: [S.LambdaLR(o, lambda epoch: 1 / (epoch + 2), **at)],
    "OneCycleLR": lambda o, **at: [S.OneCycleLR(o, [0.1, 0.3], EPOCHS, **at)],
    "SequentialLR": lambda o, **at: [S.SequentialLR(o, [S.LinearLR(o), S.ExponentialLR(o, 0.5)], [3], **at)],
    "ReduceLROnPlateau": lambda o: [S.ReduceLROnPlateau(o, patience=1, cooldown=1)],
    "ChainedScheduler": lambda o, **at: [S.ChainedScheduler([S.ConstantLR(o, **at), S.StepLR(o, 2, **at)])],
    "two at once": lambda o, **at: [S.LinearLR(o, 0.25, total_iters=3, **at), S.ExponentialLR(o, 0.5, **at)],
    "two cycles": lambda o, **at: [S.SequentialLR(o, [S.OneCycleLR(o, 0.1, 4), S.OneCycleLR(o, 0.2, 4)], [4], **at)],
}
OPTIMIZERS = {
    "SGD": {"momentum": 0.9},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "Adamax": {},
    "RAdam": {"betas": (0.9, 0.9)},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Adagrad": {"lr_decay": 0.1},
    "Adadelta": {},
    "LBFGS": {"max_iter": 2},
}
WAYS = ["optimizer, schedule", "schedule, optimizer", "optimizer, build, schedule", "last_epoch"]


def build(kind, weights):
    groups = weights if kind == "LBFGS" else [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.05}]
    return getattr(optim, kind)(groups, lr=0.1, **OPTIMIZERS[kind])


def epochs(weights, optimizer, schedules, count):
    """After each epoch, the checkpoint's bytes, and the weights and settings."""

    def closure():
        optimizer.zero_grad()
        (loss := (weights[0] * weights[1]).sin().sum()).backward()
        return loss

    for _ in range(count):
        optimizer.step(closure)
        for schedule in schedules:
            schedule.step(*[1.0] * isinstance(schedule, S.ReduceLROnPlateau))
        tl.save([weights, optimizer.state_dict(), [each.state_dict() for each in schedules]], file := io.BytesIO())
        yield file.getvalue(), settings(weights, optimizer)


def settings(weights, optimizer):
    return [w.tolist() for w in weights], [(group["lr"], group.get("momentum")) for group in optimizer.param_groups]


def unbroken(kind, name, dtype=tl.float32):
    weights = [tl.tensor(values, dtype=dtype, requires_grad=True) for values in ([1.0, -2.0], [0.5, 0.3])]
    optimizer = build(kind, weights)
    return list(epochs(weights, optimizer, SCHEDULES[name](optimizer), EPOCHS))


def resumed(kind, name, way, checkpoint, done):
    weights, saved_optimizer, saved_schedules = tl.load(io.BytesIO(checkpoint))
    optimizer, schedules = build(kind, weights), []
    if way == "last_epoch":
        optimizer.load_state_dict(saved_optimizer)
        schedules = SCHEDULES[name](optimizer, last_epoch=done - 1)
    else:
        for action in way.split(", ") if "build" in way else ["build", *way.split(", ")]:
            if action == "build":
                schedules = SCHEDULES[name](optimizer)
            elif action == "optimizer":
                optimizer.load_state_dict(saved_optimizer)
            else:
                for schedule, saved in zip(schedules, saved_schedules, strict=True):
                    schedule.load_state_dict(saved)
    return [settings(weights, optimizer), *[now for _, now in epochs(weights, optimizer, schedules, EPOCHS - done)]]


def assert_resumes(kind, name, run):
    for way in WAYS[:-1] if name == "ReduceLROnPlateau" else WAYS:
        for done, (checkpoint, _) in enumerate(run[:-1], 1):
            assert resumed(kind, name, way, checkpoint, done) == [now for _, now in run[done - 1 :]], (way, done)


def test_none_is_left_out():
    schedulers = {name for name, kind in vars(S).items() if isinstance(kind, type) and issubclass(kind, S.LRScheduler)}
    assert {name for name in schedulers if name[0] != "_"} - {"LRScheduler"} <= SCHEDULES.keys()
    assert set(optim.__all__) - {"Optimizer", "lr_scheduler", "swa_utils"} == OPTIMIZERS.keys()


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule(name):
    assert_resumes("SGD", name, unbroken("SGD", name))


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [tl.float16, tl.float32])
def test_each_optimizer(kind, dtype):
    assert_resumes(kind, "StepLR", unbroken(kind, "StepLR", dtype))


@pytest.mark.parametrize("saved_rate", [1.0, 0.25, 0.125], ids=["never scheduled", "before step()", "after step()"])
def test_last_epoch_gives_the_rate_of_the_next_epoch(saved_rate):
    optimizer = optim.SGD([{"params": tl.ones(1, requires_grad=True), "initial_lr": 1.0}], lr=saved_rate)
    assert S.StepLR(optimizer, 2, 0.5, last_epoch=5).get_last_lr() == [0.125]


def test_states_that_version_0_1_saved_carry_on():
    """The file holds, for each optimizer and schedule of that version, the third checkpoint and the last weights."""
    for (kind, name), (checkpoint, end) in tl.load(Path(__file__).with_name("states_0_1.safetensors")).items():
        weights, _ = resumed(kind, name, WAYS[0], checkpoint, 3)[-1]
        assert sum(weights, []) == pytest.approx(sum(end, []), rel=1e-5), (kind, name)
