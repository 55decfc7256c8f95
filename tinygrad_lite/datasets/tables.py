"""A classification table in a CSV file, as scaled inputs and numbered labels."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.dtypes import float32, int64
from ..engine.tensor import Tensor
from ..ops.create import tensor
from .cells import UNKNOWN, number, read_cells, tidy
from .digits import DataError

FEWEST_ROWS, MOST_CLASSES, MOST_CATEGORIES, MOST_INPUTS = 20, 200, 50, 250_000_000
Rows = NDArray[np.intp]
CellValues = dict[str, float | None]  # for each different cell of a column, the number that it stands for


class Samples(NamedTuple):
    """Inputs, and for each the number of its class."""

    inputs: Tensor
    labels: Tensor


class Table(NamedTuple):
    """Three fifths of the rows to train on, and a fifth each to choose settings and to test."""

    train: Samples
    validation: Samples
    test: Samples
    features: list[str]  # a name for each input
    classes: list[str]  # the label that each class number stands for
    notes: list[str]  # how the columns were read, and what was left out


class Column(NamedTuple):
    name: str
    cells: Sequence[str]


def split_off(labels: NDArray[Any], share: float, seed: int) -> tuple[Rows, Rows]:
    """Row numbers: those that stay, and a random share that has the classes in the same proportions."""
    shuffled = np.random.default_rng(seed % 2**64).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    taken = np.diff(np.floor(np.arange(len(labels) + 1) * share + 1e-9)) > 0  # every fifth, say
    return np.sort(by_class[~taken]), np.sort(by_class[taken])


def read_table(
    path: str | os.PathLike[str],
    target: str,
    *,
    ignore: Collection[str] = (),
    seed: int = 0,
    train_size: int | None = None,
) -> Table:
    """Read a table whose column `target` holds the labels. `seed` decides the split, and `train_size` thins it.

    Numbers are scaled to mean 0 and variance 1, and other text becomes one input for each category. All that is
    learnt from the training rows alone. It needs the `tables` extra.
    """
    path = Path(path).expanduser()
    rows = read_cells(path)
    try:
        return _table(rows, target, [ignore] if isinstance(ignore, str) else ignore, seed, train_size)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _table(rows: list[list[str]], target: str, ignore: Collection[str], seed: int, train_size: int | None) -> Table:
    wanted, columns, notes = _columns(rows, target, ignore)
    wanted, *columns = [_one_spelling(column, notes) for column in (wanted, *columns)]
    target_mark, *marks = _decimal_marks([wanted, *columns])
    classes, labels = _classes(wanted, target_mark)
    rest, test = split_off(labels, 1 / 5, seed)
    train, validation = (rest[part] for part in split_off(labels[rest], 1 / 4, seed))
    if train_size is not None:
        if not 2 <= train_size <= len(train):
            raise DataError(f"cannot train on {train_size:,} of its {len(train):,} training rows")
        train = train[split_off(labels[train], train_size / len(train), seed)[1]]
    features: dict[tuple[int, str], NDArray[Any]] = {}
    kinds: dict[str, list[str]] = {}
    for position, column in enumerate(columns):
        kind, inputs = _encoded(column, marks[position], train)
        kinds.setdefault(kind, []).append(column.name or "(unnamed)")
        features |= {(position, name): values for name, values in inputs.items()}
        if len(features) * len(labels) > MOST_INPUTS:
            raise DataError(f"it makes over {MOST_INPUTS:,} inputs in all; give fewer rows or columns")
    notes.append(f"Classes in {wanted.name}: {_some(classes)}.")
    notes += [f"{kind}: {_some(names)}." for kind, names in kinds.items()]
    if not features:
        raise DataError(f"no column but {target!r} is left to learn from. {' '.join(notes)}")
    matrix = np.stack(list(features.values()), 1, dtype=float32)
    parts = [Samples(tensor(matrix[part]), tensor(labels[part], dtype=int64)) for part in (train, validation, test)]
    return Table(parts[0], parts[1], parts[2], [name for _, name in features], classes, notes)


def _some(names: Sequence[str]) -> str:
    return ", ".join(name[:60] + "..." * (len(name) > 60) for name in names[:12]) + (
        f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    )


def _named(name: str, header: list[str]) -> list[int]:
    """Where the name stands in a row: as it is spelled, or failing that in any case."""
    name = tidy(name)
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [at for at, cell in enumerate(header) if cell.casefold() == name.casefold()]


def _columns(rows: list[list[str]], target: str, ignore: Collection[str]) -> tuple[Column, list[Column], list[str]]:
    """The target's column, the others, and a note on the rows that were left out."""
    rows = [row for row in rows if any(row)]
    if not rows:
        raise DataError("it is empty")
    # A title may come first. The header is the fullest of the first rows that name the target.
    header = max(rows[:50], key=lambda row: (bool(_named(target, row)), sum(map(bool, row))))
    for name in (target, *ignore):
        if not _named(name, header):
            raise DataError(f"no column is named {name!r}; its header seems to be: {_some(header)}")
    at, *twins = _named(target, header)
    if twins:
        raise DataError(f"{len(twins) + 1} columns are named {target!r}; rename all but one")
    body = [row for row in rows[rows.index(header) + 1 :] if row != header]
    width = max(position for position, name in enumerate(header) if name) + 1
    if long := next((row for row in body if any(row[width:])), None):
        raise DataError(f"a row has more cells than the header; name the column, or quote the text: {_some(long)}")
    kept = [row for row in body if row[at].lower() not in UNKNOWN and sum(map(bool, row)) > 1]
    if len(kept) < FEWEST_ROWS:
        raise DataError(f"it has {len(kept)} rows with a label and a value, and at least {FEWEST_ROWS} are needed")
    columns = list(map(Column, header[:width], zip(*kept, strict=True)))
    unused = {at, *[position for name in ignore for position in _named(name, header)]}
    notes = [f"Rows left out, for want of a label or of any value: {len(body) - len(kept):,}."] * (body != kept)
    return columns[at], [column for position, column in enumerate(columns) if position not in unused], notes


