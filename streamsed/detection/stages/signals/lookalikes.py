"""Telling an alarm's pulses from a voice, a chord, a telephone's bell and a melody."""

import functools
from typing import NamedTuple

import numpy as np

from streamsed.detection.stages.signals.groups import (
    ABOVE,
    BELOW,
    CLIPPED_DB,
    GAP_DB,
    LOW_CHANNELS,
    NARROW_HZ,
    NEXT_ABOVE,
    NEXT_BELOW,
    PIEZO_HZ,
    PROMINENCE_DB,
    middle,
)
from streamsed.detection.stages.signals.tones import (
    NARROW_CHANNELS,
    PITCHES_HZ,
)
from streamsed.units import Floats

_MELODY_SHARE, _NOTE_DB = 0.4, 12.0  # music has other notes this often, and this nearly as loud
_LINKED_RATIO = 1.17  # how far apart the pitches of linked alarms may be
_HELD_SHARE = 0.8  # of the pulses' rows, in which the peak must be in the same channel


class _Partner(NamedTuple):
    """A second tone that shows a first one to be no alarm."""

    from_hz: float  # these two are the first one's pitches
    to_hz: float
    widest_ratio: float
    below_db: float
    prominence_db: float


CHORD = _Partner(0, PIEZO_HZ, 1.9, 9, 10)  # in music
BELL = _Partner(700, np.inf, np.inf, 12, 8)  # of a telephone


def holds_pitch(spectra_db: Floats, channel: int) -> bool:
    """Whether a peak stays in this very channel. A voice's peaks move."""
    sides_db = np.minimum(spectra_db[:, BELOW[channel]], spectra_db[:, ABOVE[channel]])
    next_db = np.maximum(spectra_db[:, NEXT_BELOW[channel]], spectra_db[:, NEXT_ABOVE[channel]])
    holds = spectra_db[:, channel] >= np.maximum(sides_db + PROMINENCE_DB, next_db - 3)
    return bool(np.count_nonzero(holds) >= _HELD_SHARE * len(holds))


def has_partner(on_db: Floats, off_db: Floats, channel: int, partner: _Partner) -> bool:
    """Whether a tone that is no overtone comes and goes with it. Each is [row, channel]."""
    pitch_hz, level_db = PITCHES_HZ[channel], np.sort(on_db[:, channel])[-len(on_db) // 4 - 1]
    # Clipping makes tones of any pitch.
    if level_db > CLIPPED_DB or not partner.from_hz <= pitch_hz < partner.to_hz:
        return False
    held_db = np.sort(on_db, 0)[1]
    is_tone = held_db >= np.maximum(held_db[BELOW], held_db[ABOVE]) + partner.prominence_db
    is_tone &= held_db >= level_db - partner.below_db
    others = np.flatnonzero(is_tone[:NARROW_CHANNELS] & _may_be_partners(channel, partner))
    return bool(len(others) and (held_db[others] >= middle(off_db[:, others]) + GAP_DB).any())


@functools.cache
def _may_be_partners(channel: int, partner: _Partner) -> np.ndarray:
    pitch_hz = PITCHES_HZ[channel]
    ratios = np.maximum(NARROW_HZ / pitch_hz, pitch_hz / NARROW_HZ)
    is_other: np.ndarray = (ratios > _LINKED_RATIO) & (ratios < partner.widest_ratio)
    is_other &= np.abs(ratios / ratios.round() - 1) > np.where(NARROW_HZ < 600, 0.12, 0.04)
    is_other &= np.minimum(NARROW_HZ, pitch_hz) < PIEZO_HZ  # linked piezos differ widely
    is_other &= NARROW_HZ > 300
    return is_other


def is_in_a_melody(rows_db: Floats, channel: int, level_db: float) -> bool:
    """Whether held notes of other pitches, nearly as loud, filled much of this time."""
    low_db = rows_db[:, : LOW_CHANNELS + 3]
    is_loud = (low_db[1:-1, 3:-3] >= level_db - _NOTE_DB) & _may_be_notes(channel)
    if np.count_nonzero(is_loud.any(1)) < _MELODY_SHARE * len(is_loud):
        return False
    held_db = np.minimum(np.minimum(low_db[2:], low_db[1:-1]), low_db[:-2])
    sides_db = np.maximum(low_db[1:-1, :-6], low_db[1:-1, 6:])
    sides_db = np.maximum(sides_db, low_db[1:-1, 3:-3] - PROMINENCE_DB - 6)  # a voice swells
    is_note = held_db[:, 3:-3] >= np.maximum(sides_db + PROMINENCE_DB, level_db - _NOTE_DB)
    return bool(np.count_nonzero((is_note & is_loud).any(1)) >= _MELODY_SHARE * len(is_loud))


@functools.cache
def _may_be_notes(channel: int) -> np.ndarray:
    """Linked alarms are near this pitch or among the piezos, and so are their overtones."""
    ratios = NARROW_HZ[3:LOW_CHANNELS, None] * [1, 3, 1 / 3] / PITCHES_HZ[channel]
    is_other: np.ndarray = np.abs(np.log2(ratios)).min(1) > 0.15
    return is_other
