"""Tools that work on many parameters at once, and on sequences of different lengths."""

from ..dropout import mc_dropout
from . import rnn
from .limits import clip_grad_norm_, clip_grad_value_, get_total_norm, max_norm_
from .vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "get_total_norm",
    "max_norm_",
    "mc_dropout",
    "parameters_to_vector",
    "rnn",
    "vector_to_parameters",
]
