"""Reading a pickle as data.

A pickle is a program for a stack machine, and Python's own machine imports and calls whatever the program names.
This one knows only the names that it is given, and sets no attribute on any of them.
"""

from __future__ import annotations

import argparse
import pathlib
import pickletools
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)\d?|BYTEARRAY8")
TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


class Refused(Exception):
    """The file may be sound, but holds what is not read. The message follows the file's name."""


class Allowance:
    """A few bytes can ask for one large value to be copied again and again, so all copies are paid for in advance."""

    def __init__(self, file_size: int) -> None:
        self.left = 2**26 + 8 * file_size

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise Refused(
                "would unpack to over 8 times its size plus 64 MB. If it is sound, save it again from PyTorch, "
                "uncompressed and with a .clone() of each expanded tensor"
            )


@dataclass
class Unfinished:
    """A NumPy dtype or array. A pickle makes it empty, and gives its contents later."""

    finish: Callable[..., Any]


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _key(value: Any) -> Any:
    """`value`, if it is quick to hash. Tuples that share their parts can take years."""
    parts = [value]
    for part in parts:
        is_long = isinstance(part, int) and part.bit_length() > 128
        need(len(parts) <= 100 and not is_long and sys.getsizeof(part) < 100_000, "a key is too large")
        parts += part if isinstance(part, tuple | frozenset) else ()
    return value


def _dtype(code: str, *_: object) -> Unfinished:
    if not re.fullmatch("b1|[iu][1248]|f[248]", code):
        raise Refused("holds a NumPy value that is not a real number; save it as a list, with .tolist()")
    return Unfinished(lambda version, order, *_: np.dtype((">" if order == ">" else "<") + code))


def _numbers(data: Any, dtype: Any, shape: Any = (), order: Any = "C") -> np.ndarray[Any, Any]:
    need(isinstance(dtype, np.dtype) and isinstance(data, str | bytes | bytearray), "an array has no contents")
    data = data.encode("latin1") if isinstance(data, str) else data  # from Python 2
    return np.frombuffer(data, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))


def _array(*_: object) -> Unfinished:
    return Unfinished(lambda _, shape, dtype, by_column, data: _numbers(data, dtype, shape, "F" if by_column else "C"))


def _listed(values: Any) -> Any:
    need(isinstance(values, list | tuple | dict), "a container is made from something else")
    return values


# What each name stands for. These are given the file's values, so each must be harmless whatever it gets.
PLAIN: dict[str, Any] = {
    "collections.OrderedDict": lambda pairs=(): OrderedDict((_key(key), value) for key, value in _listed(pairs)),
    "collections.Counter": lambda counts: Counter(dict.copy(counts)),
    "collections.defaultdict": lambda factory=None: {},
    **{f"builtins.{name}": name for name in ("dict", "list", "int", "long", "float")},  # a defaultdict's factory
    "builtins.set": lambda members: set(map(_key, _listed(members))),
    "builtins.frozenset": lambda members: frozenset(map(_key, _listed(members))),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": bytearray(bytes.__add__(b"", data)),
    "builtins.complex": lambda real, imaginary: complex(float.__float__(real), float.__float__(imaginary)),
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # how protocol 2 writes bytes
    "argparse.Namespace": lambda: argparse.Namespace(),
    "pathlib.PosixPath": lambda *parts: pathlib.Path(*map(str.__str__, parts)),
    "pathlib.WindowsPath": lambda *parts: pathlib.Path(*map(str.__str__, parts)),
    "numpy.dtype": _dtype,
    "numpy.ndarray": "ndarray",
    "numpy.core.multiarray.scalar": lambda dtype, data: _numbers(data, dtype)[()],
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.numeric._frombuffer": _numbers,
}
RENAMED = {"__builtin__": "builtins", "numpy._core": "numpy.core", "pathlib._local": "pathlib"}


