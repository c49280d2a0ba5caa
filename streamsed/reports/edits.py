"""What a report's user has done to its rows. It is remembered, so that no later run undoes it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.files import Stored
from streamsed.reports.clock_times import unix_time_of
from streamsed.reports.findings import Findings, Origin, Row
from streamsed.reports.ids import digest, present_ids
from streamsed.reports.table import Line, read_lines


class Edits(Stored):
    """All is by id."""

    version: int = 2
    listed: set[str] = set()  # in the last events.csv
    wrong: set[str] = set()
    accepted: set[str] = set()  # near misses
    renamed: dict[str, str] = {}  # the labels that rows were given
    added: dict[str, Row] = {}
    columns: list[str] = []  # the user's own
    notes: dict[str, dict[str, str]] = {}

    def take_over(self, other: "Edits") -> None:
        self.wrong |= other.wrong
        self.accepted |= other.accepted
        self.renamed |= other.renamed
        self.notes |= other.notes
        self.columns += [name for name in other.columns if name not in self.columns]


class Editing:
    def __init__(self, edits: Edits, findings: Findings, zone: tzinfo | None) -> None:
        self._edits, self._findings, self._zone = edits, findings, zone
        self._rows = {row.id: row for row in (*findings.near_misses, *findings.rows)}

    def read(self, path: Path, listed: set[str] | None, is_own: bool) -> None:
        """Rows that were `listed` and are not in it are wrong. None stands for all rows."""
        edits, (columns, lines) = self._edits, read_lines(path)
        ids = {line.id for line in lines} - {""}
        present = self._present(ids | (listed or set()))
        known = (listed or set()) | present.keys() | edits.added.keys()
        if not is_own and ids and not ids & known:
            raise UsageError(f"no row of {path} is in this report; use the same recordings")
        edits.columns = list(dict.fromkeys([*(() if is_own else edits.columns), *columns]))
        kept: set[str] = set()
        for line in lines:
            own = present.get(line.id, line.id)
            if line.id in known and own not in kept and own not in edits.added:
                self._note_label(own, line)
            elif not line.id or line.id in known or line.id.startswith("u"):
                own = self._add(line, kept)
            kept.add(own)
            others = {} if is_own else edits.notes.get(own, {})
            if notes := others | line.notes:
                edits.notes[own] = notes
            else:
                edits.notes.pop(own, None)
        before = {row.id for row in self._findings.rows} if listed is None else listed
        gone = {present.get(each, each) for each in before} - kept
        edits.added = {key: row for key, row in edits.added.items() if key not in gone}
        near = {row.id for row in self._findings.near_misses}
        edits.accepted = (edits.accepted - gone) | (kept & near)
        edits.wrong |= {each for each in gone - near if not each.startswith("u")}
        edits.wrong -= kept if is_own else set()

    def apply(self) -> None:
        edits, findings = self._edits, self._findings
        present = self._present({*edits.wrong, *edits.accepted, *edits.renamed, *edits.notes})
        edits.wrong, edits.accepted = (
            {present.get(each, each) for each in ids} for ids in (edits.wrong, edits.accepted)
        )
        edits.renamed = {present.get(key, key): label for key, label in edits.renamed.items()}
        edits.notes = {present.get(key, key): notes for key, notes in edits.notes.items()}
        rows = [row for row in findings.rows if row.id not in edits.wrong]
        findings.left_out += len(findings.rows) - len(rows)
        near = [row for row in findings.near_misses if row.id not in edits.wrong]
        rows += [r._replace(origin="accepted by the user") for r in near if r.id in edits.accepted]
        rows = [
            row._replace(label=edits.renamed[row.id], origin="renamed by the user")
            if row.id in edits.renamed
            else row
            for row in rows
        ]
        findings.rows = _in_order([*rows, *edits.added.values()])
        findings.near_misses = _in_order(row for row in near if row.id not in edits.accepted)
        if edits.version == 1 and findings.paths:
            lost = {each for each in edits.wrong if each.startswith("e")}
            edits.wrong -= lost
            if lost:
                findings.doubts.append(f"{len(lost)} rows that were struck out are not found now.")
        edits.version = 2

    def _present(self, ids: set[str]) -> Mapping[str, str]:
        return present_ids(ids, list(self._rows.values()), self._findings.paths)

    def _note_label(self, own: str, line: Line) -> None:
        """A row of the history that was renamed on the page is no edit of the user's here."""
        label, row = line.own.get("label"), self._rows.get(own)
        if row and label == row.label:
            self._edits.renamed.pop(own, None)
        elif row and label and row.file:
            self._edits.renamed[own] = label

    def _add(self, line: Line, taken: set[str]) -> str:
        cells, rows = line.own, self._findings.rows
        try:
            started = unix_time_of(datetime.fromisoformat(cells.get("time", "")), self._zone)
        except (ValueError, OverflowError, StreamsedError):
            raise line.row.error(
                "a row that you add needs a time such as 2026-03-01 22:15:00; "
                "put other notes in a column of their own"
            ) from None
        label = cells.get("label") or _only([row.label for row in rows], line, "label")
        source = cells.get("source") or _only(
            [s.source for s in self._findings.recorded], line, "source"
        )
        duration_s = line.row.seconds(cells.get("duration_s", "0"))
        own = f"u{digest(started, label, source)}"
        while own in taken:
            own = f"u{digest(own)}"
        origin: Origin = "added by the user"
        self._edits.added[own] = Row(
            own, started, duration_s, label, source, None, None, origin=origin
        )
        return own


def _only(names: Sequence[str], line: Line, column: str) -> str:
    if len({*names}) != 1:
        raise line.row.error(f"a row that you add needs its {column}")
    return names[0]


def _in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.started, row.source, row.label))
