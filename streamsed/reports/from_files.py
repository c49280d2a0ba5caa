"""Hearing recordings for a report: on all cores, in flat memory, and resumably."""

import bisect
import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path

import msgspec
import numpy as np
import soundfile

from streamsed.audio.files import read_blocks
from streamsed.config.schema import Compute
from streamsed.detection.batch import on_pipelines
from streamsed.detection.pipeline import Pipeline
from streamsed.detection.rulebook import Rulebook
from streamsed.detection.tracker import Change
from streamsed.errors import StreamsedError
from streamsed.model.folder import Model
from streamsed.plumbing.files import replace_file
from streamsed.plumbing.progress import meter
from streamsed.reports.findings import FileNote, Findings, Row
from streamsed.reports.ids import digest, event_id
from streamsed.reports.near_misses import NearMisses, chosen_near_misses
from streamsed.reports.streams import Job, TimedFile, jobs_of
from streamsed.store.queries import Listening
from streamsed.units import SAMPLE_RATE, SILENCE_DBFS, Floats

log = logging.getLogger(__name__)

# A job hears this much of the next one's audio, whose own pipeline starts without a past.
_OVERLAP_S = 30
_CLIP_MARGIN_S, _LONGEST_CLIP_S = 1, 10
_KEPT_S = 30
_TOUCHING_S = 0.01


class _Found(msgspec.Struct):
    """Its times are within a file, so that they stay right when the clock is corrected."""

    id: str
    file: int
    onset: float
    duration_s: float
    label: str
    score: float
    peak_dbfs: float | None
    is_near_miss: bool


class _Result(msgspec.Struct):
    found: list[_Found] = []
    lengths_s: list[float] = []
    errors: dict[int, str] = {}


def hear_files(
    files: Sequence[TimedFile],
    model: Model,
    compute: Compute,
    rulebook: Rulebook,
    channel: int | None,
    workers: int,
    out: Path,
    with_clips: bool,
    findings: Findings,
    missing_clips: Set[str] = frozenset(),
) -> None:
    """Adds to `findings`. A finished step is heard again only for one of the `missing_clips`."""
    jobs, steps = list(jobs_of(files)), out / ".progress"
    steps.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = [model.spec, rulebook.rules, rulebook.loudness, channel]
    saved = [steps / f"{digest(settings, _stamps(job))}.json" for job in jobs]
    with meter(sum(file.duration_s for file in files) / 60, "minutes heard") as advance:

        def work(pipeline: Pipeline, index: int, abandoned: threading.Event) -> _Result:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                result = msgspec.json.decode(saved[index].read_bytes(), type=_Result)
                if missing_clips.isdisjoint(found.id for found in result.found):
                    advance(sum(result.lengths_s) / 60)
                    return result
            listener = _Listener(jobs[index], out if with_clips else None, NearMisses(pipeline))
            result = listener.hear(pipeline, channel, advance, abandoned)
            if not abandoned.is_set() and not result.errors:
                replace_file(saved[index], msgspec.json.encode(result))
            return result

        results = list(on_pipelines(work, range(len(jobs)), model, compute, rulebook, workers))
    for stale in {*steps.iterdir()} - {*saved}:
        stale.unlink()
    for job, result in zip(jobs, results, strict=True):
        _add(findings, job, result)
    findings.rows = _merged(findings.rows)
    findings.near_misses = chosen_near_misses(_merged(findings.near_misses), findings.rows)


def _stamps(job: Job) -> list[object]:
    files = [*job.files, *job.following[:1]]
    return [len(job.files), *((file.sha256, file.twin) for file in files)]


def _add(findings: Findings, job: Job, result: _Result) -> None:
    for index, (file, length_s) in enumerate(zip(job.files, result.lengths_s, strict=True)):
        if error := result.errors.get(index):
            log.error("%s", error)
            note = f"Left out: {error.removeprefix(f'{file.path}: ')}"
            findings.files.append(FileNote(file.name, None, 0, note, file.sha256))
        else:
            findings.files.append(
                FileNote(file.name, file.started, length_s, file.origin, file.sha256)
            )
            findings.recorded.append(Listening(file.source, file.started, file.started + length_s))
    files = [*job.files, *job.following]
    for found in result.found:
        file = files[found.file]
        row = Row(
            found.id,
            file.started + found.onset,
            found.duration_s,
            found.label,
            file.source,
            found.score,
            found.peak_dbfs,
            file.name,
            found.onset,
            "near miss" if found.is_near_miss else "detected",
        )
        # What ends so soon, the job before has heard with a past.
        if job.is_first or row.ended > job.files[0].started + _OVERLAP_S / 2:
            (findings.near_misses if found.is_near_miss else findings.rows).append(row)


