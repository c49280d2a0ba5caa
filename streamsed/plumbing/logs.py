"""Logging that neither floods a journal nor holds up the thread that logs."""

import logging
import queue
import threading
import time

_BURST = 6
_REFILL_S = 300
_MAX_WAITING_LINES = 1000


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


class QueuedLog(logging.Handler):
    """Takes the place of a logger's handlers, and feeds them from a thread of its own.

    The standard QueueListener cannot be stopped while its handler is blocked.
    """

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._logger, self._handlers = logger, logger.handlers
        self._waiting: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()
        self.dropped = 0
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()
        logger.handlers = [self]

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() < _MAX_WAITING_LINES:
            self._waiting.put(record)
        else:
            self.dropped += 1

    def finish(self, timeout_s: float) -> bool:
        """Give the logger its handlers back. False if they are still blocked."""
        self._waiting.put(None)
        self._thread.join(timeout_s)
        self._logger.handlers = self._handlers
        return not self._thread.is_alive()

    def _write(self) -> None:
        reported = 0
        while record := self._waiting.get():
            if self.dropped > reported:
                record.msg = f"{record.getMessage()} ({self.dropped - reported} lines were lost)"
                record.args, reported = None, self.dropped
            for handler in self._handlers:
                handler.handle(record)
