"""The real tensorboardX, with our `SummaryWriter`: its own knows a tensor only by "torch" in the name of its class."""

import importlib
import os
import sys

_path, sys.path = sys.path, [folder for folder in sys.path if folder != os.path.dirname(__file__)]
del sys.modules[__name__]
try:
    _real = importlib.import_module(__name__)  # Python hands the importer whatever `sys.modules` holds in the end
finally:
    sys.path = _path


def _look_up(name: str) -> object:
    """Only when it is asked for, since our writer's module imports this one."""
    if name != "SummaryWriter":
        raise AttributeError(f"module 'tensorboardX' has no attribute {name!r}")
    return importlib.import_module("tinygrad_lite.utils.tensorboard").SummaryWriter


vars(_real).update(__getattr__=_look_up, __all__=[name for name in vars(_real) if not name.startswith("_")])
del _real.SummaryWriter
