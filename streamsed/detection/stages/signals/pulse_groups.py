"""Finding one cycle of a standard alarm signal: its pulses, at one pitch, after a rest.

`benchmarks.signals` measures this. The constants are set on its scenes of the training split.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsed.detection.stages.base import History, Slots
from streamsed.detection.stages.signals.tones import (
    FRAME_S,
    NARROW_CHANNELS,
    PITCHES_HZ,
    ROW_FRAMES,
    ROW_S,
    SCALE,
    narrow_powers,
    neighbours,
    row_levels_db,
)
from streamsed.units import Floats

PIEZO_HZ = 2500  # from here up, little but an alarm keeps such time

_PAST_ROWS, _PAST_FRAMES = 54, 52  # what must come before the new ones
_SILENT_DB = -110.0
_STEADY_ROWS = 4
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
_LOW_CHANNELS = np.count_nonzero(_NARROW_HZ < PIEZO_HZ)

# ISO 8201: three pulses of half a beat, a beat apart, and then a beat of rest.
_BEATS_S = np.array([0.88, 0.94, 1.0, 1.06, 1.12])
_GAP_DB, _REST_DB, _WHOLE_REST_DB = 5.0, 8.0, 4.0  # below the pulses
_PIEZO_ALLOWANCE_DB, _CLIPPED_ALLOWANCE_DB = 1.0, 2.0
_UNEVEN_DB = 14.0  # within the pulses
_STRUCK_DB = 0.4  # a struck note fades this much in every row
_SAME_GROUP_ROWS = 8  # for which one third pulse may be seen to end
_OVERTONE_DB = 6.0  # below the pitch that a group was found at
_HELD_SHARE = 0.8  # of the pulses' rows, in which the peak must be in the same channel

# Carbon monoxide: four pulses of 0.1 s, 0.1 s apart, and then 5 s of rest.
_PULSES_S = np.array([0.088, 0.094, 0.1, 0.106, 0.112])
_BURST_ROWS = 12  # from a burst's start to where it is judged
_BURST_DELAY_ROWS = _BURST_ROWS - _STEADY_ROWS
_SHORT_REST_ROWS = 8
_RISE_DB, _LEAD_DB = 10.0, 6.0
_MAX_WOBBLE_BINS = 0.5
_MIN_DEPTH = 0.08
_ENDED = 0.62  # of its peak amplitude; a telephone rings on
# How much of a burst's unevenness must be at the pulses' rate: an echo blurs them.
_EDGES_WEIGHT = 0.6
_RHYTHM, _RHYTHM_OF_PURE_PIEZO, _CLEAR_RHYTHM = 0.4, 0.15, 0.75


def _rows(seconds: np.ndarray) -> np.ndarray:
    rows: np.ndarray = np.round(seconds / ROW_S).astype(int)
    return rows


# Rows before the newest, which ends the third pulse: as [tempo, pulse or gap, row].
_PULSE_ROWS = _rows(_BEATS_S[:, None, None] * np.c_[[2, 1, 0]]) + np.arange(4)
_GAP_ROWS = _rows(_BEATS_S[:, None, None] * np.c_[[2.5, 1.5, 0.5]]) + np.arange(3)
_REST_ROWS = _PULSE_ROWS[:, 0] + _rows(_BEATS_S[:, None])
_BEAT_OF_REST_ROWS = _rows(_BEATS_S[:, None] * np.linspace(2.6, 3.5, 12))
_EARLIER_PULSE_ROWS = np.array(
    [np.arange(23, 31), np.arange(10, 18)]
)  # at any tempo, they are here
_EARLIER_PULSES_DB = _UNEVEN_DB + 3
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
_EDGE_WAVES = _WAVES**2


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
    is_distinct: bool = True  # whether its pulses could be counted, and then it was over
    is_alone: bool = True  # whether no further pulse came before or after


class _Tones(NamedTuple):
    """Where in a batch a group may be."""

    sources: np.ndarray
    rows: np.ndarray  # of the new ones
    channels: np.ndarray

    def where(self, is_kept: np.ndarray) -> "_Tones":
        return _Tones(self.sources[is_kept], self.rows[is_kept], self.channels[is_kept])

    def past(self, rows_db: Floats) -> Floats:
        """[tone, rows ago]"""
        rows = (_PAST_ROWS + self.rows)[:, None] - np.arange(_PAST_ROWS)
        past_db: Floats = rows_db[self.sources[:, None], rows, self.channels[:, None]]
        return past_db


class GroupFinder:
    """All sources are searched for tones together. Only those that hold one cost any more."""

    def __init__(self, slots: int) -> None:
        self._rows_db = History(slots, _PAST_ROWS, np.full(len(PITCHES_HZ), _SILENT_DB, np.float32))
        self._powers = History(slots, _PAST_FRAMES, np.zeros(NARROW_CHANNELS, np.float32))
        self._rises = History(slots, _BURST_DELAY_ROWS, np.zeros(len(PITCHES_HZ), bool))
        self._rows_heard = np.zeros(slots, int)
        self._latest: dict[int, list[Group]] = {}  # of three pulses, by `_rows_heard`

    def reset(self, slots: Slots) -> None:
        for history in (self._rows_db, self._powers, self._rises):
            history.reset(slots)
        for slot in slots.tolist():
            self._latest.pop(slot, None)

    def push(self, slots: Slots, spectra: Floats) -> tuple[Floats, dict[int, list[Group]]]:
        """The new rows [source, row, channel], and by source the groups that end in them."""
        powers = narrow_powers(spectra)
        new_db = row_levels_db(powers)
        recent_db = self._rows_db.before(slots, new_db, _STEADY_ROWS + 1)
        tones, levels_db = _steady_tones(recent_db[:, 2:])
        # A tone is either the end of a third pulse, or the start of a burst that is judged later.
        rises = np.zeros(new_db.shape, bool)
        rises[tones] = recent_db[tones] < levels_db - _RISE_DB / 2
        rises[..., NARROW_CHANNELS - 3 :] = False
        is_due = self._rises.before(slots, rises)[:, :-_BURST_DELAY_ROWS]
        is_busy = np.asarray(is_due.any((1, 2)))
        is_busy[tones.sources] = True
        groups = defaultdict(list)
        if len(busy := is_busy.nonzero()[0]):
            rows_db = self._rows_db.before(slots[busy], new_db[busy])
            tones = tones._replace(sources=busy.searchsorted(tones.sources))
            found = [*self._three_pulses(slots[busy], rows_db, tones, levels_db)]
            if len((bursts := _Tones(*is_due[busy].nonzero())).rows):
                found += _four_pulses(
                    rows_db, self._powers.before(slots[busy], powers[busy]), bursts
                )
            for source, group in found:
                groups[int(busy[source])].append(group)
        self._rows_heard[slots] += new_db.shape[1]
        self._rows_db.push(slots, new_db)
        self._powers.push(slots, powers)
        self._rises.push(slots, rises)
        return new_db, groups

    def _three_pulses(
        self, slots: Slots, rows_db: Floats, tones: _Tones, levels_db: Floats
    ) -> Iterator[tuple[int, Group]]:
        """A group shows in several rows and at its overtones, and is examined only once."""
        for source, tempo, group in _timed_as_three(rows_db, tones, levels_db):
            slot = slots.item(source)
            row = self._rows_heard.item(slot) + group.row
            latest = [g for g in self._latest.get(slot, ()) if row - g.row < _SAME_GROUP_ROWS]
            if any(each.channel == group.channel for each in latest):
                yield source, group
            elif any(each.level_db > group.level_db + _OVERTONE_DB for each in latest):
                continue
            elif _is_a_sounder(rows_db[source, group.row + 1 :][:_PAST_ROWS], tempo, group):
                self._latest[slot] = [*latest, group._replace(row=row)]
                yield source, group


def _steady_tones(recent_db: Floats) -> tuple[_Tones, Floats]:
    """The channels that stand out over four rows, by the last of those, and their levels."""
    pairs_db = recent_db[:, 1:] + recent_db[:, :-1]
    steady_db = (pairs_db[:, 2:] + pairs_db[:, :-2]) / 4
    sides_db = np.minimum(steady_db.take(_BELOW, 2), steady_db.take(_ABOVE, 2))
    stands_out = steady_db >= sides_db + _NEEDED_PROMINENCE_DB
    tones = _Tones(*np.unravel_index(np.flatnonzero(stands_out), stands_out.shape))
    sources, rows, channels = tones
    own_db = steady_db[tones]
    if not len(own_db):
        return tones, own_db
    is_tone = own_db >= steady_db.max(2)[sources, rows] - _DOMINANCE_DB
    is_tone &= own_db >= steady_db[sources, rows, _NEXT_BELOW[channels]]
    is_tone &= own_db >= steady_db[sources, rows, _NEXT_ABOVE[channels]]
    return tones.where(is_tone), own_db[is_tone]


def _middle(rows_db: Floats) -> Floats:
    """The median row, in a tenth of the time that `np.median` takes."""
    ranked_db = np.sort(rows_db, 0)
    middle_db: Floats = (ranked_db[len(ranked_db) // 2] + ranked_db[(len(ranked_db) - 1) // 2]) / 2
    return middle_db


def _timed_as_three(
    rows_db: Floats, tones: _Tones, levels_db: Floats
) -> Iterator[tuple[int, int, Group]]:
    """The source and the tempo of each. Within a row, the loudest comes first."""
    # Most tones have no rest before them, or no earlier pulses, which is quick to see.
    past_db = tones.past(rows_db)
    may_be = past_db[:, _SURE_REST_ROWS] < levels_db - _CLIPPED_ALLOWANCE_DB
    may_be &= past_db[:, _EARLIER_PULSE_ROWS].max(2).min(1) > levels_db - _EARLIER_PULSES_DB
    if not may_be.any():
        return
    (sources, rows, channels), past_db = tones.where(may_be), past_db[may_be]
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
    order, tempos = np.lexsort((-weakest_db.max(1), rows)), spare_db.argmax(1)
    for at in order[spare_db.max(1)[order] >= 0].tolist():
        tempo = tempos.item(at)
        level_db, lasted_s = weakest_db.item(at, tempo), 2.4 * _BEATS_S.item(tempo)
        yield (
            sources.item(at),
            tempo,
            Group(3, rows.item(at), channels.item(at), level_db, lasted_s),
        )


def _is_a_sounder(past_db: Floats, tempo: int, group: Group) -> bool:
    """And neither a voice nor music. The last row of `past_db` ends the three pulses."""
    channel, pulses_db = group.channel, past_db[-1 - _PULSE_ROWS[tempo]]
    if (
        PITCHES_HZ[channel] < PIEZO_HZ
        and np.diff(pulses_db[..., channel]).mean(0).min() >= _STRUCK_DB
    ):
        return False
    on_db, off_db = np.concatenate(pulses_db), past_db[-1 - _GAP_ROWS[tempo].ravel()]
    return (
        _holds_pitch(on_db, channel)
        and not _has_partner(on_db, off_db, channel, _CHORD)
        and not _is_in_a_melody(past_db, channel, group.level_db)
    )


def _four_pulses(rows_db: Floats, powers: Floats, tones: _Tones) -> Iterator[tuple[int, Group]]:
    past_db = tones.past(rows_db)
    levels_db = np.sort(past_db[:, _BURST_ROWS - 8 : _BURST_ROWS])[:, 4:].mean(1) - 2
    rests_db = past_db[:, _BURST_ROWS + 1 :]
    before_db = np.sort(rests_db)[:, rests_db.shape[1] * 3 // 4]
    short_rest_db = np.sort(rests_db[:, :_SHORT_REST_ROWS])[:, -2]
    is_piezo = PITCHES_HZ[tones.channels] >= PIEZO_HZ
    before_db = np.where(is_piezo, np.minimum(before_db, short_rest_db), before_db)
    has_risen = levels_db - np.maximum(before_db, rests_db[:, 0]) >= _RISE_DB
    if not has_risen.any():
        return
    are_first = (rests_db[:, :_SHORT_REST_ROWS].max(1) < levels_db - _RISE_DB / 2)[has_risen]
    tones, levels_db = tones.where(has_risen), levels_db[has_risen]
    frames = (tones.rows[:, None] + 1) * ROW_FRAMES + np.arange(_PAST_FRAMES)
    channels = tones.channels[:, None, None] + np.arange(-3, 4)
    nearby = powers[tones.sources[:, None, None], frames[..., None], channels] * SCALE
    amplitudes = np.sqrt(nearby[..., 3]) / 10 ** (levels_db[:, None] / 20)
    starts = (amplitudes > 0.4).argmax(1)
    have_ended = amplitudes[:, -2:].mean(1) < _ENDED * amplitudes.max(1)
    after = np.arange(_PAST_FRAMES) >= starts[:, None] + _BURST_FRAMES
    are_over = (starts < ROW_FRAMES) & ((amplitudes * after).max(1) < _ENDED * amplitudes.max(1))
    rhythms, depths = _rhythm(amplitudes, np.minimum(starts, 2 * ROW_FRAMES), are_over)
    is_burst = (depths >= _MIN_DEPTH) & (have_ended | (rhythms >= _CLEAR_RHYTHM))
    is_burst &= rhythms > _RHYTHM_OF_PURE_PIEZO / 3
    is_burst |= levels_db > _CLIPPED_DB
    is_burst &= (starts < 2 * ROW_FRAMES) & (_wobble_bins(nearby, amplitudes) <= _MAX_WOBBLE_BINS)
    for at in np.flatnonzero(is_burst):
        source, row, channel = (int(axis[at]) for axis in tones)
        own_db, level_db, rhythm = rows_db[source], float(levels_db[at]), float(rhythms[at])
        first = _PAST_ROWS + row - _BURST_ROWS + 1
        in_burst_db = own_db[first : first + 8]
        is_clipped, is_piezo = level_db > _CLIPPED_DB, PITCHES_HZ[channel] >= PIEZO_HZ
        if is_piezo and level_db - _middle(in_burst_db[:, : _LOW_CHANNELS - 8]).max() >= _LEAD_DB:
            needed = 0 if is_clipped else _RHYTHM_OF_PURE_PIEZO
        else:
            needed = _RHYTHM_OF_PURE_PIEZO if is_clipped else _RHYTHM
        if (
            rhythm > needed / 3
            and not _has_partner(in_burst_db, own_db[first - 9 : first - 1], channel, _BELL)
            and not _is_in_a_melody(own_db[row : _PAST_ROWS + row], channel, level_db)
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


def _holds_pitch(spectra_db: Floats, channel: int) -> bool:
    """Whether a peak stays in this very channel. A voice's peaks move."""
    sides_db = np.minimum(spectra_db[:, _BELOW[channel]], spectra_db[:, _ABOVE[channel]])
    next_db = np.maximum(spectra_db[:, _NEXT_BELOW[channel]], spectra_db[:, _NEXT_ABOVE[channel]])
    holds = spectra_db[:, channel] >= np.maximum(sides_db + _PROMINENCE_DB, next_db - 3)
    return bool(np.count_nonzero(holds) >= _HELD_SHARE * len(holds))


