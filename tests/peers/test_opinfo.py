"""PyTorch's own samples for each op that we share with it: values, dtypes, gradients, and which calls raise.

A sample is accepted if we return a result, and refused if we raise. An accepted one must match. A sample that cannot
be compared is skipped. docs/testing.md gives the counts, and the last test holds it to them.
"""

import functools
import operator
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.tree import leaves, tree_map

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
pytestmark = pytest.mark.filterwarnings("ignore")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

DTYPES = {getattr(torch, name): getattr(tl, name) for name in (
    "float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"
)}  # fmt: skip
TESTED = [torch.float32, torch.float64, torch.float16, torch.int64, torch.uint8, torch.bool]
TOLERANCE = {"float64": 1e-7, "float32": 2e-4, "float16": 2e-2}

# Only the shape and dtype of these results can be compared.
UNPREDICTABLE = {
    *("empty", "empty_like", "new_empty", "rand_like", "randn", "randn_like", "randint", "randint_like"),
    *("bernoulli", "multinomial", "normal"),
}
# OpInfo calls these in its own way.
ADAPTED = {
    "where": tl.Tensor.where,
    "einsum": lambda tensors, equation: tl.einsum(equation, tensors),
    "normal.in_place": tl.Tensor.normal_,
    "zero_": lambda x: x.clone().zero_(),
    "linalg.pinv.singular": lambda a, b: tl.linalg.pinv(a @ b.mT),
}
# Which of two equal elements these pick, or put first, is left open unless the call says stable=True.
ORDERING = {"topk", "median", "sort", "argsort"}
# The sign of such a vector is arbitrary, and so are the vectors that only make a matrix square.
WITHOUT_SIGNS = {
    "linalg.eigh": lambda values, vectors: [values, vectors.abs()],
    "linalg.svd": lambda u, s, vt: [u[..., : s.shape[-1]].abs(), s, vt[..., : s.shape[-1], :].abs()],
}


def ours_for(info):
    """Our function of the same name, or None."""
    if info.full_name in ADAPTED:
        return ADAPTED[info.full_name]
    name = info.name.replace("nn.functional.pad", "pad")
    if name.startswith("linalg."):
        return getattr(tl.linalg, name.removeprefix("linalg."), None)
    function, method = getattr(tl, name, None), getattr(tl.Tensor, name, None)
    if isinstance(method, property):
        return operator.attrgetter(name)
    return function if callable(function) else method


SHARED = {info.full_name: info for info in op_db if info.name not in ("resize_", "to") and ours_for(info)}


class Foreign(Exception):
    """The sample holds a dtype or a layout that we do not have."""


def converted(value):
    if isinstance(value, torch.dtype | torch.Tensor):
        dtype = value if isinstance(value, torch.dtype) else value.dtype
        if dtype not in DTYPES or getattr(value, "layout", torch.strided) != torch.strided:
            raise Foreign
        if value is dtype:
            return DTYPES[dtype]
        return tl.tensor(value.detach().numpy(), requires_grad=value.requires_grad)
    if isinstance(value, torch.device):
        return str(value)
    return value


def plain(value):
    return tuple(value) if isinstance(value, torch.Size) else value


def fresh(value):
    """Some samples are views that were given requires_grad afterwards, and get no gradient as they are."""
    return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def flat(result):
    return [leaf for part in result for leaf in flat(part)] if isinstance(result, tuple | list) else [result]


def difference(found, expected, values=True, where=True):
    if not isinstance(expected, torch.Tensor):
        return None if found == expected else f"{found} for {expected}"
    if (found.shape, found.dtype) != (tuple(expected.shape), DTYPES[expected.dtype]):
        return f"{found.dtype} {found.shape} for {expected.dtype} {tuple(expected.shape)}"
    found, expected = found.numpy(force=True), expected.detach().numpy()
    tolerance = TOLERANCE.get(found.dtype.name, 0)
    scale = np.median(np.abs(expected[np.isfinite(expected)]).astype(float)) if np.isfinite(expected).any() else 0
    wrong = ~np.isclose(found, expected, tolerance, tolerance * max(scale, 1), equal_nan=True) & where
    return f"{found[wrong][:3]} for {expected[wrong][:3]}" if values and wrong.any() else None


