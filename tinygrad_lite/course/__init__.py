"""Build your own engine: five notebooks with stubs (`stages/`), and the checker that they call.

The checker knows no derivative rule. It runs small programs (`cases.py`) on the student's engine and on NumPy
(`trials.py`), and where the gradients differ from nudging it names the likely slip (`slips.py`).
"""

from .checker import Verdict, check
from .notebooks import load

__all__ = ["Verdict", "check", "load"]
