"""Answers to "why is it not learning?", "why NaN?" and "why no gradient?". Asking changes no result.

One pass, in `check`, `explain_nan` and `explain_grad`:

- `scene.py`      the models, and a trace of the pass
- `mistakes.py`, `mixing.py`   what is wrong with the program
- `sizes.py`, `units.py`, `nan.py`   what is wrong with the numbers
- `gradient.py`, `blocked.py`  why one gradient is missing, or is zero

A whole loop, in `watch` (`run.py`):

- `listener.py`, `watcher.py`     how steps are seen; `pacing.py` says which get a close look
- `rehearsals.py`, `replays.py`   the same for compiled steps
- `examiner.py`   what is kept of them, with `updates.py`, `modes.py` and `curves.py` for what only time shows
- `page.py`       the page
"""

from .check import check
from .gradient import explain_grad
from .nan import explain_nan
from .report import Report
from .run import Run, watch, watching

__all__ = ["Report", "Run", "check", "explain_grad", "explain_nan", "watch", "watching"]
