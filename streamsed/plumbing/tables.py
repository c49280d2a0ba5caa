"""Reading a table of labels, however a spreadsheet or an editor saved it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from streamsed.errors import StreamsedError
from streamsed.plumbing.files import read_text

MAX_TABLE_BYTES = 256 << 20

_DELIMITERS = "\t;|,"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_SAMPLED_LINES = 200
_MAX_S = 1e7


class Row(NamedTuple):
    path: Path
    line: int
    cells: list[str]

    def error(self, problem: str) -> StreamsedError:
        return StreamsedError(f"{self.path}, line {self.line}: {problem}")

    def seconds(self, text: str) -> float:
        if not is_number(text) or not 0 <= (value := float(text.replace(",", "."))) < _MAX_S:
            raise self.error(f"{text!r} is not a time; write seconds, such as 12.5")
        return value


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def plain(text: str) -> str:
    """One spelling for text that looks the same: composed accents, single ordinary spaces."""
    return " ".join(
        unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split()
    )


def heading(cell: str) -> str:
    """A column's name without its case, punctuation or unit."""
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[].*?[)\]]", "", cell)).casefold()


def read_table(path: Path) -> list[Row]:
    """The rows that hold anything, trimmed, without comments and empty outer columns."""
    lines = read_text(path, MAX_TABLE_BYTES).split("\n")
    # Blanked and not removed, so that line numbers stay true.
    lines = ["" if re.match(r'\s*(#\s|#$|"?sep=|```)', line) else line for line in lines]
    reader = csv.reader(
        io.StringIO("\n".join(lines)),
        delimiter=_delimiter(lines),
        skipinitialspace=True,
        strict=False,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            cells = [cell.replace("\ufeff", "").strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(path, line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Row(path, line, []).error(f"{error}; look for an unclosed quote") from error
    while rows and not any(row.cells[0] for row in rows):
        rows = [row._replace(cells=row.cells[1:]) for row in rows]
    _refuse_mixed_decimals(rows)
    return rows


def _delimiter(lines: list[str]) -> str:
    """The first delimiter that most lines have, since labels and numbers may hold commas too."""
    sample = [re.sub(r'"[^"]*"', "q", line).strip() for line in lines if line.strip()][
        :_SAMPLED_LINES
    ]
    counts = Counter(delimiter for line in sample for delimiter in _DELIMITERS if delimiter in line)
    for delimiter in _DELIMITERS:
        if 2 * counts[delimiter] > len(sample):
            return delimiter
    return max(_DELIMITERS, key=counts.__getitem__)


def _refuse_mixed_decimals(rows: list[Row]) -> None:
    """Beside 12.5, a cell of 1,234 may be a thousand or just over one."""
    numbers = [(row, cell) for row in rows for cell in row.cells if "," in cell or "." in cell]
    marks = {("," if "," in cell else ".") for _, cell in numbers if is_number(cell)}
    if len(marks) > 1:
        row, cell = next((row, cell) for row, cell in numbers if "," in cell and is_number(cell))
        raise row.error(
            f"{cell!r} has a comma where other numbers have a point; use one decimal mark"
        )
