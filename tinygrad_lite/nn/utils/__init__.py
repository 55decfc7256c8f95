"""Tools that work on whole models, on their weights, and on sequences of different lengths."""

from ..monte_carlo import mc_dropout
from . import parametrizations, parametrize, rnn
from .limits import clip_grad_norm_, clip_grad_value_, get_total_norm, max_norm_
from .normed import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from .vectors import parameters_to_vector, vector_to_parameters

clip_grad_norm = clip_grad_norm_  # the older name

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "get_total_norm",
    "max_norm_",
    "mc_dropout",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
