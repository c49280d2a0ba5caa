"""Saving what raised each event, from before its beginning. Off unless configured."""

import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from streamsed.config.schema import ClipSettings
from streamsed.messages import Edge, Offset, Onset
from streamsed.plumbing.output import Audio, Item, Output
from streamsed.store.clip_folder import ClipFolder
from streamsed.units import SAMPLE_RATE, Floats

_BACKLOG_S = 15  # how long after its onset an event can be published
_HEADER_BYTES = 44
MISSED_S = 30  # how much can be kept after the fact


@dataclass
class _OpenClip:
    source: str
    path: Path
    start_sample: int
    length: int = 0


class Clips(Output):
    """A clip grows on disk as its event goes on, so that a crash loses none of it."""

    name = "clips"
    takes = (Edge, Audio)

    def __init__(self, settings: ClipSettings, for_page: bool = False) -> None:
        self._settings = settings
        self._kept_s = max(settings.pre_roll_s + _BACKLOG_S, MISSED_S if for_page else 0)
        self._recordings: dict[Path, tuple[str, int]] = {}  # each one's source, and samples to go
        self._stopped: set[Path] = set()
        self._recent: dict[str, deque[Audio]] = defaultdict(deque)
        self._open: dict[str, _OpenClip] = {}  # by the event's id
        self._longest = round(settings.max_length_s * SAMPLE_RATE)
        self._folder: ClipFolder | None = None

    def send(self, item: Item) -> None:
        if isinstance(item, Audio):
            self._remember(item)
            self._record(item)
        elif isinstance(item, Onset) and (
            self._settings.labels is None or item.label in self._settings.labels
        ):
            self._begin(item)
        elif isinstance(item, Offset) and (clip := self._open.pop(item.id, None)):
            length = round((item.offset + 1) * SAMPLE_RATE) - clip.start_sample
            if 0 < length < clip.length and clip.path.exists():
                with soundfile.SoundFile(os.fsencode(clip.path), "r+") as file:
                    file.truncate(length)
                self._make_room(clip, length)

    def tick(self) -> None:
        # At once, so that other daemons know of the limit.
        if self._folder is None and self._settings.max_mb:
            self._folder = ClipFolder(self._settings.path, self._settings.max_mb)

    def latest(self, source: str) -> Floats:
        """What was last heard, for a sound that raised nothing. Any thread may ask."""
        pieces = [audio.samples for audio in self._recent.get(source, deque()).copy()]
        return np.concatenate(pieces or [np.empty(0, np.float32)])[-MISSED_S * SAMPLE_RATE :]

    def position_s(self, source: str) -> float:
        """Where `latest` ends, on the source's clock."""
        ends = (a.start_sample + len(a.samples) for a in self._recent.get(source, deque()).copy())
        return max(ends, default=0) / SAMPLE_RATE

    def record(self, source: str, path: Path, duration_s: float) -> None:
        """Add what comes next to a WAV file, until that is deleted. Any thread may ask."""
        self._recordings[path] = source, round(duration_s * SAMPLE_RATE)

    def stop_recording(self, path: Path) -> None:
        self._stopped.add(path)

    def recordings(self) -> dict[str, tuple[Path, float]]:
        """By source: the file that `record` adds to, and the seconds to go."""
        return {
            source: (path, left / SAMPLE_RATE)
            for path, (source, left) in self._recordings.copy().items()
            if left > 0 and path not in self._stopped and path.exists()
        }

    def is_recording(self, path: Path) -> bool:
        """Whether that file may still grow."""
        growing = (clip.path for clip in self._open.copy().values() if clip.length < self._longest)
        return any(path == own for own, _ in self.recordings().values()) or path in growing

    def _record(self, audio: Audio) -> None:
        for path, (source, left) in self._recordings.copy().items():
            if source == audio.source:
                self._recordings[path] = source, left - len(audio.samples)
                if left > 0 and path.exists() and path not in self._stopped:
                    append_to_wav(path, audio.samples[:left], new=False)
                else:
                    del self._recordings[path]

    def _remember(self, audio: Audio) -> None:
        recent = self._recent[audio.source]
        if recent and recent[-1].start_sample + len(recent[-1].samples) != audio.start_sample:
            recent.clear()
        oldest = audio.start_sample - self._kept_s * SAMPLE_RATE
        while recent and recent[0].start_sample + len(recent[0].samples) < oldest:
            recent.popleft()
        recent.append(audio)
        for event, clip in list(self._open.items()):
            if clip.source == audio.source:
                self._append(event, audio.samples)

    def _begin(self, onset: Onset) -> None:
        if not (recent := self._recent[onset.source]):
            return
        first = recent[0].start_sample
        start = max(first, round((onset.onset - self._settings.pre_roll_s) * SAMPLE_RATE))
        path = self._settings.path / clip_name(
            onset.onset_time, onset.source, onset.label, onset.id
        )
        self._open[onset.id] = _OpenClip(onset.source, path, start)
        self._append(onset.id, np.concatenate([piece.samples for piece in recent])[start - first :])

    def _append(self, event: str, samples: Floats) -> None:
        clip = self._open.pop(event)  # a failure ends it, with what it has
        if clip.length and not clip.path.exists():  # someone has deleted it
            return
        if len(samples := samples[: self._longest - clip.length]):
            self._make_room(clip, clip.length + len(samples))
            try:
                append_to_wav(clip.path, samples, new=not clip.length)
            except (soundfile.SoundFileError, AssertionError) as error:  # a short write asserts
                if not clip.length:
                    clip.path.unlink(missing_ok=True)
                raise OSError(
                    f"cannot write to {self._settings.path}; is the disk full?"
                ) from error
            clip.length += len(samples)
        self._open[event] = clip

    def _make_room(self, clip: _OpenClip, length: int) -> None:
        self._folder = self._folder or ClipFolder(self._settings.path, self._settings.max_mb)
        unfinished = {other.path for other in self._open.values()}
        self._folder.resize(clip.path, _HEADER_BYTES + 2 * length, unfinished)


def clip_name(onset_time: str, source: str, label: str, event: str) -> str:
    stamp = re.sub(r"[-:]|\.\d+", "", onset_time)
    names = f"{source}_{label}".encode()[:200].decode(errors="ignore")
    return f"{stamp}_{names}_{event}.wav"


def append_to_wav(path: Path, samples: Floats, new: bool) -> None:
    """Opened each time, since libsndfile writes the length when it closes a file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if new:
        path.touch(0o600)
    settings = ("w", SAMPLE_RATE, 1, "PCM_16", None, "WAV") if new else ("r+",)
    with soundfile.SoundFile(os.fsencode(path), *settings) as file:
        file.seek(0, soundfile.SEEK_END)
        file.write(np.clip(samples, -1, 1))
