"""What a report's user has done to its rows. It is remembered, so that no later run undoes it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from streamsed.config.hours import local_time
from streamsed.errors import StreamsedError, UsageError
from streamsed.plumbing.files import Stored
from streamsed.plumbing.names import label_for, spoken
from streamsed.plumbing.tables import is_number
from streamsed.reports.clock_times import unix_time_of
from streamsed.reports.findings import Findings, Origin, Row
from streamsed.reports.ids import digest, present_ids
from streamsed.reports.table import Line, read_lines


class Place(NamedTuple):
    """Enough of a row to find it again, or else to name it."""

    label: str
    started: float | None
    duration_s: float


class Edits(Stored):
    """All is by id."""

    version: int = 3
    listed: set[str] = set()  # in the last events.csv
    wrong: set[str] = set()
    accepted: set[str] = set()  # near misses
    renamed: dict[str, str] = {}  # the labels that rows were given
    added: dict[str, Row] = {}
    columns: list[str] = []  # the user's own
    notes: dict[str, dict[str, str]] = {}
    places: dict[str, Place] = {}  # of the rows from recordings that are listed or edited
    sources: set[str] = set()  # of the last report

    @property
    def edited(self) -> set[str]:
        return {*self.wrong, *self.accepted, *self.renamed, *self.notes}

    def take_over(self, other: "Edits") -> None:
        self.wrong |= other.wrong
        self.accepted |= other.accepted
        self.renamed |= other.renamed
        self.notes |= other.notes
        self.places = other.places | self.places
        self.columns += [name for name in other.columns if name not in self.columns]


class Editing:
    def __init__(
        self, edits: Edits, findings: Findings, zone: tzinfo | None, labels: Iterable[str]
    ) -> None:
        self._edits, self._findings, self._zone = edits, findings, zone
        self._rows = {row.id: row for row in (*findings.near_misses, *findings.rows)}
        known = {*labels, *(row.label for row in findings.rows)}
        self._labels = {
            label_for(name): label for label in known for name in (label, spoken(label))
        }
        self._carry_over()

    def read(self, path: Path, listed: set[str] | None, is_own: bool) -> None:
        """Rows that were `listed` and are not in it are wrong. None stands for all rows."""
        edits, (columns, lines) = self._edits, read_lines(path)
        self._carry_over()
        for line in (line for line in lines if line.id.startswith("r")):
            edits.places.setdefault(line.id, _place_of(line))
            edits.sources.add(line.own.get("source", ""))
        ids = {line.id for line in lines} - {""}
        present = self._present(ids | (listed or set()))
        known = (listed or set()) | present.keys() | edits.added.keys()
        if not is_own and ids and not ids & known:
            raise UsageError(f"no row of {path} is in this report; use the same recordings")
        edits.columns = list(dict.fromkeys([*(() if is_own else edits.columns), *columns]))
        kept: set[str] = set()
        seen: set[str] = set()
        notes: dict[str, dict[str, str]] = {}
        for line in lines:
            own = present.get(line.id, [line.id])
            if line.id in known and line.id not in seen and line.id not in edits.added:
                self._note_label(own, line)
            elif not line.id or line.id in known or line.id.startswith("u"):
                own = [self._add(line, kept)]
            seen.add(line.id)
            kept.update(own)
            notes[own[0]] = _joined(notes.get(own[0], {}), line.notes)
        for key, own_notes in notes.items():
            edits.notes[key] = ({} if is_own else edits.notes.get(key, {})) | own_notes
        edits.notes = {key: each for key, each in edits.notes.items() if each}
        before = {row.id for row in self._findings.rows} if listed is None else listed
        gone = {now for each in before for now in present.get(each, [each])} - kept
        edits.added = {key: row for key, row in edits.added.items() if key not in gone}
        near = {row.id for row in self._findings.near_misses}
        # A row that only a new model's near miss stands for was never accepted.
        accepted = {now for key in ids - before for now in present.get(key, ())} & near
        edits.accepted = (edits.accepted - gone) | accepted
        edits.wrong |= {each for each in gone - near if not each.startswith("u")}
        edits.wrong -= kept if is_own else set()

    def apply(self) -> None:
        edits, findings = self._edits, self._findings
        rows = [row for row in findings.rows if row.id not in edits.wrong]
        findings.left_out += len(findings.rows) - len(rows)
        near = [row for row in findings.near_misses if row.id not in edits.wrong]
        rows += [r._replace(origin="accepted by the user") for r in near if r.id in edits.accepted]
        rows = [r.renamed(edits.renamed[r.id]) if r.id in edits.renamed else r for r in rows]
        findings.rows = _counted_once(_in_order([*rows, *edits.added.values()]))
        findings.near_misses = _in_order(row for row in near if row.id not in edits.accepted)
        if edits.version == 1 and findings.paths:
            lost = {each for each in edits.wrong if each.startswith("e")}
            edits.wrong -= lost
            if lost:
                findings.doubts.append(f"{len(lost)} rows that were struck out are not found now.")
        unmatched = (key for key in sorted(edits.edited - self._rows.keys()) if key.startswith("r"))
        findings.doubts += map(self._unmatched, unmatched)
        edits.places = {key: edits.places[key] for key in edits.edited & edits.places.keys()}
        for row in (row for row in self._rows.values() if row.file):
            edits.places[row.id] = Place(row.label, row.started, row.duration_s)
        edits.version, edits.sources = 3, {span.source for span in findings.recorded}

    def _present(self, ids: set[str]) -> Mapping[str, list[str]]:
        lengths_s = {key: place.duration_s for key, place in self._edits.places.items()}
        rows, paths = list(self._rows.values()), self._findings.paths
        return present_ids(ids, lengths_s, rows, self._edits.listed, paths)

    def _carry_over(self) -> None:
        """Give the remembered edits to the rows that hold their events now."""
        edits, present = self._edits, self._present(self._edits.edited)
        edits.wrong, edits.accepted = (
            {now for each in ids for now in present.get(each, [each])}
            for ids in (edits.wrong, edits.accepted)
        )
        edits.renamed = {
            now: label for key, label in edits.renamed.items() for now in present.get(key, [key])
        }
        notes, edits.notes = edits.notes, {}
        for key, own in notes.items():
            now = present.get(key, [key])[0]
            edits.notes[now] = _joined(edits.notes.get(now, {}), own)

    def _unmatched(self, key: str) -> str:
        edits, place = self._edits, self._edits.places.get(key)
        what = spoken(place.label) if place else f"Row {key}"
        if place and place.started:
            what += f" at {local_time(place.started, self._zone):%Y-%m-%d %H:%M:%S}"
        done = ["struck out"] * (key in edits.wrong) + ["accepted"] * (key in edits.accepted)
        done += [f"renamed to {edits.renamed[key]}"] if key in edits.renamed else []
        done += [f"{column}: {text}" for column, text in edits.notes.get(key, {}).items()]
        return f"{what} is not found now. Its edit is kept in case it is ({'; '.join(done)})."

    def _label(self, typed: str) -> str:
        return self._labels.get(label_for(typed), typed)

    def _note_label(self, own: list[str], line: Line) -> None:
        """A row of the history that was renamed on the page is no edit of the user's here."""
        label = self._label(line.own["label"]) if "label" in line.own else None
        for key in own:
            detected = self._rows.get(key) or self._edits.places.get(key)
            if detected and label == detected.label:
                self._edits.renamed.pop(key, None)
            elif detected and label and key.startswith("r"):
                self._edits.renamed[key] = label

    def _add(self, line: Line, taken: set[str]) -> str:
        cells, rows, recorded = line.own, self._findings.rows, self._findings.recorded
        try:
            started = unix_time_of(datetime.fromisoformat(cells.get("time", "")), self._zone)
        except (ValueError, OverflowError, StreamsedError):
            raise line.row.error(
                "a row that you add needs a time such as 2026-03-01 22:15:00; "
                "put other notes in a column of their own"
            ) from None
        label = self._label(cells.get("label") or _only([r.label for r in rows], line, "label"))
        sources = {span.source for span in recorded}
        source = cells.get("source") or _only([*sources], line, "source")
        renamed = sources - self._edits.sources  # the folders that have a new name
        then = {s.source for s in recorded if s.started <= started <= s.ended} & renamed or renamed
        if source in self._edits.sources - sources and len(then) == 1 and self._findings.paths:
            (source,) = then
        duration_s = line.row.seconds(cells.get("duration_s", "0"))
        own = f"u{digest(started, label, source)}"
        while own in taken:
            own = f"u{digest(own)}"
        origin: Origin = "added by the user"
        self._edits.added[own] = Row(
            own, started, duration_s, label, source, None, None, origin=origin
        )
        return own


