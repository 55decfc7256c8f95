"""The programs that a student's engine is tried on, simplest first, and what they compute."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from ..engine.graph import Array
from ..engine.op import Shape

# How the student's code spells each op, and its value. `fixed` is what has no gradient: labels, or a mask.
OPS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("{} + {}", lambda a, b, fixed: a + b),
    "mul": ("{} * {}", lambda a, b, fixed: a * b),
    "tanh": ("{}.tanh()", lambda a, fixed: np.tanh(a)),
    "relu": ("{}.relu()", lambda a, fixed: np.maximum(a, 0)),
    "sum": ("{}.sum()", lambda a, fixed: a.sum()),
    "matmul": ("matmul({}, {})", lambda a, b, fixed: a @ b),
    "softmax": ("softmax({})", lambda a, fixed: softmax(a, axis=1)),
    "entropy": (
        "cross_entropy({}, np.array({fixed}))",
        lambda a, fixed: -log_softmax(a, 1)[range(len(a)), fixed].mean(),
    ),
    "predict": ("predict([{}, {}, {}, {}], {})", lambda W1, b1, W2, b2, x, fixed: np.maximum(x @ W1 + b1, 0) @ W2 + b2),
    "dropout": ("dropout({}, 0.6, training=True)", lambda a, fixed: a * fixed),
    "idle": ("dropout({}, 0.6, training=False)", lambda a, fixed: a * fixed),
}
TENTHS = [tenths / 10 for tenths in range(-19, 20) if abs(tenths) not in (0, 1, 2, 10)]  # 0 and 1 hide mistakes
BROADCASTS: list[tuple[Shape, Shape]] = [((), (2,)), ((1,), (2,)), ((2,), (1, 2)), ((2,), (2, 2)), ((2, 1), (2, 2))]
BROADCASTS += [((1, 2), (2, 2)), ((), (2, 2)), ((1, 1), (2, 3)), ((3, 1), (2,)), ((2,), (2, 3, 2)), ((3, 1), (2, 3, 2))]


@dataclass
class Case:
    """A program that ends in the loss `L`. Each line is a name, an op and the names of its operands."""

    topic: str  # what it asks that no earlier topic did
    lines: list[list[str]]
    inputs: dict[str, Array]
    fixed: dict[str, Any] = field(default_factory=dict)
    scale: float | None = None  # what dropout must multiply the kept units by, if that is the question

    def code(self, name: str, op: str, *operands: str) -> str:
        return f"{name} = {OPS[op][0].format(*operands, fixed=self.fixed.get(name))}"

    def values(self, nudged: tuple[str, str, int] | None = None, by: Array = 0) -> dict[str, Array]:
        """All values, from NumPy. `nudged` is one use of a value: its name, its user and which operand it is."""
        values = dict(self.inputs)
        for name, op, *operands in self.lines:
            args = [values[each] + by if (each, name, i) == nudged else values[each] for i, each in enumerate(operands)]
            values[name] = np.asarray(OPS[op][1](*args, self.fixed.get(name)))
        return values

    def is_smooth(self) -> bool:
        """Whether every relu is clear of its kink, where there is no derivative."""
        values = self.values()
        bent = [values[operands[0]] for _, op, *operands in self.lines if op == "relu"]
        bent += [values["x"] @ values["W1"] + values["b1"]] if "W1" in values else []
        return all((abs(value) > 1e-3).all() for value in bent)

    def parts(self, source: str, of: str = "L", step: float = 1e-6) -> list[Array]:
        """What each use of a value adds to the gradient of the sum of `of`, by central differences."""
        shape = self.values()[source].shape
        nudges = step * np.eye(int(np.prod(shape))).reshape(-1, *shape)
        uses = [
            (source, name, i) for name, _, *operands in self.lines for i, each in enumerate(operands) if each == source
        ]
        changes = [[(self.values(use, by)[of] - self.values(use, -by)[of]).sum() for by in nudges] for use in uses]
        return [np.reshape(change, shape) / (2 * step) for change in changes]


def cases(stage: int) -> Iterator[Case]:
    """All that a stage must pass. Stages 3 to 5 build on stage 2's engine, so they start with its cases."""
    rng = np.random.default_rng(0)

    def case(topic: str, program: str, **shapes: Shape) -> Case:
        """Draw inputs for lines such as "h mul a b, L tanh h". A last value `y` is weighted and summed into `L`."""
        lines = [line.split() for line in program.split(",")]
        if lines[-1][0] == "y":
            lines += [["z", "mul", "y", "w"], ["L", "sum", "z"]]
        names = sorted({each for line in lines for each in line[2:]} - {line[0] for line in lines})
        while True:
            inputs = {name: np.asarray(rng.choice(TENTHS, shapes.get(name, ()), replace=False)) for name in names}
            made = Case(topic, lines, inputs, {name: 1.0 for name, op, *_ in lines if op in ("dropout", "idle")})
            made.fixed |= {
                name: rng.integers(3, size=shapes["a"][0]).tolist() for name, op, *_ in lines if op == "entropy"
            }
            if made.is_smooth():
                return made

    def tangle(length: int) -> str:
        """A random program in which every line counts."""
        names, lines = ["a", "b"], []
        for name in [*"hkmnpq"[: length - 1], "y" if stage > 1 else "L"]:
            op = rng.choice(["add", "add", "mul", "mul", bend])
            operands = [names[-1]] if op == bend else rng.permutation([names[-1], rng.choice(names)])
            lines.append(" ".join([name, op, *operands]))
            names.append(name)
        return ", ".join(lines)

    bend = "tanh" if stage == 1 else "relu"
    ops = ["add {} b", "add b {}", "mul {} b", "mul b {}", bend + " {}"] + ["sum {}"] * (stage > 1)
    for topic, programs in {
        "rule": ["L {0}"],
        "chain": ["h {0}, L mul h c"],
        "reuse": ["h {0}, L mul h a", "h {0}, k mul a c, L add h k", "h {0}, k mul a c, L add k h"],
    }.items():
        if topic == "reuse":
            yield from [case(topic, f"L {op} a a") for op in ("add", "mul")]
        yield from [case(topic, each.format(op.format("a"))) for each in programs for op in ops for _ in range(3)]
    for last in ("L add h h", "k mul h c, L add h k", "k mul h c, L add k h", "k mul h c, m mul h d, L add k m"):
        yield case("order", f"h mul a b, {last}")
    if stage > 1:
        for shape in [(2,), (2, 3)]:
            yield case("rule", "L sum a", a=shape)
            yield from [case("rule", f"y {op.format('a')}", a=shape, b=shape, w=shape) for op in ops[:-1] * 2]
        for a, b in BROADCASTS:
            w = np.broadcast_shapes(a, b)
            yield from [case("broadcast", f"y {op.format('a')}", a=a, b=b, w=w) for op in ops[:4]]
    size: Shape = (2,) if stage > 1 else ()
    yield from [case("tangle", tangle(length), a=size, b=size, w=size) for length in range(2, 7) for _ in range(12)]

    trials: list[tuple[str, str, dict[str, Shape]]] = []
    if stage >= 3:
        sizes = [(1, 1, 1), (2, 2, 2), (1, 2, 3), (3, 1, 2), (2, 3, 1), (2, 3, 4)]
        trials += [("matmul", "matmul a b", {"a": (n, k), "b": (k, m), "w": (n, m)}) for n, k, m in sizes]
        trials += [("softmax", "softmax a", {"a": shape, "w": shape}) for shape in [(1, 2), (2, 2), (2, 3)]]
        trials += [("rule", "entropy a", {"a": (n, 3)}) for n in (1, 2, 3, 4)]
    if stage >= 4:
        network = {"W1": (2, 3), "b1": (3,), "W2": (3, 2), "b2": (2,), "x": (2, 2), "w": (2, 2)}
        trials += [("rule", "predict W1 b1 W2 b2 x", network)] * 2
    if stage >= 5:
        trials += [("dropout", "dropout a", {"a": shape, "w": shape}) for shape in [(4,)] * 8 + [(2, 4)] * 20]
        trials += [("rule", "idle a", {"a": (2,), "w": (2,)})]
    yield from [case(topic, f"y {op}", **shapes) for topic, op, shapes in trials]
    if stage >= 5:
        yield case("two masks", "h dropout a, k dropout b, y add h k", a=(2, 6), b=(2, 6), w=(2, 6))
    if stage >= 3:
        for op in ("softmax", "entropy"):
            large = case("large", f"y {op} a", a=(2, 3), w=(2, 3) if op == "softmax" else ())
            large.inputs["a"] += [[1000], [-1000]]
            yield large
    yield from [case("reuse", f"h {op}, k {op}, m mul k c, y add h m", **shapes) for _, op, shapes in trials]
