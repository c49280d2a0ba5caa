"""One cycle of a standard alarm signal, and what the searches for one share.

`benchmarks.signals` measures them. Their constants are set on its scenes of the training split.
"""

from typing import NamedTuple

import numpy as np

from streamsed.detection.stages.signals.tones import (
    NARROW_CHANNELS,
    PITCHES_HZ,
    neighbours,
)
from streamsed.units import Floats

PIEZO_HZ = 2500  # from here up, little but an alarm keeps such time
PAST_ROWS, PAST_FRAMES = 54, 52  # what must come before the new ones
STEADY_ROWS = 4
PROMINENCE_DB = 9.0  # of a tone over its neighbours
CLIPPED_DB = -13.0  # above this, an echo may be clipped to the level of its pulse
GAP_DB = 5.0  # below the pulses
BELOW, ABOVE = neighbours(-4), neighbours(4)
NEXT_BELOW, NEXT_ABOVE = neighbours(-1), neighbours(1)
NARROW_HZ = PITCHES_HZ[:NARROW_CHANNELS]
LOW_CHANNELS = np.count_nonzero(NARROW_HZ < PIEZO_HZ)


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


class Tones(NamedTuple):
    """Where in a batch a group may be."""

    sources: np.ndarray
    rows: np.ndarray  # of the new ones
    channels: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Tones":
        return Tones(self.sources[is_kept], self.rows[is_kept], self.channels[is_kept])

    def past(self, rows_db: Floats) -> Floats:
        """[tone, rows ago]"""
        rows = (PAST_ROWS + self.rows)[:, None] - np.arange(PAST_ROWS)
        past_db: Floats = rows_db[self.sources[:, None], rows, self.channels[:, None]]
        return past_db


def middle(rows_db: Floats) -> Floats:
    """The median row, in a tenth of the time that `np.median` takes."""
    ranked_db = np.sort(rows_db, 0)
    middle_db: Floats = (ranked_db[len(ranked_db) // 2] + ranked_db[(len(ranked_db) - 1) // 2]) / 2
    return middle_db
