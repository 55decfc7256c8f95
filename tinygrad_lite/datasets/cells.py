"""The text in a table's cells: read from a file, and understood as numbers."""

from __future__ import annotations

import math
import re
import tempfile
import unicodedata
from pathlib import Path

from .digits import DataError

LARGEST_FILE = 200_000_000  # bytes
UNKNOWN = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"}  # in lower case
NO_NUMBER = UNKNOWN | {"-", "–", "—", ".", "none"}  # these could be labels, but among numbers they mark a gap
# For each decimal mark, a number whose thousands may be set off by the other one.
NUMBER = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d+|(?=\{mark}\d))(\{mark}\d*)?(e[+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def read_cells(path: Path) -> list[list[str]]:
    """The rows of a CSV file in any dialect and encoding, as trimmed text. All have the same length."""
    try:
        import charset_normalizer
        import duckdb
    except ModuleNotFoundError:
        raise DataError("reading a table needs an extra: pip install 'tinygrad-lite[tables]'") from None
    try:
        with path.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise DataError(f"{path} is over {LARGEST_FILE // 10**6} MB; give a sample of its rows")
    text = charset_normalizer.from_bytes(content).best()
    if text is None or content.startswith(b"PK\3\4"):
        raise DataError(f"{path} is not text; unpack it or, in a spreadsheet, save it as CSV")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")
        copy.write_text("\n".join(re.split("\r\n|\r|\n", str(text))), encoding="utf-8", newline="")
        try:
            options = "header = false, all_varchar = true, null_padding = true, comment = '', sample_size = -1"
            rows = database.execute(f"from read_csv(?, {options}, parallel = false)", [str(copy)]).fetchall()
        except duckdb.Error as error:
            cause = " ".join(str(error).replace(str(copy), path.name).splitlines()[:2])
            raise DataError(f"{path} cannot be read as a table: {cause}") from None
    return [[tidy(cell) if cell else "" for cell in row] for row in rows]


def tidy(text: str) -> str:
    """Text that looks the same is made the same: in its spaces, and in how its characters are composed."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def number(cell: str, mark: str) -> float | None:
    """A cell's value with this decimal mark: NaN for a gap, and None if it is no number. Units are passed over."""
    cell = cell.lower()
    if cell in NO_NUMBER:
        return math.nan
    cell = re.sub(r"[$€£¥%]|(?<=\d)[ '’](?=\d{3})", "", cell).replace("−", "-").strip()
    cell = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)  # a loss, in accounts
    if cell.lstrip("+-") in ("inf", "infinity"):
        return -math.inf if cell[0] == "-" else math.inf
    if not NUMBER[mark].fullmatch(cell):
        return None
    return float(cell.replace("," if mark == "." else ".", "").replace(mark, "."))
