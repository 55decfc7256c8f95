"""What `debug.watch` adds to a training loop, eager and compiled: `python benchmarks/watching.py [workload ...]`.

Two copies of a model train in turns, one of them watched from its first step, so that a slow spell of the machine hits
both alike. The early steps are sampled densely, so the cost is given for the whole run and for its second half.
"""

import argparse
import time
from contextlib import nullcontext

from workloads import WORKLOADS

import tinygrad_lite as tl
from tinygrad_lite import debug

TURNS = 20


def prepared(name, compiled):
    tl.manual_seed(0)
    step, arguments = WORKLOADS[name](tl)
    step = tl.compile(step) if compiled else step
    for _ in range(5):
        step(*arguments)
    return step, arguments


def seconds(step, arguments, steps, context):
    start = time.perf_counter()
    with context:
        for _ in range(steps):
            step(*arguments).item()
    return time.perf_counter() - start


def row(name, compiled, duration):
    plain, watched, run = prepared(name, compiled), prepared(name, compiled), debug.watch()
    steps = max(round(duration / TURNS * 20 / seconds(*prepared(name, compiled), 20, nullcontext())), 1)
    turns = [(seconds(*plain, steps, nullcontext()), seconds(*watched, steps, run)) for _ in range(TURNS)]
    costs = [sum(b for _, b in some) / sum(a for a, _ in some) - 1 for some in (turns, turns[TURNS // 2 :])]
    each = sum(a for a, _ in turns) / (TURNS * steps)
    cells = [name, "compiled" if compiled else "eager", f"{each * 1e6:,.0f} µs", f"{run.steps:,}"]
    return [*cells, *[f"{cost:+.1%}" for cost in costs]]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workloads", nargs="*", default=["tiny", "small", "cnn", "lstm", "gpt"], help=", ".join(WORKLOADS))
parser.add_argument("--seconds", type=float, default=2.5, help="how long each unwatched loop runs")
args = parser.parse_args()
print("| workload | how | step | steps | cost, whole run | second half |\n" + "| --- " * 6 + "|")
for workload in args.workloads:
    for how in (False, True):
        print("| " + " | ".join(row(workload, how, args.seconds)) + " |", flush=True)
