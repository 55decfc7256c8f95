"""Optimizers and schedulers take the steps that PyTorch's take."""

import io

import numpy as np
import pytest

import tinygrad_lite as tl

torch = pytest.importorskip("torch")

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-2, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 1e-2, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-2, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
    ("RAdam", {}),
    ("RAdam", {"betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.1, "decoupled_weight_decay": True}),
]


def start(library, name, options, dtype="float64"):
    rng = np.random.default_rng(0)
    params = [library.tensor(rng.normal(size=shape).astype(dtype), requires_grad=True) for shape in ((4, 3), 3, ())]
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.02}]
    return getattr(library.optim, name)(groups, **options), params


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return tl.load(io.BytesIO(file.getvalue()))


def descend(optimizer, params, steps):
    weight, bias, rare = params
    path = []
    for step in steps:
        optimizer.zero_grad()
        loss = (weight * (1 + step % 5) + bias).sin().mean()
        (loss + rare.cos() if step % 3 == 1 else loss).backward()  # `rare` often has no gradient
        optimizer.step()
        path.append([number for param in params for number in param.reshape(-1).tolist()])
    return path


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
def test_fifty_steps(name, options, dtype, tolerance):
    ours, theirs = (descend(*start(library, name, options, dtype), range(50)) for library in (tl, torch))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_run_carries_on_from_pytorchs_state(name, options):
    theirs, their_params = start(torch, name, options)
    descend(theirs, their_params, range(5))
    ours, params = start(tl, name, {})
    for param, their_param in zip(params, their_params, strict=True):
        param.data = tl.tensor(their_param.detach().numpy())
    ours.load_state_dict(through_a_file(theirs.state_dict()))
    np.testing.assert_allclose(descend(ours, params, range(5)), descend(theirs, their_params, range(5)), atol=1e-11)


SCHEDULES = {
    "step": lambda S, o: S.StepLR(o, 7, 0.5),
    "multistep": lambda S, o: S.MultiStepLR(o, [3, 20, 20]),
    "exponential": lambda S, o: S.ExponentialLR(o, 0.9),
    "linear": lambda S, o: S.LinearLR(o, 0.1, 0.8, 12),
    "cosine": lambda S, o: S.CosineAnnealingLR(o, 11, 1e-4),
    "restarts": lambda S, o: S.CosineAnnealingWarmRestarts(o, 5, 2, 1e-4),
    "even restarts": lambda S, o: S.CosineAnnealingWarmRestarts(o, 7),
    "lambda": lambda S, o: S.LambdaLR(o, [lambda epoch: 0.9**epoch, lambda epoch: epoch / 10]),
    "one cycle": lambda S, o: S.OneCycleLR(o, [0.1, 0.5], 51),
    "linear cycle": lambda S, o: S.OneCycleLR(o, 0.1, epochs=6, steps_per_epoch=9, anneal_strategy="linear"),
    "sequential": lambda S, o: S.SequentialLR(o, [S.LinearLR(o, 0.1), S.CosineAnnealingLR(o, 45)], [5]),
    "three phases": lambda S, o: S.OneCycleLR(o, 0.1, 52, three_phase=True),
    "after one cycle": lambda S, o: S.SequentialLR(o, [S.OneCycleLR(o, 0.1, 20), S.ExponentialLR(o, 0.9)], [20]),
    "before one cycle": lambda S, o: S.SequentialLR(o, [S.LinearLR(o, 0.1), S.OneCycleLR(o, 0.1, 50)], [5]),
    "constant": lambda S, o: S.ConstantLR(o),
    "polynomial": lambda S, o: S.PolynomialLR(o, 30, 0.9),
    "multiplicative": lambda S, o: S.SequentialLR(o, [S.StepLR(o, 2), S.MultiplicativeLR(o, lambda e: 0.9)], [5]),
    "chained": lambda S, o: S.ChainedScheduler([S.LinearLR(o), S.ExponentialLR(o, 0.9)]),
    "plateau": lambda S, o: S.ReduceLROnPlateau(o, patience=2, factor=0.5, cooldown=1, min_lr=[1e-4, 1e-3]),
    "plateau up": lambda S, o: S.ReduceLROnPlateau(o, "max", 0.8, 1, threshold=0.1, threshold_mode="abs"),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules(name):
    def settings(library):
        optimizer, _ = start(library, "Adam", {})
        schedule, found = SCHEDULES[name](library.optim.lr_scheduler, optimizer), []
        for metric in np.random.default_rng(1).random(50):
            found.append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
            optimizer.step()
            schedule.step(*([metric] if "plateau" in name else []))
        return found

    np.testing.assert_allclose(settings(tl), settings(torch), rtol=1e-10)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_carries_on_from_pytorchs_state(name):
    def rates(schedule):
        for metric in range(12):
            schedule.optimizer.step()
            schedule.step(*([metric] if "plateau" in name else []))
        return schedule.get_last_lr()

    ours, theirs = (SCHEDULES[name](each.optim.lr_scheduler, start(each, "Adam", {})[0]) for each in (tl, torch))
    rates(theirs)
    ours.load_state_dict(through_a_file(theirs.state_dict()))
    assert rates(ours) == pytest.approx(rates(theirs), rel=1e-10)


def test_lbfgs_without_a_line_search_takes_the_same_path():
    def end(library):
        w = library.tensor([-1.2, 1.0], dtype=library.float64, requires_grad=True)
        optimizer = library.optim.LBFGS([w], lr=0.8, max_iter=5, history_size=3)

        def closure():
            optimizer.zero_grad()
            loss = (1 - w[0]) ** 2 + 10 * (w[1] - w[0] ** 2) ** 2
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return w.tolist()

    assert end(tl) == pytest.approx(end(torch), abs=1e-10)
