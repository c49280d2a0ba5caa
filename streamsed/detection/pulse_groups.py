"""Finding one cycle of a standard alarm signal: its pulses, at one pitch, after a rest.

`benchmarks.patterns` measures this. The constants are set on its scenes of the training split.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsed.detection.tones import (
    FRAME_S,
    NARROW_CHANNELS,
    PITCHES_HZ,
    ROW_FRAMES,
    ROW_S,
    neighbours,
)
from streamsed.units import Floats

PAST_ROWS, PAST_FRAMES = 54, 60  # what must come before the new ones
PIEZO_HZ = 2500  # from here up, little but an alarm keeps such time

_LOWEST_HZ = 400
_PROMINENCE_DB = 9.0  # of a tone over its neighbours
_NEEDED_PROMINENCE_DB = np.where(PITCHES_HZ < _LOWEST_HZ, np.inf, _PROMINENCE_DB).astype(np.float32)
_DOMINANCE_DB = 17.0  # how far a tone may be below the loudest steady one
_CLIPPED_DB = -13.0  # above this, an echo may be clipped to the level of its pulse
_MELODY_SHARE, _NOTE_DB = 0.4, 12.0  # music has other notes this often, and this nearly as loud
_LINKED_RATIO = 1.17  # how far apart the pitches of linked alarms may be
_BELOW, _ABOVE = neighbours(-4), neighbours(4)
_NEXT_BELOW, _NEXT_ABOVE = neighbours(-1), neighbours(1)
_NARROW_HZ = PITCHES_HZ[:NARROW_CHANNELS]

# ISO 8201: three pulses of half a beat, a beat apart, and then a beat of rest.
_BEATS_S = np.array([0.88, 0.94, 1.0, 1.06, 1.12])
_GAP_DB, _REST_DB, _WHOLE_REST_DB = 5.0, 8.0, 4.0  # below the pulses
_PIEZO_ALLOWANCE_DB, _CLIPPED_ALLOWANCE_DB = 1.0, 2.0
_UNEVEN_DB = 14.0  # within the pulses
_STRUCK_DB = 0.4  # a struck note fades this much in every row
_HELD_SHARE = 0.8  # of the pulses' rows, in which the peak must be in the same channel

# Carbon monoxide: four pulses of 0.1 s, 0.1 s apart, and then 5 s of rest.
_PULSES_S = np.array([0.088, 0.094, 0.1, 0.106, 0.112])
_BURST_ROWS = 12  # from a burst's start to where it is judged
_RISE_DB, _LEAD_DB = 10.0, 6.0
_MAX_WOBBLE_BINS = 0.5
_MIN_DEPTH = 0.08
_ENDED = 0.62  # of its peak amplitude; a telephone rings on
# How much of a burst's unevenness must be at the pulses' rate: an echo blurs them.
_RHYTHM, _RHYTHM_OF_PURE_PIEZO, _CLEAR_RHYTHM = 0.4, 0.15, 0.75


def _rows(seconds: np.ndarray) -> np.ndarray:
    rows: np.ndarray = np.round(seconds / ROW_S).astype(int)
    return rows


# Rows before the newest, which ends the third pulse: as [tempo, pulse or gap, row].
_PULSE_ROWS = _rows(_BEATS_S[:, None, None] * np.c_[[2, 1, 0]]) + np.arange(4)
_GAP_ROWS = _rows(_BEATS_S[:, None, None] * np.c_[[2.5, 1.5, 0.5]]) + np.arange(3)
_REST_ROWS = _PULSE_ROWS[:, 0] + _rows(_BEATS_S[:, None])
_BEAT_OF_REST_ROWS = _rows(_BEATS_S[:, None] * np.linspace(2.6, 3.5, 12))
_SURE_REST_ROWS = 36  # at any tempo, this is in the rest before the first pulse


def _detrending(length: int) -> np.ndarray:
    """A matrix that keeps a burst's frames, less their straight line. Its attack is left out."""
    line = np.vander(np.arange(length), 2)
    matrix = np.zeros((_BURST_FRAMES, _BURST_FRAMES))
    matrix[2 : 2 + length, 2 : 2 + length] = np.eye(length) - line @ np.linalg.pinv(line)
    return matrix


