"""`explain_grad`: why a tensor's gradient is missing. For one that is there but zero, see blocked.py."""

from __future__ import annotations

from collections.abc import Callable

from ..engine.primitives import DETACH
from ..engine.tensor import Tensor
from ..recording.names import callers, name_everything
from ..recording.recorder import Recorder, recording
from ..recording.trace import Entry, Trace
from .blocked import explain_size
from .report import Report, context_of, expression_of


def explain_grad(fn: Callable[[], Tensor], tensor: Tensor) -> Report:
    """Run `fn()`, which returns a loss, and say why the gradient of `tensor` is missing, zero or tiny."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"explain_grad takes the tensor whose gradient is in question, not {type(tensor).__name__}")
    with recording(fn) as recorder:
        trace = recorder.trace
        trace.walk_back(hooks=True, parts=True)
    value = trace.find(tensor)
    name = (value and value.name) or _variable_of(tensor)
    if value is None or value.grad is None:
        return why_missing(recorder, tensor, name)
    return explain_size(trace, value, name)


def why_missing(recorder: Recorder, tensor: Tensor, name: str) -> Report:
    """For a tensor that got no gradient when the recorder's trace was walked back."""
    value = recorder.trace.find(tensor)
    if value is None:
        fix = "check that forward calls its layer, and that no copy (.to(), .clone(), a new Parameter) replaced it"
        return Report("unused", f"{name} gets no gradient: it is not used by the function.", fix=fix)
    return (_frozen if value.node is None else _cut)(recorder, value, name)


def _variable_of(tensor: Tensor) -> str:
    """The caller's name for a tensor that the function never touched."""
    trace = Trace()
    trace.end_at(tensor)
    name_everything(trace, callers(), None)
    return trace.root.name or "The tensor"


def _frozen(recorder: Recorder, value: Entry, name: str) -> Report:
    line = next((user.line for user in recorder.trace.everything if value in user.inputs), None)
    if value.dtype.kind != "f":
        summary = f"{name} gets no gradient: it holds {value.dtype}, and only floats have gradients."
        return Report("integer", summary, where=line, fix="convert it with .float(), then .requires_grad_()")
    summary = f"{name} gets no gradient: it is frozen (requires_grad is False)."
    return Report("frozen", summary, where=line, fix="call .requires_grad_() on it before the forward pass")


def _cut(recorder: Recorder, value: Entry, name: str) -> Report:
    """Follow the tensor forward, and find where the graph ends although the numbers go on."""
    trace = recorder.trace
    connected, influenced = {value}, {value}
    cuts: list[Entry] = []
    for user in trace.everything:
        if not influenced.isdisjoint(user.inputs):
            influenced.add(user)
            if any(user.inputs[position] in connected for position in user.differentiable()):
                connected.add(user)
            elif not connected.isdisjoint(user.inputs):
                cuts.append(user)
    lead = f"{name} gets no gradient:"
    on_the_way = set(trace.values)
    # A new leaf, as in x.detach().requires_grad_(), has the array of the value that it was made from.
    arrays = {id(other.data) for other in trace.values}
    # A comparison is seldom the path that the user means, if there is another.
    reaching = sorted((cut for cut in cuts if id(cut.data) in arrays), key=lambda cut: cut.dtype.kind != "f")
    if reaching:
        return _blame_cut(reaching[0], lead)
    for user in trace.values:
        if user in connected and user.grad is not None and user.op is not None:
            summary = f"{lead} {user.op.name}.backward returns None for it."
            return Report("none returned", summary, user.op.name, user.line, fix="return a gradient for that input")
    for read, how, line in recorder.reads:
        if read in influenced and how in (".item()", ".numpy()", ".tolist()") and value not in on_the_way:
            summary = f"{lead} its numbers leave the graph through {how}, and nothing else connects it to the loss."
            fix = "keep the value as a tensor, and use tensor ops in place of Python's and NumPy's"
            return Report("left the graph", summary, how.strip(".()"), line, fix=fix)
    last = next((user for user in reversed(trace.everything) if user in influenced and user.op), None)
    if last is None or last.op is None:
        return Report("unused", f"{lead} it is not used by the function.")
    summary = f"{lead} it is used, but the loss does not depend on the result."
    fix = "look for a result that is dropped, such as `x.relu()` without `x =`, or a variable that is overwritten"
    return Report("unused", summary, last.op.name, last.line, [f"the trail ends at {expression_of(last)}"], fix)


def _blame_cut(cut: Entry, lead: str) -> Report:
    assert cut.op is not None
    name, details = cut.op.name, context_of(cut)
    if cut.op is DETACH:
        fix = "remove it. .data and tensor(x) detach too; .clone() copies and keeps the graph"
        return Report("detach", f"{lead} a detach cuts the graph.", name, cut.line, details, fix)
    if not cut.grad_enabled:
        fix = "move this line out of the no_grad() or inference_mode() block, or wrap it in enable_grad()"
        return Report("no_grad", f"{lead} {name} runs under no_grad.", name, cut.line, details, fix)
    summary = f"{lead} it reaches the loss only through {name}, whose {cut.dtype} result has no derivative."
    fix = "use a smooth stand-in: softmax for argmax, sigmoid for a comparison, and the logits for a loss"
    return Report("not differentiable", summary, name, cut.line, details, fix)
