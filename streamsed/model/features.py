"""Log-mel features."""

import functools
import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from streamsed.config.settings_files import Settings
from streamsed.units import SAMPLE_RATE, Floats

_FRAMES_AT_ONCE = 128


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


def power_spectra(signals: Floats, frame_samples: int, hop_samples: int) -> Floats:
    """[signal, sample] to [signal, frame, bin], under a Hann window."""
    count = (signals.shape[1] - frame_samples) // hop_samples + 1
    shape = len(signals), count, frame_samples
    strides = signals.strides[0], hop_samples * signals.itemsize, signals.itemsize
    # A view that takes a tenth of the time of `sliding_window_view`.
    frames = np.ndarray(shape, signals.dtype, signals, strides=strides)
    spectra = np.empty((*shape[:2], frame_samples // 2 + 1), np.float32)
    # In parts that fit the processor's cache, and that need no fresh pages.
    signals_at_once = max(1, _FRAMES_AT_ONCE // max(1, count))
    for signal in range(0, len(signals), signals_at_once):
        for frame in range(0, count, _FRAMES_AT_ONCE):
            part = np.s_[signal : signal + signals_at_once, frame : frame + _FRAMES_AT_ONCE]
            # Only with a norm does NumPy stay in single precision, which is several times faster.
            np.abs(
                np.fft.rfft(frames[part] * _window(frame_samples), norm="forward"), spectra[part]
            )
    spectra *= spectra
    return spectra


@functools.cache
def _window(size: int) -> Floats:
    """Scaled to undo the norm."""
    return (np.hanning(size + 1)[:-1] * size).astype(np.float32)


class LogMel:
    """Frame i ends at sample (i + 1) * hop, so no frame waits for later audio."""

    def __init__(self, settings: FeatureSettings, filters: Floats) -> None:
        self.settings = settings
        self.lead_samples = settings.frame_samples - settings.hop_samples
        self._filters = filters
        self._floor = np.float32(10 ** (settings.floor_db / 10))

    def with_lead(self, samples: Floats) -> Floats:
        """The start of a signal, after the `lead_samples` that its first frame reaches back to."""
        # Zeros would turn a DC offset into a click.
        lead = np.full(self.lead_samples, samples[0] if len(samples) else 0, np.float32)
        return np.concatenate([lead, samples], dtype=np.float32)

    def spectra(self, signals: Floats) -> Floats:
        """[signal, sample], each with its lead, to power [signal, frame, bin]."""
        return power_spectra(signals, self.settings.frame_samples, self.settings.hop_samples)

    def power(self, spectra: Floats) -> Floats:
        """Mel power [signal, frame, band]."""
        power: Floats = spectra.reshape(-1, len(self._filters)) @ self._filters
        return power.reshape(*spectra.shape[:2], self.settings.bands)

    def whole_power(self, samples: Floats) -> Floats:
        """The mel power [frame, band] of a complete signal."""
        power: Floats = self.power(self.spectra(self.with_lead(samples)[None]))[0]
        return power

    def whole(self, samples: Floats) -> Floats:
        """Likewise in dBFS."""
        return self.to_db(self.whole_power(samples))

    def to_db(self, power: Floats) -> Floats:
        decibels: Floats = np.log(power + self._floor)  # several times faster than log10
        decibels *= 10 / math.log(10)
        return decibels
