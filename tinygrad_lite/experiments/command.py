"""`tinygrad-lite dropout`: its options, and the job from data to report."""

from __future__ import annotations

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import datasets
from .presets import PRESETS, Setup
from .training import train


def _number(kind: Callable[[str], float], low: float, high: float, rule: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) < high:
            raise argparse.ArgumentTypeError(f"must be {rule}, not {text}")
        return kind(text)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options. Those that default to None leave the preset as it is."""
    share, count = _number(float, 0, 1, "at least 0 and below 1"), _number(int, 1, 2**31, "a positive count")
    add = parser.add_argument
    add("--preset", choices=PRESETS, default="quick", help="the network and its training (default: quick)")
    add("--out", type=Path, default=Path("dropout-results"), metavar="DIR", help="default: dropout-results")
    add("--seed", type=int, default=0, help="fixes the first weights, the batches and the masks (default: 0)")
    add("--eager", action="store_true", help="do not compile the training step")
    add("--p", type=share, help="the share of hidden units to drop")
    add("--mask", choices=("bernoulli", "exact", "gaussian"), help="how the mask is drawn")
    add("--scale", choices=("train", "eval"), help="when to make up for the dropped units")
    add("--steps", type=count, metavar="N", help="train for this many batches")
    add("--train-size", type=count, metavar="N", help="train on only the first N digits")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--data", metavar="PATH", help="MNIST or Fashion-MNIST: a folder of IDX files, or mnist.npz")
    source("--download", action="store_true", help="fetch MNIST into your cache, once, and use it")


def _setup(args: argparse.Namespace) -> Setup:
    chosen = {name: getattr(args, name) for name in ("p", "mask", "scale", "steps", "train_size")}
    setup = replace(PRESETS[args.preset], **{name: value for name, value in chosen.items() if value is not None})
    if (setup.mask, setup.scale) == ("gaussian", "eval"):
        raise argparse.ArgumentError(None, "a Gaussian mask has mean 1 and nothing to rescale; leave out --scale eval")
    if args.preset == "paper" and args.data is None and not args.download:
        raise argparse.ArgumentError(None, "--preset paper needs all of MNIST; add --download or --data PATH")
    return setup if args.steps is None else replace(setup, epochs=None)


def _introduction(setup: Setup, data: datasets.Splits) -> str:
    train_size, test_size = setup.train_size or len(data.train.labels), len(data.test.labels)
    if train_size > len(data.train.labels):
        raise datasets.DataError(
            f"{train_size:,} training digits are needed, and the data has {len(data.train.labels):,}"
        )
    steps, without = setup.length("with", train_size), setup.length("without", train_size)
    widths = "-".join(map(str, (784, *setup.hidden, 10)))
    shorter = "" if without == steps else f" ({without:,} without dropout)"
    return (
        f"Network {widths}, {train_size:,} training and {test_size:,} test images, "
        f"{steps:,} steps of {setup.batch_size}{shorter}.\n"
        f"Dropout {setup.p:g} on hidden units and {setup.input_p:g} on the input "
        f"(mask={setup.mask}, scale={setup.scale})."
    )


def run(args: argparse.Namespace) -> None:
    """Train with and without dropout, print the comparison, and write it to `args.out`."""
    setup = _setup(args)
    data = datasets.mnist(args.data, args.download)
    introduction = _introduction(setup, data)
    out = args.out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # find out now, not after the training, if it cannot be written

    compiled = not args.eager and importlib.util.find_spec("numba") is not None
    hint = "" if args.eager else " With the jit extra (Numba) installed, it would be compiled."
    print(
        introduction, "Running compiled, with Numba." if compiled else f"Running eagerly.{hint}", sep="\n", flush=True
    )
    variants = ["without", "with", "mistake"] if setup.with_mistake else ["without", "with"]
    runs = {variant: train(setup, data, variant, args.seed, compiled) for variant in variants}

    from . import report  # matplotlib takes a while to load

    print(f"\n{report.table(runs)}\n")
    report.save_results(runs, out / "results.json")
    report.save_curves(runs, out / "curves.png")
    graph = report.save_graph(runs["with"].model, data.train.rows(0, setup.batch_size), out / "graph.svg")
    print(f"Wrote results.json, curves.png and {graph.name} to {out}")
