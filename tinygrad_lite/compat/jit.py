"""`torch.jit`'s decorators, which leave the Python code to run as it is. `tl.compile` is what makes it faster."""

from typing import Final, TypeVar  # noqa: F401

from .absent import absent

T = TypeVar("T")


def script(obj: T) -> T:
    """The function or module itself."""
    return obj


def is_scripting() -> bool:
    """Always False."""
    return False


export = ignore = unused = script
is_tracing = is_scripting
trace, save, load = (absent(f"jit.{name}", "to deploy a model, use onnx.export") for name in ("trace", "save", "load"))
ScriptModule = absent("jit.ScriptModule", "derive from nn.Module")
