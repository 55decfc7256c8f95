"""Time whole steps beside PyTorch and JAX: `python benchmarks/steps.py [workload ...]`.

Each contender runs in a process of its own, with all the machine's cores. The contenders take turns, so that a slow
spell of the machine hits them alike, and each gets the best of its rounds' medians.
"""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from workloads import OTHER_SHAPES, WORKLOADS

ALL = WORKLOADS | OTHER_SHAPES
PEERS = ("torch", "torch.compile", "torch.compile:loss", "jax.jit", "jax.jit:sync")
OURS = ("tl", "tl.compile", "tl.compile:loss")


def prepare(name, contender):
    workload = ALL[name]
    if contender.startswith("jax"):
        os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = str(not contender.endswith(":sync"))
        import jax_workloads

        return getattr(jax_workloads, workload.func.__name__)(**workload.keywords)
    if contender.startswith("torch"):
        import torch

        torch.set_flush_denormal(True)
        compile = torch.compile
    else:
        import tinygrad_lite as torch

        compile = torch.compile(fullgraph=True)
    torch.manual_seed(0)
    step, arguments = workload(torch)
    if contender.endswith(":loss"):
        return step.with_compiled_loss(compile), arguments
    return compile(step) if "compile" in contender else step, arguments


def measure(name, contender, seconds):
    """In the contender's own process: the median step, the time that the first five take, and the peak memory."""
    step, arguments = prepare(name, contender)

    def timed():
        start = time.perf_counter()
        result = step(*arguments)
        (result[0] if isinstance(result, tuple) else result).item()
        return time.perf_counter() - start

    first = sum(timed() for _ in range(5))
    for duration in (seconds / 2, seconds):  # the first pass only warms up
        times, end = [], time.perf_counter() + duration
        while time.perf_counter() < end or len(times) < 10:
            times.append(timed())
    return {"step": statistics.median(times), "first": first, "memory": peak_megabytes()}


def plain_environment():
    """Without two variables that pin OpenBLAS to older, slower kernels on some machines."""
    return {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_own_process(script, name, contender, options, variables):
    """What the script measures with `--inside`, or None for a peer that refuses the work."""
    command = [sys.executable, script, name, "--inside", contender, *options]
    done = subprocess.run(command, env=plain_environment() | variables, capture_output=True, text=True)
    if done.returncode and contender in OURS:
        sys.exit(done.stderr)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def compare(name, contenders, rounds, seconds):
    trains = ALL[name].func.__name__ not in ("per_sample", "inference")
    runs = {contender: [] for contender in contenders if trains or not contender.endswith(":loss")}
    with tempfile.TemporaryDirectory() as cache:  # the first round compiles, and the others find the cache
        for _ in range(rounds):
            for contender, found in runs.items():
                if None not in found:
                    variables = {"TINYGRAD_LITE_CACHE": f"{cache}/{contender}"}
                    found.append(in_own_process(__file__, name, contender, ["--seconds", str(seconds)], variables))
    return {contender: found for contender, found in runs.items() if None not in found}


def duration(seconds):
    return "–" if seconds is None else f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def speed_row(name, runs):
    best = {contender: min(run["step"] for run in found) for contender, found in runs.items()}
    compiled, jitted = (min((best[c] for c in best if c.startswith(p)), default=None) for p in ("torch.compile", "jax"))
    fastest = min((best[c] for c in best if c in PEERS), default=None)
    times = best.get("torch"), compiled, jitted, best.get("tl"), best.get("tl.compile")
    ratios = [(fastest, best.get("tl.compile")), (best.get("torch"), best.get("tl"))]
    return [name, *map(duration, times), *[f"{a / b:.2f}×" if a and b else "–" for a, b in ratios]]


def cost_row(name, runs):
    firsts = [f"{run['first']:.2f} s" for run in runs.get("tl.compile", [])]
    peaks = [f"{runs[c][-1]['memory']:.0f} MB" if c in runs else "–" for c in ("torch", "tl", "tl.compile")]
    cold = f"{runs['tl.compile'][0]['memory']:.0f} MB" if firsts else "–"
    outside = min((run["step"] for run in runs.get("tl.compile:loss", [])), default=None)
    return [name, duration(outside), *(firsts + ["–", "–"])[:2], *peaks, cold]


def print_row(cells, head=False):
    print("| " + " | ".join(cells) + " |" + ("\n" + "| --- " * len(cells) + "|" if head else ""), flush=True)


def hardware():
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next(
        (line.split(": ")[1] for line in info.splitlines() if line.startswith("model name")), platform.processor()
    )
    packages = ", ".join(f"{package} {version(package)}" for package in ("numpy", "scipy", "numba", "torch", "jax"))
    machine = f"{name}, {os.cpu_count()} cores{', AVX-512' if 'avx512f' in info else ''}"
    return f"{machine}; Python {platform.python_version()}, {packages}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ALL), help=", ".join(ALL))
    parser.add_argument("--only", nargs="+", default=PEERS + OURS, choices=PEERS + OURS, help="contenders")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each round times a contender")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return print(json.dumps(measure(args.workloads[0], args.inside, args.seconds)))
    print(hardware(), end="\n\n")
    columns = "workload", "PyTorch", "torch.compile", "jax.jit", "ours, eager", "tl.compile"
    print_row([*columns, "compiled against the best peer", "eager against PyTorch"], head=True)
    results = {}
    for name in args.workloads:
        results[name] = compare(name, args.only, args.rounds, args.seconds)
        print_row(speed_row(name, results[name]))
    print()
    columns = (
        "workload",
        "step with backward() outside",
        "first five calls",
        "with the disk cache",
        "peak memory: PyTorch",
    )
    print_row([*columns, "ours, eager", "compiled, from the cache", "compiled afresh"], head=True)
    for name, runs in results.items():
        print_row(cost_row(name, runs))
    return None


if __name__ == "__main__":
    main()