# One of each for every tempo.
_LENGTHS = np.round(7 * _PULSES_S / FRAME_S).astype(int)
_BURST_FRAMES = _LENGTHS.max() + 2
_UNEVENNESS = np.array([_detrending(length) for length in _LENGTHS])
_WAVES = np.exp(1j * np.pi * FRAME_S * np.arange(_BURST_FRAMES) / _PULSES_S[:, None])


class _Partner(NamedTuple):
    """A second tone that shows a first one to be no alarm."""

    from_hz: float  # these two are the first one's pitches
    to_hz: float
    widest_ratio: float
    below_db: float
    prominence_db: float


_CHORD = _Partner(0, PIEZO_HZ, 1.9, 9, 10)  # in music
_BELL = _Partner(700, np.inf, np.inf, 12, 8)  # of a telephone


class Group(NamedTuple):
    pulses: int
    row: int  # of the new ones
    channel: int
    level_db: float
    lasted_s: float
    margin: float = 0.0  # below 0, other groups must make up for it
    is_clear: bool = True  # whether one more like it is enough


def find_groups(rows_db: Floats, frames: Floats) -> list[Group]:
    """Those that end in the new rows. Only channels that hold a tone cost anything."""
    count = len(rows_db) - PAST_ROWS
    recent_db = rows_db[PAST_ROWS - _BURST_ROWS :]
    pairs_db = recent_db[1:] + recent_db[:-1]
    steady_db = (pairs_db[2:] + pairs_db[:-2]) / 4
    sides_db = np.minimum(steady_db.take(_BELOW, 1), steady_db.take(_ABOVE, 1))
    stands_out = steady_db >= sides_db + _NEEDED_PROMINENCE_DB
    if not stands_out.any():
        return []
    rows, channels = np.divmod(np.flatnonzero(stands_out), len(PITCHES_HZ))
    own_db = steady_db[rows, channels]
    is_tone = own_db >= steady_db.max(1)[rows] - _DOMINANCE_DB
    is_tone &= own_db >= steady_db[rows, _NEXT_BELOW[channels]]
    is_tone &= own_db >= steady_db[rows, _NEXT_ABOVE[channels]]
    # A tone is either the end of a third pulse, or the start of a burst.
    pulse_rows, burst_rows = rows - (_BURST_ROWS - 3), rows - 1
    ends = is_tone & (pulse_rows >= 0)
    starts = is_tone & (burst_rows >= 0) & (burst_rows < count) & (channels < NARROW_CHANNELS)
    # Most tones have nothing quieter before them, which is quick to see.
    newest = PAST_ROWS - _BURST_ROWS + 3 + rows
    ends &= rows_db[newest - _SURE_REST_ROWS, channels] < own_db - _CLIPPED_ALLOWANCE_DB
    starts &= rows_db[newest - 5, channels] < own_db - _RISE_DB / 2
    groups = [*_three_pulses(rows_db, pulse_rows[ends], channels[ends])] if ends.any() else []
    if starts.any():
        groups += _four_pulses(rows_db, frames, burst_rows[starts], channels[starts])
    return groups


