"""Saving what raised each event, from before its beginning. Off unless configured."""

import re
import wave
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from streamsed.audio.conditioning import SAMPLE_RATE
from streamsed.messages import Edge, Offset, Onset
from streamsed.outputs.history import data_folder
from streamsed.outputs.output_queue import Audio, Item, Output
from streamsed.textfiles import Settings

_BACKLOG_S = 15  # how long after its onset an event can be published
_OWN_NAME = re.compile(r"\d{8}T\d{6}Z_.+_[0-9a-f]{16}\.wav")


class ClipSettings(Settings, frozen=True):
    enabled: bool = False
    folder: str | None = None
    labels: tuple[str, ...] | None = None
    pre_roll_s: Annotated[float, Meta(ge=0, le=60)] = 2.0
    max_length_s: Annotated[float, Meta(ge=1, le=600)] = 30.0
    max_mb: Annotated[float, Meta(gt=0)] = 500.0

    @property
    def path(self) -> Path:
        return Path(self.folder).expanduser() if self.folder else data_folder() / "clips"


@dataclass
class _Recording:
    onset: Onset
    start_sample: int
    pieces: list[Audio]


class Clips(Output):
    name = "clips"
    takes = (Edge, Audio)

    def __init__(self, settings: ClipSettings) -> None:
        self._settings = settings
        self._recent: dict[str, deque[Audio]] = defaultdict(deque)
        self._recordings: dict[str, _Recording] = {}
        self._longest = round(settings.max_length_s * SAMPLE_RATE)
        self._saved: deque[tuple[Path, int]] | None = None  # oldest first, with their sizes

    def send(self, item: Item) -> None:
        if isinstance(item, Audio):
            self._remember(item)
        elif isinstance(item, Onset) and (
            self._settings.labels is None or item.label in self._settings.labels
        ):
            start = round((item.onset - self._settings.pre_roll_s) * SAMPLE_RATE)
            pieces = [
                piece
                for piece in self._recent[item.source]
                if piece.start_sample + len(piece.samples) > start
            ]
            if pieces:
                self._recordings[item.id] = _Recording(
                    item, max(start, pieces[0].start_sample), pieces
                )
        elif isinstance(item, Offset) and item.id in self._recordings:
            self._save(self._recordings.pop(item.id), round((item.offset + 1) * SAMPLE_RATE))

    def _remember(self, audio: Audio) -> None:
        recent = self._recent[audio.source]
        if recent and recent[-1].start_sample + len(recent[-1].samples) != audio.start_sample:
            recent.clear()
        oldest = audio.start_sample - (self._settings.pre_roll_s + _BACKLOG_S) * SAMPLE_RATE
        while recent and recent[0].start_sample + len(recent[0].samples) < oldest:
            recent.popleft()
        recent.append(audio)
        for event, recording in list(self._recordings.items()):
            if recording.onset.source == audio.source:
                recording.pieces.append(audio)
                if audio.start_sample > recording.start_sample + self._longest:
                    self._save(self._recordings.pop(event), audio.start_sample)

    def _save(self, recording: _Recording, end_sample: int) -> None:
        onset, first = recording.onset, recording.pieces[0].start_sample
        samples = np.concatenate([piece.samples for piece in recording.pieces])
        samples = samples[recording.start_sample - first : end_sample - first][: self._longest]
        stamp = re.sub(r"[-:]|\.\d+", "", onset.onset_time)
        names = f"{onset.source}_{onset.label}".encode()[:200].decode(errors="ignore")
        path = self._settings.path / f"{stamp}_{names}_{onset.id}.wav"
        size = 44 + 2 * len(samples)
        saved = self._make_room(size)
        try:
            with path.open("wb") as file, wave.open(file, "wb") as wav:
                wav.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
                wav.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        saved.append((path, size))

    def _make_room(self, size: int) -> deque[tuple[Path, int]]:
        """Delete the oldest clips, and never a file that is not ours."""
        folder, most = self._settings.path, self._settings.max_mb * 1e6
        if size > most:
            raise ValueError("one clip is larger than clips.max_mb")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._saved is None:
            self._saved = deque(
                (path, path.stat().st_size)
                for path in sorted(folder.iterdir())
                if _OWN_NAME.fullmatch(path.name)
            )
        total = size + sum(used for _, used in self._saved)
        while total > most:
            path, freed = self._saved.popleft()
            path.unlink(missing_ok=True)
            total -= freed
        return self._saved
