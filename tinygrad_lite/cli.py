"""The command line: `tinygrad-lite`, or `python -m tinygrad_lite`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import __version__
from .course import command as course
from .datasets import DataError
from .experiments import command as dropout
from .runner import command as run
from .viz import command as explain

COMMANDS = {
    "course": (course, "Build your own autodiff engine: write five notebooks with stubs, or check a student's."),
    "dropout": (dropout, "Does dropout help, and at what rate? Train with and without it, on digits or on your table."),
    "explain": (explain, "Draw the graph of an expression, and work through its backward pass."),
    "run": (run, "Run a PyTorch script on this library, with no edit, and look inside it."),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, without the usage."""
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    parser = Parser(
        prog="tinygrad-lite", description="The autograd framework that you can see into.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"tinygrad-lite {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command")
    for name, (module, summary) in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=module is not run)
        )
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    try:
        return COMMANDS[args.command][0].run(args) or 0
    except (argparse.ArgumentError, DataError, OSError) as error:
        print(f"{parser.prog} {args.command}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, argparse.ArgumentError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