def _has_partner(on_db: Floats, off_db: Floats, channel: int, partner: _Partner) -> bool:
    """Whether a tone that is no overtone comes and goes with it. Each is [row, channel]."""
    pitch_hz, level_db = PITCHES_HZ[channel], np.sort(on_db[:, channel])[-len(on_db) // 4 - 1]
    # Clipping makes tones of any pitch.
    if level_db > _CLIPPED_DB or not partner.from_hz <= pitch_hz < partner.to_hz:
        return False
    held_db = np.sort(on_db, 0)[1]
    is_tone = held_db >= np.maximum(held_db[_BELOW], held_db[_ABOVE]) + partner.prominence_db
    is_tone &= held_db >= level_db - partner.below_db
    others = np.flatnonzero(is_tone[:NARROW_CHANNELS] & _may_be_partners(channel, partner))
    return bool(len(others) and (held_db[others] >= _middle(off_db[:, others]) + _GAP_DB).any())


@functools.cache
def _may_be_partners(channel: int, partner: _Partner) -> np.ndarray:
    pitch_hz = PITCHES_HZ[channel]
    ratios = np.maximum(_NARROW_HZ / pitch_hz, pitch_hz / _NARROW_HZ)
    is_other: np.ndarray = (ratios > _LINKED_RATIO) & (ratios < partner.widest_ratio)
    is_other &= np.abs(ratios / ratios.round() - 1) > np.where(_NARROW_HZ < 600, 0.12, 0.04)
    is_other &= np.minimum(_NARROW_HZ, pitch_hz) < PIEZO_HZ  # linked piezos differ widely
    is_other &= _NARROW_HZ > 300
    return is_other


def _is_in_a_melody(rows_db: Floats, channel: int, level_db: float) -> bool:
    """Whether held notes of other pitches, nearly as loud, filled much of this time."""
    low_db = rows_db[:, : _LOW_CHANNELS + 3]
    is_loud = (low_db[1:-1, 3:-3] >= level_db - _NOTE_DB) & _may_be_notes(channel)
    if np.count_nonzero(is_loud.any(1)) < _MELODY_SHARE * len(is_loud):
        return False
    held_db = np.minimum(np.minimum(low_db[2:], low_db[1:-1]), low_db[:-2])
    sides_db = np.maximum(low_db[1:-1, :-6], low_db[1:-1, 6:])
    sides_db = np.maximum(sides_db, low_db[1:-1, 3:-3] - _PROMINENCE_DB - 6)  # a voice swells
    is_note = held_db[:, 3:-3] >= np.maximum(sides_db + _PROMINENCE_DB, level_db - _NOTE_DB)
    return bool(np.count_nonzero((is_note & is_loud).any(1)) >= _MELODY_SHARE * len(is_loud))


@functools.cache
def _may_be_notes(channel: int) -> np.ndarray:
    """Linked alarms are near this pitch or among the piezos, and so are their overtones."""
    ratios = _NARROW_HZ[3:_LOW_CHANNELS, None] * [1, 3, 1 / 3] / PITCHES_HZ[channel]
    is_other: np.ndarray = np.abs(np.log2(ratios)).min(1) > 0.15
    return is_other
