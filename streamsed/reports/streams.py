"""Putting recordings on the clock, and joining those that follow one another."""

import hashlib
import itertools
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from streamsed.errors import StreamsedError
from streamsed.reports.clock_times import CREATION_TIME, Start, probe, start_of
from streamsed.reports.findings import FileNote, Findings
from streamsed.reports.name_times import DateOrder

log = logging.getLogger(__name__)

_JOIN_S = 2.0  # names have whole seconds, and recorders lose a moment between files
_JOB_S = 1200
_COPY = re.compile(r"\(\d+\)$|\bcopy\b", re.IGNORECASE)


class Clock(NamedTuple):
    zone: tzinfo | None = None
    order: DateOrder | None = None
    start: float | None = None  # of the first file, which the others then follow
    offset_s: float = 0.0


class TimedFile(NamedTuple):
    path: Path
    source: str
    started: float
    duration_s: float
    origin: str
    name: str  # as the report shows it
    sha256: str
    twin: int  # how many files before it have the same bytes

    @property
    def ended(self) -> float:
        return self.started + self.duration_s


class Job(NamedTuple):
    """A stretch of one stream, which is heard on one core and saved as one step."""

    files: list[TimedFile]
    following: list[TimedFile]  # the rest of its stream
    is_first: bool


def timed_files(paths: Mapping[Path, str], clock: Clock) -> tuple[list[TimedFile], Findings]:
    """Each folder is a source. `paths` have their names. The findings say what is left out."""
    paths = dict({path.resolve(): (path, name) for path, name in paths.items()}.values())
    sources = _source_names({path.resolve().parent for path in paths})
    timed: list[TimedFile] = []
    by_checksum: dict[str, list[TimedFile]] = defaultdict(list)
    findings, next_start = Findings(), clock.start
    # Of two copies, the one with the shorter name is the original.
    in_order = paths if clock.start is not None else sorted(paths, key=lambda path: len(path.name))
    for path in in_order:
        name, sha256 = paths[path], ""
        try:
            probed, sha256 = probe(path), _sha256(path)
            if next_start is None:
                start = start_of(path, probed, clock.zone, clock.order)
            else:
                start = Start(next_start, "follows the file before" if timed else "--start")
        except StreamsedError as error:
            if clock.start is not None:
                raise StreamsedError(f"{error}. With --start, later times depend on it") from error
            cause = str(error).removeprefix(f"{path}: ")
            log.error("left out %s: %s", path, cause)
            findings.files.append(FileNote(name, None, 0, f"Left out: {cause}", sha256))
            continue
        source, started = sources[path.resolve().parent], start.unix_s + clock.offset_s
        same = by_checksum[sha256]
        # The same bytes at another stated time may be a recorder's silence, and are kept.
        if original := next(
            (f for f in same if f.started == started or _COPY.search(path.stem)), None
        ):
            _doubt(findings, f"{name} is a copy of {original.name}, and is not counted again.")
            continue
        if same:
            _doubt(findings, f"{name} has the same sound as {same[0].name}, at another time.")
        if start.doubt:
            _doubt(findings, f"{name}: {start.doubt}.")
        next_start = None if next_start is None else next_start + probed.duration_s
        origin = f"{start.origin}, {clock.offset_s:+g} s" if clock.offset_s else start.origin
        timed.append(
            TimedFile(path, source, started, probed.duration_s, origin, name, sha256, len(same))
        )
        same.append(timed[-1])
        findings.paths[name] = os.fsencode(path.resolve())
    timed = _with_chapters_in_a_row(timed)
    _note_overlaps(timed, findings)
    return timed, findings


def _with_chapters_in_a_row(files: Sequence[TimedFile]) -> list[TimedFile]:
    """A camera that cuts a recording into files gives them all its creation time."""
    ends: dict[tuple[str, float], float] = {}
    moved = {}
    for file in sorted(files, key=lambda file: (len(file.path.name), file.path.name)):
        if file.origin.startswith(CREATION_TIME):
            if (key := (file.source, file.started)) in ends:
                moved[file] = file._replace(started=ends[key], origin="follows the chapter before")
            ends[key] = moved.get(file, file).ended
    return [moved.get(file, file) for file in files]


def _doubt(findings: Findings, sentence: str) -> None:
    log.warning("%s", sentence)
    findings.doubts.append(sentence)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _source_names(folders: set[Path]) -> dict[Path, str]:
    """As few of the folders above each as tell them apart."""
    names: dict[Path, str] = {}
    for count in range(max((len(folder.parts) for folder in folders), default=0), 0, -1):
        tails = {folder: "/".join(folder.parts[-count:]) for folder in folders}
        uses = Counter(tails.values())
        names |= {folder: tail for folder, tail in tails.items() if uses[tail] == 1}
    return names


def _note_overlaps(files: Sequence[TimedFile], findings: Findings) -> None:
    latest: dict[str, TimedFile] = {}  # by source: the one that ends last
    for file in sorted(files, key=lambda file: (file.started, file.path)):
        last = latest.setdefault(file.source, file)
        if last is not file and file.started < last.ended - _JOIN_S:
            _doubt(findings, f"{file.name} overlaps {last.name}. What both hold is counted once.")
        latest[file.source] = max(last, file, key=lambda each: each.ended)


def jobs_of(files: Sequence[TimedFile]) -> Iterator[Job]:
    for stream in _streams(files):
        first, length_s = 0, 0.0
        for end, file in enumerate(stream, 1):
            length_s += file.duration_s
            if length_s >= _JOB_S or end == len(stream):
                yield Job(stream[first:end], stream[end:], not first)
                first, length_s = end, 0.0


def _streams(files: Sequence[TimedFile]) -> Iterator[list[TimedFile]]:
    by_source: dict[str, list[list[TimedFile]]] = defaultdict(list)
    for file in sorted(files, key=lambda file: (file.started, file.path)):
        streams = by_source[file.source]
        if streams and abs(file.started - streams[-1][-1].ended) <= _JOIN_S:
            streams[-1].append(file)
        else:
            streams.append([file])
    return itertools.chain.from_iterable(by_source.values())
