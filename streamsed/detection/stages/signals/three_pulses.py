"""The smoke alarm's signal, ISO 8201: three pulses of half a beat, a beat apart, then a rest."""

from collections.abc import Iterator

import numpy as np

from streamsed.detection.stages.signals.groups import CLIPPED_DB, GAP_DB, PIEZO_HZ, Group, Tones
from streamsed.detection.stages.signals.lookalikes import (
    CHORD,
    has_partner,
    holds_pitch,
    is_in_a_melody,
)
from streamsed.detection.stages.signals.tones import (
    PITCHES_HZ,
    ROW_S,
)
from streamsed.units import Floats

_BEATS_S = np.array([0.88, 0.94, 1.0, 1.06, 1.12])
_REST_DB, _WHOLE_REST_DB = 8.0, 4.0  # below the pulses
_PIEZO_ALLOWANCE_DB, _CLIPPED_ALLOWANCE_DB = 1.0, 2.0
_UNEVEN_DB = 14.0  # within the pulses
_STRUCK_DB = 0.4  # a struck note fades this much in every row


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


def timed_as_three(
    rows_db: Floats, tones: Tones, levels_db: Floats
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
    spare_db = np.minimum(gaps_db - GAP_DB, rests_db - _REST_DB)
    # Even beeping has a pulse somewhere in that whole beat, at whichever tempo it is taken.
    loud_in_rests_db = np.sort(past_db[:, _BEAT_OF_REST_ROWS])[..., -3]
    spare_db = np.minimum(spare_db, weakest_db - loud_in_rests_db - _WHOLE_REST_DB)
    spare_db += np.where(PITCHES_HZ[channels, None] >= PIEZO_HZ, _PIEZO_ALLOWANCE_DB, 0)
    spare_db += np.where(weakest_db > CLIPPED_DB, _CLIPPED_ALLOWANCE_DB, 0)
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


def is_a_sounder(past_db: Floats, tempo: int, group: Group) -> bool:
    """And neither a voice nor music. The last row of `past_db` ends the three pulses."""
    channel, pulses_db = group.channel, past_db[-1 - _PULSE_ROWS[tempo]]
    if (
        PITCHES_HZ[channel] < PIEZO_HZ
        and np.diff(pulses_db[..., channel]).mean(0).min() >= _STRUCK_DB
    ):
        return False
    on_db, off_db = np.concatenate(pulses_db), past_db[-1 - _GAP_ROWS[tempo].ravel()]
    return (
        holds_pitch(on_db, channel)
        and not has_partner(on_db, off_db, channel, CHORD)
        and not is_in_a_melody(past_db, channel, group.level_db)
    )
