"""Plant failures in four models, and count what `debug.check` and `debug.watch` name: `python benchmarks/diagnosis.py`.

A hit has the planted cause as its first finding. A false alarm is any finding in a run that has nothing wrong.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from debug.planted import FAILURES, MODELS, ON_PURPOSE, Case, interpreted

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plants", nargs="*", default=[*FAILURES, *ON_PURPOSE])
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--only", nargs="+", default=["check", "watch", "compiled"])
args = parser.parse_args()

WAYS = {
    "check": Case.check,
    "watch": lambda case: case.watch(args.steps).findings,
    "compiled": lambda case: case.watch(args.steps, interpreted).findings,
}

print("| planted | cause | " + " | ".join(args.only) + " |\n" + "| --- " * (2 + len(args.only)) + "|")
for plant in args.plants:
    cause, in_one_pass = FAILURES.get(plant, (None, True))
    cells, wrong = [], []
    for way in args.only:
        cases = [(kind, seed) for kind in MODELS for seed in range(args.seeds) if in_one_pass or way != "check"]
        found = {(kind, seed): [each.cause for each in WAYS[way](Case(kind, plant, seed))] for kind, seed in cases}
        misses = {case: causes for case, causes in found.items() if (causes or [None])[0] != cause}
        cells.append(f"{len(cases) - len(misses)} of {len(cases)}" if cases else "–")
        wrong += [f"{way}, {kind}, seed {seed}: {causes}" for (kind, seed), causes in misses.items()]
    print(f"| {plant} | {cause or 'none'} | {' | '.join(cells)} |", flush=True)
    print(*[f"    {line}\n" for line in wrong], sep="", end="", file=sys.stderr)
