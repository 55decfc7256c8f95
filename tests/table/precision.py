"""A case in float16 or float32 against the same case in float64: an answer that fits its dtype must be given.

How far the two may differ depends on the case, so it is measured. The float64 run is repeated on inputs that are
off by one rounding error. What that changes, no algorithm could be blamed for.
"""

import functools

import numpy as np

import tinygrad_lite as tl
from table.checks import gradients, is_float, noise, on_floats, tensors

# More elements than float16 can count, on axes that are each too short to look like a long sum.
MANY = [(41, 41, 42), (270, 260)]
ROUNDINGS = {tl.float16: 8, tl.float32: 64}  # allowed in one case; float32 adds up thousands of terms in a row


def sizes(case, dtype):
    """For the first input: where sums overflow, where squares overflow, and where squares vanish."""
    limits, alone = np.finfo(dtype), sum(map(is_float, case.inputs)) == 1
    room = 1.1 if alone else 256  # for its products with the other inputs, which must each fit
    return [float(limits.max) / room, 4 * float(limits.max) ** 0.5, float(limits.tiny) ** 0.6] if case.extremes else []


def scaled(x, size):
    return x / (np.abs(x[np.isfinite(x)]).max(initial=0) or 1) * size


def answers(case, arrays, dtype, positive):
    """The results and then the gradients, by name."""
    inputs = tensors(arrays, dtype, requires_grad=case.order > 0)
    outputs = on_floats(case)[0](*inputs)
    assert {out.dtype for out in outputs} <= {case.dtype or dtype}
    weights = [(np.abs(w) / 64 if positive else w / 2).astype(np.float16) for w in noise(outputs, 0)]
    weights = [tl.tensor(w, dtype=out.dtype) for w, out in zip(weights, outputs, strict=True)]
    found = {f"result {i}": out for i, out in enumerate(outputs)}
    if case.order:
        found |= {f"gradient {i}": grad for i, grad in enumerate(gradients(outputs, inputs, weights))}
    return {name: x.numpy(force=True).astype(float) for name, x in found.items()}


@np.errstate(all="ignore")
def agrees(case, dtype, size=None, positive=False):
    """`size` is given to the first input. If all is `positive`, nothing cancels, and sums grow as far as they can."""
    arrays = [np.abs(x) if positive else x for x in case.inputs if is_float(x)]
    if not arrays:
        return
    arrays = [np.asarray(x, dtype).astype(float) for x in ([scaled(arrays[0], size), *arrays[1:]] if size else arrays)]
    limits = np.finfo(dtype)
    eps, largest = max(float(limits.eps), float(np.finfo(case.dtype or dtype).eps)), 0.95 * float(limits.max)
    try:
        expected = answers(case, arrays, tl.float64, positive)
    except (RuntimeError, ValueError):
        if size or positive:  # these inputs are outside the op's domain
            return
        raise

    @functools.cache
    def nudged(seed, sign):
        inputs = [x * (1 + sign * eps * n) for x, n in zip(arrays, noise(arrays, seed), strict=True)]
        return answers(case, inputs, tl.float64, positive)

    fits = all((np.abs(x) < largest).all() for name, x in expected.items() if "result" in name)
    for name, found in answers(case, arrays, dtype, positive).items():
        judged = (np.abs(expected[name]) < largest) & (fits or "result" in name)  # inf has no gradient to speak of
        found, right = found[judged], expected[name][judged]
        error = np.nan_to_num(np.abs(found - right), nan=np.inf, posinf=np.inf)
        floor = eps if "gradient" in name else float(limits.tiny)
        allowed = ROUNDINGS[dtype] * eps * np.abs(right).max(initial=0) + floor
        if (error > allowed).any():
            changes = [np.abs(nudged(*nudge)[name][judged] - right) for nudge in ((1, 1), (1, -1), (2, 1))]
            wrong = error > allowed + ROUNDINGS[dtype] * np.max(changes)  # never, if a nudge leaves the domain
            assert not wrong.any(), f"{dtype}, size {size}: {name} is {found[wrong][:3]}, not {right[wrong][:3]}"


def near_the_limits(case):
    for dtype in tl.float16, tl.float32:
        for size in None, *sizes(case, dtype):
            agrees(case, dtype, size)


def on_many_elements(case):
    agrees(case, tl.float16, positive=True)
    agrees(case, tl.float32, float(np.finfo(tl.float32).max) / 4096 if case.extremes else None, positive=True)
