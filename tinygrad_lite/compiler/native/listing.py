"""A program's steps as text, for a reader. It needs neither Numba nor LLVM."""

from __future__ import annotations

from ..program import Program
from .codegen import Writer
from .lower import Lowering
from .sizes import Sources
from .steps import Convolution, Loop, Product


def describe(program: Program) -> str:
    """The steps in order, as one thread would take them, each new kernel with its source."""
    lines: list[str] = []
    numbers: dict[str, int] = {}
    steps = Lowering(program, threads=1).steps
    kernels = iter(Sources().kernels([Writer(step, ()).source() for step in steps if isinstance(step, Loop)]))
    for step in steps:
        if isinstance(step, Loop):
            source = next(kernels).source
            known = source in numbers
            lines.append(f"# kernel {numbers.setdefault(source, len(numbers))} over {step.space}")
            lines += [] if known else [source]
        elif isinstance(step, Product):
            lines.append(f"# BLAS: {step.reads[0].shape} @ {step.reads[1].shape}")
        elif isinstance(step, Convolution):
            lines.append(f"# direct {step.instruction.op.name}: {step.reads[0].shape} with {step.reads[1].shape}")
        else:
            lines.append(f"# NumPy: {step.instruction.op.name}")
    return "\n".join(lines)
