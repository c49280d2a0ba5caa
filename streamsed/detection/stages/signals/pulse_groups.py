"""Finding one cycle of a standard alarm signal: its pulses, at one pitch, after a rest."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamsed.detection.stages.base import History, Slots
from streamsed.detection.stages.signals.four_pulses import BURST_DELAY_ROWS, RISE_DB, four_pulses
from streamsed.detection.stages.signals.groups import (
    ABOVE,
    BELOW,
    NEXT_ABOVE,
    NEXT_BELOW,
    PAST_FRAMES,
    PAST_ROWS,
    PROMINENCE_DB,
    STEADY_ROWS,
    Group,
    Tones,
)
from streamsed.detection.stages.signals.three_pulses import is_a_sounder, timed_as_three
from streamsed.detection.stages.signals.tones import (
    NARROW_CHANNELS,
    PITCHES_HZ,
    narrow_powers,
    row_levels_db,
)
from streamsed.units import Floats

_SILENT_DB = -110.0
_LOWEST_HZ = 400
_NEEDED_PROMINENCE_DB = np.where(PITCHES_HZ < _LOWEST_HZ, np.inf, PROMINENCE_DB).astype(np.float32)
_DOMINANCE_DB = 17.0  # how far a tone may be below the loudest steady one
_SAME_GROUP_ROWS = 8  # for which one third pulse may be seen to end
_OVERTONE_DB = 6.0  # below the pitch that a group was found at


class GroupFinder:
    """All sources are searched for tones together. Only those that hold one cost any more."""

    def __init__(self, slots: int) -> None:
        self._rows_db = History(slots, PAST_ROWS, np.full(len(PITCHES_HZ), _SILENT_DB, np.float32))
        self._powers = History(slots, PAST_FRAMES, np.zeros(NARROW_CHANNELS, np.float32))
        self._rises = History(slots, BURST_DELAY_ROWS, np.zeros(len(PITCHES_HZ), bool))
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
        recent_db = self._rows_db.before(slots, new_db, STEADY_ROWS + 1)
        tones, levels_db = _steady_tones(recent_db[:, 2:])
        # A tone is either the end of a third pulse, or the start of a burst that is judged later.
        rises = np.zeros(new_db.shape, bool)
        rises[tones] = recent_db[tones] < levels_db - RISE_DB / 2
        rises[..., NARROW_CHANNELS - 3 :] = False
        is_due = self._rises.before(slots, rises)[:, :-BURST_DELAY_ROWS]
        is_busy = np.asarray(is_due.any((1, 2)))
        is_busy[tones.sources] = True
        groups = defaultdict(list)
        if len(busy := is_busy.nonzero()[0]):
            rows_db = self._rows_db.before(slots[busy], new_db[busy])
            tones = tones._replace(sources=busy.searchsorted(tones.sources))
            found = [*self._three_pulses(slots[busy], rows_db, tones, levels_db)]
            if len((bursts := Tones(*is_due[busy].nonzero())).rows):
                found += four_pulses(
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
        self, slots: Slots, rows_db: Floats, tones: Tones, levels_db: Floats
    ) -> Iterator[tuple[int, Group]]:
        """A group shows in several rows and at its overtones, and is examined only once."""
        for source, tempo, group in timed_as_three(rows_db, tones, levels_db):
            slot = slots.item(source)
            row = self._rows_heard.item(slot) + group.row
            latest = [g for g in self._latest.get(slot, ()) if row - g.row < _SAME_GROUP_ROWS]
            if any(each.channel == group.channel for each in latest):
                yield source, group
            elif any(each.level_db > group.level_db + _OVERTONE_DB for each in latest):
                continue
            elif is_a_sounder(rows_db[source, group.row + 1 :][:PAST_ROWS], tempo, group):
                self._latest[slot] = [*latest, group._replace(row=row)]
                yield source, group


def _steady_tones(recent_db: Floats) -> tuple[Tones, Floats]:
    """The channels that stand out over four rows, by the last of those, and their levels."""
    pairs_db = recent_db[:, 1:] + recent_db[:, :-1]
    steady_db = (pairs_db[:, 2:] + pairs_db[:, :-2]) / 4
    sides_db = np.minimum(steady_db.take(BELOW, 2), steady_db.take(ABOVE, 2))
    stands_out = steady_db >= sides_db + _NEEDED_PROMINENCE_DB
    tones = Tones(*np.unravel_index(np.flatnonzero(stands_out), stands_out.shape))
    sources, rows, channels = tones
    own_db = steady_db[tones]
    if not len(own_db):
        return tones, own_db
    is_tone = own_db >= steady_db.max(2)[sources, rows] - _DOMINANCE_DB
    is_tone &= own_db >= steady_db[sources, rows, NEXT_BELOW[channels]]
    is_tone &= own_db >= steady_db[sources, rows, NEXT_ABOVE[channels]]
    return tones.where(is_tone), own_db[is_tone]