def _merged(rows: Sequence[Row]) -> list[Row]:
    """An event that two jobs, or two recordings of one source, have heard is one event."""
    merged: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.source, row.label, row.started)):
        last = merged[-1] if merged else None
        if (
            last
            and (last.source, last.label) == (row.source, row.label)
            and row.started < last.ended - _TOUCHING_S
        ):
            merged[-1] = last._replace(
                duration_s=round(max(last.ended, row.ended) - last.started, 3),
                score=max(last.score or 0, row.score or 0),
                peak_dbfs=max(last.peak_dbfs or SILENCE_DBFS, row.peak_dbfs or SILENCE_DBFS),
            )
        else:
            merged.append(row)
    return merged


class _Listener:
    """Hears one job, and writes each event's clip as soon as that has passed."""

    def __init__(self, job: Job, out: Path | None, near_misses: NearMisses) -> None:
        self._job, self._out, self._near_misses = job, out, near_misses
        self._files, self._result = [*job.files, *job.following], _Result()
        self._starts_s: list[float] = []  # of each file, on the pipeline's clock
        self._recent: Floats = np.empty(0, np.float32)
        self._heard = 0  # samples
        self._unclipped: dict[str, tuple[float, float]] = {}  # by id: from when to when

    def hear(
        self,
        pipeline: Pipeline,
        channel: int | None,
        advance: Callable[[float], None],
        abandoned: threading.Event,
    ) -> _Result:
        pipeline.reset()
        for samples in self._blocks(channel, advance):
            if abandoned.is_set():
                return self._result
            self._heard += len(samples)
            self._recent = np.concatenate([self._recent[-_KEPT_S * SAMPLE_RATE :], samples])
            update = pipeline.push(samples)
            self._note(self._near_misses.push(update.readings), is_near_miss=True)
            self._note(update.changes, is_near_miss=False)
            self._write_clips(self._heard / SAMPLE_RATE)
        update = pipeline.flush()
        self._note(self._near_misses.push(update.readings, ends=True), is_near_miss=True)
        self._note(update.changes, is_near_miss=False)
        self._write_clips(math.inf)
        return self._result

    def _blocks(self, channel: int | None, advance: Callable[[float], None]) -> Iterator[Floats]:
        for index, file in enumerate(self._job.files):
            self._starts_s.append(self._heard / SAMPLE_RATE)
            try:
                for samples in read_blocks(file.path, channel):
                    yield samples
                    advance(len(samples) / SAMPLE_RATE / 60)
            except StreamsedError as error:
                self._result.errors[index] = str(error)
            self._result.lengths_s.append(self._heard / SAMPLE_RATE - self._starts_s[-1])
        end = self._heard + _OVERLAP_S * SAMPLE_RATE
        with contextlib.suppress(StreamsedError):  # its own job reports that
            for file in self._job.following:
                self._starts_s.append(self._heard / SAMPLE_RATE)
                for samples in read_blocks(file.path, channel):
                    yield samples[: end - self._heard]
                    if self._heard >= end:
                        return

    def _note(self, changes: Sequence[Change], is_near_miss: bool) -> None:
        for change in changes:
            file = max(0, bisect.bisect(self._starts_s, change.onset) - 1)
            onset = round(change.onset - self._starts_s[file], 3)
            own = self._files[file]
            event = event_id(f"{own.sha256}{own.twin or ''}", change.label, onset)
            first_s = change.onset - _CLIP_MARGIN_S
            if change.offset is None:
                self._unclipped[event] = first_s, first_s + _LONGEST_CLIP_S
                continue
            if event in self._unclipped:
                last_s = min(self._unclipped[event][1], change.offset + _CLIP_MARGIN_S)
                self._unclipped[event] = first_s, last_s
            duration_s = round(change.offset - change.onset, 3)
            self._result.found.append(
                _Found(
                    event,
                    file,
                    onset,
                    duration_s,
                    change.label,
                    change.score,
                    change.peak_dbfs,
                    is_near_miss,
                )
            )

    def _write_clips(self, now_s: float) -> None:
        for event, times_s in list(self._unclipped.items()):
            if times_s[1] <= now_s:
                self._write_clip(event, self._unclipped.pop(event))

    def _write_clip(self, event: str, times_s: tuple[float, float]) -> None:
        if self._out:
            origin = self._heard - len(self._recent)
            first, end = (max(0, round(at_s * SAMPLE_RATE) - origin) for at_s in times_s)
            (path := self._out / "clips" / f"{event}.wav").touch(0o600)
            with path.open("wb") as file:
                clip = self._recent[first:end].clip(-1, 1)
                soundfile.write(file, clip, SAMPLE_RATE, "PCM_16", format="WAV")