def gradient_differences(found, expected, ours, theirs):
    pairs = [(a, b) for a, b in zip(found, expected, strict=True) if torch.is_tensor(b) and b.requires_grad]
    inputs = [(a, b) for a, b in zip(ours, theirs, strict=True) if torch.is_tensor(b) and b.requires_grad]
    if not pairs or not inputs:
        return
    weights = [torch.rand_like(b) + 0.5 for _, b in pairs]
    wanted = torch.autograd.grad([b for _, b in pairs], [b for _, b in inputs], weights, materialize_grads=True)
    total = sum((a * converted(weight)).sum() for (a, _), weight in zip(pairs, weights, strict=True))
    if total.requires_grad:
        total.backward()
    for (x, _), grad in zip(inputs, wanted, strict=True):
        # Where PyTorch's gradient is NaN for an element that was left out, ours is 0.
        mine = tl.zeros_like(x) if x.grad is None else x.grad
        problem = difference(mine, grad, where=~(grad.isnan().numpy() & (mine == 0).numpy()))
        yield problem and f"gradient {problem}"


def outcome(info, sample):
    """One of "accepted", "refused", "mismatch" and "skipped", and the details."""
    theirs = tree_map(fresh, ([sample.input, *map(plain, sample.args)], sample.kwargs))
    try:
        expected = flat(info.op(*theirs[0], **theirs[1]))
        tree_map(converted, expected)
        args, kwargs = tree_map(converted, theirs)
    except Foreign:
        return "skipped", None
    try:
        found = flat(ours_for(info)(*args, **kwargs))
    except (TypeError, ValueError, RuntimeError, IndexError, ZeroDivisionError) as error:
        return "refused", f"{type(error).__name__}: {error}"
    if len(found) != len(expected):
        return "mismatch", f"{len(found)} results for {len(expected)}"
    if info.name in WITHOUT_SIGNS:
        found, expected = WITHOUT_SIGNS[info.name](*found), WITHOUT_SIGNS[info.name](*expected)
    exact = info.name not in UNPREDICTABLE
    tied = info.name in ORDERING and not kwargs.get("stable") and len(sample.input.unique()) < sample.input.numel()
    positions = len(found) - 1 if tied and (len(found) == 2 or info.name == "argsort") else None
    problems = [difference(*pair, exact and i != positions) for i, pair in enumerate(zip(found, expected, strict=True))]
    if exact and not tied and not any(problems):
        problems += gradient_differences(found, expected, leaves((args, kwargs)), leaves(theirs))
    return ("mismatch", next(filter(None, problems))) if any(problems) else ("accepted", None)


@functools.cache
def outcomes(name):
    info, found = SHARED[name], defaultdict(list)
    for dtype in [dtype for dtype in TESTED if dtype in info.supported_dtypes("cpu")]:
        torch.manual_seed(0)
        with_gradient = info.supports_autograd and dtype in (torch.float32, torch.float64)
        for sample in info.sample_inputs("cpu", dtype, requires_grad=with_gradient):
            verdict, detail = outcome(info, sample)
            found[verdict].append(detail and f"{detail} <- {dtype} {sample.summary()}")
    return found


@pytest.mark.parametrize("name", SHARED)
def test_accepted_samples_match(name):
    assert outcomes(name)["mismatch"] == []


def test_the_docs_give_the_counts():
    counts = Counter()
    for name in SHARED:
        counts.update({verdict: len(samples) for verdict, samples in outcomes(name).items()})
    compared = counts.total() - counts["skipped"]
    cells = [
        *(f"{len(SHARED)} of {len(op_db)}", f"{counts.total():,}", f"{counts['skipped']:,}"),
        *(f"{counts['accepted']:,} ({counts['accepted'] / compared:.1%})", counts["refused"], counts["mismatch"]),
    ]
    row = f"| {' | '.join(map(str, cells))} |"
    assert row in (Path(__file__).parents[2] / "docs/testing.md").read_text().splitlines(), f"the row is now {row}"
