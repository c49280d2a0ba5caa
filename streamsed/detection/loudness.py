"""The `loud` event: a level turned into a score, so that the tracker can follow it like a label."""

from typing import NamedTuple

import numpy as np

from streamsed.model.rules import Rule
from streamsed.units import Floats

_SCALE_DB = 40  # a score of 0.5 is the threshold, and 1 is 20 dB above it
_LOWEST_FLOOR_DBFS = -75.0  # or any rustle after digital silence would be loud
_FLOOR_RISE_DB_PER_S = 0.5
_FLOOR_FALL_DB_PER_S = 5.0

LOUD_RULE = Rule(on=0.5, off=0.5 - 3 / _SCALE_DB, gap_s=1.0)


class Loudness(NamedTuple):
    """Loud is above either limit."""

    above_dbfs: float | None = None
    above_floor_db: float | None = None


class LoudnessMeter:
    def __init__(self, slice_s: float) -> None:
        self._rise_db, self._fall_db = (
            _FLOOR_RISE_DB_PER_S * slice_s,
            _FLOOR_FALL_DB_PER_S * slice_s,
        )
        self.reset()

    def reset(self) -> None:
        self._floor_dbfs: float | None = None

    def push(self, levels_dbfs: Floats, limits: Loudness) -> Floats:
        scores = np.empty(len(levels_dbfs), np.float32)
        for index, level in enumerate(levels_dbfs.tolist()):
            floor = level if self._floor_dbfs is None else self._floor_dbfs
            floor += min(max(level - floor, -self._fall_db), self._rise_db)
            self._floor_dbfs = floor = max(floor, _LOWEST_FLOOR_DBFS)
            thresholds = [
                limits.above_dbfs,
                None if limits.above_floor_db is None else floor + limits.above_floor_db,
            ]
            excess_db = level - min(threshold for threshold in thresholds if threshold is not None)
            scores[index] = min(max(0.5 + excess_db / _SCALE_DB, 0), 1)
        return scores
