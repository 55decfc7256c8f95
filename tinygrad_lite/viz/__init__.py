"""Pictures of computations. They read graphs and never change them.

From a computation to its picture:

1. `trace.py`, `recorder.py`     the values, from a tensor's graph or by running a function (`restore.py` undoes that)
2. `names.py`, `formulas.py`     what to call them, and how to write an op or its derivative
3. `statements.py`               one line for each value worth showing
4. `fold.py`, `repeats.py`       lines into boxes
5. `diagram.py`, `dot.py`        boxes into DOT, which `picture.py` renders

`stepping.py` and `page/` tell the backward pass, and `faults.py` finds where a NaN began.
"""

from ..recording.subjects import Recording
from .drawing import draw
from .network import draw_network
from .picture import Picture, RendererMissing
from .stepping import Step, Steps, steps

__all__ = ["Picture", "Recording", "RendererMissing", "Step", "Steps", "draw", "draw_network", "steps"]
