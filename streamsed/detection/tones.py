"""The level of every pitch that a sounder may have, more finely than a model's mel bands give it.

Linked alarms differ in pitch by less than a mel band, and do not keep time with each other.
"""

import math

import numpy as np

from streamsed.model.features import power_spectra
from streamsed.model.folder import Spec
from streamsed.units import SAMPLE_RATE, Floats

FRAME_S = 0.02
ROW_FRAMES = 4
ROW_S = ROW_FRAMES * FRAME_S

_HOP_SAMPLES, _FRAME_SAMPLES = 320, 640
_LEAD_SAMPLES = _FRAME_SAMPLES - _HOP_SAMPLES
_ROW_SAMPLES = ROW_FRAMES * _HOP_SAMPLES
_BIN_HZ = SAMPLE_RATE / _FRAME_SAMPLES
_BINS = slice(round(300 / _BIN_HZ), round(4900 / _BIN_HZ))
_BIN_PITCHES_HZ = np.arange(_BINS.start, _BINS.stop) * _BIN_HZ
_SCALE = np.float32(8 / _FRAME_SAMPLES**2)  # a sine's bin then holds its mean square
_SILENCE = 1e-11

# A rattling piezo horn smears its tone, so wide channels follow the narrow ones.
_WIDE_STEP_HZ = 125
_WIDE_PITCHES_HZ = np.arange(2000, 4800, _WIDE_STEP_HZ)
_WIDE_FILTERS = (np.abs(_BIN_PITCHES_HZ[:, None] - _WIDE_PITCHES_HZ) <= _WIDE_STEP_HZ).astype("f4")

PITCHES_HZ = np.concatenate([_BIN_PITCHES_HZ, _WIDE_PITCHES_HZ])
NARROW_CHANNELS = len(_BIN_PITCHES_HZ)


def neighbours(distance: int) -> np.ndarray:
    """For each channel, the one of its own width that is this far up, or else the last."""
    narrow, wide = np.split(np.arange(len(PITCHES_HZ)), [NARROW_CHANNELS])
    return np.concatenate([(part + distance).clip(part[0], part[-1]) for part in (narrow, wide)])


def to_db(power: Floats) -> Floats:
    decibels: Floats = np.log(power + np.float32(_SILENCE))
    decibels *= 10 / math.log(10)
    return decibels


def has_same_frames(spec: Spec) -> bool:
    """Whether a model's spectra can stand in for a `ToneMeter`'s own."""
    frames = spec.features.frame_samples, spec.features.hop_samples
    return frames == (_FRAME_SAMPLES, _HOP_SAMPLES) and not spec.slice_samples % _ROW_SAMPLES


def tone_powers(spectra: Floats) -> Floats:
    """[frame, bin] to [frame, channel]."""
    narrow = spectra[:, _BINS] * _SCALE
    return np.concatenate([narrow, narrow @ _WIDE_FILTERS], axis=1)


class ToneMeter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pending: Floats = np.zeros(_LEAD_SAMPLES, np.float32)

    @property
    def pending_samples(self) -> int:
        """Those that are short of a row."""
        return len(self._pending) - _LEAD_SAMPLES

    def push(self, samples: Floats) -> Floats:
        """The power [frame, channel] of the rows that these samples complete."""
        self._pending = joined = np.concatenate([self._pending, samples])
        whole = self.pending_samples // _ROW_SAMPLES * _ROW_SAMPLES
        if not whole:
            return np.empty((0, len(PITCHES_HZ)), np.float32)
        self._pending = joined[whole:].copy()
        signals = joined[None, : _LEAD_SAMPLES + whole]
        return tone_powers(power_spectra(signals, _FRAME_SAMPLES, _HOP_SAMPLES)[0])
