"""Filling in for the packets that a camera's connection has lost, so that times stay right."""

_LONGEST_HOLE_S = 1.0  # more is a clock that was set
_MEMORY_S = 10.0
_ALL_LATE = 0.8  # if this share of frames comes late, its rate is wrong and nothing is lost


class Concealer:
    def __init__(self) -> None:
        self._due_s: float | None = None
        self._owed_s = 0.0
        self._late_share = 0.0
        self.lost_share = 0.0

    def missing_frames(self, stamp_s: float | None, frame_s: float) -> int:
        """How many frames like this one are missing before it."""
        late_s = 0.0 if stamp_s is None or self._due_s is None else stamp_s - self._due_s
        self._due_s = None if stamp_s is None else stamp_s + frame_s
        if abs(late_s) > _LONGEST_HOLE_S:
            return 0
        # Stamps that only jitter are early as often as late.
        self._owed_s = max(self._owed_s + late_s, -_LONGEST_HOLE_S / 2)
        self._late_share += 0.05 * (float(late_s > frame_s / 20) - self._late_share)
        if self._late_share > _ALL_LATE:
            self._owed_s = 0.0
        missing = max(0, int(self._owed_s / frame_s + 0.1))
        self._owed_s -= missing * frame_s
        passed_s = (missing + 1) * frame_s
        self.lost_share += min(1, passed_s / _MEMORY_S) * (
            missing / (missing + 1) - self.lost_share
        )
        return missing
