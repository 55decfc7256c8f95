"""`tinygrad-lite dropout`: its options, and the job from data to report."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import datasets
from ..engine.tensor import Tensor
from .comparison import RATES, compare, held_out
from .presets import FOR_TABLES, PRESETS, Setup
from .training import Run, train_network

MOST_WEIGHTS = 200_000_000


class Data(NamedTuple):
    """Pairs of inputs and labels. Only a study has `validation`."""

    train: Sequence[Tensor]
    test: Sequence[Tensor]
    validation: Sequence[Tensor] | None
    classes: list[str]
    notes: list[str]


def _number(kind: Callable[[str], float], low: float, high: float, rule: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) < high:
            raise argparse.ArgumentTypeError(f"must be {rule}, not {text}")
        return kind(text)

    return number


def _several(one: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    def numbers(text: str) -> tuple[float, ...]:
        return tuple(map(one, text.split(",")))

    return numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options. Those that default to None leave the preset as it is."""
    share, count = _number(float, 0, 1, "at least 0 and below 1"), _number(int, 1, 2**31, "a positive count")
    add = parser.add_argument
    add("--preset", choices=PRESETS, help="the network and its training (default for digits: quick)")
    add("--out", type=Path, default=Path("dropout-results"), metavar="DIR", help="default: dropout-results")
    add("--seed", type=int, default=0, help="fixes the first weights, the batches and the masks (default: 0)")
    add("--seeds", type=count, metavar="N", help="make a study, with N runs at each rate (default in a study: 3)")
    add("--eager", action="store_true", help="do not compile the training step")
    add("--p", type=_several(share), help="the share of hidden units to drop; several, as in 0.1,0.5, make a study")
    add("--p-input", type=share, metavar="P", help="the share of inputs to drop")
    add("--mask", choices=("bernoulli", "exact", "gaussian"), help="how the mask is drawn")
    add("--scale", choices=("train", "eval"), help="when to make up for the dropped units")
    add("--hidden", type=_several(count), metavar="N,N", help="the widths of the hidden layers")
    add("--lr", type=_number(float, math.ulp(0), math.inf, "above 0"), help="the learning rate")
    add("--steps", type=count, metavar="N", help="train for this many batches")
    add("--train-size", type=count, metavar="N", help="train on only N samples")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--data", metavar="PATH", help="a CSV table; or MNIST or Fashion-MNIST, as a folder of IDX files or an .npz")
    source("--download", action="store_true", help="fetch MNIST into your cache, once, and use it")
    add("--target", metavar="COLUMN", help="the table's column of labels")
    add("--ignore", metavar="COLUMN", action="append", default=[], help="a column to leave out; may be repeated")


def _check(args: argparse.Namespace) -> None:
    is_table = args.data is not None and Path(args.data).suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xls")
    faults = {
        "a Gaussian mask has mean 1 and nothing to rescale; leave out --scale eval": (
            (args.mask, args.scale) == ("gaussian", "eval")
        ),
        "--preset paper needs all of MNIST; add --download or --data PATH": (
            args.preset == "paper" and args.data is None and not args.download
        ),
        "a table needs both --data FILE and --target COLUMN, which names its labels": (
            bool(is_table or args.ignore) if args.target is None else args.data is None
        ),
    }
    for message, found in faults.items():
        if found:
            raise argparse.ArgumentError(None, message)


def _setup(args: argparse.Namespace) -> Setup:
    preset = FOR_TABLES if args.target is not None and args.preset is None else PRESETS[args.preset or "quick"]
    chosen = {name: getattr(args, name) for name in ("mask", "scale", "steps", "train_size", "hidden", "lr")}
    chosen |= {"p": args.p and max(args.p), "input_p": args.p_input}
    setup = replace(preset, **{name: value for name, value in chosen.items() if value is not None})
    if setup.p == 0 and args.p_input is None:  # no dropout means none on the input either
        setup = replace(setup, input_p=0.0)
    return setup if args.steps is None else replace(setup, epochs=None)


def _first(count: int | None, samples: Sequence[Tensor]) -> Sequence[Tensor]:
    if count is not None and count > len(samples[1]):
        raise datasets.DataError(f"{count:,} training samples are needed, and the data has {len(samples[1]):,}")
    return [tensor[:count].clone() for tensor in samples]


