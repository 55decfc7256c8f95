"""Compare settings for `--preset paper` on 10,000 held-out training digits. The test set is never scored.

python scripts/tune_paper.py --data MNIST_FOLDER max_norm=2.0 max_norm=1.0 lr=0.2,label_smoothing=0.1
"""

import argparse
import ast
from dataclasses import replace

from tinygrad_lite import datasets, experiments

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("trials", nargs="+", help="changes to the preset, as name=value,name=value")
parser.add_argument("--data", help="MNIST on disk; without it, MNIST is downloaded")
parser.add_argument("--steps", type=int, default=15_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--eager", action="store_true")
args = parser.parse_args()

data = datasets.mnist(args.data, download=args.data is None).holding_out(10_000)
for trial in args.trials:
    changes = {name: ast.literal_eval(value) for name, value in (pair.split("=") for pair in trial.split(","))}
    setup = replace(experiments.PRESETS["paper"], **{"steps": args.steps, "measurements": 5} | changes)
    run = experiments.train(setup, data, seed=args.seed, compiled=not args.eager)
    errors = " ".join(f"{1 - score.accuracy:.2%}" for score in run.test)
    print(f"{trial}: held-out error on the way {errors}; training error {1 - run.train[-1].accuracy:.2%}", flush=True)
