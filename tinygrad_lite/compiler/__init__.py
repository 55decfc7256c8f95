"""`compile`: record what a function does once, and replay it as a few native loops.

Follow one training step through the files in this order:

1. `compiled.py`   decides on each call: replay, record, or just run
2. `record.py`     writes the step's ops down as a flat Program (`program.py`)
3. `capture/`      finds the Python state that the step read, and guards it
4. `simplify.py`   breaks up composed ops, folds constants, drops repeats and dead code
5. `native/`       fuses the ops into kernels, plans their memory, and has Numba compile them

The compiler knows no calculus: the backward pass was recorded as ordinary ops.
"""

from .compiled import Compiled, CompileError, CompileWarning, compile

__all__ = ["CompileError", "CompileWarning", "Compiled", "compile"]
