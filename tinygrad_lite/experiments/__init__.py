"""What `tinygrad-lite dropout` runs: one network trained with and without dropout, and a study of several rates."""

from .comparison import Study, study
from .presets import PRESETS, Setup
from .training import Run, Score, evaluate, train

__all__ = ["PRESETS", "Run", "Score", "Setup", "Study", "evaluate", "study", "train"]
