"""A report's folder, and the rows that its user has struck out."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from streamsed.errors import UsageError
from streamsed.plumbing.escaping import inert_cell
from streamsed.plumbing.files import Stored, read_json_or_new, replace_file, write_json
from streamsed.plumbing.tables import heading, read_table
from streamsed.reports.findings import Findings, Row

COLUMNS = (
    "time",
    "duration_s",
    "label",
    "source",
    "score",
    "peak_dbfs",
    "file",
    "onset",
    "clip",
    "id",
)

_STATE_FILE = ".report.json"


class _State(Stored):
    listed: set[str] = set()  # in the last events.csv
    wrong: set[str] = set()


class ReportFolder:
    def __init__(self, path: Path, keep: Path | None, all_rows: bool) -> None:
        """Rows count as wrong if they were deleted from its events.csv, or from `keep`."""
        self.path, self._state = path, read_json_or_new(path / _STATE_FILE, _State)
        taken = path.exists() and (path.is_file() or any(path.iterdir()))
        if taken and not (path / _STATE_FILE).exists():
            raise UsageError(f"{path} holds other things than a report; choose another --out")
        self._kept: set[str] | None = None  # a list whose original is not known
        if all_rows:
            self._state.wrong = set()
        elif self._state.listed and (path / "events.csv").exists():
            self._state.wrong |= self._state.listed - _ids(path / "events.csv")
        if keep:
            original, ids = read_json_or_new(keep.parent / _STATE_FILE, _State), _ids(keep)
            self._state.wrong |= original.wrong | (original.listed or self._state.listed) - ids
            self._kept = None if original.listed or self._state.listed else ids
        for folder in (path, path / "clips"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._save()

    def strike_out(self, findings: Findings) -> None:
        found = {row.id for row in findings.rows}
        if self._kept is not None:
            if self._kept and not self._kept & found:
                raise UsageError("no row of --keep is in this report; use the same files and rules")
            self._state.wrong |= found - self._kept
        findings.left_out += len(found & self._state.wrong)
        findings.rows = [row for row in findings.rows if row.id not in self._state.wrong]
        findings.rows.sort(key=lambda row: (row.started, row.source, row.label))

    def has_clip(self, row: Row) -> bool:
        return (self.path / row.clip).exists()

    def csv_lines(self, rows: Iterable[Row], zone: tzinfo | None) -> list[str]:
        """The header, then a line for each row."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(COLUMNS)
        for row in rows:
            moment = datetime.fromtimestamp(row.started).astimezone(zone)
            cells = row._asdict() | {
                "time": moment.isoformat(timespec="milliseconds"),
                "clip": row.clip if self.has_clip(row) else "",
                **{name: inert_cell(getattr(row, name)) for name in ("label", "source", "file")},
            }
            writer.writerow(cells[column] for column in COLUMNS)
        return text.getvalue().splitlines()

    def write(self, rows: Sequence[Row], lines: Sequence[str], page: str) -> None:
        """Clips of rows that are not in it are deleted, since the folder may be passed on."""
        replace_file(self.path / "index.html", page.encode(errors="replace"), private=True)
        self._state.listed = set()  # a crash between the next two files must strike out nothing
        self._save()
        # Excel takes a file without the mark for its own code page.
        table = "\n".join([*lines, ""])
        replace_file(
            self.path / "events.csv",
            table.encode("utf-8" if table.isascii() else "utf-8-sig"),
            private=True,
        )
        self._state.listed = {row.id for row in rows}
        self._save()
        for clip in (self.path / "clips").glob("e*.wav"):
            if clip.stem not in self._state.listed:
                clip.unlink()

    def _save(self) -> None:
        write_json(self.path / _STATE_FILE, self._state)


def _ids(path: Path) -> set[str]:
    rows = [[heading(cell) for cell in row.cells] for row in read_table(path)]
    for number, cells in enumerate(rows):
        if "id" in cells:
            column = cells.index("id")
            return {row[column] for row in rows[number + 1 :] if len(row) > column} - {"", "id"}
    raise UsageError(f"{path} has lost its column `id`; delete only whole rows, or use --all-rows")
