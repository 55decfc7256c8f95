"""The cost of single ops, forward plus backward.

    python benchmarks/ops.py scalars    a chain of scalar ops, against PyTorch and micrograd
    python benchmarks/ops.py arrays     each op on a million float32 elements, against the same work in NumPy

Each contender runs in a process of its own, and a figure is the best of several runs.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import timeit

import numpy as np
from scipy import special

LINKS, OPS_PER_LINK = 1000, 4
SIDE = 1000


def best(function, repeat):
    function()
    return min(timeit.repeat(function, "import gc; gc.enable()", number=1, repeat=repeat))


def scalar_chain(contender):
    """Seconds for each op."""
    if contender == "micrograd":
        from micrograd.engine import Value as variable

        sys.setrecursionlimit(10 * LINKS * OPS_PER_LINK)
    else:
        library = importlib.import_module(contender)

        def variable(number):
            return library.tensor(number, requires_grad=True)

    def run():
        y = x = variable(1.0)
        for _ in range(LINKS):
            y = ((y * 0.999 + 0.001) * x).relu()
        y.backward()

    return best(run, 30) / (LINKS * OPS_PER_LINK)


rng = np.random.default_rng(0)
A, B = rng.uniform(0.1, 0.9, (2, SIDE, SIDE)).astype(np.float32)
MASK, ORDER, PLACES = A > 0.5, rng.permutation(SIDE), rng.integers(0, SIDE, (SIDE, SIDE))
ROW, EYE = np.arange(SIDE)[:, None], np.eye(SIDE, dtype=np.float32)
SPD = A @ A.T / SIDE + EYE
NEAR_ONE = 1 + (A - 0.5) / 100  # so that long products neither vanish nor overflow


def added_at(key, g):
    total = np.zeros_like(A)
    np.add.at(total, key, g)
    return total


def put(key, values, into=None):
    result = np.zeros_like(A) if into is None else into.copy()
    result[key] = values
    return result


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def log_sum_exp(x):
    peak = x.max(1, keepdims=True)
    return np.log(np.exp(x - peak).sum(1, keepdims=True)) + peak


def sums_from_the_end(x):
    return x[:, ::-1].cumsum(1)[:, ::-1]


def spread(g):
    return np.broadcast_to(g, A.shape).copy()


def cholesky_backward(lower, g):
    inner = np.tril(lower.T @ g) * (1 - EYE / 2)
    grad = np.linalg.solve(lower.T, np.linalg.solve(lower.T, inner).T)
    return (grad + grad.T) / 2


# For each op: the call on tensors, and its result and gradients by hand. A and B are the arrays of a and b, and
# g is the result's gradient.
# fmt: off
OPS = {
    "a + b": lambda g: (A + B, g.copy(), g.copy()),
    "a - b": lambda g: (A - B, g.copy(), -g),
    "a * b": lambda g: (A * B, g * B, g * A),
    "a * b[0]": lambda g: (A * B[0], g * B[0], put(0, (g * A).sum(0))),
    "a / b": lambda g: (y := A / B, g / B, -g * y / B),
    "a % b": lambda g: (A % B, g.copy(), -g * (A // B)),
    "a ** 2": lambda g: (A * A, g * 2 * A),
    "a ** 1.7": lambda g: (A**1.7, g * 1.7 * A**0.7),
    "a ** b": lambda g: (y := A**B, g * B * A ** (B - 1), g * y * np.log(A)),
    "-a": lambda g: (-A, -g),
    "a.abs()": lambda g: (abs(A), g * np.sign(A)),
    "a.sign()": lambda g: (np.sign(A), np.zeros_like(A)),
    "a.round()": lambda g: (A.round(), np.zeros_like(A)),
    "a.relu()": lambda g: (np.maximum(A, 0), g * (A > 0)),
    "a.reciprocal()": lambda g: (y := 1 / A, -g * y * y),
    "a.sqrt()": lambda g: (y := np.sqrt(A), g / (2 * y)),
    "a.rsqrt()": lambda g: (y := 1 / np.sqrt(A), -0.5 * g * y / A),
    "a.exp()": lambda g: (y := np.exp(A), g * y),
    "a.expm1()": lambda g: (y := np.expm1(A), g * (y + 1)),
    "a.log()": lambda g: (np.log(A), g / A),
    "a.log1p()": lambda g: (np.log1p(A), g / (1 + A)),
    "a.sin()": lambda g: (np.sin(A), g * np.cos(A)),
    "a.cos()": lambda g: (np.cos(A), -g * np.sin(A)),
    "a.tan()": lambda g: (y := np.tan(A), g * (1 + y * y)),
    "a.asin()": lambda g: (np.arcsin(A), g / np.sqrt(1 - A * A)),
    "a.atan()": lambda g: (np.arctan(A), g / (1 + A * A)),
    "a.sinh()": lambda g: (np.sinh(A), g * np.cosh(A)),
    "a.tanh()": lambda g: (y := np.tanh(A), g * (1 - y * y)),
    "a.atanh()": lambda g: (np.arctanh(A), g / (1 - A * A)),
    "a.sigmoid()": lambda g: (y := 1 / (1 + np.exp(-A)), g * y * (1 - y)),
    "a.erf()": lambda g: (special.erf(A), g * 1.1283792 * np.exp(-A * A)),
    "a.lgamma()": lambda g: (special.gammaln(A), g * special.digamma(A)),
    "a.atan2(b)": lambda g: (np.arctan2(A, B), (s := g / (A * A + B * B)) * B, -s * A),
    "a.logaddexp(b)": lambda g: (y := np.logaddexp(A, B), g * np.exp(A - y), g * np.exp(B - y)),
    "a.maximum(b)": lambda g: (np.maximum(A, B), s := g * ((A > B) + (A == B) * np.float32(0.5)), g - s),
    "a.clamp(0.3, 0.7)": lambda g: (A.clip(0.3, 0.7), g * ((A >= 0.3) & (A <= 0.7))),
    "a.where(mask, b)": lambda g: (np.where(MASK, A, B), g * MASK, g * ~MASK),
    "a.masked_fill(mask, 0)": lambda g: (np.where(MASK, 0, A), g * ~MASK),
    "a.nan_to_num()": lambda g: (np.nan_to_num(A), g * np.isfinite(A)),
    "a.double()": lambda g: (A.astype(np.float64), g.astype(np.float32)),
    "a.sum()": lambda g: (A.sum(), spread(g)),
    "a.sum(0)": lambda g: (A.sum(0), spread(g)),
    "a.mean(1, True)": lambda g: (A.mean(1), spread(g / SIDE)),
    "a.var(1, keepdim=True)": lambda g: (A.var(1, ddof=1), g * 2 / (SIDE - 1) * (A - A.mean(1, keepdims=True))),
    "a.std()": lambda g: (y := A.std(ddof=1), g / (y * (A.size - 1)) * (A - A.mean())),
    "a.norm()": lambda g: (y := np.linalg.norm(A), A * (g / y)),
    "a.amax(1, True)": lambda g: (y := A.max(1, keepdims=True), (t := y == A) * (g / t.sum(1, "f", keepdims=True))),
    "a.max()": lambda g: (y := A.max(), (t := y == A) * (g / np.count_nonzero(t))),
    "a.max(1, True).values": lambda g: (A[ROW, i := A.argmax(1, keepdims=True)], put((ROW, i), g)),
    "a.logsumexp(1, True)": lambda g: (y := log_sum_exp(A), g * np.exp(A - y)),
    "a.softmax(1)": lambda g: (y := softmax(A), y * (g - (g * y).sum(1, keepdims=True))),
    "a.log_softmax(1)": lambda g: (y := A - log_sum_exp(A), g - np.exp(y) * g.sum(1, keepdims=True)),
    "a.cumsum(1)": lambda g: (A.cumsum(1), sums_from_the_end(g)),
    "near_one.cumprod(1)": lambda g: (y := NEAR_ONE.cumprod(1), sums_from_the_end(g * y) / NEAR_ONE),
    "near_one.prod(1, True)": lambda g: (y := NEAR_ONE.prod(1, keepdims=True), g * y / NEAR_ONE),
    "a.sort().values": lambda g: (A[ROW, i := A.argsort()], put((ROW, i), g)),
    "a.view(-1).sort().values": lambda g: (A.take(i := A.argsort(None)), np.zeros_like(A).put(i, g)),
    "a.topk(10).values": lambda g: (A[ROW, i := A.argpartition(-10)[:, -10:]], put((ROW, i), g)),
    "a.T.reshape(-1)": lambda g: (A.T.reshape(-1), g.reshape(A.shape).T.copy()),
    "a[::2]": lambda g: (A[::2], put(slice(None, None, 2), g)),
    "a[order]": lambda g: (A[ORDER], added_at(ORDER, g)),
    "a[mask]": lambda g: (A[MASK], put(MASK, g)),
    "a.gather(1, places)": lambda g: (A[ROW, PLACES], added_at((ROW, PLACES), g)),
    "a.index_select(1, order)": lambda g: (A.take(ORDER, 1), added_at((..., ORDER), g)),
    "a.scatter(1, places, b)": lambda g: (put((ROW, PLACES), B, A), put((ROW, PLACES), 0, g), g[ROW, PLACES]),
    "a.scatter_add(1, places, b)": lambda g: (A + added_at((ROW, PLACES), B), g.copy(), g[ROW, PLACES]),
    "a.index_add(0, order, b)": lambda g: (A + added_at(ORDER, B), g.copy(), g[ORDER]),
    "tl.cat([a, b])": lambda g: (np.concatenate([A, B]), g[:SIDE].copy(), g[SIDE:].copy()),
    "tl.stack([a, b])": lambda g: (np.stack([A, B]), g[0].copy(), g[1].copy()),
    "a.repeat(2, 1)": lambda g: (np.tile(A, (2, 1)), g[:SIDE] + g[SIDE:]),
    "a.repeat_interleave(2, 1)": lambda g: (A.repeat(2, 1), g[:, ::2] + g[:, 1::2]),
    "a.flip(1)": lambda g: (A[:, ::-1].copy(), g[:, ::-1].copy()),
    "a.roll(3, 1)": lambda g: (np.roll(A, 3, 1), np.roll(g, -3, 1)),
    "tl.pad(a, (1, 1, 1, 1))": lambda g: (np.pad(A, 1), g[1:-1, 1:-1].copy()),
    "a.tril()": lambda g: (np.tril(A), np.tril(g)),
    "a.trace()": lambda g: (A.trace(), put((ROW, ROW), g)),
    "a @ b": lambda g: (A @ B, g @ B.T, A.T @ g),
    "a @ b[0]": lambda g: (A @ B[0], np.outer(g, B[0]), put(0, g @ A)),
    "tl.dot(a.view(-1), b.view(-1))": lambda g: (A.ravel() @ B.ravel(), g * B, g * A),
    "tl.outer(a[0], b[0])": lambda g: (np.outer(A[0], B[0]), put(0, g @ B[0]), put(0, A[0] @ g)),
    "tl.einsum('ij,ij->i', a, b)": lambda g: (np.einsum("ij,ij->i", A, B), g[:, None] * B, g[:, None] * A),
    "tl.linalg.solve(spd, b)": lambda g: (y := np.linalg.solve(SPD, B), -np.linalg.solve(SPD.T, g) @ y.T),
    "tl.linalg.inv(spd)": lambda g: (y := np.linalg.inv(SPD), -y.T @ g @ y.T),
    "tl.linalg.slogdet(spd)[1]": lambda g: (np.linalg.slogdet(SPD), g * np.linalg.inv(SPD).T),
    "tl.linalg.cholesky(spd)": lambda g: (y := np.linalg.cholesky(SPD), cholesky_backward(y, g)),
}
# fmt: on


def array_ops(contender, only):
    """Seconds for each op."""
    import tinygrad_lite as tl

    variables = {"a": A, "b": B, "spd": SPD, "near_one": NEAR_ONE}
    names = {name: tl.tensor(array, requires_grad=True) for name, array in variables.items()}
    names |= {"mask": tl.tensor(MASK), "order": tl.tensor(ORDER), "places": tl.tensor(PLACES), "tl": tl}

    def seconds(text, by_hand):
        call = eval(f"lambda: {text}", names)
        g = tl.rand_like(call())

        def ours():
            for name in variables:
                names[name].grad = None
            call().backward(g)

        return best(ours if contender == "tinygrad_lite" else lambda: by_hand(g.numpy()), 7)

    return {text: seconds(text, by_hand) for text, by_hand in OPS.items() if only in text}


def in_own_process(*arguments):
    return json.loads(subprocess.check_output([sys.executable, __file__, *arguments]))


def report_scalars():
    contenders = [name for name in ("tinygrad_lite", "torch", "micrograd") if importlib.util.find_spec(name)]
    times = {name: in_own_process("scalars", "--contender", name) for name in contenders}
    print("| library | µs per op | tinygrad_lite's share of that |\n| --- | --- | --- |")
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e6:.2f} | {times['tinygrad_lite'] / seconds:.2f} |")


def report_arrays(only):
    ours, numpy = (in_own_process("arrays", "--contender", name, "--only", only) for name in ("tinygrad_lite", "numpy"))
    print("| op | ms | ms in NumPy | ratio |\n| --- | --- | --- | --- |")
    for text in sorted(ours, key=lambda text: numpy[text] / ours[text]):
        print(f"| `{text}` | {ours[text] * 1e3:.2f} | {numpy[text] * 1e3:.2f} | {ours[text] / numpy[text]:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["scalars", "arrays"])
    parser.add_argument("--only", default="", help="only the array ops whose text holds this")
    parser.add_argument("--contender", help="measure this one in this process, and print JSON")
    args = parser.parse_args()
    if args.contender:
        scalars = args.benchmark == "scalars"
        print(json.dumps(scalar_chain(args.contender) if scalars else array_ops(args.contender, args.only)))
    elif args.benchmark == "scalars":
        report_scalars()
    else:
        report_arrays(args.only)
