"""Saving what raised each event, from before its beginning. Off unless configured."""

import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import soundfile
from msgspec import Meta

from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.history.database import data_folder
from streamsed.messages import Edge, Offset, Onset
from streamsed.outputs.clip_folder import ClipFolder
from streamsed.outputs.output_queue import Audio, Item, Output
from streamsed.textfiles import Settings

_BACKLOG_S = 15  # how long after its onset an event can be published
_HEADER_BYTES = 44


class ClipSettings(Settings, frozen=True):
    enabled: bool = False
    folder: str | None = None
    labels: tuple[str, ...] | None = None
    pre_roll_s: Annotated[float, Meta(ge=0, le=60)] = 2.0
    max_length_s: Annotated[float, Meta(ge=1, le=600)] = 30.0
    max_mb: Annotated[float, Meta(gt=0)] | None = None

    @property
    def path(self) -> Path:
        return Path(self.folder).expanduser() if self.folder else data_folder() / "clips"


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

    def __init__(self, settings: ClipSettings) -> None:
        self._settings = settings
        self._recent: dict[str, deque[Audio]] = defaultdict(deque)
        self._open: dict[str, _OpenClip] = {}  # by the event's id
        self._longest = round(settings.max_length_s * SAMPLE_RATE)
        self._folder: ClipFolder | None = None

    def send(self, item: Item) -> None:
        if isinstance(item, Audio):
            self._remember(item)
        elif isinstance(item, Onset) and (
            self._settings.labels is None or item.label in self._settings.labels
        ):
            self._begin(item)
        elif isinstance(item, Offset) and (clip := self._open.pop(item.id, None)):
            length = round((item.offset + 1) * SAMPLE_RATE) - clip.start_sample
            if 0 < length < clip.length:
                with soundfile.SoundFile(os.fsencode(clip.path), "r+") as file:
                    file.truncate(length)
                self._make_room(clip, length)

    def tick(self) -> None:
        if self._folder is None and self._settings.max_mb:  # so that other daemons know of it
            self._folder = ClipFolder(self._settings.path, self._settings.max_mb)

    def _remember(self, audio: Audio) -> None:
        recent = self._recent[audio.source]
        if recent and recent[-1].start_sample + len(recent[-1].samples) != audio.start_sample:
            recent.clear()
        oldest = audio.start_sample - (self._settings.pre_roll_s + _BACKLOG_S) * SAMPLE_RATE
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
        stamp = re.sub(r"[-:]|\.\d+", "", onset.onset_time)
        names = f"{onset.source}_{onset.label}".encode()[:200].decode(errors="ignore")
        path = self._settings.path / f"{stamp}_{names}_{onset.id}.wav"
        self._open[onset.id] = _OpenClip(onset.source, path, start)
        self._append(onset.id, np.concatenate([piece.samples for piece in recent])[start - first :])

    def _append(self, event: str, samples: Floats) -> None:
        clip = self._open.pop(event)  # a failure ends it, with what it has
        if len(samples := samples[: self._longest - clip.length]):
            self._make_room(clip, clip.length + len(samples))
            try:
                _append_to_wav(clip.path, samples, new=not clip.length)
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


def _append_to_wav(path: Path, samples: Floats, new: bool) -> None:
    """Opened each time, since libsndfile writes the length when it closes a file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = ("w", SAMPLE_RATE, 1, "PCM_16", None, "WAV") if new else ("r+",)
    with soundfile.SoundFile(os.fsencode(path), *settings) as file:
        file.seek(0, soundfile.SEEK_END)
        file.write(np.clip(samples, -1, 1))