def _data(args: argparse.Namespace, size: int | None) -> Data:
    if args.target is not None:
        table = datasets.read_table(args.data, args.target, ignore=args.ignore, seed=args.seed, train_size=size)
        return Data(table.train, table.test, table.validation, table.classes, table.notes)
    digits, classes = datasets.mnist(args.data, args.download), list("0123456789")
    train = _first(size, digits.train)
    if args.seeds is None and len(args.p or ()) < 2:
        return Data(train, digits.test, None, classes, [])
    train, validation = held_out(train, args.seed)
    return Data(train, digits.test, validation, classes, [])


def _introduction(setup: Setup, data: Data, rates: Sequence[float], unit: str) -> str:
    widths = (setup.inputs, *setup.hidden, setup.classes)
    if sum(a * b for a, b in itertools.pairwise(widths)) > MOST_WEIGHTS:
        raise argparse.ArgumentError(None, f"--hidden makes a network of over {MOST_WEIGHTS:,} weights")
    steps, without = (setup.length(variant, len(data.train[1])) for variant in ("with", "without"))
    shorter = "" if without == steps else f" ({without:,} without dropout)"
    validation = "" if data.validation is None else f", {len(data.validation[1]):,} validation"
    return (
        f"Network {'-'.join(map(str, widths))}, {len(data.train[1]):,} training{validation} and "
        f"{len(data.test[1]):,} test {unit}, {steps:,} steps of {setup.batch_size}{shorter}.\n"
        f"Dropout {', '.join(f'{p:g}' for p in rates)} on hidden units and {setup.input_p:g} on the input "
        f"(mask={setup.mask}, scale={setup.scale})."
    )


def run(args: argparse.Namespace) -> None:
    """Train with and without dropout, print the comparison, and write it to `args.out`."""
    _check(args)
    setup = _setup(args)
    data = _data(args, setup.train_size)
    setup = replace(setup, inputs=data.train[0].shape[1], classes=len(data.classes))
    rates = sorted(set(args.p or (RATES if args.target is not None else [setup.p])))
    if len(rates) > 1 and not args.p_input:  # the rate 0 is the run without dropout
        rates = [rate for rate in rates if rate]
    if data.validation is not None:  # in a study, only the dropout differs between runs
        setup = replace(setup, steps_without=None, with_mistake=False)
    introduction = _introduction(setup, data, rates, "images" if args.target is None else "rows")
    out = args.out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # find out now, not after the training, if it cannot be written

    compiled = not args.eager and importlib.util.find_spec("numba") is not None
    hint = "" if args.eager else " With the jit extra (Numba) installed, it would be compiled."
    how = "Running compiled, with Numba." if compiled else f"Running eagerly.{hint}"
    print(*data.notes, introduction, how, sep="\n", flush=True)
    settings: dict[str, Any] = asdict(setup) | {"steps": setup.length("with", len(data.train[1])), "compiled": compiled}
    settings |= {"train_size": len(data.train[1]), "data": args.data, "target": args.target, "labels": data.classes}

    def one_run(variant: str, seed: int, rate: float = setup.p) -> Run:
        parts = data.train, data.test, data.validation
        return train_network(replace(setup, p=rate), variant, *parts, seed=seed, compiled=compiled)

    if data.validation is None:
        variants = ["without", "with", "mistake"] if setup.with_mistake else ["without", "with"]
        runs = {variant: one_run(variant, args.seed) for variant in variants}
        written, model = _report_runs(runs, settings | {"seeds": [args.seed]}, out), runs["with"].model
    else:
        seeds = range(args.seed, args.seed + (args.seeds or 3))
        study = compare(
            lambda p, seed: one_run("without" if p is None else "with", seed, p or 0), rates, seeds, **settings
        )
        print(f"\n{study}\n")
        study.save(out)
        written, model = "results.json, rates.png, curves.png", study.by_rate[study.rate][0].model

    from .report import save_graph

    batch = [tensor[: setup.batch_size].clone() for tensor in data.train]
    graph = save_graph(model, batch, out / "graph.svg", are_images=args.target is None)
    print(f"Wrote {written} and {graph.name} to {out}")


def _report_runs(runs: dict[str, Run], settings: dict[str, Any], out: Path) -> str:
    from . import report  # matplotlib takes a while to load

    print(f"\n{report.table(runs)}\n")
    report.save_json(report.results({variant: [run] for variant, run in runs.items()}, settings), out / "results.json")
    report.save_curves({variant: [run] for variant, run in runs.items()}, out / "curves.png")
    return "results.json, curves.png"
