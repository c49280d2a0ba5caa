"""Putting recordings on the clock, and joining those that follow one another."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from streamsed.errors import StreamsedError
from streamsed.reports.clock_times import DateOrder, Start, probe, start_of
from streamsed.reports.findings import FileNote

log = logging.getLogger(__name__)

_JOIN_S = 2.0  # names have whole seconds, and recorders lose a moment between files
_JOB_S = 1200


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


class Job(NamedTuple):
    """A stretch of one stream, which is heard on one core and saved as one step."""

    files: list[TimedFile]
    following: list[TimedFile]  # the rest of its stream
    is_first: bool


def timed_files(paths: Sequence[Path], clock: Clock) -> tuple[list[TimedFile], list[FileNote]]:
    """Each folder is a source. Also returns the files that had to be left out."""
    paths = list({path.resolve(): path for path in paths}.values())
    folders = {path.resolve().parent for path in paths}
    names = [folder.name for folder in folders]
    timed: list[TimedFile] = []
    left_out, next_start = [], clock.start
    for path in paths:
        try:
            probed = probe(path)
            if next_start is None:
                start = start_of(path, probed, clock.zone, clock.order)
            else:
                start = Start(next_start, "follows the file before" if timed else "--start")
                next_start += probed.duration_s
        except StreamsedError as error:
            if clock.start is not None:
                raise StreamsedError(f"{error}. With --start, later times depend on it") from error
            cause = str(error).removeprefix(f"{path}: ")
            log.error("left out %s: %s", path, cause)
            left_out.append(FileNote(str(path), None, 0, f"Left out: {cause}"))
            continue
        folder = path.resolve().parent
        source = folder.name if names.count(folder.name) == 1 else str(folder)
        origin = f"{start.origin}, {clock.offset_s:+g} s" if clock.offset_s else start.origin
        timed.append(
            TimedFile(path, source, start.unix_s + clock.offset_s, probed.duration_s, origin)
        )
    return timed, left_out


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
        pause_s = (
            file.started - (last := streams[-1][-1]).started - last.duration_s if streams else None
        )
        if pause_s is not None and abs(pause_s) <= _JOIN_S:
            streams[-1].append(file)
            continue
        if pause_s is not None and pause_s < 0:
            log.warning("%s overlaps %s, so some events may count twice", file.path, last.path)
        streams.append([file])
    return itertools.chain.from_iterable(by_source.values())
