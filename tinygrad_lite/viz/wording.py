"""A layer's settings in few words."""

from __future__ import annotations

import ast
import functools
from typing import Any

from ..recording.trace import Group
from .notation import defaults_of, is_default


def settings_of(group: Group) -> str:
    """All of them, as the module's `repr` has them."""
    return " ".join(group.module.extra_repr().split()) if group.module is not None else ""


def short_settings(group: Group) -> str:
    """`3, 64, kernel_size=7, stride=2`: for a layer of ours, without the defaults, and with 7 for (7, 7)."""
    kind: Any = type(group.module)
    return _shortened(kind, settings_of(group)) if group.is_our_layer else settings_of(group)


@functools.lru_cache(maxsize=1024)
def _shortened(kind: type, settings: str) -> str:
    try:
        call = ast.parse(f"layer({settings})", mode="eval").body
        assert isinstance(call, ast.Call)
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        return settings
    defaults = defaults_of(kind)
    words = [ast.unparse(argument) for argument in call.args]
    for name, value in keywords.items():
        if not is_default(defaults, name, value) and name != "inplace":
            same = isinstance(value, tuple) and len(value) > 1 and len(set(value)) == 1
            words.append(f"{name}={value[0] if same else value!r}")
    return ", ".join(words)