def _one_spelling(column: Column, notes: list[str]) -> Column:
    """Yes, YES and "yes." become the commonest of them. Codes of one letter, such as Aa and aa, stay apart."""
    usual: dict[str, str] = {}
    changes, counts = {}, Counter(column.cells)
    for cell, _ in counts.most_common() if len(counts) <= len(column.cells) / 2 else ():  # not names or free text
        word = cell.casefold().rstrip(".")
        if len(set(word)) > 1 and any(map(str.isalpha, word)) and usual.setdefault(word, cell) != cell:
            changes[cell] = usual[word]
    if changes:
        notes.append(f"In {column.name}, read as one: {_some([f'{a} and {b}' for a, b in changes.items()])}.")
    return Column(column.name, [changes.get(cell, cell) for cell in column.cells]) if changes else column


def _values(column: Column, mark: str) -> CellValues:
    return {cell: number(cell, mark) for cell in dict.fromkeys(column.cells)}


def _decimal_marks(columns: list[Column]) -> list[str]:
    """Each column's own, or else the table's. 1,234 shows none, since it may be a thousand or little more than 1."""
    shown: list[Counter[str]] = [Counter() for _ in columns]
    doubts = []
    for column, votes in zip(columns, shown, strict=True):
        cells, unclear = list(dict.fromkeys(column.cells)), []
        for cell in [cell for cell in cells if "." in cell or "," in cell][:100]:
            point, comma = number(cell, "."), number(cell, ",")
            if (point is None) != (comma is None):
                votes["," if point is None else "."] += 1
            elif point is not None and cell != ".":
                unclear.append(cell)
        # A point is taken for a decimal one, unless many such cells stand among whole numbers.
        if unclear and ("," in unclear[0] or (len(unclear) >= 5 and any(map(str.isdecimal, cells)))):
            doubts.append(f"the mark in {unclear[0]!r}, in column {column.name!r}, may be for decimals or thousands")
    everywhere = sum(shown, Counter[str]())
    if doubts and not everywhere:
        raise DataError(f"{doubts[0]}; save the table with no mark for thousands, and four decimals or more")
    return [max(".,", key=(votes or everywhere).__getitem__) for votes in shown]


