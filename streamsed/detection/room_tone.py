"""Telling a new sound from a faint one that has always been there, such as a charger's whine."""

import numpy as np

from streamsed.units import Floats

_NEW_DB = 7.0  # over the room's own level in a band
_RISE_DB_PER_S, _FALL_DB_PER_S = 1.0, 1.0
# A tone that is louder than this is never the room's own, so that a daemon which starts during an
# alarm reports it. Between the two levels, it must also drown the room's noise.
_FAINT_DB, _LOUD_DB, _OVER_NOISE_DB = -54.0, -40.0, 14.0
_MUTED_DB = -99.0


class RoomTone:
    """Follows the lowest level of each band."""

    def __init__(self, slice_s: float) -> None:
        self._rise_db, self._fall_db = _RISE_DB_PER_S * slice_s, _FALL_DB_PER_S * slice_s
        self.reset()

    def reset(self) -> None:
        self._floor_db: Floats | None = None

    def push(self, levels_db: Floats) -> np.ndarray:
        """Levels [slice, band], to whether each holds a new sound."""
        floors_db = np.empty_like(levels_db)
        for index, heard in enumerate((levels_db.max(1) > _MUTED_DB).tolist()):
            if heard and self._floor_db is None:
                self._floor_db = _first_floor(levels_db[index])
            elif heard and self._floor_db is not None:
                falling = np.maximum(levels_db[index], self._floor_db - self._fall_db)
                # It does not rise under a new sound, so an alarm stays new for as long as it lasts.
                is_old = falling < self._floor_db + _NEW_DB
                self._floor_db = np.minimum(
                    falling, self._floor_db + self._rise_db * is_old, dtype=np.float32
                )
            floors_db[index] = _MUTED_DB if self._floor_db is None else self._floor_db
        is_new: np.ndarray = levels_db > np.minimum(floors_db + _NEW_DB, _LOUD_DB)
        return is_new


def _first_floor(levels_db: Floats) -> Floats:
    without_tones = np.minimum(levels_db[3:], levels_db[:-3])
    noise_db = 10 * np.log10(np.sum(10 ** (without_tones / 10)))
    loud_db = max(_FAINT_DB, noise_db + _OVER_NOISE_DB)
    floor_db: Floats = np.where(levels_db > loud_db, np.float32(noise_db), levels_db)
    return floor_db
