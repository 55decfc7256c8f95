"""Export to ONNX. It needs the `onnx` extra.

1. `recording.py`   runs the model and writes down its ops, after `rewrites.py` has replaced those that ONNX lacks
2. `graph.py`       turns each op into ONNX nodes, for one batch size; `layers.py` has the ops that stay whole
3. `state.py`       refuses a model that does not do the same on every call
4. `batch.py`       compares the graphs of several batch sizes, and makes one that serves them all;
                    `mentions.py` finds the sizes at which a model might change course
5. `file.py`        names the inputs and outputs, and writes the file
"""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("export to ONNX needs an extra: pip install 'tinygrad-lite[onnx]'") from error

from .file import export
from .recording import ExportError

__all__ = ["ExportError", "export"]
