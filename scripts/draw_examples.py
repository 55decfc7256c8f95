"""Run the examples and the dropout experiment in full, and put their pictures in docs/images.

python scripts/draw_examples.py --data MNIST_FOLDER [NAME ...]
"""

import argparse
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from tinygrad_lite import cli

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
EXAMPLES, PRESETS = ("moons", "custom_op", "pinn", "mc_dropout", "dropout_masks", "cnn"), ("quick", "small")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("names", nargs="*", default=EXAMPLES + PRESETS, help="examples or presets; by default, all")
parser.add_argument("--data", help="MNIST on disk; without it, MNIST is downloaded")
args = parser.parse_args()
mnist = ["--data", args.data] if args.data else ["--download"]

for name in args.names:
    if name in EXAMPLES:
        sys.argv = [name, "--out", str(IMAGES / f"{name}.png"), *(mnist if name == "cnn" else [])]
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        continue
    with tempfile.TemporaryDirectory() as out:
        if status := cli.main(["dropout", "--preset", name, "--out", out, *([] if name == "quick" else mnist)]):
            sys.exit(status)
        shutil.copy(Path(out, "curves.png"), IMAGES / f"dropout_{name}.png")
        if name == "quick":
            shutil.copy(Path(out, "graph.svg"), IMAGES / "dropout_graph.svg")
