"""`compile`: record what a function does once, and replay it as a few native loops.

Follow one training step through the files in this order:

1. `compiled.py`   decides on each call: replay (`shelf.py`), record (`budget.py`), or run in `pieces.py`
                   and `stretches.py`
2. `record.py`     writes the step's ops down as a flat Program (`program.py`)
3. `capture/`      finds the Python state that the step read, and guards it
4. `simplify.py`   breaks up composed ops, folds constants, drops repeats and dead code
5. `backend.py`    runs the result, without copying `large.py` inputs
6. `native/`       fuses the ops into kernels, plans their memory, and has Numba compile them

The compiler knows no calculus: the backward pass was recorded as ordinary ops.
"""

from .compiled import Compiled, compile, in_pieces
from .errors import CompileError, CompileWarning

__all__ = ["CompileError", "CompileWarning", "Compiled", "compile", "in_pieces"]
