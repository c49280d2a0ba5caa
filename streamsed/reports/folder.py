"""A report's folder."""

import os
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from pathlib import Path

from streamsed.errors import UsageError
from streamsed.plumbing.files import read_json_or_new, replace_file, write_json
from streamsed.reports.edits import Editing, Edits
from streamsed.reports.findings import Findings
from streamsed.reports.table import read_lines

_STATE_FILE = ".report.json"


class ReportFolder:
    def __init__(self, path: Path, keep: Path | None) -> None:
        self.path, self._keep = path, keep
        self.edits = read_json_or_new(path / _STATE_FILE, Edits)
        taken = path.exists() and (path.is_file() or any(path.iterdir()))
        if taken and not (path / _STATE_FILE).exists():
            raise UsageError(f"{path} holds other things than a report; choose another --out")
        if keep:  # a wrong one is refused before hours of work
            read_lines(keep)
        for folder in (path, path / "clips"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not taken:
            self._save()

    def apply_edits(
        self, findings: Findings, zone: tzinfo | None, labels: Iterable[str], all_rows: bool
    ) -> None:
        """Those made in its events.csv, and in the file to keep. It changes nothing on the disk."""
        edits, table = self.edits, self.path / "events.csv"
        editing = Editing(edits, findings, zone, labels)
        if table.exists():
            editing.read(table, edits.listed, is_own=True)
        if all_rows:
            edits.wrong = set()
        if self._keep and self._keep.resolve() != table.resolve():
            original = read_json_or_new(self._keep.parent / _STATE_FILE, Edits)
            if self._keep.parent.resolve() != self.path.resolve():
                edits.take_over(original)
            editing.read(self._keep, original.listed or edits.listed or None, is_own=False)
        editing.apply()

    def clips(self) -> set[str]:
        """The ids that have one."""
        return {name.removesuffix(".wav") for name in os.listdir(self.path / "clips")}

    def write(
        self, findings: Findings, tables: Mapping[str, Iterable[str]], pages: Mapping[str, str]
    ) -> None:
        """All other clips than those of its rows are deleted, since it may be passed on."""
        self.edits.listed = set()  # a crash between the next files must strike out nothing
        self._save()
        for name, lines in tables.items():
            table = "\n".join([*lines, ""])
            # Excel takes a file without the mark for its own code page.
            content = table.encode("utf-8" if table.isascii() else "utf-8-sig")
            replace_file(self.path / name, content, private=True)
        self.edits.listed = {row.id for row in findings.rows}
        self._save()
        for name, text in pages.items():
            (self.path / name).parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(self.path / name, text.encode(errors="replace"), private=True)
        for part in self.path.glob("parts/*.js"):
            if f"parts/{part.name}" not in pages:
                part.unlink()
        shown = findings.clips & {row.id for row in (*findings.rows, *findings.near_misses)}
        for clip in (self.path / "clips").glob("[er]?????????*[0-9a-f].wav"):
            if clip.stem not in shown:
                clip.unlink()

    def _save(self) -> None:
        write_json(self.path / _STATE_FILE, self.edits)
