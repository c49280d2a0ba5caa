"""Logging for faults that may repeat for months."""

import logging
import time

_BURST = 6
_REFILL_S = 300


class RateLimitedLog:
    """Writes a few lines at once, and then one every five minutes."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._allowance, self._updated_at, self._withheld = float(_BURST), time.monotonic(), 0

    def write(self, level: int, line: str) -> None:
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._updated_at) / _REFILL_S)
        self._updated_at = now
        if self._allowance < 1:
            self._withheld += 1
            return
        self._allowance -= 1
        self._logger.log(
            level,
            "%s%s",
            line,
            f" ({self._withheld} such lines withheld)" if self._withheld else "",
        )
        self._withheld = 0
