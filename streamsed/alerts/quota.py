"""Keeping some of a service's daily messages for an alarm."""

import math

from streamsed.alerts.clock import Now
from streamsed.alerts.notices import Notice
from streamsed.units import DAY_S

# Shares of the day's quota. With less than the first left, such notices are spread over the rest
# of the day. They leave the second alone.
_LESSER, _IMPORTANT = (0.7, 0.4), (0.3, 0.12)
_LEAST_RESERVE = 2


class Quota:
    """Of one server, until midnight UTC. Without a known `limit`, it holds nothing back."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self._used, self._day = 0, 0
        self._spent_s = {_LESSER: -math.inf, _IMPORTANT: -math.inf}

    def note(self, limit: int, left: int, unix_s: float) -> None:
        """What the server says."""
        self.limit, self._used, self._day = limit, limit - left, int(unix_s // DAY_S)

    def left(self, now: Now) -> float:
        if self.limit is None:
            return math.inf
        return self.limit - (self._used if now.unix_s // DAY_S == self._day else 0)

    def withholds(self, now: Now) -> bool:
        """Whether lesser notices have stopped. Health is told while it can still be sent."""
        return self.limit is not None and self.left(now) <= _LESSER[1] * self.limit

    def allows(self, notice: Notice, now: Now) -> bool:
        if self.limit is None or (shares := _shares(notice)) is None:
            return True
        free, reserve = (max(share * self.limit, _LEAST_RESERVE) for share in shares)
        spare = self.left(now) - reserve
        if self.left(now) > free:
            return True
        rest_of_day_s = DAY_S - now.unix_s % DAY_S
        return spare >= 1 and now.steady_s - self._spent_s[shares] >= rest_of_day_s / spare

    def can_spare_one(self, now: Now) -> bool:
        """For tidying a phone, which must leave the last messages to an alarm."""
        return self.left(now) > max(_IMPORTANT[1] * (self.limit or 0), _LEAST_RESERVE)

    def count(self, now: Now) -> None:
        if self.limit is not None:
            self.note(self.limit, int(self.left(now)) - 1, now.unix_s)

    def spend(self, notice: Notice, now: Now) -> None:
        if notice.kind != "withdrawn":  # its sender counts what that costs
            self.count(now)
        if shares := _shares(notice):
            self._spent_s[shares] = now.steady_s


def _shares(notice: Notice) -> tuple[float, float] | None:
    if notice.is_urgent:
        return _IMPORTANT if notice.kind == "repeat" else None
    return (
        _IMPORTANT if notice.kind in ("health", "acknowledged", "ended", "withdrawn") else _LESSER
    )
