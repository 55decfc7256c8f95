"""The experiment behind `tinygrad-lite dropout`: one network, trained with and without dropout."""

from .presets import PRESETS, Setup
from .training import Run, Score, evaluate, train

__all__ = ["PRESETS", "Run", "Score", "Setup", "evaluate", "train"]
