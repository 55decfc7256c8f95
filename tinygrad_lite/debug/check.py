"""`check`: all that one pass can show."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..engine.tensor import Tensor
from ..nn import Module
from ..recording.recorder import Recorder, recording
from ..recording.trace import Group, Line
from ..viz.faults import bad
from .gradient import why_missing
from .listener import refill_buffers
from .mistakes import broadcast, double_softmax
from .mixing import mixed_samples
from .nan import nan_in
from .report import Report, listed, roots_first
from .scene import Cast, Optimizers, Scene, key_of, layer_name, owner_of
from .sizes import Sizes
from .units import dead_relu, relus, saturated
from .updates import left_out


def check(fn: Callable[[], Tensor], *, model: Module | None = None, optimizer: Optimizers = None) -> list[Report]:
    """Run `fn()`, which returns a loss, and list what is wrong, worst first. The list is empty if all is well.

    `model` defaults to the modules that ran. With `optimizer`, it also finds parameters that this does not hold.
    """
    cast = Cast(model, optimizer)
    with recording(fn, model) as recorder:
        recorder.trace.walk_back(hooks=True, parts=False)
        scene = Scene(recorder.trace, cast)
        sizes, nan = Sizes(scene), nan_of(scene)
        found = [nan, double_softmax(scene), broadcast(scene), _mixing(scene), _not_trained(scene, recorder)]
        if nan is None:
            found += [
                sizes.exploding(),
                saturated(scene),
                dead_relu(relus(scene)),
                sizes.vanishing() or sizes.forgetting(),
            ]
    return roots_first(filter(None, found))


def nan_of(scene: Scene) -> Report | None:
    """`explain_nan`'s report, as a finding."""
    trace = scene.trace
    in_loss = bad(trace.root.data).any()
    if not in_loss and not any(bad(grad).any() for grad in scene.grads.values()):
        return None
    refill_buffers(trace)
    if not in_loss:
        scene.walk_back(parts=True)
    scene.name_values()
    report = nan_in(trace)
    if report is None:
        return Report("nan", "The loss or a gradient is not finite, but no op is to blame.", fix="check your hooks")
    return replace(report, cause="nan", layer=_first_spoiled(scene))


def _first_spoiled(scene: Scene) -> str | None:
    spoiled = next((value for value in scene.source if bad(value.data).any()), None)
    return scene.layer_of(spoiled or scene.trace.root) or None


def _mixing(scene: Scene) -> Report | None:
    """Try the first outermost call of each model."""
    calls: dict[int, Group] = {}
    for path in {value.path: 0 for value in scene.trace.values}:
        for call in [g for g in path if g.module is not None and key_of(g.module) in scene.cast.modules][:1]:
            calls.setdefault(key_of(call.module), call)
    return next(filter(None, (mixed_samples(scene.trace, call.passed, call.results) for call in calls.values())), None)


def _not_trained(scene: Scene, recorder: Recorder) -> Report | None:
    cast = scene.cast
    reached = {owner_of(value) for value in scene.grads}
    if cast.optimizers_given and (outside := [p for p in cast.parameters if p in reached and p not in cast.rates()]):
        return left_out([cast.parameters[p] for p in outside], _first_use(scene, outside[0]))
    wanted = [p for p in cast.parameters if p.requires_grad] or list(cast.parameters)  # all frozen is no plan
    if cast.model is None:  # another loss may train the rest of a model that was not asked about
        wanted = [p for p in wanted if scene.trace.find(p) is not None]
    if missed := [p for p in wanted if p not in reached]:
        return _no_gradient(recorder, missed[0], [cast.parameters[p] for p in missed])
    return None


def _first_use(scene: Scene, parameter: Tensor) -> Line | None:
    value = scene.trace.find(parameter)
    return scene.users[value][0][0].line if value is not None and scene.users.get(value) else None


def _no_gradient(recorder: Recorder, parameter: Tensor, names: Iterable[str]) -> Report:
    first, *others = names
    report = why_missing(recorder, parameter, first)
    details = [*report.details, *([f"the same goes for {listed(others)}"] if others else [])]
    return replace(report, cause="not trained", details=details, layer=layer_name(first))