def _place_of(line: Line) -> Place:
    """For a report of an earlier release, which kept none. A spreadsheet may have changed it."""
    length, started = line.own.get("duration_s", ""), None
    with contextlib.suppress(ValueError, OverflowError):
        started = datetime.fromisoformat(line.own.get("time", "")).timestamp()
    duration_s = float(length.replace(",", ".")) if is_number(length) else 0.0
    return Place(line.own.get("label", ""), started, duration_s)


def _joined(notes: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Of two rows that are now one."""
    both = {
        key: f"{notes[key]}\n{more[key]}"
        for key in notes
        if more.get(key, notes[key]) != notes[key]
    }
    return {**notes, **more, **both}


def _counted_once(rows: list[Row]) -> list[Row]:
    """A renamed row is left out where another already has that sound."""
    last: dict[tuple[str, str], Row] = {}
    twice = set()
    for row in rows:
        earlier = last.get(key := (row.source, row.label))
        if earlier and row.started < earlier.ended:
            twice |= {*[r.id for r in (row, earlier) if r.origin == "renamed by the user"][:1]}
        last[key] = earlier if earlier and row.id in twice else row
    return [row for row in rows if row.id not in twice]


def _only(names: Sequence[str], line: Line, column: str) -> str:
    if len({*names}) != 1:
        raise line.row.error(f"a row that you add needs its {column}")
    return names[0]


def _in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.started, row.source, row.label))
