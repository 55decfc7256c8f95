"""An op without a row in the table fails here."""

import inspect

from table import COVERED, checks, primitives, rows, sample

import tinygrad_lite as tl

# These return no tensor, or are settings. tests/ops/test_idioms.py and test_random_numbers.py test them.
NOT_OPS = {
    *("allclose", "equal", "broadcast_shapes", "numel", "size", "dim", "element_size", "item", "tolist", "numpy"),
    *("is_tensor", "is_floating_point", "is_contiguous", "promote_types", "get_default_dtype", "set_default_dtype"),
    *("manual_seed", "initial_seed", "get_rng_state", "set_rng_state", "is_grad_enabled", "inference_mode"),
    *("backward", "register_hook", "retain_grad", "requires_grad_", "type", "vmap"),
    *("cpu", "cuda", "pin_memory", "to_sparse"),
    *("is_complex", "get_num_threads", "set_default_device", "set_printoptions"),
    *("get_device", "set_default_tensor_type"),
    # tests/ops/test_ported_scripts.py tests these.
    *("squeeze_", "unsqueeze_", "transpose_", "t_", "new"),
    *("set_num_threads", "set_float32_matmul_precision", "use_deterministic_algorithms"),
}


def public_functions():
    """For each public function or method, all its names."""
    names = {}
    for prefix, namespace in ("", tl), ("", tl.Tensor), ("linalg.", tl.linalg):
        for name, value in vars(namespace).items():
            if inspect.isfunction(value) and not name.startswith("_"):
                names.setdefault(value, set()).add(prefix + name)
    return names.values()


def test_every_public_function_has_a_row():
    rows()
    assert [names for names in public_functions() if not names & (COVERED | NOT_OPS)] == []


def test_every_primitive_runs_in_some_row():
    seen = {op for name in rows() for case in sample(name, 3) for op in checks.ops_used(case)}
    assert sorted(name for name, op in primitives().items() if op not in seen) == []