class Machine:
    """`look_up` gives what a dotted name stands for, and `fetch` what is kept outside the pickle."""

    def __init__(self, look_up: Callable[[str], Any], fetch: Callable[[Any], Any], allowance: Allowance) -> None:
        self.look_up, self.fetch, self.allowance = look_up, fetch, allowance
        self.stack: list[Any] = []
        self.marks: list[int] = []  # where the runs of values that are being gathered start
        self.memo: dict[int, Any] = {}
        self.slots: dict[int, int] = {}  # where in the memo each value was put, by its id

    def run(self, stream: IO[bytes]) -> Any:
        """The value of the next pickle in the stream."""
        for opcode, argument, _ in pickletools.genops(stream):
            self.do(opcode.name, argument)
        (result,) = self.stack
        return result

    def do(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                slot = self.slots[id(stack[-1])] = len(self.memo) if argument is None else argument
                self.memo[slot] = stack[-1]
            case "MARK":
                self.marks.append(len(stack))
            case "APPEND" | "APPENDS":
                values = self.take(1 if opcode == "APPEND" else None)
                list.extend(stack[-1], values)
            case "SETITEM" | "SETITEMS":
                values = self.take(2 if opcode == "SETITEM" else None)
                need(isinstance(stack[-1], dict), "entries are given to what is not a dict")
                for key, value in zip(values[::2], values[1::2], strict=True):
                    stack[-1][_key(key)] = value
            case "ADDITEMS":
                values = self.take()
                set.update(stack[-1], map(_key, values))
            case "BUILD":
                self.build(stack.pop())
            case "POP" | "POP_MARK":
                self.take(1 if opcode == "POP" else None)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                stack.append(self.value(opcode, argument))

    def value(self, opcode: str, argument: Any) -> Any:
        """What an instruction leaves on the stack."""
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case _ if LITERAL.fullmatch(opcode):
                return argument
            case _ if opcode in CONSTANTS:
                return CONSTANTS[opcode]
            case _ if opcode in EMPTY:
                return EMPTY[opcode]()
            case _ if opcode == "TUPLE" or opcode in TUPLE_SIZES:
                return tuple(self.take(TUPLE_SIZES.get(opcode)))
            case "FROZENSET":
                return frozenset(map(_key, self.take()))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ") if opcode == "GLOBAL" else self.take(2)
                need(all(isinstance(part, str) and len(part) < 300 for part in parts), "a name is not a short text")
                name = ".".join(parts)
                for old, new in RENAMED.items():
                    name = name.replace(old, new)
                return PLAIN[name] if name in PLAIN else self.look_up(name)
            case "REDUCE" | "NEWOBJ":
                function, arguments = self.take(2)
                return function(*self.paid(arguments))
            case "BINPERSID":
                return self.fetch(self.stack.pop())
        raise ValueError(f"it has the instruction {opcode}, which torch.save does not write by default")

    def take(self, count: int | None = None) -> list[Any]:
        """The top values of the stack; without a count, those since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        need(0 <= start <= len(self.stack), "an instruction lacks its values")
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def paid(self, arguments: Any) -> Any:
        """The arguments, after paying for a copy of each."""
        need(isinstance(arguments, tuple), "arguments are not a tuple")
        for each in (arguments, *arguments):
            if isinstance(each, list | tuple | dict):
                self.allowance.spend(32 * len(each))
            elif isinstance(each, str | bytes | bytearray | np.ndarray):
                self.allowance.spend(each.nbytes if isinstance(each, np.ndarray) else len(each))
        return arguments

    def build(self, state: Any) -> None:
        """Give the value on top of the stack its contents."""
        target = self.stack[-1]
        if isinstance(target, Unfinished):
            self.stack[-1] = target.finish(*self.paid(state))
            if self.memo.get(slot := self.slots.get(id(target), -1)) is target:
                self.memo[slot] = self.stack[-1]
        elif isinstance(target, argparse.Namespace):
            attributes = dict.copy(*self.paid((state,)))
            need(not any(str.startswith(name, "__") for name in attributes), "an attribute has a special name")
            vars(target).update(attributes)
        else:  # a state dict's attribute `_metadata` holds only the versions of PyTorch's layers
            need(isinstance(target, dict), "attributes are given to what has none")
