"""Label files: DCASE's weak and strong ones, Audacity's tracks, Raven's and other tables."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsed.errors import StreamsedError, some_of
from streamsed.plumbing.files import read_text
from streamsed.plumbing.tables import MAX_TABLE_BYTES, Row, heading, is_number, plain, read_table

log = logging.getLogger(__name__)

_HEADINGS = {
    "file": "filename file path slicefilename fname audio audiofile clip recording",
    "onset": "onset start starttime begin begintime eventonset onsettime from tstart",
    "offset": "offset end endtime stop stoptime eventoffset offsettime to tend",
    "duration": "duration length",
    "label": "eventlabel eventlabels label labels class classname category event",
    "detected_at": "detectedat",
    "status": "status",
    "split": "split",
    "fold": "fold",
    "group": "group srcfile fsid",
    "kind": "kind",
    "sound": "sound",
    "may_contain": "maycontain",
    "target": "target",
}
_FIELDS = {name: field for field, names in _HEADINGS.items() for name in names.split()}
_FIELDS |= {
    name + unit: field
    for name, field in _FIELDS.items()
    if field in ("onset", "offset", "duration")
    for unit in ("s", "sec", "secs", "second", "seconds", "inseconds")
}
# What ESC-50, UrbanSound8K and `detect` have besides, and is known to be of no use here.
_NEEDLESS = {"", "esc10", "take", "salience", "classid", "score", "peakdbfs"}
_LIKE_A_TIME = re.compile(r"start|begin|onset|offset|stop|time|^end|end$|^t\d$|^(in|out)$")
_OTHER_UNIT = re.compile(r"(?i)(?<![a-z])(ms|msec|millis\w*|min|minutes|samples|frames)(?![a-z])")
_MAX_TITLE_ROWS = 10
# Two of DCASE 2017's events end just before they begin. They stay so, to score as in sed_eval.
_REVERSAL_TOLERANCE_S = 0.5
_RAVEN_LABELS = ("annotation", "label", "species", "class", "commonname", "sound", "calltype")
_LIST_OF_LABELS = "eventlabels"  # as in DCASE 2018 and later: Dog,Speech


class Entry(NamedTuple):
    """One row. It has no label for a recording without events, and no times for a weak label."""

    row: Row
    file: str  # empty in an Audacity track
    label: str
    times: tuple[float, float] | None
    fields: dict[str, str]


def read_entries(path: Path) -> list[Entry]:
    """All rows, with labels that differ only in letter case given their commonest spelling."""
    is_json = read_text(path, MAX_TABLE_BYTES).lstrip().startswith("{")
    records = _json_records(path) if is_json else _table_records(read_table(path))
    entries = [_entry(row, fields) for row, fields in records]
    timed = [entry for entry in entries if entry.times]
    # DCASE's weak labels give the recording's place in its video where the times would be.
    if all(e.times == place_in_video(e.file) for e in timed) and any(
        e.times and e.times[0] for e in timed
    ):
        entries = [entry._replace(times=None) for entry in entries]
    spellings = commonest_spellings(entry.label for entry in entries)
    return [entry._replace(label=spellings[entry.label.casefold()]) for entry in entries]


def commonest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """By their case-folded form."""
    return {label.casefold(): label for label, _ in reversed(Counter(labels).most_common())}


def recording_key(file: str) -> str:
    """What identifies a recording, whichever folder and format it is in."""
    name = plain(file).replace("\\", "/").rsplit("/", 1)[-1]
    return re.sub(r"\.[A-Za-z0-9]?[A-Za-z][A-Za-z0-9]{0,3}$", "", name)


def place_in_video(file: str) -> tuple[float, float] | None:
    """AudioSet's recordings have their start and end in their name."""
    found = re.search(r"_(\d+\.\d+)_(\d+\.\d+)$", recording_key(file))
    return (float(found[1]), float(found[2])) if found else None


def _entry(row: Row, fields: dict[str, str]) -> Entry:
    file, label = fields.get("file", ""), plain(fields.get("label", ""))
    if "\n" in fields.get("label", "") or "\t" in fields.get("label", ""):
        raise row.error("the label runs into other cells; look for an unclosed quote")
    if "file" in fields and not file:
        raise row.error("the file name is missing; give one in every row")
    if not fields.get("onset") and not fields.get("offset"):
        return Entry(row, file, label, None, fields)
    onset = row.seconds(fields.get("onset", ""))
    if "offset" not in fields and "duration" in fields:
        offset = onset + row.seconds(fields["duration"])
    else:
        offset = row.seconds(fields.get("offset", ""))
    if offset < onset - _REVERSAL_TOLERANCE_S:
        raise row.error(f"the offset {offset} is before the onset {onset}; swap them")
    if not label and "file" not in fields:  # Audacity lets one be left unnamed
        log.warning("%s, line %d: left out a label that has no name", row.path, row.line)
        return Entry(row, file, label, None, fields)
    if not label:
        raise row.error("the label is missing; give one after the two times")
    # In DCASE's files, 0 to 0 stands for "somewhere in the recording".
    return Entry(row, file, label, (onset, offset) if offset or onset else None, fields)


def _json_records(path: Path) -> Iterator[tuple[Row, dict[str, str]]]:
    """What `detect --format jsonl` prints."""
    keys: list[str] = []
    for number, line in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        row = Row(path, number, [line])
        if line.strip():
            try:
                record = msgspec.json.decode(line, type=dict[str, str | float | None])
            except msgspec.DecodeError as error:
                raise row.error(f"{error}; write one JSON object on each line") from error
            if unseen := [key for key in record if key not in keys]:
                keys += unseen
                _check_headings(row._replace(cells=unseen), timed=_are_timed(keys))
            given = {
                _FIELDS.get(heading(key), key): str(value)
                for key, value in record.items()
                if value is not None
            }
            yield row, {"file": ""} | given


