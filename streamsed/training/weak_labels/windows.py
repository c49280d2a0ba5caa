"""Recordings as log-mel windows, cached on disk and memory-mapped."""

import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamsed.model.features import LogMel
from streamsed.model.folder import WINDOW_S
from streamsed.training.cache import cached_folder, file_stamps
from streamsed.training.datasets.reading import readable_recordings
from streamsed.training.datasets.recordings import Recording
from streamsed.units import SAMPLE_RATE, Floats

_VERSION = 1


class _Index(msgspec.Struct):
    windows: list[
        tuple[int, int, int]
    ]  # the recording, the window's first frame in it, and its length
    skipped: list[str]


class Windows:
    """A long recording gives several windows. Short ones are padded with silence."""

    def __init__(
        self, recordings: Sequence[Recording], log_mel: LogMel, frames_per_slice: int
    ) -> None:
        self._settings = log_mel.settings
        self._frame_s = self._settings.hop_samples / SAMPLE_RATE
        longest = int(WINDOW_S / self._frame_s) // frames_per_slice * frames_per_slice
        key = [
            _VERSION,
            [recording.path.resolve() for recording in recordings],
            file_stamps(recordings),
            self._settings,
            longest,
        ]
        folder = cached_folder(
            "windows", key, lambda draft: _extract(recordings, log_mel, longest, draft)
        )
        index = msgspec.json.decode((folder / "index.json").read_bytes(), type=_Index)
        self.skipped = index.skipped
        self.labels = [
            self._labels(recordings[recording], first, length)
            for recording, first, length in index.windows
        ]
        self._bounds = np.cumsum([0, *(length for _, _, length in index.windows)])
        self.frames = (
            -(-int(np.diff(self._bounds).max(initial=0)) // frames_per_slice) * frames_per_slice
        )
        if index.windows:
            with (folder / "log_mel").open("rb") as file:
                self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._log_mel = np.frombuffer(self._mapped, np.float16).reshape(
                -1, self._settings.bands
            )

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: Sequence[int]) -> Floats:
        batch = np.full(
            (len(indices), self.frames, self._settings.bands), self._settings.floor_db, np.float32
        )
        for row, index in zip(batch, indices, strict=True):
            stored = self._log_mel[self._bounds[index] : self._bounds[index + 1]]
            row[: len(stored)] = stored
        self._mapped.madvise(mmap.MADV_DONTNEED)  # or in time the whole cache would count as ours
        return batch

    def batches(self, size: int) -> Iterator[range]:
        return (range(start, min(len(self), start + size)) for start in range(0, len(self), size))

    def mean_and_deviation(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each band, over all real frames."""
        sums = np.zeros((2, self._settings.bands))
        for start in range(0, len(self._log_mel), 1 << 16):
            part = self._log_mel[start : start + (1 << 16)].astype(np.float64)
            sums += part.sum(0), (part * part).sum(0)
            self._mapped.madvise(mmap.MADV_DONTNEED)
        mean, mean_square = sums / len(self._log_mel)
        return mean, np.sqrt(np.maximum(mean_square - mean * mean, 1.0))

    def _labels(self, recording: Recording, first: int, length: int) -> set[str]:
        start_s, end_s = first * self._frame_s, (first + length) * self._frame_s
        untimed = set(recording.labels) - {span.label for span in recording.spans}
        return untimed | {
            span.label for span in recording.spans if span.onset < end_s and span.offset >= start_s
        }


def _extract(recordings: Sequence[Recording], log_mel: LogMel, longest: int, folder: Path) -> None:
    index = _Index([], [])
    with (folder / "log_mel").open("wb") as file:
        for recording, samples in readable_recordings(
            recordings, "extracting features", index.skipped
        ):
            frames = log_mel.whole(samples).astype(np.float16)
            if not len(frames):
                index.skipped.append(f"{recordings[recording].path}: it is shorter than one frame")
            for first in range(0, len(frames), longest):
                window = frames[first : first + longest]
                if first == 0 or len(window) >= longest // 4:
                    file.write(window.tobytes())
                    index.windows.append((recording, first, len(window)))
    (folder / "index.json").write_bytes(msgspec.json.encode(index))
