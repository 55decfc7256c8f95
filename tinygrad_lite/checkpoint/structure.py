"""A nested object as named arrays and a JSON description of where they go, and back."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ..engine.tensor import Tensor
from ..ops.arrays import Snapshot
from ..ops.create import tensor

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
MOST_DEPTH = 200  # a dict takes three levels of JSON, and Python's reader stops near 1,000


class Packer:
    """`describe` returns the JSON, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.first_names: dict[int, tuple[str, Tensor]] = {}  # holds each tensor, so that its id stays its own

    def describe(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if len(path) > MOST_DEPTH:
            raise ValueError(f"cannot save a container that contains itself, or is nested over {MOST_DEPTH} deep")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": float.__repr__(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, Tensor):
            # A tensor that occurs twice is written under both names, for other readers, and loads as one.
            name = self.add(value.detach().numpy(), path)
            name, _ = self.first_names.setdefault(id(value), (name, value))
            return {"tensor": name, "requires_grad": value.requires_grad}
        if type(value) in (np.ndarray, np.memmap, Snapshot) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {"array": self.add(value, path)}
        if isinstance(value, Mapping):
            return {"dict": [[self.describe_key(key, path), self.describe(value[key], (*path, key))] for key in value]}
        if isinstance(value, list | tuple):
            entries = [self.describe(entry, (*path, position)) for position, entry in enumerate(value)]
            return entries if isinstance(value, list) else {"tuple": entries}
        place = "obj" + "".join(f"[{key!r}]" for key in path)
        advice = "convert it to text, numbers, a list or a dict, as with vars(args)"
        if hasattr(value, "state_dict"):
            advice = "save its .state_dict(), and give what load returns to .load_state_dict() of one built alike"
        raise TypeError(f"cannot save {place}, a {type(value).__name__}, because nothing is pickled; {advice}")

    def describe_key(self, key: Any, path: tuple[Any, ...]) -> Any:
        parts = [key]
        for part in parts:
            parts += part if isinstance(part, tuple) else ()
            if isinstance(part, Mapping | list):  # it would load as a plain one, which cannot be a key
                raise TypeError(f"cannot save a {type(part).__name__} as a dict's key; use text, numbers or a tuple")
        return self.describe(key, path)

    def add(self, array: np.ndarray[Any, Any], path: tuple[Any, ...]) -> str:
        """Keep an array under the dotted path to it, so that a state_dict() has the names that PyTorch expects."""
        name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
        while name in self.arrays or name == "__metadata__":
            name += "'"
        # safetensors copies the memory as it lies, whatever the strides say.
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return name


def unpack(structure: str, arrays: Arrays) -> Any:
    """The object again, from the JSON text. The arrays are taken out of `arrays` as they are used."""
    tensors: dict[str, Tensor] = {}

    def build(part: dict[str, Any]) -> Any:
        """The value of one JSON object, whose insides are built already."""
        match part:
            case {"tuple": entries}:
                return tuple(entries)
            case {"dict": pairs}:
                return dict(pairs)
            case {"tensor": name, "requires_grad": requires_grad}:
                if name not in tensors:
                    tensors[name] = tensor(arrays.pop(name), requires_grad=requires_grad)
                return tensors[name]
            case {"array": name}:
                return arrays.pop(name)
            case {"float": text}:
                return float(text)
            case {"bytes": text}:
                return bytes.fromhex(text)
        raise ValueError(f"no value is written as {list(part)}")

    return json.loads(structure, object_hook=build)
