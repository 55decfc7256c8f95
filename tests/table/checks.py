"""What must hold for every case in the table."""

import numpy as np

import tinygrad_lite as tl
from tinygrad_lite.engine.backward import Walk
from tinygrad_lite.engine.grads import seed_for
from tinygrad_lite.engine.tracers import Tracer
from tinygrad_lite.engine.views import View

STEP = 1e-6


def close(found, expected, tolerance=1e-9):
    """Equal in shape, and in value to within `tolerance` of the size of the numbers."""
    found, expected = (x.numpy(force=True) if tl.is_tensor(x) else np.asarray(x) for x in (found, expected))
    assert found.shape == expected.shape
    scale = max(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0), 1)
    if not np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
        raise AssertionError(f"found\n{found!r}\nbut expected\n{expected!r}")


def all_close(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        close(one, other, tolerance)


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def is_float(x):
    return x.dtype.kind == "f"


def tensors(arrays, dtype=tl.float64, requires_grad=False):
    return [tl.tensor(x, dtype=dtype, requires_grad=requires_grad) if is_float(x) else tl.tensor(x) for x in arrays]


def noise(likes, seed):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.uniform(0.5, 1.5, x.shape) * rng.choice([-1, 1], x.shape)) for x in likes]


def run(case, inputs):
    tl.manual_seed(0)
    return listed(case.function(*inputs))


def on_floats(case):
    """The case as a function from its float inputs to its float results, and those inputs."""

    def function(*floats):
        supply = iter(floats)
        inputs = [next(supply) if is_float(x) else tl.tensor(x) for x in case.inputs]
        return [out for out in run(case, inputs) if is_float(out)]

    return function, [x for x in case.inputs if is_float(x)]


def gradients(outputs, inputs, weights, create_graph=False):
    pairs = [(out, weight) for out, weight in zip(outputs, weights, strict=True) if out.requires_grad]
    if not pairs or not inputs:
        return [tl.zeros_like(x) for x in inputs]
    outputs, weights = zip(*pairs, strict=True)
    return list(tl.autograd.grad(outputs, inputs, weights, create_graph=create_graph, materialize_grads=True))


def watched_gradients(outputs, inputs, weights):
    """As the pictures get them: through every rule as it is written, with no short cut."""
    seeds = [seed_for(out, weight, "test") for out, weight in zip(outputs, weights, strict=True) if out.requires_grad]
    found = Walk({x._node for x in inputs}, retain_graph=True, observer=lambda *step: None).run(seeds)
    return [found.get(x._node, tl.zeros_like(x)) for x in inputs]


def inner(left, right):
    return sum(np.sum(a * b.numpy(force=True)) for a, b in zip(left, right, strict=True))


def values_and_dtypes(case, float32_values=True):
    """The reference's values in float64 and float32; gradients in their tensor's dtype; inputs unchanged."""
    with np.errstate(all="ignore"):
        expected = [np.asarray(out) for out in listed(case.reference(*[x.copy() for x in case.inputs]))]
    for dtype, tolerance in (tl.float64, 1e-9), (tl.float32, 2e-4):
        inputs = tensors(case.inputs, dtype, requires_grad=case.order > 0)
        before = [x.numpy(force=True).copy() for x in inputs]
        outputs = run(case, inputs)
        floats = case.dtype or (dtype if any(map(is_float, inputs)) else tl.float32)
        assert [out.dtype for out in outputs] == [floats if is_float(out) else out.dtype for out in expected]
        if dtype == tl.float64 or float32_values:
            all_close(outputs, expected, max(tolerance, 10 * float(np.finfo(floats).eps)))
        leaves = [x for x in inputs if x.requires_grad]
        grads = gradients(outputs, leaves, tensors(noise(outputs, 0)))
        assert [(g.dtype, g.shape) for g in grads] == [(x.dtype, x.shape) for x in leaves]
        all_close(inputs, before, 0)


def derivatives_of(function, arrays, order):
    """Along a random direction, the gradient agrees with central differences. Then so does its own gradient."""
    if order == 0 or not arrays:
        return
    inputs = tensors(arrays, requires_grad=True)
    outputs = function(*inputs)
    weights, direction = noise(outputs, 10 + order), noise(arrays, 20 + order)
    recorded = gradients(outputs, inputs, tensors(weights), create_graph=True)
    watched = watched_gradients(outputs, inputs, tensors(weights))
    plain = gradients(outputs, inputs, tensors(weights))
    all_close(recorded, plain)  # the rules give the same on Tensors as on arrays
    all_close(watched, plain)

    def moved(step):
        shifted = [x + step * d for x, d in zip(arrays, direction, strict=True)]
        return inner(weights, function(*tensors(shifted, requires_grad=True)))

    close(inner(direction, plain), (moved(STEP) - moved(-STEP)) / (2 * STEP), 1e-5)

    def first_derivative(*both):
        inputs, weights = both[: len(arrays)], both[len(arrays) :]
        return gradients(function(*inputs), inputs, weights, create_graph=True)

    derivatives_of(first_derivative, [*arrays, *weights], order - 1)


