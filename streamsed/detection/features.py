"""Streaming log-mel features."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from streamsed.audio.conditioning import SAMPLE_RATE, Floats
from streamsed.textfiles import Settings


class FeatureSettings(Settings, frozen=True):
    frame_samples: Annotated[int, Meta(ge=64, le=8192)]
    hop_samples: Annotated[int, Meta(ge=16, le=8192)]
    bands: Annotated[int, Meta(ge=8, le=512)] = 64
    min_hz: Annotated[float, Meta(ge=0, lt=SAMPLE_RATE / 4)] = 50.0
    # A fixed reference: relative to a clip's peak, hiss would be lifted to full scale.
    floor_db: Annotated[float, Meta(ge=-150, le=0)] = -100.0

    def __post_init__(self) -> None:
        if self.hop_samples > self.frame_samples:
            raise ValueError("hop_samples must not exceed frame_samples")


def design_filters(settings: FeatureSettings) -> Floats:
    """The mel filter bank [bin, band], scaled so that the bands sum to the mean square.

    Importing librosa costs seconds, so models store the result.
    """
    import librosa

    filters = librosa.filters.mel(
        sr=SAMPLE_RATE,
        n_fft=settings.frame_samples,
        n_mels=settings.bands,
        fmin=settings.min_hz,
        norm=None,
    )
    hann_power = 3 / 8 * settings.frame_samples
    return np.ascontiguousarray(filters.T * 2 / (hann_power * settings.frame_samples), np.float32)


class LogMel:
    """Frame i ends at sample (i + 1) * hop, so no frame waits for later audio."""

    def __init__(self, settings: FeatureSettings, filters: Floats) -> None:
        self.settings = settings
        self._filters = filters
        self._window = np.hanning(settings.frame_samples + 1)[:-1].astype(np.float32)
        self._floor = np.float32(10 ** (settings.floor_db / 10))
        self.reset()

    def reset(self) -> None:
        self._pending: Floats | None = None

    def push(self, samples: Floats) -> Floats:
        """The frames that `samples` complete, as [frame, band] in dBFS."""
        return self.to_db(self.push_power(samples))

    def push_power(self, samples: Floats) -> Floats:
        frame, hop = self.settings.frame_samples, self.settings.hop_samples
        if not len(samples):
            return np.empty((0, self.settings.bands), np.float32)
        if self._pending is None:
            # Zeros would turn a DC offset into a click at the start.
            self._pending = np.full(frame - hop, samples[0], np.float32)
        joined = np.concatenate([self._pending, samples], dtype=np.float32)
        count = (len(joined) - frame + hop) // hop
        self._pending = joined[count * hop :]
        strides = hop * joined.itemsize, joined.itemsize
        frames = np.ndarray((count, frame), np.float32, joined, strides=strides)
        spectrum = np.abs(np.fft.rfft(frames * self._window))
        spectrum *= spectrum
        power: Floats = spectrum @ self._filters
        return power

    def whole_power(self, samples: Floats) -> Floats:
        """The mel power of a complete signal."""
        self.reset()
        return self.push_power(samples)

    def to_db(self, power: Floats) -> Floats:
        decibels: Floats = np.log(power + self._floor)  # several times faster than log10
        decibels *= 10 / math.log(10)
        return decibels
