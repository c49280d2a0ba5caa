"""The signal for carbon monoxide: four pulses of 0.1 s, 0.1 s apart, and then 5 s of rest."""

from collections.abc import Iterator

import numpy as np

from streamsed.detection.stages.signals.groups import (
    CLIPPED_DB,
    LOW_CHANNELS,
    PAST_FRAMES,
    PAST_ROWS,
    PIEZO_HZ,
    STEADY_ROWS,
    Group,
    Tones,
    middle,
)
from streamsed.detection.stages.signals.lookalikes import BELL, has_partner, is_in_a_melody
from streamsed.detection.stages.signals.tones import (
    FRAME_S,
    PITCHES_HZ,
    ROW_FRAMES,
    ROW_S,
    SCALE,
)
from streamsed.units import Floats

_PULSES_S = np.array([0.088, 0.094, 0.1, 0.106, 0.112])
_BURST_ROWS = 12  # from a burst's start to where it is judged
BURST_DELAY_ROWS = _BURST_ROWS - STEADY_ROWS
_SHORT_REST_ROWS = 8
RISE_DB, _LEAD_DB = 10.0, 6.0
_MAX_WOBBLE_BINS = 0.5
_MIN_DEPTH = 0.08
_ENDED = 0.62  # of its peak amplitude; a telephone rings on
# How much of a burst's unevenness must be at the pulses' rate: an echo blurs them.
_EDGES_WEIGHT = 0.6
_RHYTHM, _RHYTHM_OF_PURE_PIEZO, _CLEAR_RHYTHM = 0.4, 0.15, 0.75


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
_EDGE_WAVES = _WAVES**2


def four_pulses(rows_db: Floats, powers: Floats, tones: Tones) -> Iterator[tuple[int, Group]]:
    past_db = tones.past(rows_db)
    levels_db = np.sort(past_db[:, _BURST_ROWS - 8 : _BURST_ROWS])[:, 4:].mean(1) - 2
    rests_db = past_db[:, _BURST_ROWS + 1 :]
    before_db = np.sort(rests_db)[:, rests_db.shape[1] * 3 // 4]
    short_rest_db = np.sort(rests_db[:, :_SHORT_REST_ROWS])[:, -2]
    is_piezo = PITCHES_HZ[tones.channels] >= PIEZO_HZ
    before_db = np.where(is_piezo, np.minimum(before_db, short_rest_db), before_db)
    has_risen = levels_db - np.maximum(before_db, rests_db[:, 0]) >= RISE_DB
    if not has_risen.any():
        return
    are_first = (rests_db[:, :_SHORT_REST_ROWS].max(1) < levels_db - RISE_DB / 2)[has_risen]
    tones, levels_db = tones.where(has_risen), levels_db[has_risen]
    frames = (tones.rows[:, None] + 1) * ROW_FRAMES + np.arange(PAST_FRAMES)
    channels = tones.channels[:, None, None] + np.arange(-3, 4)
    nearby = powers[tones.sources[:, None, None], frames[..., None], channels] * SCALE
    amplitudes = np.sqrt(nearby[..., 3]) / 10 ** (levels_db[:, None] / 20)
    starts = (amplitudes > 0.4).argmax(1)
    have_ended = amplitudes[:, -2:].mean(1) < _ENDED * amplitudes.max(1)
    after = np.arange(PAST_FRAMES) >= starts[:, None] + _BURST_FRAMES
    are_over = (starts < ROW_FRAMES) & ((amplitudes * after).max(1) < _ENDED * amplitudes.max(1))
    rhythms, depths = _rhythm(amplitudes, np.minimum(starts, 2 * ROW_FRAMES), are_over)
    is_burst = (depths >= _MIN_DEPTH) & (have_ended | (rhythms >= _CLEAR_RHYTHM))
    is_burst &= rhythms > _RHYTHM_OF_PURE_PIEZO / 3
    is_burst |= levels_db > CLIPPED_DB
    is_burst &= (starts < 2 * ROW_FRAMES) & (_wobble_bins(nearby, amplitudes) <= _MAX_WOBBLE_BINS)
    for at in np.flatnonzero(is_burst):
        source, row, channel = (int(axis[at]) for axis in tones)
        own_db, level_db, rhythm = rows_db[source], float(levels_db[at]), float(rhythms[at])
        first = PAST_ROWS + row - _BURST_ROWS + 1
        in_burst_db = own_db[first : first + 8]
        is_clipped, is_piezo = level_db > CLIPPED_DB, PITCHES_HZ[channel] >= PIEZO_HZ
        if is_piezo and level_db - middle(in_burst_db[:, : LOW_CHANNELS - 8]).max() >= _LEAD_DB:
            needed = 0 if is_clipped else _RHYTHM_OF_PURE_PIEZO
        else:
            needed = _RHYTHM_OF_PURE_PIEZO if is_clipped else _RHYTHM
        if (
            rhythm > needed / 3
            and not has_partner(in_burst_db, own_db[first - 9 : first - 1], channel, BELL)
            and not is_in_a_melody(own_db[row : PAST_ROWS + row], channel, level_db)
        ):
            is_clear = bool(is_piezo and rhythm >= _CLEAR_RHYTHM)
            is_distinct = bool(have_ended[at] and rhythm >= _RHYTHM)
            lasted_s, margin = _BURST_ROWS * ROW_S, rhythm - needed
            traits = is_clear, is_distinct, bool(are_first[at] and are_over[at])
            yield source, Group(4, row, channel, level_db, lasted_s, margin, *traits)


def _rhythm(
    amplitudes: np.ndarray, starts: np.ndarray, are_over: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The share of a burst's unevenness that is at the rate of its pulses, and the depth of that.

    In a room an echo can cancel its own pulse and swell in the gap, so the phase is left open. It
    may leave only each pulse's two edges, which count too unless a telephone may be warbling on.
    """
    each = np.arange(len(starts))
    bursts = amplitudes[each[:, None], starts[:, None] + np.arange(_BURST_FRAMES)]
    uneven = (bursts @ _UNEVENNESS).swapaxes(0, 1)  # [burst, tempo, frame]
    edges = _EDGES_WEIGHT * are_over[:, None] * np.abs(np.vecdot(_EDGE_WAVES, uneven)) ** 2
    depths = 2 * np.sqrt(np.abs(np.vecdot(_WAVES, uneven)) ** 2 + edges) / _LENGTHS
    shares = depths**2 / 2 / (np.vecdot(uneven, uneven) / _LENGTHS + 1e-9)
    return shares.max(1), depths[each, shares.argmax(1)]


def _wobble_bins(powers: Floats, amplitudes: np.ndarray) -> np.ndarray:
    """How far the pitch strays in each burst's loud frames. `powers` is [burst, frame, bin]."""
    centres = powers @ np.arange(powers.shape[2]) / (powers.sum(2) + 1e-20)
    is_loud = amplitudes > 0.7
    counts = np.maximum(is_loud.sum(1), 1)
    offsets = (centres - (np.vecdot(centres, is_loud) / counts)[:, None]) * is_loud
    return np.where(counts < 2, np.inf, np.sqrt(np.vecdot(offsets, offsets) / counts))
