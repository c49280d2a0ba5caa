"""events.csv: writing it, and reading what its user has made of it."""

import csv
import io
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from streamsed.errors import UsageError
from streamsed.plumbing import tables
from streamsed.plumbing.escaping import inert_cell
from streamsed.reports.findings import Row

COLUMNS = (
    *("time", "duration_s", "label", "source", "score", "peak_dbfs", "file", "onset", "clip", "id"),
    *("end_time", "origin"),
)

_OWN = {tables.heading(column): column for column in COLUMNS}

Notes = Mapping[str, Mapping[str, str]]  # by id and column


class Line(NamedTuple):
    row: tables.Row
    own: dict[str, str]  # by our columns
    notes: dict[str, str]  # by the user's

    @property
    def id(self) -> str:
        return self.own.get("id", "").lower()


def read_lines(path: Path) -> tuple[list[str], list[Line]]:
    """The user's own columns, and the lines."""
    rows = tables.read_table(path)
    for number, header in enumerate(rows):
        if "id" in map(tables.heading, header.cells):
            body = [row for row in rows[number + 1 :] if row.cells != header.cells]
            names = _names(header.cells, max(len(row.cells) for row in (header, *body)))
            return [name for name in names if name not in COLUMNS], [_line(r, names) for r in body]
    raise UsageError(f"{path} has lost its column `id`; bring that back, or delete the file")


def _names(cells: Sequence[str], count: int) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate([*cells, *[""] * (count - len(cells))], 1):
        name = _OWN.get(tables.heading(cell), cell.removeprefix("'"))
        names.append(name if name and name not in names else f"{cell or 'column'} {number}")
    return names


def _line(row: tables.Row, names: Sequence[str]) -> Line:
    cells = {name: _unguarded(cell) for name, cell in zip(names, row.cells, strict=False) if cell}
    own = {name: cells.pop(name) for name in COLUMNS if name in cells}
    return Line(row, own, cells)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def csv_lines(
    rows: Iterable[Row],
    zone: tzinfo | None,
    clips: Container[str],
    columns: Sequence[str],
    notes: Notes,
) -> Iterator[str]:
    """The header, and then a line for each row. `clips` are the ids that have one."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")

    def line(cells: Iterable[object]) -> str:
        text.seek(0)
        text.truncate()
        writer.writerow(cells)
        return text.getvalue()[:-1]

    def stamp(unix_s: float) -> str:
        moment = datetime.fromtimestamp(unix_s, zone)
        return (moment if zone else moment.astimezone()).isoformat(timespec="milliseconds")

    yield line([*COLUMNS, *map(inert_cell, columns)])
    for row in rows:
        cells = row._asdict() | {
            "time": stamp(row.started),
            "end_time": stamp(row.ended),
            "clip": row.clip if row.id in clips else "",
            **{name: inert_cell(getattr(row, name)) for name in ("label", "source", "file")},
        }
        own = notes.get(row.id, {})
        noted = ("\n".join(map(inert_cell, own.get(name, "").split("\n"))) for name in columns)
        yield line([*(cells[column] for column in COLUMNS), *noted])
