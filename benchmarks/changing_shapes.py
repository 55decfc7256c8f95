"""Is compiling ever a bad idea? `python benchmarks/changing_shapes.py` gives functions sizes that keep changing.

Each is called with the same sizes eagerly and compiled, from an empty cache. The first compile is the time that one
fixed size takes to get under way, in a process of its own.
"""

import argparse
import json
import random
import tempfile
import time

from steps import in_own_process, print_row
from workloads import layers, training

import tinygrad_lite as tl
from tinygrad_lite import nn


def arithmetic():
    def function(x):
        for _ in range(10):
            x = (x * 0.9 + 0.1).tanh()
        return x.sum()

    return function, lambda size: (tl.rand(size),)


def step():
    function, _ = training(tl, layers(nn, (20, 50, 50, 5), nn.ReLU, 0.1), "adam", None, None)
    return function, lambda size: (tl.randn(size, 20), tl.randint(5, (size,)))


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64).eval().requires_grad_(False)
    return layer, lambda size: (tl.randn(size // 8 + 1, 2, 32),)


FUNCTIONS = {"arithmetic": arithmetic, "step": step, "transformer": transformer}
SIZES = {
    "one": lambda call: 100,
    "20 at random": lambda call: 8 * random.randrange(1, 21),
    "1,000 at random": lambda call: random.randrange(1, 1001),
    "each 10 times": lambda call: 2 + 8 * (call // 10) % 997,
}


def measure(name, contender, sizes, calls):
    random.seed(0)
    function, inputs = FUNCTIONS[name]()
    function, total = tl.compile(function) if "compile" in contender else function, 0
    for call in range(calls):
        arguments, start = inputs(SIZES[sizes](call)), time.perf_counter()
        function(*arguments)
        total += time.perf_counter() - start
    return total


def seconds(name, contender, sizes, calls):
    with tempfile.TemporaryDirectory() as cache:
        options = ["--sizes", sizes, "--calls", str(calls)]
        return in_own_process(__file__, name, contender, options, {"TINYGRAD_LITE_CACHE": cache})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("functions", nargs="*", default=list(FUNCTIONS), help=", ".join(FUNCTIONS))
parser.add_argument("--calls", type=int, default=10_000)
parser.add_argument("--sizes", help=argparse.SUPPRESS)
parser.add_argument("--inside", help=argparse.SUPPRESS)
args = parser.parse_args()
if args.inside:
    print(json.dumps(measure(args.functions[0], args.inside, args.sizes, args.calls)))
else:
    print_row(["function", "sizes", "eager", "compiled", "first compile", "the rest, as a share of eager"], head=True)
    for name in args.functions:
        first = seconds(name, "tl.compile", "one", 10)
        for sizes in list(SIZES)[1:]:
            eager, compiled = (seconds(name, contender, sizes, args.calls) for contender in ("tl", "tl.compile"))
            print_row(
                [name, sizes, *[f"{x:.2f} s" for x in (eager, compiled, first)], f"{(compiled - first) / eager:.2f}"]
            )
