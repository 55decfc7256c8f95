"""`check`: all that one pass can show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..engine.tensor import Tensor
from ..nn import Module
from ..recording.recorder import Recorder, recording
from ..recording.trace import Group
from .gradient import why_missing
from .mistakes import broadcast, double_softmax
from .mixing import mixed_outside_a_model, mixed_samples
from .nan import nan_of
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
            found += [sizes.exploding(), saturated(scene), dead_relu(relus(scene))]
            found.append(sizes.vanishing() or sizes.forgetting())
    return roots_first(filter(None, found))


def _mixing(scene: Scene) -> Report | None:
    """Try the first outermost call of each model."""
    calls: dict[int, Group] = {}
    for path in {value.path: 0 for value in scene.trace.values}:
        for call in [g for g in path if g.module is not None and key_of(g.module) in scene.cast.modules][:1]:
            calls.setdefault(key_of(call.module), call)
    reports = (mixed_samples(scene.trace, call.passed, call.results) for call in calls.values())
    return next(filter(None, reports), None) or mixed_outside_a_model(scene)


def _not_trained(scene: Scene, recorder: Recorder) -> Report | None:
    cast, rates = scene.cast, scene.cast.rates()
    reached = {owner_of(value): uses[0].line for value, uses in scene.uses_of.items() if value in scene.grads}
    reached = dict.fromkeys(map(owner_of, scene.grads)) | reached
    if cast.optimizers_given and (outside := [p for p in cast.parameters if p in reached and p not in rates]):
        return left_out(cast, outside, reached[outside[0]])
    wanted = [p for p in cast.parameters if p.requires_grad] or list(cast.parameters)  # all frozen is no plan
    if cast.optimizers_given:  # with neither a gradient nor an optimizer, it rests on purpose, as a teacher does
        wanted = [p for p in wanted if p in rates] or wanted
    if cast.model is None:  # another loss may train the rest of a model that was not asked about
        wanted = [p for p in wanted if scene.trace.find(p) is not None]
    if missed := [p for p in wanted if p not in reached]:
        first, *others = [cast.parameters[p] for p in missed]
        report = why_missing(recorder, missed[0], first)
        details = [*report.details, *([f"the same goes for {listed(others)}"] if others else [])]
        return replace(report, cause="not trained", details=details, layer=layer_name(first))
    return None
