"""Pictures of computations. They read graphs and never change them.

From a trace (see `recording/`) to its picture:

1. `statements.py`              one line for each value worth showing; `naming.py` names them
2. `outline.py`, `repeats.py`   the lines as a tree of calls and loops
3. `fold.py`, `diagram.py`      which of those are open, and the boxes and arrows that this gives
4. `dot.py`, `text.py`          the diagram as DOT, which `picture.py` renders, or as a table

And to its backward pass:

1. `formulas.py`                an op's own rule, run on symbols; `opening.py` goes into an op
2. `notation.py`, `latex.py`    a formula as Python, which `evaluating.py` runs, and as LaTeX
3. `chain.py`, `stepping.py`    the steps

`page/` is the explorer, which shows both. `faults.py` finds where a NaN began.
"""

from ..recording.subjects import Recording
from .chain import Step
from .drawing import draw
from .network import draw_network
from .page import Explorer
from .picture import Picture, RendererMissing
from .stepping import Steps, steps
from .summarizing import Summary, SummaryRow, summary

__all__ = [
    "Explorer",
    "Picture",
    "Recording",
    "RendererMissing",
    "Step",
    "Steps",
    "Summary",
    "SummaryRow",
    "draw",
    "draw_network",
    "steps",
    "summary",
]