def _middle(rows_db: Floats) -> Floats:
    """The median row, in a tenth of the time that `np.median` takes."""
    ranked_db = np.sort(rows_db, 0)
    middle_db: Floats = (ranked_db[len(ranked_db) // 2] + ranked_db[(len(ranked_db) - 1) // 2]) / 2
    return middle_db


def _past(rows_db: Floats, rows: np.ndarray, channels: np.ndarray) -> Floats:
    """[tone, rows ago]"""
    past_db: Floats = rows_db[(PAST_ROWS + rows)[:, None] - np.arange(PAST_ROWS), channels[:, None]]
    return past_db


def _three_pulses(rows_db: Floats, rows: np.ndarray, channels: np.ndarray) -> Iterator[Group]:
    past_db = _past(rows_db, rows, channels)
    pulses_db = past_db[:, _PULSE_ROWS]
    ranked_db = np.sort(pulses_db.reshape(len(rows), len(_BEATS_S), -1))
    weakest_db = ranked_db[..., 1]  # the very weakest row may be a room's notch
    # An echo or a voice fills part of a gap, so only its quietest row counts.
    gaps_db = weakest_db - past_db[:, _GAP_ROWS].min(3).max(2)
    rests_db = weakest_db - past_db[:, _REST_ROWS].mean(2)
    spare_db = np.minimum(gaps_db - _GAP_DB, rests_db - _REST_DB)
    # Even beeping has a pulse somewhere in that whole beat, at whichever tempo it is taken.
    loud_in_rests_db = np.sort(past_db[:, _BEAT_OF_REST_ROWS])[..., -3]
    spare_db = np.minimum(spare_db, weakest_db - loud_in_rests_db - _WHOLE_REST_DB)
    spare_db += np.where(PITCHES_HZ[channels, None] >= PIEZO_HZ, _PIEZO_ALLOWANCE_DB, 0)
    spare_db += np.where(weakest_db > _CLIPPED_DB, _CLIPPED_ALLOWANCE_DB, 0)
    spare_db[ranked_db[..., -2] - weakest_db > _UNEVEN_DB] = -1
    for at in np.flatnonzero(spare_db.max(1) >= 0):
        row, channel, tempo = int(rows[at]), int(channels[at]), spare_db[at].argmax()
        level_db = float(weakest_db[at, tempo])
        fading_db = np.diff(pulses_db[at, tempo]).mean(0).min()
        on_db, off_db = (
            rows_db[PAST_ROWS + row - own[tempo].ravel()] for own in (_PULSE_ROWS, _GAP_ROWS)
        )
        if (
            (fading_db < _STRUCK_DB or PITCHES_HZ[channel] >= PIEZO_HZ)
            and _holds_pitch(on_db, channel)
            and not _has_partner(on_db, off_db, channel, _CHORD)
            and not _is_in_a_melody(rows_db[row : PAST_ROWS + row], channel, level_db)
        ):
            yield Group(3, row, channel, level_db, 2.4 * float(_BEATS_S[tempo]))


def _four_pulses(
    rows_db: Floats, frames: Floats, rows: np.ndarray, channels: np.ndarray
) -> Iterator[Group]:
    past_db = _past(rows_db, rows, channels)
    levels_db = np.sort(past_db[:, _BURST_ROWS - 8 : _BURST_ROWS])[:, 4:].mean(1) - 2
    rests_db = np.sort(past_db[:, _BURST_ROWS + 1 :])
    before_db = np.maximum(rests_db[:, rests_db.shape[1] * 3 // 4], past_db[:, _BURST_ROWS + 1])
    for at in np.flatnonzero(levels_db - before_db >= _RISE_DB):
        row, channel, level_db = int(rows[at]), int(channels[at]), float(levels_db[at])
        end = PAST_FRAMES + (row + 1) * ROW_FRAMES
        nearby = frames[end - (_BURST_ROWS + 1) * ROW_FRAMES : end, channel - 3 : channel + 4]
        amplitudes = np.sqrt(nearby[:, 3]) / 10 ** (level_db / 20)
        start = int((amplitudes > 0.4).argmax())
        if start >= 2 * ROW_FRAMES or _wobble_bins(nearby[amplitudes > 0.7]) > _MAX_WOBBLE_BINS:
            continue
        rhythm, depth = _rhythm(amplitudes[start:])
        is_clipped, is_piezo = level_db > _CLIPPED_DB, PITCHES_HZ[channel] >= PIEZO_HZ
        if depth < _MIN_DEPTH and not is_clipped:
            continue
        has_ended = amplitudes[-2:].mean() < _ENDED * amplitudes.max()
        if not (has_ended or is_clipped or rhythm >= _CLEAR_RHYTHM):
            continue
        before = rows_db[PAST_ROWS + row - _BURST_ROWS - 8 :][:8]
        if _has_partner(rows_db[PAST_ROWS + row - _BURST_ROWS + 1 :][:8], before, channel, _BELL):
            continue
        needed = _RHYTHM
        in_burst_db = rows_db[PAST_ROWS + row - _BURST_ROWS + 1 :][:8, :NARROW_CHANNELS]
        lasting_db = _middle(in_burst_db)
        if is_piezo and level_db - lasting_db[_NARROW_HZ < PIEZO_HZ - 200].max() >= _LEAD_DB:
            needed = 0 if is_clipped else _RHYTHM_OF_PURE_PIEZO
        elif is_clipped:
            needed = _RHYTHM_OF_PURE_PIEZO
        if rhythm > needed / 3 and not _is_in_a_melody(
            rows_db[row : PAST_ROWS + row], channel, level_db
        ):
            is_clear = bool(is_piezo and rhythm >= _CLEAR_RHYTHM)
            yield Group(4, row, channel, level_db, _BURST_ROWS * ROW_S, rhythm - needed, is_clear)


def _rhythm(amplitudes: np.ndarray) -> tuple[float, float]:
    """The share of a burst's unevenness that is at the rate of its pulses, and the depth of that.

    In a room an echo can cancel its own pulse and swell in the gap, so the phase is left open.
    """
    uneven = _UNEVENNESS @ amplitudes[:_BURST_FRAMES]
    depths = 2 * np.abs(np.vecdot(_WAVES, uneven)) / _LENGTHS
    shares = depths**2 / 2 / (np.vecdot(uneven, uneven) / _LENGTHS + 1e-9)
    return float(shares.max()), float(depths[shares.argmax()])


def _wobble_bins(powers: Floats) -> float:
    """How far the pitch strays among these [frame, bin]."""
    if len(powers) < 2:
        return np.inf
    return float(np.std(powers @ np.arange(powers.shape[1]) / powers.sum(1)))


def _holds_pitch(spectra_db: Floats, channel: int) -> bool:
    """Whether a peak stays in this very channel. A voice's peaks move."""
    sides_db = np.minimum(spectra_db[:, _BELOW[channel]], spectra_db[:, _ABOVE[channel]])
    next_db = np.maximum(spectra_db[:, _NEXT_BELOW[channel]], spectra_db[:, _NEXT_ABOVE[channel]])
    holds = spectra_db[:, channel] >= np.maximum(sides_db + _PROMINENCE_DB, next_db - 3)
    return bool(holds.mean() >= _HELD_SHARE)


def _has_partner(on_db: Floats, off_db: Floats, channel: int, partner: _Partner) -> bool:
    """Whether a tone that is no overtone comes and goes with it. Each is [row, channel]."""
    pitch_hz, level_db = PITCHES_HZ[channel], np.sort(on_db[:, channel])[-len(on_db) // 4 - 1]
    # Clipping makes tones of any pitch.
    if level_db > _CLIPPED_DB or not partner.from_hz <= pitch_hz < partner.to_hz:
        return False
    held_db = np.sort(on_db, 0)[1]
    is_tone = held_db >= np.maximum(held_db[_BELOW], held_db[_ABOVE]) + partner.prominence_db
    is_tone &= held_db >= np.maximum(level_db - partner.below_db, _middle(off_db) + _GAP_DB)
    ratios = np.maximum(_NARROW_HZ / pitch_hz, pitch_hz / _NARROW_HZ)
    is_other = (ratios > _LINKED_RATIO) & (ratios < partner.widest_ratio) & (_NARROW_HZ > 300)
    is_other &= np.abs(ratios / ratios.round() - 1) > np.where(_NARROW_HZ < 600, 0.12, 0.04)
    is_other &= np.minimum(_NARROW_HZ, pitch_hz) < PIEZO_HZ  # linked piezos differ widely
    return bool((is_tone[:NARROW_CHANNELS] & is_other).any())


def _is_in_a_melody(rows_db: Floats, channel: int, level_db: float) -> bool:
    """Whether held notes of other pitches, nearly as loud, filled much of this time."""
    narrow_db = rows_db[:, :NARROW_CHANNELS]
    held_db = np.minimum(np.minimum(narrow_db[2:], narrow_db[1:-1]), narrow_db[:-2])
    sides_db = np.maximum(narrow_db[1:-1, :-6], narrow_db[1:-1, 6:])
    sides_db = np.maximum(sides_db, narrow_db[1:-1, 3:-3] - _PROMINENCE_DB - 6)  # a voice swells
    is_note = held_db[:, 3:-3] >= np.maximum(sides_db + _PROMINENCE_DB, level_db - _NOTE_DB)
    # Linked alarms are near this pitch or among the piezos, and so are their overtones.
    octaves = np.abs(np.log2(_NARROW_HZ[3:-3, None] * [1, 3, 1 / 3] / PITCHES_HZ[channel])).min(1)
    is_other = (octaves > 0.15) & (_NARROW_HZ[3:-3] < PIEZO_HZ)
    return bool(is_note[:, is_other].any(1).mean() >= _MELODY_SHARE)