def _classes(column: Column, mark: str) -> tuple[list[str], NDArray[np.intp]]:
    """Numbers in their order, so that 1 and 1.0 are one class; text in the order of first appearance."""
    values = _values(column, mark)
    numbers = {cell: value for cell, value in values.items() if value is not None and not math.isnan(value)}
    names = {cell: f"{numbers[cell]:.15g}" for cell in sorted(numbers, key=lambda cell: numbers[cell])}
    names = names if len(numbers) == len(values) else {cell: cell for cell in values}
    position = {name: at for at, name in enumerate(dict.fromkeys(names.values()))}
    # Whole numbers can be measurements too, as grams are. The numbers of classes leave few gaps.
    gaps = len(numbers) == len(values) > 0 and max(numbers.values()) - min(numbers.values()) > 10 * len(position)
    scattered = gaps and len(column.cells) < 10 * len(position)
    measured = len(position) > 20 and (scattered or any(value % 1 for value in numbers.values()))
    if measured or not 2 <= len(position) <= min(MOST_CLASSES, len(column.cells) // 3):
        raise DataError(
            f"column {column.name!r} has {len(position):,} different values in {len(column.cells):,} rows. The target "
            f"must hold 2 to {MOST_CLASSES} classes, with several rows each; put a measurement into bands first"
        )
    return list(position), np.array([position[names[cell]] for cell in column.cells])


def _encoded(column: Column, mark: str, train: Rows) -> tuple[str, dict[str, NDArray[Any]]]:
    """What kind of column it is, and the inputs that it gives."""
    values = _values(column, mark)
    text = [cell for cell in column.cells if values[cell] is None]
    if text and len(values) > 10 and len(text) <= len(column.cells) / 10:
        raise DataError(
            f"column {column.name!r} holds numbers, but also {text[0]!r}; correct or empty that cell, "
            "or leave the column out with --ignore"
        )
    if text and len(values) > len(column.cells) / 2:
        return "Left out, as text that seldom repeats", {}
    if text:
        inputs = _categories(column, train)
    else:
        numbers = np.array([values[cell] for cell in column.cells], float)
        if _counts_rows(column.name, numbers):  # in a table that is sorted by class, it gives the answer away
            return "Left out, as row numbers", {}
        inputs = _scaled(column.name, numbers, train)
    inputs = {name: each for name, each in inputs.items() if each[train].min() != each[train].max()}
    return ("Categories" if text else "Numbers") if inputs else "Left out, as the same in all training rows", inputs


def _counts_rows(name: str, numbers: NDArray[Any]) -> bool:
    is_key = len(np.unique(numbers)) == len(numbers) and bool((numbers == np.round(numbers)).all())
    named = re.search(r"^$|(^|[\W_])(?i:id|index)$|[a-z]I[dD]$", name) is not None
    return is_key and (named or bool(numbers[0] in (0, 1) and np.median(np.diff(numbers)) == 1))


def _scaled(name: str, numbers: NDArray[Any], train: Rows) -> dict[str, NDArray[Any]]:
    """A gap takes the mean, and a second input says that it was one."""
    if (np.abs(numbers) > 1e100).any():
        raise DataError(f"column {name!r} holds {np.nanmax(np.abs(numbers)):g}, which is too large; empty such cells")
    gaps = np.isnan(numbers)
    known = numbers[train][~gaps[train]]
    if not len(known) or known.min() == known.max():
        return {f"{name} is empty": gaps}
    return {name: np.where(gaps, 0, (numbers - known.mean()) / known.std()).astype(float32), f"{name} is empty": gaps}


def _categories(column: Column, train: Rows) -> dict[str, NDArray[Any]]:
    """One input for each of the commonest categories. A gap is one too, and the rest have all inputs 0."""
    cells = ["" if cell.lower() in UNKNOWN else cell for cell in column.cells]
    common = [cell for cell, _ in Counter(cells[row] for row in train).most_common(MOST_CATEGORIES)]
    position = {cell: at for at, cell in enumerate(common)}
    codes = np.array([position.get(cell, -1) for cell in cells])
    return {f"{column.name} is {cell or 'empty'}": codes == at for cell, at in position.items()}