def derivatives(case):
    derivatives_of(*on_floats(case), case.order)


def forward_mode(case):
    """Forward mode against reverse: w · (J v) = (Jᵀ w) · v, and the gradient of that with respect to v is Jᵀ w."""
    function, arrays = on_floats(case)
    if case.order == 0 or not arrays:
        return
    inputs, direction = tensors(arrays, requires_grad=True), noise(arrays, 1)
    moving = tensors(direction, requires_grad=True)
    outputs, tangents = tl.func.jvp(function, tuple(tensors(arrays)), tuple(moving))
    assert [(t.dtype, t.shape) for t in tangents] == [(out.dtype, out.shape) for out in outputs]
    weights = noise(outputs, 2)
    reverse = gradients(function(*inputs), inputs, tensors(weights))
    close(inner(weights, tangents), inner(direction, reverse))
    all_close(gradients(tangents, moving, tensors(weights)), reverse)


def with_gradients(case):
    """A function that returns the case's results, and its gradients too."""

    def function(*inputs):
        chosen = [i for i, x in enumerate(inputs) if is_float(x) and case.order]

        def of_floats(*floats):
            given = dict(zip(chosen, floats, strict=True))
            outputs = listed(case.function(*[given.get(i, x) for i, x in enumerate(inputs)]))
            return [out for out in outputs if is_float(out)], outputs

        floats, pull_back, outputs = tl.func.vjp(of_floats, *[inputs[i] for i in chosen], has_aux=True)
        return [*outputs, *pull_back([out.cos() for out in floats])]

    return function


def variant(x, number):
    """Another input that is as valid as `x`: a little smaller if it holds floats."""
    return np.asarray(x * (1 - number / 64)) if is_float(x) else x


def batching(case):
    """`vmap` of the results and gradients agrees with a loop, whichever inputs have the batch."""
    if not case.static or not case.inputs:
        return
    function, count = with_gradients(case), len(case.inputs)
    for mapped in sorted({tuple(range(count)), (0,), (count - 1,)}):
        examples = [[variant(x, n) if i in mapped else x for i, x in enumerate(case.inputs)] for n in range(3)]
        looped = []
        for example in examples:
            tl.manual_seed(0)
            looped.append(function(*tensors(example)))
        columns = zip(*examples, strict=True)
        batches = [np.stack(column, -1) if i in mapped else column[0] for i, column in enumerate(columns)]
        in_dims = tuple(-1 if i in mapped else None for i in range(count))
        tl.manual_seed(0)
        found = tl.vmap(function, in_dims, randomness="same")(*tensors(batches))
        all_close(found, [tl.stack(column) for column in zip(*looped, strict=True)], 1e-6 if case.dtype else 1e-9)


EAGER = (values_and_dtypes, derivatives, forward_mode, batching)


def compiled(case, native, dtype=tl.float64):
    """A replay gives eager's results and gradients, on inputs that the recording did not see."""
    from tinygrad_lite.compiler import Compiled

    if not case.static:
        return
    function = with_gradients(case)
    fast = Compiled(function, fullgraph=True, native=native)
    for number in range(6):
        inputs = tensors([variant(x, number) for x in case.inputs], dtype)
        tl.manual_seed(number)
        found = fast(*inputs)
        if fast.replays:
            tl.manual_seed(number)
            expected = function(*inputs)
            assert [out.dtype for out in found] == [out.dtype for out in expected]
            narrowest = max([float(np.finfo(x.dtype).eps) for x in (*inputs, *expected) if is_float(x)], default=0)
            all_close(found, expected, 1e-9 if narrowest < 1e-9 else max(2e-4, 4 * narrowest))
    assert fast.replays


class Census(Tracer):
    def __init__(self):
        self.seen = set()

    def apply(self, op, inputs, options):
        self.seen.add(op)
        return super().apply(op, inputs, options)


def ops_used(case, order=2):
    """The primitives that the case and its derivatives, up to that order, run."""
    order = min(order, case.order)
    function, arrays = on_floats(case)
    census = Census()
    with census.active():
        outputs = function(*(inputs := tensors(arrays, requires_grad=True)))
        for _ in range(order):
            weights = tensors(noise(outputs, 0), requires_grad=True)
            outputs = gradients(outputs, inputs, weights, create_graph=True)
        if order == 1:  # forward mode
            gradients(outputs, weights, outputs)
    return census.seen


def memory_kept(case):
    """A result that is not a view keeps little more memory alive than it shows."""
    with tl.no_grad():
        outputs = run(case, tensors(case.inputs))
    for out in outputs:
        whole = out._data
        while getattr(whole, "base", None) is not None:
            whole = whole.base
        assert isinstance(out, View) or not out.numel() or getattr(whole, "nbytes", 0) <= 2 * out.nbytes + 1024


def at_full_size(case):
    """Among thousands of numbers some nearly tie, so this leaves out differences, and float32's values."""
    values_and_dtypes(case, float32_values=False)
    forward_mode(case)
    memory_kept(case)
