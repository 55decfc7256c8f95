"""tinygrad_lite: the autograd framework that you can see into."""

# ruff: noqa: F405

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from numpy import dtype, finfo, iinfo

from . import autograd, func, linalg
from .compat import accelerator, amp, backends, cuda, jit, random, special, testing, version
from .compat import paths as _paths  # noqa: F401
from .compat.absent import bfloat16, sparse_coo_tensor, spmm
from .compat.amp import GradScaler, autocast
from .compat.hints import (
    get_num_threads,
    set_default_device,
    set_default_tensor_type,
    set_float32_matmul_precision,
    set_num_interop_threads,
    set_num_threads,
    set_printoptions,
    use_deterministic_algorithms,
)
from .engine.dtypes import boolean as bool
from .engine.dtypes import (
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from .engine.size import Size
from .engine.state import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from .engine.tensor import Tensor
from .engine.views import detach
from .func import vmap
from .ops import functions as _functions
from .ops import methods as _methods  # noqa: F401
from .ops.arguments import device
from .ops.compositions import (
    addmm,
    argwhere,
    bincount,
    cartesian_prod,
    cdist,
    cross,
    diff,
    hstack,
    masked_select,
    median,
    nanmean,
    nansum,
    norm,
    ravel,
    std_mean,
    take_along_dim,
    tensordot,
    unique,
    var_mean,
    vstack,
)
from .ops.convert import is_complex, is_floating_point, is_tensor, numel
from .ops.convert import tensor_class as _tensor_class
from .ops.create import (
    arange,
    as_tensor,
    empty,
    empty_like,
    eye,
    from_dlpack,
    from_numpy,
    full,
    full_like,
    linspace,
    logspace,
    meshgrid,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from .ops.einsum import einsum
from .ops.elementwise import (
    abs,
    add,
    addcdiv,
    addcmul,
    allclose,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceil,
    clamp,
    clamp_max,
    clamp_min,
    div,
    eq,
    equal,
    floor,
    floor_divide,
    fmod,
    frac,
    ge,
    gt,
    isclose,
    isfinite,
    isinf,
    isnan,
    le,
    lerp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    nan_to_num,
    ne,
    neg,
    nextafter,
    reciprocal,
    relu,
    remainder,
    round,
    sign,
    square,
    sub,
    true_divide,
    trunc,
    where,
)
from .ops.factors import pinv as pinverse
from .ops.functions import *  # noqa: F403
from .ops.index import (
    gather,
    index_add,
    index_select,
    nonzero,
    pad,
    repeat_interleave,
    scatter,
    scatter_add,
    tril,
    triu,
)
from .ops.inplace import index_copy, index_fill
from .ops.linalg import det, logdet, slogdet
from .ops.linalg import inv as inverse
from .ops.products import bmm, dot, matmul, mm, mv, outer, trace
from .ops.random import (
    Generator,
    bernoulli,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
    set_rng_state,
)
from .ops.reduce import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count_nonzero,
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    softmax,
    std,
    sum,
    var,
)
from .ops.scan import argsort, cumprod, cumsum, prod, sort, topk
from .ops.shape import (
    broadcast_shapes,
    broadcast_tensors,
    cat,
    chunk,
    clone,
    diag,
    diag_embed,
    diagonal,
    flatten,
    flip,
    movedim,
    narrow,
    permute,
    reshape,
    roll,
    select,
    split,
    squeeze,
    stack,
    t,
    tile,
    transpose,
    unbind,
    unflatten,
    unsqueeze,
)
from .ops.shape import expand as broadcast_to
from .ops.statistics import bucketize, histogram, quantile, searchsorted

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
clip, concat, concatenate = clamp, cat, cat
multiply, divide, subtract, swapaxes = mul, div, sub, transpose
moveaxis, swapdims, ger = movedim, transpose, outer
negative, absolute, arcsin, arccos, arctan, arctan2 = neg, abs, asin, acos, atan, atan2
# Memory formats are accepted and make no difference.
contiguous_format, preserve_format, channels_last = "contiguous_format", "preserve_format", "channels_last"
FloatTensor, DoubleTensor = _tensor_class("FloatTensor", float32), _tensor_class("DoubleTensor", float64)
LongTensor, IntTensor = _tensor_class("LongTensor", int64), _tensor_class("IntTensor", int32)
ByteTensor, BoolTensor = _tensor_class("ByteTensor", uint8), _tensor_class("BoolTensor", bool)

# These load on first use, which keeps `import tinygrad_lite` quick.
if TYPE_CHECKING:
    from . import debug, distributed, distributions, nn, onnx, optim, utils, vision, viz
    from .checkpoint import load, save
    from .compat import multiprocessing
    from .compiler import compile
else:
    _FUNCTIONS = {"compile": "compiler", "load": "checkpoint", "save": "checkpoint"}

    def __getattr__(name: str) -> Any:
        if name in _FUNCTIONS:
            return getattr(importlib.import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "Generator", "GradScaler", "IntTensor", "LongTensor",
    "Size", "Tensor", "abs", "absolute", "accelerator", "add", "addcdiv", "addcmul", "addmm", "all", "allclose", "amax",
    "amin", "amp", "any", "arange", "arccos", "arcsin", "arctan", "arctan2", "argmax", "argmin", "argsort", "argwhere",
    "as_tensor", "autocast", "autograd", "backends", "bernoulli", "bfloat16", "bincount", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "bmm", "bool", "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize",
    "cartesian_prod", "cat", "cdist", "ceil", "channels_last", "chunk", "clamp", "clamp_max", "clamp_min", "clip",
    "clone", "compile", "concat", "concatenate", "contiguous_format", "count_nonzero", "cross", "cuda", "cumprod",
    "cumsum", "debug", "default_generator", "det", "detach", "device", "diag", "diag_embed", "diagonal", "diff",
    "distributed", "distributions", "div", "divide", "dot", "double", "dtype", "e", "einsum", "empty", "empty_like",
    "enable_grad", "eq", "equal", "eye", "finfo", "flatten", "flip", "float", "float16", "float32", "float64", "floor",
    "floor_divide", "fmod", "frac", "from_dlpack", "from_numpy", "full", "full_like", "func", "gather", "ge", "ger",
    "get_default_dtype", "get_num_threads", "get_rng_state", "gt", "half", "histogram", "hstack", "iinfo", "index_add",
    "index_copy", "index_fill", "index_select", "inf", "inference_mode", "initial_seed", "int", "int16", "int32",
    "int64", "int8", "inverse", "is_complex", "is_floating_point", "is_grad_enabled", "is_tensor", "isclose",
    "isfinite", "isinf", "isnan", "jit", "le", "lerp", "linalg", "linspace", "load", "log_softmax", "logdet",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "logsumexp", "long", "lt", "manual_seed",
    "masked_fill", "masked_select", "matmul", "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mm",
    "moveaxis", "movedim", "mul", "multinomial", "multiply", "multiprocessing", "mv", "nan", "nan_to_num", "nanmean",
    "nansum", "narrow", "ne", "neg", "negative", "nextafter", "nn", "no_grad", "nonzero", "norm", "normal", "numel",
    "ones", "ones_like", "onnx", "optim", "outer", "pad", "permute", "pi", "pinverse", "preserve_format", "prod",
    "promote_types", "quantile", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "random",
    "randperm", "ravel", "reciprocal", "relu", "remainder", "repeat_interleave", "reshape", "roll", "round", "save",
    "scatter", "scatter_add", "searchsorted", "select", "set_default_device", "set_default_dtype",
    "set_default_tensor_type", "set_float32_matmul_precision", "set_grad_enabled", "set_num_interop_threads",
    "set_num_threads", "set_printoptions", "set_rng_state", "short", "sign", "slogdet", "softmax", "sort",
    "sparse_coo_tensor", "special", "split", "spmm", "square", "squeeze", "stack", "std", "std_mean", "sub", "subtract",
    "sum", "swapaxes", "swapdims", "t", "take_along_dim", "tensor", "tensordot", "testing", "tile", "topk", "trace",
    "transpose", "tril", "triu", "true_divide", "trunc", "uint8", "unbind", "unflatten", "unique", "unsqueeze",
    "use_deterministic_algorithms", "utils", "var", "var_mean", "version", "vision", "viz", "vmap", "vstack", "where",
    "zeros", "zeros_like",
]  # fmt: skip
__all__ += _functions.PUBLIC  # being computed, it also makes pyright take the names of the `*` above as exported
