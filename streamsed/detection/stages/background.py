"""Telling a new sound from a faint one that has always been there, such as a charger's whine."""

import numpy as np

from streamsed.detection.frames import Frames
from streamsed.detection.stages.base import Scores, Slots
from streamsed.model.folder import Spec
from streamsed.units import Floats

_NEW_DB = 7.0  # over the room's own level in a band
_PACE_DB_PER_S = 1.0
# A tone that is louder than this is never the room's own, so that a daemon which starts during an
# alarm reports it. Between the two levels, it must also drown the room's noise.
_FAINT_DB, _LOUD_DB, _OVER_NOISE_DB = -54.0, -40.0, 14.0
_MUTED_DB = -99.0


def follow(
    floor_db: Floats, levels_db: Floats, rise_db: float, fall_db: float, new_db: float = np.inf
) -> Floats:
    """The floor under `levels_db` [source, slice, ...] at each slice.

    It moves towards the level by at most `rise_db` and `fall_db` a slice. It does not rise under a
    sound that stands `new_db` over it, so an alarm stays new for as long as it lasts.
    """
    floors_db = np.empty_like(levels_db)
    for index in range(levels_db.shape[1]):
        change_db = levels_db[:, index] - floor_db
        change_db[change_db >= new_db] = 0
        np.minimum(np.maximum(change_db, -fall_db, out=change_db), rise_db, out=change_db)
        floor_db = np.add(floor_db, change_db, out=floors_db[:, index])
    return floors_db


class Background:
    """Sets `frames.is_new`, for the stages after it."""

    def __init__(self, spec: Spec, slots: int) -> None:
        self._pace_db = _PACE_DB_PER_S * spec.slice_s
        self._floors_db = np.empty((slots, spec.features.bands), np.float32)
        self._has_floor = np.zeros(slots, bool)

    def step(self, slots: Slots, frames: Frames, scores: Scores) -> None:
        by_slice = frames.by_slice
        levels_db = np.einsum("stfb->stb", by_slice) / np.float32(by_slice.shape[2])
        is_muted = levels_db.max(2) <= _MUTED_DB
        for row in np.flatnonzero(~self._has_floor[slots] & ~is_muted.all(1)):
            self._floors_db[slots[row]] = _first_floor(levels_db[row, is_muted[row].argmin()])
            self._has_floor[slots[row]] = True
        # A muted microphone says nothing of the room.
        heard_db = np.where(is_muted[..., None], np.float32(np.inf), levels_db)
        floors_db = follow(self._floors_db[slots], heard_db, self._pace_db, self._pace_db, _NEW_DB)
        self._floors_db[slots] = floors_db[:, -1]
        frames.is_new = levels_db > np.minimum(floors_db + _NEW_DB, _LOUD_DB)

    def skip(self, slots: Slots, seconds: float) -> None:
        """The room is still the same."""

    def reset(self, slots: Slots) -> None:
        self._floors_db[slots], self._has_floor[slots] = _MUTED_DB, False


def _first_floor(levels_db: Floats) -> Floats:
    without_tones = np.minimum(levels_db[3:], levels_db[:-3])
    noise_db = 10 * np.log10(np.sum(10 ** (without_tones / 10)))
    loud_db = max(_FAINT_DB, noise_db + _OVER_NOISE_DB)
    floor_db: Floats = np.where(levels_db > loud_db, np.float32(noise_db), levels_db)
    return floor_db
