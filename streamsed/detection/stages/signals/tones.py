"""The level of every pitch that a sounder may have, more finely than a model's mel bands give it.

Linked alarms differ in pitch by less than a mel band, and do not keep time with each other.
"""

import math

import numpy as np

from streamsed.units import SAMPLE_RATE, Floats

FRAME_S = 0.02
ROW_FRAMES = 4
ROW_S = ROW_FRAMES * FRAME_S
HOP_SAMPLES, FRAME_SAMPLES = 320, 640
ROW_SAMPLES = ROW_FRAMES * HOP_SAMPLES

_BIN_HZ = SAMPLE_RATE / FRAME_SAMPLES
_BINS = slice(round(300 / _BIN_HZ), round(4900 / _BIN_HZ))
_BIN_PITCHES_HZ = np.arange(_BINS.start, _BINS.stop) * _BIN_HZ
SCALE = np.float32(8 / FRAME_SAMPLES**2)  # a sine's bin then holds its mean square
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


def narrow_powers(spectra: Floats) -> Floats:
    """[source, frame, bin] to [source, frame, narrow channel], still to be multiplied by SCALE."""
    return spectra[..., _BINS]


def row_levels_db(powers: Floats) -> Floats:
    """[source, frame, narrow channel] to [source, row, channel]."""
    narrow = np.einsum("rfc->rc", powers.reshape(-1, ROW_FRAMES, NARROW_CHANNELS))
    narrow *= SCALE / ROW_FRAMES
    levels_db: Floats = np.concatenate([narrow, narrow @ _WIDE_FILTERS], axis=1)
    levels_db += _SILENCE
    np.log(levels_db, out=levels_db)
    levels_db *= 10 / math.log(10)
    return levels_db.reshape(len(powers), -1, len(PITCHES_HZ))