def _table_records(rows: list[Row]) -> Iterator[tuple[Row, dict[str, str]]]:
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if {"selection", "begintime", "endtime"} <= {*map(heading, row.cells)}:
            yield from _raven_records(row, rows[index + 1 :])
            return
        fields = {_FIELDS.get(heading(cell)) for cell in row.cells}
        if "label" in fields and fields & {"file", "onset"}:
            yield from _records_under(row, rows[index + 1 :])
            return
    # Audacity puts a label's frequency range on a line of its own, after a backslash.
    rows = [row for row in rows if row.cells[0] != "\\"]
    timed = any(is_number(cell) for row in rows if len(row.cells) > 2 for cell in row.cells[1:3])
    for row in rows:
        yield row, _positional(row, timed)


def _raven_records(header: Row, rows: list[Row]) -> Iterator[tuple[Row, dict[str, str]]]:
    """A selection has a row for each view. Its times run on through all the table's files."""
    names = [heading(cell) for cell in header.cells]
    if not (label := next((name for name in _RAVEN_LABELS if name in names), None)):
        raise header.error("no column has the labels; name theirs Annotation")
    own_file, seen, files = re.sub(r"(?i)\.Table\.\d+\..*", ".wav", header.path.name), set(), set()
    for row in rows:
        cells = dict.fromkeys(names, "") | dict(zip(names, row.cells, strict=False))
        file = cells.get("beginfile") or cells.get("beginpath") or own_file
        if (key := (file, cells["selection"])) in seen:
            continue
        seen.add(key)
        files.add(file)
        if len(files) > 1 and "fileoffset" not in cells:
            raise row.error("its times run through several files; add Raven's File Offset (s)")
        if not cells[label]:
            log.warning("%s, line %d: left out a selection that has no name", row.path, row.line)
            continue
        duration_s = row.seconds(cells["endtime"]) - row.seconds(cells["begintime"])
        onset = cells.get("fileoffset") or cells["begintime"]
        offset = f"{row.seconds(onset) + duration_s:.6f}"
        yield row, {"file": file, "onset": onset, "offset": offset, "label": cells[label]}


def _are_timed(headings: list[str]) -> bool:
    return any(_FIELDS.get(heading(cell)) == "onset" for cell in headings)


def _check_headings(header: Row, timed: bool) -> None:
    """Name the columns that go unused, and refuse those that would have been the times."""
    unused = [cell for cell in header.cells if heading(cell) not in {*_FIELDS, *_NEEDLESS}]
    for cell in header.cells:
        is_time = _FIELDS.get(heading(cell)) in ("onset", "offset")
        if is_time and _OTHER_UNIT.search(cell):
            raise header.error(f"the column {cell!r} is not in seconds; convert it")
    if not timed and len(times := [c for c in unused if _LIKE_A_TIME.search(heading(c))]) > 1:
        raise header.error(
            f"{times[0]!r} and {times[1]!r} look like times; "
            "name them onset and offset, in seconds, or remove them"
        )
    if unused:
        log.warning("%s: made no use of the columns %s", header.path, some_of(unused))


def _records_under(header: Row, rows: list[Row]) -> Iterator[tuple[Row, dict[str, str]]]:
    names = [heading(cell) for cell in header.cells]
    fields = [_FIELDS.get(name, "") for name in names]
    if "slicefilename" in names:  # UrbanSound8K's times are the recording's place in its original
        fields = ["" if field in ("onset", "offset") else field for field in fields]
    _check_headings(header, _are_timed(header.cells))
    for field, count in Counter(filter(None, fields)).items():
        if count > 1 and field != "duration":
            raise header.error(
                f"{count} columns could give the {field}; rename or remove all but one"
            )
    for row in rows:
        if [heading(cell) for cell in row.cells] == names:  # two files were joined
            continue
        cells = row.cells
        if len(cells) > len(fields):
            raise row.error(
                f"{len(cells)} cells under {len(fields)} headings; quote cells that hold a comma"
            )
        record = {
            field: cell
            for field, cell in zip(fields, cells + [""] * len(fields), strict=False)
            if field
        }
        for label in record["label"].split(",") if _LIST_OF_LABELS in names else [record["label"]]:
            yield row, record | {"label": label}


def _positional(row: Row, timed: bool) -> dict[str, str]:
    cells = row.cells
    numbers = [is_number(cell) for cell in cells]
    # A class may be named by a whole number. Any other number is a score, or half of a time.
    named = not numbers[-1] or cells[-1].isdecimal()
    if numbers[:2] == [True, True] and (len(cells) == 2 or (len(cells) == 3 and named)):
        return dict(zip(("onset", "offset", "label"), cells, strict=False))
    if numbers[1:3] == [True, True] and len(cells) == 4 and named:
        return dict(zip(("file", "onset", "offset", "label"), cells, strict=True))
    if len(cells) == 4 and not cells[1] and not cells[2]:
        return {"file": cells[0], "label": cells[3]}
    if len(cells) == 2 and not timed:
        return {"file": cells[0], "label": cells[1]}
    if len(cells) == 1 and recording_key(cells[0]) != plain(cells[0]):
        return {"file": cells[0]}
    raise row.error(
        f"cannot tell the columns of {cells[:6]!r}; "
        "write file, onset, offset and label, or add a header. "
        "Between commas, quote labels that hold a comma and use decimal points"
    )


def require_entries(path: Path) -> list[Entry]:
    entries = read_entries(path)
    if not entries:
        raise StreamsedError(f"{path} has no rows; give a label file with at least one recording")
    return entries
