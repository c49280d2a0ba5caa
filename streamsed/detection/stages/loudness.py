"""The `loud` event: a level turned into a score, so that the tracker can follow it like a label."""

from typing import NamedTuple

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.background import follow
from streamsed.detection.stages.base import Scores, Slots
from streamsed.model.folder import LOUD, Spec
from streamsed.model.rules import Rule

_SCALE_DB = 40  # a score of 0.5 is the threshold, and 1 is 20 dB above it
_LOWEST_FLOOR_DBFS = -75.0  # or any rustle after digital silence would be loud
_RISE_DB_PER_S, _FALL_DB_PER_S = 0.5, 5.0

LOUD_RULE = Rule(on=0.5, off=0.5 - 3 / _SCALE_DB, gap_s=1.0)


class Limits(NamedTuple):
    """Loud is above either."""

    above_dbfs: float | None = None
    above_floor_db: float | None = None


class Loudness:
    def __init__(self, spec: Spec, slots: int) -> None:
        self._paces_db = _RISE_DB_PER_S * spec.slice_s, _FALL_DB_PER_S * spec.slice_s
        self._floors_dbfs = np.empty(slots, np.float32)  # NaN until there is one
        self._limits = np.full((slots, len(Limits._fields)), np.inf, np.float32)
        self._limited: set[int] = set()

    def set_limits(self, slot: int, limits: Limits) -> None:
        self._limits[slot] = [np.inf if limit is None else limit for limit in limits]
        if limits == Limits():
            self._limited.discard(slot)
            self._floors_dbfs[slot] = np.nan
        else:
            self._limited.add(slot)

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        rows = [row for row, slot in enumerate(slots.tolist()) if slot in self._limited]
        if not rows:
            return
        slots, levels_dbfs = slots[rows], frames.levels_dbfs[rows]
        heard_dbfs = np.maximum(levels_dbfs, _LOWEST_FLOOR_DBFS)
        floor_dbfs = self._floors_dbfs[slots]
        floor_dbfs = np.where(np.isnan(floor_dbfs), heard_dbfs[:, 0], floor_dbfs)
        floors_dbfs = follow(floor_dbfs, heard_dbfs, *self._paces_db)
        self._floors_dbfs[slots] = floors_dbfs[:, -1]
        above_dbfs, above_floor_db = self._limits[slots].T[..., None]
        excess_db = levels_dbfs - np.minimum(above_dbfs, floors_dbfs + above_floor_db)
        scores[LOUD][rows] = np.clip(0.5 + excess_db / _SCALE_DB, 0, 1)

    def skip(self, slots: Slots, seconds: float) -> None:
        self.reset(slots)

    def reset(self, slots: Slots) -> None:
        self._floors_dbfs[slots] = np.nan
